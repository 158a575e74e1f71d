// The job table. Only the rows in sight exist, so its cost does not grow with the fleet.

import { byId, dim, element, fill, jobName, stacked, stateOf } from "./dom.js";
import { age, amounts, count, flavorsOf, joined, plural } from "./format.js";
import { startInBrief } from "./start.js";

const ROW_HEIGHT = 48;
const HEAD_HEIGHT = 34;
const SPARE_ROWS = 6;
const GROUPS = {
  All: null,
  Running: ["Running", "Stopping"],
  Waiting: ["Starting", "Placing", "Pending", "Held"],
  Failed: ["Failed"],
  Succeeded: ["Succeeded"],
};
// It would fill the column, and hide what is short.
const PREAMBLE = /^couldn't assign flavors to pod set [^:]+: /;
const ORDER = Object.values(GROUPS).flat();

// Worked out once for each change, not for each comparison or keystroke.
export function indexed(run) {
  const labels = Object.entries(run.labels).map(([name, value]) => `${name}=${value}`);
  const words = [`${run.namespace}/${run.job}`, run.name, run.state, run.cluster, run.queue, run.clusterQueue, flavorsOf(run), run.reason];
  const created = Date.parse(run.created);
  return {
    ...run,
    text: [...words, ...run.preemptors, ...labels].join("\n").toLowerCase(),
    stage: ORDER.indexOf(run.state),
    turn: run.position ?? (run.state === "Pending" ? created : -created),
  };
}

const byUrgency = (a, b) => a.stage - b.stage || a.turn - b.turn || (a.key < b.key ? -1 : 1);

function cells(run) {
  const position = run.position && !run.unschedulable && dim(`#${count(run.position)} in queue`);
  const [first, ...rest] = amounts(run.requests);
  const contents = [
    stacked(jobName(run.job), joined(run.namespace, run.queue, run.attempt > 1 && `attempt ${run.attempt}`)),
    stateOf(run),
    stacked(run.cluster ?? position, flavorsOf(run) || startInBrief(run)),
    stacked(joined(first, run.pods > 1 && plural(run.pods, "pod")), joined(...rest)),
    element("span", { class: "reason" }, run.reason?.replace(PREAMBLE, "")),
    age(run.created),
  ];
  return contents.map((children) => element("span", { role: "gridcell" }, children));
}

export class Table {
  #sorted = [];
  #shown = [];
  #group = "All";
  #loading = true;
  #cursor = null;
  #drawn = new Map();
  #buttons = new Map();
  #grid = byId("table");
  #search = byId("search");

  // `onChoose` gets a run's key, and whether to open it or only to follow the cursor.
  constructor(onChoose) {
    this.onChoose = onChoose;
    document.body.style.setProperty("--row", `${ROW_HEIGHT}px`);
    document.body.style.setProperty("--head", `${HEAD_HEIGHT}px`);
    this.#grid.addEventListener("scroll", () => this.draw());
    this.#grid.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(() => this.draw()).observe(this.#grid);
    this.#search.addEventListener("input", () => this.#narrow(this.#group));
    this.#search.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowDown" && event.key !== "Enter") return;
      event.preventDefault();
      this.#grid.focus();
      this.#moveTo(0, event.key === "Enter");
    });
    for (const group of Object.keys(GROUPS)) {
      const button = byId("groups").appendChild(element("button", { type: "button" }));
      button.addEventListener("click", () => this.#narrow(group));
      this.#buttons.set(group, button);
    }
  }

  show(runs, loading) {
    this.#loading = loading;
    this.#sorted = [...runs.values()].sort(byUrgency);
    this.#filter();
  }

  // For a job that was opened by a link, or by Back.
  select(key) {
    if (key && key !== this.#cursor && this.#indexOf(key) >= 0) this.#reveal(this.#indexOf(key));
  }

  draw() {
    const top = Math.floor(this.#grid.scrollTop / ROW_HEIGHT);
    const first = Math.max(top - SPARE_ROWS, 0);
    const end = top + Math.ceil(this.#grid.clientHeight / ROW_HEIGHT) + SPARE_ROWS;
    const rows = new Map(this.#shown.slice(first, end).map((run, n) => [run.key, this.#row(run, first + n)]));
    for (const [key, row] of this.#drawn) if (!rows.has(key)) row.remove();
    // Rows that stay are not moved: a click is lost if its target leaves the document.
    [...rows.values()].forEach((row, n) => {
      const present = byId("rows").children[n];
      if (present !== row) byId("rows").insertBefore(row, present ?? null);
    });
    this.#drawn = rows;
    this.#grid.setAttribute("aria-activedescendant", rows.get(this.#cursor)?.id ?? "");
  }

  #row(run, index) {
    let row = this.#drawn.get(run.key);
    if (!row) {
      row = element("div", { class: "row", role: "row", id: `run:${run.key}` });
      row.addEventListener("click", () => this.#moveTo(this.#indexOf(run.key), true));
    }
    row.style.top = `${index * ROW_HEIGHT}px`;
    row.title = run.reason ?? "";
    row.setAttribute("aria-rowindex", index + 2);
    row.setAttribute("aria-selected", run.key === this.#cursor);
    fill(row, ...cells(run));
    return row;
  }

  #narrow(group) {
    this.#group = group;
    this.#grid.scrollTop = 0;
    this.#filter();
  }

  #filter() {
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const found = this.#sorted.filter((run) => words.every((word) => run.text.includes(word)));
    for (const [group, states] of Object.entries(GROUPS)) {
      const members = states ? found.filter((run) => states.includes(run.state)) : found;
      const button = this.#buttons.get(group);
      fill(button, `${group} `, !this.#loading && dim(count(members.length)));
      button.setAttribute("aria-pressed", group === this.#group);
      if (group === this.#group) this.#shown = members;
    }
    byId("rows").style.height = `${this.#shown.length * ROW_HEIGHT}px`;
    byId("empty").hidden = this.#shown.length > 0;
    const none = this.#sorted.length ? "No job matches." : "No jobs yet. Submit one with fleetqueue submit.";
    fill(byId("empty"), this.#loading ? "Reading the jobs…" : none);
    this.#grid.setAttribute("aria-rowcount", this.#shown.length + 1);
    this.draw();
  }

  #indexOf(key) {
    return this.#shown.findIndex((run) => run.key === key);
  }

  #press(event) {
    const page = Math.floor(this.#grid.clientHeight / ROW_HEIGHT) - 1;
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity, Enter: 0 };
    if (!(event.key in steps) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    this.#moveTo(this.#indexOf(this.#cursor) + steps[event.key], event.key === "Enter");
  }

  #moveTo(wanted, open) {
    if (!this.#shown.length) return;
    this.#reveal(Math.min(Math.max(wanted, 0), this.#shown.length - 1));
    this.onChoose(this.#cursor, open);
  }

  #reveal(index) {
    this.#cursor = this.#shown[index].key;
    const lowest = HEAD_HEIGHT + (index + 1) * ROW_HEIGHT - this.#grid.clientHeight;
    this.#grid.scrollTop = Math.min(Math.max(this.#grid.scrollTop, lowest), index * ROW_HEIGHT);
    this.draw();
  }
}
