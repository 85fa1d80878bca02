//! Each server of the catalog, sandboxed beside its plain entry: how soon it answers, and in how much memory.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bulkhead_tests::catalog::{HOME, case, cases};
use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Shell, stage};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::{interleaved, launch::pss};

const ROUNDS: usize = 5;
const INITIALIZE: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}}"#;

pub fn report(_: &Path) -> Result<()> {
    let net = Internet::with_registries(0);
    net.world.sh(&format!("{HOME}; git init -q project")).ok();
    let bench = std::env::current_exe()?;
    println!(
        "Warm start to the `initialize` reply, and PSS of all processes then: medians of {ROUNDS} interleaved rounds"
    );
    println!("  {:<46}{:>18}{:>8}{:>20}{:>8}", "", "ms: plain, ours", "sooner", "MiB: plain, ours", "share");
    for case in cases() {
        let measure = |prefix: &str| -> Result<(f64, f64)> {
            let outcome =
                net.world.sh(&format!("{} {} ready {prefix} {}", case.variables, bench.display(), case.command));
            let (time, memory) = outcome.ok().split_once(' ').context("no figures")?;
            Ok((time.parse()?, memory.parse()?))
        };
        let (contenders, mut memory) = ([(0, ""), (1, "bulkhead run --")], [Vec::new(), Vec::new()]);
        contenders.iter().try_for_each(|(_, prefix)| measure(prefix).map(drop))?;
        let time = interleaved(&contenders, ROUNDS, |(index, prefix)| {
            let (time, size) = measure(prefix)?;
            memory[*index].push(size);
            Ok(time)
        })?;
        let [plain, ours] = memory.map(|mut sizes| *sizes.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
        println!(
            "  {:<46}{:>11.0}{:>7.0}{:>8.2}{plain:>13.0}{ours:>7.0}{:>8.2}",
            case.package.replace("@modelcontextprotocol/", ""),
            time[0],
            time[1],
            time[0] / time[1],
            ours / plain
        );
    }
    Ok(())
}

/// What the saved compile cache is worth, under a Node that has one.
pub fn report_compile_cache(_: &Path) -> Result<()> {
    const ROUNDS: usize = 21;
    let net = Internet::with_registries(0);
    net.world.sh(&format!("{HOME}; git init -q project")).ok();
    let (bench, node) = (std::env::current_exe()?, stage().join("runtimes/node/bin"));
    println!("Warm start to the `initialize` reply under Node 24: medians of {ROUNDS} interleaved rounds");
    for package in ["server-memory", "server-filesystem", "context7-mcp", "notion-mcp-server", "@playwright/mcp"] {
        let case = case(package);
        let measure = |flags: &&str| -> Result<f64> {
            let start = format!("{} ready bulkhead run {flags} -- {}", bench.display(), case.command);
            let outcome = net.world.sh(&format!("PATH={}:$PATH {} {start}", node.display(), case.variables));
            Ok(outcome.ok().split_once(' ').context("no figures")?.0.parse()?)
        };
        let contenders = ["--name without --set NODE_DISABLE_COMPILE_CACHE=1", "--name with"];
        for flags in &contenders {
            measure(flags)?;
            let start = format!("bulkhead run {flags} -- {}", case.command);
            // Its status is that of `timeout`.
            let _ = net.world.sh(&format!(
                "sleep 3 | PATH={}:$PATH {} timeout 2.5 {start}",
                node.display(),
                case.variables
            ));
        }
        let time = interleaved(&contenders, ROUNDS, measure)?;
        println!(
            "  {package:<24}{:>6.0} ms without the cache{:>6.0} ms with it{:>7.2}",
            time[0],
            time[1],
            time[1] / time[0]
        );
    }
    Ok(())
}

/// Starts `command`, and prints the milliseconds to its first answer, and the MiB that its processes then have.
pub fn ready(command: &[String]) -> Result<()> {
    let start = Instant::now();
    let mut server = Command::new(&command[0])
        .args(&command[1..])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    writeln!(server.stdin.as_ref().context("no stdin")?, "{INITIALIZE}")?;
    let mut lines = BufReader::new(server.stdout.as_mut().context("no stdout")?).lines().map_while(Result::ok);
    lines.find(|line| line.contains("serverInfo")).context("the server did not answer")?;
    let (time, memory) = (start.elapsed(), tree_pss(&server.id().to_string())?);
    // Lets a server that ends with its stdin do so, as it would under a client.
    drop(server.stdin.take());
    std::thread::sleep(Duration::from_millis(200));
    let _ = killpg(Pid::from_raw(server.id().cast_signed()), Signal::SIGTERM);
    server.wait()?;
    println!("{} {}", time.as_secs_f64() * 1000.0, memory / 1024.0);
    Ok(())
}

/// With the process itself.
pub fn descendants(pid: &str) -> Result<Vec<String>> {
    let mut all = vec![pid.to_owned()];
    for thread in Path::new("/proc").join(pid).join("task").read_dir()? {
        for child in std::fs::read_to_string(thread?.path().join("children")).unwrap_or_default().split_whitespace() {
            all.extend(descendants(child)?);
        }
    }
    Ok(all)
}

pub fn tree_pss(pid: &str) -> Result<f64> {
    descendants(pid)?.iter().map(|pid| pss(pid)).sum()
}
