// Stands in for npm's registry and PyPI. It serves the mirror of real packages, and what a test puts in `published`.
// A file's age is its version's, unless there is a file `no-dates`.
// At packages.corp.test it wants a login. own.corp.test has only what is in the
// folder of that name. Below /hidden, a registry answers 404 without a login.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";

const TOKEN = "made-up-registry-token";
const LOGINS = [`Bearer ${TOKEN}`, `Basic ${btoa(`me:${TOKEN}`)}`];
export const REGISTRIES = ["registry.npmjs.org", "pypi.org", "files.pythonhosted.org", "packages.corp.test", "open.corp.test", "own.corp.test"];

const mirror = path.join(path.dirname(new URL(import.meta.url).pathname), "../mirror");
const filesIn = (folder) => (fs.existsSync(folder) ? fs.readdirSync(folder).map((name) => path.join(folder, name)) : []);
const files = (ecosystem, origin) =>
  (origin.endsWith("own.corp.test") ? ["own.corp.test"] : [mirror, "published"]).flatMap((folder) => filesIn(`${folder}/${ecosystem}`));
const hash = (algorithm, file, encoding) => createHash(algorithm).update(fs.readFileSync(file)).digest(encoding);
const time = (file) => (fs.existsSync("no-dates") ? undefined : fs.statSync(file).mtime.toISOString());
const manifests = new Map();

function packument(name, origin) {
  const answer = { name, versions: {}, time: {}, "dist-tags": {} };
  for (const file of files("npm", origin).filter((file) => file.endsWith(".json"))) {
    if (!manifests.has(file)) manifests.set(file, JSON.parse(fs.readFileSync(file)));
    const [manifest, archive] = [manifests.get(file), file.replace(/json$/, "tgz")];
    if (manifest.name !== name) continue;
    const dist = { tarball: `${origin}/${name}/-/${path.basename(archive)}`, integrity: `sha512-${hash("sha512", archive, "base64")}` };
    answer.versions[manifest.version] = { ...manifest, dist };
    answer.time[manifest.version] = time(archive);
  }
  answer["dist-tags"].latest = Object.keys(answer.versions).sort((a, b) => a.localeCompare(b, "en", { numeric: true })).pop();
  return answer["dist-tags"].latest && answer;
}

function project(name, origin) {
  const isOwn = (file) => path.basename(file).split("-")[0].toLowerCase().replace(/[_.]+/g, "-") === name;
  const describe = (file) => ({
    filename: path.basename(file), url: `${origin}/files/${path.basename(file)}`,
    hashes: { sha256: hash("sha256", file, "hex") }, "upload-time": time(file),
  });
  const own = files("pypi", origin).filter(isOwn).map(describe);
  return own.length > 0 && { meta: { "api-version": "1.1" }, name, files: own };
}

export function registry(host, request, response) {
  const url = decodeURIComponent(request.url).replace(`/${TOKEN}`, "").replace(/^\/hidden/, "");
  if (request.url.startsWith("/hidden") && !LOGINS.includes(request.headers.authorization)) return response.writeHead(404).end();
  if (host === "packages.corp.test" && !LOGINS.includes(request.headers.authorization)) return response.writeHead(401).end();
  // While this file exists, what it names is never delivered.
  if (fs.existsSync("stalled") && url.endsWith(fs.readFileSync("stalled", "utf8").trim())) return;
  const file = (url.includes("/-/") ? files("npm", host) : url.startsWith("/files/") ? files("pypi", host) : []).find((it) => path.basename(it) === path.basename(url));
  if (file) {
    response.writeHead(200, { "content-length": fs.statSync(file).size, "cache-control": "max-age=31536000, immutable" });
    return response.end(fs.readFileSync(file));
  }
  const isPython = url.startsWith("/simple/");
  const origin = `https://${host === "pypi.org" ? "files.pythonhosted.org" : host}`;
  const answer = isPython ? project(url.split("/")[2], origin) : packument(url.slice(1), origin);
  // As the real ones do: npm's wants to be asked again each time by npx, and PyPI's index is good for ten minutes.
  const headers = isPython
    ? { "content-type": "application/vnd.pypi.simple.v1+json", "cache-control": "max-age=600" }
    : { "content-type": "application/json" };
  response.writeHead(answer ? 200 : 404, answer ? headers : {}).end(JSON.stringify(answer || { error: "not found" }));
}
