//! Beside a Docker engine: a `docker` entry, the hook, and the shim on a bundle with Docker's seccomp profile.

use std::path::Path;

use anyhow::{Context, Result};
use bulkhead_tests::docker::{Container, Host};
use bulkhead_tests::registry::Registry;
use bulkhead_tests::{Shell, World, stage};
use serde_json::{Value, json};

use crate::launch::{leave_one_cgroup_version, time};
use crate::{command, interleaved, output};

const ROUNDS: usize = 21;
const SHIM_ROUNDS: usize = 101;

pub fn report(home: &Path) -> Result<()> {
    entry()?;
    let lines = ["", "--runtime bulkhead"].map(|flags| format!("docker run --rm {flags} agent true"));
    let medians = interleaved(&lines, 3 * ROUNDS, |line| time(home, line))?;
    println!("`docker run --rm` of `true`: medians of {} interleaved rounds", 3 * ROUNDS);
    println!(
        "  plain {:.0} ms, under the hook {:.0} ms: {:.3} times as long",
        medians[0],
        medians[1],
        medians[1] / medians[0]
    );
    shim(home)
}

fn entry() -> Result<()> {
    let world = World::new(0);
    let registry = Registry::open(&world);
    let image = registry.push_real_server(&world);
    // The script has a /run of its own, without the engine's socket.
    let engine = format!("DOCKER_HOST=unix:///proc/{}/root/run/docker.sock", std::process::id());
    println!("A warm `docker` entry, to its `initialize` reply: medians of {ROUNDS} interleaved rounds");
    for (name, words) in [
        ("the filesystem server, on Node", format!("{image} /tmp")),
        ("a script that answers at once", format!("--entrypoint sh {image} -c 'read _; echo serverInfo; cat'")),
    ] {
        let ready = |prefix: &&str| -> Result<f64> {
            let bench = std::env::current_exe()?;
            let outcome = world.sh(&format!("{engine} {} ready {prefix} docker run -i --rm {words}", bench.display()));
            Ok(outcome.ok().split(' ').next().context("no figure")?.parse()?)
        };
        let contenders = ["", "bulkhead run --"];
        contenders.iter().try_for_each(|prefix| ready(prefix).map(drop))?;
        let [docker, ours] = interleaved(&contenders, ROUNDS, ready)?[..] else { continue };
        println!("  {name:<34}docker run {docker:>4.0} ms, bulkhead {ours:>4.0} ms: {:.2} times sooner", docker / ours);
    }
    let listed = |prefix: &&str| {
        let start = format!("{prefix} docker run -i --rm {image} /tmp");
        Ok(crate::relay::figures(&world, &engine, "listed", &Value::Null, &start)?[0])
    };
    listed(&"bulkhead run --mcp --")?;
    let medians = interleaved(&["", "bulkhead run --mcp --"], ROUNDS, listed)?;
    println!(
        "  its tools are listed after {:.0} ms, and {:.1} relayed: {:.0} times sooner",
        medians[0],
        medians[1],
        medians[0] / medians[1]
    );
    Ok(())
}

fn shim(home: &Path) -> Result<()> {
    let container = Container::new("");
    let dockers: Value =
        serde_json::from_str(Host.sh(&format!("cat $(find /run -path '*{}/config.json')", container.id)).ok())?;
    drop(container);
    let folder = home.join("oci");
    std::fs::create_dir_all(folder.join("rootfs"))?;
    std::fs::copy(stage().join("busybox"), folder.join("rootfs/true"))?;
    output(command(&folder, "bulkhead-shim spec"))?;
    let mut config: Value = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
    (config["process"]["args"], config["process"]["terminal"]) = (json!(["/true"]), false.into());
    (config["linux"]["seccomp"], config["ociVersion"]) = (dockers["linux"]["seccomp"].clone(), "1.0.2".into());
    std::fs::write(folder.join("config.json"), config.to_string())?;

    leave_one_cgroup_version();
    let runtimes = ["bulkhead-shim", "crun", "runc"];
    let medians = interleaved(&runtimes, SHIM_ROUNDS, |runtime| time(&folder, &format!("{runtime} run bench")))?;
    println!("`run` of one bundle with Docker's seccomp profile: medians of {SHIM_ROUNDS} interleaved rounds");
    let size =
        |name| Ok::<_, anyhow::Error>(Host.sh(&format!("stat -Lc %s $(command -v {name})")).ok().parse::<f64>()? / 1e6);
    for (runtime, median) in runtimes.iter().zip(&medians) {
        let (own, shims) = (size(runtime)?, size(&runtimes[0])?);
        println!(
            "  {runtime:<16}{median:>7.2} ms{own:>7.2} MB   the shim: {:.2} of the time, {:.2} of the size",
            medians[0] / median,
            shims / own
        );
    }
    Ok(())
}
