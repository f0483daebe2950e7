// Questions, signals, timers and schedules.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

/** Begins a thread, does `act` on its card in that place, and comes back to the thread. */
async function resolve(t, place, prompt, act) {
  const user = await stage.watch(t, prompt);
  if (place === "inbox") {
    await user.goTo("/inbox");
    await link(user.cards, prompt).waitFor();
  }
  await act(user);
  await counts(user.cards, 0);
  if (place === "inbox") await link(user.main, "Open the thread").click();
  await user.reaches("Answered");
  return user;
}

for (const place of ["thread", "inbox"]) {
  test(`in the ${place}, a question is answered with one of its choices`, async (t) => {
    const { conversation } = await resolve(t, place, PROMPTS.question, (user) => user.press("Exchange"));
    await shows(conversation, "answered the question");
    await shows(conversation, "Noted: Exchange.");
  });

  test(`in the ${place}, a question is answered in free text`, async (t) => {
    const { conversation } = await resolve(t, place, PROMPTS.openQuestion, async (user) => {
      await user.page.getByLabel("Your answer").fill("12 Elm Street");
      await user.press("Send answer");
    });
    await shows(conversation, "Your parcel will go to: 12 Elm Street");
  });

  test(`in the ${place}, a question is declined`, async (t) => {
    const { conversation } = await resolve(t, place, PROMPTS.question, (user) => user.press("Decline"));
    await shows(conversation, "declined the question");
  });

  test(`in the ${place}, a signal is sent by hand`, async (t) => {
    const { conversation } = await resolve(t, place, PROMPTS.signal, async (user) => {
      await user.cards.getByText("Send the signal by hand").click();
      await user.page.getByLabel("Its value").fill("at the door");
      await user.press("Send signal");
      await shows(user.cards.getByRole("alert"), "is not valid JSON");
      await user.page.getByLabel("Its value").fill('"at the door"');
      await user.press("Send signal");
    });
    await shows(conversation, /The courier reports: .*at the door/);
  });
}

test("the message box answers an open question, and says so first", async (t) => {
  const user = await stage.watch(t, PROMPTS.openQuestion);
  await shows(user.main, "Your message answers the question of intake.");
  await user.say("12 Elm Street", "Answer");
  await shows(user.conversation, "Your parcel will go to: 12 Elm Street");
});

test("an answer that is none of the choices is refused, and stays in the box", async (t) => {
  const user = await stage.watch(t, PROMPTS.question);
  await user.box.fill("A pony");
  await user.press("Answer");
  await shows(user.main.getByRole("alert"), "Store credit");
  assert.equal(await user.box.inputValue(), "A pony");

  await user.say("Refund", "Answer");
  await shows(user.conversation, "Noted: Refund.");
});

test("a timer is listed with its time, and a message wakes its agent", async (t) => {
  await stage.begin(PROMPTS.timer);
  const user = await stage.open(t);
  await link(user.sidebar, "Inbox").click();
  const timers = user.page.getByRole("region", { name: "Timers and signals" });
  await shows(timers, /Wakes in (\d+ min|1 h)/);
  await shows(user.main, "Nothing to decide");

  await link(timers, PROMPTS.timer).click();
  await shows(user.main, "A message wakes intake.");
  await user.say("Any news?");
  await shows(user.conversation, "A message ended the timer");
  await user.reaches("Answered");
});

test("a schedule is listed, paused, unpaused and run at once", async (t) => {
  const user = await stage.open(t);
  await link(user.sidebar, "Inbox").click();
  const schedules = user.page.getByRole("region", { name: "Schedules" });
  for (const text of ["digest", "0 9 * * MON-FRI", "Europe/Berlin", "Next in"]) await shows(schedules, text);

  await user.press("Pause");
  await shows(schedules, "Paused");
  assert.equal((await stage.server.api("GET", "/v1/schedules"))[0].paused, true);
  await user.press("Unpause");
  await shows(schedules, "Next in");

  await user.press("Run now");
  await link(schedules, "Last run").click();
  await shows(user.conversation, "412 tickets");
});
