// What a person has prepared is neither lost nor sent twice.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();
const PDF = { name: "invoice.pdf", base64: Buffer.from("%PDF-1.4").toString("base64") };

/** Drops a file on the thread's title, which is far from the message box. */
async function drop(user, file) {
  const transfer = ({ name, type, text }) => {
    const data = new DataTransfer();
    data.items.add(new File([text], name, { type }));
    return data;
  };
  await user.title.dispatchEvent("drop", { dataTransfer: await user.page.evaluateHandle(transfer, file) });
}

test("a steering message whose receipt is lost can be sent again, and is read once", async (t) => {
  const gate = stage.model.gate("payments");
  gate.hold();
  const user = await stage.watch(t, PROMPTS.doubleCharge);
  await gate.reached(1);
  await user.page.route("**/steer", (route) => route.fetch().then(() => route.abort()), { times: 1 });

  await user.box.fill("Please hurry.");
  await user.press("Steer");
  await shows(user.main, "may or may not have been done");
  await user.press("Steer");
  await becomes(() => user.box.inputValue(), "");
  gate.open();

  await user.reaches("Waiting");
  const events = await stage.api("GET", user.threadId(), "/events");
  assert.equal(events.filter(({ type }) => type === "message_read").length, 1);
});

test("an edit of an approval outlasts a look at the timeline, and a rejected call is no failure", async (t) => {
  const user = await stage.watch(t, PROMPTS.twoMails);
  await user.press("Edit", user.card("Dear Ann"));
  await user.page.getByLabel("subject").fill("Sorry");
  await link(user.page, "Timeline").click();
  await user.conversation.waitFor({ state: "hidden" });
  await user.page.goBack();

  await user.press("Approve with changes");
  await shows(user.conversation.locator(".outcome"), /^Sent to ann/);
  await user.press("Reject", user.card("Dear Ben"));
  await user.press("Reject call");
  await shows(user.conversation.locator(".outcome"), /^Rejected$/);
  assert.deepEqual(stage.effects().map(({ subject }) => subject), ["Sorry"]);
});

test("a file can be dropped anywhere, and one that cannot be sent is refused by its name", async (t) => {
  const user = await stage.watch(t, PROMPTS.hello);
  await user.reaches("Answered");

  await drop(user, { name: "notes.txt", type: "text/plain", text: "Hello" });
  await shows(user.main, "The file notes.txt is no PNG");
  await drop(user, { name: "blank.pdf", type: "application/pdf", text: "" });
  await shows(user.main, "The file blank.pdf is empty");
  await drop(user, { name: "invoice.pdf", type: "application/pdf", text: "%PDF-1.4" });
  await shows(user.main, "Add a few words");
  await counts(user.main.getByRole("alert"), 0);
  await user.say("Here it is.");
  await link(user.conversation, "invoice.pdf").waitFor();
});

test("a fork of a message keeps its files and its agent, and links to the original", async (t) => {
  for (const prompt of ["First", "Second"]) {
    await stage.server.ask("with-files", prompt, { agent: "billing", attachments: [PDF] });
  }
  const user = await stage.open(t);
  const forkAt = (text) => user.press("Fork and edit this message", user.page.locator(".message", { hasText: text }));
  const attached = user.page.getByRole("button", { name: "Remove invoice.pdf" });

  await user.openThread("with-files");
  await forkAt("Second");
  await attached.waitFor();
  await link(user.main, "the original").click();
  await shows(user.conversation, "Second");

  await forkAt("First");
  await shows(user.main, "Start a thread with billing");
  await attached.waitFor();
});
