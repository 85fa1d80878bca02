// Answers as the APIs of one popular server do. `replies.json` has the replies of its case, which tests/popular/README.md
// explains. Each request is appended to `requests.jsonl`, whole.
import fs from "node:fs";

export const replies = fs.existsSync("replies.json") ? JSON.parse(fs.readFileSync("replies.json")) : [];

// A remote MCP server with one tool.
function remoteServer(request, body, tool) {
  if (request.method !== "POST") return { status: 405 };
  const { id, method, params } = JSON.parse(body);
  if (id === undefined) return { status: 202 };
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "remote", version: "1" } },
    ping: {},
    "tools/list": { tools: [{ name: tool, description: tool, inputSchema: { type: "object" } }] },
    "tools/call": { content: [{ type: "text", text: "from-the-stand-in" }] },
  }[method];
  return { json: { jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "Method not found" } }) } };
}

export async function reply(host, request, response) {
  const body = Buffer.concat(await request.toArray().catch(() => [])).toString();
  const headers = { ...request.headers };
  if (headers.authorization?.startsWith("Basic ")) headers.authorization = Buffer.from(headers.authorization.slice(6), "base64").toString();
  const whole = `${request.method} ${JSON.stringify(headers)} ${body}`;
  let answer = replies.find((it) => it.host === host && request.url.startsWith(it.path ?? "") && whole.includes(it.if_has ?? ""));
  const record = { host, method: request.method, url: request.url, headers, body: body.slice(0, 10_000), is_known: Boolean(answer) };
  fs.appendFileSync("requests.jsonl", JSON.stringify(record) + "\n");

  if (answer?.remote_tool) answer = remoteServer(request, body, answer.remote_tool);
  if (answer?.script) answer = new Function("url", "body", answer.script)(new URL(request.url, `https://${host}`), body);
  const { status = 200, headers: own, trailers, json, text, base64 } = answer ?? { status: 404, json: {} };
  response.writeHead(status, { "content-type": json === undefined ? "text/html" : "application/json", ...own });
  if (trailers) response.addTrailers(trailers);
  if (base64) return response.end(Buffer.from(base64, "base64"));
  response.end(typeof json === "object" ? JSON.stringify(json) : (json ?? text ?? ""));
}
