// For scripts/picture. It wraps a config in an empty HOME, calls a tool, answers the question, and prints all that as SVG.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema, ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const COLUMNS = 104;
const COLOURS = { typed: "#ffffff", plain: "#c9d1d9", question: "#e3b341", answer: "#7ee787" };
const home = process.env.HOME;
const modules = fileURLToPath(new URL("node_modules", import.meta.url));
const lines = [];

function show(kind, text) {
  for (const line of text.replaceAll(modules, "~/node_modules").replaceAll(home, "~").trimEnd().split("\n")) {
    const pieces = line.match(new RegExp(`.{1,${COLUMNS}}(?= |$)|.{1,${COLUMNS}}`, "g")) ?? [""];
    lines.push(...pieces.map((piece) => ({ kind, piece: piece.replace(/^ (?=\S)/, "    ") })));
  }
}

function wrap() {
  const files = { command: "node", args: [`${modules}/@modelcontextprotocol/server-filesystem/dist/index.js`, `${home}/notes`] };
  for (const folder of [".cursor", "notes", "reports"]) mkdirSync(`${home}/${folder}`);
  writeFileSync(`${home}/reports/june.txt`, "Sales rose by 4% in June.\n");
  writeFileSync(`${home}/.cursor/mcp.json`, JSON.stringify({ mcpServers: { files } }));
  show("typed", "$ bulkhead wrap --all");
  const printed = execFileSync("script", ["-qec", "bulkhead wrap --all", "/dev/null"], { cwd: home, encoding: "utf8" });
  // What a terminal shows in the end, without the progress bar.
  show("plain", printed.replaceAll("\r", "").replace(/^.*\x1b\[K/gm, ""));
  return JSON.parse(readFileSync(`${home}/.cursor/mcp.json`, "utf8")).mcpServers.files;
}

async function call(entry) {
  let isAsked = false;
  const client = new Client({ name: "picture", version: "1" }, { capabilities: { elicitation: {}, roots: {} } });
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: pathToFileURL(`${home}/reports`).href }] }));
  client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
    isAsked = true;
    show("question", `\n${params.message}`);
    show("typed", "> always");
    return { action: "accept", content: { decision: "always" } };
  });
  await client.connect(new StdioClientTransport({ ...entry, env: process.env, cwd: `${home}/reports`, stderr: "ignore" }));
  // The server asks for the roots in its own time.
  await new Promise((done) => setTimeout(done, 2000));
  const request = { name: "read_text_file", arguments: { path: `${home}/reports/june.txt` } };
  show("typed", `\nThe agent calls ${request.name} on ${request.arguments.path}`);
  let result = await client.callTool(request);
  if (result.isError) {
    show("typed", "\nThe agent calls it again");
    result = await client.callTool(request);
  }
  if (!isAsked || result.isError) throw new Error(`no question, or no answer: ${JSON.stringify(result)}`);
  show("answer", result.content[0].text);
  await client.close();
}

await call(wrap());
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const [width, height] = [COLUMNS * 8.5 + 70, lines.length * 19 + 32];
console.log(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="monospace" font-size="14">`);
console.log(`<rect width="${width}" height="${height}" rx="8" fill="#161b22"/>`);
lines.forEach(({ kind, piece }, row) => {
  console.log(`<text x="20" y="${row * 19 + 30}" fill="${COLOURS[kind]}" xml:space="preserve">${escaped(piece)}</text>`);
});
console.log("</svg>");
