// The team's page, and choosing whom to ask.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const AGENTS = ["auditor", "billing", "intake", "orders", "payments", "policy", "reviewer"];

function overlap(one, other) {
  return one.left < other.right && other.left < one.right && one.top < other.bottom && other.top < one.bottom;
}

test("the picture has a card for each agent and an arrow for each link, and no card covers another", async (t) => {
  const user = await stage.open(t);
  await link(user.sidebar, "Team").click();
  const picture = user.page.getByRole("figure", { name: "Who asks whom" });
  await becomes(async () => (await picture.locator(".node b").allTextContents()).toSorted(), AGENTS);
  await counts(picture.locator('.edge[data-relation="asks"]'), 4);
  await counts(picture.locator('.edge[data-relation="starts"]'), 1);
  await counts(picture.locator('.edge[data-relation="handoff"][marker-start][marker-end]'), 1);

  const measure = (nodes) => nodes.map((node) => node.getBoundingClientRect().toJSON());
  const boxes = await picture.locator(".node").evaluateAll(measure);
  for (const box of boxes) assert.equal(boxes.filter((other) => overlap(box, other)).length, 1);

  await shows(user.main, "Asks orders, payments, policy, reviewer");
  await shows(user.main, "Hands off to billing");
  await shows(user.main, "operator's approval");
});

test("a new thread goes to the agent that was chosen", async (t) => {
  const user = await stage.open(t);
  await user.page.getByRole("combobox", { name: "Agent" }).selectOption("billing");
  await user.say(PROMPTS.hello);
  await user.reaches("Answered");
  assert.deepEqual(stage.model.requests.map(({ agent }) => agent), ["billing"]);
});
