// Numbers, times and requests, as people read them.

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export const sentences = (texts = []) => texts.map((text) => `${text}.`).join(" ");

export function hours(number) {
  if (number > 0 && number < 0.01) return "< 0.01";
  return number.toLocaleString("en", { maximumFractionDigits: number < 1 ? 2 : number < 100 ? 1 : 0 });
}

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

const secondsBetween = (from, to) => Math.max(Math.floor(((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000), 0);

export function age(timestamp) {
  const seconds = secondsBetween(timestamp);
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return `${Math.floor(seconds / size)}${unit}`;
}

// In two units, such as 3h 12m. Without an end, it lasts until now.
export function duration(from, to) {
  const seconds = secondsBetween(from, to);
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const [[unit, size], [smaller, part] = ["", 1]] = UNITS.slice(first);
  const rest = Math.floor((seconds % size) / part);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smaller}` : ""}`;
}

export function moment(timestamp) {
  const time = new Date(timestamp);
  const today = time.toDateString() === new Date().toDateString();
  const detail = today ? { second: "2-digit" } : { month: "short", day: "numeric" };
  const year = time.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return time.toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23", year, ...detail });
}

export const flavorsOf = (run) => (run.workerFlavors ?? run.flavors ?? []).join(", ");

// Accelerators, which have a vendor's prefix, are what a fleet is short of, so they come first.
export const byScarcity = (a, b) => b.includes("/") - a.includes("/") || a.localeCompare(b);

export const shortName = (resource) => resource.split("/").at(-1);

export const amount = (quantity, resource) => `${quantity} ${shortName(resource)}`;

export const amounts = (requests = {}) => Object.keys(requests).sort(byScarcity).map((name) => amount(requests[name], name));
