import { changeLockdown } from "./console.js";
import {
  $, capitalizeText, createBadge, createElement, createOutcomeBadge, createPersonLink, createStateBadge, formatIdentifier,
  formatTimeOfDay, renderRecords, setMessage,
} from "./elements.js";
import { bindDialog, fetchJson } from "./requests.js";
import { drawJpeg, pollEndpoint } from "./stream.js";

const MAX_EVENT_COUNT = 100;
const LIVENESS_SEVERITIES = { live: "success", spoof: "error", inconclusive: "warning" };
const LIVENESS_BOX_CLASSES = { live: "accepted", spoof: "rejected" };
const REPLAY_NOTE = " The source is recorded or simulated, so only a bridge that acts on replays opens the door.";

function getFaceLabel(face) {
  if (face.person) return face.name || face.person;
  if (face.decided) return "Unknown";
  return formatIdentifier(face.hint ?? face.refusal ?? "checking");
}

function getDecisionBoxClass({ liveness, decided, person, outcome }) {
  if (liveness === "spoof" || outcome === "denied" || (decided && !person)) return "rejected";
  return outcome ? "accepted" : "";
}

function createBoundingBox(face, [frameWidth, frameHeight], label, className) {
  const [x, y, width, height] = face.box;
  const classes = `box ${className} ${y < frameHeight / 12 ? "label-below" : ""}`;
  const element = createElement("div", { class: classes }, createElement("bdi", {}, label));
  const formatPercent = (value, total) => `${(100 * value) / total}%`;
  Object.assign(element.style, {
    left: formatPercent(x, frameWidth),
    top: formatPercent(y, frameHeight),
    width: formatPercent(width, frameWidth),
    height: formatPercent(height, frameHeight),
  });
  return element;
}

function createFaceRow(face) {
  const denialReason =
    face.outcome === "denied" &&
    face.person &&
    createElement("div", { class: "secondary" }, `Denied: ${formatIdentifier(face.reason).toLowerCase()}`);
  const stateBadge = face.person && face.person_status !== "active" && createStateBadge(face.person_status);
  const pose = face.pose_deg?.map((angle) => `${angle}°`).join(", ") ?? "–";
  return createElement(
    "tr",
    {},
    createElement("td", {}, createElement("bdi", {}, getFaceLabel(face)), " ", stateBadge, denialReason),
    createElement("td", {}, createBadge(formatIdentifier(face.liveness), LIVENESS_SEVERITIES[face.liveness])),
    createElement("td", { "data-label": "Since" }, face.since && formatTimeOfDay(face.site_since)),
    createElement("td", { "data-label": "Distance" }, face.distance_m ? `${face.distance_m.toFixed(2)} m` : "–"),
    createElement("td", { "data-label": "Yaw, pitch, roll" }, pose),
  );
}

async function renderPreview(preview) {
  await Promise.all([drawJpeg($("#color"), preview?.color), drawJpeg($("#depth"), preview?.depth)]);
  const faces = preview?.faces ?? [];
  const createColorBox = (face) => createBoundingBox(face, preview.size, getFaceLabel(face), getDecisionBoxClass(face));
  const createDepthBox = (face) =>
    createBoundingBox(face, preview.size, formatIdentifier(face.liveness), LIVENESS_BOX_CLASSES[face.liveness] ?? "");
  $("#boxes").replaceChildren(...faces.map(createColorBox));
  $("#depth-boxes").replaceChildren(...faces.map(createDepthBox));
  $("#faces tbody").replaceChildren(...faces.map(createFaceRow));
  $("#faces").hidden = !faces.length;
  setMessage($("#nobody"), preview?.size ? !faces.length && "Nobody" : "Unknown: there is no picture.");
}

function createEventItem(event) {
  const fallbackTitle = event.erased ? "Erased person" : event.reason === "operator" ? "Unlock" : "Unknown person";
  let title = event.person ? createPersonLink(event) : createElement("span", {}, fallbackTitle);
  let badge = createBadge(formatIdentifier(event.topic));
  let summary = "";
  if (event.topic === "status") {
    const state = event.lockdown && event.state === "ready" ? "lockdown" : event.state;
    title = createElement("span", {}, formatIdentifier(state));
    summary = capitalizeText(event.detail.replaceAll("`", ""));
  } else if (event.topic === "alert") {
    if (!event.person && !event.erased) title = createElement("span", {}, formatIdentifier(event.kind));
    badge = createBadge("Alert", "warning");
    summary = capitalizeText(event.detail);
  } else if (event.topic === "decision") {
    const score = event.score !== null && `score ${event.score.toFixed(1)}`;
    const liveness = ![event.liveness, "operator"].includes(event.reason) && event.liveness;
    badge = createOutcomeBadge(event.outcome);
    summary = [formatIdentifier(event.reason), liveness, score].filter(Boolean).join(" · ");
  }
  const timeAttributes = { class: "secondary", datetime: event.time, title: event.site_time };
  const time = createElement("time", timeAttributes, formatTimeOfDay(event.site_time));
  return createElement("li", {}, title, badge, createElement("span", { class: "secondary" }, summary), time);
}

/** Each response has every recent event, so that an erased person's name disappears. */
function renderEvents(body) {
  const events = (body?.events ?? []).sort((left, right) => Date.parse(left.time) - Date.parse(right.time));
  renderRecords($("#feed"), events.slice(-MAX_EVENT_COUNT).reverse(), createEventItem);
  setMessage($("#no-events"), body ? !events.length && "Nothing yet. Earlier decisions are in the audit log." : "Unknown");
}

function createSightingItem(sighting) {
  const time = createElement("time", { class: "secondary", datetime: sighting.time }, sighting.site_time);
  return createElement("li", {}, createPersonLink(sighting), sighting.isInView ? createBadge("In view") : time);
}

function renderPresence(body) {
  const isInView = ({ person }) => body.visitors?.some((visitor) => visitor.person === person && visitor.reason !== "spoof");
  const sightings = (body?.last_seen ?? []).map((item) => ({ ...item, isInView: isInView(item) }));
  renderRecords($("#sightings"), sightings, createSightingItem);
  setMessage($("#no-sightings"), body ? !sightings.length && "Nobody yet" : "Unknown");
}

async function unlockDoor(body) {
  setMessage($("#outcome"), null);
  const event = await fetchJson("/api/door/unlock", { method: "POST", body });
  setMessage($("#outcome"), `One grant was sent at ${event.site_time}.${event.origin === "live" ? "" : REPLAY_NOTE}`);
}

addEventListener("health", ({ detail: { health } }) => {
  $("#override").hidden = !($("#override input").required = Boolean(health?.lockdown));
});
$("#ask-unlock").onclick = () => $("#unlock").showModal();
$("#ask-lockdown").onclick = () => $("#start-lockdown").showModal();
bindDialog($("#unlock"), unlockDoor);
bindDialog($("#start-lockdown"), (body) => changeLockdown("lockdown", body));
pollEndpoint(() => "/api/preview", renderPreview);
pollEndpoint(() => "/api/events", renderEvents, { intervalMs: 500 });
pollEndpoint(() => "/api/presence", renderPresence, { intervalMs: 1000 });
