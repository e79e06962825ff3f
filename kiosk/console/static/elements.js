// Text and elements for the operator's pages. Text is inserted only as text nodes; the CSP blocks innerHTML.
import { setText } from "./stream.js";

const STATE_SEVERITIES = { active: "success", revoked: "error" };

export const $ = (selector) => document.querySelector(selector);
export const queryParameters = new URLSearchParams(location.search);

/** Create an element. Falsy `children` other than 0 are omitted. */
export function createElement(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatIdentifier = (identifier) => capitalizeText(identifier.replaceAll("_", " "));
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
/** Drop the date from a time that the server formatted in the site's zone. */
export const formatTimeOfDay = (siteTime) => siteTime.slice("2027-03-31 ".length);
export const createBadge = (text, severity = "") => createElement("span", { class: `badge ${severity}` }, text);
export const createStateBadge = (state) => createBadge(formatIdentifier(state), STATE_SEVERITIES[state] ?? "warning");

export function formatValue(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number") return String(Number(value.toFixed(2)));
  if (value?.constructor === Object) return JSON.stringify(value);
  return [value ?? ""].flat().join(", ") || "none";
}

export function createOutcomeBadge(outcome) {
  return createBadge(formatIdentifier(outcome), { granted: "success", denied: "error" }[outcome]);
}

export function createPersonLink({ person, name }) {
  const href = `/person?${new URLSearchParams({ id: person })}`;
  return createElement("a", { href }, createElement("bdi", {}, name || person));
}

/** Create a line with the old and new value of a FieldChange. */
export function createChangeLine({ text }) {
  return createElement("div", {}, text.replace(/^\w+/, formatIdentifier).replace(" -> ", " → "));
}

/** Show `text` in `element`, or hide `element` if `text` is empty. */
export function setMessage(element, text) {
  setText(element, text || "");
  element.hidden = !text;
}

/** Make `list` show `records`. An unchanged record keeps its element, and therefore the keyboard focus. */
export function renderRecords(list, records, createItem) {
  const keys = records.map((record) => JSON.stringify(record));
  for (const item of [...list.children]) if (!keys.includes(item.recordKey)) item.remove();
  for (const [index, recordKey] of keys.entries()) {
    if (list.children[index]?.recordKey === recordKey) continue;
    list.insertBefore(Object.assign(createItem(records[index]), { recordKey }), list.children[index] ?? null);
  }
  while (list.children.length > keys.length) list.lastChild.remove();
}
