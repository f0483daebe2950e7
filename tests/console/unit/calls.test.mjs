// Calls, subagents, workflows' steps, tasks and waits.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { agentState, callState, threadState } from "../../../src/server/console/state/status.js";
import { OUTAGE, Story, USAGE, outline } from "./story.mjs";

const stateOfCall = (story, call) => callState(story.thread.calls.get(call), "working");
const phaseOf = (actor) => actor.state.phases.at(-1).kind;

describe("calls", () => {
  test("a reply lists its calls, and each gets its own result", () => {
    const story = new Story();
    const lead = story.begin();
    const calls = lead.reply("Looking.", "search", "fetch", "count");
    lead.result(calls[1], "No such page.", true).result(calls[0], "Three hits.");
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: Looking. [search] [fetch] [count]"]);
    assert.deepEqual(calls.map((call) => stateOfCall(story, call)), ["done", "failed", "working"]);
    assert.equal(story.thread.calls.get(calls[0]).result.text, "Three hits.");
  });

  test("progress lasts until the result", () => {
    const story = new Story();
    const lead = story.begin();
    const call = lead.call("import");
    lead.transient({ type: "progress", call, message: "page 2", done: 2, total: 4 });
    assert.equal(story.thread.calls.get(call).progress.done, 2);
    lead.result(call);
    assert.equal(story.thread.calls.get(call).progress, undefined);
  });
});

describe("subagents", () => {
  test("a subagent's conversation is private, and hangs on its call", () => {
    const story = new Story();
    const lead = story.begin();
    const helper = lead.ask("helper").answer("Found.");
    lead.result(helper.id, "Found.").answer("Here.");
    const { agents, calls } = story.thread;
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: [ask_helper]", "lead: Here."]);
    assert.deepEqual(outline(helper.state), ["helper: Found."]);
    assert.equal(calls.get(helper.id).agent, agents.get(helper.id));
  });

  test("the end of a call ends all below it, though no event of theirs says so", () => {
    const story = new Story();
    const lead = story.begin();
    const helper = lead.ask("helper");
    const clerk = helper.ask("clerk");
    clerk.requestApproval(clerk.call("refund")).finish("waiting");
    lead.result(helper.id, "Interrupted.", true);
    assert.deepEqual([helper.state.status, clerk.state.status], ["cancelled", "cancelled"]);
    assert.equal(story.thread.waits.size, 0);
  });

  function askAgain(story) {
    const lead = story.begin();
    const helper = lead.ask("helper").finish("failed", OUTAGE);
    lead.result(helper.id, OUTAGE.error, true).emit({ type: "model_replied", usage: USAGE, aside: true });
    return { lead, helper: helper.start() };
  }

  test("a failed subagent that is asked again serves the same call", () => {
    const story = new Story();
    const { lead, helper } = askAgain(story);
    assert.equal(stateOfCall(story, helper.id), "working");
    assert.equal(helper.state.call.result, undefined);
    lead.result(helper.answer("Found.").id, "Found.");
    assert.equal(helper.state.call.result.text, "Found.");
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: [ask_helper]"]);
  });

  test("the caller of a subagent that is asked again is calling, not thinking", () => {
    assert.equal(phaseOf(askAgain(new Story()).lead), "calling");
  });
});

describe("workflows", () => {
  test("asks and calls in a row are listed together", () => {
    const story = new Story();
    const flow = story.begin("flow");
    flow.askAsStep("writer").answer("A draft.");
    flow.result(flow.callAsStep("publish")).emit({ type: "text", text: "Published." }).finish();
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "flow: [writer] [publish]", "flow: Published."]);
  });

  test("an ask ends with its subagent", () => {
    const flow = new Story().begin("flow");
    const writer = flow.askAsStep("writer");
    assert.equal(phaseOf(flow), "calling");
    writer.answer("A draft.");
    assert.equal(flow.state.openCalls.size, 0);
  });

  test("the ask that loses a race is cancelled, and one that has answered stays so", () => {
    const flow = new Story().begin("flow");
    const asks = [flow.askAsStep("quick").answer("First."), flow.askAsStep("slow")];
    for (const { id } of asks) flow.emit({ type: "step_abandoned", call: id });
    assert.deepEqual(asks.map((ask) => ask.state.status), ["answered", "cancelled"]);
  });

  test("the wait that loses a race is dropped", () => {
    const story = new Story();
    const flow = story.begin("flow");
    const sleep = flow.step();
    flow.wait(sleep, "timer");
    flow.endWait(flow.wait(flow.step(), "signal", { name: "alert" })).emit({ type: "step_abandoned", call: sleep });
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "decision: wait_ended", "decision: dropped"]);
    assert.equal(story.thread.waits.size, 0);
  });

  test("a workflow whose call races a timer is at work", () => {
    const story = new Story();
    const flow = story.begin("flow");
    flow.callAsStep("build");
    flow.wait(flow.step(), "timer");
    assert.equal(threadState(story.thread, "working"), "working");
  });

  test("the progress of a remote agent is shown on the call that it serves", () => {
    const remote = new Story().begin().ask("remote");
    remote.transient({ type: "progress", call: remote.id, message: "Translating" });
    assert.equal(remote.state.call.progress.message, "Translating");
  });
});

describe("background tasks", () => {
  test("a task outlives the agent that started it, and its end is told in the conversation", () => {
    const story = new Story();
    const lead = story.begin();
    const auditor = lead.startTask("auditor");
    lead.answer("It has begun.");
    assert.equal(auditor.state.isTask, true);
    assert.equal(auditor.state.status, "working");
    auditor.finish("failed", OUTAGE);
    assert.equal(outline(story.thread).at(-1), "notice: agent_finished");
  });

  test("a task's subagent is no task", () => {
    assert.equal(new Story().begin().startTask("auditor").ask("helper").state.isTask, false);
  });

  test("a run that reads a task's result shows that, and no prompt", () => {
    const story = new Story();
    const lead = story.owner("lead").start();
    lead.emit({ type: "message_read", from: "task-1", text: "All is well.", task: "a0-t1" });
    lead.emit({ type: "prompted", from: null, text: "[Go on.]", for_task: true });
    assert.deepEqual(outline(story.thread), ["task: All is well."]);
  });
});

describe("waits", () => {
  test("an agent waits once all of its calls do", () => {
    const lead = new Story().begin();
    const [mail, search] = lead.reply("", "mail", "search");
    assert.equal(agentState(lead.requestApproval(mail).state, "working"), "working");
    assert.equal(agentState(lead.result(search).state, "working"), "waiting");
  });

  test("an approval ends with its decision, and the call keeps the edit", () => {
    const story = new Story();
    const lead = story.begin();
    const call = lead.call("mail");
    lead.requestApproval(call).finish("waiting");
    assert.equal(stateOfCall(story, call), "waiting");
    lead.start().decide(call, { arguments: { to: "ben" } });
    assert.equal(stateOfCall(story, call), "working");
    assert.deepEqual(story.thread.calls.get(call).edited, { to: "ben" });
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "lead: [mail]", "decision: approval_decided"]);
  });

  const endings = { answered: "question", rejected: "question", due: "timer", woken: "signal" };
  for (const [end, kind] of Object.entries(endings)) {
    test(`a ${kind} can end as ${end}`, () => {
      const story = new Story();
      const lead = story.begin();
      const id = lead.wait(lead.call("wait"), kind);
      assert.deepEqual([...story.thread.waits.keys()], [id]);
      lead.finish("waiting").start().endWait(id, end);
      assert.equal(story.thread.waits.size, 0);
      assert.equal(story.thread.items.at(-1).event.end, end);
    });
  }

  test("a wait whose call ends first is dropped, once", () => {
    const story = new Story();
    const lead = story.begin();
    const call = lead.call("mail");
    lead.requestApproval(call).finish("waiting").result(call, "Not run.", true).finish("cancelled");
    assert.deepEqual(outline(story.thread).slice(2), ["decision: dropped", "notice: agent_finished"]);
  });

  test("a wait that is opened again is pending once", () => {
    const lead = new Story().begin();
    const call = lead.call("mail");
    assert.equal(lead.requestApproval(call).requestApproval(call).state.waits.size, 1);
  });

  test("a decision on a subagent's call is told in the thread's conversation", () => {
    const story = new Story();
    const clerk = story.begin().ask("clerk");
    const call = clerk.call("refund");
    clerk.requestApproval(call).decide(call, { approved: false, reason: "Too much." });
    assert.equal(story.thread.items.at(-1).event.reason, "Too much.");
  });
});
