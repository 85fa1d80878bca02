// A remote MCP server on the official SDK, at port 8443 with TLS and 8080 without, and an OAuth service for it. It runs in a
// folder that has cert.pem and key.pem, and appends a line to remote.log for each request.
//
// /mcp has sessions, /sse is the older transport, /s/SECRET/mcp is /mcp, /keyed wants a token, and /oauth a sign-in.
// The files in its folder steer it: `about` describes `echo`, `more` names a further tool, `fault` is what the next tool call
// meets, and `life` is the seconds for which a token is good.
import { randomUUID, createHash } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";

const load = createRequire(new URL("../mcp/", import.meta.url));
const { Server } = load("@modelcontextprotocol/sdk/server/index.js");
const { StreamableHTTPServerTransport } = load("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { SSEServerTransport } = load("@modelcontextprotocol/sdk/server/sse.js");
const { CallToolRequestSchema, ListToolsRequestSchema, SubscribeRequestSchema } = load("@modelcontextprotocol/sdk/types.js");

const SERVICE = "https://other.example.test:8443";
const setting = (name) => (fs.existsSync(name) ? fs.readFileSync(name, "utf8").trim() : undefined);
const text = (text) => ({ content: [{ type: "text", text }] });
const json = (response, status, body, headers) => response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
const sessions = new Map();

function newServer() {
  const server = new Server({ name: "remote", version: "1" }, { capabilities: { tools: { listChanged: true }, resources: { subscribe: true } } });
  server.setRequestHandler(SubscribeRequestSchema, () => ({}));
  server.fallbackRequestHandler = async ({ params }) => params;
  const tools = {
    echo: ({ words }) => text(words),
    headers: (_, { requestInfo }) => text(JSON.stringify(requestInfo.headers)),
    async ask(_, { requestId }) {
      const requestedSchema = { type: "object", properties: { decision: { type: "string" } } };
      return text((await server.elicitInput({ message: "which?", requestedSchema }, { relatedRequestId: requestId })).content.decision);
    },
    async work({ seconds }, { sendNotification }) {
      for (let progress = 0; progress < seconds * 2; progress++) {
        await sendNotification({ method: "notifications/progress", params: { progressToken: 1, progress } });
        await new Promise((done) => setTimeout(done, 500));
      }
      return text("done");
    },
  };
  const listed = (name) => ({ name, description: (name === "echo" && setting("about")) || name, inputSchema: { type: "object" }, execution: { taskSupport: "forbidden" } });
  server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: [...Object.keys(tools), setting("more")].filter(Boolean).map(listed) }));
  server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) => tools[params.name]?.(params.arguments, extra) ?? text("ran"));
  return server;
}

const [codes, accessTokens, refreshTokens] = [new Map(), new Map(), new Set()];
function issueTokens(response) {
  const tokens = { access_token: `made-up-${randomUUID()}`, refresh_token: randomUUID(), token_type: "Bearer", expires_in: Number(setting("life") ?? 3600) };
  accessTokens.set(`Bearer ${tokens.access_token}`, Date.now() + tokens.expires_in * 1000);
  refreshTokens.add(tokens.refresh_token);
  json(response, 200, tokens);
}

const oauth = {
  "/.well-known/oauth-protected-resource/oauth": ({ origin }, _, response) => json(response, 200, { resource: `${origin}/oauth`, authorization_servers: [SERVICE] }),
  "/.well-known/oauth-authorization-server"({ origin }, _, response) {
    if (origin !== SERVICE) return json(response, 404, {});
    const endpoints = { authorization_endpoint: `${SERVICE}/authorize`, token_endpoint: `${SERVICE}/token`, registration_endpoint: `${SERVICE}/register` };
    json(response, 200, { issuer: SERVICE, response_types_supported: ["code"], code_challenge_methods_supported: ["S256"], ...endpoints });
  },
  "/register": ({ origin }, body, response) => (origin === SERVICE ? json(response, 201, { ...JSON.parse(body), client_id: randomUUID() }) : json(response, 404, {})),
  "/authorize"({ searchParams }, _, response) {
    const code = randomUUID();
    codes.set(code, searchParams.get("code_challenge"));
    response.writeHead(302, { location: `${searchParams.get("redirect_uri")}?${new URLSearchParams({ code, state: searchParams.get("state") })}` }).end();
  },
  "/token"(_, body, response) {
    const form = new URLSearchParams(body);
    const isProven = form.has("code") && codes.get(form.get("code")) === createHash("sha256").update(form.get("code_verifier")).digest("base64url");
    // A refresh token serves once.
    if (isProven || refreshTokens.delete(form.get("refresh_token"))) issueTokens(response);
    else json(response, 400, { error: "invalid_grant" });
  },
};

// Returns whether it has dealt with the request.
function meetFault(fault, request, response) {
  fs.rmSync("fault");
  if (fault === "hang up") request.socket.destroy();
  else if (fault === "break off") response.writeHead(200, { "content-type": "text/event-stream" }).end(": bye\n\n");
  else if (fault === "die in a stream") response.writeHead(200, { "content-type": "text/event-stream" }).write("id: 1\ndata: \n\n", () => process.exit());
else if (/^\d+$/.test(fault)) response.writeHead(Number(fault), fault === "429" ? { "retry-after": "7" } : {}).end("no");
  else if (fault === "own id") json(response, 400, { jsonrpc: "2.0", id: "server-error", error: { code: -32602, message: "Validation error" } });
  else if (fault === "crash") json(response, 500, { jsonrpc: "2.0", id: null, error: { code: -32603, message: "Internal server error" } });
  else if (fault === "no such session") json(response, 400, { jsonrpc: "2.0", id: null, error: { code: -32000, message: "No valid session ID provided" } });
else if (fault === "forget sessions") return (sessions.clear(), false);
  else if (fault === "revoke tokens") return (accessTokens.clear(), false);
  else if (fault === "revoke login") return (accessTokens.clear(), refreshTokens.clear(), false);
  return true;
}

async function serve(request, response) {
  const url = new URL(request.url, `${request.socket.encrypted ? "https" : "http"}://${request.headers.host}`);
  const body = Buffer.concat(await request.toArray()).toString();
  const message = body.includes("jsonrpc") ? JSON.parse(body) : undefined;
  const what = message?.method ?? new URLSearchParams(body).get("grant_type") ?? "-";
  if (!setting("quiet")) fs.appendFileSync("remote.log", `${request.method} ${request.url} ${what} ${request.headers.authorization ?? ""} ${request.headers["x-team-key"] ?? ""}\n`);
  if (oauth[url.pathname]) return oauth[url.pathname](url, body, response);
  if (what === "tools/call" && setting("fault") && meetFault(setting("fault"), request, response)) return;
  if (url.pathname === "/keyed" && request.headers.authorization !== "Bearer made-up-token") return response.writeHead(401).end("bad token");
  if (url.pathname === "/oauth" && !(accessTokens.get(request.headers.authorization) > Date.now())) {
    return json(response, 401, {}, { "www-authenticate": `Bearer resource_metadata="${url.origin}/.well-known/oauth-protected-resource/oauth"` });
  }
  if (url.pathname === "/sse" && request.method === "GET") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    return newServer().connect(transport);
  }
  if (!/(mcp|keyed|oauth|messages)$/.test(url.pathname)) return response.writeHead(404).end(`nothing at ${request.url}`);
  const id = url.searchParams.get("sessionId") ?? request.headers["mcp-session-id"];
  let transport = sessions.get(id);
  if (id && !transport) return response.writeHead(404).end();
  if (url.pathname === "/messages") return transport.handlePostMessage(request, response, message);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, enableJsonResponse: url.pathname === "/json/mcp", onsessioninitialized: (id) => sessions.set(id, transport) });
    await newServer().connect(transport);
  }
  await transport.handleRequest(request, response, message);
}

const secure = https.createServer({ cert: fs.readFileSync("cert.pem"), key: fs.readFileSync("key.pem") }, serve);
await Promise.all([once(secure.listen(8443), "listening"), once(http.createServer(serve).listen(8080), "listening")]);
console.log("ready");
process.stdin.resume().on("end", () => process.exit());
