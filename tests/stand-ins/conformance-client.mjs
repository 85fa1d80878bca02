// Usage: node conformance-client.mjs SDK URL
// The client that the conformance suite starts for each scenario: the official one from the folder SDK, on stdio, with
// `bulkhead run --mcp -- URL` as its server. It also stands for a user who allows whatever is asked.
import { execFile } from "node:child_process";
import fs from "node:fs";
import { createRequire } from "node:module";
import { promisify } from "node:util";

const [sdk, url] = process.argv.slice(2);
const load = createRequire(`${sdk}/`);
const { Client } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");
const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_CONTEXT = "{}", MCP_CONFORMANCE_PROTOCOL_VERSION: version } = process.env;
const context = JSON.parse(MCP_CONFORMANCE_CONTEXT);

const env = { ...process.env, HOME: fs.mkdtempSync(`${process.env.HOME}/home-`), SECRET: context.client_secret ?? "" };
env.BROWSER = `${env.HOME}/browser`;
fs.writeFileSync(env.BROWSER, '#!/bin/sh\ncurl -sL "$1" > /dev/null &\n', { mode: 0o755 });
const flags = ["--client-metadata", "https://conformance-test.local/client-metadata.json"];
if (context.client_id) flags.push("--client-id", context.client_id, "--client-secret", "SECRET");

const run = async (line) => (await promisify(execFile)("sh", ["-c", line], { env })).stdout;
let allowed = 0;
async function allowAll() {
  for (const { command } of JSON.parse(await run("bulkhead allow --json")).requests) await run(`${command} --yes`).then(() => allowed++, console.error);
  setTimeout(allowAll, 50);
}
allowAll();

const pause = (time = 700) => new Promise((done) => setTimeout(done, time));
let client;
async function connect() {
  const capabilities = { elicitation: { form: { applyDefaults: true } }, sampling: {}, roots: {} };
  client = new Client({ name: "test", version: "1" }, { capabilities, versionNegotiation: { mode: version >= "2026" ? "auto" : "legacy" } });
  client.setRequestHandler("elicitation/create", ({ params }) => {
    const { properties } = params.requestedSchema;
    if (properties.decision) return (allowed++, { action: "accept", content: { decision: "always" } });
    return { action: "accept", content: properties.confirmed ? { confirmed: true } : {} };
  });
  const args = ["run", "--mcp", "--name", "s", "--env", "SECRET", "--", url, ...flags];
  await client.connect(new StdioClientTransport({ command: "bulkhead", args, env }));
}

// As a model would, it tries again when it is told to, or when the user has allowed something.
async function persist(step) {
  for (let tries = 0; tries < 6; tries++) {
    const before = allowed;
    const outcome = await step().catch((error) => ({ isError: true, content: error.message }));
    if (!outcome.isError) return outcome;
    console.error(JSON.stringify(outcome.content));
    await pause();
    if (allowed === before && !/Call again/.test(JSON.stringify(outcome.content))) return;
  }
}
async function listTools() {
  const list = await client.listTools(undefined, { cacheMode: "bypass" });
  const standIn = list.tools.find((tool) => tool.name.startsWith("bulkhead"));
  return standIn ? { ...(await client.callTool({ name: standIn.name, arguments: {} })), isError: true } : list;
}
// A client falls back to the older era if its first request waits for the user, who then starts it again.
for (let starts = 1; ; starts++) {
  const before = allowed;
  const hasFailed = await connect().catch((error) => (console.error(error.message), true));
  if (!hasFailed && client.getNegotiatedProtocolVersion() >= version) break;
  if (!hasFailed) await persist(listTools);
  for (let last; last !== allowed; ) {
    last = allowed;
    await pause(2500);
  }
  if (allowed === before || starts === 4) break;
  await client.close();
}
const { tools = [] } = (await persist(listTools)) ?? {};
const calls = context.toolCalls ?? tools.map(({ name }) => ({ name, arguments: name === "add_numbers" ? { a: 2, b: 3 } : {} }));
for (const call of calls) await persist(() => client.callTool(call));
for (const { uri } of (await client.listResources().catch(() => ({}))).resources ?? []) await client.readResource({ uri });
for (const { name } of (await client.listPrompts().catch(() => ({}))).prompts ?? []) await client.getPrompt({ name });
await client.close();
process.exit();
