// What a wide fan-out costs the console's page, against a narrow one. docs/performance.md has the command.

const { startModel, PROMPTS } = require("../../tests/console/fixture/model.cjs");
const { startServer } = require("../../tests/console/fixture/server.cjs");
const { launch, openConsole } = require("../../tests/console/browser/session.cjs");

const WIDTHS = [100, 1000];
const ROUNDS = 5;
const SCROLLED_FRAMES = 120;

/** The processor's time, in milliseconds, that the page's main thread takes for `work`. */
async function busyTime(page, work) {
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const read = async () => {
    const { metrics } = await devtools.send("Performance.getMetrics");
    return metrics.find(({ name }) => name === "TaskDuration").value * 1000;
  };
  const before = await read();
  await work();
  return (await read()) - before;
}

/** Runs in the page. */
async function scrollTimeline(frames) {
  const timeline = document.querySelector(".timeline");
  for (let frame = 0; frame < frames; frame++) {
    timeline.scrollTop += 30;
    await new Promise(requestAnimationFrame);
  }
}

async function measure(browser, server, thread, width) {
  await server.ask(thread, PROMPTS.hello);
  const session = await openConsole(browser, server);
  const { page } = session;
  const hasAnswer = () => session.conversation.getByText(`of ${width} tickets`).waitFor();
  await session.openThread(thread);

  const following = await busyTime(page, () => server.ask(thread, PROMPTS.fanOut(width)).then(hasAnswer));
  await session.goTo("/team");
  const opening = await busyTime(page, () => session.openThread(thread).then(hasAnswer));
  const scrolling = await busyTime(page, () => page.evaluate(scrollTimeline, SCROLLED_FRAMES));
  await session.close();
  return { "following it live": following, "opening it": opening, "a frame of scrolling": scrolling / SCROLLED_FRAMES };
}

function median(numbers) {
  return numbers.toSorted((one, other) => one - other)[Math.floor(numbers.length / 2)];
}

async function main() {
  const model = await startModel();
  const server = await startServer(model);
  const browser = await launch();
  const results = WIDTHS.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, width] of WIDTHS.entries()) {
      results[index].push(await measure(browser, server, `${width}-${round}`, width));
    }
  }
  await Promise.all([browser.close(), server.stop(), model.stop()]);

  console.log(`| ms of the main thread | ${WIDTHS.join(" | ")} | ratio |`);
  for (const name of Object.keys(results[0][0])) {
    const [narrow, wide] = results.map((rounds) => median(rounds.map((round) => round[name])));
    console.log(`| ${name} | ${narrow.toFixed(1)} | ${wide.toFixed(1)} | ${(wide / narrow).toFixed(1)} |`);
  }
}

main();
