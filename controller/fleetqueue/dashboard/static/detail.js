// The side panel: one job as it is now, or one attempt from the history.

import { attemptItem, outcome } from "./attempts.js";
import { keepAsking, latest, sentence } from "./channel.js";
import { badge, byId, dim, element, fill, onClick, stateOf } from "./dom.js";
import { amounts, flavorsOf, hours, joined, moment, plural } from "./format.js";
import { chooseAttempt, showLog } from "./log.js";
import { quotaOf } from "./quota.js";
import { link } from "./route.js";
import { startInFull } from "./start.js";

const QUOTA_MS = 5000;
const EVENTS = { QuotaReserved: "Quota reserved" };
const PARTS = ["detail-name", "detail-state", "detail-notice", "detail-reason", "detail-facts", "quota", "attempts", "timeline"];

const [readingAttempts, readingQuota, readingHistory] = [latest(), latest(), latest()];
// What is known of the panel's subject. A job that is deleted stays in sight.
let known = {};

function open(subject) {
  byId("detail").hidden = !subject;
  if (subject === known.subject) return;
  known = { subject, attempts: [] };
  for (const reading of [readingAttempts, readingQuota, readingHistory]) reading("");
  draw({});
  showLog(null);
  byId("detail-body").scrollTop = 0;
}

function draw(parts) {
  for (const id of PARTS) fill(byId(id), parts[id]);
}

const facts = (pairs) =>
  Object.entries(pairs).map(([name, value]) => value && element("div", { class: ["Start", "Requests"].includes(name) ? "wide" : undefined }, element("dt", {}, name), element("dd", {}, value)));

const step = ({ time, event, message }) =>
  element(
    "li",
    {},
    element("time", { datetime: time, title: time, class: "dim" }, moment(time)),
    element("span", {}, element("b", {}, EVENTS[event] ?? event), " ", element("small", { class: "dim" }, message)),
  );

export const showNothing = () => open("");

export function showRun(key, fleet) {
  open(key);
  const loading = fleet.loading.includes("runs");
  const run = (known.run = fleet.runs.get(key) ?? (known.run && { ...known.run, gone: !loading }));
  if (!run) return showAbsence(key, fleet, loading);
  const again = () => showRun(key, fleet);
  readingAttempts(run.gone ? "" : String(run.checksum), (signal) =>
    keepAsking({ read: "attempts", key }, signal, ({ items }) => {
      known.attempts = items ?? known.attempts;
      again();
    }),
  );
  const waits = run.state === "Pending" && !run.gone;
  readingQuota(waits ? key : "", (signal) => {
    known.quota = null;
    keepAsking({ read: "quota", key }, signal, (answer) => {
      known.quota = answer;
      again();
    }, QUOTA_MS);
  });
  const quota = waits && known.quota;
  const history = element("a", { href: link("history", { team: run.namespace, job: run.job }) }, "Find it in the history");
  const attempts = known.attempts.toReversed().map((each) => attemptItem(each, fleet, known.attempts.length > 1));
  draw({
    "detail-name": run.job,
    "detail-state": run.gone ? badge("Deleted") : stateOf(run),
    "detail-notice": run.gone && ["This job has been deleted. This is how it was last seen. ", history],
    "detail-reason": run.reason,
    "detail-facts": facts({
      Start: !run.gone && startInFull(run),
      Namespace: run.namespace,
      Kind: run.kind,
      Queue: [run.queue, run.clusterQueue].filter(Boolean).join(" → "),
      Worker: run.cluster,
      Flavor: run.workerFlavors ? `${flavorsOf(run)}, charged as ${run.flavors}` : flavorsOf(run),
      Position: !run.unschedulable && run.position,
      Priority: String(run.priority),
      Requests: joined(plural(run.pods, "pod"), ...amounts(run.requests)),
    }),
    quota: quota && (quota.error ? dim(`The team's quota is unknown. ${sentence(quota.error)}`) : quotaOf(quota.status, run, fleet)),
    attempts: attempts.length > 0 && [element("h3", {}, "Attempts"), element("ol", { class: "attempts" }, attempts)],
    timeline: [element("h3", {}, "Timeline"), element("ol", {}, run.timeline.map(step))],
  });
  showLog(run, known.attempts);
}

function showAbsence(key, fleet, loading) {
  const [namespace, name] = key.split("/");
  const elsewhere = fleet.namespace && fleet.namespace !== namespace;
  const history = element("a", { href: link("history", { team: namespace }) }, "Look in the history");
  const notice = elsewhere
    ? `This link is to namespace ${namespace}, and this dashboard shows only ${fleet.namespace}.`
    : ["The job that this link names does not exist. It may have been deleted. ", history];
  draw({ "detail-name": name ?? key, "detail-notice": !loading && notice, "detail-reason": loading && "Reading the jobs…" });
}

export function showAttempt(key, fleet) {
  open(`history ${key}`);
  readingHistory(key, (signal) =>
    keepAsking({ read: "attempt", key }, signal, (answer) => {
      known.attempt = answer;
      showAttempt(key, fleet);
    }, QUOTA_MS),
  );
  const { error, metadata, spec, status } = known.attempt ?? {};
  if (!spec) return draw({ "detail-name": "Attempt", "detail-notice": error && sentence(error), "detail-reason": !error && "Reading the history…" });
  const run = `${metadata.namespace}/${spec.run.name}`;
  draw({
    "detail-name": spec.job.name,
    "detail-state": outcome(status),
    "detail-reason": fleet.runs.has(run) && ["The job still exists. ", element("a", { href: `#${run}` }, "Open it")],
    "detail-facts": facts({
      Namespace: metadata.namespace,
      Kind: spec.job.kind,
      Queue: [spec.queue, spec.clusterQueue].filter(Boolean).join(" → "),
      "Submitted by": spec.submitter,
      Submitted: spec.submitted && moment(spec.submitted),
      "GPU-hours": hours(status.gpuHours ?? 0),
    }),
    attempts: element("ol", { class: "attempts" }, attemptItem(status, fleet, false)),
  });
  showLog(status.startedAt && status.endedAt ? { key, archived: true, attempt: status.number } : null);
}

onClick(byId("attempts"), "data-attempt", (attempt) => {
  chooseAttempt(attempt);
  byId("log-pane").scrollIntoView({ block: "nearest" });
  byId("log-attempt").focus();
});
