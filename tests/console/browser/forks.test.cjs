// Going on from an earlier point, in a copy of the thread.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, button, counts, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

/** Opens a thread of two exchanges, and gives a check that it is still as it was. */
async function openOriginal(t) {
  const id = await stage.begin("First words", { wait: true });
  await stage.server.ask(id, "Second words");
  const stored = await stage.api("GET", id);
  const user = await stage.open(t);
  await user.openThread(id);
  const shown = await user.conversation.locator(".bubble, .markdown").allTextContents();

  const assertUnchanged = async () => {
    await user.openThread(id);
    assert.deepEqual(await user.conversation.locator(".bubble, .markdown").allTextContents(), shown);
    assert.deepEqual(await stage.api("GET", id), stored);
  };
  return { user, assertUnchanged };
}

function lastSent() {
  return stage.model.requests.at(-1).body.messages.slice(1).map(({ content }) => content);
}

test("a fork from a step takes another message, and the original is unchanged", async (t) => {
  const { user, assertUnchanged } = await openOriginal(t);
  await button(user.conversation, "Fork from this step").first().click();
  await shows(user.main, /^fork-/);
  await user.reaches("Answered");
  await counts(user.conversation.getByText("Second words"), 0);

  await user.say("Other words");
  await shows(user.conversation, "You said: “Other words”");
  assert.deepEqual(lastSent(), ["First words", "You said: “First words”", "Other words"]);
  await assertUnchanged();
});

test("a fork from a message offers it for editing, and the original is unchanged", async (t) => {
  const { user, assertUnchanged } = await openOriginal(t);
  await button(user.conversation, "Fork and edit this message").last().click();
  await becomes(() => user.box.inputValue(), "Second words");

  await user.say("Better words");
  await shows(user.conversation, "You said: “Better words”");
  assert.deepEqual(lastSent(), ["First words", "You said: “First words”", "Better words"]);
  await assertUnchanged();
});

test("a fork from the first message begins a new thread with it", async (t) => {
  const { user } = await openOriginal(t);
  await button(user.conversation, "Fork and edit this message").first().click();
  await shows(user.title, "Start a thread");
  assert.equal(await user.box.inputValue(), "First words");
});

test("a fork from a step with calls does nothing until it is resumed, and then asks again", async (t) => {
  const user = await stage.watch(t, PROMPTS.twoMails);
  const original = user.threadId();
  await user.reaches("Waiting");
  await user.press("Fork from this step");
  await shows(user.main, /^fork-/);
  await user.reaches("Interrupted");

  await user.press("Resume");
  await user.press("Approve", user.card("Dear Ann"));
  await user.press("Approve", user.card("Dear Ben"));
  await user.reaches("Answered");
  assert.deepEqual(stage.recipients(), ["ann@example.com", "ben@example.com"]);
  await user.openThread(original);
  await counts(user.cards, 2);
});
