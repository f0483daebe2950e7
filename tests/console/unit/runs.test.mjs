// Handoffs, restarts, interruptions and the ends of runs.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { agentState, canResume } from "../../../src/server/console/state/status.js";
import { workingTime } from "../../../src/server/console/state/timeline.js";
import { OUTAGE, Story, outline, overview } from "./story.mjs";

const HOUR = 3_600_000;

test("a handoff ends one owner and begins another in the same run", () => {
  const story = new Story();
  const lead = story.begin();
  lead.handOff("billing").start().answer("Refunded.");
  assert.equal(story.thread.owner, "billing");
  assert.deepEqual(lead.state.run.owners.map((owner) => owner.status), ["handed_off", "answered"]);
  assert.deepEqual(outline(story.thread).slice(2), ["notice: handoff", "billing: Refunded."]);
});

test("a transfer between runs changes the owner and revives nobody", () => {
  const story = new Story();
  const lead = story.begin().answer("Done.");
  story.record([{ ...lead.source, type: "owner_replaced", agent: "billing", previous: "lead" }]);
  assert.equal(story.thread.owner, "billing");
  assert.deepEqual([lead.state.name, lead.state.status], ["lead", "answered"]);
});

test("a queued prompt that is cancelled is a notice, and no run", () => {
  const story = new Story();
  story.begin();
  story.owner("lead").finish("cancelled");
  assert.equal(story.thread.runs.size, 1);
  assert.equal(story.thread.items.at(-1).agent, undefined);
});

test("a failed run that is resumed is at work again, and was not interrupted", () => {
  const story = new Story();
  const lead = story.begin().finish("failed", OUTAGE).start();
  assert.deepEqual([lead.state.status, lead.state.ending], ["working", undefined]);
  assert.deepEqual(outline(story.thread), ["prompt: Go.", "notice: agent_finished"]);
});

describe("restarts", () => {
  test("an agent is restarting until it has started again", () => {
    const story = new Story();
    const lead = story.begin().emit({ type: "agent_restarted", cause: "killed" });
    assert.equal(agentState(lead.state, "working"), "restarting");
    assert.equal(agentState(lead.start().state, "working"), "working");
    assert.deepEqual(outline(story.thread), ["prompt: Go.", "notice: agent_restarted"]);
  });

  test("a restart discards the drafts of subagents, and not those of tasks", () => {
    const lead = new Story().begin();
    const below = [lead.startTask("auditor").stream("Kept"), lead.ask("helper").stream("Lost")];
    lead.emit({ type: "agent_restarted", cause: "killed" });
    assert.deepEqual(below.map((actor) => actor.state.draft.text), ["Kept", ""]);
  });
});

describe("interruptions", () => {
  test("an owner that starts while it is at work was interrupted, with its subagents", () => {
    const story = new Story();
    const lead = story.begin();
    const helper = lead.ask("helper");
    story.pass(HOUR);
    lead.start();
    helper.start();
    assert.deepEqual(outline(story.thread).slice(2), ["notice: agent_started"]);
    assert.deepEqual([lead, helper].map((actor) => workingTime(actor.state, story.now)), [0, 0]);
  });

  test("downtime is no work for a task that is taken up after the owner", () => {
    const story = new Story();
    const lead = story.begin();
    const auditor = lead.startTask("auditor");
    story.pass(HOUR);
    lead.start();
    assert.equal(workingTime(auditor.start().state, story.now), 0);
  });

  test("downtime is no work for an owner that has left the team meanwhile", () => {
    const story = new Story();
    const lead = story.begin();
    story.pass(HOUR);
    lead.emit({ type: "owner_replaced", previous: "former" }).start();
    assert.equal(workingTime(lead.state, story.now), 0);
  });
});

describe("threads of 0.1.0, whose agents start only with their turns", () => {
  test("an owner after a handoff begins with its first reply", () => {
    const story = new Story();
    story.begin().handOff("closer").answer("Closed.");
    assert.equal(outline(story.thread).at(-1), "closer: Closed.");
  });

  test("an owner that fails right after a handoff is no queued prompt", () => {
    const story = new Story();
    const closer = story.begin().handOff("closer").finish("failed", OUTAGE);
    assert.equal(closer.state?.status, "failed");
    assert.equal(canResume(story.thread, overview("idle")), true);
  });

  test("a subagent whose first commit came before its caller's is no owner", () => {
    const story = new Story();
    const lead = story.begin();
    const flow = lead.child("flow", lead.call("ask_flow"));
    flow.askAsStep("writer").answer("A draft.");
    flow.start().emit({ type: "text", text: "A draft." }).finish();
    assert.equal(story.thread.owner, "lead");
    assert.deepEqual(lead.state.run.owners.map((owner) => owner.name), ["lead"]);
  });
});
