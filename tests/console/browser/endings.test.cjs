// Stops, failures, refusals and retries each leave a mark in the conversation.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { button, counts, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

async function showsAlsoAfterReload(user, text) {
  await shows(user.conversation, text);
  await user.page.reload();
  await shows(user.conversation, text);
}

function offersNoResume(user) {
  return counts(button(user.page, "Resume"), 0);
}

test("Stop keeps the text that is being read, and leaves a mark", async (t) => {
  stage.model.gate("report").hold();
  const user = await stage.watchFromStart(t, PROMPTS.report);
  await shows(user.conversation, "Satisfaction held");
  await user.press("Stop");

  await user.reaches("Cancelled");
  await shows(user.conversation, "Satisfaction held");
  await shows(user.conversation, "This reply was cut off");
  await showsAlsoAfterReload(user, "intake was cancelled");
  await offersNoResume(user);
});

test("a model's failure is shown with its cause, and Resume carries the run on", async (t) => {
  stage.model.isDown = true;
  const user = await stage.watch(t, PROMPTS.outage);
  await user.reaches("Failed");
  await showsAlsoAfterReload(user, "The API key has been revoked");

  stage.model.isDown = false;
  await user.press("Resume");
  await shows(user.conversation, "your gift card is valid");
  await user.reaches("Answered");
  await shows(user.conversation, "intake failed");
  await offersNoResume(user);
});

test("a prompt that a guardrail refuses stays in the box, with the reason", async (t) => {
  const user = await stage.open(t);
  await user.box.fill("Something forbidden");
  await user.press("Send");
  await shows(user.main.getByRole("alert"), "refused by the guardrail “topics”. I cannot help with that topic.");
  assert.equal(await user.box.inputValue(), "Something forbidden");
});

test("a reply that a guardrail stops is marked, and none of it is shown", async (t) => {
  const user = await stage.open(t);
  await user.say(PROMPTS.leak);
  await user.reaches("Stopped");
  await counts(user.page.getByText("€31"), 0);
  await showsAlsoAfterReload(user, "billing was stopped by the guardrail “secrets”");
  await shows(user.conversation, "I cannot share that.");
  await counts(user.page.getByText("€31"), 0);
  await offersNoResume(user);
});

test("a retry of the model leaves a mark", async (t) => {
  const user = await stage.watch(t, PROMPTS.flaky);
  await showsAlsoAfterReload(user, "After 1 retry");
});

test("a tool's failure is shown beside its call", async (t) => {
  const user = await stage.watch(t, PROMPTS.broken);
  await showsAlsoAfterReload(user, "The warehouse database is locked");
  await user.conversation.getByRole("img", { name: "Failed" }).waitFor();
});

test("the decision of a subagent's call has its place in the conversation", async (t) => {
  const user = await stage.watch(t, PROMPTS.subagentApproval);
  await user.reaches("Waiting");
  await offersNoResume(user);
  await user.press("Approve");
  await showsAlsoAfterReload(user, "approved the call shop_refund of intake › payments");
});
