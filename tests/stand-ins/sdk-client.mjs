// Usage: node sdk-client.mjs SDK MODE LINE COMMAND [ARG]...
// With the official TypeScript client in the folder SDK, has the stand-in server run LINE twice, and says yes to a question.
// MODE is legacy or auto. Prints the protocol's version, each question, and whether each call failed.
import { createRequire } from "node:module";

const [sdk, mode, line, command, ...args] = process.argv.slice(2);
const load = createRequire(`${sdk}/`);
const { Client } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");

const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} }, versionNegotiation: { mode } });
client.setRequestHandler("elicitation/create", ({ params }) => {
  console.log(`asked: ${params.message.split("\n")[1]}`);
  return { action: "accept", content: { decision: "session" } };
});
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
console.log(client.getNegotiatedProtocolVersion());
await client.listTools();
for (const _ of [1, 2]) {
  const result = await client.callTool({ name: "sh", arguments: { line } });
  console.log(result.isError ? "failed" : result.content[0].text);
}
await client.close();
