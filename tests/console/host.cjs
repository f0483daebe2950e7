// The console of the host in tests/program/services/console.rs, which tells users from operators.

const assert = require("node:assert/strict");
const { after, before, test } = require("node:test");
const { becomes, button, counts, launch, link, openConsole, shows } = require("./browser/session.cjs");

const url = process.env.HOST_URL;
let browser;

before(async () => (browser = await launch()));
after(() => browser.close());

/** The host has nested the console under a path without a slash at its end. */
async function signIn(token) {
  const session = await openConsole(
    browser,
    { url },
    { prepare: (page) => page.route(`${url}/`, (route) => route.fulfill()) },
  );
  await session.page.goto(`${url}#token=${token}`);
  return session;
}

test("a user sees only their own, and none of an operator's controls", async () => {
  const kim = await signIn("kim");
  const boss = await signIn("boss");

  await kim.say("Refund order A-7.");
  await shows(kim.card("refund"), "An operator has to decide this.");
  await counts(kim.card("refund").getByRole("button"), 0);
  await kim.press("Approve", kim.card("mail"));
  await shows(kim.conversation, "kim approved the call mail");

  await boss.sidebar.getByRole("link", { name: "Inbox" }).click();
  await boss.press("Approve", boss.card("refund"));
  await shows(kim.conversation, "Your money is on its way.");
  await shows(kim.conversation, "boss approved the call refund");

  await link(kim.run, "desk").click();
  await shows(kim.agent, "Your money is on its way.");
  assert.doesNotMatch(await kim.main.innerText(), /Fork|What was sent|Model call 1|Kill/);
  await kim.page.goto(`${kim.page.url()}&call=3`);
  await shows(kim.agent, "Only an operator may read what a model was sent");

  for (const [page, ready] of [
    ["Threads", "Refund order A-7."],
    ["Inbox", "Nothing to decide"],
    ["Team", "Only an operator"],
  ]) {
    await link(kim.sidebar, page).click();
    await shows(kim.main, ready);
    assert.doesNotMatch(await kim.page.locator("body").innerText(), /Lee|Schedules|writer|Be kind/);
    await counts(kim.main.getByRole("alert"), 0);
  }
  await kim.page.goto(`${url}#/threads/lees`);
  await shows(kim.main, "There is no thread “lees”");
  await shows(boss.sidebar, "Lee's own business");
  await Promise.all([kim.close(), boss.close()]);
});

test("a workflow's asks are in the tree, and a question that loses a race goes", async () => {
  const kim = await signIn("kim");
  await kim.page.getByLabel("Agent").selectOption("release");
  await kim.say("Release it.");
  await becomes(() => kim.tree(), ["release: waiting", "writer: answered"]);
  await link(kim.run, "writer").click();
  await shows(kim.agent, "Write the notes.");

  const signal = kim.card("waits for the signal");
  await signal.getByText("Send the signal by hand").click();
  await signal.getByLabel("Its value").fill("true");
  await kim.press("Send signal");
  await shows(kim.conversation, "The question of release was cancelled");
  await counts(kim.cards, 1);

  // The message box cannot give a number.
  await counts(button(kim.main, "Answer"), 0);
  await kim.page.getByLabel("Your answer").fill('"many"');
  await kim.press("Send answer");
  await kim.cards.getByRole("alert").waitFor();
  await kim.page.getByLabel("Your answer").fill("3");
  await kim.press("Send answer");
  await shows(kim.conversation, "Released on 3: It is faster.");
  await kim.reaches("Answered");

  const live = await kim.snapshot();
  await kim.page.reload();
  await becomes(() => kim.snapshot(), live);
  await kim.close();
});
