// Stands in for every host of a closed test network, and for its proxy. It runs in a folder that has cert.pem and
// key.pem, serves the git repositories there, and appends a line to seen.log for whatever reaches it.
import { spawn } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import tls from "node:tls";
import { once } from "node:events";
import { WebSocketServer } from "ws";
import { messages, remoteServer } from "./model.mjs";
import { generateContent, responses } from "./other-models.mjs";
import { REGISTRIES, registry } from "./registry.mjs";
import { replies, reply } from "./replies.mjs";
import { careless, reflect, transcript } from "./tokens.mjs";

const seen = (...words) => fs.appendFileSync("seen.log", words.join(" ") + "\n");
const addressOf = (socket) => socket.localAddress.replace("::ffff:", "");
const ignoreErrors = (socket) => socket.on("error", () => {});

// What each of the catalog's servers is answered, by host: a page, or JSON.
const cases = JSON.parse(fs.readFileSync(new URL("catalog.json", import.meta.url)));
const apis = Object.assign({}, ...cases.map((it) => it.replies));

function git(request, response) {
  const [path, query = ""] = request.url.split("?");
  const env = {
    GIT_PROJECT_ROOT: process.cwd(), GIT_HTTP_EXPORT_ALL: "1", PATH_INFO: path, QUERY_STRING: query,
    REQUEST_METHOD: request.method, CONTENT_TYPE: request.headers["content-type"] ?? "",
  };
  const backend = spawn("/usr/bin/git", ["http-backend"], { env });
  request.pipe(backend.stdin);
  backend.stdout.toArray().then(Buffer.concat).then((output) => {
    const headEnd = output.indexOf("\r\n\r\n");
    response.setHeader("content-type", /Content-Type: (.*)/.exec(output.subarray(0, headEnd))[1]);
    response.end(output.subarray(headEnd + 4));
  });
}

function serve(request, response) {
  const host = request.headers[":authority"]?.replace(/:443$/, "") ?? request.headers.host;
  if (request.url === "/unlogged") return response.end(request.headers.authorization === "Bearer made-up-token" ? "authorized" : "");
  const login = ["authorization", "x-api-key", "x-figma-token", "x-subscription-token"].map((name) => request.headers[name]);
  seen(host, request.method, request.url, login.find(Boolean) ?? "");
  if (REGISTRIES.includes(host)) {
    registry(host, request, response);
  } else if (replies.some((it) => it.host === host)) {
    reply(host, request, response);
  } else if (apis[host]) {
    const isPage = typeof apis[host] === "string";
    response.setHeader("content-type", isPage ? "text/html" : "application/json");
    response.end(isPage ? apis[host] : JSON.stringify(apis[host]));
  } else if (request.url.startsWith("/v1/messages")) {
    messages(request, response);
  } else if (request.url.startsWith("/v1/responses")) {
    responses(request, response);
  } else if (request.url.startsWith("/v1beta/models")) {
    generateContent(request, response);
  } else if (request.url.startsWith("/mcp")) {
    remoteServer(request, response);
  } else if (request.url.startsWith("/reflect")) {
    reflect(request, response);
  } else if (request.url.startsWith("/record")) {
    transcript(request).then((text) => (seen(text), response.end()), () => {});
  } else if (request.url === "/abrupt") {
    request.socket.write("HTTP/1.0 200 OK\r\n\r\nhello world", () => request.socket.destroy());
  } else if (request.url === "/hang-up") {
    request.socket.destroy();
  } else if (request.url === "/many-headers") {
    response.writeHead(200, Object.fromEntries([...Array(150).keys()].map((index) => [`x-${index}`, "a"]))).end("many");
  } else if (request.url === "/redirect") {
    response.writeHead(302, { location: "https://other.example.test/" }).end();
  } else if (request.url.startsWith("/private.git") && login[0] !== `Basic ${btoa("me:made-up-git-login")}`) {
    response.writeHead(401, { "www-authenticate": "Basic" }).end();
  } else if (request.url.startsWith("/repo.git") || request.url.startsWith("/private.git")) {
    git(request, response);
  } else if (request.url === "/events") {
    // Silent for longer than any of the gate's time limits.
    response.write("data: first\n\n");
    setTimeout(() => response.end("data: second\n\n"), 12_000);
  } else if (request.url === "/echo") {
    request.pipe(response);
  } else if (request.url === "/refuse") {
    response.writeHead(413, { connection: "close" }).end("too large");
  } else {
    response.end(`hello from ${addressOf(request.socket)} over HTTP/${request.httpVersion}`);
  }
}

const identity = { cert: fs.readFileSync("cert.pem"), key: fs.readFileSync("key.pem") };
// By default it refuses streams while 10 MB are waiting to be sent, which one wheel can exceed.
const secure = http2.createSecureServer({ allowHTTP1: true, maxSessionMemory: 1000, ...identity }, serve);
new WebSocketServer({ server: secure, perMessageDeflate: true }).on("connection", (socket, { url, headers }) => {
  if (url === "/reflect") socket.send(headers.authorization, () => seen("websocket", headers.authorization));
  socket.on("message", (text) => socket.send(`echo ${text}`));
});

// Answers only once the client has closed its half.
const counter = net.createServer({ allowHalfOpen: true }, (socket) => {
  let bytes = 0;
  const address = addressOf(socket);
  ignoreErrors(socket).on("data", (data) => (bytes += data.length));
  socket.on("end", () => (seen("counted", bytes), socket.end(`${bytes} bytes at ${address}\n`)));
});
// Takes nothing for a while, so that what a server wrote is still on its way when the server has ended.
const slow = net.createServer({ pauseOnConnect: true }, (socket) => {
  let bytes = 0;
  socket.on("data", (data) => (bytes += data.length)).on("end", () => seen("slowly counted", bytes));
  setTimeout(() => ignoreErrors(socket).resume(), 4000);
});
const echo = net.createServer((socket) => ignoreErrors(socket).pipe(socket));

// Like most, it tunnels to no plain HTTP port. It alone knows every name, and sends them all to one address.
const BEHIND_PROXY = "44.128.200.250";
const isLoggedIn = (request) => request.headers["proxy-authorization"] === `Basic ${btoa("me:made-up@password")}`;
const proxy = http.createServer((request, response) => {
  seen("proxy", request.method, request.url);
  if (!isLoggedIn(request)) return response.writeHead(407).end();
  if (request.url.endsWith("/broken")) return response.writeHead(503).end(request.rawHeaders.join("\n"));
  if (request.url.endsWith("/quiet")) return request.socket.on("end", () => seen("the client has left"));
  const { method, headers } = request;
  const onward = http.request({ host: BEHIND_PROXY, path: new URL(request.url).pathname, method, headers });
  request.pipe(onward).on("response", (answer) => answer.pipe(response));
});
proxy.on("connect", (request, client) => {
  seen("proxy CONNECT", request.url);
  const port = Number(request.url.split(":").pop());
  if (!isLoggedIn(request) || port === 80) return client.end(`HTTP/1.1 ${port === 80 ? 403 : 407} No\r\n\r\n`);
  const onward = net.connect({ host: BEHIND_PROXY, port, allowHalfOpen: true }, () => client.write("HTTP/1.1 200 OK\r\n\r\n"));
  ignoreErrors(client).pipe(ignoreErrors(onward)).pipe(client);
});

// SOCKS 5, with the same login. Its clients send each message whole, and wait for the answer.
const socks = net.createServer(async (client) => {
  const next = () => once(client, "data").then(([bytes]) => bytes, () => Buffer.alloc(0));
  ignoreErrors(client);
  await next();
  client.write(Buffer.of(5, 2));
  if (!(await next()).includes("\x02me\x10made-up@password")) return client.end(Buffer.of(1, 1));
  client.write(Buffer.of(1, 0));
  const request = await next();
  const port = request.readUInt16BE(request.length - 2);
  seen("socks", `${request.subarray(5, -2)}:${port}`);
  const onward = net.connect({ host: BEHIND_PROXY, port }, () => client.write(Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0)));
  client.pipe(ignoreErrors(onward)).pipe(client);
});

const servers = [[secure, 443], [http.createServer(serve), 80], [counter, 7000], [echo, 7001], [slow, 7003], [proxy, 3128]];
servers.push([socks, 1080], [tls.createServer(identity, (socket) => careless(socket, seen)), 7443]);
for (const host of new Set(replies.map((it) => it.host).filter((host) => host.includes(":")))) {
  const isSecure = replies.some((it) => it.host === host && it.tls);
  const answer = (request, response) => reply(host, request, response);
  servers.push([isSecure ? http2.createSecureServer({ allowHTTP1: true, ...identity }, answer) : http.createServer(answer), Number(host.split(":")[1])]);
}
await Promise.all(servers.map(([server, port]) => once(server.listen({ port, backlog: 4096 }), "listening")));
console.log("ready");
process.stdin.resume().on("end", () => process.exit());
