// Stacked columns over time. The pointer or the arrow keys choose one, whose figures are then shown.

import { dim, element, fill } from "./dom.js";
import { hours } from "./format.js";

const MOST_LABELS = 8;
const HOUR_MS = 3600_000;
const DAY_MS = 24 * HOUR_MS;

export const swatch = (series) => element("i", { class: `swatch series-${series.colour}` });

// Up to five steps of 1, 2 or 5 times a power of ten.
function ticks(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 5));
  const step = Math.max(power * [1, 2, 5, 10].find((factor) => power * factor * 5 >= highest), 0.01);
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, n) => n * step);
}

// Days are the server's, which are in UTC. Hours are in local time.
const day = (time, options) => new Date(time).toLocaleDateString([], { month: "short", day: "numeric", ...options });
const hour = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

function span({ start, end }, step) {
  if (step < DAY_MS) return `${day(start)}, ${hour(start)} to ${hour(end)}`;
  return `${day(start, { timeZone: "UTC", weekday: "short" })} (UTC)${end - start < step ? ", in part" : ""}`;
}

function labels(buckets, step) {
  const inDays = buckets.length * step > 2 * DAY_MS;
  const texts = buckets.map(({ start }) => (inDays ? day(start, step < DAY_MS ? {} : { timeZone: "UTC" }) : hour(start)));
  const firsts = [...texts.keys()].filter((n) => n > 0 && texts[n] !== texts[n - 1]);
  const every = Math.ceil(firsts.length / MOST_LABELS);
  return firsts.filter((_, n) => n % every === 0).map((n) => element("span", { style: `left: ${((n + 0.5) / buckets.length) * 100}%` }, texts[n]));
}

export class Chart {
  #figure;
  #data;
  #cursor = null;

  constructor(figure) {
    this.#figure = figure;
    for (const type of ["pointermove", "pointerdown"]) figure.addEventListener(type, (event) => this.#point(event));
    figure.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.#choose(null));
    figure.addEventListener("focusin", () => this.#choose(this.#cursor ?? Infinity));
    figure.addEventListener("focusout", () => this.#choose(null));
    figure.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!move || event.altKey) return;
      event.preventDefault();
      this.#choose((this.#cursor ?? 0) + move);
    });
  }

  // Each of the `series` has a name, a colour and one value for each of the `buckets`.
  show(data) {
    this.#data = data;
    if (this.#cursor >= data.buckets.length) this.#cursor = null;
    this.#draw();
  }

  #point(event) {
    const plot = event.target.closest(".plot")?.getBoundingClientRect();
    this.#choose(plot ? Math.floor(((event.clientX - plot.left) / plot.width) * this.#data.buckets.length) : null);
  }

  #choose(wanted) {
    const cursor = wanted === null ? null : Math.min(Math.max(wanted, 0), this.#data.buckets.length - 1);
    if (cursor === this.#cursor) return;
    this.#cursor = cursor;
    this.#draw();
  }

  #draw() {
    const { title, unit, buckets, series, step, legend } = this.#data;
    const totals = buckets.map((_, n) => series.reduce((sum, each) => sum + each.values[n], 0));
    const scale = ticks(Math.max(...totals) || 1);
    const percent = (value) => `${(value / scale.at(-1)) * 100}%`;
    const column = (_, n) =>
      element(
        "div",
        { class: n === this.#cursor ? "column chosen" : "column" },
        series.map((each) => each.values[n] > 0 && element("i", { class: `series-${each.colour}`, style: `height: ${percent(each.values[n])}` })),
      );
    fill(
      this.#figure,
      element(
        "figcaption",
        {},
        element("h2", {}, title, " ", dim(unit)),
        legend && element("ul", { class: "legend" }, series.map((each) => element("li", {}, swatch(each), each.name))),
      ),
      element(
        "div",
        { class: "plot", tabindex: 0, role: "group", "aria-label": `${title}. The arrow keys choose a time` },
        element("div", { class: "scale", "aria-hidden": true }, scale.map((value) => element("span", { style: `bottom: ${percent(value)}` }, element("small", {}, hours(value))))),
        element("div", { class: "columns" }, buckets.map(column)),
        element("div", { class: "times", "aria-hidden": true }, labels(buckets, step)),
        element("div", { "aria-live": "polite" }, this.#cursor !== null && this.#tip(totals[this.#cursor])),
      ),
    );
  }

  #tip(total) {
    const [n, { buckets, series, step }] = [this.#cursor, this.#data];
    const left = n < buckets.length / 2;
    const offset = (left ? n + 1 : buckets.length - n) / buckets.length;
    const line = (name, value) => element("li", {}, element("span", { class: "label" }, name), element("span", { class: "amount" }, hours(value)));
    return element(
      "div",
      { class: "tip panel", style: `${left ? "left" : "right"}: min(${offset * 100}% + 6px, 100% - 14rem)` },
      element("b", {}, span(buckets[n], step)),
      element("ul", {}, series.map((each) => each.values[n] > 0 && line([swatch(each), each.name], each.values[n])), line("Total", total)),
    );
  }
}
