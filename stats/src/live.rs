//! The form for `--watch`. It leaves the terminal's modes alone, so it needs no tidying up, however it is ended.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use crate::Server;
use crate::table::{bytes, cell, columns, heading};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_HISTORY: usize = 30;
/// What the columns that are not sparklines take, apart from the name.
const FIXED_WIDTH: usize = 52;
/// Less than this does not fill a sparkline: a tenth of a CPU, and 64 KiB a second.
const LEAST_SCALES: (f64, f64) = (0.1, 65_536.0);

#[derive(Default)]
pub struct View {
    histories: HashMap<(String, String), VecDeque<Sample>>,
}

#[derive(Clone, Copy)]
struct Sample {
    taken: Instant,
    cpu_seconds: Option<f64>,
    memory: Option<f64>,
    transferred: Option<f64>,
}

fn rates(history: &VecDeque<Sample>, total: fn(&Sample) -> Option<f64>) -> Vec<f64> {
    let rate = |(before, after): (&Sample, &Sample)| {
        Some((total(after)? - total(before)?) / (after.taken - before.taken).as_secs_f64())
    };
    history.iter().zip(history.iter().skip(1)).filter_map(rate).collect()
}

fn sparkline(values: &[f64], width: usize, least_scale: f64) -> String {
    let values = &values[values.len().saturating_sub(width)..];
    let scale = values.iter().copied().fold(least_scale, f64::max);
    let bar = |value: &f64| BARS[(1..8).filter(|level| value / scale * 7.0 + 0.5 >= f64::from(*level)).count()];
    format!("{:>width$}", values.iter().map(bar).collect::<String>())
}

impl View {
    pub fn next_frame(&mut self, servers: &[Server]) -> String {
        let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_col > 0);
        let (width, height) = size.map_or((120_usize, usize::MAX), |size| (size.ws_col.into(), size.ws_row.into()));
        let longest = servers.iter().map(|server| server.title().chars().count()).fold("SERVER".len(), usize::max);
        let span = (width.saturating_sub(FIXED_WIDTH + longest) / 3).clamp(1, MAX_HISTORY);

        let mut rows = vec![heading("SERVER,CPU,,MEMORY,,LIMIT,TASKS,NETWORK,,DENIED")];
        let mut earlier = std::mem::take(&mut self.histories);
        for server in servers {
            let key = (server.title(), server.run.clone());
            let mut history = earlier.remove(&key).unwrap_or_default();
            rows.push(row(server, &mut history, span));
            self.histories.insert(key, history);
        }
        let mut lines: Vec<String> = columns(&rows, 1).lines().map(|line| line.chars().take(width).collect()).collect();
        if servers.is_empty() {
            lines.push("No server is running.".into());
        } else if lines.len() >= height {
            lines.truncate(height.saturating_sub(2).max(1));
            lines.push(format!("and {} more", servers.len() + 1 - lines.len()));
        }
        // Drawn over the last frame, so that it does not flicker.
        match size {
            Some(_) => {
                format!("\x1b[H{}\x1b[J", lines.iter().map(|line| format!("\x1b[2K{line}\n")).collect::<String>())
            }
            None => lines.join("\n") + "\n\n",
        }
    }
}

fn row(server: &Server, history: &mut VecDeque<Sample>, span: usize) -> Vec<String> {
    let usage = &server.usage;
    history.drain(..history.len().saturating_sub(MAX_HISTORY));
    history.push_back(Sample {
        taken: Instant::now(),
        cpu_seconds: usage.cpu_seconds,
        memory: usage.memory_bytes.map(|count| count as f64),
        transferred: server.sum(|host| host.bytes_sent + host.bytes_received).map(|count| count as f64),
    });
    let (cpu, network) = (rates(history, |it| it.cpu_seconds), rates(history, |it| it.transferred));
    let memory: Vec<f64> = history.iter().filter_map(|sample| sample.memory).collect();
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a rate of bytes, for showing")]
    let each_second = |rate: &f64| format!("{:>7}", bytes(*rate as u64) + "/s");
    vec![
        if server.asleep { format!("{} (asleep)", server.title()) } else { server.title() },
        format!("{:>4}", cell(cpu.last(), |cores| format!("{:.0}%", cores * 100.0))),
        sparkline(&cpu, span, LEAST_SCALES.0),
        cell(usage.memory_bytes, bytes),
        sparkline(&memory, span, usage.memory_peak_bytes.unwrap_or(1) as f64),
        cell(usage.memory_limit_bytes, bytes),
        cell(usage.tasks, |count| count.to_string()),
        cell(network.last(), each_second),
        sparkline(&network, span, LEAST_SCALES.1),
        cell(server.sum(|host| host.denials), |count| count.to_string()),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sparkline_shows_the_latest_values_against_the_highest() {
        assert_eq!(super::sparkline(&[9.0, 0.0, 1.0, 2.0], 3, 0.1), "▁▅█");
        assert_eq!(super::sparkline(&[0.001], 3, 0.1), "  ▁");
    }
}
