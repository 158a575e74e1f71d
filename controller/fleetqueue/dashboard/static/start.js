// A job's estimated start in words. A promise is never worded like a likely time.

import { duration, moment } from "./format.js";

const isDue = (run) => Date.parse(run.estimatedStart) <= Date.now();

export const isPromised = (run) => run.estimate?.certainty === "Reserved";

// Rounded up to a minute, so that it stays true, and still, between two updates.
export function timeLeft(timestamp) {
  const seconds = (Date.parse(timestamp) - Date.now()) / 1000;
  const unit = seconds > 86400 ? 3600 : 60;
  return duration(new Date(0).toISOString(), new Date(Math.ceil(seconds / unit) * unit * 1000).toISOString());
}

export function startInBrief(run) {
  if (!run.estimate || run.unschedulable) return "";
  if (!run.estimatedStart) return "start unknown";
  return isDue(run) ? "due to start" : `${isPromised(run) ? "within" : "in about"} ${timeLeft(run.estimatedStart)}`;
}

export function startInFull(run) {
  if (!run.estimate || run.unschedulable) return "";
  if (!run.estimatedStart) return `Unknown. ${run.estimate.message}.`;
  const when = `${moment(run.estimatedStart)}${run.estimate.cluster ? ` on ${run.estimate.cluster}` : ""}`;
  return isPromised(run)
    ? `By ${when}. Only a higher priority or a fault can delay it.`
    : `Likely at ${when}, if jobs run to their limits. Not a promise.`;
}
