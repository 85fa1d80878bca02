//! Which TCP ports are open in a process's network.

use std::collections::BTreeSet;

/// `process` is the name of its folder in `/proc`.
pub fn listened_on(process: impl std::fmt::Display) -> BTreeSet<u16> {
    const LISTENING: &str = "0A";
    let mut ports = BTreeSet::new();
    for table in ["tcp", "tcp6"] {
        for line in std::fs::read_to_string(format!("/proc/{process}/net/{table}")).unwrap_or_default().lines() {
            let fields: Vec<&str> = line.split_whitespace().take(4).collect();
            if let [_, local, _, LISTENING] = fields[..] {
                ports.extend(local.rsplit(':').next().and_then(|port| u16::from_str_radix(port, 16).ok()));
            }
        }
    }
    ports
}

pub fn is_listened_on(process: impl std::fmt::Display, port: u16) -> bool {
    listened_on(process).contains(&port)
}
