// Uses the console as a person would, by keyboard. Argument: the link that `serve` prints.

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const link = process.argv[2];
const [url, token] = link.split("#token=");
const MARKUP = '<img src=x onerror="window.hacked=1"><b>bold</b>';

async function use(page) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  page.on("console", (message) => /Content Security/.test(message.text()) && faults.push(message.text()));
  const button = (name) => page.getByRole("button", { name, exact: true });
  const sees = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
  const shoot = async (name) => {
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${process.env.SERVICES}/${name}-${colorScheme}.png` });
    }
  };
  const press = async (name) => {
    await button(name).waitFor();
    for (let tabs = 0; !(await button(name).evaluate((element) => element === document.activeElement)); tabs++) {
      assert(tabs < 60, `the keyboard does not reach ${name}`);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  };
  const say = async (text) => {
    await page.getByLabel("Message", { exact: true }).fill(text);
    await page.keyboard.press("Enter");
  };

  await page.goto(url);
  await page.getByRole("dialog").getByLabel("This server needs its token").fill(token);
  await page.keyboard.press("Enter");
  await sees("#owner", "lead");

  // The link signs in, both when it loads the page and when it is pasted into a console that asks for the token.
  for (const before of ["about:blank", url]) {
    await page.evaluate(() => sessionStorage.clear());
    await page.goto("about:blank");
    await page.goto(before);
    if (before === url) await page.getByRole("dialog").waitFor();
    await page.goto(link);
    await sees("#owner", "lead");
    assert(!page.url().includes(token), "the token stays in the address bar");
  }

  await say("Compare error handling in Python, Rust and Go, and publish it.");
  await sees("#tree li", /^pythonanswered/);
  await press("Kill rust");
  await sees("#tree li", /^rustthinkingrestarted 1×/);
  await shoot("running");

  await sees("#status", "Waiting");
  await sees("#owner", "editor");
  // The rows are in the order in which the agents began, and the experts begin at once.
  const rows = await page.locator("#timeline .name").allTextContents();
  assert.deepEqual([rows[0], ...rows.slice(1, -1).toSorted(), rows.at(-1)], ["lead", "go", "python", "rust", "editor"]);
  assert.equal(await page.locator('#timeline [data-state="killed"]').count(), 1);
  assert.match(await page.locator("#trace").getAttribute("href"), /:16686\/trace\/[0-9a-f]{32}$/);
  await page.evaluate(() => document.activeElement.blur());
  await shoot("waiting");

  await page.reload();
  await press("go");
  await sees("#history", "Go returns an error value");
  assert.doesNotMatch(await page.locator("#history").textContent(), /Rust returns/);
  await shoot("history");
  await page.keyboard.press("Escape");
  await press("Approve");
  await sees("#messages", "The publisher says: Published.");

  await press("New thread");
  await say(MARKUP);
  await page.getByLabel("Reason").fill(MARKUP);
  await press("Reject");
  await sees("#messages p", `Their reason: ${MARKUP}`);
  assert.equal(await page.locator("main img, #messages p b").count(), 0);
  assert.equal(await page.evaluate(() => window.hacked), undefined);
  assert.equal(await page.locator("#threads li").count(), 2);
  assert.deepEqual([await page.locator("#problem").textContent(), faults], ["", []]);
}

(async () => {
  const executablePath = execSync("command -v chromium").toString().trim();
  const browser = await chromium.launch({ executablePath });
  const page = await browser.newPage({ viewport: { width: 1280, height: 660 } });
  try {
    await use(page);
  } catch (error) {
    console.error(error, await page.locator("body").innerText());
    process.exitCode = 1;
  } finally {
    await browser.close();
  }
})();
