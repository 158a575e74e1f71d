// A cluster's GPUs: by flavor, with why the free ones are idle, and on request by node.

import { count, element, shortName } from "./dom.js";

const MOST_NODES = 200;
// Cards are built anew for each update, so which are unfolded is kept here.
const unfolded = new Set();

function meter(row, label) {
  const parts = { running: row.running, starting: row.total - row.free - row.running - row.other, other: row.other };
  const track = element("span", {
    class: "track",
    role: "meter",
    "aria-label": label,
    "aria-valuenow": row.total ? Math.round((1 - row.free / row.total) * 100) : 0,
    "aria-valuetext": `${row.free} of ${row.total} free`,
    title: Object.entries(parts).map(([part, gpus]) => `${gpus} ${part}`).join(", "),
  });
  for (const [part, gpus] of Object.entries(parts)) {
    if (gpus > 0) track.appendChild(element("span", { class: `gpus-${part}` })).style.width = `${(gpus / row.total) * 100}%`;
  }
  return track;
}

function lines(row, name, label) {
  const facts = [`${count(row.reserved)} reserved`, `${count(row.running)} running`, row.other > 0 && `${count(row.other)} other`];
  const idle = row.idle.map(({ reason, message, gpus }) =>
    element("span", { class: `wide ${reason === "NothingWaits" ? "dim" : "idle"}` }, `${count(gpus)} idle: ${message}`),
  );
  return [
    element("b", { class: "name", title: name }, name),
    meter(row, label),
    element("span", { class: "amount" }, count(row.free), element("span", { class: "dim" }, ` of ${count(row.total)} free`)),
    row.reserved + row.other > 0 && element("span", { class: "wide dim" }, facts.filter(Boolean).join(" · ")),
    ...idle,
  ];
}

export function gpus(cluster, { flavors, nodes }) {
  const mixed = new Set(flavors.map((row) => row.resource)).size > 1;
  const grid = (rows, nameOf) =>
    element("div", { class: "bars gpus" }, ...rows.flatMap((row) => {
      const name = mixed ? `${nameOf(row)} ${shortName(row.resource)}` : nameOf(row);
      return lines(row, name, `GPUs of ${name}`);
    }));
  const shown = unfolded.has(cluster) ? nodes.toSorted((a, b) => b.free - a.free).slice(0, MOST_NODES) : [];
  const total = new Set(nodes.map((row) => row.name)).size;
  const button = element("button", { type: "button", class: "unfold", "aria-expanded": unfolded.has(cluster) },
    `${count(total)} ${total === 1 ? "node" : "nodes"}`);
  button.addEventListener("click", () => {
    if (!unfolded.delete(cluster)) unfolded.add(cluster);
    const next = gpus(cluster, { flavors, nodes });
    button.parentElement.replaceWith(next);
    next.querySelector("button").focus();
  });
  return element(
    "div",
    {},
    grid(flavors, (row) => row.flavor || "no flavor"),
    total > 0 && button,
    shown.length > 0 && grid(shown, (row) => row.name),
    shown.length === MOST_NODES && element("p", { class: "dim" }, "These have most free. fleetqueue nodes lists all."),
  );
}
