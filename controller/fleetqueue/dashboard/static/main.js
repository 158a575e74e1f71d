// Keeps the fleet as the server tells it, says so when it cannot, and shows the page that is chosen.

import { showFleet } from "./cards.js";
import { connect } from "./channel.js";
import { showAttempt, showNothing, showRun } from "./detail.js";
import { byId, fill, tone } from "./dom.js";
import { showHistory } from "./history.js";
import { announce, go, link, onRoute, route } from "./route.js";
import { showSchedule } from "./schedule.js";
import { Table, indexed } from "./table.js";
import { showUsage } from "./usage.js";

const SECTIONS = ["runs", "workers", "queues", "ownQueues", "gpus"];

const fleet = { ...Object.fromEntries(SECTIONS.map((name) => [name, new Map()])), loading: SECTIONS, hidden: [] };
const pages = [...document.querySelectorAll("nav a")];
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let currentAt = null;

const table = new Table((key, wanted) => {
  const opened = Boolean(route().run);
  if (wanted || opened) go(`#${key}`, { replace: opened });
});

function take(update, first) {
  const wasLoading = fleet.loading.includes("runs");
  for (const section of SECTIONS) {
    if (first) fleet[section].clear();
    for (const [key, object] of Object.entries(update[section])) {
      if (object) fleet[section].set(key, section === "runs" ? indexed(object) : object);
      else fleet[section].delete(key);
    }
  }
  for (const name of ["context", "namespace", "loading", "hidden"]) fleet[name] = update[name];
  fill(byId("scope"), `${fleet.context} · ${fleet.namespace ? `namespace ${fleet.namespace}` : "all namespaces"}`);
  showFleet(fleet);
  if (first || wasLoading || Object.keys(update.runs).length) table.show(fleet.runs, fleet.loading.includes("runs"));
  else table.draw();
  showTrouble(update.trouble);
  announce();
}

function show({ page, params, run }) {
  byId("main").dataset.page = page;
  for (const each of pages) each.setAttribute("aria-current", each.dataset.page === page && "page");
  if (!fleet.context) return;
  showHistory(page === "history" && params);
  showUsage(page === "usage" && params);
  showSchedule(page === "schedule" && params, fleet);
  const [wasOpen, hadFocus] = [!byId("detail").hidden, byId("detail").contains(document.activeElement)];
  if (run) showRun(run, fleet);
  else if (page === "history" && params.attempt) showAttempt(params.attempt, fleet);
  else showNothing();
  const isOpen = !byId("detail").hidden;
  table.select(run);
  // On a narrow screen the details cover the page, and what is covered cannot keep the focus.
  if (isOpen && !wasOpen && getComputedStyle(byId(page)).visibility === "hidden") byId("detail-name").focus();
  if (!isOpen && hadFocus) byId(page).querySelector("[role=grid], [data-last]")?.focus();
  const subject = isOpen ? byId("detail-name").textContent : pages.find((each) => each.dataset.page === page).textContent;
  document.title = `${subject} · ${fleet.context} · fleetqueue`;
}

function showTrouble(cause) {
  if (!cause) currentAt = new Date();
  const state = !cause ? "Live" : cause === "Connecting" ? cause : "Stale";
  byId("connection").className = `badge ${tone(state)}`;
  fill(byId("connection"), state);
  byId("stale").hidden = state !== "Stale";
  document.body.classList.toggle("stale", state === "Stale");
  const since = currentAt ? `This is the fleet as of ${currentAt.toLocaleTimeString()}.` : "This may be out of date.";
  if (cause) fill(byId("stale"), `${since} ${cause}. Retrying.`);
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
  const dark = theme ? theme === "dark" : prefersDark.matches;
  fill(byId("theme"), dark ? "Light" : "Dark");
  byId("theme").onclick = () => {
    localStorage.theme = dark ? "light" : "dark";
    setTheme(localStorage.theme);
  };
}

function close() {
  const { page, params } = route();
  if (!byId("detail").hidden) go(page === "jobs" ? "#" : link(page, { ...params, attempt: "" }));
}

function search() {
  if (!["jobs", "history"].includes(route().page)) go("#");
  const page = byId(route().page);
  if (getComputedStyle(page).visibility === "hidden") close();
  page.querySelector("[type=search]").select();
}

const KEYS = { Escape: close, "/": search, ...Object.fromEntries(pages.map((page, n) => [n + 1, () => page.click()])) };

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input") || (event.target.matches("select") && event.key !== "Escape");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});
byId("close").addEventListener("click", close);
prefersDark.addEventListener("change", () => setTheme(localStorage.theme));
setTheme(localStorage.theme);
showFleet(fleet);
onRoute(show);
announce();
connect(take, showTrouble);
