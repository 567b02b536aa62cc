// The form that publishes one message.

import { ask, causeOf, lookAgain } from "./api.js";
import { el, find, notice, update } from "./dom.js";

const form = find("#publish form", HTMLFormElement);
const pubsubs = find("#publish [name=pubsub]", HTMLSelectElement);
const button = find("#publish button", HTMLButtonElement);
const output = find("#publish output", HTMLOutputElement);

form.addEventListener("input", () => update(output));
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [topic, contentType] = ["topic", "contentType"].map((name) => String(new FormData(form).get(name)).trim());
  // A form's own data would have its line breaks changed.
  const data = find("#publish textarea", HTMLTextAreaElement).value;
  button.disabled = true;
  try {
    const { warnings } = await ask("publish", { pubsub: pubsubs.value, topic, data, contentType: contentType || null });
    update(output, notice(warnings.length > 0 ? "warning" : "good", "Published", warnings.join(" ") || "The broker has confirmed it."));
  } catch (error) {
    update(output, notice("error", "Not confirmed", causeOf(error)));
  }
  button.disabled = false;
  lookAgain();
});

/** @param {Overview} overview */
export function showPublish(overview) {
  const option = (/** @type {string} */ value) => el("option", { value, "data-key": value }, value);
  update(pubsubs, ...overview.pubsubs.map(option));
  const topics = overview.subscriptions.filter((it) => it.pubsub === pubsubs.value).map((it) => it.topic);
  update(find("#topics", HTMLElement), ...[...new Set(topics)].map(option));
}
