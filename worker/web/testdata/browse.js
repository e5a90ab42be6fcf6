// Uses the page in Chromium as a reader would, and fails if it misleads or lets anyone's text act.
// usage: node browse.js CHROMIUM URL TOKEN HOSTILE-TEXT
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [executablePath, url, password, hostile] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath,
  timeout: 120_000,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
try {
  const page = await browser.newPage({ httpCredentials: { username: "anything", password } });
  page.setDefaultTimeout(60_000);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => /^data:/.test(request.url()) || request.url().startsWith(url) || faults.push(request.url()));

  /** @returns {Promise<void>} */
  const checkInert = async () => {
    assert.equal(await page.locator("main img, main script, form, input, button").count(), 0);
    assert.deepEqual(faults, []);
    for (const width of [375, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `it overflows at ${width}px`);
    }
  };

  await page.goto(url);
  /** @param {string} name */
  const row = (name) => page.locator("#tools tr", { has: page.getByRole("link", { name, exact: true }) }).innerText();
  assert.match(await row("plain"), /wasm.*is reviewed first-party.*approved.*none/s);
  assert.match(await row("excepted"), /does not fit its risk.*calls for gvisor/s);
  assert.match(await row("fetcher"), /GET https:\/\/api\.example\.com \/v1\/ with the secret api_key/);
  assert.ok((await row("odd")).includes(hostile));
  assert.ok((await page.locator("#calls").innerText()).includes(hostile));
  assert.match(await page.locator("#workers").innerText(), /w1 ready.*w2 ready/s);
  const bar = page.locator("#latency .wasm rect").first();
  assert.ok((await bar.boundingBox())?.height);
  assert.notEqual(await bar.evaluate((rect) => getComputedStyle(rect).fill), "rgb(0, 0, 0)", "the style sheet did not apply");
  assert.equal(await page.locator("#latency .gvisor").count(), 0);

  // The test makes a call when it reads this, and the page must show it with no reload.
  console.log("call");
  await page.locator("#latency .gvisor rect").waitFor();
  assert.ok((await page.locator("#calls").innerText()).includes(hostile));
  await checkInert();

  await page.getByRole("link", { name: "odd", exact: true }).click();
  await page.waitForURL("**/tools/odd");
  assert.ok((await page.locator("#description").innerText()).includes(`${hostile} \\u202e`));
  assert.match(await page.locator("dl").innerText(), /fits its risk.*sha256:.*Imports\s+wasi_snapshot_preview1\.sched_yield/s);
  await checkInert();

  await page.getByRole("link", { name: "toolhost" }).click();
  await page.locator("#workers").waitFor();
  await page.context().setOffline(true);
  await page.getByText("Out of date").waitFor();
} finally {
  await browser.close();
}
