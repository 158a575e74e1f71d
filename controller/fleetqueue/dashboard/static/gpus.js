// A cluster's GPUs: by flavor, with why the free ones are idle, and on request by node.

import { dim, element, meter } from "./dom.js";
import { count, joined, plural, shortName } from "./format.js";

const MOST_NODES = 200;

export function gpuMeter(row, name) {
  const parts = { running: row.running, starting: row.total - row.free - row.running - row.other, other: row.other };
  const fractions = Object.fromEntries(Object.entries(parts).map(([part, gpus]) => [`gpus-${part}`, gpus / row.total]));
  const used = Object.entries(parts).map(([part, gpus]) => `${gpus} ${part}`).join(", ");
  return meter(fractions, `GPUs of ${name}`, row.total ? 1 - row.free / row.total : 0, `${row.free} of ${row.total} free; ${used}`);
}

export const free = (row) => element("span", { class: "amount" }, count(row.free), dim(` of ${count(row.total)} free`));

function lines(row, name) {
  const facts = joined(`${count(row.reserved)} reserved`, `${count(row.running)} running`, row.other > 0 && `${count(row.other)} other`);
  return [
    element("b", { class: "label", title: name }, name),
    gpuMeter(row, name),
    free(row),
    row.reserved + row.other > 0 && element("span", { class: "wide dim" }, facts),
    row.idle.map(({ reason, message, gpus }) =>
      element("span", { class: `wide ${reason === "NothingWaits" ? "dim" : "idle"}` }, `${count(gpus)} idle: ${message}`),
    ),
  ];
}

export function gpus(cluster, { flavors, nodes }, unfolded) {
  const mixed = new Set(flavors.map((row) => row.resource)).size > 1;
  const grid = (rows, nameOf) =>
    element("div", { class: "bars gpus" }, rows.map((row) => lines(row, mixed ? `${nameOf(row)} ${shortName(row.resource)}` : nameOf(row))));
  const shown = unfolded ? nodes.toSorted((a, b) => b.free - a.free).slice(0, MOST_NODES) : [];
  const total = new Set(nodes.map((row) => row.name)).size;
  return [
    grid(flavors, (row) => row.flavor || "no flavor"),
    element("button", { type: "button", class: "unfold", "aria-expanded": unfolded, "data-unfold": cluster }, plural(total, "node")),
    shown.length > 0 && grid(shown, (row) => row.name),
    shown.length === MOST_NODES && element("p", { class: "dim" }, "These have most free. fleetqueue nodes lists all."),
  ];
}
