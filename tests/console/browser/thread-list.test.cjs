// Any thread can be found, among more than a thousand.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { PROMPTS } = require("../fixture/model.cjs");
const { becomes, counts, eventually, link, shows } = require("./session.cjs");
const { setStage } = require("./stage.cjs");

const stage = setStage();

const CROWD = 1020;
const RUSSIAN = "Где моя ПОСЫЛКА с наушниками?";
const JAPANESE = "注文した荷物がまだ届きません";

let filling;

async function fillStore() {
  await stage.begin("The very oldest", { id: "oldest", wait: true });
  await stage.begin(RUSSIAN, { wait: true, user: "olga" });
  await stage.begin(JAPANESE, { wait: true, agent: "billing" });
  stage.model.isDown = true;
  await stage.begin(PROMPTS.outage, { wait: true });
  const numbers = Array.from({ length: CROWD }).keys();
  const work = async () => {
    for (const number of numbers) await stage.begin(`Routine case ${number}`, { wait: true });
  };
  await Promise.all(Array.from({ length: 100 }, work));
  await stage.begin("The very newest", { wait: true });
}

async function openList(t) {
  await (filling ??= fillStore());
  const user = await stage.open(t);
  await link(user.sidebar, "Threads").click();
  const links = user.page.getByRole("table", { name: "Threads" }).getByRole("link");
  await counts(links, 50);
  return { user, links, lists: (...titles) => becomes(() => links.allTextContents(), titles) };
}

test("the newest thread leads with its title and time, and paging reaches each thread once", async (t) => {
  const { user, links } = await openList(t);
  assert.equal(await links.first().textContent(), "The very newest");
  await shows(user.main.getByRole("row", { name: "The very newest" }), /just now|ago/);

  const seen = await links.allTextContents();
  while (seen.at(-1) !== "The very oldest") {
    await link(user.main, "Older").click();
    await eventually(async () => assert(!seen.includes(await links.first().textContent())));
    seen.push(...(await links.allTextContents()));
  }
  assert.deepEqual([seen.length, new Set(seen).size], [CROWD + 5, CROWD + 5]);
  await counts(link(user.main, "Older"), 0);
  await link(user.main, "Newest").click();
  await link(user.main, "The very newest").waitFor();
});

test("a search finds words in English, Russian and Japanese, and outlasts a reload", async (t) => {
  const { user, lists } = await openList(t);
  const search = user.page.getByRole("searchbox", { name: "Search" });
  await search.fill("1019 ROUTINE");
  await lists("Routine case 1019");
  await search.fill("посылка");
  await lists(RUSSIAN);
  await search.fill("荷物");
  await lists(JAPANESE);
  await user.page.reload();
  await lists(JAPANESE);

  await search.fill('"nothing" AND (such*');
  await link(user.main, "Clear the filters").click();
  await link(user.main, "The very newest").waitFor();
  assert.equal(await search.inputValue(), "");
});

test("a thread is found by its id", async (t) => {
  const { user, lists } = await openList(t);
  const [{ id }] = await stage.server.api("GET", "/v1/threads?user=olga");
  await user.page.getByRole("searchbox", { name: "Search" }).fill(` ${id} `);
  await lists(RUSSIAN);
  await link(user.main, RUSSIAN).click();
  await shows(user.conversation, `You said: “${RUSSIAN}”`);
});

test("threads are filtered by status, owner, user and day", async (t) => {
  const { user, links, lists } = await openList(t);
  const filters = [
    ["Status", "Failed", PROMPTS.outage],
    ["Owner", "billing", JAPANESE],
  ];
  for (const [name, option, title] of filters) {
    await user.page.getByRole("combobox", { name }).selectOption(option);
    await lists(title);
    await user.page.getByRole("combobox", { name }).selectOption("Any");
    await counts(links, 50);
  }
  await user.page.getByRole("searchbox", { name: "User" }).fill("olga");
  await lists(RUSSIAN);

  await user.page.getByLabel("To", { exact: true }).fill("2001-01-01");
  await shows(user.main, "No thread matches");
  await user.page.getByLabel("To", { exact: true }).fill("2200-01-01");
  await lists(RUSSIAN);
  await user.page.getByLabel("From", { exact: true }).fill("2199-01-01");
  await shows(user.main, "No thread matches");
});
