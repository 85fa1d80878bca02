//! Which TCP ports are open in a process's network.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Seek;

/// The kernel's tables. Once they are open, they can be read again by a thread that may open no file.
pub struct PortTables(Vec<File>);

impl PortTables {
    /// `process` is the name of its folder in `/proc`.
    pub fn of(process: impl std::fmt::Display) -> Self {
        Self(
            ["tcp", "tcp6"]
                .iter()
                .filter_map(|table| File::open(format!("/proc/{process}/net/{table}")).ok())
                .collect(),
        )
    }

    pub fn listened_on(&mut self) -> BTreeSet<u16> {
        const LISTENING: &str = "0A";
        let mut ports = BTreeSet::new();
        for table in &mut self.0 {
            for line in table.rewind().and_then(|()| std::io::read_to_string(table)).unwrap_or_default().lines() {
                let fields: Vec<&str> = line.split_whitespace().take(4).collect();
                if let [_, local, _, LISTENING] = fields[..] {
                    ports.extend(local.rsplit(':').next().and_then(|port| u16::from_str_radix(port, 16).ok()));
                }
            }
        }
        ports
    }
}

pub fn is_listened_on_outside(port: u16) -> bool {
    PortTables::of("self").listened_on().contains(&port)
}
