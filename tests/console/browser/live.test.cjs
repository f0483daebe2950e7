// What happens elsewhere shows without a reload.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, button, counts, eventually, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

/** Clicks the Approve that is left, in the very moment in which another card has gone. */
function clickWhenCardGoes(user) {
  return user.page.evaluate(() => {
    const observer = new MutationObserver(() => {
      const cards = document.querySelectorAll('[data-kind="approval"]');
      if (cards.length !== 1) return;
      observer.disconnect();
      cards[0].querySelector("button.primary").click();
      window.hasClicked = true;
    });
    observer.observe(document.body, { childList: true, subtree: true });
  });
}

test("a run that another tab starts streams into this one", async (t) => {
  const [user, other] = await Promise.all([stage.watch(t, PROMPTS.hello), stage.open(t)]);
  await other.openThread(user.threadId());
  await other.reaches("Answered");
  const report = stage.model.gate("report").hold();

  await other.say(PROMPTS.report);
  await shows(user.conversation, "Satisfaction held");
  await user.reaches("Working");
  report.open();
  await shows(user.conversation, "has the details");
  await user.reaches("Answered");
});

for (const place of ["thread", "inbox"]) {
  test(`a card that another operator decides leaves the ${place}, and a click meant for it does nothing`, async (t) => {
    const [user, other] = await Promise.all([stage.watch(t, PROMPTS.twoMails), stage.open(t)]);
    await other.openThread(user.threadId());
    if (place === "inbox") await user.goTo("/inbox");
    await button(user.card("Dear Ben"), "Approve").click({ trial: true });
    await clickWhenCardGoes(user);

    await other.press("Approve", other.card("Dear Ann"));
    await user.page.waitForFunction(() => window.hasClicked);
    await counts(user.card("Dear Ann"), 0);
    await user.press("Reject");
    await user.press("Reject call");

    await other.reaches("Answered");
    await shows(other.conversation, "rejected the call");
    assert.deepEqual(stage.recipients(), ["ann@example.com"]);
  });
}

test("two operators who approve the same call make it once", async (t) => {
  const [user, other] = await Promise.all([stage.watch(t, PROMPTS.subagentApproval), stage.open(t)]);
  await other.openThread(user.threadId());
  const decided = user.reaches("Answered");
  await other.page.route("**/approvals/*", (route) => decided.then(() => route.continue()));

  await other.press("Approve");
  const late = other.page.waitForResponse("**/approvals/*");
  await user.press("Approve");
  await late;
  await counts(other.cards, 0);
  await counts(other.conversation.getByText("approved the call"), 1);
  assert.equal(stage.effects().length, 1);
});

test("a background task shows as working, and its approval comes by itself", async (t) => {
  const auditor = stage.model.gate("auditor").hold();
  const user = await stage.watch(t, PROMPTS.audit);
  await becomes(() => user.tree(), ["intake: answered", "auditor: working"]);
  await user.reaches("Working");
  await button(user.page, "Stop").waitFor();

  auditor.open();
  await user.press("Approve", user.card("finance@example.com"));
  await shows(user.conversation, "In the background: answered");
  assert.deepEqual(stage.recipients(), ["finance@example.com"]);
});

test("Stop ends a background task", async (t) => {
  stage.model.gate("auditor").hold();
  const user = await stage.watch(t, PROMPTS.audit);
  await becomes(() => user.tree(), ["intake: answered", "auditor: working"]);
  await user.press("Stop");
  await shows(user.conversation, "auditor was cancelled");
  await counts(button(user.page, "Stop"), 0);
});

test("a thread that begins to wait shows in the list, the sidebar and the page's title", async (t) => {
  const user = await stage.open(t);
  await user.goTo("/threads");
  await shows(user.title, "Threads");
  assert.doesNotMatch(await user.page.title(), /^\(/);

  await stage.begin(PROMPTS.timer);
  const id = await stage.begin(PROMPTS.twoMails);
  await shows(user.main.getByRole("row", { name: id }), "Waiting");
  await user.sidebar.getByRole("link", { name: `Waiting ${PROMPTS.twoMails}` }).waitFor();
  await link(user.sidebar, "Inbox 2").click();
  await becomes(async () => (await user.page.title()).startsWith("(2) "), true);

  await user.press("Approve", user.card("Dear Ann"));
  await link(user.sidebar, "Inbox 1").waitFor();
  await stage.api("POST", id, "/cancel", {});
  await link(user.sidebar, "Inbox").waitFor();
  await becomes(async () => (await user.page.title()).startsWith("("), false);
});

test("a run with a kill, a handoff and decisions looks the same live as after a reload", async (t) => {
  const payments = stage.model.gate("payments").hold();
  const user = await stage.open(t);
  await user.say(PROMPTS.doubleCharge);
  await payments.reached();
  await user.press("Kill payments");
  await payments.reached(2);
  await shows(user.conversation, "payments was restarted by its supervisor");
  await user.row("payments").getByTitle("1 restart").waitFor();
  payments.open();

  await shows(user.conversation, "intake handed off to billing");
  await user.press("Approve", user.card("shop_refund"));
  await user.press("Reject", user.card("shop_send_mail"));
  await user.press("Reject call");
  await user.reaches("Answered");
  await shows(user.main, "Owner billing");
  const live = await user.snapshot();

  await user.page.reload();
  await eventually(async () => assert.equal(await user.snapshot(), live));
  assert.deepEqual(stage.effects().map(({ tool }) => tool), ["refund"]);
});
