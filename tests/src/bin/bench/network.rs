//! The gate beside other relays, in the test bed's closed network.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use bulkhead_tests::internet::PUBLIC;

use crate::traffic::{self, HOST};
use crate::{command, interleaved, output};

const ROUNDS: usize = 7;
/// A relay that loses connections leaves the client waiting for ever.
const GIVE_UP: &str = "timeout 20";

fn shell(home: &Path, script: &str) -> Command {
    let mut shell = command(home, "sh -ec");
    shell.arg(format!("ulimit -n 8192\n{script}"));
    shell
}

pub fn report(home: &Path) -> Result<()> {
    // pasta copies an interface that has a default route.
    let set_up = format!(
        "ip route add local {PUBLIC} dev lo; echo {PUBLIC} {HOST} >> /etc/hosts
         ip link add near type veth peer far; ip link set near up; ip link set far up
         ip address add 10.200.0.2/24 dev near; ip route add default via 10.200.0.1
         echo 1 > /proc/sys/net/ipv4/tcp_tw_reuse; cp {} bench; chmod 755 .",
        std::env::current_exe()?.display()
    );
    output(shell(home, &set_up))?;
    let server = format!("{PUBLIC}:80").parse()?;
    std::thread::spawn(move || traffic::serve(server));
    let socat = format!("socat -b 262144 TCP-LISTEN:8080,fork,reuseaddr,backlog=4096,nodelay TCP:{PUBLIC}:80,nodelay");
    let mut socat = command(home, &socat).stderr(std::process::Stdio::null()).spawn()?;

    let client = format!("{GIVE_UP} ./bench client KIND");
    let contenders = [
        ("direct", format!("{client} {HOST}:80")),
        ("bulkhead, with the Host check", format!("bulkhead run --read bench --allow {HOST}:80 -- {client} {HOST}:80")),
        ("socat, 256 KiB buffers", format!("{client} 127.0.0.1:8080")),
        (
            "slirp4netns, MTU 65520",
            format!(
                "unshare --net sh -c 'until ip route | grep -q default; do sleep 0.01; done; {client} {HOST}:80' & inner=$!
                 until [ $(readlink /proc/$inner/ns/net) != $(readlink /proc/self/ns/net) ]; do :; done
                 slirp4netns --configure --mtu 65520 $inner tap0 > /dev/null 2>&1 & trap \"kill $!\" EXIT; wait $inner"
            ),
        ),
        ("pasta", format!("pasta --quiet --config-net --runas 0 -t none -u none -T none -U none -- {client} {HOST}:80")),
    ];
    let kinds = [
        ("bulk", "Bulk download, GiB/s", 0.0),
        ("rate", "New connections a second, one after another", 0.0),
        ("crowd", "1,000 connections at once, ms until all are answered", f64::INFINITY),
    ];
    for (kind, title, failed) in kinds {
        let measure = |(_, script): &(_, String)| {
            let figure = output(shell(home, &script.replace("KIND", kind))).and_then(|text| Ok(text.trim().parse()?));
            Ok(figure.inspect_err(|error| eprintln!("counted as the worst figure: {error}")).unwrap_or(failed))
        };
        let medians = interleaved(&contenders, ROUNDS, measure)?;
        println!("{title}: medians of {ROUNDS} interleaved rounds");
        for ((name, _), median) in contenders.iter().zip(&medians) {
            println!("  {name:<36}{median:>10.2}   bulkhead's is {:.2} times that", medians[1] / median);
        }
    }
    socat.kill()?;
    Ok(socat.wait().map(drop)?)
}
