// Usage: node call.mjs CALL COMMAND [ARG]...
// Starts an MCP server with the official SDK, calls a tool, and prints the result as one line of JSON.
// CALL is {"name": ..., "arguments": ...}, or - for one such call on each line of stdin.
// The client names the folders in $ROOTS as its roots.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [call, command, ...args] = process.argv.slice(2);
const patient = { timeout: 300_000 };
const roots = process.env.ROOTS?.split(":").map((folder) => ({ uri: pathToFileURL(folder).href }));
const client = new Client({ name: "bulkhead-tests", version: "1" }, { capabilities: roots ? { roots: {} } : {} });
if (roots) client.setRequestHandler(ListRootsRequestSchema, () => ({ roots }));
await client.connect(new StdioClientTransport({ command, args, env: process.env }), patient);
// A model takes this long to think of its first call.
await new Promise((done) => setTimeout(done, Number(process.env.PAUSE ?? 0)));
for await (const line of call === "-" ? createInterface({ input: process.stdin }) : [call]) {
  const result = await client.callTool(JSON.parse(line), undefined, patient);
  console.log(JSON.stringify(result));
  process.exitCode ||= result.isError ? 1 : 0;
}
await client.close();
