// Workers with their GPUs, queues with a bar for every quota, and their summary above the jobs.

import { badge, byId, dim, element, fill, meter, onClick } from "./dom.js";
import { age, byScarcity, count, joined, plural, shortName } from "./format.js";
import { free, gpuMeter, gpus } from "./gpus.js";
import { link } from "./route.js";

const DRAIN = { Waiting: "Drain asked", Draining: "Draining", DrainComplete: "Drained" };
const OWN = "this-cluster";
const MOST_TILES = 4;

const unfolded = new Set();
let fleet;

function bar(quota) {
  // Beyond its quota the track is all that is used, and the borrowed part stands out.
  const own = quota.share > 1 ? 1 / quota.share : quota.share;
  const parts = { own, borrowed: quota.share > 1 ? 1 - own : 0 };
  return [
    element("span", { class: "label dim", title: quota.resource }, shortName(quota.resource)),
    meter(parts, `${quota.flavor} ${quota.resource}`, quota.share, `${quota.reserved} of ${quota.nominal} reserved`),
    element("span", { class: "amount" }, quota.reserved, dim(` / ${quota.nominal}`)),
    ["borrowed", "lent"].map((how) => (quota[how] ?? "0") !== "0" && element("span", { class: "loan" }, `${quota[how]} ${how}`)),
  ];
}

function bars(quotas) {
  const rows = [...Map.groupBy(quotas, (quota) => quota.flavor)].map(([flavor, own]) => [
    element("b", { class: "flavor" }, flavor),
    own.sort((a, b) => byScarcity(a.resource, b.resource)).map(bar),
  ]);
  return rows.length > 0 && element("div", { class: "bars" }, rows);
}

const card = (name, badges, facts, body, notes = []) =>
  element(
    "article",
    { class: "panel card" },
    element("header", {}, element("h3", { title: name }, name), badges),
    element("p", { class: "dim" }, facts),
    body,
    notes.map((note) => note && element("p", { class: "note" }, note)),
  );

function worker({ name, health, drainState, drainMessage, runs, since, reason, quotas }) {
  const [usage, draining] = [fleet.gpus.get(name), DRAIN[drainState]];
  const badges = [draining && badge(drainState, draining), (!draining || health !== "Ready") && badge(health)];
  const facts = joined(plural(runs, "job"), health === "Unreachable" && since && `lost for ${age(since)}`);
  const notes = [reason, draining && drainMessage, !quotas.length && !reason && "The manager cannot read its queues."];
  if (usage?.nodes.length) return card(name, badges, facts, gpus(name, usage, unfolded.has(name)), notes);
  const unread = usage?.reason && quotas.length > 0 && `This is its quota. Its GPUs are unknown: ${usage.reason}.`;
  return card(name, badges, facts, bars(quotas), [...notes, unread]);
}

function queue({ name, state, reason, cohort, pending, admitted, quotas }) {
  const facts = joined(`${count(admitted)} admitted`, `${count(pending)} pending`, cohort && `cohort ${cohort}`);
  return card(name, state !== "Ready" && badge(state), facts, bars(quotas), [reason]);
}

const byName = (objects) => [...objects.values()].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));

function showCards(id, cards, loading, absent) {
  fill(byId(id), cards.length ? cards : element("p", { class: "dim" }, loading ? `Reading the ${id}…` : absent));
}

const tile = (name, figure, below) =>
  element("a", { class: "panel tile", href: link("fleet") }, element("b", { class: "label" }, name), figure, element("span", { class: "wide" }, below));

function summary(queues) {
  const states = Map.groupBy(fleet.workers.values(), (each) => (each.health === "Ready" && DRAIN[each.drainState] ? "Draining" : each.health));
  const workers = [...states].map(([state, members]) => badge(state, `${members.length} ${state.toLowerCase()}`));
  const unknown = [...fleet.gpus.values()].some((usage) => usage.reason);
  const rows = [...fleet.gpus.values()].flatMap((usage) => usage.flavors).filter((row) => row.total);
  const mixed = new Set(rows.map((row) => row.resource)).size > 1;
  const flavors = [...Map.groupBy(rows, (row) => joined(row.flavor || "no flavor", mixed && shortName(row.resource)))].map(([name, own]) => {
    const sum = Object.fromEntries(["total", "free", "running", "other"].map((f) => [f, own.reduce((n, row) => n + row[f], 0)]));
    return tile(unknown ? `${name} (some unknown)` : name, free(sum), gpuMeter(sum, `${name} in the fleet`));
  });
  // Someone with rights in one namespace sees no nodes, and gets the team's quota instead.
  const quotas = queues.flatMap(({ name, quotas }) =>
    quotas.filter((quota) => quota.resource.includes("/")).map((quota) => {
      const [, track, figure] = bar(quota);
      return tile(`${name} · ${quota.flavor}`, figure, track);
    }),
  );
  const tiles = fleet.hidden.includes("queues") ? quotas : flavors;
  return [tiles.slice(0, MOST_TILES), workers.length > 0 && element("a", { class: "panel tile health", href: link("fleet") }, element("b", {}, "Workers"), workers)];
}

export function showFleet(known) {
  fleet = known;
  const own = fleet.gpus.get(OWN);
  const workers = byName(fleet.workers).map(worker);
  if (own?.nodes?.length) workers.unshift(card("This cluster", null, "", gpus(OWN, own, unfolded.has(OWN))));
  const forbidden = "You may not list workers. Ask for the ClusterRole fleetqueue-fleet-viewer.";
  showCards("workers", workers, fleet.loading.includes("workers"), fleet.hidden.includes("workers") ? forbidden : "This cluster has no workers.");
  const source = fleet.hidden.includes("queues") ? "ownQueues" : "queues";
  const queues = byName(fleet[source]);
  showCards("queues", queues.map(queue), fleet.loading.includes(source), "There is no queue that you may see.");
  fill(byId("summary"), summary(queues));
}

onClick(byId("workers"), "data-unfold", (cluster) => {
  if (!unfolded.delete(cluster)) unfolded.add(cluster);
  showFleet(fleet);
});
