//! What is left outside every sandbox. No value is ever shown.

use std::collections::BTreeSet;

use anyhow::Result;
use bulkhead_clients::{Format, State, file, places};
use bulkhead_policy::ServerName;
use bulkhead_profiles::{Dirs, policy, secrets};

use super::Check;
use crate::configs::is_unwrapped;
use crate::configured::inspector;

const SECRET_ENDINGS: [&str; 6] = ["TOKEN", "_KEY", "SECRET", "PASSWORD", "PASSWD", "CREDENTIALS"];

pub fn first_process() -> Check {
    let Ok(environment) = std::fs::read("/proc/1/environ") else {
        return Check::ok("secrets", "this user cannot read the environment of process 1");
    };
    let (environment, moved) = (String::from_utf8_lossy(&environment), secrets::moved());
    let set = environment.split('\0').filter_map(|entry| entry.split_once('=')).filter(|(_, value)| !value.is_empty());
    // Images state the id of the key that signed their runtime.
    let is_secret =
        |name: &&str| moved.contains(*name) || SECRET_ENDINGS.iter().any(|it| name.ends_with(it)) && *name != "GPG_KEY";
    let names: Vec<&str> = set.map(|(name, _)| name).filter(is_secret).collect();
    if names.is_empty() {
        return Check::ok("secrets", "none shows in the environment of process 1");
    }
    let message = format!("any process outside a sandbox can read these in /proc/1/environ: {}", names.join(", "));
    let fix = if bulkhead_shim::is_in_pod() {
        "give the pod `runtimeClassName: bulkhead`, and list them under `secrets` in the node's host policy"
    } else {
        "start the container with `--runtime bulkhead`, and list them under `secrets` in /etc/bulkhead/host.toml"
    };
    Check::warning("secrets", "secrets_in_pid_1", message, fix)
}

pub fn entries(dirs: &Dirs) -> Result<Check> {
    let files: BTreeSet<_> =
        places::find(&dirs.home, &std::env::current_dir()?).into_iter().map(|place| place.path).collect();
    let rewrite = inspector(dirs)?;
    let (mut lines, mut outdated) = (Vec::new(), Vec::new());
    for path in &files {
        let Ok(read) = file::read(path).and_then(|text| rewrite(path, &text, Format::of(path))) else {
            lines.push(format!("any in {}, which cannot be read", path.display()));
            continue;
        };
        for finding in &read.findings {
            let entry = format!("{:?} in {}", finding.name, path.display());
            if is_unwrapped(finding) {
                lines.push(entry);
            } else if let State::Extended(flags) = &finding.state {
                outdated.push(format!("{entry} lacks {}", flags.join(" ")));
            }
        }
    }
    let fix = "run `bulkhead wrap FILE`, or `bulkhead wrap --all` for your own";
    if lines.is_empty() && !outdated.is_empty() {
        let message = format!("these are wrapped, but not as `wrap` would do it now:\n{}", outdated.join("\n"));
        return Ok(Check::warning("entries", "outdated_entries", message, fix));
    }
    if lines.is_empty() {
        return Ok(Check::ok("entries", &format!("none is unwrapped, in {} configs", files.len())));
    }
    let message =
        format!("unless `bulkhead agent` starts the client, these run without a sandbox:\n{}", lines.join("\n"));
    Ok(Check::warning("entries", "unwrapped_entries", message, fix))
}

/// A table whose name is misspelled restricts nothing. There is no check where there is no policy.
pub fn tables(dirs: &Dirs) -> Result<Option<Check>> {
    let mut unused = match policy::unused_tables(dirs) {
        Ok(_) if !dirs.default_policy().exists() => return Ok(None),
        Ok(unused) => unused,
        Err(error) => {
            return Ok(Some(Check::failed(
                "policy",
                "bad_policy",
                format!("{error:#}"),
                "no server starts until then",
            )));
        }
    };
    let rewrite = inspector(dirs)?;
    for place in places::find(&dirs.home, &std::env::current_dir()?) {
        let Ok(read) = file::read(&place.path).and_then(|text| rewrite(&place.path, &text, Format::of(&place.path)))
        else {
            continue;
        };
        for start in read.findings.iter().filter_map(|finding| finding.start.as_ref()) {
            let flags = start.arguments.iter().take_while(|word| *word != "--").flat_map(|word| word.splitn(2, '='));
            let name = flags.skip_while(|word| *word != "--name").nth(1);
            unused.retain(|table| Some(table.to_string().as_str()) != name);
        }
    }
    if unused.is_empty() {
        return Ok(Some(Check::ok("policy", "each of its tables has a server")));
    }
    let names: Vec<String> = unused.iter().map(ServerName::table).collect();
    let message =
        format!("no server has used these tables, and no entry found here has their names: {}", names.join(", "));
    Ok(Some(Check::warning(
        "policy",
        "unused_tables",
        message,
        "give each table the name that its entry has, or remove it",
    )))
}
