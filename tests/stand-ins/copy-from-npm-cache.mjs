// Usage: node copy-from-npm-cache.mjs TREE CACHE FOLDER
// Copies the tarball and the manifest of each package that npm has installed in TREE, as registry.mjs wants them.
import fs from "node:fs";

const [tree, cache, folder] = process.argv.slice(2);
const { packages } = JSON.parse(fs.readFileSync(`${tree}/package-lock.json`));
for (const [path, { integrity }] of Object.entries(packages)) {
  // A package for another platform is in the lock, but was not fetched.
  if (!integrity || !fs.existsSync(`${tree}/${path}`)) continue;
  const [algorithm, digest] = integrity.split(" ")[0].split("-");
  const hash = Buffer.from(digest, "base64").toString("hex");
  const cached = `${cache}/_cacache/content-v2/${algorithm}/${hash.slice(0, 2)}/${hash.slice(2, 4)}/${hash.slice(4)}`;
  fs.copyFileSync(cached, `${folder}/${hash.slice(0, 32)}.tgz`);
  fs.copyFileSync(`${tree}/${path}/package.json`, `${folder}/${hash.slice(0, 32)}.json`);
}
