// A waiting job against its team's quota: what it lacks, who holds that, and what is ahead.

import { badge, dim, element, jobName } from "./dom.js";
import { age, amount, amounts, byScarcity, count, joined, plural, shortName } from "./format.js";

const VERDICTS = {
  Now: "has enough quota free for it.",
  Later: "has too little quota free for it.",
  Never: "could not hold it even if nothing ran.",
};
const COLUMNS = ["Quota", "Reserved", "Available", "Requested"];

function verdict(resources) {
  const [never, later] = ["Never", "Later"].map((fit) => resources.filter((row) => row.fit === fit));
  if (never.length) return badge("Failed", `At most ${amount(never[0].maximum, never[0].resource)}`);
  return later.length ? badge("Pending", `${amount(later[0].missing, later[0].resource)} short`) : badge("Ready", "Enough");
}

function row({ resource, nominal, reserved, available, requested, borrowed, lent, fit }) {
  const cell = (figure, note, of) => element("td", {}, figure, note && note !== "0" && element("small", { class: "dim" }, `${note} ${of}`));
  return element(
    "tr",
    { class: { Later: "warn", Never: "bad" }[fit] },
    element("th", { scope: "row", title: resource }, shortName(resource)),
    [cell(nominal, lent, "lent"), cell(reserved, borrowed, "borrowed"), cell(available), cell(requested)],
  );
}

function flavor({ name, podSets, mismatch, resources = [] }) {
  const sorted = resources.toSorted((a, b) => byScarcity(a.resource, b.resource));
  const headings = element("tr", {}, element("td", {}), COLUMNS.map((text) => element("th", { scope: "col" }, text)));
  return element(
    "div",
    { class: "flavor-fit" },
    element("header", {}, element("b", {}, name), sorted.length ? verdict(sorted) : badge("", "Not for this job")),
    mismatch && element("small", { class: "dim" }, podSets ? `Only for ${podSets.join(", ")}: ${mismatch}` : mismatch),
    sorted.length > 0 && element("table", { "aria-label": `Quota of ${name}` }, element("thead", {}, headings), element("tbody", {}, sorted.map(row))),
  );
}

function size({ reserved, requests }) {
  if (!reserved) return amounts(requests)[0];
  const [first] = reserved.toSorted((a, b) => byScarcity(a.resource, b.resource));
  return joined(amount(first.amount, first.resource), first.flavor);
}

function others(title, { total, hidden, items }, own, fleet, note) {
  const item = (job) => {
    const key = `${job.namespace}/${job.name}`;
    const facts = joined(job.namespace, job.clusterQueue && job.clusterQueue !== own && "its queue borrows", job.priority && `priority ${job.priority}`, age(job.since));
    const name = fleet.runs.has(key) ? element("a", { href: `#${key}` }, jobName(job.job)) : jobName(job.job);
    return element("li", {}, name, element("span", { class: "amount" }, size(job)), element("small", { class: "dim" }, facts));
  };
  const more = total - hidden - items.length;
  const notes = [more > 0 && `And ${count(more)} more.`, hidden > 0 && `${plural(hidden, "job")} in namespaces that you may not see.`, note].filter(Boolean);
  return total > 0 && [
    element("h3", {}, title, " ", dim(count(total))),
    element("ol", { class: "others", "aria-label": title }, items.map(item)),
    notes.length > 0 && element("small", { class: "dim" }, notes.join(" ")),
  ];
}

export function quotaOf({ fit, clusterQueue, cohort, queueingStrategy, flavors, holders, ahead }, run, fleet) {
  const order = queueingStrategy === "StrictFIFO" ? "Jobs start strictly in order." : "A job that fits may pass others.";
  // If nodes are why it can never run, the jobs that hold quota are beside the point.
  return fit && (fit === "Never" || !run.unschedulable) && [
    element("h3", {}, "Team quota"),
    element("p", {}, "ClusterQueue ", element("b", {}, clusterQueue), ` ${VERDICTS[fit]}`, cohort && dim(` Available includes what it may borrow in cohort ${cohort}.`)),
    flavors.toSorted((a, b) => !a.resources - !b.resources).map(flavor),
    others("Holding what it lacks", holders, clusterQueue, fleet),
    others("Ahead in the queue", ahead, clusterQueue, fleet, order),
  ];
}
