//! Which TCP ports are open in a process's network.

/// `process` is the name of its folder in `/proc`.
pub fn is_listened_on(process: impl std::fmt::Display, port: u16) -> bool {
    const LISTENING: &str = "0A";
    let is_it = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().take(4).collect();
        matches!(fields[..], [_, local, _, LISTENING] if local.ends_with(&format!(":{port:04X}")))
    };
    let table = |name| std::fs::read_to_string(format!("/proc/{process}/net/{name}")).unwrap_or_default();
    ["tcp", "tcp6"].into_iter().any(|name| table(name).lines().any(is_it))
}
