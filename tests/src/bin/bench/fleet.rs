//! On a Kubernetes node: a pod's start, the memory of sleeping servers, and the cost of a scrape.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use bulkhead_tests::kubernetes::{Cluster, Container, apply, await_output, mount, pod, start};
use bulkhead_tests::mcp::server;
use bulkhead_tests::{Shell, quote, stage};
use serde_json::{Value, json};

use crate::interleaved;
use crate::launch::pss;

const START_ROUNDS: usize = 21;
const SCRAPE_ROUNDS: usize = 31;
const PODS: usize = 30;
const SERVERS_IN_A_POD: usize = 10;
const SERVE: &str = "pgrep --full '^/usr/bin/bulkhead-hook serve'";

pub fn report(_: &Path) -> Result<()> {
    pod_start()?;
    let pods = start_pods();
    sleeping_servers(&pods)?;
    scrapes(&pods)
}

fn pod_start() -> Result<()> {
    let until_ready = |class: &Value| {
        let mut spec = pod("timed");
        spec["spec"]["runtimeClassName"] = class.clone();
        // Each kubectl takes some time to start, so the one that waits is there before the pod.
        let mut watch =
            Cluster.start("exec kubectl get pods --field-selector metadata.name=timed --watch --no-headers");
        std::thread::sleep(std::time::Duration::from_millis(300));
        apply(&spec);
        let created = Instant::now();
        while !watch.line().contains("1/1") {}
        let time = created.elapsed().as_secs_f64() * 1e3;
        Cluster.sh("kubectl delete pod timed").ok();
        Ok(time)
    };
    let medians = interleaved(&[Value::Null, json!("bulkhead")], START_ROUNDS, until_ready)?;
    println!("From a pod's creation until it is ready: medians of {START_ROUNDS} interleaved rounds");
    println!(
        "  default runtime {:.0} ms, bulkhead {:.0} ms: {:.3} times as long",
        medians[0],
        medians[1],
        medians[1] / medians[0]
    );
    Ok(())
}

fn start_pods() -> Vec<Container> {
    let stand_ins = stage().join("stand-ins").display().to_string();
    let specs = (0..PODS).map(|number| {
        let mut spec = pod(&format!("p{number}"));
        mount(&mut spec, &stand_ins, &stand_ins);
        apply(&spec);
        spec
    });
    let specs: Vec<Value> = specs.collect();
    specs.iter().enumerate().map(|(number, spec)| start(&format!("p{number}"), spec)).collect()
}

/// A server ends with the process that has started it, so that one stays.
fn start_as_client(pod: &Container, script: &str) {
    pod.sh(&format!("({script}; exec sleep 9999) > /dev/null 2>&1 < /dev/null &")).ok();
}

/// In MiB.
fn pss_of(listing: &str) -> Result<f64> {
    Ok(Cluster.sh(listing).ok().lines().map(pss).sum::<Result<f64>>()? / 1024.0)
}

fn sleeping_servers(pods: &[Container]) -> Result<()> {
    let hello =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "b", "version": "1" } });
    let session = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" }),
    ];
    // A FIFO that is open for writing too never ends, so each relay stays with no client beside it.
    let begin = format!(
        "cd; begin() {{ mkfifo in$1; bulkhead run --mcp --name s --start lazy -- {} 0<> in$1 > out$1 2> said$1 &
                        printf '%s\\n' {} > in$1; until grep -q inputSchema out$1; do sleep 0.05; done; }}",
        server(),
        session.map(|message| quote(message.to_string())).join(" ")
    );
    for pod in pods {
        pod.sh(&format!("{begin}; begin 0; kill $!; wait; true")).ok();
    }
    let charged = || -> Result<f64> {
        let file = "cat /sys/fs/cgroup/kubepods/memory.current 2> /dev/null || cat /sys/fs/cgroup/memory/kubepods/memory.usage_in_bytes";
        Ok(Cluster.sh(file).ok().parse::<f64>()? / f64::from(1 << 20))
    };
    let before = charged()?;
    for pod in pods {
        start_as_client(pod, &format!("{begin}; for n in $(seq {SERVERS_IN_A_POD}); do begin $n; done"));
        await_output(pod, "echo \"[$(bulkhead stats | grep -c asleep)]\"", &format!("[{SERVERS_IN_A_POD}]"));
    }
    let (relays, serve, added) = (pss_of("pgrep --exact bulkhead")?, pss_of(SERVE)?, charged()? - before);
    println!("{PODS} pods with {SERVERS_IN_A_POD} sleeping servers each, for each pod");
    println!(
        "  PSS of Bulkhead's processes {:.1} MiB, with `serve`, which has {serve:.1} MiB in all",
        (relays + serve) / PODS as f64
    );
    println!("  charged to its cgroup, the kernel's own memory included: {:.1} MiB", added / PODS as f64);
    Ok(())
}

fn scrapes(pods: &[Container]) -> Result<()> {
    let address = Cluster.sh("kubectl get pods --namespace bulkhead --output jsonpath='{.items[0].status.podIP}'");
    let curl = format!("curl -s {}:9847/metrics", address.ok());
    println!("A scrape of that node: medians of {SCRAPE_ROUNDS}");
    let mut started = 0;
    for each in [1, 3, SERVERS_IN_A_POD] {
        let (run, first) = ("bulkhead run --name r$n -- sleep 9999 > /dev/null 2>&1 < /dev/null", started + 1);
        for pod in pods {
            start_as_client(pod, &format!("for n in $(seq {first} {each}); do {run} & done"));
        }
        started = each;
        let count = each * PODS;
        await_output(
            &Cluster,
            &format!("echo \"[$({curl} | grep -c '^bulkhead_server_running.* 1$')]\""),
            &format!("[{count}]"),
        );
        let timed = format!("{curl} --output /dev/null --write-out '%{{time_total}}'");
        let time = interleaved(&[()], SCRAPE_ROUNDS, |()| Ok(Cluster.sh(&timed).ok().parse::<f64>()? * 1e3))?[0];
        let bytes = Cluster.sh(&format!("{curl} | wc -c"));
        println!(
            "  {count:>3} running servers: {time:.1} ms, {:.3} ms for each; {} bytes",
            time / count as f64,
            bytes.ok()
        );
    }
    println!("  `serve` then has a PSS of {:.1} MiB", pss_of(SERVE)?);
    Ok(())
}
