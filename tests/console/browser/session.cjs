// One person at the console, in Chromium. It needs only a server's address and a token.

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { setTimeout: sleep } = require("node:timers/promises");
const { chromium } = require("playwright-core");

/** Only a test that fails waits this long. */
const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 30_000);
const DESKTOP = { viewport: { width: 1280, height: 800 } };
const PHONE = { viewport: { width: 390, height: 740 }, hasTouch: true, isMobile: true };
const TIMES = /just now|\b(in )?\d+(\.\d)? (ms|s|min|h)\b( ago)?/g;

function launch() {
  // An emulated GPU, and the pages behind each window's address bar, would double the time that the tests take.
  const args = ["--disable-gpu", "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PaintHolding,Translate"];
  return chromium.launch({ executablePath: execSync("command -v chromium").toString().trim(), args });
}

/** Calls `check` until it no longer throws, and gives what it returns. */
async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

/** Waits until `read` gives `expected`. */
function becomes(read, expected) {
  return eventually(async () => assert.deepEqual(await read(), expected));
}

/** Waits until `scope` shows the text. */
function shows(scope, text) {
  const matches = scope.getByText(text).filter({ visible: true });
  return eventually(async () => {
    if ((await matches.count()) > 0) return;
    assert.fail(`${scope} does not show ${text}, but:\n${await scope.allInnerTexts()}`);
  });
}

/** Waits until the locator matches that many elements. */
function counts(locator, number) {
  return becomes(() => locator.count(), number);
}

function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

function link(scope, name) {
  return scope.getByRole("link", { name, exact: true });
}

class Session {
  /** Page errors, breaches of the content policy, and requests to other origins. */
  faults = [];

  constructor(page, url) {
    this.page = page;
    this.url = url;
    this.main = page.getByRole("main");
    this.sidebar = page.getByRole("navigation", { name: "Console" });
    this.title = this.main.getByRole("heading", { level: 1 });
    this.status = page.locator(".thread-header").getByRole("status");
    this.conversation = page.getByRole("region", { name: "Conversation" });
    this.box = page.getByRole("textbox", { name: "Message", exact: true });
    /** The cards of what waits, in a thread or in the inbox. */
    this.cards = page.locator("article.wait[data-kind]");
    this.run = page.getByRole("region", { name: "Run", exact: true });
    this.rows = page.getByRole("list", { name: "Supervision tree" }).getByRole("listitem");
    this.agent = page.getByRole("region", { name: "Agent", exact: true });
    this.#watch();
  }

  /** Changes the address, as pasting a link does. */
  goTo(fragment) {
    return this.page.goto(`${this.url}/#${fragment}`);
  }

  async openThread(id) {
    await this.goTo(`/threads/${encodeURIComponent(id)}`);
    await this.main.getByTitle("The thread's id").filter({ hasText: id }).waitFor({ state: "attached" });
  }

  /** The id of the thread in the address. */
  threadId() {
    return decodeURIComponent(/#\/threads\/([^?]+)/.exec(this.page.url())[1]);
  }

  /** Types a message, and sends it with the button of that name. */
  async say(text, how = "Send") {
    await this.box.fill(text);
    await this.press(how);
    await becomes(() => this.box.inputValue(), "");
  }

  /** Clicks a button, once it takes clicks. One that has begun to rest just then is clicked again, as a person would. */
  async press(name, scope = this.page) {
    do await button(scope, name).click();
    while (await this.page.evaluate(() => globalThis.wasClickIgnored).catch(() => false));
  }

  card(text) {
    return this.cards.filter({ hasText: text });
  }

  /** An agent's row in the supervision tree. */
  row(name) {
    return this.rows.filter({ has: link(this.page, name) });
  }

  /** The tree's rows, as "name: state". */
  tree() {
    return this.rows.evaluateAll((rows) => rows.map((row) => `${row.querySelector("a").text}: ${row.dataset.state}`));
  }

  /** Waits until the open thread has this status. */
  reaches(status) {
    return becomes(() => this.status.allTextContents(), [status]);
  }

  /** All that the page says outside its sidebar, but for times. */
  async snapshot() {
    return (await this.main.ariaSnapshot()).replace(TIMES, "TIME");
  }

  /** Throws if the page has had a fault. */
  async close() {
    await this.page.context().close();
    assert.deepEqual(this.faults, []);
  }

  #watch() {
    const { origin } = new URL(this.url);
    const context = this.page.context();
    context.on("weberror", (fault) => this.faults.push(`Page error: ${fault.error().stack}`));
    context.on("console", (message) => {
      if (/Content.Security.Policy/i.test(message.text())) this.faults.push(message.text());
    });
    context.on("request", (request) => {
      if (new URL(request.url()).origin !== origin) this.faults.push(`Request to ${request.url()}`);
    });
  }
}

/**
 * Opens the console in a context of its own, signed in if there is a token. `url` has no slash at its end. `prepare`
 * gets the page before anything is loaded. The caller must `close` the result.
 */
async function openConsole(browser, { url, token }, { device = DESKTOP, prepare } = {}) {
  // Spinning icons would take the processor from the server.
  const context = await browser.newContext({ reducedMotion: "reduce", ...device });
  context.setDefaultTimeout(PATIENCE_MS);
  await context.addInitScript(() => {
    const note = ({ target }) => (globalThis.wasClickIgnored = target.closest("[aria-disabled=true]") !== null);
    addEventListener("click", note, { capture: true });
  });
  const session = new Session(await context.newPage(), url);
  await prepare?.(session.page);
  await session.page.goto(token ? `${url}/#token=${encodeURIComponent(token)}` : `${url}/`);
  return session;
}

module.exports = { PHONE, launch, openConsole, eventually, becomes, shows, counts, button, link };
