// A server that goes away, and comes back.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, counts, eventually, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const LOST = "The connection to the server is lost";

function bars(user) {
  return user.run.locator(".track i").evaluateAll((all) => all.map((bar) => `${bar.style.cssText} ${bar.title}`));
}

async function killServer(t, user) {
  await stage.server.kill();
  // A test that fails must leave a server for the next.
  t.after(() => fetch(`${stage.server.url}/health`).catch(() => stage.server.restart()));
  await shows(user.page.getByRole("alert"), LOST);
}

async function assertSameAsFreshPage(t, user) {
  const fresh = await stage.open(t);
  await fresh.openThread(user.threadId());
  await eventually(async () => assert.equal(await user.snapshot(), await fresh.snapshot()));
}

test("after a crash in mid-run nothing claims to work, and the page recovers to what a fresh one shows", async (t) => {
  const payments = stage.model.gate("payments").hold();
  const user = await stage.watch(t, PROMPTS.doubleCharge);
  const tree = async () => (await user.tree()).toSorted();
  const atWork = ["intake: working", "orders: answered", "payments: working", "policy: answered"];
  await becomes(tree, atWork);
  const growing = await bars(user);
  await eventually(async () => assert.notDeepEqual(await bars(user), growing));

  await killServer(t, user);
  await user.reaches("Unknown");
  await counts(user.page.locator('[data-look="working"], [data-state="working"], [aria-busy="true"]'), 0);
  await counts(user.page.getByRole("button", { name: /^(Stop|Kill|Steer)/, disabled: false }), 0);
  const frozen = await bars(user);
  await user.page.waitForEvent("requestfailed");
  await user.page.waitForEvent("requestfailed");
  assert.deepEqual(await bars(user), frozen);

  await stage.server.restart();
  await shows(user.conversation, "was interrupted, and went on");
  await becomes(tree, atWork);
  await counts(user.page.getByRole("alert").filter({ hasText: /\S/ }), 0);
  assert.notDeepEqual(await bars(user), []);
  await assertSameAsFreshPage(t, user);

  payments.open();
  await counts(user.cards, 2);
  await user.reaches("Waiting");
  await assertSameAsFreshPage(t, user);
});

test("a reply that a crash cut short is shown once, and a draft outlasts the crash", async (t) => {
  const report = stage.model.gate("report").hold();
  const user = await stage.watchFromStart(t, PROMPTS.report);
  await shows(user.conversation, "Satisfaction held");

  await killServer(t, user);
  await user.box.fill("Typed in the dark");
  await user.box.press("Enter");
  report.open();
  await stage.server.restart();

  await user.reaches("Answered");
  await counts(user.conversation.getByRole("heading", { name: "Weekly support report" }), 1);
  assert.equal(await user.box.inputValue(), "Typed in the dark");
});

test("a page whose first request fails says so, and comes to life alone", async (t) => {
  const user = await stage.open(t, { prepare: (page) => page.route("**/v1/**", (route) => route.abort()) });
  await shows(user.page.getByRole("alert"), LOST);

  await user.page.unrouteAll();
  await shows(user.title, "Start a thread with intake");
  await counts(user.page.getByText(LOST), 0);
});

test("a thread whose first request fails is asked for again", async (t) => {
  const prepare = (page) => page.route("**/events", (route) => route.abort(), { times: 1 });
  const user = await stage.watch(t, PROMPTS.hello, { prepare });
  await shows(user.conversation, "How can I help you today?");
});

test("a message whose receipt was lost stays in the box, and sending it again does not double it", async (t) => {
  const user = await stage.watch(t, PROMPTS.hello);
  await user.reaches("Answered");
  await user.page.route("**/runs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await user.box.fill("Only once");
  await user.press("Send");
  await shows(user.main, "may or may not have been done");
  await shows(user.conversation, "You said: “Only once”");
  await user.reaches("Answered");

  await user.press("Send");
  await becomes(() => user.box.inputValue(), "");
  await counts(user.main.getByRole("alert"), 0);
  await stage.reaches(user.threadId(), "idle");
  assert.equal(stage.model.requests.filter(({ prompt }) => prompt === "Only once").length, 1);
});
