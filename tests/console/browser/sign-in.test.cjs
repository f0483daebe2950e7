// Signing in and out.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { counts, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

async function enterToken(user, token) {
  await user.page.getByLabel("Token").fill(token);
  await user.page.keyboard.press("Enter");
}

test("a wrong token is told why it fails, and the right one signs in", async (t) => {
  const user = await stage.open(t, { token: "" });
  await shows(user.title, "Sign in to greenroom");
  await counts(user.page.getByRole("alert"), 0);

  await enterToken(user, "wrong");
  await shows(user.page.getByRole("alert"), "did not let you in: the credentials are missing or wrong");
  await enterToken(user, "пароль");
  await shows(user.page.getByRole("alert"), "Check the keyboard's layout");
  await enterToken(user, stage.server.token);
  await shows(user.title, "Start a thread with intake");
});

test("the link signs in, and leaves its token neither in the address nor in the history", async (t) => {
  const user = await stage.open(t);
  await shows(user.title, "Start a thread with intake");
  assert.equal(user.page.url(), `${stage.server.url}/`);

  await user.page.reload();
  await shows(user.title, "Start a thread with intake");
  await user.page.goBack();
  assert.equal(user.page.url(), "about:blank");
});

test("the link also signs in when it is pasted into a console that has refused another", async (t) => {
  const user = await stage.open(t, { token: "outdated" });
  await shows(user.page.getByRole("alert"), "did not let you in");

  await user.page.evaluate((address) => location.assign(address), stage.server.link);
  await shows(user.title, "Start a thread with intake");
  assert.equal(user.page.url(), `${stage.server.url}/`);
});

test("a link to a thread still leads there after signing in", async (t) => {
  const id = await stage.begin(PROMPTS.hello);
  const user = await stage.open(t, { token: "" });
  await user.goTo(`/threads/${id}`);
  await enterToken(user, stage.server.token);
  await shows(user.conversation, "How can I help you today?");
});

test("signing out leaves no token, no thread and no draft behind", async (t) => {
  const user = await stage.watch(t, PROMPTS.hello);
  await user.box.fill("A private draft");
  await user.press("Sign out");

  await shows(user.title, "Sign in to greenroom");
  await counts(user.page.getByText(PROMPTS.hello), 0);
  assert.deepEqual(await user.page.evaluate(() => ({ ...sessionStorage, ...localStorage })), {});
});
