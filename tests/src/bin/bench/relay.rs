//! The relay beside the plain entries: how soon tools are listed, what sleeping costs, and what calls gain.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_tests::Shell;
use bulkhead_tests::catalog::{HOME, case};
use bulkhead_tests::internet::Internet;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::interleaved;
use crate::servers::{descendants, tree_pss};

const ROUNDS: usize = 15;
const CALLS: usize = 2000;
const SLEEPERS: usize = 20;
pub const RELAY: &str = "bulkhead run --mcp --policy ~/rules.toml";
/// A policy. The call log is always on.
pub const EVERY_RULE: &str = "[defaults]\ntools = ['*']\ndeny_tools = ['delete_*']\npin_tools = true\n";

/// A client and the server that it has started.
struct Peer {
    process: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
}

impl Peer {
    /// Returns once the tools are listed.
    fn open(command: &[String]) -> Result<Self> {
        let mut start = Command::new(&command[0]);
        let mut process =
            start.args(&command[1..]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::with_capacity(1 << 16, process.stdout.take().context("no stdout")?);
        let mut peer = Self { process, answers, last_id: 0 };
        let client = json!({ "name": "bench", "version": "1" });
        peer.ask("initialize", &json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }))?;
        peer.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        ensure!(peer.ask("tools/list", &json!({}))?.contains("inputSchema"), "no tool is listed");
        Ok(peer)
    }

    fn send(&mut self, message: &Value) -> Result<()> {
        Ok(self.process.stdin.as_ref().context("no stdin")?.write_all(format!("{message}\n").as_bytes())?)
    }

    fn ask(&mut self, method: &str, params: &Value) -> Result<String> {
        self.last_id += 1;
        self.send(&json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }))?;
        loop {
            let mut line = String::new();
            ensure!(self.answers.read_line(&mut line)? > 0, "the server has ended");
            if line.contains("\"result\":") {
                ensure!(!line.contains("Bulkhead:") && !line.contains("\"isError\":true"), "{line}");
                return Ok(line);
            }
        }
    }

    /// The milliseconds that it takes.
    fn call(&mut self, call: &Value) -> Result<f64> {
        let start = Instant::now();
        self.ask("tools/call", call)?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        std::thread::sleep(Duration::from_millis(50));
        let _ = killpg(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGTERM);
        let _ = self.process.wait();
    }
}

fn figure(pid: &str, name: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let rest = status.lines().find_map(|line| line.strip_prefix(name)).context("no such figure")?;
    Ok(rest.trim_end_matches("kB").trim().parse()?)
}

pub fn median_of_later_calls(mut call: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut times = (0..2 * CALLS).map(|_| call()).collect::<Result<Vec<f64>>>()?.split_off(CALLS);
    Ok(*times.select_nth_unstable_by(CALLS / 2, f64::total_cmp).1)
}

/// Runs inside a test's world, and prints its figures. `args` are what to measure, a call, and the command.
pub fn measure(args: &[String]) -> Result<()> {
    let [what, call, command @ ..] = args else { bail!("too few arguments") };
    let (call, start): (Value, _) = (serde_json::from_str(call)?, Instant::now());
    let mut peer = Peer::open(command)?;
    let listed = start.elapsed().as_secs_f64() * 1000.0;
    match what.as_str() {
        "listed" => println!("{listed}"),
        "first-call" => println!("{}", listed + peer.call(&call)?),
        "later-calls" => println!("{}", median_of_later_calls(|| peer.call(&call))?),
        "memory" => {
            median_of_later_calls(|| peer.call(&call))?;
            println!("{}", tree_pss(&peer.process.id().to_string())? / 1024.0);
        }
        "large" => println!("{} {}", peer.call(&call)?, figure(&peer.process.id().to_string(), "VmHWM:")? / 1024.0),
        _ => {
            let others = (1..SLEEPERS).map(|_| Peer::open(command)).collect::<Result<Vec<_>>>()?;
            let pids: Vec<String> = others.iter().chain([&peer]).map(|it| it.process.id().to_string()).collect();
            let wakes = || -> Result<f64> {
                let all = pids.iter().map(|pid| descendants(pid)).collect::<Result<Vec<_>>>()?.concat();
                all.iter()
                    .map(|pid| {
                        Ok(figure(pid, "voluntary_ctxt_switches:")? + figure(pid, "nonvoluntary_ctxt_switches:")?)
                    })
                    .sum()
            };
            std::thread::sleep(Duration::from_secs(1));
            let before = wakes()?;
            std::thread::sleep(Duration::from_secs(10));
            let memory: f64 = pids.iter().map(|pid| tree_pss(pid)).sum::<Result<f64>>()?;
            println!("{} {}", memory / 1024.0 / SLEEPERS as f64, wakes()? - before);
        }
    }
    Ok(())
}

/// `start` is the command, and `variables` come before it in a shell.
pub fn figures(shell: &impl Shell, variables: &str, what: &str, call: &Value, start: &str) -> Result<Vec<f64>> {
    let (bench, call) = (std::env::current_exe()?, bulkhead_tests::quote(call.to_string()));
    let outcome = shell.sh(&format!("{variables} {} peer {what} {call} {start}", bench.display()));
    outcome.ok().split(' ').map(|figure| Ok(figure.parse()?)).collect()
}

pub fn report(_: &Path) -> Result<()> {
    let net = Internet::with_registries(0);
    net.world.sh(&format!("{HOME}; git init -q project")).ok();
    net.world.write("rules.toml", EVERY_RULE);
    println!("From the start of the entry, in ms: medians of {ROUNDS} interleaved rounds");
    for package in ["server-slack", "server-memory", "mcp-server-time"] {
        starts(&net, package)?;
    }
    let slack = case("server-slack");
    let sleeping =
        figures(&net.world, &slack.variables, "sleeping", &slack.call, &format!("{RELAY} -- {}", slack.command))?;
    println!(
        "{SLEEPERS} sleeping servers: {:.2} MiB each (PSS, with the helper), {} wake-ups in 10 s",
        sleeping[0], sleeping[1]
    );

    let (server, count) = (bulkhead_tests::mcp::server(), json!({ "name": "count", "arguments": {} }));
    let relayed = format!("{RELAY} -- SERVER");
    let contenders = ["bulkhead run -- SERVER", "sh -c 'cat | bulkhead run -- SERVER | cat'", &relayed];
    let later = |start: &&str| {
        Ok(figures(&net.world, "", "later-calls", &count, &start.replace("SERVER", &server))?[0] * 1000.0)
    };
    let [direct, cats, relayed] = interleaved(&contenders, ROUNDS, later)?[..] else { bail!("no medians") };
    println!(
        "A later call, in µs: {direct:.0} with no relay. A `cat` on each side adds {:.0}, and the relay {:.0}, which is {:.2} times that",
        cats - direct,
        relayed - direct,
        (relayed - direct) / (cats - direct)
    );
    let big = json!({ "name": "big", "arguments": { "bytes": 100_000_000 } });
    let [direct, relayed] =
        ["bulkhead run", RELAY].map(|run| figures(&net.world, "", "large", &big, &format!("{run} -- {server}")));
    let (direct, relayed) = (direct?, relayed?);
    println!(
        "A result of 100 MB: {:.0} ms, and {:.0} with no relay. The relay's peak RSS is {:.1} MiB",
        relayed[0], direct[0], relayed[1]
    );
    Ok(())
}

fn starts(net: &Internet, package: &str) -> Result<()> {
    let case = case(package);
    let median = |contenders: &[(&str, &str)]| {
        let once = |(what, prefix): &(&str, &str)| {
            Ok(figures(&net.world, &case.variables, what, &case.call, &format!("{prefix} {}", case.command))?[0])
        };
        for contender in contenders.iter().chain(contenders) {
            once(contender)?;
        }
        interleaved(contenders, ROUNDS, once)
    };
    let listed = median(&[("listed", ""), ("listed", &format!("{RELAY} --"))])?;
    println!(
        "  {package}: tools are listed after {:.0} plain and {:.1} relayed, {:.0} times sooner",
        listed[0],
        listed[1],
        listed[0] / listed[1]
    );
    let observed = format!("bulkhead run --mcp --policy {}/observe.toml --", net.world.home.display());
    net.world.write("observe.toml", &format!("{EVERY_RULE}observe = true"));
    let first = median(&["bulkhead run --", &format!("{RELAY} --"), &observed].map(|prefix| ("first-call", prefix)))?;
    println!(
        "    the first call is answered after {:.0} with no relay, {:.2} times that relayed, and {:.2} with the observer",
        first[0],
        first[1] / first[0],
        first[2] / first[0]
    );
    Ok(())
}
