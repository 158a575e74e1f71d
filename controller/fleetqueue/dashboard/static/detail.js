// One job's reason, timeline and log.

import { byId, element, fill, flavorsOf, requests, stateOf } from "./dom.js";

const KEPT_CHARACTERS = 500_000;
const RETRY_MS = 2000;
const WITH_PODS = ["Starting", "Running", "Stopping", "Succeeded", "Failed"];
const EVENTS = { QuotaReserved: "Quota reserved" };
const COLOUR_CODES = /\x1b\[[0-9;]*m/g;

let following = { what: "", stop: new AbortController() };

export function showDetail(run) {
  byId("detail").hidden = !run;
  follow(run);
  if (!run) return;
  fill(byId("detail-name"), run.job);
  fill(byId("detail-state"), stateOf(run));
  fill(byId("detail-reason"), run.reason ?? "");
  const facts = {
    [run.kind]: `${run.namespace} / ${run.job}`,
    Worker: run.cluster,
    Queue: [run.queue, run.clusterQueue].filter(Boolean).join(" → "),
    Flavor: run.workerFlavors ? `${flavorsOf(run)}, charged as ${run.flavors}` : flavorsOf(run),
    Position: !run.unschedulable && run.position,
    Requests: [`${run.pods} ${run.pods === 1 ? "pod" : "pods"}`, requests(run)].filter(Boolean).join(" · "),
    Priority: run.priority,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  fill(byId("detail-facts"), ...known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  fill(byId("timeline"), ...run.timeline.map(step));
}

function step({ time, event, message }) {
  const moment = new Date(time);
  const today = moment.toDateString() === new Date().toDateString();
  const when = today ? moment.toLocaleTimeString([], { hour12: false }) : moment.toLocaleDateString();
  return element(
    "li",
    {},
    element("time", { datetime: time, title: time, class: "dim" }, when),
    element("span", {}, element("b", {}, EVENTS[event] ?? event), " ", element("span", { class: "dim" }, message)),
  );
}

// What was printed stays when the job ends, although its pods may not.
function follow(run) {
  const hasPods = run && WITH_PODS.includes(run.state);
  const what = run ? `${run.key} ${run.cluster} ${hasPods}` : "";
  following.finished = ["Succeeded", "Failed"].includes(run?.state);
  if (what === following.what) return;
  following.stop.abort();
  following = { ...following, what, stop: new AbortController() };
  fill(byId("log"));
  showSource(hasPods ? "" : "The job is not running.");
  if (hasPods) keepReading(run.key, following.stop.signal);
}

async function keepReading(key, signal) {
  while (!signal.aborted) {
    let last = following.finished;
    try {
      const response = await fetch(`log/${key}`, { signal });
      if (response.ok) await show(response, signal);
      else if (response.status < 500) showSource(await response.text());
      else {
        showSource(`${await response.text()}. Retrying.`, "behind");
        last = false;
      }
    } catch {
      if (!signal.aborted) showSource("The log broke off. Retrying.", "behind");
      last = false;
    }
    if (last) return;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function showSource(text, style = "dim") {
  byId("log-source").className = style;
  fill(byId("log-source"), text);
}

async function show(response, signal) {
  showSource(response.headers.get("X-Fleetqueue-Pod"));
  const log = byId("log");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
    const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    text = (text + chunk.value).slice(-KEPT_CHARACTERS);
    fill(log, text.replace(COLOUR_CODES, ""));
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}
