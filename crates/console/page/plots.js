// Backlog, rate and replicas over the last minutes, as this page has seen them.

import { el, find, update } from "./dom.js";
import { age, number, sum } from "./format.js";

const [SHORTEST_MS, LONGEST_MS] = [30_000, 600_000];
/** A hidden tab asks for nothing, and no line is drawn through what it did not see. */
const GAP_MS = 20_000;
const [WIDTH, HEIGHT] = [300, 100];

/** @type {{ title: string, unit: string, tone: string, steps: boolean, read: (overview: Overview) => number | null }[]} */
const PLOTS = [
  {
    title: "Backlog",
    unit: "waiting or running",
    tone: "accent",
    steps: false,
    read: ({ subscriptions }) => sum(subscriptions.flatMap((it) => [it.waiting, it.running])),
  },
  {
    title: "Rate",
    unit: "finished a second",
    tone: "good",
    steps: false,
    read: ({ subscriptions }) => sum(subscriptions.map((it) => it.perSecond)),
  },
  {
    title: "Replicas",
    unit: "that subscribe",
    tone: "warning",
    steps: true,
    read: ({ subscriptions }) => sum([...new Map(subscriptions.map((it) => [it.appId, it.replicas])).values()]),
  },
];

/** @type {{ at: number, values: (number | null)[] }[]} */
let history = [];

/** @param {Overview} overview */
export function showPlots(overview) {
  const now = Date.now();
  history = [...history.filter(({ at }) => now - at < LONGEST_MS), { at: now, values: PLOTS.map(({ read }) => read(overview)) }];
  const span = Math.max(SHORTEST_MS, now - history[0].at);
  const cards = PLOTS.map(({ title, unit, tone, steps }, index) => {
    const value = history[history.length - 1].values[index];
    const top = roundUp(Math.max(...history.map(({ values }) => values[index] ?? 0)));
    const lines = runs(index).map((run) => run.map(([at, y]) => [WIDTH * (1 - (now - at) / span), HEIGHT * (1 - y / top)]));
    return el(
      `section.card.plot.${tone}`,
      {},
      el("h2", {}, title),
      el("div.now", {}, number(value), el("span.hint", {}, index > 0 && overview.apps.length === 0 ? "needs a run or --sidecar" : unit)),
      el("div.axis.top", {}, number(top)),
      el(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        el("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y} H${WIDTH}`).join(" ") }),
        el("path.area", { d: lines.map((line) => `${path(line, steps)} V${HEIGHT} H${line[0][0]} Z`).join(" ") }),
        el("path.line", { d: lines.map((line) => path(line, steps)).join(" ") }),
      ),
      el("div.axis", {}, el("span", {}, `${age(span / 1000)} ago`), el("span", {}, "now")),
    );
  });
  update(find("#plots", HTMLElement), ...cards);
}

/** The stretches in which a plot's value was known. @param {number} index @returns {number[][][]} */
function runs(index) {
  /** @type {number[][][]} */
  const found = [[]];
  history.forEach(({ at, values }, position) => {
    const value = values[index];
    if (value === null || (position > 0 && at - history[position - 1].at > GAP_MS)) found.push([]);
    if (value !== null) found[found.length - 1].push([at, value]);
  });
  return found.filter((run) => run.length > 0);
}

/** @param {number[][]} points @param {boolean} steps @returns {string} */
function path(points, steps) {
  return points.map(([x, y], index) => (index === 0 ? `M${x},${y}` : steps ? `H${x} V${y}` : `L${x},${y}`)).join(" ");
}

/** @param {number} value @returns {number} */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
