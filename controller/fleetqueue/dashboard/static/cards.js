// Workers with their GPUs, and queues with a bar for every quota.

import { age, badge, byId, byScarcity, count, element, fill, shortName } from "./dom.js";
import { gpus } from "./gpus.js";

const DRAIN = { Waiting: "Drain asked", Draining: "Draining", DrainComplete: "Drained" };

function bar(quota) {
  const label = `${quota.flavor} ${quota.resource}`;
  const track = element("span", {
    class: "track",
    role: "meter",
    "aria-label": label,
    "aria-valuenow": Math.round(Math.min(quota.share, 1) * 100),
    "aria-valuetext": `${quota.reserved} of ${quota.nominal}`,
  });
  // Beyond its quota the track is all that is used, and the borrowed part stands out.
  const own = quota.share > 1 ? 1 / quota.share : quota.share;
  for (const [part, width] of [["own", own], ["borrowed", quota.share > 1 ? 1 - own : 0]]) {
    if (width) track.appendChild(element("span", { class: part })).style.width = `${width * 100}%`;
  }
  const borrowed = (quota.borrowed ?? "0") !== "0";
  return [
    element("span", { class: "dim", title: quota.resource }, shortName(quota.resource)),
    track,
    element("span", { class: "amount" }, quota.reserved, element("span", { class: "dim" }, ` / ${quota.nominal}`)),
    borrowed && element("span", { class: "loan" }, `${quota.borrowed} borrowed`),
  ];
}

function bars(quotas) {
  const flavors = [...new Set(quotas.map((quota) => quota.flavor))];
  const rows = flavors.flatMap((flavor) => [
    flavors.length > 1 && element("span", { class: "flavor" }, flavor),
    ...quotas
      .filter((quota) => quota.flavor === flavor)
      .sort((a, b) => byScarcity(a.resource, b.resource))
      .flatMap(bar),
  ]);
  return rows.length > 0 && element("div", { class: "bars" }, ...rows);
}

function card(name, badges, facts, quotas, notes, body = bars(quotas)) {
  const flavors = new Set(quotas.map((quota) => quota.flavor));
  const summary = [...facts, flavors.size === 1 && `flavor ${[...flavors][0]}`].filter(Boolean);
  return element(
    "article",
    { class: "panel card" },
    element("header", {}, element("h3", { title: name }, name), ...badges),
    element("p", { class: "dim" }, summary.join(" · ")),
    body,
    ...notes.filter(Boolean).map((note) => element("p", { class: "note" }, note)),
  );
}

function worker({ name, health, drainState, drainMessage, runs, since, reason, quotas }, usage) {
  const draining = DRAIN[drainState];
  const badges = [draining && badge(drainState, draining), (!draining || health !== "Ready") && badge(health)];
  const lost = health === "Unreachable" && since && `lost for ${age(since)}`;
  const facts = [`${count(runs)} ${runs === 1 ? "job" : "jobs"}`, lost];
  const unknown = !quotas.length && !reason && "The manager cannot read its queues.";
  const notes = [reason, draining && drainMessage, unknown];
  if (usage?.nodes.length) return card(name, badges, facts, [], notes, gpus(name, usage));
  const unread = usage?.reason && quotas.length > 0 && `This is its quota. Its GPUs are unknown: ${usage.reason}.`;
  return card(name, badges, facts, quotas, [...notes, unread]);
}

function queue({ name, state, reason, cohort, pending, admitted, quotas }) {
  const facts = [`${count(admitted)} admitted`, `${count(pending)} pending`];
  const shares = cohort && element("p", { class: "dim" }, `cohort ${cohort}`);
  return card(name, [shares, state !== "Ready" && badge(state)], facts, quotas, [reason]);
}

export function showCards(section, objects, hidden, usages) {
  const sorted = [...objects.values()].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const cards = sorted.map(section === "workers" ? (each) => worker(each, usages.get(each.name)) : queue);
  const own = section === "workers" && usages.get("this-cluster");
  if (own?.nodes?.length) cards.unshift(card("This cluster", [], [], [], [], gpus("this-cluster", own)));
  const absent = hidden
    ? "You may not list these. Ask for the ClusterRole fleetqueue-fleet-viewer."
    : `This cluster has no ${section}.`;
  fill(byId(section), ...(cards.length ? cards : [element("p", { class: "dim" }, absent)]));
}
