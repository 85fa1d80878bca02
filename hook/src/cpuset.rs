//! `update` of a container's processors on cgroup v1, where no cgroup may have one that its parent lacks. The runtime changes only
//! the engine's cgroup, so the two below it have to be changed first.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use bulkhead_settings::input;
use bulkhead_shim::cgroup::{self, Membership};
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::Value;

use crate::subtree::{LEAF, SUBTREE};

/// `words` are the arguments of `update`. Returns the runtime's stdin, since the resources may have come by that.
pub fn prepare_update(words: &[String], cgroups: &[Membership]) -> Result<Stdio> {
    let (Some(cpuset), Some(file)) = (cgroups.iter().find(|it| it.has("cpuset")), resources_file(words)) else {
        return Ok(Stdio::inherit());
    };
    let text = if file == "-" { input::text(std::io::stdin(), input::LARGE) } else { input::file(file, input::LARGE) };
    let text = text.context("cannot read the new resources")?;
    // The runtime says what is wrong with them.
    let resources: Value = serde_json::from_str(&text).unwrap_or_default();
    for kind in ["cpus", "mems"] {
        if let Some(list) = resources["cpu"][kind].as_str().filter(|list| !list.is_empty()) {
            change_below(&cpuset.directory, &format!("cpuset.{kind}"), list)?;
        }
    }
    let mut copy = File::from(memfd_create("resources", MemfdFlags::CLOEXEC)?);
    copy.write_all(text.as_bytes())?;
    copy.rewind()?;
    Ok(copy.into())
}

fn resources_file(words: &[String]) -> Option<&str> {
    let joined = words.iter().find_map(|word| word.strip_prefix("--resources="));
    let separate = words.iter().skip_while(|word| *word != "--resources" && *word != "-r").nth(1);
    joined.or(separate.map(String::as_str))
}

fn change_below(top: &Path, file: &str, list: &str) -> Result<()> {
    let old_and_new = format!("{},{list}", std::fs::read_to_string(top.join(file))?.trim());
    cgroup::write(top, file, &old_and_new)?;
    cgroup::write(&top.join(SUBTREE), file, &old_and_new)?;
    cgroup::write(&top.join(LEAF), file, list)?;
    cgroup::write(&top.join(SUBTREE), file, list)
}
