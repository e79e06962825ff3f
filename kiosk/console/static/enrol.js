import "./console.js";
import { $, capitalizeText, createElement, createPersonLink, formatCount, queryParameters } from "./elements.js";
import { bindDialog, buildUrl, checkUploadSize, fetchJson, runAction, runJob } from "./requests.js";
import { drawJpeg, pollEndpoint } from "./stream.js";

const form = $("#enrol");
const { person: personInput, from: sourceInput, photos: photosInput } = form.elements;
const DEFAULT_HINT = $("#hint").textContent;
// For each reason of a refusal: the next step, and the checkbox that it needs.
const NEXT_STEPS = {
  duplicate: ["Add faces from that person's page or, for a look-alike, tick the box under Who.", "#similar"],
  other_person: ["If this is the same person, tick the box under Who; otherwise enrol them under another id.", "#different"],
  new_holder: ["Choose another face, or say under Who whose this is.", "#different, #new-holder"],
  not_stored: ["Tick “Drop their earlier faces”, or add fewer."],
  bad_details: ["Correct the details under Who."],
  conflict: ["Press Enrol again."],
};
const DEFAULT_STEPS = {
  photos: "Choose a clear, well-lit photo of this person alone, or use the camera.",
  camera: "Face the camera in good light and press Enrol again, or use photos.",
};
let activeController = null; // the AbortController of the enrolment in progress

/** Switch the form to adding faces to `personId`, and make the id read-only. */
function selectExistingPerson(personId) {
  personInput.value = personId;
  personInput.readOnly = $("#details").disabled = $("#details").hidden = true;
  $("#replace").hidden = false;
  $("#title").textContent = "Add faces";
  $("#confirm-replace bdi").textContent = personId;
}

function readFormFields() {
  const pageFields = ["from", "photos", "new_holder"];
  const entries = [...new FormData(form)].filter(([name, value]) => value && !pageFields.includes(name));
  return { ...Object.fromEntries(entries), existing: personInput.readOnly, keep_holder: !form.elements.new_holder.checked };
}

async function enrolFromPhotos(signal) {
  const files = [...photosInput.files];
  const { uploadMb, photoCount } = $("#start").dataset;
  checkUploadSize(files, uploadMb);
  if (files.length > photoCount) throw new Error(`Choose at most ${photoCount} photos.`);
  const body = new FormData();
  for (const [name, value] of Object.entries(readFormFields())) body.append(name, value);
  for (const file of files) body.append("photos", file);
  return (await fetchJson("/api/enrol/photos", { method: "POST", body, signal })).reports;
}

async function enrolFromCamera(signal) {
  $("#hint").textContent = "Getting ready";
  const showHint = (hint) => ($("#hint").textContent = capitalizeText(hint));
  try {
    return (await runJob("/api/enrol/camera", readFormFields(), showHint, signal)).reports;
  } catch (error) {
    throw error.name === "Error" && !error.status ? new Error(`${error.message}. Press Enrol again, or use photos.`) : error;
  }
}

function createReportNotice({ source, reason, message, faces }) {
  // The server's advice names commands and their options. This form's controls replace it.
  const cause = message?.replace(/(; | \()[^;(]*(--\w|`kiosk )[^;]*/g, "");
  const [nextStep, checkboxes] = NEXT_STEPS[reason] ?? [DEFAULT_STEPS[sourceInput.value]];
  if (checkboxes) for (const label of document.querySelectorAll(checkboxes)) label.hidden = false;
  const summary = [`${formatCount(faces, "face")} added`, cause].filter(Boolean).join(", but ");
  const text = reason ? `${cause}. ${nextStep} ` : summary;
  const holderId = reason === "duplicate" && cause.match(/enrolled as (.+)/)?.[1];
  const severity = reason ? "error" : message ? "warning" : "success";
  const holderLink = holderId && createPersonLink({ person: holderId, name: `Open ${holderId}` });
  return createElement("p", { class: `notice ${severity}` }, createElement("bdi", {}, source), `: ${text}`, holderLink);
}

function renderReports(reports) {
  const acceptedReport = reports.find((report) => !report.reason);
  const personUrl = acceptedReport && buildUrl("/person", { id: acceptedReport.person });
  if (reports.every((report) => !report.reason && !report.message)) return location.assign(personUrl);
  $("#results").replaceChildren(...reports.map(createReportNotice));
  if (acceptedReport) {
    selectExistingPerson(acceptedReport.person);
    for (const checkbox of form.querySelectorAll("[type=checkbox]")) checkbox.checked = false;
    $("#results").append(createElement("a", { href: personUrl }, "Go to their page"));
  }
}

function showSelectedSource() {
  photosInput.required = $("#camera").hidden = sourceInput.value === "photos";
  $("#photos").hidden = !photosInput.required;
}

function setActiveController(controller) {
  activeController = controller;
  $("#start").setAttribute("aria-disabled", Boolean(controller));
  $("#start").textContent = controller ? "Enrolling…" : "Enrol";
  $("#cancel").hidden = !controller || sourceInput.value === "photos";
  $("#hint").textContent = DEFAULT_HINT;
}

async function enrolPerson() {
  setActiveController(new AbortController());
  $("#results").replaceChildren();
  try {
    renderReports(await (sourceInput.value === "photos" ? enrolFromPhotos : enrolFromCamera)(activeController.signal));
  } catch (error) {
    const holder = error.body?.holder;
    if (holder) $("#results").append(createPersonLink({ ...holder, name: `Open ${holder.name || holder.person}` }));
    throw error;
  } finally {
    setActiveController(null);
  }
}

form.onchange = showSelectedSource;
form.onsubmit = (event) => {
  event.preventDefault();
  if (activeController) return;
  if (form.elements.replace.checked) $("#confirm-replace").showModal();
  else runAction(enrolPerson);
};
bindDialog($("#confirm-replace"), enrolPerson);
$("#cancel").onclick = () => {
  activeController.abort();
  $("#start").focus();
};
if (queryParameters.get("id")) selectExistingPerson(queryParameters.get("id"));
showSelectedSource();
pollEndpoint(() => "/api/preview", (preview) => drawJpeg($("canvas"), preview?.color), {
  isEnabled: () => !$("#camera").hidden,
});
