import "./console.js";
import {
  $, createBadge, createChangeLine, createElement, createOutcomeBadge, createPersonLink, formatCount, formatIdentifier,
  formatValue, queryParameters,
} from "./elements.js";
import { buildUrl, fetchJson, runAction } from "./requests.js";

const HIDDEN_DETAIL_KEYS = ["event", "hash", "visit"];
let filters = {};

function formatDetails({ action, other_details: details }) {
  return Object.entries(details)
    .filter(([key, value]) => (value !== null || action !== "decision") && !HIDDEN_DETAIL_KEYS.includes(key))
    .map(([key, value]) => `${key.replaceAll("_", " ")}: ${formatValue(value)}`)
    .join(" · ");
}

function createEntryRow(entry) {
  const erasedLabel = entry.erased && createElement("span", { class: "muted" }, "Erased person");
  const badge = entry.outcome ? createOutcomeBadge(entry.outcome) : createBadge(formatIdentifier(entry.action));
  return createElement(
    "tr",
    {},
    createElement("td", {}, createElement("time", { datetime: entry.time }, entry.site_time)),
    createElement("td", {}, badge),
    createElement("td", {}, entry.person ? createPersonLink(entry) : erasedLabel),
    createElement("td", { dir: "auto" }, [formatIdentifier(entry.reason ?? ""), entry.note].filter(Boolean).join(": ")),
    createElement("td", { class: "secondary" }, ...entry.changes.map(createChangeLine), formatDetails(entry)),
  );
}

function formatSummary({ entries, total, is_total_exact: isExact }) {
  if (!entries.length) return "No entry matches.";
  const prefix = entries.length < total ? `${entries.length} of ${isExact ? "" : "more than "}` : "";
  return `${prefix}${formatCount(total, "entry", "entries")}, newest first`;
}

async function loadEntries(before = "") {
  const body = await fetchJson(buildUrl("/api/audit", { ...filters, before }));
  $("#entries tbody").replaceChildren(...body.entries.map(createEntryRow));
  $("#entries").hidden = !body.entries.length;
  $("#count").textContent = formatSummary(body);
  Object.assign($("#older"), { hidden: !body.older, href: buildUrl("/audit", { ...filters, before: body.older }) });
  Object.assign($("#newest"), { hidden: !before, href: buildUrl("/audit", filters) });
}

/** Apply the typed filters first: the page then shows what is exported, and reports an invalid filter. */
async function exportEntries(format) {
  filters = Object.fromEntries([...new FormData($("#filters"))].filter(([, value]) => value));
  await loadEntries();
  history.replaceState(null, "", buildUrl("/audit", filters));
  createElement("a", { href: buildUrl("/api/audit/export", { ...filters, format }), download: "" }).click();
}

for (const field of $("#filters").querySelectorAll("[name]")) {
  if (queryParameters.get(field.name)) filters[field.name] = field.value = queryParameters.get(field.name);
}
for (const link of document.querySelectorAll("[data-format]")) {
  link.href = buildUrl("/api/audit/export", { ...filters, format: link.dataset.format });
  link.onclick = (event) => {
    event.preventDefault();
    runAction(() => exportEntries(link.dataset.format));
  };
}
runAction(() => loadEntries(queryParameters.get("before") ?? ""), { isLoad: true });
