//! Guesses which wall a server that failed at its start has run into.

use std::time::Duration;

use bulkhead_policy::ServerName;
use bulkhead_policy::advice::word;
use bulkhead_shim::cgroup::Usage;

/// A server that fails later than this has not failed at its start.
pub const START: Duration = Duration::from_secs(10);

/// The likelier first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wall {
    Tasks,
    Network,
    ReadOnly,
    Variables,
    Files,
    Kernel,
}

/// What runtimes print, in lower case.
const SIGNS: [(Wall, &[&str]); 5] = [
    (Wall::Network, &[" enotfound", "eai_again", "econnrefused", "connection refused", "name or service not known"]),
    (Wall::ReadOnly, &["erofs", "read-only file system", "readonly database"]),
    (Wall::Variables, &["environment variable", "env var", "keyerror", "is not set", "api_key", "_token"]),
    (
        Wall::Files,
        &[
            "enoent",
            "eacces",
            "no such file",
            "permission denied",
            "not exist",
            "unable to open",
            "cannot access",
            "cannot find module",
            "no module named",
        ],
    ),
    (Wall::Kernel, &["eperm", "operation not permitted"]),
];

impl Wall {
    pub fn behind(line: &str) -> Option<Self> {
        let line = line.to_lowercase();
        SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| line.contains(sign))).map(|(wall, _)| *wall)
    }

    pub fn in_metrics(usage: Option<&Usage>, denials: u64) -> Option<Self> {
        let met_task_limit = usage.is_some_and(|usage| usage.tasks_refused > Some(0));
        if met_task_limit {
            Some(Self::Tasks)
        } else if denials > 0 {
            Some(Self::Network)
        } else {
            None
        }
    }
}

/// The command itself is not repeated, since its arguments may hold secrets.
pub fn hint(wall: Option<Wall>, status: u8, name: &ServerName, is_relayed: bool) -> String {
    let name = word(name.to_string().as_ref());
    let why = match wall {
        Some(Wall::Tasks) => "likely at its limit on tasks",
        Some(Wall::Network) => "likely for a host that it may not reach",
        Some(Wall::ReadOnly) => "likely for a path that it may not write",
        Some(Wall::Variables) => "likely for a variable that it was not given",
        Some(Wall::Files) => "likely for a file that it cannot see",
        Some(Wall::Kernel) => "likely for a system call that it may not make",
        None => "with no sign of a wall",
    };
    let next = if wall == Some(Wall::Variables) {
        format!("to pass one on, run this with its name: bulkhead allow {name} --env NAME")
    } else if is_relayed {
        format!("to find out, run: bulkhead learn {name}")
    } else {
        // No config may have its name.
        "to find out, give the same flags and command to `bulkhead learn`".into()
    };
    format!("failed at its start with status {status}, {why}; {next}")
}
