// Usage: node bridge.mjs LINE
// Puts Streamable HTTP before a stdio server, which the shell line starts, and prints its URL. The conformance suite takes
// only a URL. Each `initialize` gets a process of its own. In the era that has no sessions, a new one takes over
// whenever a client begins anew.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import http from "node:http";
import { createInterface } from "node:readline";

const sessions = new Map();
// What HTTP has to say of a JSON-RPC error, in the era that has no sessions.
const STATUS = { [-32601]: 404, [-32602]: 400, [-32021]: 400, [-32022]: 400 };

function start(name) {
  const child = spawn("sh", ["-c", process.argv[2]], { stdio: ["pipe", "pipe", "ignore"] });
  child.stdin.on("error", () => {});
  const session = { child, streams: new Map(), lastId: 0 };
  createInterface({ input: child.stdout }).on("line", (line) => {
    const message = JSON.parse(line);
    const subscription = message.params?._meta?.["io.modelcontextprotocol/subscriptionId"];
    const calls = [...session.streams.values()].filter((it) => it.method !== "subscriptions/listen");
    const stream = message.method ? (session.streams.get(subscription) ?? calls.at(-1) ?? session.standing) : session.streams.get(message.id);
    if (!stream) return;
    if (subscription !== undefined) message.params._meta["io.modelcontextprotocol/subscriptionId"] = stream.id;
    if (!message.method) session.streams.delete(message.id);
    stream.send(message.method ? message : { ...message, id: stream.id });
  });
  sessions.set(name, session);
  return session;
}

function withoutSession({ method, params }) {
  // A server may take its era from its first request, so one that is not well formed must not be the shared one's.
  const name = params?._meta?.["io.modelcontextprotocol/clientCapabilities"] && params._meta["io.modelcontextprotocol/protocolVersion"] === "2026-07-28" ? "shared" : "other";
  const beginsAnew = /^server\/discover|^tools\/list/.test(method) && sessions.get(name)?.streams.size === 0;
  if (beginsAnew) sessions.get(name).child.stdin.end();
  if (sessions.has(name) && !beginsAnew) return sessions.get(name);
  const session = start(name);
  const _meta = { "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} };
  if (name === "other") session.child.stdin.write(JSON.stringify({ jsonrpc: "2.0", id: 0, method: "server/discover", params: { _meta } }) + "\n");
  return session;
}

const server = http.createServer(async (request, response) => {
  const message = request.method === "POST" ? JSON.parse(Buffer.concat(await request.toArray())) : {};
  const name = message.method === "initialize" && !message.params._meta ? randomUUID() : request.headers["mcp-session-id"];
  const session = name ? (sessions.get(name) ?? start(name)) : withoutSession(message);
  const send = (sent) => {
    const isEarlyError = !response.headersSent && !name && sent.error;
    if (isEarlyError) return response.writeHead(STATUS[sent.error.code] ?? 200, { "content-type": "application/json" }).end(JSON.stringify(sent));
    if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream", ...(name && { "mcp-session-id": name }) });
    response[sent.method ? "write" : "end"](`event: message\ndata: ${JSON.stringify(sent)}\n\n`);
  };
  if (request.method === "GET") {
    session.standing = { send };
    return response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  }
  if (request.method === "DELETE") return (session.child.stdin.end(), response.end());
  if (message.method && message.id !== undefined) {
    // Requests on different connections may have the same id.
    const id = ++session.lastId;
    session.streams.set(id, { id: message.id, method: message.method, send });
    message.id = id;
  } else {
    response.writeHead(202).end();
  }
  session.child.stdin.write(JSON.stringify(message) + "\n");
});
server.listen(0, "127.0.0.1", () => console.log(`http://localhost:${server.address().port}/mcp`));
process.stdin.resume().on("end", () => process.exit());
