// The console by keyboard alone.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, button, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

function hasFocus(target) {
  return target.evaluate((element) => element === document.activeElement);
}

async function tabTo(target) {
  for (let tabs = 0; !(await hasFocus(target)); tabs++) {
    assert(tabs < 100, `The Tab key does not reach ${target}`);
    await target.page().keyboard.press("Tab");
  }
}

async function activate(target) {
  await tabTo(target);
  await becomes(() => target.isEnabled(), true);
  await target.page().keyboard.press("Enter");
}

/** Types into a field that must get the focus by itself. */
async function enter(field, text) {
  await becomes(() => hasFocus(field), true);
  await field.page().keyboard.type(text);
  await field.page().keyboard.press("Enter");
}

test("the keyboard alone signs in, asks, kills, reads a history, decides and signs out", async (t) => {
  const payments = stage.model.gate("payments").hold();
  const user = await stage.open(t, { token: "" });
  const { page } = user;
  await enter(page.getByLabel("Token"), stage.server.token);
  await enter(user.box, PROMPTS.doubleCharge);

  await payments.reached();
  await activate(button(page, "Kill payments"));
  await shows(user.conversation, "payments was restarted");
  payments.open();
  await user.reaches("Waiting");

  await activate(link(user.rows, "policy"));
  await shows(user.agent, "A duplicate charge is refunded in full");
  await becomes(() => hasFocus(user.agent), true);
  await page.keyboard.press("Escape");
  await counts(user.agent, 0);

  await activate(button(user.card("shop_refund"), "Approve"));
  await counts(user.cards, 1);
  await activate(link(user.sidebar, "Inbox 1"));
  await shows(user.title, "Inbox");
  await activate(button(page, "Reject"));
  await button(page, "Reject call").waitFor();
  await enter(page.getByLabel("Reason"), "She was told by phone");
  await activate(link(page, "Open the thread"));
  await user.reaches("Answered");
  assert.deepEqual(stage.effects().map(({ tool }) => tool), ["refund"]);

  await activate(button(page, "Sign out"));
  await shows(user.title, "Sign in");
});

test("closing an agent's history gives the focus back to its row", async (t) => {
  const user = await stage.watch(t, PROMPTS.subagentApproval);
  await user.reaches("Waiting");
  await activate(link(user.rows, "payments"));
  await becomes(() => hasFocus(user.agent), true);
  await user.page.keyboard.press("Escape");
  await becomes(() => hasFocus(link(user.rows, "payments")), true);
});

test("the Enter that confirms a Japanese word sends nothing", async (t) => {
  const user = await stage.open(t);
  await user.box.fill("荷物");
  await user.box.dispatchEvent("keydown", { key: "Enter", isComposing: true });
  await enter(user.box, "はどこ");
  await shows(user.conversation, "You said: “荷物はどこ”");
  assert.deepEqual(stage.model.requests.map(({ prompt }) => prompt), ["荷物はどこ"]);
});
