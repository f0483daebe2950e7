// A run with a thousand subagents.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, button, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

test("a fan-out of 1,000 draws few rows, and both the failed one and the last can be reached", async (t) => {
  const reviewers = stage.model.gate("reviewers").hold();
  const user = await stage.watch(t, PROMPTS.fanOut(1000));
  await button(user.run, "All 1,001").waitFor();
  assert((await user.rows.count()) < 60);

  reviewers.open();
  await shows(user.conversation, "Reviewed 999 of 1000 tickets.");
  await shows(user.conversation, "Ticket 7 has content that the model cannot read");
  assert((await user.page.locator("body *").count()) < 3000);

  await user.press("Failed 1");
  await becomes(() => user.tree(), ["intake: answered", "reviewer: failed"]);
  await shows(user.row("reviewer"), "ticket 7.");

  await user.press("All 1,001");
  await user.row("intake").hover();
  await user.page.mouse.wheel(0, 100_000);
  await link(user.rows.and(user.page.locator('[aria-posinset="1001"]')), "reviewer").click();
  await shows(user.agent, /Ticket \d+ was handled well\./);
});
