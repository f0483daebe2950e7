// A run's tree, figures, histories, model calls and trace.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { startListener } = require("./listener.cjs");
const { becomes, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const collector = startListener();
const stage = setStage(async () => ({ OTEL_EXPORTER_OTLP_ENDPOINT: (await collector).url }));

function figure(user, name) {
  return user.run.getByRole("term").filter({ hasText: name }).locator("+ dd").textContent();
}

/** The blocks of "What was sent", as the mock model should have got them. */
function blocksOf({ messages }) {
  const describeCall = ({ function: call }) => `${call.name}(${call.arguments})`;
  return messages.flatMap(({ content, tool_calls: calls = [] }) => [content ?? [], calls.map(describeCall)].flat());
}

test("a subagent that is still thinking has a history, which grows", async (t) => {
  const payments = stage.model.gate("payments").hold();
  const user = await stage.watch(t, PROMPTS.doubleCharge);
  await link(user.rows, "payments").click();
  await shows(user.agent, "Which charges were made for order A-1042?");
  await shows(user.agent, "Working");

  payments.open();
  await shows(user.agent, "Both charges have settled.");
  await shows(user.agent, "Answered");
  await link(user.agent, "Model call 1").waitFor();
  await counts(user.agent.getByText("wireless headphones"), 0);
});

test("a past run keeps its tree, its tokens, its cost and its histories", async (t) => {
  const user = await stage.watch(t, PROMPTS.subagentApproval);
  await user.press("Approve");
  await user.reaches("Answered");
  const calls = await stage.api("GET", user.threadId(), "/model-calls");
  const sum = (field) => calls.reduce((total, { usage }) => total + usage[field], 0);
  const [input, output] = [sum("input_tokens"), sum("output_tokens")];
  await user.say(PROMPTS.hello);
  await becomes(() => user.tree(), ["intake: answered"]);

  await user.run.getByRole("combobox").selectOption(`Run 1: ${PROMPTS.subagentApproval}`);
  await becomes(() => user.tree(), ["intake: answered", "payments: answered"]);
  assert.equal(await figure(user, "calls"), "4");
  assert.equal(await figure(user, "Tokens"), `${Number(((input + output) / 1000).toPrecision(3))}K`);
  assert(Math.abs((await figure(user, "Cost")) - (input * 3 + output * 15) / 1e6) < 0.0001);

  await link(user.rows, "payments").click();
  await user.page.reload();
  await shows(user.agent, "The result of the reversal: Refunded €12.50");
});

test("each model call shows what the model has really got", async (t) => {
  const id = await stage.begin(PROMPTS.hello, { wait: true });
  await stage.server.ask(id, PROMPTS.doubleCharge);
  const user = await stage.open(t);

  for (const name of ["intake", "payments", "billing"]) {
    await user.openThread(id);
    await link(user.rows, name).click();
    const received = stage.model.requests.filter(({ agent, script }) => agent === name && script !== "hello");
    assert.notEqual(received.length, 0);
    for (const [index, { body }] of received.entries()) {
      await link(user.agent, `Model call ${index + 1}`).click();
      const sent = user.agent.getByRole("region", { name: "What was sent" });
      const blocks = sent.locator('.block:has(~ h3:text-is("Reply")) .plain');
      await becomes(() => blocks.allTextContents(), blocksOf(body));
      const tools = body.tools.map((tool) => tool.function.name);
      assert.deepEqual(await sent.locator("summary code").allTextContents(), tools);
    }
  }
});

test("a run links to the trace that the collector has got", async (t) => {
  const user = await stage.watch(t, PROMPTS.hello);
  const address = await link(user.run, "Trace in Jaeger").getAttribute("href");
  assert.match(address, /^http:\/\/127\.0\.0\.1:16686\/trace\/[\da-f]{32}$/);

  const { requests } = await collector;
  const traceId = Buffer.from(address.slice(-32), "hex");
  await becomes(() => requests.some(({ path, body }) => path === "/v1/traces" && body.includes(traceId)), true);
});
