// The timeline of a run, and the picture of a team.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { CARD_WIDTH, layOutTeam } from "../../../src/server/console/state/team-layout.js";
import { spansOf, timeScale, treeRows, workingTime } from "../../../src/server/console/state/timeline.js";
import { OUTAGE, Story } from "./story.mjs";

const DAY = 86_400_000;

describe("the timeline", () => {
  /** A second of thought, a wait for an approval, and a second for the call. */
  function waitingFor(milliseconds) {
    const story = new Story();
    const lead = story.begin();
    story.pass(1000);
    const call = lead.call("mail");
    lead.requestApproval(call).finish("waiting");
    story.pass(milliseconds);
    lead.start().decide(call);
    story.pass(1000);
    return lead.result(call).answer("Sent.").state;
  }

  test("the axis gives the real time at each place, across a shortened wait", () => {
    const scale = timeScale(waitingFor(DAY).run, 2 * DAY);
    for (const time of [0, 500, 1000, DAY / 2, DAY + 1500, DAY + 2000]) {
      assert.equal(Math.round(scale.timeAt(scale.place(time))), time);
    }
  });

  test("spans follow each other, and waits are no working time", () => {
    const lead = waitingFor(DAY);
    const spans = spansOf(lead, 2 * DAY).filter(({ from, to }) => to > from);
    assert.deepEqual(spans, [
      { kind: "thinking", from: 0, to: 1000 },
      { kind: "waiting", from: 1000, to: DAY + 1000 },
      { kind: "calling", from: DAY + 1000, to: DAY + 2000 },
    ]);
    assert.equal(workingTime(lead, 2 * DAY), 2000);
  });

  test("a day's wait is drawn shorter than a second's work", () => {
    const { place, worked, idle } = timeScale(waitingFor(DAY).run, 2 * DAY);
    assert.deepEqual([worked, idle, place(0), place(DAY + 2000)], [2000, DAY, 0, 1]);
    const wait = place(DAY + 1000) - place(1000);
    assert.ok(wait > 0 && wait < place(1000));
  });

  test("a short wait is drawn to scale", () => {
    assert.equal(timeScale(waitingFor(100).run, DAY).place(1000), 1000 / 2100);
  });

  test("a run that took no time has a scale", () => {
    assert.equal(timeScale(new Story().begin().answer("Done.").state.run, 0).place(0), 0);
  });

  test("a clock that goes back gives no span of negative length", () => {
    assert.ok(spansOf(waitingFor(-500), DAY).every(({ from, to }) => to >= from));
  });

  test("rows go from the top down, less what is collapsed or filtered out", () => {
    const lead = new Story().begin();
    const helper = lead.ask("helper");
    helper.ask("clerk").finish("failed", OUTAGE);
    lead.ask("writer");
    const rows = (collapsed, passes) =>
      treeRows(lead.state.run, new Set(collapsed), passes).map(({ agent, depth }) => `${depth} ${agent.name}`);

    assert.deepEqual(rows([]), ["0 lead", "1 helper", "2 clerk", "1 writer"]);
    assert.deepEqual(rows([helper.id]), ["0 lead", "1 helper", "1 writer"]);
    assert.deepEqual(rows([], (agent) => agent.status === "failed"), ["0 lead", "1 helper", "2 clerk"]);
    assert.deepEqual(rows([], () => false), []);
  });
});

describe("the team's picture", () => {
  const member = (tools, ...links) => ({
    tools: Array.from({ length: tools }, () => ({})),
    links: links.map(([relation, to]) => ({ relation, to })),
  });
  // Two owners that hand off to each other, a workflow, and a subagent that is asked at two depths.
  const team = [
    member(20, ["handoff", 1], ["asks", 2], ["asks", 3], ["starts", 5]),
    member(0, ["handoff", 0], ["asks", 4]),
    member(3),
    member(0, ["step", 4], ["step", 2]),
    member(7),
    member(1),
  ];
  const { cards, edges, width, height } = layOutTeam(team);

  test("no two cards overlap, and all lie within the picture", () => {
    for (const [index, one] of cards.entries()) {
      assert.ok(one.x >= 0 && one.y >= 0 && one.x + CARD_WIDTH <= width && one.y + one.height <= height);
      for (const other of cards.slice(index + 1)) {
        const isBeside = Math.abs(one.x - other.x) >= CARD_WIDTH;
        assert.ok(isBeside || one.y + one.height <= other.y || other.y + other.height <= one.y);
      }
    }
  });

  test("a subagent stands to the right of all that ask it, and a handoff moves nobody", () => {
    for (const card of cards) {
      for (const { to, relation } of card.member.links) {
        assert.ok(relation === "handoff" ? cards[to].x === card.x : cards[to].x > card.x + CARD_WIDTH);
      }
    }
  });

  test("each link is drawn, a handoff both ways as one arrow, and a workflow's steps are numbered", () => {
    const drawn = edges.map(({ relation, label, heads }) => `${label || relation}${heads[0] ? ", both ways" : ""}`);
    assert.deepEqual(drawn.toSorted(), ["asks", "asks", "asks", "handoff, both ways", "starts", "step 1", "step 2"]);
    for (const { path } of edges) assert.doesNotMatch(path, /NaN|undefined/);
  });

  test("an arrow that skips a column passes beside its cards, and repeated steps share an arrow", () => {
    const steps = (...targets) => targets.map((to) => ({ to, relation: "step" }));
    const layout = layOutTeam([steps(1, 2, 1), steps(2), []].map((links) => ({ links, tools: [] })));
    const [repeated, skipping] = layout.edges;
    const middle = layout.cards[1];
    const [, lane] = new RegExp(`,([\\d.]+) H${middle.x} `).exec(skipping.path);
    assert.ok(Number(lane) < middle.y || Number(lane) > middle.y + middle.height);
    assert.equal(repeated.label, "step 1, 3");
  });
});
