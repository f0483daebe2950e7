// Addresses, and numbers and times in words.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { linkToThread, parseAddress, withQuery } from "../../../src/server/console/lib/address.js";
import {
  count,
  describeStop,
  excerpt,
  formatCost,
  formatDuration,
  formatRelative,
  formatUsage,
} from "../../../src/server/console/lib/format.js";

describe("addresses", () => {
  globalThis.location = { pathname: "/console/", search: "" };

  test("each page has one", () => {
    const pages = ["", "#/", "#/threads", "#/threads/", "#/threads/t", "#/inbox", "#/team", "#/nowhere"];
    const expected = ["new", "new", "threads", "threads", "thread", "inbox", "team", "unknown"];
    assert.deepEqual(pages.map((hash) => parseAddress(hash).page), expected);
  });

  test("a link leads back to its thread, whatever the id", () => {
    for (const thread of ["plain", "a/b", "what?", "50%-off", "%41", "x#y&z", "猫 and dog"]) {
      const { hash, pathname } = new URL(linkToThread(thread, { run: "a?b" }), "http://console.example");
      assert.equal(pathname, "/console/");
      assert.deepEqual(parseAddress(hash), { page: "thread", thread, query: { run: "a?b" } });
    }
  });

  test("an id may be typed as it is", () => {
    assert.equal(parseAddress("#50%-off").thread, "50%-off");
    assert.equal(parseAddress("#/threads/a/b").thread, "a/b");
  });

  test("empty values are left out of a query", () => {
    assert.equal(withQuery("/threads", { text: "", status: undefined }), "/threads");
    assert.equal(withQuery("/threads", { text: "a b", user: "" }), "/threads?text=a+b");
  });
});

describe("words", () => {
  test("a count has its noun in the right number", () => {
    assert.deepEqual([count(1, "call"), count(1200, "retry", "retries")], ["1 call", "1,200 retries"]);
  });

  test("a duration has at most two units", () => {
    const durations = [-5, 999, 1500, 60_000, 61_000, 3_725_000, 90_000_000];
    const expected = ["0 ms", "999 ms", "1.5 s", "1 min", "1 min 1 s", "1 h 2 min", "1 d 1 h"];
    assert.deepEqual(durations.map(formatDuration), expected);
  });

  test("a time is told from now", () => {
    const times = [0, -59_000, -300_000, 5000, 7_200_000];
    const expected = ["just now", "just now", "5 min ago", "in 5 s", "in 2 h"];
    assert.deepEqual(times.map((time) => formatRelative(time, 0)), expected);
  });

  test("a cost is exact, tiny, a lower bound or unknown", () => {
    const costs = [{ cost: 0 }, { cost: 1.5 }, { cost: 0.00001 }, { cost_at_least: 2 }, { cost_at_least: 0 }, {}];
    assert.deepEqual(costs.map(formatCost), ["0.0000", "1.5000", "< 0.0001", "≥ 2.0000", "", ""]);
  });

  test("usage leaves an unknown cost out", () => {
    const usage = { model_calls: 2, input_tokens: 12_000, output_tokens: 345 };
    assert.equal(formatUsage(usage), "2 model calls · 12.3K tokens");
  });

  test("an excerpt is one short line", () => {
    assert.equal(excerpt("  one\n\ttwo "), "one two");
    assert.equal(excerpt("x".repeat(1000)).length, 240);
  });

  test("a stop is told by its cause, or else by its kind", () => {
    assert.equal(describeStop({ kind: "time", milliseconds: 120_000 }), "the time limit of 2 min");
    assert.equal(describeStop({ kind: "future" }), "future");
  });
});
