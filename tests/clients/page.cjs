// Uses the page of examples/ag-ui in Chromium. Arguments: its origin, the URL of a server that allows that origin, the
// URL of one that allows none, and their token.

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [origin, open, closed, token] = process.argv.slice(2);
const MARKUP = '<img src=x onerror="window.hacked=1"><b>bold</b>';

async function connect(page, server) {
  await page.goto(origin);
  await page.getByLabel("Server").fill(server);
  await page.getByLabel("Token").fill(token);
}

async function say(page, text) {
  await page.getByLabel("Message").fill(text);
  await page.getByRole("button", { name: "Send" }).click();
}

async function threads(server) {
  const response = await fetch(`${server}/v1/threads`, { headers: { Authorization: `Bearer ${token}` } });
  return response.json();
}

async function worksIfAllowed(page) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => ["warning", "error"].includes(message.type()) && faults.push(message.text()));
  page.on("request", (it) => [origin, open].includes(new URL(it.url()).origin) || faults.push(it.url()));
  const sees = (text) => page.locator("#messages .assistant", { hasText: text }).waitFor();
  const press = (name) => page.getByRole("button", { name }).click();
  await connect(page, open);

  await say(page, MARKUP);
  await sees(`designer: ${MARKUP}`);
  assert.equal(await page.locator("#messages p *").count(), 0);

  await say(page, JSON.stringify([["set_background", { color: "lime" }]]));
  await sees("designer: The background is now lime.");
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(0, 255, 0)");

  await say(page, JSON.stringify([["ask_writer", { question: "Stale bread." }]]));
  await page.getByRole("dialog", { name: /ask_writer.*Stale bread/ }).waitFor();
  await press("Reject");
  await sees(/^designer: .*a person declined this call/);

  // The writer stops in mid-text, so the page can have that text only from an open stream.
  await say(page, JSON.stringify([["ask_writer", { question: "Stall." }]]));
  await press("Approve");
  await sees("writer: Half a");
  const [{ id }] = await threads(open);
  const killed = await page.request.post(`${open}/v1/threads/${id}/kill`, {
    headers: { Authorization: `Bearer ${token}` },
    data: { agent: "writer" },
  });
  assert(killed.ok(), await killed.text());
  await sees("designer: Stall.");
  assert.deepEqual(await page.locator("#messages p", { hasText: /^writer/ }).allTextContents(), ["writer: Stall."]);

  await page.locator("#prompt:enabled").waitFor();
  assert.deepEqual([await page.locator("#problem").textContent(), faults], ["", []]);
}

async function isRefusedOtherwise(page) {
  await connect(page, closed);
  await Promise.all([
    page.waitForEvent("console", (message) => message.text().includes("blocked by CORS policy")),
    say(page, "Hello."),
  ]);
  await page.locator("#problem", { hasText: "--allow-origin" }).waitFor();
  assert.deepEqual([await page.locator("#messages .assistant").count(), await threads(closed)], [0, []]);
}

(async () => {
  const executablePath = execSync("command -v chromium").toString().trim();
  const browser = await chromium.launch({ executablePath });
  for (const test of [worksIfAllowed, isRefusedOtherwise]) {
    const page = await browser.newPage();
    try {
      await test(page);
    } catch (error) {
      console.error(test.name, error, await page.locator("body").innerText());
      process.exitCode = 1;
    }
  }
  await browser.close();
})();
