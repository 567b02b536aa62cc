// Looks at the server as often as it allows, and hands each look to the parts of the page.

import { Refused, ask, causeOf, hasToken, setToken } from "./api.js";
import { showDead } from "./dead.js";
import { badge, find, update } from "./dom.js";
import { showCheck, showProblems } from "./findings.js";
import { showFlow } from "./flow.js";
import { showPlots } from "./plots.js";
import { showPublish } from "./publish.js";
import { showJobs, showSubscriptions } from "./tables.js";

const [RETRY_MS, WHILE_REPLAYING_MS] = [2000, 300];
const main = find("main", HTMLElement);
const signIn = find("#sign-in", HTMLFormElement);
const connection = find("#connection", HTMLElement);
let wake = () => {};
let hasChanged = false;

function lookNow() {
  hasChanged = true;
  wake();
}

document.addEventListener("changed", lookNow);
document.addEventListener("visibilitychange", lookNow);
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(String(new FormData(signIn).get("token")));
  signIn.reset();
  lookNow();
});

/** @returns {Promise<number>} How long to wait for the next look. */
async function look() {
  try {
    /** @type {Overview} */
    const overview = await ask("overview");
    [main.hidden, signIn.hidden] = [false, true];
    document.body.classList.toggle("read-only", overview.readOnly);
    update(connection, overview.readOnly && badge("", "Read-only"), badge("good", "● Live"));
    for (const show of [showProblems, showFlow, showPlots, showSubscriptions, showJobs, showDead, showPublish]) show(overview);
    await showCheck();
    return overview.replay?.running ? WHILE_REPLAYING_MS : overview.periodMs;
  } catch (error) {
    if (error instanceof Refused && error.status === 401) {
      [main.hidden, signIn.hidden] = [true, false];
      update(connection, hasToken() && badge("error", "Wrong token"));
    } else {
      update(connection, badge("error", "Not connected"));
      connection.title = causeOf(error);
      console.error(error);
    }
    return RETRY_MS;
  }
}

for (;;) {
  hasChanged = false;
  const pause = document.hidden ? RETRY_MS : await look();
  await new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(resolve, hasChanged ? 0 : pause);
  });
}
