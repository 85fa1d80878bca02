//! The flags that a trusted entry implies: its variables' names, and the hosts, paths and sockets that it names.
//!
//! `wrap` prints them and writes them into the user's config. From then on they count as the user's own flags.

mod addresses;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hosts;
mod label;
mod named;
mod narrowing;
mod paths;
mod site;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::path::Path;

use bulkhead_policy::ServerName;
use bulkhead_profiles::EntryLimits;

use self::named::Named;
use self::narrowing::Narrowing;
pub use self::site::Site;
use self::variables::Variable;
use crate::entry::Stdio;

const MOVE_BULKHEADS_FILES: [&str; 4] = ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
pub const MCP: &str = "--mcp";
pub const USER_LEVEL: &str = "--user-level";
/// Digests of what the entry named when it was last wrapped. They tell a new host from one whose flag the user removed.
pub const SEEN: &str = "--seen=";
/// The flags that `wrap` writes for what an entry names.
pub const INFERRED: [&str; 5] = ["--read", "--write", "--create-file", "--create-folder", "--socket"];

/// The words of a command that is given as one line.
pub fn split(command: &str) -> Option<Vec<String>> {
    shlex::split(command).filter(|words| words.len() > 1 && !Path::new(command).exists())
}

pub fn words(texts: &[&str]) -> Vec<String> {
    let mut words: Vec<String> = texts.iter().map(|&text| text.to_owned()).collect();
    if let Some(line) = split(&words[0]) {
        words.splice(..1, line);
    }
    words
}

/// What follows `docker` or `podman`, if that is the program.
pub fn engine_arguments(words: &[String]) -> Option<&[String]> {
    let (program, args) = words[usize::from(Path::new(&words[0]).ends_with("sudo"))..].split_first()?;
    ["docker", "podman"].iter().any(|name| Path::new(program).ends_with(name)).then_some(args)
}

fn server_name(typed: &str, warnings: &mut Vec<String>) -> ServerName {
    let name = ServerName::for_entry(typed);
    if name.to_string() != typed {
        warnings.push(format!("Bulkhead's commands and its policy know it as {name}"));
    }
    name
}

/// Its host needs no flag: the URL after `--` grants it.
pub fn flags_for_remote(name: &str, site: &Site, warnings: &mut Vec<String>) -> Vec<String> {
    [vec!["--name".into(), server_name(name, warnings).to_string()], policy_flag(&[], site, warnings)].concat()
}

/// For an entry that is not wrapped yet.
pub fn flags(name: &str, stdio: &Stdio, site: &Site, limits: &EntryLimits, warnings: &mut Vec<String>) -> Vec<String> {
    let name = server_name(name, warnings);
    let mut flags = vec!["--name".into(), name.to_string()];
    let variables = variables::declared(stdio, site, warnings);
    flags.extend(policy_flag(&variables, site, warnings));
    flags.extend(variables.iter().flat_map(|variable| ["--env".into(), variable.name.clone()]));
    let words = words(&stdio.texts());
    if is_user_level(stdio, &words, site) {
        flags.push(USER_LEVEL.into());
    }
    if split(stdio.texts()[0]).is_some() {
        flags.push("--split".into());
    }
    let found = named::read(name, stdio, &words, &variables, site, limits);
    let digests: Vec<String> = found.named.iter().map(Named::digest).collect();
    for named in found.named {
        add_grant(named, &mut flags, warnings);
    }
    warnings.extend(found.refusals);
    if !digests.is_empty() {
        flags.push(format!("{SEEN}{}", digests.join(".")));
    }
    flags
}

fn add_grant(named: Named, flags: &mut Vec<String>, warnings: &mut Vec<String>) {
    for (flag, value) in named.flags {
        if !flags.windows(2).any(|pair| pair[0] == flag && pair[1] == value) {
            flags.extend([flag.into(), value]);
        }
    }
    warnings.extend(named.warnings);
}

/// What a trusted entry has come to need since it was wrapped. Its own command begins at `start`. If it names anything
/// new, the last flag is the one that takes the place of its `--seen`.
pub fn missing_flags(
    stdio: &Stdio,
    start: usize,
    site: &Site,
    limits: &EntryLimits,
    warnings: &mut Vec<String>,
) -> Vec<String> {
    let texts = stdio.texts();
    let (own, words) = (&texts[..start], words(&texts[start..]));
    let variables = variables::declared(stdio, site, warnings);
    let has_policy = !values_of("--policy", own).is_empty();
    let mut flags = if has_policy { Vec::new() } else { policy_flag(&variables, site, warnings) };
    for Variable { name, .. } in &variables {
        if !own.windows(2).any(|pair| pair[1] == name && pair[0].ends_with("env")) {
            flags.extend(["--env".into(), name.clone()]);
        }
    }
    if is_user_level(stdio, &words, site) && !own.contains(&USER_LEVEL) {
        flags.push(USER_LEVEL.into());
    }

    let name = ServerName::for_entry(values_of("--name", own).last().unwrap_or(&"server"));
    let mut digests = seen_digests(own);
    let mut new = named::read(name, stdio, &words, &variables, site, limits).named;
    for typed in INFERRED.iter().chain(&["--allow"]).flat_map(|flag| values_of(flag, own)) {
        let digest = named::digest(typed.trim_start_matches("private:"));
        if digests.contains(&digest) && new.iter().all(|named| named.digest() != digest) {
            warnings.push(format!(
                "its entry no longer names {typed}, which it still gets\n  to take that away, remove its flag"
            ));
        }
    }
    let narrowing = Narrowing::of(own, &new, stdio, site);
    // An older Bulkhead kept no record, so a path without a flag may be one that the user took away.
    let is_lacking = |named: &Named| (named.is_host || own.contains(&MCP)) && !has_flag_for(named, own);
    new.retain(|named| !digests.contains(&named.digest()));
    // What is held back stays out of the record, so that a later `wrap` can still grant it.
    new.retain(|named| match narrowing.objection(named) {
        Some(objection) if is_lacking(named) => {
            warnings.push(objection);
            false
        }
        _ => true,
    });
    digests.extend(new.iter().map(Named::digest));
    let (names_more, count) = (!new.is_empty(), flags.len());
    for named in new {
        if is_lacking(&named) {
            add_grant(named, &mut flags, warnings);
        }
    }
    // An entry that was written by hand, and lacks nothing, stays as it is.
    if names_more && (flags.len() > count || !own.contains(&MCP)) {
        flags.push(format!("{SEEN}{}", digests.join(".")));
    }
    flags
}

/// Whether the entry's flags already say how much of it the server gets.
fn has_flag_for(named: &Named, own: &[&str]) -> bool {
    if named.is_host {
        let rules = [values_of("--allow", own), values_of("--deny", own)].concat();
        return rules.iter().any(|rule| rule.trim_start_matches("private:") == named.target);
    }
    let mut paths = INFERRED.iter().chain(&["--hide"]).flat_map(|flag| values_of(flag, own));
    paths.any(|path| Path::new(path).starts_with(&named.flags[0].1))
}

/// Whether each `--allow` among an entry's flags is one that `wrap` wrote.
pub fn names_each_allowed_host(own: &[&str]) -> bool {
    let digests = seen_digests(own);
    values_of("--allow", own).iter().all(|rule| digests.contains(&named::digest(rule.trim_start_matches("private:"))))
}

fn seen_digests(own: &[&str]) -> Vec<String> {
    own.iter().filter_map(|word| word.strip_prefix(SEEN)).flat_map(|list| list.split('.')).map(str::to_owned).collect()
}

fn values_of<'a>(flag: &str, words: &[&'a str]) -> Vec<&'a str> {
    let mut values: Vec<&str> = words.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1]).collect();
    values.extend(words.iter().filter_map(|word| word.strip_prefix(flag)?.strip_prefix('=')));
    values
}

/// Whether the client starts it in whichever project is open. `command` is the server's own.
fn is_user_level(stdio: &Stdio, command: &[String], site: &Site) -> bool {
    site.project.is_none() && site.working_folder(stdio).is_none() && engine_arguments(command).is_none()
}

/// For an entry under which Bulkhead would not find the user's policy by itself.
fn policy_flag(variables: &[Variable], site: &Site, warnings: &mut Vec<String>) -> Vec<String> {
    let moving = variables.iter().map(|it| &it.name).find(|name| MOVE_BULKHEADS_FILES.contains(&name.as_str()));
    if let Some(name) = moving {
        warnings.push(format!("{name} acts on Bulkhead too, and moves its files: put it under `set` in the policy"));
    }
    // Most clients pass no XDG variable on.
    match &site.policy {
        Some(path) if moving.is_some() || *path != site.home.join(".config/bulkhead/policy.toml") => {
            vec!["--policy".into(), path.display().to_string()]
        }
        _ => Vec::new(),
    }
}
