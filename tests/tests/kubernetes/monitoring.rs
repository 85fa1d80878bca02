//! Incidents as an operator sees them: in the node's log, and in a real Prometheus with the chart's rules and dashboard.

use bulkhead_tests::kubernetes::{Cluster, await_output, mount, pod, start};
use bulkhead_tests::mcp::{Client, Era, server};
use bulkhead_tests::{Running, Shell, quote, stage};
use serde_json::{Value, json};

use crate::NODES_POD;

const PROMETHEUS: &str = "http://127.0.0.1:9090/api/v1";

/// It finds the chart's pod as the PodMonitor would. The second target stands for a node that is down.
fn start_prometheus() -> Running {
    let relabelings = json!([
        { "source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": "metrics", "action": "keep" },
        { "source_labels": ["__meta_kubernetes_pod_node_name"], "target_label": "node" },
    ]);
    let job = json!({
        "job_name": "bulkhead", "honor_labels": true, "relabel_configs": relabelings,
        "kubernetes_sd_configs": [{ "role": "pod", "kubeconfig_file": "/run/cluster/kubeconfig" }],
        "static_configs": [{ "targets": ["127.0.0.1:9"], "labels": { "__meta_kubernetes_pod_container_port_name": "metrics" } }],
    });
    let config = json!({
        "global": { "scrape_interval": "2s", "evaluation_interval": "2s" },
        "rule_files": [stage().join("chart/files/alerts.yaml")], "scrape_configs": [job],
    });
    Cluster.start(&format!(
        "cd $(mktemp -d -p /run); printf %s {} > config
         exec prometheus --config.file config --storage.tsdb.path data --web.listen-address 127.0.0.1:9090",
        quote(config.to_string())
    ))
}

fn query(expression: &str, filter: &str) -> String {
    format!("curl -s {PROMETHEUS}/query --data-urlencode query={} | jq -c {}", quote(expression), quote(filter))
}

#[test]
fn incidents_outlive_their_servers_and_every_query_of_the_chart_finds_them() {
    let stand_ins = stage().join("stand-ins").display().to_string();
    let mut spec = pod("watched");
    mount(&mut spec, &stand_ins, &stand_ins);
    let agent = start("watched", &spec);
    for _ in 0..3 {
        agent.sh("bulkhead run --name hog --memory 32M -- probe hog 64").says(137, &[]);
    }
    agent.sh("bulkhead run --name refused --write ~/.config/bulkhead -- true").says(125, &[]);
    let relayed = format!("exec bulkhead run --mcp --name s --deny-tools echo -- {}", server());
    let mut client = Client::open(&agent, &relayed, Era::Initialize, false);
    client.sh("getent hosts blocked.example.test").has(false, &["bulkhead allow s blocked.example.test"]);
    client.call("echo", json!({})).has(true, &["Bulkhead"]);
    agent.sh("probe send /run/bulkhead/node/events 1 'no record'").ok();

    // It starts late, so it first sees each counter above zero.
    let _prometheus = start_prometheus();
    let kills =
        "bulkhead_server_oom_kills_total{namespace='default',pod='watched',container='agent',server='hog',node='node'}";
    await_output(&Cluster, &query(kills, ".data.result[0].value[1]"), "\"3\"");
    let failures = query("bulkhead_server_failures_total{server='refused'}", ".data.result[0].value[1]");
    await_output(&Cluster, &failures, "\"1\"");
    let rules = std::fs::read_to_string(stage().join("chart/files/alerts.yaml")).unwrap();
    let alerts: Vec<&str> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert_eq!(alerts.len(), 7);
    for alert in alerts {
        let own = format!("ALERTS{{alertname='{alert}',pod=~'watched|'}}");
        await_output(&Cluster, &query(&own, ".data.result | length > 0"), "true");
    }
    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(stage().join("chart/files/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for target in targets {
        let expression =
            target["expr"].as_str().unwrap().replace("$namespace", "default").replace("$__rate_interval", "1m");
        let filter = "[.data.result[].value[1] | tonumber] | max > 0";
        client.sh("head -c 9999999 /dev/zero | md5sum").ok();
        await_output(&Cluster, &query(&expression, filter), "true");
    }

    agent.sh("rm -r ~/.local/state/bulkhead/audit*").ok();
    let own =
        "fromjson? | select(.namespace == \"default\" and .pod == \"watched\" and .container == \"agent\") | .record";
    let events = Cluster
        .sh(&format!("kubectl logs {NODES_POD} --tail -1 | jq -Rr '{own} | \"\\(.server) \\(.event)\"' | sort -u"));
    for event in ["hog start", "hog out_of_memory", "hog exit", "s denied", "s request", "s tool_refused"] {
        assert!(events.ok().lines().any(|line| line == event), "{event}: {events:?}");
    }
    drop(client);
    Cluster.sh("kubectl delete pod watched").ok();
    await_output(&Cluster, &query("bulkhead_agent_running{pod='watched'}", ".data.result[0].value[1]"), "\"0\"");
    assert_eq!(Cluster.sh(&query(kills, ".data.result[0].value[1]")).ok(), "\"3\"");
}

#[test]
fn the_objects_for_the_prometheus_operator_and_grafana_hold_the_charts_files() {
    let flags = "--set metrics.operator=true,metrics.dashboard=true,metrics.allowFrom[0].podSelector.matchLabels.app=prometheus";
    let objects = format!(
        "helm template bulkhead {}/chart {flags} --show-only templates/monitoring.yaml | kubectl patch --local --filename - --type merge --patch {{}} --output json",
        stage().display()
    );
    let shown = "{NetworkPolicy: .spec.ingress[0].from, PodMonitor: .spec.podMetricsEndpoints[0].honorLabels, \
                 PrometheusRule: (.spec.groups[0].rules | length), ConfigMap: (.data[\"bulkhead.json\"] // \"{}\" | fromjson.uid)}[.kind]";
    let found = Cluster.sh(&format!("{objects} | jq -c {} | sort", quote(shown)));
    assert_eq!(found.ok(), "\"bulkhead\"\n7\n[{\"podSelector\":{\"matchLabels\":{\"app\":\"prometheus\"}}}]\ntrue");
}
