// A job's attempts: where each ran, why it ended, and what its failed container last printed.

import { badge, dim, element } from "./dom.js";
import { count, duration, joined, moment, plural } from "./format.js";
import { link } from "./route.js";
import { asShown } from "./terminal.js";

export const OUTCOMES = {
  Succeeded: "Succeeded",
  Failed: "Failed",
  Preempted: "Preempted",
  NodeDrain: "Node drained",
  ClusterDrain: "Worker drained",
  WorkerLost: "Worker lost",
  Deactivated: "Held",
  MaximumExecutionTimeExceeded: "Out of time",
  JobDeleted: "Cancelled",
  StartFailed: "Did not start",
  PodsReadyTimeout: "Never ready",
};
const TONED_AS = { Succeeded: "", JobDeleted: "", Deactivated: "", Failed: "Failed", MaximumExecutionTimeExceeded: "Failed" };

export function outcome({ reason, endedAt, startedAt }) {
  if (!endedAt) return badge(reason ? "Stopping" : startedAt ? "Running" : "Starting");
  return badge(TONED_AS[reason] ?? "Pending", OUTCOMES[reason] ?? reason ?? "Ended");
}

export function ranFor({ startedAt, endedAt, estimated }) {
  return startedAt ? `${estimated ? "about " : ""}${duration(startedAt, endedAt)}` : "no pod started";
}

function exit({ exitCode, reason }) {
  if (exitCode === undefined) return reason;
  return joined(`Exit code ${exitCode}`, reason === "OOMKilled" ? "out of memory (OOMKilled)" : reason !== "Error" && reason);
}

// In one line. What stopped the job comes before how its containers took that.
export function cause({ preemptedBy, drain, failure, message, reason }) {
  if (preemptedBy) return `Made room for ${preemptedBy.namespace}/${preemptedBy.name}`;
  if (drain) return `${drain.kind === "Node" ? "Node" : "Worker"} ${drain.name} was drained`;
  if (failure && reason === "Failed") return exit(failure);
  return reason === "Succeeded" ? "" : (message ?? "");
}

function postMortem(failure, isCause) {
  const where = joined(failure.container && `container ${failure.container}`, `pod ${failure.pod}`, failure.node && `node ${failure.node}`);
  return element(
    "div",
    { class: `post-mortem ${isCause ? "bad" : ""}` },
    element("b", {}, exit(failure)),
    element("small", { class: "dim" }, where),
    failure.message && element("p", {}, failure.message),
    failure.lastLines?.length > 0 && element("pre", { class: "output", tabindex: 0, role: "group", "aria-label": "Last lines" }, failure.lastLines.map(asShown).join("\n")),
  );
}

function preemptor({ namespace, name }, fleet) {
  const text = `${namespace}/${name}`;
  if (fleet.namespace && fleet.namespace !== namespace) return text;
  const run = [...fleet.runs.values()].find((run) => run.namespace === namespace && run.job === name);
  return element("a", { href: run ? `#${run.key}` : link("history", { team: namespace, job: name }) }, text);
}

export function attemptItem(attempt, fleet, withLog) {
  const { number, merged, cluster, flavors, nodes, failure, preemptedBy } = attempt;
  if (merged) return element("li", {}, element("header", {}, element("b", {}, `Attempts 1 to ${count(number)}`), dim("are in the history only")));
  const failed = attempt.reason === "Failed";
  const why = preemptedBy ? ["Made room for ", preemptor(preemptedBy, fleet)] : !(failure && failed) && cause(attempt);
  const place = joined(cluster, flavors?.join(", "), attempt.pods > 1 && plural(attempt.pods, "pod"));
  return element(
    "li",
    {},
    element(
      "header",
      {},
      element("b", {}, `Attempt ${number}`),
      outcome(attempt),
      withLog && element("button", { type: "button", class: "quiet", "data-attempt": number, "aria-label": `Log of attempt ${number}` }, "Log"),
    ),
    element("small", { class: "dim" }, joined(moment(attempt.startedAt ?? attempt.admittedAt), ranFor(attempt), place)),
    nodes?.length > 0 && element("small", { class: "dim" }, `on ${nodes.join(", ")}`),
    why && element("p", {}, why),
    failure && postMortem(failure, failed),
  );
}
