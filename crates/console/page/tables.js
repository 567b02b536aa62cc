// The subscriptions and their running jobs.

import { act } from "./api.js";
import { actionButton, badge, el, find, onAction, titled, update } from "./dom.js";
import { age, appOf, counted, deadOf, keyOf, number, sum } from "./format.js";

const MOST_JOBS = 5;

onAction("pause", (name) => act("pause", JSON.parse(name)));
onAction("resume", (name) => act("resume", JSON.parse(name)));
onAction("cancel", (id) => confirm("Park this job's message? The app may go on working on it.") && act("cancel", id));

/** @param {string[]} head @param {Element[]} rows @returns {Element} */
function table(head, rows) {
  const names = head.map((name) => el("th", { scope: "col" }, name));
  return el("table", {}, el("thead", {}, el("tr", {}, ...names)), el("tbody", {}, ...rows));
}

/** @param {Overview} overview */
export function showSubscriptions({ subscriptions }) {
  const labels = ["Waiting", "Running", "Retrying", "Oldest", "Done/s", "Replicas", "Dead"];
  const rows = subscriptions.map((it) => {
    const dead = deadOf(it);
    const figures = [number(it.waiting), number(it.runningCalls ?? it.running), number(it.retrying), age(it.oldestSeconds)];
    const cells = [...figures, number(it.perSecond), number(it.replicas), dead ? deadLink(it, dead) : number(dead)];
    return el(
      "tr",
      { "data-key": keyOf(it) },
      el("td", {}, ...titled(it.topic, `${appOf(it)} on ${it.pubsub}`)),
      ...cells.map((cell, index) => el(cell === "0" || cell === "–" ? "td.none" : "td", { "data-label": labels[index] }, cell)),
      el(
        "td",
        {},
        it.paused && badge("warning", "paused"),
        it.paused !== undefined && actionButton(it.paused ? "resume" : "pause", keyOf(it), it.paused ? "Resume" : "Pause"),
      ),
    );
  });
  const advice = "No subscription is known. Those in an app's code show once it runs, or after pillion subscriptions export.";
  update(find("#subscriptions .body", HTMLElement), rows.length > 0 ? table(["Topic", ...labels, ""], rows) : el("p.empty", {}, advice));
}

/** @param {Name} name @param {number} dead @returns {Element} */
function deadLink(name, dead) {
  return el("button.badge.error", { "data-action": "show-dead", "data-key": keyOf(name), title: "Show the dead letters" }, number(dead));
}

/** @param {Overview} overview */
export function showJobs({ subscriptions, apps }) {
  const jobs = subscriptions.flatMap((name) => (name.calls ?? []).map((call) => ({ name, call })));
  const rows = jobs
    .sort((a, b) => b.call.ageSeconds - a.call.ageSeconds)
    .slice(0, MOST_JOBS)
    .map(({ name, call }) =>
      el(
        "tr",
        { "data-key": call.id },
        el("td", {}, ...titled(name.topic, call.messages > 1 ? counted(call.messages, "message") : call.excerpt || call.id)),
        el("td", {}, call.overdue ? badge("warning", `${age(call.ageSeconds)}, overdue`) : age(call.ageSeconds)),
        el("td", {}, number(call.attempt)),
        el("td", {}, actionButton("cancel", call.id, "Cancel")),
      ),
    );
  const more = (sum(subscriptions.map((it) => it.runningCalls)) ?? 0) - rows.length;
  const why = apps.length > 0 ? "No job is running." : "Only sidecars know their jobs. Name them with --sidecar, or use pillion run.";
  update(
    find("#jobs .body", HTMLElement),
    rows.length > 0 ? table(["Job", "Age", "Attempt", ""], rows) : el("p.empty", {}, why),
    more > 0 && el("p.hint", {}, `and ${counted(more, "younger job")}`),
  );
}
