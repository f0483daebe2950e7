// What agents say, and what it costs.

import assert from "node:assert/strict";
import { test } from "node:test";

import { dropUnfinished } from "../../../src/server/console/state/fold.js";
import { NO_USAGE, addUsage } from "../../../src/server/console/state/usage.js";
import { OUTAGE, Story, USAGE, outline } from "./story.mjs";

test("a reply that comes whole follows its prompt", () => {
  const story = new Story();
  story.begin("lead", "Hello?").answer("Hello!");
  assert.deepEqual(outline(story.thread), ["prompt: Hello?", "lead: Hello!"]);
  assert.equal(story.thread.owner, "lead");
});

test("streamed pieces are a draft until their reply is committed", () => {
  const story = new Story();
  const lead = story.begin().transient({ type: "reasoning", text: "Hm." }).stream("Hel", "lo!");
  assert.deepEqual(lead.state.draft, { text: "Hello!", reasoning: "Hm.", retry: undefined });
  assert.deepEqual(outline(story.thread), ["prompt: Go."]);

  lead.reply("");
  assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: Hello!"]);
  assert.equal(lead.state.lastReply.reasoning, "Hm.");
  assert.equal(lead.state.draft.text, "");
});

test("agents that stream at once keep their texts apart", () => {
  const lead = new Story().begin();
  const [one, other] = lead.reply("", "ask_a", "ask_b").map((call) => lead.child("helper", call).start());
  one.stream("On");
  other.stream("Oth");
  one.stream("e");
  assert.deepEqual([one.state.draft.text, other.state.draft.text], ["One", "Oth"]);
});

test("a discard empties the draft and leaves no trace", () => {
  const story = new Story();
  const lead = story.begin().stream("Wro").transient({ type: "model_retry", error: "again", delay_ms: 0 });
  assert.deepEqual(lead.state.draft, { text: "", reasoning: "" });
  lead.stream("Right.").reply("");
  assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: Right."]);
});

test("a provider's retry is shown until text comes, and is counted on the reply", () => {
  const lead = new Story().begin().transient({ type: "model_retry", error: "Overloaded.", delay_ms: 500 });
  assert.deepEqual(lead.state.draft.retry, { error: "Overloaded.", at: 500 });
  assert.equal(lead.stream("Yes").state.draft.retry, undefined);
  assert.equal(lead.emit({ type: "model_replied", usage: USAGE, retries: 1 }).state.lastReply.retries, 1);
});

test("a new connection drops drafts and progress", () => {
  const story = new Story();
  const lead = story.begin();
  const helper = lead.ask("helper").stream("Half");
  lead.transient({ type: "progress", call: helper.id, message: "busy" });
  const { thread } = story;
  dropUnfinished(thread);
  assert.equal(thread.agents.get(helper.id).draft.text, "");
  assert.equal(thread.calls.get(helper.id).progress, undefined);
});

test("an answer of the wrong type is marked, and the next one is not", () => {
  const story = new Story();
  const lead = story.begin();
  lead.reply("seven");
  lead.emit({ type: "model_retry", error: "That is no number.", delay_ms: 0 }).answer("7");
  assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: seven", "notice: model_retry", "lead: 7"]);
  assert.deepEqual(story.thread.items.map((item) => item.isRejected), [undefined, true, undefined, false]);
});

test("an aside is paid for, and neither is a reply nor ends the draft", () => {
  const story = new Story();
  const lead = story.begin().stream("So").emit({ type: "model_replied", usage: USAGE, aside: true });
  assert.deepEqual(outline(story.thread), ["prompt: Go."]);
  assert.equal(lead.state.draft.text, "So");
  assert.deepEqual(lead.state.usage, USAGE);
});

for (const [what, status, fields] of [
  ["a cancel", "cancelled", {}],
  ["a failure", "failed", OUTAGE],
  ["the time limit", "stopped", { reason: { kind: "time", milliseconds: 1000 } }],
]) {
  test(`text that ${what} cuts off stays on the screen`, () => {
    const story = new Story();
    story.begin().stream("Half a").finish(status, fields);
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: Half a", "notice: agent_finished"]);
    assert.equal(story.thread.items[1].isCutOff, true);
  });
}

test("text that a guardrail stops is taken off the screen", () => {
  const story = new Story();
  story.begin().stream("The secret").finish("stopped", { reason: { kind: "guardrail", name: "secrets" }, text: "No." });
  assert.deepEqual(outline(story.thread), ["prompt: Go.", "notice: agent_finished"]);
});

test("earlier messages and steering are told from prompts", () => {
  const story = new Story();
  const lead = story.owner("lead").start();
  lead.emit({ type: "message_imported", role: "user", text: "Hi." });
  lead.emit({ type: "message_imported", role: "assistant", text: "Hello." });
  lead.emit({ type: "prompted", from: "kim", text: "Go." });
  lead.emit({ type: "message_read", from: "kim", text: "Hurry." });
  const expected = ["earlier_user: Hi.", "earlier_reply: Hello.", "prompt: Go.", "steering: Hurry."];
  assert.deepEqual(outline(story.thread), expected);
});

test("an agent's usage is its own, and a run's is that of its whole tree", () => {
  const story = new Story();
  const lead = story.begin();
  lead.result(lead.ask("helper").answer("Found.").id).answer("Here.");
  story.begin().answer("More.");
  assert.deepEqual(lead.state.usage, { model_calls: 2, input_tokens: 200, output_tokens: 20, cost: 0.5 });
  assert.deepEqual(lead.state.run.usage, { model_calls: 3, input_tokens: 300, output_tokens: 30, cost: 0.75 });
});

test("one call without a price makes a sum's cost a lower bound for good", () => {
  const unpriced = { model_calls: 1, input_tokens: 1, output_tokens: 1 };
  const sum = [USAGE, unpriced, USAGE].reduce(addUsage, NO_USAGE);
  assert.deepEqual(sum, { model_calls: 3, input_tokens: 201, output_tokens: 21, cost_at_least: 0.5 });
});
