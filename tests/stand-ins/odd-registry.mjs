// Usage: odd-registry.mjs LAYER
// A registry with the faults that real ones have. It prints its port. Every image has one gzip
// layer that is labelled as plain, behind two indexes that name no platform. Each path fails once before it works.
import { createHash } from "node:crypto";
import fs from "node:fs";
import http from "node:http";

const OCI = "application/vnd.oci.image";
const stored = new Map();

function store(kind, content) {
  const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  const descriptor = { mediaType: `${OCI}.${kind}`, digest: `sha256:${createHash("sha256").update(bytes).digest("hex")}`, size: bytes.length };
  stored.set(descriptor.digest, { ...descriptor, bytes });
  return descriptor;
}

const layers = [store("layer.v1.tar", fs.readFileSync(process.argv[2]))];
const document = (kind, fields) => store(kind, { schemaVersion: 2, mediaType: `${OCI}.${kind}`, ...fields });
const image = (architecture) => document("manifest.v1+json", { layers, config: store("config.v1+json", { os: "linux", architecture, config: {} }) });
const index = (...manifests) => document("index.v1+json", { manifests });
const top = index(index(image("s390x"), image(process.arch === "x64" ? "amd64" : process.arch)));

const failed = new Set();
const server = http.createServer((request, response) => {
  const name = request.url.split("?")[0].split("/").pop();
  const found = stored.get(name === "latest" ? top.digest : name);
  if (!found) return response.end();
  const isFirstTry = !failed.has(name) && failed.add(name);
  const isLayer = name === layers[0].digest;
  // A mirror is given up on at its first failure.
  if (isFirstTry && !isLayer && !request.url.includes("ns=")) return response.writeHead(failed.size % 2 ? 503 : 429).end();
  response.writeHead(200, { "content-type": found.mediaType, "content-length": found.size, "docker-content-digest": found.digest });
  if (isFirstTry && isLayer) return response.write(found.bytes.subarray(0, 100), () => request.socket.destroy());
  response.end(found.bytes);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.resume().on("end", () => process.exit());
