// One subscription's dead letters, why each died, and replaying them.

import { act, ask, causeOf } from "./api.js";
import { actionButton, badge, el, find, notice, onAction, update } from "./dom.js";
import { age, appOf, counted, deadOf, keyOf, number } from "./format.js";

const TYPING_MS = 300;
/** @type {Record<string, string>} */
const REASONS = {
  "unknown-status": "The app answered with a status that Dapr does not define, so the work may well be done.",
  "no-handler": "The app has no handler at the subscription's route.",
  dropped: "The app answered DROP.",
  expired: "Its time to live ran out.",
  unmatched: "No routing rule matched it.",
  cancelled: "An operator cancelled its call.",
};

const body = find("#dead .body", HTMLElement);
const choice = find("#dead select", HTMLSelectElement);
const search = find("#dead input", HTMLInputElement);
const replayAll = find("#dead [name=all]", HTMLButtonElement);

/** @type {Overview | undefined} */
let latest;
/** The subscription that the user chose. Until then it is the first that has letters. */
let chosen = "";
/** What the list was read for. It is read again only when that changes, as reading may be dear. */
let readFor = "";
/** @type {{ letters: Letter[], more: boolean } | { error: string } | undefined} */
let listing;
let isReading = false;
let typingTimer = 0;
/** A replay that had ended before this page opened is no news. @type {number | undefined} */
let oldReplay;

const meant = () => ({ of: JSON.parse(choice.value), contains: search.value || null });

find("#dead form", HTMLFormElement).addEventListener("submit", (event) => event.preventDefault());
choice.addEventListener("change", () => choose(choice.value));
search.addEventListener("input", () => {
  replayAll.disabled = true;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(read, TYPING_MS);
});
replayAll.addEventListener("click", () => {
  const which = search.value ? "every dead letter that matches the search" : "every dead letter";
  if (confirm(`Replay ${which} to ${choice.selectedOptions[0].text}?`)) act("replay", meant());
});
onAction("replay", (id) => act("replay", { of: meant().of, ids: [id] }));
onAction("show-dead", (key) => {
  choose(key);
  find("#dead", HTMLElement).scrollIntoView({ behavior: "smooth" });
});

/** @param {string} key */
function choose(key) {
  choice.value = chosen = key;
  listing = undefined;
  read();
}

/** @param {Overview} overview */
export function showDead(overview) {
  const { subscriptions, replay } = (latest = overview);
  const before = choice.value;
  const option = (/** @type {Subscription} */ it) => el("option", { value: keyOf(it) }, `${it.topic} for ${appOf(it)} (${number(deadOf(it))})`);
  update(choice, ...subscriptions.map(option));
  const withKey = (/** @type {string} */ key) => subscriptions.filter((it) => keyOf(it) === key);
  const [shown] = [...withKey(chosen), ...withKey(before).filter(deadOf), ...subscriptions.filter(deadOf), ...withKey(before), ...subscriptions];
  choice.value = shown ? keyOf(shown) : "";
  if (choice.value !== before) listing = undefined;

  oldReplay ??= replay && !replay.running ? replay.number : 0;
  const progress = replay && `${number(replay.done)} of ${counted(replay.found, "letter")}`;
  update(
    find("#dead .progress", HTMLElement),
    replay && replay.number !== oldReplay && progress && (replay.error
      ? notice("error", `Replayed ${progress}`, `The rest are still here: ${replay.error}`)
      : notice(replay.running ? "accent" : "good", replay.running ? "Replaying" : "Replayed", progress)),
  );
  read();
}

async function read() {
  const subscription = latest?.subscriptions.find((it) => keyOf(it) === choice.value);
  const dead = subscription && deadOf(subscription);
  const state = JSON.stringify([choice.value, search.value, dead, latest?.replay?.number, latest?.replay?.running]);
  if (!subscription || dead === 0) {
    [readFor, listing] = [state, { letters: [], more: false }];
  } else if ((state !== readFor || !listing || "error" in listing) && !isReading && !latest?.replay?.running) {
    const asked = JSON.stringify(meant());
    isReading = true;
    const answer = await ask("dead", meant()).catch((error) => ({ error: causeOf(error) }));
    isReading = false;
    if (!choice.value || asked !== JSON.stringify(meant())) return read();
    [readFor, listing] = [state, answer];
  }
  draw();
}

function draw() {
  const letters = listing && "letters" in listing ? listing.letters : [];
  replayAll.textContent = search.value ? "Replay matches" : "Replay all";
  replayAll.disabled = letters.length === 0 || Boolean(latest?.replay?.running);
  if (!listing) return update(body, el("p.empty", {}, "Reading…"));
  if ("error" in listing) return update(body, notice("error", "Cannot read them", listing.error));
  update(
    body,
    letters.length > 0 ? el("ul", {}, ...letters.map(item)) : el("p.empty", {}, search.value ? "No dead letter matches." : "No dead letters."),
    listing.more && el("p.hint", {}, `These are the oldest ${letters.length}. Search to find others.`),
  );
}

/** @param {Letter} letter @returns {Element} */
function item({ id, where, time, reason, attempts, response, eventId, data, isCut, isBase64 }) {
  const facts = [
    attempts !== null && counted(attempts, "attempt"),
    time && `${age((Date.now() - Date.parse(time)) / 1000)} ago`,
    where === "deadLetterTopic" && "on the dead-letter topic",
  ];
  const why = [REASONS[reason ?? ""], response].filter(Boolean).join(" ");
  return el(
    "li.letter",
    { "data-key": id },
    el(
      "div.head",
      {},
      badge("error", reason ?? "set aside by the broker"),
      el("span.hint", { title: time ?? undefined }, facts.filter(Boolean).join(" · ")),
      el("code.hint", { title: eventId ? `Event ${eventId}` : undefined }, id),
      actionButton("replay", id, "Replay"),
    ),
    why && el("p.response", {}, why),
    el("pre", {}, data),
    isBase64 && el("p.hint", {}, "The payload is not text, so this is its Base64."),
    isCut && el("p.hint", {}, `This is its start; pillion dead show ${id} has it all.`),
  );
}
