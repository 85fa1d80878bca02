//! Permissions and grants in plain words. All that a server could have chosen is quoted.

use bulkhead_policy::{Grantee, OPEN_PAGE, Permission};
use bulkhead_profiles::{Missing, Offer, Sandbox};
use bulkhead_settings::inert::quoted;

/// Of each kind, in what a server can reach already.
const MAX_LISTED: usize = 6;

/// It completes "Let the server".
pub fn permission(permission: &Permission, grantee: &Grantee) -> String {
    let value = quoted(&permission.value);
    let kind = match permission.path() {
        Some(path) if path.is_dir() => "the folder ",
        Some(path) if path.exists() => "the file ",
        _ => "",
    };
    let project = quoted(&grantee.folder.to_string_lossy());
    match permission.key.as_str() {
        "allow" => format!("reach {value}"),
        "read" => format!("read {kind}{value}"),
        "write" => format!("read and write {kind}{value}"),
        "hide" => format!("not see {value}"),
        "project" if permission.value == "write" => format!("read and write the project {project}"),
        "project" => format!("read the project {project}"),
        "socket" => format!("connect to the socket {value}"),
        "program" => format!("run your program {value}, and read the files that it is made of"),
        "browser" => "drive the browser that you have installed, with no window and a profile of its own".into(),
        OPEN_PAGE => page(&permission.value),
        "listen" => format!("listen on the port {value}"),
        "env" => format!("have your variable {value}"),
        "memory" => format!("use {value} of memory"),
        "pids" => format!("run {value} processes and threads"),
        "disk" => format!("keep {value} in its home"),
        "syscalls" => format!("make the system call {value}"),
        "install_allow" => format!("reach {value} while it is installed"),
        "writable_code" => "change its own code".into(),
        "pin_tools" => "change its tools' definitions at any time, unseen by you".into(),
        "other_credentials" if permission.value == "allow" => {
            "use credentials that are not yours at the hosts that get your token".into()
        }
        key => format!("run with {key} = {value}"),
    }
}

fn page(name: &str) -> String {
    let mut parts = name.split('+');
    let mut text = format!("open one page of {} in your browser", quoted(parts.next().unwrap_or_default()));
    for port in parts {
        text += &format!(", and be reached at {} for five minutes", quoted(&format!("localhost:{port}")));
    }
    text
}

pub fn offer(offer: &Offer, grantee: &Grantee) -> String {
    let Some((grant, hidden)) = offer.permissions.split_first() else { return String::new() };
    let mut text = permission(grant, grantee);
    match &offer.missing {
        Some(Missing::File(_)) => text += ", a file that is made for it",
        Some(Missing::Folder(_)) => text += ", a folder that is made for it",
        None => {}
    }
    match hidden.len() {
        0 => {}
        1 => text += ", but for one file that looks like a secret",
        count => text += &format!(", but for {count} files that look like secrets"),
    }
    if grantee.usual_scope(grant).is_some() && !["project", OPEN_PAGE].contains(&grant.key.as_str()) {
        text += ", in this project";
    }
    text
}

/// Each line completes "It can already". Whoever allows a host should know what the server could send there.
pub fn reach(sandbox: &Sandbox) -> Vec<String> {
    let grants = sandbox.decision.list();
    let mut lines = Vec::new();
    let kinds = [
        ("allow", "reach"),
        ("read", "read"),
        ("write", "read and write"),
        ("secret", "use, without seeing it,"),
        ("program", "run"),
        ("browser", "drive a browser"),
    ];
    for (kind, verb) in kinds {
        let values: Vec<&str> = grants.iter().filter(|grant| grant.kind == kind).map(|it| it.value.as_str()).collect();
        lines.extend(listed(verb, &values));
    }
    let variables: Vec<&str> = sandbox.passed_variables.iter().map(String::as_str).collect();
    lines.extend(listed("see the variables", &variables));
    if lines.is_empty() {
        lines.push("see only its own code and home, and what the agent sends it".into());
    }
    lines
}

fn listed(verb: &str, values: &[&str]) -> Option<String> {
    let mut shown: Vec<String> = values.iter().take(MAX_LISTED).map(|value| quoted(value)).collect();
    if values.len() > MAX_LISTED {
        shown.push(format!("and {} more", values.len() - MAX_LISTED));
    }
    if shown.is_empty() { None } else { Some(format!("{verb} {}", shown.join(", "))) }
}
