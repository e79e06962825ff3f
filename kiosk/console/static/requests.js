// Requests to the API, and how their failures are shown.
import { $, setMessage } from "./elements.js";

const NO_REPLY_MESSAGE = "The last request got no reply, so it may not have taken effect. Check, and try again.";
export const OFFLINE_MESSAGE = "The console cannot be reached.";
let failedLoad = null; // the action to repeat when the console responds again

export const buildUrl = (path, query) => `${path}?${new URLSearchParams(query)}`;

/** Sign in again without leaving the page, so that nothing typed is lost. */
export function showSignInDialog() {
  if (!$("#session").open) $("#session").showModal();
}

/** Return the response if its status is 2xx; otherwise throw an Error with `status` and the JSON `body`. */
async function sendRequest(url, { method = "GET", body, signal } = {}) {
  const isJson = body && !(body instanceof FormData);
  const headers = isJson ? { "Content-Type": "application/json" } : {};
  const response = await fetch(url, { method, headers, signal, body: isJson ? JSON.stringify(body) : body });
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => ({}));
  let message = errorBody.error ?? `The request failed with status ${response.status}.`;
  if (response.status === 401) {
    showSignInDialog();
    message = "Your sign-in had expired, so nothing was done. Try again.";
  }
  throw Object.assign(new Error(message), { status: response.status, body: errorBody });
}

export const fetchJson = async (url, options) => (await sendRequest(url, options)).json();

/** POST `body`, pass each hint in the JSON lines of the response to `onHint`, and return the final line. */
export async function runJob(url, body, onHint, signal) {
  const response = await sendRequest(url, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.error) throw new Error(message.error);
      if (!message.hint) return message;
      onHint(message.hint);
    }
  }
  throw new Error("The request was interrupted. Try again.");
}

/** The server would abort an oversized upload, which a browser reports as a network error. */
export function checkUploadSize(files, limitMb) {
  if (files.reduce((sum, file) => sum + file.size, 0) > limitMb * 1e6) {
    throw new Error(`The upload is larger than the limit of ${limitMb} MB. Choose fewer or smaller files.`);
  }
}

/** Run `action`, and display any error but an AbortError. A load that got no reply is repeated later. */
export async function runAction(action, { isLoad = false } = {}) {
  const errorNotice = $("#problem");
  setMessage(errorNotice, null);
  failedLoad = null;
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    const hasNoReply = error instanceof TypeError;
    if (isLoad && (hasNoReply || error.status === 401 || error.status >= 500)) failedLoad = action;
    setMessage(errorNotice, hasNoReply ? (isLoad ? OFFLINE_MESSAGE : NO_REPLY_MESSAGE) : error.message);
    errorNotice.scrollIntoView({ block: "nearest" });
  }
}

export const repeatFailedLoad = () => failedLoad && runAction(failedLoad, { isLoad: true });

/** Run `action` unless the previous action of `button` is still in progress. */
export async function runButtonAction(button, action) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = "true";
  await runAction(action);
  button.ariaDisabled = null;
}

/** Call `onConfirm` with the fields of the dialog's form when it is submitted. */
export function bindDialog(dialog, onConfirm) {
  const form = dialog.querySelector("form");
  dialog.querySelector(".cancel").onclick = () => dialog.close();
  dialog.onclose = () => form.reset();
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!dialog.open) return;
    const fields = Object.fromEntries(new FormData(form));
    dialog.close();
    runAction(() => onConfirm(fields));
  };
}

/** At a fleet's administering site, wait for the doors, and name those that lack the last change. */
export async function reportUnconfirmedDoors() {
  if ($("main").dataset.fleetRole !== "admin") return;
  setMessage($("#outcome"), "Waiting for the fleet's doors…");
  const body = await fetchJson("/api/fleet?wait=1").catch(() => null);
  const names = body ? body.doors.filter((door) => !door.confirmed).map((door) => door.door).join(", ") : "unknown";
  setMessage($("#outcome"), names ? `Doors that have not confirmed the change: ${names}.` : "Every door has the change.");
}
