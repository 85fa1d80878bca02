// Usage: node osv.mjs RECORDS
// Stands in for OSV as https://google.github.io/osv.dev/api/ describes it, and prints its URL. RECORDS is a JSON list of
// advisories in OSV's format. A page has one advisory, where the real one has a thousand.
import http from "node:http";

const records = JSON.parse(process.argv[2]);

function page({ package: { ecosystem, name }, version, page_token = "0" }) {
  const concerns = (it) => it.package.ecosystem === ecosystem && it.package.name === name && it.versions.includes(version);
  const [first, second] = records.filter((record) => record.affected.some(concerns)).slice(Number(page_token));
  if (!first) return {};
  return { vulns: [{ id: first.id, modified: "2026-01-01T00:00:00Z" }], ...(second && { next_page_token: String(Number(page_token) + 1) }) };
}

const server = http.createServer(async (request, response) => {
  const body = Buffer.concat(await request.toArray());
  let answer = request.method === "GET" && records.find((record) => request.url === `/v1/vulns/${record.id}`);
  if (request.method === "POST" && request.url === "/v1/querybatch") {
    const { queries } = JSON.parse(body);
    if (queries.length > 1000 || queries.some((it) => !["npm", "PyPI"].includes(it.package.ecosystem))) return response.writeHead(400).end();
    answer = { results: queries.map(page) };
  }
  response.writeHead(answer ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(answer || { code: 5, message: "Bug not found." }));
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.resume().on("end", () => process.exit());
