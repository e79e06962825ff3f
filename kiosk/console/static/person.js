import "./console.js";
import {
  $, capitalizeText, createElement, createStateBadge, formatCount, formatIdentifier, formatValue, queryParameters,
  setMessage,
} from "./elements.js";
import { bindDialog, buildUrl, fetchJson, reportUnconfirmedDoors, runAction, runButtonAction } from "./requests.js";

const personUrl = buildUrl("/api/person", { id: queryParameters.get("id") ?? "" });
const inputs = [...$("#details").querySelectorAll("input")];
const COMPARED_FIELDS = [...inputs.map((input) => input.name), "revoked", "visitor", "single_entry"];
// This tab's last record and unsaved edits, which outlast Back, a reload and a new sign-in.
const draft = JSON.parse(sessionStorage.getItem(personUrl));
let person = draft?.person; // the record that the edits are based on
let lastUpdate = Promise.resolve();

/** Return a field as its input shows it. A time is in the site's zone, without the zone's label. */
function getFieldText(record, name) {
  return record.site_times[name]?.replace(/(:00)? \S+$/, "") ?? [record[name] ?? ""].flat().join(", ");
}

function readEdits() {
  const editedInputs = inputs.filter((input) => input.value !== getFieldText(person, input.name));
  return Object.fromEntries(editedInputs.map((input) => [input.name, input.value]));
}

function saveDraft(statusText = "") {
  const edits = readEdits();
  sessionStorage.setItem(personUrl, JSON.stringify({ person, edits }));
  $("#discard").hidden = !Object.keys(edits).length;
  $("#saved").textContent = $("#discard").hidden ? statusText : "Unsaved changes";
}

/** Apply to `newGroups` the additions and removals that turned `oldGroups` into `text`. */
function mergeGroups(text, oldGroups, newGroups) {
  const typedGroups = new Set(text.split(/[,;|]/).map((group) => group.trim().toLowerCase()).filter(Boolean));
  const removedGroups = new Set(oldGroups).difference(typedGroups);
  return [...new Set(newGroups).difference(removedGroups).union(typedGroups.difference(new Set(oldGroups)))].join(", ");
}

/** Return a line for each field that differs between `person` and `record`, other than `savedFields`. */
function listOtherChanges(record, savedFields) {
  const formatField = (source, name) => source.site_times[name] ?? formatValue(source[name]);
  return COMPARED_FIELDS.filter((name) => !(name in savedFields) && formatField(person, name) !== formatField(record, name))
    .map((name) => `${formatIdentifier(name)}: ${formatField(person, name)} → ${formatField(record, name)}`);
}

/** Base the form on `record`. An edit stays, unless it is the value in `savedFields`. */
function rebaseForm(record, savedFields = {}) {
  const [edits, changes] = person ? [readEdits(), listOtherChanges(record, savedFields)] : [{}, []];
  if ("groups" in edits && !("groups" in savedFields) && String(person.groups) !== String(record.groups)) {
    edits.groups = mergeGroups(edits.groups, person.groups, record.groups);
  }
  for (const input of inputs) {
    const savedText = savedFields[input.name];
    const unsavedText = savedText === undefined ? edits[input.name] : input.value === savedText ? null : input.value;
    const text = unsavedText ?? getFieldText(record, input.name);
    if (input.value !== text) input.value = text;
  }
  $("#changes ul").replaceChildren(...changes.map((line) => createElement("li", {}, line)));
  $("#changes").hidden = !changes.length;
  person = record;
  saveDraft();
  renderPerson();
}

function renderPerson() {
  const id = person.person;
  const passText = person.visitor && (person.single_entry ? "visitor, for one entry" : "visitor");
  const notices = [person.advice && `This person ${person.advice}.`, ...person.warnings.map(capitalizeText)];
  const state = person.locked_out && person.state === "active" ? "locked_out" : person.state;
  for (const element of document.querySelectorAll(".person-name")) element.textContent = person.name || id;
  $("#status").replaceChildren(createStateBadge(state));
  $("#about").textContent = [id, passText, `enrolled ${person.site_times.enrolled}`].filter(Boolean).join(" · ");
  $("#face-count").textContent = person.faces ? `Recognised by ${formatCount(person.faces, "stored face")}.` : "No face yet.";
  $("#hours").textContent = `Hours: ${person.hours.join("; ") || "never"}.`;
  $("#history").href = buildUrl("/audit", { person: id });
  $("#add-faces").href = buildUrl("/enrol", { id });
  $("#toggle").textContent = person.revoked ? "Restore access" : "Revoke";
  $("#lift").hidden = !person.locked_out;
  setMessage($("#advice"), notices.filter(Boolean).join(" ").replaceAll("`", ""));
  $("#record").hidden = false;
}

async function requestPerson(options) {
  try {
    return await fetchJson(personUrl, options);
  } catch (error) {
    if (error.status === 404) {
      sessionStorage.removeItem(personUrl);
      $("#record").hidden = true;
    }
    throw error;
  }
}

async function updatePerson(fields, options) {
  try {
    rebaseForm(await requestPerson({ method: "PATCH", body: { ...fields, ...options } }), fields);
  } catch (error) {
    if (error.body?.current) rebaseForm(error.body.current);
    if (error.status === 409) error.message = "Not saved: the record was changed elsewhere. Check it, and try again.";
    throw error;
  }
  reportUnconfirmedDoors();
}

async function saveEdits() {
  $("#saved").textContent = "Saving…";
  try {
    await updatePerson(readEdits(), { revision: person.revision });
    saveDraft("Saved");
  } catch (error) {
    $("#saved").textContent = "Not saved";
    throw error;
  }
}

const loadPerson = async () => rebaseForm(await requestPerson());

$("#details").oninput = () => saveDraft();
$("#details").onsubmit = (event) => {
  event.preventDefault();
  // A save waits for the previous one, whose revision it needs. After a conflict, the operator must act again.
  const submittedRevision = person.revision;
  lastUpdate = lastUpdate.then(async () => {
    if (person.revision === submittedRevision || $("#changes").hidden) await runAction(saveEdits);
  });
};
$("#discard").onclick = () => {
  for (const input of inputs) input.value = getFieldText(person, input.name);
  saveDraft();
  inputs[0].focus();
};
$("#toggle").onclick = () =>
  person.revoked
    ? runButtonAction($("#toggle"), () => updatePerson({ revoked: false }, { revision: person.revision }))
    : $("#revoke").showModal();
$("#ask-erase").onclick = () => $("#erase").showModal();
$("#lift").onclick = () =>
  runButtonAction($("#lift"), async () => {
    await fetchJson("/api/lockout", { method: "DELETE", body: { person: person.person } });
    await loadPerson();
  });
// A revocation carries no revision: it must apply whatever else has changed.
bindDialog($("#revoke"), ({ reason }) => updatePerson({ revoked: true }, { reason }));
bindDialog($("#erase"), async ({ reason }) => {
  await requestPerson({ method: "DELETE", body: { reason } });
  sessionStorage.removeItem(personUrl);
  location.replace("/people?erased=1");
});
if (draft) for (const input of inputs) input.value = draft.edits[input.name] ?? getFieldText(person, input.name);
runAction(loadPerson, { isLoad: true });
