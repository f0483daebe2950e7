// A reader who watches a thread ends up with the same state as one who reads it afterwards.

import assert from "node:assert/strict";
import { test } from "node:test";

import { dropUnfinished, emptyThread, fold } from "../../../src/server/console/state/fold.js";
import { OUTAGE, Story, USAGE, foldAll } from "./story.mjs";

const SEEDS = 300;
const WORDS = ["The ", "parcel ", "is ", "late. ", "猫 "];

class Dice {
  #state;

  constructor(seed) {
    this.#state = Math.imul(seed, 0x9e3779b9);
  }

  below(limit) {
    this.#state = (Math.imul(this.#state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.#state / 2 ** 32) * limit);
  }

  oneIn(times) {
    return this.below(times) === 0;
  }
}

/** Plays agents as generators, which yield wherever another agent's events may come in between. */
class Play {
  story = new Story();
  #dice;
  #tasks = [];

  constructor(dice) {
    this.#dice = dice;
    for (let runs = 1 + dice.below(3); runs > 0; runs -= 1) {
      const lead = this.story.begin();
      const run = this.#turn(dice.oneIn(4) ? lead.handOff("billing").start() : lead);
      while (!run.next().done) {
        this.story.pass(dice.below(50));
        for (const task of this.#tasks) task.next();
      }
    }
  }

  *#turn(actor) {
    const dice = this.#dice;
    if (dice.oneIn(5)) return yield* this.#workflow(actor);
    for (let steps = dice.below(3); steps > 0; steps -= 1) {
      yield* this.#mishap(actor);
      const calls = actor.reply(yield* this.#write(actor), ...["one", "two"].slice(dice.below(2)));
      yield* this.#together(calls.map((call) => this.#serve(actor, call)));
    }
    if (!actor.source.parent && dice.oneIn(4)) this.#tasks.push(this.#turn(actor.startTask("auditor")));
    const text = yield* this.#write(actor);
    if (dice.oneIn(6)) return actor.finish("cancelled");
    if (!dice.oneIn(6)) return actor.answer(text);
    actor.finish("failed", OUTAGE);
    if (actor.source.parent) return actor;
    return yield* this.#turn(actor.start());
  }

  *#workflow(flow) {
    flow.transient({ type: "progress", call: flow.id, message: "Starting" });
    yield* this.#serve(flow, flow.callAsStep("build"), false);
    const loser = flow.askAsStep("slow");
    yield* this.#write(loser);
    flow.endWait(flow.wait(flow.step(), "timer"), "due").emit({ type: "step_abandoned", call: loser.id });
    loser.finish("cancelled");
    return flow.emit({ type: "text", text: "Built." }).finish();
  }

  *#serve(actor, call, mayAsk = actor.source.path.length < 3) {
    if (this.#dice.oneIn(3)) {
      actor.requestApproval(call);
      yield;
      actor.decide(call);
    }
    if (mayAsk && this.#dice.oneIn(2)) yield* this.#turn(actor.child("helper", call).start());
    else actor.transient({ type: "progress", call, message: "Busy" });
    yield;
    actor.result(call);
  }

  /** A reply that comes to nothing, or none. */
  *#mishap(actor) {
    if (!this.#dice.oneIn(2)) return;
    const text = yield* this.#write(actor);
    const mishaps = [
      () => actor.transient({ type: "model_retry", error: "Overloaded.", delay_ms: 100 }),
      () => actor.emit({ type: "agent_restarted", cause: "killed" }).start(),
      () => actor.start(),
      () => {
        actor.reply(text);
        actor.emit({ type: "model_retry", error: "That is no number.", delay_ms: 0 });
      },
    ];
    mishaps[this.#dice.below(mishaps.length)]();
  }

  /** Gives a reply's text, of which the end may not have been streamed. */
  *#write(actor) {
    let text = "";
    if (this.#dice.oneIn(3)) actor.transient({ type: "reasoning", text: "Hm." });
    for (let pieces = this.#dice.below(4); pieces > 0; pieces -= 1) {
      const word = WORDS[this.#dice.below(WORDS.length)];
      text += word;
      actor.transient({ type: "text", text: word, soFar: text });
      yield;
    }
    if (this.#dice.oneIn(6)) actor.emit({ type: "model_replied", usage: USAGE, aside: true });
    return this.#dice.oneIn(3) ? `${text}Goodbye.` : text;
  }

  *#together(players) {
    while (players.length > 0) {
      const index = this.#dice.below(players.length);
      if (players[index].next().done) players.splice(index, 1);
      yield;
    }
  }
}

/** Folds events as src/runtime/events/replies.rs passes them on. */
class LiveReader {
  thread = emptyThread();
  /** The text that was sent of each unfinished reply. */
  #sent = new Map();
  /** After a reconnection, the agents of which the reader is known to have nothing from before. */
  #ruledOut;
  /** A numbered text that was left out, until a later event moves the reader's place past it. */
  #leftOut;

  reconnect() {
    dropUnfinished(this.thread);
    this.#sent.clear();
    this.#ruledOut = new Set();
    if (this.#leftOut) this.take(this.#leftOut);
  }

  take(event) {
    this.#leftOut = undefined;
    const isNumbered = event.index !== undefined;
    if (event.type === "text") return this.#takeText(event, isNumbered);
    const isTextless = event.type === "model_replied" && event.index === 0 && !event.aside;
    const isCalledAgain = event.type === "agent_started" && this.#sent.has(event.invocation);
    if (isTextless || isCalledAgain) this.#startOver(event);
    else if (["model_retry", "agent_restarted", "agent_finished"].includes(event.type)) this.#settle(event);
    return fold(this.thread, event);
  }

  #takeText(event, isNumbered) {
    const whole = isNumbered ? event.text : event.soFar;
    const sent = this.#sent.get(event.invocation);
    const isNewReply = !isNumbered && event.text === whole;
    if (sent === undefined || isNewReply || !whole.startsWith(sent)) {
      this.#startOver(event);
      fold(this.thread, { ...event, text: whole });
    } else {
      fold(this.thread, { ...event, index: undefined, text: whole.slice(sent.length) });
      if (isNumbered) this.#leftOut = event;
    }
    if (isNumbered) this.#settle(event);
    else this.#sent.set(event.invocation, whole);
  }

  #startOver(event) {
    if (this.#settle(event)) fold(this.thread, { ...event, index: undefined, type: "model_retry", delay_ms: 0 });
  }

  /** Says whether the reader may have had unfinished text of the event's agent. */
  #settle({ invocation }) {
    const wasUnknown = this.#ruledOut?.has(invocation) === false;
    this.#ruledOut?.add(invocation);
    return this.#sent.delete(invocation) || wasUnknown;
  }
}

/** The state as plain data, less all that is transient. `lastReply` may be one that was cut off. */
function lasting(thread) {
  const transient = new Set(["draft", "progress", "reasoning", "lastReply"]);
  const seen = new Map();
  const json = JSON.stringify(thread, (key, value) => {
    if (transient.has(key)) return undefined;
    if (typeof value !== "object" || value === null) return value;
    if (seen.has(value)) return seen.get(value);
    seen.set(value, `object ${seen.size}`);
    if (value instanceof Map || value instanceof Set) return [...value.values()];
    return key === "items" ? value.filter((item) => !item.isCutOff) : value;
  });
  return JSON.parse(json);
}

test("streamed pieces, missed pieces and reconnections change nothing that lasts", () => {
  for (let seed = 1; seed <= SEEDS; seed += 1) {
    const dice = new Dice(seed);
    const { events } = new Play(dice).story;
    const reader = new LiveReader();
    for (const event of events) {
      if (dice.oneIn(12)) reader.reconnect();
      const isMissed = event.index === undefined && dice.oneIn(8);
      if (!isMissed) reader.take(event);
    }
    const replayed = foldAll(events.filter((event) => event.index !== undefined));
    assert.deepEqual(lasting(reader.thread), lasting(replayed), `with the seed ${seed}`);
  }
});
