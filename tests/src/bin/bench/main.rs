//! Measures Bulkhead beside its peers, in one run. `scripts/bench` starts it, as root, in a test bed.

mod clients;
mod engine;
mod fleet;
mod floor;
mod installs;
mod launch;
mod masks;
mod network;
mod relay;
mod secrets;
mod servers;
mod stats;
mod tools;
mod traffic;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let parts: &[fn(&Path) -> Result<()>] = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["client", kind, target] => return traffic::measure(kind, target),
        ["ready", ..] => return servers::ready(&args[1..]),
        ["peer", ..] => return relay::measure(&args[1..]),
        ["direct-calls"] => return tools::call_directly(),
        ["poll", path] => return masks::poll(path.as_ref()),
        [] => &[
            launch::report,
            masks::report,
            stats::report,
            network::report,
            servers::report,
            servers::report_compile_cache,
            installs::report,
            relay::report,
            tools::report,
            clients::report,
            secrets::report,
        ],
        ["engine"] => &[engine::report],
        ["fleet"] => &[fleet::report],
        ["stats"] => &[stats::report],
        ["secrets"] => &[secrets::report],
        ["servers"] => &[servers::report],
        ["cache"] => &[servers::report_compile_cache],
        ["installs"] => &[installs::report],
        ["relay"] => &[relay::report],
        ["tools"] => &[tools::report],
        ["clients"] => &[clients::report],
        ["launch"] => &[launch::report],
        ["masks"] => &[masks::report],
        ["network"] => &[network::report],
        _ => bail!(
            "usage: scripts/bench [launch | masks | stats | engine | fleet | network | servers | cache | installs | relay | tools | clients | secrets]"
        ),
    };
    ensure!(Path::new("/run/etc/changes").exists(), "it changes the network and /etc, so start it with scripts/bench");
    let home = tempfile::tempdir_in("/var/tmp")?;
    parts.iter().try_for_each(|part| part(home.path()))
}

/// Splits `line` at spaces. The command gets a scratch HOME, and no other variable but PATH.
fn command(home: &Path, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(home).stdin(Stdio::null());
    command.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

fn output(mut command: Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Takes one measurement of each contender in each round, in a new order each time, and returns their medians.
fn interleaved<T>(contenders: &[T], rounds: usize, mut measure: impl FnMut(&T) -> Result<f64>) -> Result<Vec<f64>> {
    let (mut samples, mut order) = (vec![Vec::new(); contenders.len()], (0..contenders.len()).collect::<Vec<_>>());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        random.shuffle(&mut order);
        for &index in &order {
            samples[index].push(measure(&contenders[index])?);
        }
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    Ok(samples.iter().map(|samples| samples[rounds / 2]).collect())
}
