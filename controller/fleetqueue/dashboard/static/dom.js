// Every element is built here. Strings become text nodes, so no data can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

// Leaves an unchanged element alone, so that a selection in it survives.
export function fill(parent, ...children) {
  const wanted = parent.cloneNode();
  wanted.append(...children);
  if (!wanted.isEqualNode(parent)) parent.replaceChildren(...wanted.childNodes);
}

const TONES = {
  good: ["Running", "Ready", "Live"],
  busy: ["Placing", "Starting", "Stopping"],
  warn: ["Pending", "Draining", "DrainComplete", "Waiting"],
  bad: ["Failed", "Unreachable", "Inactive", "Stale"],
};

export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "";

export const badge = (state, text = state) => element("span", { class: `badge ${tone(state)}` }, text);

export const stateOf = (run) => (run.unschedulable ? badge("Failed", "Never fits") : badge(run.state));

export const flavorsOf = (run) => (run.workerFlavors ?? run.flavors ?? []).join(", ");

export const count = (number) => number.toLocaleString("en");

export function age(timestamp) {
  const seconds = Math.max(Math.floor((Date.now() - Date.parse(timestamp)) / 1000), 0);
  const [unit, size] = [["d", 86400], ["h", 3600], ["m", 60]].find(([, s]) => seconds >= 2 * s) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}

// Accelerators, which have a vendor's prefix, are what a fleet is short of, so they come first.
export const byScarcity = (a, b) => b.includes("/") - a.includes("/") || a.localeCompare(b);

export const shortName = (resource) => resource.split("/").at(-1);

export function requests(run) {
  const names = Object.keys(run.requests ?? {}).sort(byScarcity);
  return names.map((name) => `${run.requests[name]}${name === "memory" ? "" : ` ${shortName(name)}`}`).join(" · ");
}
