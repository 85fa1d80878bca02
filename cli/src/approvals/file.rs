//! Edits `approvals.toml`. All else in it, comments included, stays as it is.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use bulkhead_policy::{Approval, Approvals, Grantee, Permission, ServerName};
use bulkhead_profiles::{Dirs, Missing};
use bulkhead_supervisor::create_private;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table};

use super::requests;

const HEADING: &str =
    "# What you have allowed or denied each server. `bulkhead allow` and `bulkhead revoke` change this file.\n\n";

/// The two tables of an approval.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Allowed,
    Denied,
}

impl Answer {
    fn key(self) -> &'static str {
        if self == Self::Allowed { "allowed" } else { "denied" }
    }
}

/// `change` gets each approval beside its table, and may add tables.
fn edit(dirs: &Dirs, mut change: impl FnMut(&[Approval], &mut ArrayOfTables)) -> Result<()> {
    let path = dirs.approvals();
    let cannot_write = || format!("cannot write {}", path.display());
    create_private(&dirs.config)?;
    File::options().append(true).create(true).mode(0o600).open(&path).with_context(cannot_write)?;
    // Several relays may have an answer at once. It is the folder that is locked, since the file is replaced.
    let lock = File::open(&dirs.config)?;
    lock.lock().with_context(cannot_write)?;
    bulkhead_clients::file::update(&path, &dirs.state.join("backups"), |old| {
        let approvals: Approvals = bulkhead_settings::parse(old, &path.display().to_string())?;
        let body = old.trim_start_matches('\u{feff}');
        let mut document: DocumentMut = body.parse()?;
        let tables = document.entry("approval").or_insert(ArrayOfTables::new().into()).as_array_of_tables_mut();
        let tables = tables.context("`approval` must be written as [[approval]] tables")?;
        change(&approvals.all, tables);
        tables.retain(|table| table.contains_key(Answer::Allowed.key()) || table.contains_key(Answer::Denied.key()));
        Ok(format!("{}{document}", if body.trim().is_empty() { HEADING } else { "" }))
    })?;
    Ok(())
}

/// Returns those that it has taken out.
fn remove(table: &mut Table, answer: Answer, is_removed: impl Fn(&Permission) -> bool) -> Vec<Permission> {
    let mut removed = Vec::new();
    let Some(keys) = table.get_mut(answer.key()).and_then(Item::as_table_like_mut) else { return removed };
    let mut emptied = Vec::new();
    for (key, values) in keys.iter_mut() {
        let Some(values) = values.as_array_mut() else { continue };
        values.retain(|value| {
            let permission = Permission::new(&key, value.as_str().unwrap_or_default());
            let stays = !is_removed(&permission);
            if !stays {
                removed.push(permission);
            }
            stays
        });
        if values.is_empty() {
            emptied.push(key.to_owned());
        }
    }
    for key in emptied {
        keys.remove(&key);
    }
    if keys.is_empty() {
        table.remove(answer.key());
    }
    removed
}

fn heading(grantee: &Grantee, scope: Option<&Path>) -> Table {
    let mut table = Table::new();
    for (key, value) in grantee.heading() {
        table[key] = value.as_bool().map_or_else(|| value.as_str().unwrap_or_default().into(), Item::from);
    }
    if let Some(folder) = scope {
        table["only_in"] = folder.to_string_lossy().as_ref().into();
    }
    table
}

/// Stores one answer, in place of any earlier one about the same thing, and closes the requests that it settles.
pub fn record(
    grantee: &Grantee,
    permission: &Permission,
    answer: Answer,
    scope: Option<&Path>,
    dirs: &Dirs,
) -> Result<()> {
    edit(dirs, |approvals, tables| {
        for (approval, table) in approvals.iter().zip(tables.iter_mut()) {
            if answer == Answer::Allowed && approval.holds_for(grantee) {
                remove(table, Answer::Denied, |denied| permission.covers(denied));
            }
            // An earlier answer may have hidden this very file from a grant of its folder.
            if answer == Answer::Allowed && approval.belongs_to(grantee) && permission.key != "hide" {
                remove(table, Answer::Allowed, |old| old.key == "hide" && old.path() == permission.path());
            }
        }
        let is_its_place = |approval: &Approval| approval.belongs_to(grantee) && approval.only_in.as_deref() == scope;
        let at = approvals.iter().position(is_its_place).unwrap_or_else(|| {
            tables.push(heading(grantee, scope));
            tables.len() - 1
        });
        let Some(table) = tables.get_mut(at) else { return };
        remove(table, answer, |old| old == permission || answer == Answer::Allowed && permission.replaces(old));
        let keys = table.entry(answer.key()).or_insert(toml_edit::table());
        if let Some(values) = keys[&permission.key].or_insert(Array::new().into()).as_array_mut() {
            values.push(&permission.value);
            values.fmt();
        }
    })?;
    requests::settle(grantee, permission, scope, dirs);
    Ok(())
}

/// Takes permissions from every server of this name, in every project. Returns those that there were.
pub fn revoke(name: &ServerName, is_revoked: impl Fn(&Permission) -> bool, dirs: &Dirs) -> Result<Vec<Permission>> {
    let mut removed = Vec::new();
    if !dirs.approvals().exists() {
        return Ok(removed);
    }
    edit(dirs, |approvals, tables| {
        removed.clear();
        for (_, table) in approvals.iter().zip(tables.iter_mut()).filter(|(approval, _)| approval.name() == name) {
            removed.extend(remove(table, Answer::Allowed, &is_revoked));
        }
    })?;
    Ok(removed)
}

/// Makes the path that an offer needs. A server may have put a link in its way since, and then nothing is made.
pub fn make(missing: &Missing) -> Result<()> {
    let (Missing::File(path) | Missing::Folder(path)) = missing;
    let nearest = path.ancestors().find(|it| it.symlink_metadata().is_ok()).context("it has no folder")?;
    anyhow::ensure!(nearest.canonicalize()? == nearest, "{} is a link, or lies behind one", nearest.display());
    let made = match missing {
        Missing::File(_) => File::options().append(true).create(true).open(path).map(drop),
        Missing::Folder(_) => std::fs::create_dir_all(path),
    };
    made.with_context(|| format!("cannot create {}", path.display()))
}
