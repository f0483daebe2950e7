// The browser, the model and the server that the tests of one file share.

const { randomUUID } = require("node:crypto");
const { after, before, beforeEach } = require("node:test");

const { PROMPTS, startModel } = require("../fixture/model.cjs");
const { startServer } = require("../fixture/server.cjs");
const { becomes, launch, openConsole } = require("./session.cjs");

class Stage {
  browser;
  model;
  server;

  #earlierEffects = 0;

  async start(env) {
    this.model = await startModel();
    this.model.speed = 10;
    await Promise.all([
      launch().then((browser) => (this.browser = browser)),
      startServer(this.model, { env }).then((server) => (this.server = server)),
    ]);
  }

  /** Ends what the last test has left open. */
  async clear() {
    for (const status of ["running", "waiting"]) {
      const threads = await this.server.api("GET", `/v1/threads?status=${status}`);
      await Promise.all(threads.map(({ id }) => this.api("POST", id, "/cancel", {})));
    }
    this.model.reset();
    this.#earlierEffects = this.server.effects().length;
  }

  async stop() {
    await this.browser?.close();
    await this.server?.stop();
    await this.model?.stop();
  }

  /** A signed-in console that lasts as long as the test `t`. It takes `token` beside the options of `openConsole`. */
  async open(t, { token = this.server.token, ...options } = {}) {
    const user = await openConsole(this.browser, { url: this.server.url, token }, options);
    t.after(() => user.close());
    return user;
  }

  /** Begins a thread through the API, and gives its id. It takes the options of the server's `ask`. */
  async begin(prompt, { id = randomUUID(), ...options } = {}) {
    await this.server.ask(id, prompt, { wait: false, ...options });
    return id;
  }

  /** Begins a thread, and opens it in a new console. */
  async watch(t, prompt, options) {
    const [id, user] = await Promise.all([this.begin(prompt), this.open(t, options)]);
    await user.openThread(id);
    return user;
  }

  /** Opens a thread, and only then sends the prompt, so that the page is there for all that is streamed. */
  async watchFromStart(t, prompt, options) {
    const user = await this.watch(t, PROMPTS.hello, options);
    await user.reaches("Answered");
    await this.begin(prompt, { id: user.threadId() });
    return user;
  }

  api(method, thread, route = "", body = undefined) {
    return this.server.api(method, `/v1/threads/${encodeURIComponent(thread)}${route}`, body);
  }

  /** Waits until the server has the thread at this status. */
  reaches(thread, status) {
    const read = () => this.server.api("GET", `/v1/threads?id=${encodeURIComponent(thread)}`);
    return becomes(async () => (await read())[0]?.status, status);
  }

  /** The mails and refunds of this test. */
  effects() {
    return this.server.effects().slice(this.#earlierEffects);
  }

  /** Who has got a mail in this test. */
  recipients() {
    return this.effects().flatMap(({ to }) => to ?? []).toSorted();
  }
}

/** `environment` gives more variables for the server. */
function setStage(environment = () => ({})) {
  const stage = new Stage();
  const started = Promise.resolve(environment()).then((env) => stage.start(env));
  before(() => started);
  beforeEach(() => started.then(() => stage.clear()));
  after(() => stage.stop());
  return stage;
}

module.exports = { setStage };
