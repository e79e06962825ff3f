import "./console.js";
import { $, capitalizeText, createChangeLine, createElement, formatCount, formatIdentifier } from "./elements.js";
import { checkUploadSize, fetchJson, reportUnconfirmedDoors, runAction, runButtonAction, runJob } from "./requests.js";

// For each action: its label in a preview, and in the result.
const ACTION_LABELS = {
  refuse: ["Would be refused", "Refused"],
  leave: ["Would leave", "Left"],
  join: ["Would join", "Joined"],
  change: ["Would change", "Changed"],
  wait: ["Would have no face yet", "No face yet"],
  skip: ["Would be skipped", "Skipped"],
  keep: ["Unchanged", "Unchanged"],
};
const FIELD_LABELS = { person: "Id", color: "Photo", ignore: "Ignore this column" };
// The server's messages name command-line options, which this page has as controls.
const OPTION_TEXTS = [
  [/(use )?--allow-similar/g, "tick “Accept look-alikes”"],
  [/(use )?--allow-different/g, "tick “Accept photos unlike a person's other faces”"],
  [/use --replace to delete the existing ones/g, "drop their earlier faces from their page"],
  [/(enrol a list with )?--day-first or --month-first/g, "choose the order of dates"],
  [/name those to read with --sheet.*/g, "tick those to read"],
  [/(use|see) `kiosk people [^`]*`/g, "use their page"],
];
const MAX_OPEN_COUNT = 20;
const form = $("#import");
const { list: listInput, photos: photosInput } = form.elements;
let columnsController = new AbortController();
let planController = new AbortController();
let planId;

const replaceOptionNames = (message) => OPTION_TEXTS.reduce((text, pair) => text.replace(...pair), message);

/** Cancel the request for a plan of the earlier inputs, or withdraw that plan. */
function discardPlan() {
  planController.abort();
  planController = new AbortController();
  $("#plan").hidden = true;
}

function buildUpload(options, photos = []) {
  const body = new FormData();
  const sheets = [...$("#sheets").querySelectorAll(":checked")].map((checkbox) => checkbox.value);
  body.append("options", JSON.stringify({ ...options, sheets }));
  body.append("list", listInput.files[0]);
  for (const photo of photos) body.append("photos", photo);
  return body;
}

function createColumnControl({ header, field, samples }, fields) {
  const options = fields.map((value) => new Option(FIELD_LABELS[value] ?? formatIdentifier(value), value));
  const select = createElement("select", { required: "", "aria-label": header }, new Option("Choose…", ""), ...options);
  select.value = select.dataset.detected = field ?? "";
  const sampleLine = createElement("span", { class: "secondary" }, samples.join(", "));
  return createElement("label", {}, createElement("bdi", {}, header), select, sampleLine);
}

async function loadColumns() {
  checkUploadSize([...listInput.files], form.dataset.listMb);
  columnsController.abort();
  columnsController = new AbortController();
  const request = { method: "POST", body: buildUpload({}), signal: columnsController.signal };
  const { sheets, columns, fields } = await fetchJson("/api/import/columns", request);
  if (!$("#sheets").children.length && sheets.length > 1) {
    const createCheckbox = (value) =>
      createElement("label", { class: "checkbox" }, createElement("input", { type: "checkbox", value }), `Sheet ${value}`);
    $("#sheets").append(...sheets.map(createCheckbox));
  }
  $("#sheets").hidden = sheets.length < 2;
  $("#columns").replaceChildren(...columns.map((column) => createColumnControl(column, fields)));
  $("#mapping").hidden = false;
}

function createPersonItem({ person, name, changes, reports }) {
  const messages = reports.filter((report) => report.message).map(({ line, message }) =>
    createElement("div", {}, line ? `Line ${line}: ` : "", replaceOptionNames(message)));
  const faceCount = reports.reduce((sum, report) => sum + report.faces, 0);
  const faceLine = faceCount > 0 && createElement("div", {}, formatCount(faceCount, "new face"));
  const details = createElement("div", { class: "secondary" }, ...messages, ...changes.map(createChangeLine), faceLine);
  return createElement("li", {}, createElement("bdi", {}, name ? `${name} (${person})` : person), details);
}

function createSection(title, items) {
  const list = createElement("ul", {});
  for (const item of items) list.append(item);
  const section = createElement("details", {}, createElement("summary", {}, title), list);
  return items.length ? Object.assign(section, { open: items.length <= MAX_OPEN_COUNT }) : createElement("p", {}, title);
}

function renderPlan({ plan, counts, people, notices = [], confirmation }) {
  planId = plan;
  const sections = Object.entries(ACTION_LABELS).filter(([action]) => counts[action]).map(([action, labels]) => {
    const items = people.filter((item) => item.action === action).map(createPersonItem);
    return createSection(`${labels[plan ? 0 : 1]}: ${counts[action]}`, items);
  });
  const noticeItems = notices.map((text) => createElement("li", {}, replaceOptionNames(text)));
  if (notices.length) sections.push(createSection(`Notes: ${notices.length}`, noticeItems));
  $("#actions").replaceChildren(...sections);
  $("#plan-title").textContent = plan ? "3. Preview: nothing has changed yet" : "Imported";
  $("#apply").reset();
  $("#apply").hidden = !plan;
  $("#confirmation").hidden = !($("#confirmation input").required = Boolean(confirmation));
  $("#confirmation span").textContent = `${capitalizeText(confirmation ?? "")}. I have checked that this is right.`;
  $("#plan").hidden = false;
  $("#plan-title").focus();
}

async function loadPlan() {
  const photos = [...photosInput.files];
  checkUploadSize([...listInput.files, ...photos], form.dataset.uploadMb);
  const { photoCount } = form.dataset;
  if (photos.length > photoCount) throw new Error(`For more than ${photoCount} photos, upload one zip file.`);
  const selects = [...$("#columns").querySelectorAll("select")];
  const changedSelects = selects.filter((select) => select.value !== select.dataset.detected);
  const options = { columns: Object.fromEntries(changedSelects.map((select) => [select.ariaLabel, select.value])) };
  for (const [name, value] of new FormData(form)) if (value && typeof value === "string") options[name] = value !== "false";
  const showHint = (hint) => ($("#progress").textContent = capitalizeText(hint));
  discardPlan();
  showHint("reading the files…");
  try {
    renderPlan(await runJob("/api/import/plan", buildUpload(options, photos), showHint, planController.signal));
  } catch (error) {
    throw error.name === "Error" ? new Error(replaceOptionNames(error.message)) : error;
  } finally {
    showHint("");
  }
}

form.onchange = ({ target }) => {
  discardPlan();
  if (target === listInput) {
    $("#sheets").replaceChildren();
    $("#mapping").hidden = true;
  }
  const affectsColumns = target === listInput || $("#sheets").contains(target);
  if (affectsColumns && listInput.files.length) runAction(loadColumns, { isLoad: true });
};
form.onsubmit = (event) => {
  event.preventDefault();
  runButtonAction($("#mapping button"), loadPlan);
};
$("#apply").onsubmit = (event) => {
  event.preventDefault();
  const body = { plan: planId, ...Object.fromEntries(new FormData($("#apply"))) };
  runButtonAction($("#apply button"), async () => {
    renderPlan(await fetchJson("/api/import/apply", { method: "POST", body }));
    reportUnconfirmedDoors();
  });
};
if (listInput.files.length) runAction(loadColumns, { isLoad: true });
