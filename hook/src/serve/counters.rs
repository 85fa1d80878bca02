//! What is counted for each agent. A container chooses its servers' names, so their form and their number are bounded.

use std::collections::BTreeMap;
use std::time::Instant;

use bulkhead_shim::cgroup::{Membership, name_in_id};
use serde_json::Value;

use crate::published::Container;
use crate::stats;

const MAX_SERVERS: usize = 50;
/// It stands for all that come after those.
const OTHERS: &str = "(others)";
/// Of a container's cgroups, one scrape reads no more.
const MAX_RUNS: usize = 200;
/// A month of one processor. A run that reports more is not believed.
const MAX_CPU_SECONDS: f64 = 2.6e6;

/// Under Docker only `container` is set, to its id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Names {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

impl Names {
    pub fn of(Container { id, member, .. }: &Container) -> Self {
        match member {
            Some(it) => Self { namespace: it.namespace.clone(), pod: it.pod.clone(), container: it.container.clone() },
            None => Self { namespace: String::new(), pod: String::new(), container: id.clone() },
        }
    }
}

pub struct Agent {
    pub names: Names,
    /// The cgroups of the containers that have these names now, by their ids.
    pub containers: BTreeMap<String, Vec<Membership>>,
    pub last_end: Instant,
    pub servers: BTreeMap<String, Server>,
    pub dropped_events: u64,
    /// The CPU time of each run that has been added to its server's.
    counted_cpu: BTreeMap<String, f64>,
}

#[derive(Clone, Default)]
pub struct Server {
    pub starts: u64,
    pub exits: u64,
    pub failures: u64,
    /// The id of its run.
    last_install_step: Option<u64>,
    pub oom_kills: u64,
    pub refused_hosts: u64,
    pub refused_tools: u64,
    pub requests: u64,
    pub cpu_seconds: f64,
    pub now: Use,
}

/// What a server's runs use together, as the kernel counts it.
#[derive(Clone, Default)]
pub struct Use {
    pub runs: u64,
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub tasks: u64,
}

impl Agent {
    pub fn new(names: Names) -> Self {
        let (containers, servers, counted_cpu) = Default::default();
        Self { names, containers, last_end: Instant::now(), servers, dropped_events: 0, counted_cpu }
    }

    fn server(&mut self, name: &str) -> &mut Server {
        let mut name = name_in_id(name);
        if self.servers.len() >= MAX_SERVERS && !self.servers.contains_key(&name) {
            name = OTHERS.into();
        }
        self.servers.entry(name).or_default()
    }

    pub fn count(&mut self, record: &Value) {
        let (Some(name), Some(event)) = (record["server"].as_str(), record["event"].as_str()) else { return };
        match event {
            // Each of these ends with an `exit`.
            "start" => self.server(name).starts += 1,
            "install_step" => {
                let server = self.server(name);
                server.starts += 1;
                server.last_install_step = run_id(record);
            }
            "exit" => self.count_exit(name, record),
            "not_started" => self.server(name).failures += 1,
            "out_of_memory" => self.server(name).oom_kills += 1,
            "denied" => self.server(name).refused_hosts += 1,
            "tool_refused" => self.server(name).refused_tools += 1,
            "request" => self.server(name).requests += 1,
            _ => {}
        }
    }

    fn count_exit(&mut self, name: &str, record: &Value) {
        /// By the hang-up, the interrupt and the SIGTERM with which clients end their servers.
        const ENDED_BY_CLIENT: [u64; 3] = [129, 130, 143];
        let counted = record["run"].as_str().and_then(|run| self.counted_cpu.remove(run)).unwrap_or(0.0);
        let server = self.server(name);
        server.exits += 1;
        // A step may be tried again in another way. An install that fails for good is counted by its `not_started`.
        let run = run_id(record);
        let is_install_step = run.is_some() && run == server.last_install_step;
        let has_failed =
            record["status"].as_u64().is_some_and(|status| status != 0 && !ENDED_BY_CLIENT.contains(&status));
        if has_failed && !is_install_step {
            server.failures += 1;
        }
        let total = record["usage"]["cpu_seconds"].as_f64().unwrap_or(0.0);
        server.cpu_seconds += (total - counted).clamp(0.0, MAX_CPU_SECONDS);
    }

    pub fn measure(&mut self) {
        let runs: Vec<_> =
            self.containers.iter().flat_map(|(id, cgroups)| stats::servers_in(id, cgroups, MAX_RUNS)).collect();
        for server in self.servers.values_mut() {
            server.now = Use::default();
        }
        let earlier = std::mem::take(&mut self.counted_cpu);
        for run in runs {
            let key = if run.run.is_empty() { &run.name } else { &run.run };
            let cpu_seconds = run.usage.cpu_seconds.unwrap_or(0.0);
            self.counted_cpu.insert(key.clone(), cpu_seconds);
            let server = self.server(&run.name);
            server.cpu_seconds += (cpu_seconds - earlier.get(key).unwrap_or(&0.0)).max(0.0);
            server.now.runs += 1;
            server.now.tasks += run.usage.tasks.unwrap_or(0);
            server.now.memory_bytes += run.usage.memory_bytes.unwrap_or(0);
            server.now.memory_limit_bytes =
                server.now.memory_limit_bytes.saturating_add(run.usage.memory_limit_bytes.unwrap_or(0));
        }
    }
}

fn run_id(record: &Value) -> Option<u64> {
    u64::from_str_radix(record["run"].as_str()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn agent() -> Agent {
        Agent::new(Names::of(&Container { id: "c".into(), member: None, cgroups: Vec::new() }))
    }

    #[test]
    fn names_are_plain_and_short_and_few() {
        let mut agent = agent();
        for number in 0..80 {
            agent.count(&json!({ "event": "start", "server": format!("{number}\"\n{}", "x".repeat(99)) }));
        }
        assert_eq!((agent.servers.len(), agent.servers[OTHERS].starts), (MAX_SERVERS + 1, 30));
        assert!(agent.servers.contains_key(&format!("7__{}", "x".repeat(37))));
    }

    #[test]
    fn a_step_of_an_install_that_fails_is_no_failure_of_the_server() {
        let mut agent = agent();
        for (event, run) in [("install_step", "a1"), ("start", "b2")] {
            agent.count(&json!({ "event": event, "server": "s", "run": run }));
            agent.count(&json!({ "event": "exit", "server": "s", "run": run, "status": 1 }));
        }
        assert_eq!((agent.servers["s"].exits, agent.servers["s"].failures), (2, 1));
    }

    #[test]
    fn an_exit_adds_the_cpu_time_that_no_scrape_has_seen() {
        let mut agent = agent();
        agent.counted_cpu.insert("r".into(), 2.0);
        for (status, seconds) in [(143, 3.0), (1, -9.0)] {
            let usage = json!({ "cpu_seconds": seconds });
            agent.count(&json!({ "event": "exit", "server": "s", "run": "r", "status": status, "usage": usage }));
        }
        let server = &agent.servers["s"];
        assert_eq!((server.exits, server.failures, server.cpu_seconds), (2, 1, 1.0));
    }
}
