//! What the user has taken from a server with its entry's own flags. A later `wrap` must not give that back.

use std::path::{Path, PathBuf};

use bulkhead_profiles::{depth_of_nearest, without_links};

use super::named::Named;
use super::{Site, values_of};
use crate::entry::Stdio;

pub struct Narrowing<'a> {
    site: &'a Site,
    working_folder: Option<PathBuf>,
    read: Vec<PathBuf>,
    written: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    /// `wrap` reads only the user's usual policy, so it cannot tell what another one keeps from the server.
    has_other_policy: bool,
}

impl<'a> Narrowing<'a> {
    /// `own` are the entry's flags, and `named` is all that it names.
    pub fn of(own: &[&str], named: &[Named], stdio: &Stdio, site: &'a Site) -> Self {
        let working_folder = site.working_folder(stdio);
        let real = |typed: &str| real_path(typed, site, working_folder.as_deref());
        let paths = |flag: &str| values_of(flag, own).into_iter().filter_map(real).collect::<Vec<_>>();

        let mut read = Vec::new();
        for typed in values_of("--read", own) {
            let mut inferred = named.iter().flat_map(|named| &named.flags);
            let is_from_wrap = inferred.any(|(flag, value)| *flag == "--read" && value == typed);
            if !is_from_wrap {
                read.extend(real(typed));
            }
        }
        if values_of("--project", own).last() == Some(&"read") {
            read.extend(site.real_projects(stdio));
        }
        let written = [paths("--write"), paths("--create-folder")].concat();
        let hidden = paths("--hide");
        let usual_policy = site.policy.as_ref().and_then(|path| path.canonicalize().ok());
        let has_other_policy = match values_of("--policy", own).last() {
            Some(typed) => usual_policy.is_none() || real(typed) != usual_policy,
            None => false,
        };
        Self { site, working_folder, read, written, hidden, has_other_policy }
    }

    /// The warning to give in place of its flags, if they could undo what the user has done.
    pub fn objection(&self, named: &Named) -> Option<String> {
        if named.is_host {
            return None;
        }
        let (flag, typed) = &named.flags[0];
        let flags: Vec<String> = named.flags.iter().map(|(flag, value)| format!("{flag} {value}")).collect();
        let fix = format!("if you mean to grant it, add to the entry's flags: {}", flags.join(" "));
        if self.has_other_policy {
            return Some(format!("{typed} is not granted: the entry has a policy of its own\n  {fix}"));
        }
        let path = real_path(&named.target, self.site, self.working_folder.as_deref())?;
        if self.hidden.iter().any(|hidden| path.starts_with(hidden)) {
            let fix = "if you mean to grant it, remove that flag, and wrap again";
            return Some(format!("{typed} is not granted: it is under the entry's --hide\n  {fix}"));
        }
        if *flag != "--read" && depth_of_nearest(&self.read, &path) > depth_of_nearest(&self.written, &path) {
            return Some(format!("{typed} gets no {flag}: the entry's flags only let the server read there\n  {fix}"));
        }
        None
    }
}

fn real_path(typed: &str, site: &Site, working_folder: Option<&Path>) -> Option<PathBuf> {
    let path = match site.resolve(typed, working_folder) {
        Some(resolved) => resolved.ok()?,
        None => working_folder.or(site.project.as_deref())?.join(typed),
    };
    without_links(&path)
}
