// Deciding calls, in a thread and in the inbox.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { button, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const MAIL = { to: "ann@example.com", subject: "Your parcel", body: "Dear Ann,\n\nIt is late." };
const TICKET = "12345678901234567891";

/** Begins a thread, and opens the page on which its cards are to be decided. */
async function openCards(t, place, prompt) {
  const user = await stage.watch(t, prompt);
  const id = user.threadId();
  if (place === "inbox") {
    await user.goTo("/inbox");
    await shows(user.title, "Inbox");
  }
  const finish = async () => {
    await counts(user.cards, 0);
    if (place === "inbox") await link(user.main, "Open the thread").click();
    await user.reaches("Answered");
    assert.equal(user.threadId(), id);
  };
  return { user, finish };
}

for (const place of ["thread", "inbox"]) {
  test(`in the ${place}, a double click approves one call, and the other is rejected with a reason`, async (t) => {
    const { user, finish } = await openCards(t, place, PROMPTS.twoMails);
    await counts(user.cards, 2);
    assert.match(await user.card("Dear Ann").innerText(), /Dear Ann,\n\nYour parcel is held up/);

    await user.press("Approve", user.card("Dear Ann"));
    await counts(user.cards, 1);
    // The worst case: the second click comes when the next card is under the pointer, and ready.
    await button(user.cards, "Approve").click({ trial: true });
    await button(user.cards, "Approve").hover();
    await user.page.mouse.down({ clickCount: 2 });
    await user.page.mouse.up({ clickCount: 2 });

    await user.press("Reject");
    await user.page.getByLabel("Reason").fill("Ben has his parcel");
    await user.press("Reject call");
    await finish();
    await shows(user.conversation, "approved the call shop_send_mail");
    await shows(user.conversation.getByRole("listitem"), /^Ben: .*Ben has his parcel/);
    assert.deepEqual(stage.recipients(), ["ann@example.com"]);
  });

  test(`in the ${place}, a call is made with its fields as edited, and a long number keeps its digits`, async (t) => {
    const json = JSON.stringify(MAIL).replace("}", `,"ticket":${TICKET}}`);
    const { user, finish } = await openCards(t, place, PROMPTS.mail(json));
    await shows(user.cards.getByRole("definition"), TICKET);
    await user.press("Edit");
    await user.cards.getByLabel("body").fill("Dear Ann,\n\nIt comes on “Monday”.");
    await user.press("Approve with changes");

    await finish();
    await shows(user.conversation, "edited and approved the call");
    const body = "Dear Ann,\n\nIt comes on “Monday”.";
    assert.deepEqual(stage.effects(), [{ tool: "send_mail", ...MAIL, body, ticket: TICKET }]);
  });

  test(`in the ${place}, a call is edited as JSON, and what is not JSON is not sent`, async (t) => {
    const { user, finish } = await openCards(t, place, PROMPTS.mail(JSON.stringify(MAIL)));
    await user.press("Edit");
    await user.cards.getByLabel("subject").fill("Sorry");
    await user.press("Edit as JSON");
    const editor = user.page.getByLabel("Arguments as JSON");
    const json = await editor.inputValue();

    await editor.fill(json.slice(0, -1));
    await user.press("Approve with changes");
    await shows(user.cards.getByRole("alert"), "is not valid JSON");
    assert.deepEqual(stage.effects(), []);

    await editor.fill(json.replace("}", `,"ticket":${TICKET}}`));
    await user.press("Approve with changes");
    await finish();
    assert.deepEqual(stage.effects(), [{ tool: "send_mail", ...MAIL, subject: "Sorry", ticket: TICKET }]);
  });
}

test("an Enter that is held down approves one call", async (t) => {
  const user = await stage.watch(t, PROMPTS.twoMails);
  const approve = button(user.card("Dear Ann"), "Approve");
  await counts(user.cards, 2);
  await approve.click({ trial: true });
  await approve.focus();
  await user.page.keyboard.down("Enter");
  await counts(user.cards, 1);
  await button(user.cards, "Approve").click({ trial: true });
  await user.page.keyboard.down("Enter");
  await user.page.keyboard.up("Enter");

  await user.press("Reject");
  await user.press("Reject call");
  await user.reaches("Answered");
  assert.deepEqual(stage.recipients(), ["ann@example.com"]);
});

for (const place of ["thread", "inbox"]) {
  test(`the answer to an OpenAI client can be read after its call is approved in the ${place}`, async (t) => {
    const messages = [{ role: "user", content: PROMPTS.subagentApproval }];
    await stage.server.api("POST", "/v1/chat/completions", { model: "intake", messages });
    const [{ thread }] = await stage.server.api("GET", "/v1/waits");
    const user = await stage.open(t);
    await user.goTo(place === "inbox" ? "/inbox" : `/threads/${thread}`);

    await user.press("Approve");
    await stage.reaches(thread, "idle");
    if (place === "inbox") await link(user.main, "Open the thread").click();
    await shows(user.conversation, /Payments has looked into it.*Refunded €12.50/);
    await user.page.reload();
    await shows(user.conversation, /Payments has looked into it.*Refunded €12.50/);
  });
}
