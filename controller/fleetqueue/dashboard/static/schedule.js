// The Timeline page: on each cluster, until when jobs may run, and when the waiting ones follow.

import { byId, dim, element, fill, jobName } from "./dom.js";
import { amounts, count, joined } from "./format.js";
import { link } from "./route.js";
import { isPromised, startInBrief, startInFull, timeLeft } from "./start.js";

const HOUR = 3_600_000;
const SPANS = { "1h": HOUR, "4h": 4 * HOUR, "12h": 12 * HOUR, "2d": 48 * HOUR, "8d": 192 * HOUR, "32d": 768 * HOUR };
const MAX_ROWS = 25;
const HOLDING = ["Starting", "Running"];

const time = (timestamp) => (timestamp ? Date.parse(timestamp) : Infinity);
const by = (field) => (a, b) => time(a[field]) - time(b[field]) || a.turn - b.turn || (a.key < b.key ? -1 : 1);

function endInBrief({ estimatedEnd }) {
  if (!estimatedEnd) return "no time limit";
  return time(estimatedEnd) > Date.now() ? `limit in ${timeLeft(estimatedEnd)}` : "past its limit";
}

function bar(run, span) {
  const at = (instant) => Math.min(Math.max((instant - Date.now()) / span, 0), 1) * 100;
  // Nobody knows when a job that is past its limit will go.
  const end = time(run.estimatedEnd) > Date.now() ? time(run.estimatedEnd) : Infinity;
  const [left, right] = [run.estimatedStart ? at(time(run.estimatedStart)) : 0, at(end)];
  const kind = !run.estimatedStart ? "holding" : isPromised(run) ? "promised" : "likely";
  const shape = left < 100 && element("span", { class: `span ${kind}${end === Infinity ? " endless" : ""}`, style: `left: ${left.toFixed(1)}%; width: ${(right - left).toFixed(1)}%` });
  return element("span", { class: "lane", title: startInFull(run) || endInBrief(run) }, shape);
}

function row(run, span) {
  const unknown = run.estimate && !run.estimatedStart;
  return element(
    "li",
    {},
    element("a", { href: `#${run.key}` }, jobName(run.job)),
    element("small", { class: "line dim" }, joined(!unknown && (startInBrief(run) || endInBrief(run)), amounts(run.requests)[0], run.namespace)),
    unknown ? element("small", { class: "cause dim" }, run.estimate.message) : bar(run, span),
  );
}

const rows = (runs, span, what) => [
  runs.slice(0, MAX_ROWS).map((run) => row(run, span)),
  runs.length > MAX_ROWS && element("li", { class: "more dim" }, `And ${count(runs.length - MAX_ROWS)} more ${what}.`),
];

const panel = (title, ...children) => element("section", { class: "panel", "aria-label": title }, element("h2", {}, title), children);

function axis(span) {
  const label = (ms) => (span <= HOUR ? `${ms / 60_000}m` : span <= 48 * HOUR ? `${ms / HOUR}h` : `${ms / 24 / HOUR}d`);
  return element("div", { class: "axis dim", "aria-hidden": true }, [0, 1, 2, 3].map((n) => element("small", {}, n ? `+${label((span * n) / 4)}` : "now")));
}

export function showSchedule(params, fleet) {
  if (!params) return fill(byId("schedule-clusters"));
  const runs = [...fleet.runs.values()];
  const holding = runs.filter((run) => HOLDING.includes(run.state)).sort(by("estimatedEnd"));
  const waiting = runs.filter((run) => run.estimatedStart).sort(by("estimatedStart"));
  const unknown = runs.filter((run) => run.estimate && !run.estimatedStart).sort(by("created"));
  const last = waiting.slice(0, MAX_ROWS).at(-1)?.estimatedStart ?? holding[0]?.estimatedEnd ?? new Date().toISOString();
  const names = Object.keys(SPANS);
  const chosen = names.includes(params.span) ? params.span : (names.find((name) => SPANS[name] > 1.2 * (time(last) - Date.now())) ?? names.at(-1));
  const span = SPANS[chosen];
  fill(byId("schedule-spans"), names.map((name) => element("a", { href: link("schedule", { span: name }), "aria-current": name === chosen }, name)));
  const clusterOf = (run) => (run.estimatedStart ? run.estimate.cluster : run.cluster) ?? "This cluster";
  const clusters = [...new Set([...holding, ...waiting].map(clusterOf))].sort().map((name) => {
    const there = (run) => clusterOf(run) === name;
    return panel(name, axis(span), element("ol", {}, rows(holding.filter(there), span, "running"), rows(waiting.filter(there), span, "waiting")));
  });
  const none = fleet.loading.includes("runs") ? "Reading the jobs…" : "No job runs or has an estimate.";
  fill(
    byId("schedule-clusters"),
    clusters,
    unknown.length > 0 && panel("Start unknown", element("ol", {}, rows(unknown, span, "waiting"))),
    !clusters.length && !unknown.length && element("p", { class: "panel empty" }, none),
    fleet.namespace && dim(`Only namespace ${fleet.namespace} is shown. The estimates count every job.`),
  );
}
