// What every operator's page has: the terminal's state, the lockdown banner, and the sign-in dialog.
import { $, capitalizeText, formatIdentifier, setMessage } from "./elements.js";
import { OFFLINE_MESSAGE, bindDialog, fetchJson, repeatFailedLoad, showSignInDialog } from "./requests.js";
import { pollEndpoint } from "./stream.js";

const LOCKDOWN_TEXTS = { true: "locked down", false: "not locked down", null: "NOT CONFIRMED" };
let lockdown = null;

/** Return [label, severity, detail] for a body from /api/health, which is null if the request failed. */
export function describeState(health) {
  if (!health) return ["Offline", "error", `${OFFLINE_MESSAGE} This page will catch up by itself.`];
  if (health.error) return ["Unknown", "error", health.error];
  if (!health.daemon) return ["Not running", "error", "The daemon does not answer, so nobody is let in."];
  const { state, mode, origin } = health.daemon;
  const detail = capitalizeText(health.daemon.detail.replaceAll("`", ""));
  if (state !== "ready") return [formatIdentifier(state), state === "starting" ? "warning" : "error", detail];
  if (mode === "monitor") return ["Monitoring", "success", detail];
  if (health.lockdown) return ["Lockdown", "error", ""];
  const findDoorItem = (items) => items.find((item) => !item.person && ["live", origin].includes(item.origin));
  const lockout = findDoorItem(health.lockouts);
  if (lockout) return ["Locked out", "error", `Everyone is refused until ${lockout.site_until}. See Health.`];
  return findDoorItem(health.escalations) ? ["Escalated", "warning", detail] : ["Ready", "success", detail];
}

function renderState(health, error) {
  const state = describeState(health ?? (error.message ? { error: error.message } : null));
  $("#state").className = `badge ${state[1]}`;
  setMessage($("#state"), state[0]);
  setMessage($("#trouble"), state[2]);
  // Without this warning, a revocation that has not replicated would appear to apply at every door.
  const fleetError = health?.fleet_problem?.replaceAll("`", "");
  setMessage($("#fleet-trouble"), fleetError && `This site may be out of step with its fleet: ${fleetError}`);
  if (health) {
    lockdown = health.lockdown;
    $("#session").close();
    repeatFailedLoad();
  }
  $("#lockdown").hidden = !lockdown;
  setMessage($("#lockdown span"), lockdown && `${health ? "" : "Last known: "}${capitalizeText(lockdown.text)}`);
  $("#ask-release").hidden = lockdown?.scope === "fleet" && $("main").dataset.fleetRole !== "admin";
  dispatchEvent(new CustomEvent("health", { detail: { health, state } }));
}

/** Start or release a lockdown, and for a fleet, report the state of each door. */
export async function changeLockdown(command, body) {
  setMessage($("#outcome"), body.fleet && "Waiting for the fleet's doors…");
  const { doors } = await fetchJson(`/api/door/${command}`, { method: "POST", body });
  const report = doors.map((door) => `${door.door}: ${LOCKDOWN_TEXTS[door.lockdown]}`).join(" · ");
  setMessage($("#outcome"), body.fleet && `After the ${command}, the doors reported as follows. ${report}`);
  renderState(await fetchJson("/api/health"));
}

async function submitToken(event) {
  event.preventDefault();
  const body = new URLSearchParams(new FormData(event.target));
  const response = await fetch("/sign-in", { method: "POST", body, redirect: "manual" }).catch(() => null);
  const errorTexts = { 401: "That is not an operator's token.", 429: "Too many attempts. Wait a minute." };
  const isSignedIn = response?.type === "opaqueredirect";
  setMessage($("#session .error"), !isSignedIn && (errorTexts[response?.status] ?? OFFLINE_MESSAGE));
  event.target.reset();
  if (isSignedIn) $("#session").close();
}

addEventListener("unauthorized", (event) => {
  event.preventDefault();
  showSignInDialog();
});
// A page from the back/forward cache would show old data as current.
addEventListener("pageshow", (event) => event.persisted && location.reload());
$("#session form").onsubmit = submitToken;
$("#sign-out").onsubmit = () => sessionStorage.clear();
$("#ask-release").onclick = () => $("#release").showModal();
bindDialog($("#release"), ({ reason }) => changeLockdown("release", { reason, fleet: lockdown?.scope === "fleet" }));
pollEndpoint(() => "/api/health", renderState, { intervalMs: 1500 });
