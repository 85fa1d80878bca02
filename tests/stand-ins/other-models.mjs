// Stands in for OpenAI's Responses API and for Gemini's. As for the Messages API, the prompt is the model's script: `CALLS=`
// and a JSON list of [tool, input]. A tool is found by the end of its name. It ends by printing the results.
const body = async (request) => JSON.parse(Buffer.concat(await request.toArray()));
const scriptIn = (texts) => JSON.parse(texts.map((text) => /CALLS=(.*)/.exec(text ?? "")).find(Boolean)?.[1] ?? "[]");

export async function responses(request, response) {
  const { input, tools = [] } = await body(request);
  const results = input.filter((item) => item.type === "function_call_output").map((item) => JSON.stringify(item.output));
  const call = scriptIn(input.flatMap((item) => item.content ?? []).map((part) => part.text))[results.length];
  const offered = tools.flatMap((tool) => tool.tools?.map(({ name }) => ({ name, namespace: tool.name })) ?? [{ name: tool.name }]);
  const tool = call && offered.find(({ name }) => name?.endsWith(call[0]));
  const item = tool
    ? { type: "function_call", call_id: `call_${results.length}`, ...tool, arguments: JSON.stringify(call[1]) }
    : { type: "message", role: "assistant", id: "msg", content: [{ type: "output_text", text: JSON.stringify({ servers: [], results }) }] };
  const send = (type, fields) => response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`);
  response.writeHead(200, { "content-type": "text/event-stream" });
  send("response.created", { response: { id: "resp" } });
  send("response.output_item.done", { item });
  send("response.completed", { response: { id: "resp", usage: { input_tokens: 1, output_tokens: 1, total_tokens: 2 } } });
  response.end();
}

export async function generateContent(request, response) {
  const { contents, tools = [] } = await body(request);
  const parts = contents.flatMap((content) => content.parts);
  const results = parts.filter((part) => part.functionResponse).map((part) => JSON.stringify(part.functionResponse.response));
  const call = scriptIn(parts.map((part) => part.text))[results.length];
  const tool = call && tools.flatMap((it) => it.functionDeclarations ?? []).find(({ name }) => name.endsWith(call[0]));
  const part = tool ? { functionCall: { name: tool.name, args: call[1] } } : { text: JSON.stringify({ servers: [], results }) };
  const answer = JSON.stringify({ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }], usageMetadata: { totalTokenCount: 2 } });
  const isStream = request.url.includes("stream");
  response.writeHead(200, { "content-type": isStream ? "text/event-stream" : "application/json" }).end(isStream ? `data: ${answer}\n\n` : answer);
}
