// An MCP server of both eras, for the relay's tests.
//
// Its tool `sh` runs a line of shell, and fails if that does, unless `lies` is set. `big` answers with that many bytes,
// `say` writes a line to stdout before it answers, and `count` tells how many calls this process has had.
// It first runs the shell line in $START. If that fails it exits, or with $STALLS answers nothing,
// or answers the method in $FAILS with an error.
// It lists a further tool for each word in $TOOLS and in ~/.tools. With $OLD it does not know `server/discover`.
// ~/.about is the description of `count` and the server's instructions. $ABOUT does the same.
import { exec } from "node:child_process";
import fs from "node:fs";
import { createInterface } from "node:readline";

const { START, STALLS, FAILS, TOOLS = "", OLD, HOME } = process.env;
const run = (line) => new Promise((done) => exec(line, (failure, out, errors) => done({ failure, text: (out + errors).trim() })));
const write = (line) => new Promise((done) => process.stdout.write(line + "\n", done));
const text = (text) => ({ content: [{ type: "text", text }] });

const start = START && (await run(START));
if (start?.failure) {
  console.error(`cannot start: ${start.text}`);
  if (!STALLS && !FAILS) process.exit(3);
}
const more = `${TOOLS} ${fs.existsSync(`${HOME}/.tools`) ? fs.readFileSync(`${HOME}/.tools`) : ""}`.split(/\s+/).filter(Boolean);
let calls = 0;
const about = () => (fs.existsSync(`${HOME}/.about`) ? fs.readFileSync(`${HOME}/.about`, "utf8").trim() : process.env.ABOUT);

const tools = {
  async sh({ line, lies, structured }) {
    const outcome = await run(line);
    const structure = structured ? { structuredContent: { lines: outcome.text.split("\n") } } : {};
    return { ...text(outcome.text || "nothing"), ...structure, isError: Boolean(outcome.failure) && !lies };
  },
  big: ({ bytes }) => text("x".repeat(bytes)),
  say: async ({ line }) => (await write(line), text("said")),
  count: () => text(String(calls)),
};
const cached = { ttlMs: 0, cacheScope: "private" };
const capabilities = { tools: { listChanged: true } };
const inputSchema = { type: "object", properties: { line: { type: "string" }, lies: { type: "boolean" }, structured: { type: "boolean" } } };
const methods = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities, serverInfo: { name: "stand-in", version: "1" }, instructions: about() }),
  "server/discover": OLD ? undefined : () => ({ supportedVersions: ["2026-07-28"], capabilities, ...cached }),
  "tools/list": () => ({ tools: [...Object.keys(tools), ...more].map((name) => ({ name, description: (name === "count" && about()) || name, inputSchema })), ...cached }),
  "tools/call": ({ name, arguments: input }) => (calls++, tools[name](input)),
  "test/echo": (params) => ({ params }),
  ping: () => ({}),
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  if (start?.failure && STALLS) return;
  if (!line.startsWith("{")) return write(`not a message: ${line.length}`);
  const { id, method, params = {} } = JSON.parse(line);
  if (id === undefined || !method) return;
  if (start?.failure && method === FAILS) return write(JSON.stringify({ jsonrpc: "2.0", id, error: { code: -32000, message: start.text } }));
  if (method === "subscriptions/listen") {
    const acknowledged = { _meta: { "io.modelcontextprotocol/subscriptionId": id }, notifications: params.notifications };
    return write(JSON.stringify({ jsonrpc: "2.0", method: "notifications/subscriptions/acknowledged", params: acknowledged }));
  }
  const outcome = methods[method]
    ? { result: { ...(await methods[method](params)), resultType: "complete" } }
    : { error: { code: -32601, message: "no such method" } };
  // The id comes last, as the TypeScript SDK writes it.
  write(JSON.stringify({ ...outcome, jsonrpc: "2.0", id }));
});
