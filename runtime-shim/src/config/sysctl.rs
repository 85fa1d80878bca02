//! A container may set only the kernel settings that belong to a namespace of its own.

use anyhow::{Result, bail, ensure};
use nix::sched::CloneFlags;
use oci_spec::runtime::Linux;

use crate::namespaces::Namespaces;

const OF_IPC: [&str; 8] = ["msgmax", "msgmnb", "msgmni", "sem", "shmall", "shmmax", "shmmni", "shm_rmid_forced"];

pub fn checked(linux: &Linux, namespaces: &Namespaces) -> Result<Vec<(String, String)>> {
    let check = |(key, value): (&String, &String)| {
        let (path, kind, name) = locate(key)?;
        ensure!(
            namespaces.has(kind),
            "the sysctl {key} would change the host\n  give the container a {name} namespace"
        );
        Ok((format!("sys/{path}"), value.clone()))
    };
    linux.sysctl().iter().flatten().map(check).collect()
}

fn locate(key: &str) -> Result<(String, CloneFlags, &'static str)> {
    // Whichever separator comes first is the separator. The other stands for a dot, as in the interface `eth0.5`.
    let parts: Vec<String> = match key.chars().find(|character| matches!(character, '.' | '/')) {
        Some('/') => key.split('/').map(str::to_owned).collect(),
        _ => key.split('.').map(|part| part.replace('/', ".")).collect(),
    };
    let words: Vec<&str> = parts.iter().map(String::as_str).collect();
    ensure!(!words.iter().any(|word| matches!(*word, "" | "." | "..")), "`{key}` is not the name of a sysctl");
    let (kind, name) = match words[..] {
        ["kernel", name] if OF_IPC.contains(&name) => (CloneFlags::CLONE_NEWIPC, "ipc"),
        ["fs", "mqueue", _] => (CloneFlags::CLONE_NEWIPC, "ipc"),
        ["net", _, ..] => (CloneFlags::CLONE_NEWNET, "network"),
        ["kernel", "domainname"] => (CloneFlags::CLONE_NEWUTS, "uts"),
        ["user", _] => (CloneFlags::CLONE_NEWUSER, "user"),
        _ => bail!("the sysctl {key} is in no namespace, and would change the host\n  remove it"),
    };
    Ok((words.join("/"), kind, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_leads_to_a_setting_of_the_host() {
        assert_eq!(locate("net.ipv4.conf.eth0/5.forwarding").unwrap().0, "net/ipv4/conf/eth0.5/forwarding");
        assert_eq!(locate("net/ipv4/conf/eth0.5/forwarding").unwrap().0, "net/ipv4/conf/eth0.5/forwarding");
        for key in ["kernel.core_pattern", "net/../kernel/core_pattern", "net.//.kernel.core_pattern", "net", "/net/a"]
        {
            assert!(locate(key).is_err(), "{key}");
        }
    }
}
