import "./console.js";
import { $, createElement, createPersonLink, createStateBadge, formatCount, queryParameters } from "./elements.js";
import { buildUrl, fetchJson, reportUnconfirmedDoors, runAction } from "./requests.js";

const PAGE_SIZE = 50;
const DEBOUNCE_MS = 150;
const form = $("#search");
let offset = Number(queryParameters.get("offset")) || 0;
let requestController = new AbortController();
let debounceTimer;

function formatValidity(person) {
  const { valid_from: from, valid_until: until } = { ...person, ...person.site_times };
  if (from && until) return `${from} to ${until}`;
  return from ? `From ${from}` : until && `Until ${until}`;
}

function createPersonRow(person) {
  const idLabel = person.name && createElement("div", { class: "secondary" }, person.person);
  return createElement(
    "tr",
    {},
    createElement("td", {}, createPersonLink(person), idLabel),
    createElement("td", { "data-label": "Groups" }, person.groups.join(", ")),
    createElement("td", { "data-label": "Card" }, person.card),
    createElement("td", { "data-label": "Valid" }, formatValidity(person)),
    createElement("td", {}, createStateBadge(person.state), " ", !person.faces && createStateBadge("no_face_yet")),
  );
}

const readFilters = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));

/** Offer `groups`, and `selectedGroup` even if it has no members. */
function renderGroups(groups, selectedGroup) {
  const options = [...new Set([...groups, selectedGroup])].filter(Boolean).map((group) => new Option(group, group));
  form.elements.group.replaceChildren(new Option("Any", ""), ...options);
  form.elements.group.value = selectedGroup;
}

function formatSummary(rowCount, totalCount) {
  if (!totalCount) return Object.keys(readFilters()).length ? "Nobody matches." : "Nobody is enrolled yet.";
  const range = rowCount < totalCount ? `${offset + 1} to ${offset + rowCount} of ` : "";
  return range + formatCount(totalCount, "person", "people");
}

function loadPage(requestedOffset) {
  requestController.abort();
  requestController = new AbortController();
  const query = { ...readFilters(), ...(requestedOffset > 0 && { offset: requestedOffset }) };
  return runAction(async () => {
    const url = buildUrl("/api/people", { ...query, limit: PAGE_SIZE });
    const { people, total, groups } = await fetchJson(url, { signal: requestController.signal });
    if (total && !people.length) return loadPage(0);
    offset = query.offset ?? 0;
    renderGroups(groups, form.elements.group.value);
    history.replaceState(null, "", Object.keys(query).length ? buildUrl("/people", query) : "/people");
    $("#people tbody").replaceChildren(...people.map(createPersonRow));
    $("#people").hidden = !people.length;
    $("#count").textContent = formatSummary(people.length, total);
    $("#previous").hidden = !offset;
    $("#next").hidden = offset + PAGE_SIZE >= total;
  }, { isLoad: true });
}

async function changePage(offsetDelta) {
  await loadPage(offset + offsetDelta);
  $("#people a")?.focus();
}

for (const name of ["q", "state"]) form.elements[name].value ||= queryParameters.get(name) ?? "";
renderGroups([], queryParameters.get("group") ?? "");
if (queryParameters.has("erased")) reportUnconfirmedDoors();
form.oninput = () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(loadPage, DEBOUNCE_MS, 0);
};
form.onsubmit = (event) => event.preventDefault();
$("#previous").onclick = () => changePage(-PAGE_SIZE);
$("#next").onclick = () => changePage(PAGE_SIZE);
loadPage(offset);
