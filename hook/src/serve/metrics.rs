//! The node's metrics in Prometheus's text format. No label names a run, so that a turn adds no series.

use std::sync::{Arc, Mutex};

use bulkhead_stats::prometheus::{family, label};

use super::counters::{Agent, Names, Server};
use super::lock;

type Metric = (&'static str, &'static str, fn(&Server) -> f64);

const OF_SERVERS: [Metric; 12] = [
    ("server_starts_total", "Sandboxes that were started", |it| it.starts as f64),
    ("server_exits_total", "Sandboxes that have ended", |it| it.exits as f64),
    ("server_failures_total", "Sandboxes that have ended with an error, or could not start", |it| it.failures as f64),
    ("server_oom_kills_total", "Sandboxes that were ended for their memory", |it| it.oom_kills as f64),
    ("server_network_refusals_total", "Hosts and requests that were refused", |it| it.refused_hosts as f64),
    ("server_tool_refusals_total", "Calls that a rule for tools has refused", |it| it.refused_tools as f64),
    ("server_requests_total", "Requests for a host or a file that wait for an answer", |it| it.requests as f64),
    ("server_cpu_seconds_total", "CPU time used", |it| it.cpu_seconds),
    ("server_running", "Sandboxes that run now", |it| it.now.runs as f64),
    ("server_memory_bytes", "Memory in use, cached files included", |it| it.now.memory_bytes as f64),
    ("server_memory_limit_bytes", "The sum of the memory limits", |it| it.now.memory_limit_bytes as f64),
    ("server_tasks", "Processes and threads", |it| it.now.tasks as f64),
];

fn labels(Names { namespace, pod, container }: &Names) -> String {
    let all = [("namespace", namespace), ("pod", pod), ("container", container)];
    all.iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| label(name, value))
        .collect::<Vec<_>>()
        .join(",")
}

pub fn render(agents: &[Arc<Mutex<Agent>>]) -> String {
    let (mut running, mut dropped, mut servers) = (Vec::new(), Vec::new(), Vec::new());
    for agent in agents {
        let mut agent = lock(agent);
        agent.measure();
        let own = labels(&agent.names);
        for (name, server) in &agent.servers {
            servers.push((format!("{own},{}", label("server", name)), server.clone()));
        }
        running.push((own.clone(), agent.containers.len().to_string()));
        dropped.push((own, agent.dropped_events.to_string()));
    }
    let version = (label("version", env!("CARGO_PKG_VERSION")), "1".into());
    let mut text = family("node_info", "The version that serves this node", [version].into_iter());
    text += &family("agent_running", "Whether the agent's container runs", running.into_iter());
    let help = "Audit events that were malformed, or too many for the node's log";
    text += &family("agent_dropped_events_total", help, dropped.into_iter());
    for (name, help, figure) in OF_SERVERS {
        text +=
            &family(name, help, servers.iter().map(|(labels, server)| (labels.clone(), figure(server).to_string())));
    }
    text
}
