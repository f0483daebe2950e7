// Talks to the team of front_ends.rs through AG-UI's official client. Arguments: its URL, its token.

const assert = require("node:assert/strict");
const { HttpAgent, buildResumeArray, randomUUID } = require("@ag-ui/client");

const [url, token] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${token}` };
const CLOCK = { name: "clock", description: "Tells the time.", parameters: { type: "object" } };

// The client mends or drops much that breaks the protocol, and only warns of it.
const warnings = [];
console.warn = console.error = (...words) => warnings.push(words);

/** The prompt that has the model make these calls. */
const calling = (...calls) => JSON.stringify(calls);
const ask = (agent, question) => [`ask_${agent}`, { question }];
const texts = (agent, role) => agent.messages.filter((it) => it.role === role && it.content).map((it) => it.content);
const calls = (agent) => agent.messages.flatMap((message) => message.toolCalls ?? []);

async function run(agent, parameters = {}, subscriber = {}) {
  const events = [];
  const onEvent = ({ event }) => void events.push(event);
  const { result } = await agent.runAgent(parameters, { onEvent, ...subscriber });
  assert.equal(events.at(-1).type, "RUN_FINISHED", JSON.stringify(events.at(-1)));
  return { result, outcome: events.at(-1).outcome, all: (type) => events.filter((event) => event.type === type) };
}

function say(agent, content, parameters, subscriber) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  return run(agent, parameters, subscriber);
}

function resume(agent, payload, parameters) {
  const [interrupt] = agent.pendingInterrupts;
  const entries = buildResumeArray(agent.pendingInterrupts, { [interrupt.id]: { status: "resolved", payload } });
  return run(agent, { ...parameters, resume: entries });
}

async function textAndReasoningAreStreamedAndTheThreadRemembers(agent) {
  const { all } = await say(agent, "One two three.");
  const deltas = all("TEXT_MESSAGE_CONTENT").map((event) => event.delta);
  assert.equal(deltas.join(""), "One two three.");
  assert.deepEqual(
    agent.messages.map(({ role, content }) => `${role}: ${content}`),
    ["user: One two three.", "reasoning: Hm.", "assistant: One two three."],
  );
  assert.equal((await say(agent, "Recall.")).result, "One two three. Recall.");
}

async function aFanOutShowsEachSubagentUnderItsCall(agent) {
  const answers = { python: "It raises.", rust: "It returns a Result.", go: "It returns two values." };
  const { result, all } = await say(agent, calling(...Object.entries(answers).map((pair) => ask(...pair))));

  assert.equal(result, Object.values(answers).join(" "));
  const started = all("SUBAGENT_STARTED");
  assert.deepEqual(started.map((event) => event.name).toSorted(), ["go", "python", "rust"]);
  for (const { name, subagentRunId, parentToolCallId } of started) {
    const isIts = (it) => it.subagentRunId === subagentRunId;
    const said = agent.messages.find((it) => isIts(it) && it.role === "assistant").content;
    const returned = agent.messages.find((it) => it.toolCallId === parentToolCallId).content;
    assert.deepEqual([said, returned, all("SUBAGENT_FINISHED").find(isIts).result], Array(3).fill(answers[name]));
    assert.equal(calls(agent).find((call) => call.id === parentToolCallId).function.name, `ask_${name}`);
  }
}

async function aSubagentThatIsKilledInMidTextLeavesNoHalfMessage(agent) {
  let killed;
  const onMessagesChanged = ({ messages }) => {
    if (!messages.some((message) => message.content === "Half a")) return;
    killed ??= fetch(`${url}/v1/threads/${agent.threadId}/kill`, {
      method: "POST",
      headers: { ...headers, "Content-Type": "application/json" },
      body: JSON.stringify({ agent: "rust" }),
    }).then((response) => assert(response.ok, `the kill got ${response.status}`));
  };
  const prompt = calling(ask("go", "Fine."), ask("rust", "Stall."));
  const { all } = await say(agent, prompt, {}, { onMessagesChanged });

  assert(killed, "the client never had half a message");
  await killed;
  assert.deepEqual(
    all("CUSTOM").map(({ name, value }) => [name, value.agent]),
    [["agent_restarted", "rust"]],
  );
  const replies = agent.messages.filter((it) => it.role === "assistant" && it.content);
  assert.deepEqual(replies.map(({ name, content }) => `${name}: ${content}`).toSorted(), [
    "go: Fine.",
    "lead: Fine. Stall.",
    "rust: Stall.",
  ]);
  assert.deepEqual(texts(agent, "reasoning"), ["Hm.", "Hm.", "Hm."]);
  assert.deepEqual(texts(agent, "tool").toSorted(), ["Fine.", "Stall."]);
  assert.deepEqual([texts(agent, "user"), calls(agent).length], [[prompt], 2]);
  assert.equal((await say(agent, "Next.")).result, "Next.");
}

async function anApprovalIsAnInterruptAndItsResumeRunsTheCall(agent) {
  const waiting = await say(agent, calling(ask("publisher", "Draft.")));
  const [{ reason, toolCallId }] = agent.pendingInterrupts;
  assert.deepEqual([reason, toolCallId], ["tool_call", calls(agent)[0].id]);
  assert.deepEqual([waiting.all("SUBAGENT_STARTED"), texts(agent, "tool")], [[], []]);

  const { result } = await resume(agent, { approved: true, editedArgs: { question: "Final." } });
  assert.match(result, /^\[A person changed the arguments.*\nFinal\.$/);
  assert.deepEqual([texts(agent, "tool"), texts(agent, "assistant")], [[result], ["Final.", result]]);
  assert.deepEqual([agent.pendingInterrupts, calls(agent).length], [[], 1]);
}

async function aRejectedCallDoesNotRunAndTheModelIsToldWhy(agent) {
  await say(agent, calling(ask("publisher", "Draft.")));
  const { result, all } = await resume(agent, { approved: false, reason: "Too early." });
  assert.match(result, /Too early\./);
  assert.deepEqual(all("SUBAGENT_STARTED"), []);
}

async function aQuestionIsAnInterruptWithItsChoices(agent) {
  await say(agent, calling(["ask_user", { question: "Which region?", choices: ["eu", "us"] }]));
  const [{ reason, message, responseSchema }] = agent.pendingInterrupts;
  assert.deepEqual([reason, message, responseSchema.enum], ["input_required", "Which region?", ["eu", "us"]]);
  assert.equal((await resume(agent, "eu")).result, "eu");
}

async function theFrontEndRunsItsOwnTool(agent) {
  const { outcome } = await say(agent, calling(["clock", { zone: "UTC" }]), { tools: [CLOCK] });
  const [call] = calls(agent);
  assert.deepEqual(call.function, { name: "clock", arguments: '{"zone":"UTC"}' });
  assert.deepEqual(outcome, { type: "success", pendingToolCallIds: [call.id] });

  agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: call.id, content: "Noon." });
  const { result } = await run(agent, { tools: [CLOCK] });
  assert.deepEqual([result, texts(agent, "tool"), calls(agent).length], ["Noon.", ["Noon."], 1]);
}

async function theFrontEndGetsItsCallAfterAnApprovalOfTheSameStep(agent) {
  await say(agent, calling(["clock", {}], ask("publisher", "Draft.")), { tools: [CLOCK] });
  const { outcome } = await resume(agent, { approved: true }, { tools: [CLOCK] });
  const { id } = calls(agent).find((call) => call.function.name === "clock");
  assert.deepEqual(outcome.pendingToolCallIds, [id]);

  agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: id, content: "Noon." });
  assert.equal((await run(agent, { tools: [CLOCK] })).result, "Noon. Draft.");
}

async function theStateOfAHandoffReachesTheClient(agent) {
  const { all } = await say(agent, calling(["transfer_to_editor", { title: "Errors", reason: "It is ready." }]));
  assert.deepEqual(agent.state, { title: "Errors" });
  assert.deepEqual(
    all("CUSTOM").map(({ name, value }) => [name, value.from, value.to]),
    [["handoff", "lead", "editor"]],
  );
  assert.equal(agent.messages.at(-1).name, "editor");
}

(async () => {
  // Node exits by itself if a run never settles and nothing else is left to do.
  process.exitCode = 1;
  let failures = 0;
  for (const test of [
    textAndReasoningAreStreamedAndTheThreadRemembers,
    aFanOutShowsEachSubagentUnderItsCall,
    aSubagentThatIsKilledInMidTextLeavesNoHalfMessage,
    anApprovalIsAnInterruptAndItsResumeRunsTheCall,
    aRejectedCallDoesNotRunAndTheModelIsToldWhy,
    aQuestionIsAnInterruptWithItsChoices,
    theFrontEndRunsItsOwnTool,
    theFrontEndGetsItsCallAfterAnApprovalOfTheSameStep,
    theStateOfAHandoffReachesTheClient,
  ]) {
    const agent = new HttpAgent({ url: `${url}/ag-ui`, headers });
    try {
      await test(agent);
      assert.deepEqual(warnings, []);
    } catch (error) {
      console.log(test.name, error, warnings.splice(0), agent.messages);
      failures += 1;
    }
  }
  process.exitCode = failures;
})();
