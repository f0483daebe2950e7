// What a user or a model writes stays text.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { startListener } = require("./listener.cjs");
const { button, counts, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script><u>underlined</u>';

/** Has the model say `text`, and gives its reply. */
async function echo(t, text) {
  const user = await stage.watch(t, PROMPTS.echo(text));
  await user.reaches("Answered");
  return { user, reply: user.conversation.locator(".reply > :is(.markdown, .plain)") };
}

async function assertInert({ page }) {
  await counts(page.locator('img[src="x"], body script, u'), 0);
  assert.equal(await page.evaluate(() => window.hacked), undefined);
}

test("HTML in a message, a reply and a title stays text", async (t) => {
  const { user, reply } = await echo(t, `${MARKUP}\n\nAnd inline: ${MARKUP}`);
  await shows(reply, `And inline: ${MARKUP}`);
  await shows(user.title, "<img src=x");
  await assertInert(user);

  await link(user.sidebar, "Threads").click();
  await shows(user.main.getByRole("table"), "<img src=x");
  await assertInert(user);
});

test("HTML and invisible marks in a call's arguments are shown as they are, and so is a reason", async (t) => {
  const mail = { to: "ann@\u202emoc.elpmaxe", subject: MARKUP, body: "zero\u200bwidth", "\u2066cc": "x" };
  const user = await stage.watch(t, PROMPTS.mail(JSON.stringify(mail)));
  for (const text of ["ann@U+202Emoc.elpmaxe", MARKUP, "zeroU+200Bwidth", "U+2066cc"]) await shows(user.cards, text);
  assert.doesNotMatch(await user.cards.textContent(), /\p{Cf}/u);

  await user.press("Reject");
  await user.page.getByLabel("Reason").fill(MARKUP);
  await user.press("Reject call");
  await user.reaches("Answered");
  await shows(user.conversation.locator(".notice"), MARKUP);
  await assertInert(user);
});

test("only a link to the web or to a mailbox becomes a link", async (t) => {
  const refused = [
    "[one](javascript:window.hacked=1)",
    "[two](JaVaScRiPt&#58;window.hacked=1)",
    "[three](data:text/html,hello)",
    "<javascript:window.hacked=1>",
    "![four](data:image/png;base64,AAAA)",
    "[five](/v1/team)",
  ];
  const { reply } = await echo(t, [...refused, "[mail](mailto:ann@example.com)"].join("\n\n"));
  for (const source of refused) await shows(reply, source);
  assert.deepEqual(await reply.locator("a, img").allTextContents(), ["mail"]);
});

test("an image in a reply is never fetched", async (t) => {
  const { url, requests } = await startListener();
  const images = [`![chart](${url}/a.png)`, `<img src="${url}/b.png">`, "![logo][c]", `[c]: ${url}/c.png`];
  const { user, reply } = await echo(t, images.join("\n\n"));
  await link(reply, "Image: chart").hover();
  await user.page.reload();
  await link(reply, "Image: logo").waitFor();

  await counts(reply.locator("img"), 0);
  assert.deepEqual(requests, []);
});

test("deep nesting is shown as text, and the page goes on", async (t) => {
  const { user, reply } = await echo(t, `${">".repeat(5000)} the bottom`);
  await shows(reply, />{5000} the bottom/);

  const nested = `${"[".repeat(60)}"the core"${"]".repeat(60)}`;
  await user.say(PROMPTS.mail(`{"to":"ann@example.com","subject":"Deep","body":"Deep","more":${nested}}`));
  await shows(user.cards, "the core");
  await button(user.cards, "Approve").click({ trial: true });
});
