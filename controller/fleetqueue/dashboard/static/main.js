// Follows the server's updates, and says so when it cannot.

import { showCards } from "./cards.js";
import { showDetail } from "./detail.js";
import { byId, fill, tone } from "./dom.js";
import { Table, indexed } from "./table.js";

const SILENCE_MS = 7000;

const fleet = { runs: new Map(), workers: new Map(), queues: new Map(), gpus: new Map() };
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let source = null;
let heardAt = 0;
let currentAt = null;
let opened = location.hash.slice(1);

const table = new Table((key, wanted) => (wanted || opened) && open(key));

function open(key) {
  opened = key;
  history.replaceState(null, "", key ? `#${key}` : location.pathname);
  showDetail(fleet.runs.get(opened));
}

function connect() {
  source?.close();
  source = new EventSource("updates");
  heardAt = Date.now();
  let whole = false;
  source.onopen = () => (whole = true);
  source.onerror = () => showTrouble("The fleetqueue dashboard command has stopped");
  source.onmessage = (event) => {
    heardAt = Date.now();
    take(JSON.parse(event.data), whole);
    whole = false;
  };
}

function take(update, whole) {
  for (const [section, objects] of Object.entries(fleet)) {
    if (whole) objects.clear();
    for (const [key, object] of Object.entries(update[section])) {
      if (object) objects.set(key, section === "runs" ? indexed(object) : object);
      else objects.delete(key);
    }
  }
  fill(byId("scope"), `${update.context} · ${update.namespace ? `namespace ${update.namespace}` : "all namespaces"}`);
  document.title = `${update.context} · fleetqueue`;
  for (const section of ["workers", "queues"]) showCards(section, fleet[section], update.hidden.includes(section), fleet.gpus);
  if (whole || Object.keys(update.runs).length) table.show(fleet.runs);
  else table.draw();
  showDetail(fleet.runs.get(opened));
  showTrouble(update.trouble);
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
  open("");
  byId("table").focus();
}

byId("close").addEventListener("click", close);
addEventListener("hashchange", () => open(location.hash.slice(1)));
addEventListener("keydown", (event) => {
  if (event.target === byId("search")) return;
  if (event.key === "Escape") close();
  if (event.key === "/") {
    event.preventDefault();
    byId("search").select();
  }
});
setInterval(() => {
  if (Date.now() - heardAt < SILENCE_MS) return;
  showTrouble("The fleetqueue dashboard command does not answer");
  connect();
}, 1000);
prefersDark.addEventListener("change", () => setTheme(localStorage.theme));
setTheme(localStorage.theme);
connect();
