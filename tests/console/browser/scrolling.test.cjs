// The conversation follows only new text, and only while its reader is at the end.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { PHONE, becomes, button, counts, eventually, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

function scrollTop(user) {
  return user.conversation.evaluate((region) => region.scrollTop);
}

function isAtEnd(user) {
  return user.conversation.evaluate(({ scrollHeight, scrollTop: top, clientHeight }) => {
    return top > 0 && scrollHeight - top - clientHeight < 2;
  });
}

/** Makes a gesture, and gives the place at which the conversation comes to rest. */
async function scrollUp(user, gesture) {
  const before = await scrollTop(user);
  await user.conversation.evaluate((region) => {
    window.rested = new Promise((resolve) => region.addEventListener("scrollend", resolve, { once: true }));
  });
  await gesture();
  await eventually(async () => assert((await scrollTop(user)) < before, "the conversation has not moved up"));
  await user.page.evaluate(() => window.rested.then(() => {}));
  return scrollTop(user);
}

async function swipeSlowly({ page }) {
  const devtools = await page.context().newCDPSession(page);
  const touch = (type, touchPoints) => devtools.send("Input.dispatchTouchEvent", { type, touchPoints });
  await touch("touchStart", [{ x: 200, y: 300 }]);
  for (let y = 302; y <= 360; y += 2) await touch("touchMove", [{ x: 200, y }]);
  await touch("touchEnd", []);
}

async function openHalfWritten(t, options) {
  const long = stage.model.gate("long").hold();
  const user = await stage.watchFromStart(t, PROMPTS.long, options);
  await shows(user.conversation, /Rule 60\..*count it\./);
  await becomes(() => isAtEnd(user), true);
  const finish = async () => {
    long.open();
    await user.reaches("Answered");
  };
  return { user, finish };
}

test("it follows new text, and once that has ended the arrow keys scroll up for good", async (t) => {
  const { user, finish } = await openHalfWritten(t);
  await finish();
  await becomes(() => isAtEnd(user), true);

  const place = await scrollUp(user, () => user.conversation.press("ArrowUp"));
  await user.page.waitForResponse("**/v1/waits");
  assert.equal(await scrollTop(user), place);
});

test("a reader who has scrolled up keeps their place as text comes, and Latest leads to the end", async (t) => {
  const { user, finish } = await openHalfWritten(t);
  const place = await scrollUp(user, () => user.conversation.press("ArrowUp"));
  await finish();
  assert.equal(await scrollTop(user), place);

  await user.press("Latest");
  await becomes(() => isAtEnd(user), true);
  await counts(button(user.page, "Latest"), 0);
});

test("a slow swipe scrolls up, and new text does not undo it", async (t) => {
  const { user, finish } = await openHalfWritten(t, { device: PHONE });
  await scrollUp(user, () => swipeSlowly(user));
  await finish();
  assert.equal(await isAtEnd(user), false);
});

test("sending a message shows it, wherever the reader was", async (t) => {
  const { user, finish } = await openHalfWritten(t);
  await finish();
  await scrollUp(user, () => user.conversation.press("Home"));
  await user.say(PROMPTS.question);
  await counts(user.cards, 1);
  await becomes(() => isAtEnd(user), true);
});
