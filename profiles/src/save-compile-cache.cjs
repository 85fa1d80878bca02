// Bulkhead has Node load this before a server. Node writes its compile cache only at a normal exit, but clients end
// their servers with signals, so each start would compile everything again.
const { flushCompileCache } = require("module");

if (process.env.NODE_OPTIONS === `--require ${__filename}`) {
  delete process.env.NODE_OPTIONS;
}
if (flushCompileCache) {
  for (const milliseconds of [1000, 10000]) {
    setTimeout(flushCompileCache, milliseconds).unref();
  }
}
