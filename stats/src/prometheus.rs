//! Prometheus's text format. A figure that is absent has no sample.

use bulkhead_shim::cgroup::Usage;

use crate::{Calls, Server, Traffic};

/// A name that ends with `_total` is a counter's.
type Metric<T, N> = (&'static str, &'static str, fn(&T) -> N);

fn real(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

const OF_SERVERS: [Metric<Usage, Option<f64>>; 16] = [
    ("cpu_seconds_total", "CPU time used", |it| it.cpu_seconds),
    ("cpu_throttled_seconds_total", "Time spent waiting at the CPU limit", |it| it.cpu_throttled_seconds),
    ("cpu_throttled_periods_total", "Periods in which the CPU limit was met", |it| real(it.cpu_throttled_periods)),
    ("cpu_limit_cores", "The CPU limit", |it| it.cpu_limit_cores),
    ("memory_bytes", "Memory in use, cached files included", |it| real(it.memory_bytes)),
    ("memory_peak_bytes", "The most memory that was ever in use", |it| real(it.memory_peak_bytes)),
    ("memory_limit_bytes", "The memory limit", |it| real(it.memory_limit_bytes)),
    ("oom_kills_total", "Processes killed for memory", |it| real(it.oom_kills)),
    ("tasks", "Processes and threads", |it| real(it.tasks)),
    ("tasks_limit", "The limit on processes and threads", |it| real(it.tasks_limit)),
    ("tasks_refused_total", "Processes and threads refused at the limit", |it| real(it.tasks_refused)),
    ("disk_read_bytes_total", "Read from disks", |it| real(it.disk_read_bytes)),
    ("disk_written_bytes_total", "Written to disks", |it| real(it.disk_written_bytes)),
    ("cpu_pressure_ratio", "The recent share of time spent waiting for a CPU", |it| it.pressure.cpu),
    ("memory_pressure_ratio", "The recent share of time spent waiting for memory", |it| it.pressure.memory),
    ("io_pressure_ratio", "The recent share of time spent waiting for a disk", |it| it.pressure.io),
];

const OF_HOSTS: [Metric<Traffic, u64>; 4] = [
    ("connections_total", "Connections to a host", |it| it.connections),
    ("sent_bytes_total", "Sent to a host", |it| it.bytes_sent),
    ("received_bytes_total", "Received from a host", |it| it.bytes_received),
    ("denials_total", "Lookups, connections and requests that were refused", |it| it.denials),
];

const OF_TOOLS: [Metric<Calls, u64>; 2] = [
    ("tool_calls_total", "Calls of a tool", |it| it.calls),
    ("tool_errors_total", "Calls of a tool that failed or were refused", |it| it.errors),
];

/// The format has an escape for only one control character, so each is spelled out first.
pub fn label(name: &str, value: &str) -> String {
    let spelled = |it: char| if it.is_control() { it.escape_default().to_string() } else { it.into() };
    format!("{name}=\"{}\"", value.chars().map(spelled).collect::<String>().replace('\\', r"\\").replace('"', "\\\""))
}

fn labels(server: &Server) -> String {
    let own = [label("server", &server.name), label("run", &server.run)];
    server.container.iter().map(|id| label("container", id)).chain(own).collect::<Vec<_>>().join(",")
}

/// Each sample is its labels and its value.
pub fn family(name: &str, help: &str, samples: impl Iterator<Item = (String, String)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples: String = samples.map(|(labels, value)| format!("bulkhead_{name}{{{labels}}} {value}\n")).collect();
    format!("# HELP bulkhead_{name} {help}.\n# TYPE bulkhead_{name} {kind}\n{samples}")
}

pub(crate) fn render(servers: &[Server]) -> String {
    let servers: Vec<(String, &Server)> = servers.iter().map(|server| (labels(server), server)).collect();
    let uptimes = servers.iter().filter_map(|(labels, it)| Some((labels.clone(), it.uptime_seconds?.to_string())));
    let mut text = family("uptime_seconds", "Time since the server started", uptimes);
    let sleeping = servers.iter().filter(|(_, it)| it.asleep).map(|(labels, _)| (labels.clone(), "1".into()));
    text += &family("asleep", "A server that its relay has yet to start", sleeping);
    for (name, help, figure) in OF_SERVERS {
        text += &family(
            name,
            help,
            servers.iter().filter_map(|(labels, it)| Some((labels.clone(), figure(&it.usage)?.to_string()))),
        );
    }
    for (name, help, figure) in OF_HOSTS {
        let hosts = servers.iter().flat_map(|(labels, it)| it.hosts.iter().flatten().map(move |host| (labels, host)));
        text += &family(
            name,
            help,
            hosts.map(|(labels, (host, it))| (format!("{labels},{}", label("host", host)), figure(it).to_string())),
        );
    }
    for (name, help, figure) in OF_TOOLS {
        let tools = servers.iter().flat_map(|(labels, it)| it.tools.iter().flatten().map(move |tool| (labels, tool)));
        let samples =
            tools.map(|(labels, (tool, it))| (format!("{labels},{}", label("tool", tool)), figure(it).to_string()));
        text += &family(name, help, samples);
    }
    text
}
