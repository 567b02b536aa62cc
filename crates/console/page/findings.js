// What is wrong: now, by the sidecars and the brokers, and in the files, by `pillion check`.

import { ask } from "./api.js";
import { badge, el, find, notice, update } from "./dom.js";
import { appOf, counted } from "./format.js";

const MOST_PROBLEMS = 6;
const MOST_OUTLOOKS = 20;
const CHECK_EVERY_MS = 5000;
let checkedAt = 0;

/** @param {Overview} overview */
export function showProblems({ problems, subscriptions, errors }) {
  const all = [
    ...errors.map((cause) => ["error", "Console", cause]),
    ...problems.map(({ severity, appIds, cause }) => [severity, appIds.join(", "), cause]),
    ...subscriptions.flatMap((it) => {
      const title = `${it.topic} for ${appOf(it)}`;
      const uncounted = it.error ?? it.skipped;
      const warnings = it.warnings.map((cause) => ["warning", title, cause]);
      return uncounted ? [[it.error ? "error" : "warning", title, `It cannot be counted: ${uncounted}`]] : warnings;
    }),
  ].sort(([a], [b]) => a.localeCompare(b));
  update(
    find("#problems", HTMLElement),
    ...all.slice(0, MOST_PROBLEMS).map(([severity, title, cause]) => notice(severity === "error" ? "error" : "warning", title, cause)),
    all.length > MOST_PROBLEMS && el("p.hint", {}, `and ${counted(all.length - MOST_PROBLEMS, "more problem")}; pillion status lists them all`),
  );
}

export async function showCheck() {
  if (Date.now() - checkedAt < CHECK_EVERY_MS) return;
  /** @type {Checked} */
  const { findings, subscriptions } = await ask("check");
  checkedAt = Date.now();
  const found = findings.map(({ severity, cause, remedy, file, line, example }) =>
    el(
      "li",
      {},
      el("p", {}, badge(severity, severity), cause),
      file && el("code.hint", {}, line ? `${file}:${line}` : file),
      el("p.hint", {}, `Help: ${remedy}`),
      example && el("pre", {}, example),
    ),
  );
  const outlooks = subscriptions.slice(0, MOST_OUTLOOKS).map(({ topic, pubsub, type, appIds, promises }) =>
    el(
      "li",
      {},
      el("p.hint", {}, `Promises for ${topic ?? "subscriptions"} on ${pubsub} (${type})${topic && appIds.length > 0 ? `, ${appIds.join(", ")}` : ""}`),
      el("div.promises", {}, ...promises.map(({ promise, holds }) => badge(holds ? "good" : "warning", `${holds ? "✓" : "✗"} ${promise}`))),
      ...promises.flatMap(({ instead }) => instead.map((what) => el("p.hint", {}, `✗ ${what}`))),
    ),
  );
  const more = subscriptions.length - outlooks.length;
  update(
    find("#check .body", HTMLElement),
    el(
      "ul",
      {},
      ...found,
      found.length === 0 && el("li", {}, "No problems found in the files."),
      ...outlooks,
      more > 0 && el("li.hint", {}, `and ${counted(more, "more subscription")}; pillion check lists them all`),
    ),
  );
}
