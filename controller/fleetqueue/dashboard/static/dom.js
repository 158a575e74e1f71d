// Every element is built here. Strings become text nodes, so no data can become markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// The content security policy forbids the attribute `style`, but not the property.
function set(node, name, value) {
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) set(node, name, value);
  node.append(...present(children));
  return node;
}

// Changes only what differs, so that the focus, a selection and a click in progress survive.
// Nodes are reused for other data, so listeners belong on the parent.
export function fill(parent, ...children) {
  const wanted = [...element("div", {}, children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, n) => (parent.childNodes[n] ? patch(parent.childNodes[n], node) : parent.append(node)));
}

function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeName !== wanted.nodeName || node.nodeType === Node.TEXT_NODE) return node.replaceWith(wanted);
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) set(node, name, value);
  fill(node, ...wanted.childNodes);
}

export function onClick(parent, attribute, act) {
  parent.addEventListener("click", (event) => {
    const target = event.target.closest(`[${attribute}]`);
    if (target) act(target.getAttribute(attribute), event);
  });
}

export const dim = (...children) => element("span", { class: "dim" }, children);

const TONES = {
  good: ["Running", "Ready", "Live"],
  busy: ["Placing", "Starting", "Stopping"],
  warn: ["Pending", "Draining", "DrainComplete", "Waiting"],
  bad: ["Failed", "Unreachable", "Inactive", "Stale"],
};

export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "";

export const badge = (state, text = state) => element("span", { class: `badge ${tone(state)}` }, text);

export const stateOf = (run) => (run.unschedulable ? badge("Failed", "Never fits") : badge(run.state));

// The jobs of a sweep differ at the end of their names, so a long name is cut in the middle.
export function jobName(name) {
  const parts = name.length > 20 ? [name.slice(0, -8), name.slice(-8)] : [name];
  return element("b", { class: "name", title: name }, parts.map((part) => element("span", {}, part)));
}

// A table cell of two lines.
export const stacked = (first, second) => [element("span", { class: "line" }, first), second && element("small", { class: "line dim" }, second)];

// `parts` maps classes to fractions of the track.
export function meter(parts, label, fraction, text) {
  const spans = Object.entries(parts).filter(([, size]) => size > 0);
  return element(
    "span",
    { class: "track", role: "meter", title: text, "aria-label": label, "aria-valuenow": Math.round(Math.min(fraction, 1) * 100), "aria-valuetext": text },
    spans.map(([part, size]) => element("span", { class: part, style: `width: ${size * 100}%` })),
  );
}
