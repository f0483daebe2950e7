// A server on loopback that accepts every request, and keeps it.

const { once } = require("node:events");
const { createServer } = require("node:http");
const { buffer } = require("node:stream/consumers");

/** Gives `url`, and `requests` as `{ path, body }`. It does not keep the process alive. */
async function startListener() {
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push({ path: request.url, body: await buffer(request).catch(() => Buffer.alloc(0)) });
    response.end();
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, requests };
}

module.exports = { startListener };
