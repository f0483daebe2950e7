// Nothing is sent, kept or cancelled unseen.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { button, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const STEERING = "Mind the Leipzig depot";

async function steerReport(t) {
  const report = stage.model.gate("report").hold();
  const user = await stage.watch(t, PROMPTS.report);
  await report.reached();
  await user.say(STEERING, "Steer");
  await shows(user.conversation, "Not read by intake yet");
  return { user, report };
}

test("a steering message stays on the page until it is read, and after", async (t) => {
  const { user, report } = await steerReport(t);
  await user.page.reload();
  await shows(user.conversation, STEERING);

  report.open();
  await shows(user.conversation, "Steering, read by intake");
  await user.reaches("Answered");
  await counts(user.conversation.getByText(STEERING, { exact: true }), 1);
  await counts(user.conversation.getByText("Not read"), 0);
});

test("a steering message that Stop leaves unread is shown, and once discarded never reaches the model", async (t) => {
  const { user } = await steerReport(t);
  await user.press("Stop");
  await shows(user.conversation, "Not read. The next run will read it");
  await shows(user.conversation, STEERING);

  await user.press("Discard");
  await counts(user.conversation.getByText(STEERING), 0);
  await user.say(PROMPTS.hello);
  await user.reaches("Answered");
  assert(!JSON.stringify(stage.model.requests).includes(STEERING));
});

test("a queued message is shown, and runs next unless it is discarded", async (t) => {
  const report = stage.model.gate("report").hold();
  const user = await stage.watch(t, PROMPTS.report);
  await user.say("Never mind", "Queue");
  await user.press("Discard");
  await counts(button(user.page, "Discard"), 0);
  await user.say("One more thing", "Queue");
  await shows(user.conversation.getByRole("article").filter({ hasText: "One more thing" }), "Queued");

  report.open();
  await shows(user.conversation, "You said: “One more thing”");
  assert(!JSON.stringify(stage.model.requests).includes("Never mind"));
});

test("Enter leaves pending approvals alone, and the button that cancels them says so first", async (t) => {
  const user = await stage.watch(t, PROMPTS.twoMails);
  await user.reaches("Waiting");
  await shows(user.main, "Cancelling the run drops 2 pending approvals.");
  await user.box.fill("Are you there?");
  await user.box.press("Enter");
  await shows(user.main, "drops 2 pending approvals and 1 queued message.");
  await counts(user.cards, 2);
  await button(user.page, "Stop, and drop 2 requests").waitFor();

  await user.say(PROMPTS.hello, "Cancel run and send");
  await shows(user.conversation, "How can I help you today?");
  await counts(user.conversation.getByText("The call shop_send_mail of intake was cancelled"), 2);
  await counts(user.cards, 0);
  assert.deepEqual(stage.effects(), []);
});

test("a draft stays with its thread, also over a reload", async (t) => {
  const [user, other] = await Promise.all([stage.watch(t, PROMPTS.hello), stage.begin(PROMPTS.hello)]);
  const first = user.threadId();
  await user.box.fill("For the first");
  await user.box.press("Shift+Enter");

  await user.openThread(other);
  assert.equal(await user.box.inputValue(), "");
  await link(user.sidebar, "New thread").click();
  await shows(user.title, "Start a thread");
  assert.equal(await user.box.inputValue(), "");

  await user.page.reload();
  await user.openThread(first);
  assert.equal(await user.box.inputValue(), "For the first\n");
});
