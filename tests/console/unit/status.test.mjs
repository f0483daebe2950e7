// Where a thread stands, and how a message can be sent to it.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { choicesFor } from "../../../src/server/console/state/delivery.js";
import {
  canResume,
  liveRuns,
  openWorkState,
  summarizeArguments,
  threadState,
} from "../../../src/server/console/state/status.js";
import { OUTAGE, Story, overview } from "./story.mjs";

describe("status", () => {
  test("open work is unknown without a connection, and interrupted without a process", () => {
    assert.equal(openWorkState(overview("running"), false), "unknown");
    assert.equal(openWorkState(overview("parked"), true), "interrupted");
    assert.equal(openWorkState(overview("running"), true), "working");
  });

  test("a thread is idle, works, waits, and then has its last run's status", () => {
    const story = new Story();
    const state = () => threadState(story.thread, "working");
    assert.equal(state(), "idle");
    const lead = story.begin();
    assert.equal(state(), "working");
    lead.requestApproval(lead.call("mail")).finish("waiting");
    assert.equal(state(), "waiting");
    lead.finish("cancelled");
    assert.equal(state(), "cancelled");
  });

  test("a task keeps its thread at work, and its run live", () => {
    const story = new Story();
    const lead = story.begin();
    lead.startTask("auditor");
    lead.answer("It has begun.");
    story.begin().answer("Hello.");
    assert.equal(threadState(story.thread, "working"), "working");
    assert.deepEqual(liveRuns(story.thread).map((run) => run.id), [lead.id]);
  });

  test("an interrupted run can be resumed, and of failed ones only those that a model failed", () => {
    const story = new Story();
    const lead = story.begin();
    assert.equal(canResume(story.thread, overview("running")), false);
    assert.equal(canResume(story.thread, overview("interrupted")), true);
    lead.finish("failed", OUTAGE);
    assert.equal(canResume(story.thread, overview("failed")), true);
    story.begin().finish("failed", { error: "It gave no answer.", error_info: { code: "agent" } });
    assert.equal(canResume(story.thread, overview("failed")), false);
  });

  test("arguments are summed up as a person left them", () => {
    assert.equal(summarizeArguments({ arguments: { query: "parcels" } }), "parcels");
    assert.equal(summarizeArguments({ arguments: { to: "ann" }, edited: { to: "ben", n: 2 } }), "to: ben, n: 2");
  });
});

describe("delivery", () => {
  /** The choices after `act` has played the owner of a new run. */
  function choicesAfter(status, act, { unread, isWorkflow = false } = {}) {
    const story = new Story();
    act(story.begin());
    return choicesFor(story.thread, overview(status, unread), isWorkflow);
  }
  const ways = ({ usual, other }) => [usual, other].map((delivery) => delivery?.ifBusy ?? delivery?.via);
  const awaitApproval = (fields) => (lead) => lead.requestApproval(lead.call("mail"), fields).finish("waiting");
  const awaitOwn = (kind, fields) => (lead) => {
    lead.wait(lead.call("wait"), kind, { choices: [], ...fields });
    lead.finish("waiting");
  };

  test("a thread at rest takes a prompt that cancels nothing", () => {
    assert.deepEqual(ways(choicesAfter("idle", (lead) => lead.answer("Done."))), ["defer", undefined]);
  });

  test("an owner at work is steered", () => {
    assert.deepEqual(ways(choicesAfter("running", (lead) => lead.call("search"))), ["steer", "defer"]);
  });

  test("a workflow at work is not steered, since it reads no message", () => {
    const choices = choicesAfter("running", (flow) => flow.askAsStep("writer"), { isWorkflow: true });
    assert.deepEqual(ways(choices), ["defer", undefined]);
  });

  test("a message answers the only question, unless that wants a typed answer", () => {
    assert.deepEqual(ways(choicesAfter("waiting", awaitOwn("question"))), ["answer", "defer"]);
    assert.deepEqual(ways(choicesAfter("waiting", awaitOwn("question", { schema: {} }))), ["defer", "replace"]);
  });

  test("a message does not answer a task's question", () => {
    const choices = choicesAfter("waiting", (lead) => {
      awaitOwn("question")(lead.startTask("auditor"));
      awaitApproval()(lead);
    });
    assert.deepEqual(ways(choices), ["defer", "replace"]);
  });

  test("a message wakes a model that sleeps, and no workflow", () => {
    assert.deepEqual(ways(choicesAfter("waiting", awaitOwn("timer"))), ["steer", "defer"]);
    const sleep = (flow) => {
      flow.wait(flow.step(), "timer");
      flow.finish("waiting");
    };
    assert.deepEqual(ways(choicesAfter("waiting", sleep, { isWorkflow: true })), ["defer", "replace"]);
  });

  test("the hint says what cancelling the run would drop", () => {
    const { hint } = choicesAfter("waiting", awaitApproval(), { unread: [{ is_prompt: true }, { is_prompt: true }] });
    assert.match(hint, /drops 1 pending approval and 2 queued messages/);
  });

  test("Enter replaces an interrupted run only if nothing is lost by that", () => {
    assert.deepEqual(ways(choicesAfter("interrupted", (lead) => lead.call("search"))), ["queue", undefined]);
    assert.equal(choicesAfter("parked", awaitApproval()).usual, undefined);
  });

  for (const status of ["waiting", "parked"]) {
    test(`a ${status} run that needs an operator's decision cannot be replaced`, () => {
      assert.equal(ways(choicesAfter(status, awaitApproval({ reserved: true }))).includes("replace"), false);
    });
  }
});
