// The log pane: one container of one pod of one attempt, followed through outages.

import { ask, latest, mayPass, pause, sentence } from "./channel.js";
import { byId, element, fill } from "./dom.js";
import { Terminal } from "./terminal.js";

const RETRY_MS = 2000;
const WITH_PODS = ["Starting", "Running", "Stopping", "Succeeded", "Failed"];

const terminal = new Terminal(byId("log"));
const [following, listing] = [latest(), latest()];
let run = null;
let attempts = [];
let chosen = {};
let pods = [];
let podShown = "";
let looks = 0;

const number = () => Number(chosen.attempt ?? run.attempt);
const isCurrent = () => number() === run.attempt && WITH_PODS.includes(run.state);
const hasEnded = () => !isCurrent() || run.gone || ["Succeeded", "Failed"].includes(run.state);
const whichAttempt = () => (isCurrent() || run.archived ? {} : { attempt: String(number()) });

// `shown` is a run, or an `archived` attempt, of which the history gives one log.
export function showLog(shown, itsAttempts = []) {
  if (shown?.key !== run?.key) chosen = {};
  [run, attempts] = [shown, itsAttempts];
  const hasLog = Boolean(run && (run.attempt || WITH_PODS.includes(run.state)));
  byId("log-pane").hidden = !hasLog;
  if (!hasLog) expand(false);
  const attempt = hasLog ? `${run.key} ${number() || run.cluster}` : "";
  if (attempt !== chosen.of) [chosen, pods] = [{ attempt: chosen.attempt, of: attempt }, []];
  following(attempt && `${attempt} ${chosen.pod} ${chosen.container}`, follow);
  listing(attempt && !run.archived ? `${attempt} ${run.state} ${podShown} ${looks}` : "", listPods);
  if (hasLog) showChoices();
}

export function chooseAttempt(attempt) {
  chosen = { attempt: Number(attempt) === run.attempt ? undefined : attempt };
  showLog(run, attempts);
}

async function listPods(signal) {
  const answer = await ask({ read: "pods", key: run.key, params: { list: "true", ...whichAttempt() } }, signal);
  pods = answer.items ?? pods; // the log itself tells of any trouble
  showChoices();
}

function showChoices() {
  const offer = (id, options, value) => {
    fill(byId(id), options.map(([value, text]) => element("option", { value }, text)));
    if (byId(id).value !== String(value)) byId(id).value = value;
    byId(id).hidden = options.length < 2;
  };
  const pod = chosen.pod ?? podShown;
  const containers = pods.find(({ name }) => name === pod)?.containers ?? [];
  const { failure } = attempts.find((each) => each.number === number() && each.endedAt) ?? {};
  const usual = (failure?.pod === pod && failure.container) || containers[0];
  offer("log-attempt", attempts.filter((each) => !each.merged).map((each) => [each.number, `Attempt ${each.number}`]).reverse(), number());
  offer("log-pod", pods.map(({ name, rank }) => [name, Number.isInteger(rank) ? `Rank ${rank} · ${name}` : name]), pod);
  offer("log-container", containers.map((name) => [name, name]), chosen.container ?? usual);
}

function showSource(text, style = "dim") {
  byId("log-source").className = style;
  fill(byId("log-source"), text);
}

async function follow(signal) {
  terminal.clear();
  showSource("Opening…");
  podShown = "";
  let whole = "";
  while (!signal.aborted) {
    const ended = hasEnded();
    let [opened, skip] = [false, false];
    const params = { ...whichAttempt(), pod: chosen.pod, container: chosen.container };
    const { error } = await ask({ read: run.archived ? "archivedLog" : "log", key: run.key, params }, signal, (part) => {
      if ("text" in part) return skip || terminal.write(part.text);
      // What is kept of a pod that has gone is no more than what was followed to its end.
      [opened, skip] = [true, part.kept && part.pod === whole];
      if (part.pod === podShown) terminal.rewind();
      else terminal.clear();
      podShown = part.pod;
      showSource(part.truncated ? `${part.pod} · only its end was kept` : part.pod);
      showLog(run, attempts);
    });
    whole = opened ? (error ? "" : podShown) : whole;
    if (error && opened) showSource("The log broke off. Retrying.", "behind");
    else if (error && (mayPass(error) || !whole)) showSource(sentence(error), mayPass(error) ? "behind" : "dim");
    else if (!error && !byId("log").firstChild) showSource(`${podShown} printed nothing.`);
    if (ended && !(error && mayPass(error))) return;
    await pause(RETRY_MS);
  }
}

function expand(wanted) {
  byId("detail").classList.toggle("expanded", wanted);
  byId("log-expand").setAttribute("aria-pressed", wanted);
}

byId("log-expand").addEventListener("click", () => expand(!byId("detail").matches(".expanded")));
// Pods may have been replaced since they were listed.
byId("log-pod").addEventListener("focus", () => {
  looks += 1;
  showLog(run, attempts);
});
byId("log-attempt").addEventListener("change", (event) => chooseAttempt(event.target.value));
for (const id of ["log-pod", "log-container"]) {
  byId(id).addEventListener("change", ({ target }) => {
    Object.assign(chosen, id === "log-pod" ? { pod: target.value, container: undefined } : { pod: chosen.pod ?? podShown, container: target.value });
    showLog(run, attempts);
  });
}
