// The history page: attempts from the database, the newest first, a page at a time.

import { OUTCOMES, cause, outcome, ranFor } from "./attempts.js";
import { keepAsking, latest, sentence } from "./channel.js";
import { byId, element, fill, jobName, onClick, stacked } from "./dom.js";
import { hours, joined, moment, sentences } from "./format.js";
import { go, link, route } from "./route.js";

const FILTERS = ["job", "team", "user", "reason", "since"];
const PAGE_SIZE = "100";
const REFRESH_MS = 10_000;

const form = byId("history-filters");
const [searching, paging] = [latest(), latest()];
let found = { items: [] };
let searches = 0;
let lastOpened = "";
let drawn = "";

export function showHistory(params) {
  const filters = Object.fromEntries(FILTERS.filter((name) => params[name]).map((name) => [name, params[name]]));
  searching(params ? `${searches} ${link("history", filters)}` : "", (signal) => {
    signal.addEventListener("abort", () => paging(""));
    for (const name of FILTERS) form.elements[name].value = filters[name] ?? "";
    found = { items: [], filters };
    byId("history-table").scrollTop = 0;
    readPage();
  });
  if (params && drawn !== location.hash) draw();
}

// The first page is kept current, until older ones are added to it.
function readPage() {
  const { filters, items: earlier, next } = found;
  const params = { ...filters, job: filters.job && `${filters.job.replace(/\*$/, "")}*`, limit: PAGE_SIZE, continue: next };
  const show = ({ error, items, metadata, warnings }) => {
    Object.assign(found, { error, warnings });
    if (items) Object.assign(found, { items: [...earlier, ...items], next: metadata.continue, reading: false });
    draw();
  };
  found.reading = true;
  draw();
  paging(`page ${next}`, (signal) => keepAsking({ read: "history", params }, signal, show, next ? 0 : REFRESH_MS));
}

function row({ metadata, spec, status }, opened) {
  const key = `${metadata.namespace}/${metadata.name}`;
  const gpus = (spec.gpus ?? []).map(({ count, flavor }) => `${count} × ${flavor}`).join(", ");
  const cells = [
    stacked(jobName(spec.job.name), joined(metadata.namespace, spec.submitter, status.number > 1 && `attempt ${status.number}`)),
    outcome(status),
    stacked(moment(status.admittedAt), ranFor(status)),
    stacked(status.cluster ?? "this cluster", gpus),
    element("span", { class: "reason" }, cause(status)),
    hours(status.gpuHours ?? 0),
  ];
  const href = link("history", { ...found.filters, attempt: key });
  const attributes = { class: "row", href, "aria-current": key === opened, "data-last": key === lastOpened ? "" : undefined };
  return element("li", {}, element("a", attributes, cells.map((cell) => element("span", {}, cell))));
}

function ending({ error, reading, next, items, filters }) {
  if (error) return sentence(error);
  if (next) return element("button", { type: "button", "data-more": "" }, reading ? "Reading…" : "Show older attempts");
  if (reading) return "Reading the history…";
  if (!items.length) return Object.keys(filters).length ? "No attempt matches." : "The history is empty.";
}

function draw() {
  const opened = route().params.attempt;
  [drawn, lastOpened] = [location.hash, opened ?? lastOpened];
  const focused = document.activeElement.closest("#history-rows a")?.hash;
  fill(byId("history-rows"), found.items.map((item) => row(item, opened)));
  if (focused) [...byId("history-rows").querySelectorAll("a")].find((each) => each.hash === focused)?.focus({ preventScroll: true });
  fill(byId("history-end"), ending(found));
  fill(byId("history-warnings"), sentences(found.warnings));
}

function search(event) {
  event.preventDefault();
  searches += 1;
  go(link("history", Object.fromEntries(FILTERS.map((name) => [name, form.elements[name].value.trim()]))));
}

fill(form.elements.reason, Object.entries({ "": "Outcome", ...OUTCOMES }).map(([value, text]) => element("option", { value }, text)));
form.addEventListener("submit", search);
for (const select of form.querySelectorAll("select")) select.addEventListener("change", search);
onClick(byId("history-end"), "data-more", () => found.reading || readPage());
byId("history-rows").addEventListener("keydown", (event) => {
  const way = { ArrowDown: "nextSibling", j: "nextSibling", ArrowUp: "previousSibling", k: "previousSibling" }[event.key];
  const target = way && event.target.closest("li")[way]?.firstChild;
  if (!target) return;
  event.preventDefault();
  target.focus();
  if (route().params.attempt) go(target.hash, { replace: true });
});
