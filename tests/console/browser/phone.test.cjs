// The console at 390 px, with touch.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { PHONE, button, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const { width: WIDTH, height: HEIGHT } = PHONE.viewport;
const WORD = "W".repeat(300);

/** Runs in the page. A table, a block of code and the like may scroll within their own frame. */
function findOverflows(width) {
  const frames = document.querySelectorAll("html, body, main, .page, .scroll, .sent, .timeline, .thread-header");
  const isWide = (frame) => frame.scrollWidth > Math.min(width, frame.clientWidth);
  return [...frames].filter(isWide).map((frame) => `${frame.className || frame.localName}: ${frame.scrollWidth} px`);
}

/** Runs in the page. A link within a reply's text is as high as its line. */
function findSmallTargets() {
  return [...document.querySelectorAll("a[href], button, input, select, textarea, summary")]
    .filter((target) => target.checkVisibility() && !target.matches(".markdown a"))
    .flatMap((target) => {
      const coversRow = getComputedStyle(target, "::after").position === "absolute";
      const { height } = (coversRow ? target.closest("tr, li") : target).getBoundingClientRect();
      return height < 39.5 ? `${target.ariaLabel ?? target.textContent.slice(0, 40)}: ${Math.round(height)} px` : [];
    });
}

/** Visits every page, and gives the overflows and the small targets, each after its page's name. */
async function tour(t) {
  const user = await stage.open(t, { device: PHONE, token: "" });
  const { page } = user;
  const found = { overflows: [], smallTargets: [] };
  const look = async (name, text) => {
    await shows(user.main, text);
    const place = (fault) => `${name}, ${fault}`;
    found.overflows.push(...(await page.evaluate(findOverflows, WIDTH)).map(place));
    found.smallTargets.push(...(await page.evaluate(findSmallTargets)).map(place));
  };
  const id = await stage.begin(PROMPTS.echo(`${WORD}\n\n\`${WORD}\``), { wait: true });
  const prompts = [PROMPTS.question, PROMPTS.signal, PROMPTS.mail(JSON.stringify({ to: WORD, subject: "", body: "" }))];
  await Promise.all(prompts.map((prompt) => stage.begin(prompt, { wait: true })));
  await stage.server.api("POST", "/v1/schedules/digest/fire?wait=true", {});
  for (const prompt of [PROMPTS.report, PROMPTS.doubleCharge]) await stage.server.ask(id, prompt);

  await look("sign-in", "Sign in to greenroom");
  await page.getByLabel("Token").fill(stage.server.token);
  await button(page, "Sign in").tap();
  await look("new thread", "Start a thread");
  await link(user.sidebar, "Threads").tap();
  await look("threads", PROMPTS.question);
  await user.sidebar.getByRole("link", { name: "Inbox" }).tap();
  await link(page, "Last run").waitFor();
  await user.cards.getByText("Send the signal by hand").tap();
  await button(user.card(WORD), "Edit").tap();
  await button(page, "Exchange").tap();
  await look("inbox", "Open the thread");
  await link(user.sidebar, "Team").tap();
  await look("team", "MCP servers");

  await user.openThread(id);
  await user.conversation.locator("summary", { hasText: "payments" }).first().tap();
  await look("conversation", "History of payments");
  await link(page, "Timeline").tap();
  await look("timeline", "Tokens");
  await link(user.rows, "payments").tap();
  await look("history", "The task, from intake");
  await link(user.agent, "Model call 1").tap();
  await look("model call", "Instructions");
  await user.goTo("/nowhere");
  await look("no page", "There is no such page");
  await user.goTo(WORD.slice(0, 100));
  await look("no thread", "There is no thread");
  return found;
}

test("every page fits a phone", async (t) => {
  const { overflows, smallTargets } = await tour(t);
  await t.test("none is wider than the screen", () => assert.deepEqual(overflows, []));
  await t.test("every target is at least 40 px high", () => assert.deepEqual(smallTargets, []));
});

test("the conversation has most of the screen, and the message box is in view", async (t) => {
  const user = await stage.open(t, { device: PHONE });
  const assertBoxInView = async () => {
    const { y, height } = await user.box.boundingBox();
    assert(y >= 0 && y + height <= HEIGHT, `The message box is at ${y} px`);
  };
  await assertBoxInView();
  await user.box.fill(PROMPTS.long);
  await button(user.page, "Send").tap();
  await user.reaches("Answered");
  await assertBoxInView();
  const { y, height } = await user.conversation.boundingBox();
  assert(y < HEIGHT / 5 && height > HEIGHT / 2, `The conversation has ${height} px, from ${y} px on`);

  // A second tap on Send so soon would count as a double tap.
  await stage.begin(PROMPTS.twoMails, { id: user.threadId() });
  await button(user.card("Dear Ann"), "Approve").tap();
  await assertBoxInView();
  await user.press("Approve", user.card("Dear Ben"));
  await user.reaches("Answered");
  assert.deepEqual(stage.recipients(), ["ann@example.com", "ben@example.com"]);
});
