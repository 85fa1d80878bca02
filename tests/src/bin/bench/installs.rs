//! A first install into an empty store, beside npx's or uvx's own into an empty cache.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use bulkhead_tests::Shell;
use bulkhead_tests::internet::Internet;

use crate::interleaved;

const ROUNDS: usize = 5;
const FROM_NPM: [&str; 3] = ["@modelcontextprotocol/server-slack", "@upstash/context7-mcp", "figma-developer-mcp"];
const FROM_PYPI: [&str; 3] = ["mcp-server-time", "mcp-server-fetch", "workspace-mcp"];

pub fn report(_: &Path) -> Result<()> {
    let net = Internet::with_registries(0);
    println!("A cold install, with no start: medians of {ROUNDS} interleaved rounds");
    println!("  {:<46}{:>18}{:>8}", "", "ms: plain, ours", "ratio");
    let from_npm = FROM_NPM.map(|name| (name, "npx -y", format!("npx -y --package {name} true")));
    let from_pypi = FROM_PYPI.map(|name| (name, "uvx", format!("uvx --from {name} python -c ''")));
    for (name, launcher, plain) in from_npm.into_iter().chain(from_pypi) {
        let time = interleaved(&[plain, format!("bulkhead install -- {launcher} {name}")], ROUNDS, |command| {
            net.world.sh("chmod -R u+w .; rm -rf .npm .cache .local; sync").ok();
            let start = Instant::now();
            net.world.sh(command).ok();
            Ok(start.elapsed().as_secs_f64() * 1000.0)
        })?;
        println!("  {name:<46}{:>11.0}{:>7.0}{:>8.2}", time[0], time[1], time[1] / time[0]);
    }
    Ok(())
}
