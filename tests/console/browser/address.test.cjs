// The address and the screen agree.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

test("a pasted link shows its thread, and Approve and Send act on that one", async (t) => {
  const user = await stage.watch(t, PROMPTS.twoMails);
  const first = user.threadId();
  await counts(user.cards, 2);

  const second = await stage.begin(PROMPTS.subagentApproval);
  await user.goTo(second);
  await shows(user.title, PROMPTS.subagentApproval);
  await user.press("Approve");
  await user.reaches("Answered");
  await user.say("Thank you");
  await shows(user.conversation, "You said: “Thank you”");
  assert.deepEqual(stage.effects().map(({ tool }) => tool), ["refund"]);

  await user.openThread(first);
  await counts(user.cards, 2);
  await counts(user.conversation.getByText("Thank you"), 0);
});

test("Back and Forward move between the console's pages", async (t) => {
  const user = await stage.open(t);
  await user.say(PROMPTS.hello);
  await shows(user.title, PROMPTS.hello);
  await link(user.sidebar, "Team").click();
  await shows(user.title, "Team");

  await user.page.goBack();
  await shows(user.title, PROMPTS.hello);
  await user.page.goBack();
  await shows(user.title, "Start a thread");
  await user.page.goForward();
  await shows(user.conversation, "How can I help you today?");
});

test("an address that leads nowhere says so, and the console goes on", async (t) => {
  const user = await stage.open(t);
  await user.goTo("50%-off");
  await shows(user.main, "There is no thread “50%-off”");
  await user.page.reload();
  await shows(user.main, "There is no thread “50%-off”");
  await user.goTo("/nowhere");
  await shows(user.main, "There is no such page");

  await stage.begin(PROMPTS.hello, { id: "50%-off" });
  await user.goTo("50%-off");
  await shows(user.conversation, "How can I help you today?");
});

test("a thread whose id has signs and other scripts opens from its link", async (t) => {
  await stage.begin("An odd id", { id: "заказ/1?a=b#c %2F" });
  const user = await stage.open(t);
  await user.sidebar.getByRole("link", { name: "An odd id" }).click();
  await user.reaches("Answered");
  await user.say("And again");
  await shows(user.conversation, "You said: “And again”");
});

test("an address that changes just as the console is first drawn is followed", async (t) => {
  const changeAddressOnceDrawn = () => {
    const observer = new MutationObserver(() => {
      if (!document.querySelector("main")) return;
      observer.disconnect();
      history.pushState(null, "", "#/team");
      dispatchEvent(new HashChangeEvent("hashchange"));
    });
    observer.observe(document, { childList: true, subtree: true });
  };
  const user = await stage.open(t, { prepare: (page) => page.addInitScript(changeAddressOnceDrawn) });
  await shows(user.title, "Team");
});
