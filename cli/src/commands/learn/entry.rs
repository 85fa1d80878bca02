//! A proposal, as a table of the policy.

use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_clients::file;
use bulkhead_profiles::policy::ServerName;
use bulkhead_profiles::{Dirs, Proposal};
use bulkhead_supervisor::stderr::{self, printable};
use toml_edit::{DocumentMut, Item, Table, Value};

pub struct Entry {
    name: ServerName,
    keys: Vec<(&'static str, Value)>,
    remarks: Vec<String>,
}

impl Entry {
    pub fn new(name: &ServerName, proposal: &Proposal, dirs: &Dirs) -> Self {
        let list = |items: Vec<String>| Some(items).filter(|items| !items.is_empty()).map(Value::from_iter);
        let spelled =
            |path: &PathBuf| path.strip_prefix(&dirs.home).map_or(path.clone(), |rest| Path::new("~").join(rest));
        // What cannot be shown as it is cannot be judged either.
        let paths = |paths: &std::collections::BTreeSet<PathBuf>| {
            list(
                paths
                    .iter()
                    .map(|path| spelled(path).display().to_string())
                    .filter(|it| printable(it) == *it)
                    .collect(),
            )
        };
        let keys = [
            ("allow", list(proposal.allow.iter().cloned().collect())),
            ("read", paths(&proposal.read)),
            ("write", paths(&proposal.write)),
            ("socket", paths(&proposal.socket)),
            ("hide", list(proposal.hide.iter().map(|path| spelled(path).display().to_string()).collect())),
            ("syscalls", list(proposal.syscalls.iter().cloned().collect())),
            ("writable_code", proposal.writable_code.then(|| true.into())),
            ("memory", proposal.memory.map(|memory| memory.to_string().into())),
            ("pids", proposal.pids.map(|pids| pids.0.cast_signed().into())),
            ("disk", proposal.disk.map(|disk| disk.to_string().into())),
        ];
        let keys = keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        Self { name: name.clone(), keys, remarks: proposal.remarks.iter().map(|remark| printable(remark)).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn has_remarks(&self) -> bool {
        !self.remarks.is_empty()
    }

    /// Keeps all else in the file as it is. Returns whether that added anything.
    pub fn add_to(&self, policy: &Path, dirs: &Dirs) -> Result<bool> {
        File::options()
            .append(true)
            .create(true)
            .open(policy)
            .with_context(|| format!("cannot write {}", policy.display()))?;
        let mut is_new = false;
        file::update(policy, &dirs.state.join("backups"), |old| {
            let new = self.merged_into(old)?;
            is_new = new != old;
            Ok(new)
        })?;
        if !is_new {
            stderr::say(&format!(
                "{}: the policy has that already\n  a flag, `hide` or `deny` may override it",
                self.name
            ));
        }
        Ok(is_new)
    }

    fn merged_into(&self, text: &str) -> Result<String> {
        let body = text.trim_start_matches('\u{feff}');
        let mut document: DocumentMut = body.parse()?;
        let mut unnamed = Table::new();
        unnamed.set_implicit(true);
        let servers =
            document.entry("servers").or_insert(unnamed.into()).as_table_like_mut().context("`servers` is no table")?;
        let own = servers.entry(&self.name.to_string()).or_insert(toml_edit::table());
        let own = own.as_table_like_mut().context("the server's entry is no table")?;
        for (key, value) in &self.keys {
            match (own.get_mut(key).and_then(Item::as_array_mut), value.as_array()) {
                (Some(list), Some(more)) => {
                    let new: Vec<_> = more
                        .iter()
                        .filter_map(Value::as_str)
                        .filter(|it| !list.iter().any(|old| old.as_str() == Some(it)))
                        .collect();
                    new.into_iter().for_each(|item| list.push(item));
                }
                _ => drop(own.insert(key, value.clone().into())),
            }
        }
        let edited = document.to_string();
        let edited = if body.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited };
        Ok(text[..text.len() - body.len()].to_owned() + &edited)
    }
}

impl Display for Entry {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        self.keys.first().iter().try_for_each(|_| writeln!(formatter, "{}", self.name.table()))?;
        self.keys.iter().try_for_each(|(key, value)| writeln!(formatter, "{key} = {value}"))?;
        self.remarks.iter().try_for_each(|remark| writeln!(formatter, "# left out: {remark}"))
    }
}
