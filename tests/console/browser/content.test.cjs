// Replies, reasoning, progress and files.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, button, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const PDF = Buffer.from("%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\ntrailer\n<< /Root 1 0 R >>\n%%EOF\n");

function widthOf(image) {
  return image.evaluate((element) => element.naturalWidth);
}

test("a reply is drawn as Markdown while it streams, with its reasoning folded", async (t) => {
  const report = stage.model.gate("report").hold();
  const user = await stage.watchFromStart(t, PROMPTS.report);
  const { conversation } = user;
  await conversation.getByRole("heading", { name: "Weekly support report" }).waitFor();
  await shows(conversation.getByRole("strong"), "412 tickets");
  await shows(conversation.getByRole("emphasis"), "4.6 of 5");
  await counts(conversation.getByRole("listitem"), 3);
  await user.reaches("Working");

  await counts(conversation.getByText("The report needs"), 0);
  await conversation.getByText("Reasoning").click();
  await shows(conversation, "The report needs");

  report.open();
  await user.reaches("Answered");
  await conversation.getByRole("row", { name: "Delivery 188 +21%" }).waitFor();
  await shows(conversation.getByRole("code"), "GROUP BY topic;");
  assert.equal(await link(conversation, "support dashboard").getAttribute("href"), "https://example.com/dashboard");
  await shows(conversation, "The report needs");
});

test("the first reply of a new thread has all of its reasoning, however slowly the page follows", async (t) => {
  const report = stage.model.gate("report").hold();
  const user = await stage.open(t);
  await user.page.route("**/events", (route) => report.reached().then(() => route.continue()));
  await user.say(PROMPTS.report);
  await user.reaches("Working");
  report.open();

  await user.reaches("Answered");
  await shows(user.conversation, "Reasoning");
  await user.conversation.getByText("Reasoning").click();
  await shows(user.conversation, "The report needs");
});

test("a reload in the midst of a reply shows the text so far, without waiting for more", async (t) => {
  stage.model.gate("report").hold();
  const user = await stage.watchFromStart(t, PROMPTS.report);
  await shows(user.conversation, "4.6 of 5");
  await user.page.reload();
  await shows(user.conversation, "4.6 of 5");
});

test("a tool's progress is shown until its result comes", async (t) => {
  const user = await stage.open(t);
  await user.box.waitFor();
  // The tool does not wait for the test, so the page keeps what it has shown.
  await user.page.evaluate(() => {
    const observer = new MutationObserver(() => {
      const bar = document.querySelector("progress");
      if (bar) window.progress = `${bar.value}/${bar.max} ${bar.parentElement.textContent}`;
    });
    observer.observe(document.body, { childList: true, subtree: true, characterData: true });
  });
  const imports = stage.model.gate("import").hold();
  await user.say(PROMPTS.importOrders);
  await user.reaches("Working");
  imports.open();

  await shows(user.conversation, "The import has ended. Imported 240 orders.");
  assert.match(await user.page.evaluate(() => window.progress), /^(\d+)\/12 Reading page \1 of 12$/);
  await counts(user.page.getByRole("progressbar"), 0);
});

test("a tool's image is shown", async (t) => {
  const user = await stage.watch(t, PROMPTS.receipt);
  await becomes(() => widthOf(user.conversation.locator("img")), 160);
});

test("an uploaded image and a PDF reach the model, and can be had back", async (t) => {
  const user = await stage.open(t);
  const picture = await user.page.screenshot({ clip: { x: 0, y: 0, width: 24, height: 24 } });
  const [chooser] = await Promise.all([user.page.waitForEvent("filechooser"), user.press("Attach an image or a PDF")]);
  await chooser.setFiles([
    { name: "damage.png", mimeType: "image/png", buffer: picture },
    { name: "wrong.png", mimeType: "image/png", buffer: picture },
    { name: "счёт.pdf", mimeType: "application/pdf", buffer: PDF },
  ]);
  await user.press("Remove wrong.png");
  await user.say("See the files");
  await user.reaches("Answered");

  await becomes(() => widthOf(user.conversation.getByRole("img", { name: "damage.png" })), 24);
  await counts(user.page.getByRole("img", { name: "wrong.png" }), 0);
  const [download] = await Promise.all([user.page.waitForEvent("download"), link(user.main, "счёт.pdf").click()]);
  assert.deepEqual(Buffer.concat(await (await download.createReadStream()).toArray()), PDF);
  const sent = JSON.stringify(stage.model.requests);
  for (const file of [picture, PDF]) assert(sent.includes(file.toString("base64")));
});

test("a file that is neither an image nor a PDF is refused, and the message stays", async (t) => {
  const user = await stage.open(t);
  const file = { name: "notes.png", mimeType: "image/png", buffer: Buffer.from("Only text") };
  await user.page.locator("input[type=file]").setInputFiles(file);
  await button(user.page, "Remove notes.png").waitFor();
  await user.box.fill("See the file");
  await user.press("Send");
  await user.main.getByRole("alert").waitFor();
  assert.equal(await user.box.inputValue(), "See the file");
});
