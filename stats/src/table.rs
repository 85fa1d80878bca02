//! The default form.

use crate::Server;

const ABSENT: &str = "-";

/// The first `left` columns are set to the left, and the rest to the right.
pub fn columns(rows: &[Vec<String>], left: usize) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(at, (cell, &width))| if at < left { format!("{cell:<width$}") } else { format!("{cell:>width$}") };
        row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn bytes(count: u64) -> String {
    let power = count.max(1).ilog(1024).min(4);
    let (size, unit) = (count as f64 / 1024_u64.pow(power) as f64, ["B", "K", "M", "G", "T"][power as usize]);
    format!("{size:.0$}{unit}", usize::from(power > 0 && size < 10.0))
}

fn seconds(count: f64) -> String {
    match count {
        ..10.0 => format!("{count:.2}s"),
        ..600.0 => format!("{count:.0}s"),
        ..36_000.0 => format!("{:.0}m", count / 60.0),
        _ => format!("{:.0}h", count / 3600.0),
    }
}

pub fn cell<T>(figure: Option<T>, show: impl Fn(T) -> String) -> String {
    figure.map_or(ABSENT.into(), show)
}

pub fn heading(titles: &str) -> Vec<String> {
    titles.split(',').map(str::to_owned).collect()
}

pub fn render(servers: &[Server]) -> String {
    if servers.is_empty() {
        return "No server is running.\n".into();
    }
    let count = |number: u64| number.to_string();
    let mut rows = vec![heading("SERVER,RUN,UP,CPU,THROTTLED,MEMORY,PEAK,LIMIT,OOM,TASKS,READ,WRITTEN,PRESSURE")];
    let mut hosts = vec![heading("SERVER,RUN,HOST,CONNECTIONS,SENT,RECEIVED,DENIED")];
    let mut tools = vec![heading("SERVER,RUN,TOOL,CALLS,ERRORS")];
    for server in servers {
        let (usage, run) = (&server.usage, format!("{:.6}", server.run.escape_debug().to_string()));
        let pressures = [("cpu", usage.pressure.cpu), ("memory", usage.pressure.memory), ("io", usage.pressure.io)];
        let worst = pressures.into_iter().filter_map(|(name, it)| Some((name, it?))).max_by(|a, b| a.1.total_cmp(&b.1));
        rows.push(vec![
            server.title(),
            run.clone(),
            if server.asleep { "asleep".into() } else { cell(server.uptime_seconds, seconds) },
            cell(usage.cpu_seconds, seconds),
            cell(usage.cpu_throttled_seconds, seconds),
            cell(usage.memory_bytes, bytes),
            cell(usage.memory_peak_bytes, bytes),
            cell(usage.memory_limit_bytes, bytes),
            cell(usage.oom_kills, count),
            cell(usage.tasks, count),
            cell(usage.disk_read_bytes, bytes),
            cell(usage.disk_written_bytes, bytes),
            cell(
                worst,
                |(name, share)| if share < 0.005 { "0%".into() } else { format!("{:.0}% {name}", share * 100.0) },
            ),
        ]);
        for (host, it) in server.hosts.iter().flatten() {
            let metrics = [count(it.connections), bytes(it.bytes_sent), bytes(it.bytes_received), count(it.denials)];
            hosts.push(
                [server.title(), run.clone(), host.escape_debug().to_string()].into_iter().chain(metrics).collect(),
            );
        }
        for (tool, it) in server.tools.iter().flatten() {
            tools.push(vec![
                server.title(),
                run.clone(),
                tool.escape_debug().to_string(),
                count(it.calls),
                count(it.errors),
            ]);
        }
    }
    let mut text = columns(&rows, 2);
    for further in [hosts, tools].iter().filter(|rows| rows.len() > 1) {
        text += &format!("\n{}", columns(further, 3));
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_short() {
        assert_eq!([0, 1023, 1536, 64 << 20, u64::MAX >> 22].map(super::bytes), ["0B", "1023B", "1.5K", "64M", "4.0T"]);
    }
}
