"use strict";

// node drive.js URL FOLDER: uses the console as an operator would. FOLDER steers the app, which is tests/run/worker.py.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { chromium } = require("playwright-core");

const [url, folder] = process.argv.slice(2);
const MARKUP = "<img src=x onerror=alert(1)>";
const PAYLOAD = `{"name": "first", "note": "${MARKUP}", "n": 12345678901234567890}`;

async function drive(page) {
  const sees = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
  const cell = (label, text) => sees(`#subscriptions td[data-label="${label}"]`, new RegExp(`^${text}$`));
  const press = (section, name) => page.locator(section).getByRole("button", { name, exact: true }).click();
  async function publish(payload) {
    await page.getByLabel("Topic").fill("jobs");
    await page.locator("#publish textarea").fill(payload);
    await press("#publish", "Publish");
    await sees("#publish output", /./);
    return page.locator("#publish output").textContent();
  }

  await page.goto(url);
  for (const [token, answer] of [["wrong", "Wrong token"], ["sesame", "Live"]]) {
    await page.getByLabel("Token").fill(token);
    await press("#sign-in", "Sign in");
    await sees("#connection", answer);
  }
  await sees("#flow .node.topic", "jobs");
  await sees("#check li", 'did you mean "Subscription"?');
  await cell("Replicas", "0");

  console.log("a job fails, and the page says why");
  fs.writeFileSync(path.join(folder, "fail"), `out of tokens ${MARKUP}`);
  assert.match(await publish("{broken"), /not valid JSON/);
  assert.match(await publish(PAYLOAD), /confirmed it/);
  await sees(".letter .response", `out of tokens ${MARKUP}`);
  assert.equal(await page.locator(".letter pre").textContent(), PAYLOAD);
  assert.equal(await page.locator("main img").count(), 0);
  await cell("Dead", "1");

  console.log("it is replayed, runs and succeeds");
  fs.rmSync(path.join(folder, "fail"));
  await press(".letter", "Replay");
  await sees("#dead .progress", "Replayed1 of 1 letter");
  await sees("#jobs tbody tr", "jobs");
  await sees(".plot .now", /^1waiting or running$/);
  fs.writeFileSync(path.join(folder, "first"), "");
  await sees("#jobs", "No job is running");
  await sees("#dead", "No dead letters");
  await sees(".plot .now", /^0waiting or running$/);

  console.log("a second waits out a pause, is cancelled, and is found by a search");
  await press("#subscriptions", "Pause");
  await sees("#subscriptions .badge", "paused");
  await publish('{"name": "second"}');
  await cell("Waiting", "1");
  await press("#subscriptions", "Resume");
  await press("#jobs", "Cancel");
  await sees(".letter", "An operator cancelled its call");
  await page.getByLabel("Search").fill("first");
  await sees("#dead", "No dead letter matches");
  await page.getByLabel("Search").fill("second");
  await sees(".letter", "second");

  await page.setViewportSize({ width: 340, height: 700 });
  await page.waitForFunction(() => document.documentElement.scrollWidth <= 340);
}

async function main() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  try {
    const page = await browser.newPage();
    const faults = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => faults.push(error));
    page.on("console", (line) => line.type() === "error" && !/status of 40[01]/.test(line.text()) && faults.push(line.text()));
    page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : faults.push(dialog.message())));
    await drive(page);
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

main();
