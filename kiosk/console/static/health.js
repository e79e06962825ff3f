import "./console.js";
import {
  $, capitalizeText, createBadge, createElement, createPersonLink, formatCount, formatIdentifier, renderRecords, setMessage,
} from "./elements.js";
import { fetchJson, runButtonAction } from "./requests.js";
import { pollEndpoint } from "./stream.js";

function createMetricCard(name, value, caption, isError = false) {
  return createElement(
    "div",
    { class: `card ${isError ? "error" : ""}` },
    createElement("dt", {}, name),
    createElement("dd", { class: "value" }, value ?? "Unknown"),
    createElement("dd", { class: "secondary" }, caption),
  );
}

function formatDuration(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];
  const [unitSeconds, unitName] = units.find(([unitSeconds]) => seconds >= unitSeconds) ?? units.at(-1);
  return formatCount(Math.floor(seconds / unitSeconds), unitName);
}

function createMetricCards(health, [stateLabel, severity]) {
  const { daemon, disk, people } = health ?? {};
  const isCameraDown = daemon?.state === "no_camera";
  const cameraLabel = daemon && (isCameraDown ? "No frames" : daemon.frames ? "Working" : "Waiting");
  const cameraCaption = isCameraDown
    ? capitalizeText(daemon.detail)
    : daemon && `${formatCount(daemon.frames, "frame")} so far`;
  const freeSpace = disk && (disk.free_mb < 1000 ? `${disk.free_mb} MB` : `${(disk.free_mb / 1000).toFixed(1)} GB`);
  const isDiskLow = disk?.free_mb < disk?.min_free_mb;
  const diskCaption = isDiskLow ? "Nearly full: a full disk shuts the door" : "Free beside the store";
  const frameTime = daemon && `${daemon.frame_ms.toFixed(1)} ms of work a frame`;
  const latency = daemon && (daemon.decision_ms === null ? "None yet" : `${daemon.decision_ms.toFixed(0)} ms`);
  return [
    createMetricCard("Daemon", stateLabel, daemon && `Up for ${formatDuration(daemon.uptime_s)}`, severity === "error"),
    createMetricCard("Camera", cameraLabel, cameraCaption, isCameraDown),
    createMetricCard("Frame rate", daemon && `${daemon.fps.toFixed(1)} fps`, frameTime),
    createMetricCard("Dropped frames", daemon?.dropped.toLocaleString("en"), "Since the daemon started"),
    createMetricCard("Decision latency", latency, "Last decision, from capture to event"),
    createMetricCard("Decisions", daemon?.decisions.toLocaleString("en"), "Since the daemon started"),
    createMetricCard("Disk", freeSpace, diskCaption, isDiskLow),
    createMetricCard("People", people?.toLocaleString("en"), "Enrolled"),
  ];
}

function createBridgeItem({ bridge, state, detail, delivered, dropped }) {
  const severity = { ready: "success", stopped: "warning" }[state] ?? "error";
  const summary = [capitalizeText(detail), `${delivered} delivered`, `${dropped} dropped`].filter(Boolean).join(" · ");
  return createElement(
    "li",
    {},
    createElement("b", {}, bridge),
    createBadge(formatIdentifier(state), severity),
    createElement("span", { class: "secondary" }, summary),
  );
}

function createLockoutItem({ person, site_until: until, origin, kind }) {
  const liftButton = createElement("button", {}, "Lift");
  liftButton.onclick = () =>
    runButtonAction(liftButton, () => fetchJson("/api/lockout", { method: "DELETE", body: { person } }));
  const subject = person ? createPersonLink({ person }) : createElement("b", {}, "The whole door");
  const scope = origin === "replay" && ", for recorded and simulated sources";
  const expiry = createElement("div", { class: "secondary" }, `${kind} until ${until}`, scope);
  return createElement("li", {}, createElement("div", {}, subject, expiry), liftButton);
}

function createReplicationBadge(door) {
  if (door.problem) return createBadge("Problem", "error");
  return door.changes_behind ? createBadge("Behind", "warning") : createBadge("In step", "success");
}

function createDoorRow(door) {
  const notes = [
    door.problem && capitalizeText(door.problem.replaceAll("`", "")),
    door.lockdown && "Locked down",
    door.confirmed === false && "Has not confirmed the last change",
    door.changes_behind && `${formatCount(door.changes_behind, "change")} behind`,
    door.rows_waiting && `${formatCount(door.rows_waiting, "audit row")} waiting`,
    door.refused && `${formatCount(door.refused, "message")} refused`,
    door.barred_here.length && `Barred there alone: ${door.barred_here.join(", ")}`,
  ];
  const groups = createElement("div", { class: "secondary" }, door.groups.join(", "));
  const reportAge = door.heard_s !== null && `${formatDuration(Math.max(0, door.heard_s))} ago`;
  return createElement(
    "tr",
    {},
    createElement("td", {}, createElement("b", {}, door.door), groups),
    createElement("td", {}, createReplicationBadge(door)),
    createElement("td", { "data-label": "Daemon" }, formatIdentifier(door.daemon ?? "unknown")),
    createElement("td", { "data-label": "Last report" }, reportAge),
    createElement("td", { class: "secondary" }, notes.filter(Boolean).join(" · ")),
  );
}

/** Render the fleet's doors, those with an error first. */
function renderFleet(body) {
  const sortedDoors = (body?.doors ?? []).sort((left, right) => !left.problem - !right.problem);
  $("#fleet tbody").replaceChildren(...sortedDoors.map(createDoorRow));
}

addEventListener("health", ({ detail: { health, state } }) => {
  const lockouts = [
    ...(health?.lockouts ?? []).map((item) => ({ ...item, kind: "Locked out" })),
    ...(health?.escalations ?? []).map((item) => ({ ...item, kind: "Stricter checks" })),
  ];
  $("#figures").replaceChildren(...createMetricCards(health, state));
  renderRecords($("#bridges"), health?.bridges ?? [], createBridgeItem);
  renderRecords($("#lockouts"), lockouts, createLockoutItem);
  setMessage($("#no-bridges"), health ? !health.bridges.length && "No bridge has run for this terminal." : "Unknown");
  setMessage($("#no-lockouts"), health ? !lockouts.length && "None is in force." : "Unknown");
});
if ($("#fleet")) pollEndpoint(() => "/api/fleet", renderFleet, { intervalMs: 3000 });
