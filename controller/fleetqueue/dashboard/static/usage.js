// The usage page: GPU-hours over time, and the part of them that preemption cut short.

import { keepAsking, latest, sentence } from "./channel.js";
import { Chart, swatch } from "./chart.js";
import { byId, dim, element, fill, onClick } from "./dom.js";
import { count, hours, sentences } from "./format.js";
import { go, link, route } from "./route.js";

const GROUPS = { team: "Team", user: "User", flavor: "Flavor", cluster: "Worker" };
const PERIODS = { "1d": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days" };
const STEPS = { "1d": ["1h", "per hour"], "7d": ["6h", "per 6 hours"], "30d": ["1d", "per day"], "90d": ["1d", "per day"] };
const UNNAMED = { user: "unknown", cluster: "this cluster" };
const COLOURS = 7;
const MOST_ROWS = 200;
const REFRESH_MS = 60_000;

const [used, lost] = ["chart-used", "chart-lost"].map((id) => new Chart(byId(id)));
const reading = latest();

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const percent = (part, whole) => (whole ? part / whole : 0).toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });

function offer(name, choices, chosen) {
  const button = ([value, text]) => element("button", { type: "button", "data-value": value, "aria-pressed": value === chosen }, text);
  fill(byId(`usage-${name}`), Object.entries(choices).map(button));
}

export function showUsage(params) {
  const by = Object.hasOwn(GROUPS, params.by) ? params.by : "team";
  const since = Object.hasOwn(PERIODS, params.since) ? params.since : "7d";
  reading(params ? `${by} ${since}` : "", (signal) => {
    offer("by", GROUPS, by);
    offer("since", PERIODS, since);
    note("Adding up the history…");
    keepAsking({ read: "usage", params: { by, since, step: STEPS[since][0] } }, signal, (answer) => {
      fill(byId("usage-warnings"), sentences(answer.warnings));
      if (answer.error) note(sentence(answer.error));
      else if (!answer.items.length) note(`No job has used a GPU in the last ${PERIODS[since]}.`);
      else draw(answer, by, since);
    }, REFRESH_MS);
  });
}

function note(text) {
  fill(byId("usage-note"), text);
  byId("usage-report").hidden = Boolean(text);
}

// The server leaves out the buckets in which nothing ran.
function bucketsOf(since, until, step) {
  const first = Math.floor(since / step) * step;
  const bucket = (_, n) => ({ start: Math.max(first + n * step, since), end: Math.min(first + (n + 1) * step, until) });
  return Array.from({ length: Math.ceil((until - first) / step) }, bucket);
}

function draw(answer, by, period) {
  const [since, until, step] = [Date.parse(answer.since), Date.parse(answer.until), answer.step * 1000];
  const buckets = bucketsOf(since, until, step);
  const groups = [...Map.groupBy(answer.items, (item) => item.group[by] || (UNNAMED[by] ?? "none"))]
    .map(([name, items]) => ({ name, items, used: sum(items.map((item) => item.gpuHours)), lost: sum(items.map((item) => item.preemptedGPUHours)) }))
    .sort((a, b) => b.used - a.used)
    .map((group, n) => ({ ...group, colour: Math.min(n, COLOURS) }));
  const rest = groups.slice(COLOURS);
  const charted = rest.length > 1 ? [...groups.slice(0, COLOURS), { name: `${count(rest.length)} others`, colour: COLOURS, items: rest.flatMap((group) => group.items) }] : groups;
  const series = (field) =>
    charted.map(({ name, colour, items }) => {
      const values = buckets.map(() => 0);
      for (const item of items) values[Math.floor(Date.parse(item.start) / step) - Math.floor(since / step)] += item[field];
      return { name, colour, values };
    });
  const total = { used: sum(groups.map((group) => group.used)), lost: sum(groups.map((group) => group.lost)) };
  const shared = { buckets, step, unit: `GPU-hours ${STEPS[period][1]}` };
  note("");
  used.show({ ...shared, title: "Used", series: series("gpuHours"), legend: true });
  lost.show({ ...shared, title: "Lost to preemption", series: series("preemptedGPUHours") });
  byId("chart-lost").hidden = !total.lost;
  const tile = (name, ...figure) => element("div", { class: "panel" }, element("dt", {}, name), element("dd", {}, figure));
  fill(
    byId("usage-totals"),
    tile("GPU-hours", hours(total.used)),
    tile("GPUs in use, on average", hours(total.used / ((until - since) / 3600_000))),
    tile("Lost to preemption", hours(total.lost), " ", dim(percent(total.lost, total.used))),
  );
  drawTable(groups, total, by, period);
}

function drawTable(groups, total, by, since) {
  const name = (group) => (["team", "user"].includes(by) && group.items[0].group[by] ? element("a", { href: link("history", { [by]: group.name, since }) }, group.name) : group.name);
  const row = (group) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, swatch(group), name(group)),
      [hours(group.used), percent(group.used, total.used), hours(group.lost)].map((text) => element("td", {}, text)),
    );
  fill(
    byId("usage-table"),
    groups.length > MOST_ROWS && element("caption", { class: "dim" }, `The ${MOST_ROWS} largest. fleetqueue usage lists all.`),
    element("thead", {}, element("tr", {}, [GROUPS[by], "GPU-hours", "Share", "Lost"].map((text) => element("th", { scope: "col" }, text)))),
    element("tbody", {}, groups.slice(0, MOST_ROWS).map(row)),
  );
}

for (const name of ["by", "since"]) {
  onClick(byId(`usage-${name}`), "data-value", (value) => go(link("usage", { ...route().params, [name]: value })));
}
