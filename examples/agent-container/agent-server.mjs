// Stands for a platform's agent server, which knows nothing of Bulkhead: each POST is one turn of Claude Code.
import { spawn } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import { parseEnv } from "node:util";

for (const name of ["TRINITY_MCP_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"]) {
  if (!process.env[name]) throw new Error(`${name} is not set`);
}

// The first is for cgroup v2, and the second for v1.
const list = ["/sys/fs/cgroup/cgroup.procs", "/sys/fs/cgroup/pids/cgroup.procs"].find((path) => fs.existsSync(path));
const processes = () => fs.readFileSync(list, "utf8").split("\n").filter(Boolean);
const fromTheStart = new Set(processes());

// Ends what the turns have left running: each new process that the container's first one has adopted.
function sweepOrphans() {
  for (const pid of processes().filter((pid) => !fromTheStart.has(pid))) {
    try {
      if (!/^PPid:\t1$/m.test(fs.readFileSync(`/proc/${pid}/status`, "utf8"))) continue;
      process.kill(Number(pid), "SIGKILL");
      console.log(`ended the orphan ${pid}`);
    } catch {
      // It has ended by itself, or belongs to another user.
    }
  }
}

let turns = 0;
http.createServer((request, response) => {
  if (request.headers.authorization !== `Bearer ${process.env.TRINITY_MCP_API_KEY}`) return response.writeHead(401).end();
  const env = { ...process.env, ...parseEnv(fs.readFileSync(".env", "utf8")) };
  const args = ["--print", "--mcp-config", ".mcp.json", "--allowedTools", "mcp__slack", "mcp__files", "mcp__platform"];
  const claude = spawn("claude", args, { env, stdio: ["pipe", "pipe", "inherit"] });
  turns++;
  claude.on("close", () => --turns === 0 && sweepOrphans());
  request.pipe(claude.stdin);
  claude.stdout.pipe(response);
}).listen(8000, () => console.log("listening"));
