//! Which of the caller's files and folders a server may read or write, and which are hidden from it.

use std::path::Path;

use tracing::debug;

use super::inference::{Inferred, NamedPath};
use super::links;
use super::restrictions::Restrictions;
use crate::grants::{Decision, Grant, SecretGrants};
use crate::path::{Found, Kind};
use crate::permission::Permission;
use crate::proposals::{Access, PathProposal, Places, PresetProposal, Proposals};
use crate::protected::{is_protected, is_secret};
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;
use crate::source::{Source, Sourced};

/// What `hide` names, and the files that hold injected secrets.
pub fn hidden(
    proposals: &Proposals,
    restrictions: &Restrictions,
    secrets: Option<&SecretGrants>,
) -> Vec<Sourced<Found>> {
    let mut hidden = Vec::new();
    for proposal in &proposals.paths {
        if proposal.access == Access::Hide && restrictions.apply_from(&proposal.source) {
            hidden.push(proposal.source.gives(proposal.found.clone()));
        }
    }
    for binding in secrets.iter().flat_map(|secrets| &secrets.bindings) {
        if let Some(file) = proposals.secret_files.get(&binding.value.0) {
            hidden.push(binding.source.gives(file.clone()));
        }
    }
    hidden
}

pub fn grant(
    settings: &Settings,
    proposals: &Proposals,
    presets: &[&PresetProposal],
    hidden: &[Sourced<Found>],
    warnings: &mut Vec<String>,
) -> Result<Vec<Grant>, Refusal> {
    let mut paths = Paths { settings, proposals, hidden, warnings, grants: Vec::new() };
    for proposal in &proposals.paths {
        let is_asked = proposal.source.is_users_layer() || proposal.source == Source::Caller;
        if proposal.access == Access::Hide || !is_asked {
            continue;
        }
        if proposal.source == Source::Approval {
            paths.add_approved(proposal);
        } else {
            paths.add_asked(proposal)?;
        }
    }
    for (access, path) in &proposals.absent_approvals {
        paths.warn_unused_approval(*access, path, "it does not exist");
    }
    paths.add_project(presets);
    for mount in proposals.image.iter().flat_map(|run| &run.mounts) {
        paths.add_mount(mount)?;
    }
    if let Some(launcher) = &proposals.real_launcher {
        for file in &launcher.named_files {
            if paths.believes_entry(file) {
                paths.add_unasked(file, false);
            }
        }
        for file in &launcher.users_files {
            paths.add_asked(file)?;
        }
    }
    // Those to write come first, since what is added first stands.
    for preset in presets {
        for access in [Access::Write, Access::Read] {
            for listed in preset.paths.iter().filter(|it| it.access == access) {
                paths.add_unasked(listed, access == Access::Write);
            }
            for (named, is_bare) in preset.named_paths.iter().filter(|(it, _)| it.access == access) {
                paths.add_inferred(named, *is_bare);
            }
        }
    }

    let mut grants = paths.grants;
    grants.sort_by_key(|grant| grant.writable);
    for grant in &grants {
        links::check_grant(&grant.found, &grants, &proposals.places)?;
        check_not_never(&grant.found, &proposals.places)?;
        settings.ceilings.check_path(&grant.found.path, grant.writable)?;
    }
    Ok(grants.iter().filter(|grant| !is_needless_file(grant, &grants, hidden, proposals)).cloned().collect())
}

/// Whether the folder around it gives the same. A grant of its own would keep the server from replacing the file.
fn is_needless_file(file: &Grant, grants: &[Grant], hidden: &[Sourced<Found>], proposals: &Proposals) -> bool {
    let path = &file.found.path;
    if !file.writable || file.found.kind != Kind::File || !file.found.links.is_empty() {
        return false;
    }
    let around = grants.iter().filter(|other| other.found.path != *path && other.found.holds(path));
    let Some(folder) = around.max_by_key(|other| other.found.path.as_os_str().len()) else { return false };
    let mut kept_back = hidden.iter().map(|it| &it.value).chain(proposals.code.parts.iter().map(|it| &it.found));
    folder.writable
        && grants.iter().all(|other| other.found.path != *path || other.writable)
        && !kept_back.any(|other| other.holds(path))
        && !path.ancestors().any(|part| is_protected(part, &proposals.places.home.path))
}

struct Paths<'a> {
    settings: &'a Settings,
    proposals: &'a Proposals,
    hidden: &'a [Sourced<Found>],
    warnings: &'a mut Vec<String>,
    grants: Vec<Grant>,
}

impl Paths<'_> {
    /// What a person has asked for is granted as it is, or the server does not start.
    fn add_asked(&mut self, proposal: &PathProposal) -> Result<(), Refusal> {
        let (found, places, writable) = (&proposal.found, &self.proposals.places, proposal.access == Access::Write);
        let source = proposal.source.clone();
        if found.path == Path::new("/") {
            if let Some(link) = found.links.first() {
                let message = format!("{} is a link to /", link.at.display());
                return Err(Refusal::new(RefusalCode::Link, message, "grant / by its own name"));
            }
            let grant = |found: &Found| Grant { found: found.clone(), writable, source: source.clone() };
            self.grants.extend(places.in_root.iter().map(grant));
            return Ok(());
        }
        if let Some(surprise) = self.surprise(proposal) {
            // If a server could have made the link, that is the better reason.
            links::check_grant(found, &self.grants, places)?;
            return Err(Refusal::new(RefusalCode::Link, surprise, self.fix_for_link(proposal)));
        }
        self.grants.push(Grant { found: found.clone(), writable, source });
        Ok(())
    }

    /// An approval was given for a path with no link in it. What has changed since then must not stop the server.
    fn add_approved(&mut self, proposal: &PathProposal) {
        let (found, writable) = (&proposal.found, proposal.access == Access::Write);
        let mut hidden = self.hidden.iter().filter(|hidden| hidden.source != Source::Approval);
        let why = if let Some(link) = found.links.first() {
            format!("{} has become a link", link.at.display())
        } else if hidden.any(|hidden| hidden.value.holds(&found.path)) {
            "it is under `hide`".into()
        } else if found.path == Path::new("/") {
            "only the policy can grant that".into()
        } else if let Err(refusal) = check_not_never(found, &self.proposals.places) {
            refusal.message
        } else {
            self.grants.push(Grant { found: found.clone(), writable, source: Source::Approval });
            return;
        };
        self.warn_unused_approval(proposal.access, &proposal.typed, &why);
    }

    fn warn_unused_approval(&mut self, access: Access, path: &Path, why: &str) {
        let permission = Permission::new(if access == Access::Write { "write" } else { "read" }, path.display());
        self.warnings.push(self.settings.advice().unused_approval(&permission, why));
    }

    /// The client chooses this folder, so it gets no more than a path that an entry merely names.
    fn add_project(&mut self, presets: &[&PresetProposal]) {
        let of_preset = presets.iter().find_map(|it| Some(it.source.gives(it.preset.project?.into())));
        let asked = self.settings.asked_project();
        let Some(Sourced { value: access, source }) = asked.or(if self.settings.serves_mcp { of_preset } else { None })
        else {
            return;
        };
        let places = &self.proposals.places;
        let Some(found) = &self.proposals.client_project else {
            if source.is_users_layer() {
                self.warnings.push("`project` grants nothing here, since the client does not work in a project".into());
            }
            return;
        };
        let (path, shown) = (&found.path, found.path.display());
        let writable = match (NamedPath { project: Some(path), ..NamedPath::bare(path, places) }).most_access() {
            Inferred::Nothing(why) => {
                return self.warnings.push(format!("{shown} {why}, so `project` does not grant it"));
            }
            Inferred::Read if access == Access::Write => {
                self.warn_read_only(path);
                false
            }
            _ => access == Access::Write,
        };
        if self.hidden.iter().any(|hidden| hidden.value.holds(path)) || check_not_never(found, places).is_err() {
            self.warnings.push(format!("{shown} is hidden from the server, so `project` does not grant it"));
        } else if self.settings.ceilings.check_path(path, writable).is_err() {
            self.warnings.push(format!("the operator's ceilings keep {shown} from the server"));
        } else if self
            .grants
            .iter()
            .any(|it| it.found.holds(path) && (it.writable || !writable || !source.is_users_layer()))
        {
            debug!("{shown} is not added: a grant covers it already");
        } else {
            self.grants.push(Grant { found: found.clone(), writable, source });
        }
    }

    /// A link widens nothing if the user has granted what it leads to by its own name.
    fn surprise(&self, proposal: &PathProposal) -> Option<String> {
        let (places, target) = (&self.proposals.places, &proposal.found.path);
        let covers = |other: &PathProposal| {
            let is_enough = other.access == Access::Write || other.access == proposal.access;
            let shows_it =
                other.found.path == *target || other.found.holds(target) && !is_protected(target, &places.home.path);
            other.source.is_users_layer() && is_enough && shows_it && links::surprise(other, places).is_none()
        };
        let surprise = links::surprise(proposal, places)?;
        if self.proposals.paths.iter().any(covers) { None } else { Some(surprise) }
    }

    fn fix_for_link(&self, proposal: &PathProposal) -> String {
        format!("if you mean that, {}", self.fix(proposal))
    }

    fn fix(&self, proposal: &PathProposal) -> String {
        let key = if proposal.access == Access::Write { "write" } else { "read" };
        self.settings.advice().grant(key, &proposal.found.path)
    }

    /// A trusted `docker run -v` is a grant. An untrusted one can mount only what is granted anyway.
    fn add_mount(&mut self, mount: &PathProposal) -> Result<(), Refusal> {
        if self.settings.trust.is_trusted() {
            return self.add_asked(mount);
        }
        let (path, writable) = (&mount.found.path, mount.access == Access::Write);
        let covers = |grant: &Grant| grant.found.holds(path) && (grant.writable || !writable);
        // A mount of / holds the grants, and nothing else.
        if self.grants.iter().any(covers) || path == Path::new("/") && !self.grants.is_empty() {
            return Ok(());
        }
        let message = format!("its entry, which is not trusted, mounts {}", path.display());
        Err(Refusal::new(RefusalCode::Untrusted, message, format!("if it should, {}", self.fix(mount))))
    }

    /// An entry that is not trusted gets no path by naming it.
    fn believes_entry(&self, proposal: &PathProposal) -> bool {
        let is_trusted = self.settings.trust.is_trusted();
        if !is_trusted {
            debug!("{} is not granted: only an entry that is not trusted names it", proposal.found.path.display());
        }
        is_trusted
    }

    /// For a path that the entry names where the catalog says to look.
    fn add_inferred(&mut self, proposal: &PathProposal, is_bare: bool) {
        if !self.believes_entry(proposal) {
            return;
        }
        let (places, path) = (&self.proposals.places, &proposal.found.path);
        let is_bare = is_bare && (proposal.found.kind == Kind::Directory || proposal.access == Access::Write);
        let named = NamedPath { is_bare, ..NamedPath::bare(path, places) };
        match named.most_access() {
            Inferred::Nothing(_) if self.grants.iter().any(|grant| grant.found.path == *path) => {}
            Inferred::Nothing(why) => {
                self.warnings.push(format!("{} {why}, so it is not granted unasked", proposal.typed.display()));
            }
            Inferred::Read | Inferred::Write if proposal.access != Access::Write => {
                self.add_unasked(proposal, false);
            }
            Inferred::Read => {
                if self.add_unasked(proposal, false) {
                    self.warn_read_only(path);
                }
            }
            Inferred::Write => {
                let is_granted = |folder: &&Path| self.grants.iter().any(|grant| grant.found.holds(folder));
                let on_path: Vec<&Path> = named.folders_on_path().into_iter().filter(|it| !is_granted(it)).collect();
                if self.add_unasked(proposal, true) {
                    for folder in on_path {
                        let (found, source) = (Found::directory(folder), proposal.source.clone());
                        self.grants.push(Grant { found, writable: false, source });
                        self.warn_read_only(folder);
                    }
                }
            }
        }
    }

    fn warn_read_only(&mut self, path: &Path) {
        self.warnings.push(format!(
            "{} holds programs or the system's files, so the server may only read it\n  to let it write there, {}",
            path.display(),
            self.settings.advice().grant("write", path)
        ));
    }

    /// Grants what nobody has asked for, as far as there is room for it. Returns whether it did.
    fn add_unasked(&mut self, proposal: &PathProposal, writable: bool) -> bool {
        let (found, shown) = (&proposal.found, proposal.found.path.display());
        // A yes to reading a login is not meant to take away a folder in it that the catalog lets the server write.
        let is_for_login =
            |grant: &Grant| grant.source == Source::Approval && !grant.writable && grant.found.path != found.path;
        let covering = self
            .grants
            .iter()
            .filter(|grant| !matches!(proposal.source, Source::Catalog(_)) || !writable || !is_for_login(grant));
        let decided = covering.map(|grant| &grant.found).chain(self.hidden.iter().map(|it| &it.value));
        if decided.into_iter().any(|other| other.holds(&found.path)) {
            debug!("{shown} is not added: a grant or `hide` covers it already");
        } else if self.proposals.places.home.path.starts_with(&found.path) {
            self.warnings.push(format!(
                "the server cannot see {shown}, which is never granted unasked\n  name a narrower folder, or grant it"
            ));
        } else if let Some(surprise) = self.surprise(proposal) {
            self.warnings.push(format!("{surprise}, so it is not granted\n  {}", self.fix_for_link(proposal)));
        } else if self.settings.ceilings.check_path(&found.path, writable).is_err() {
            self.warnings.push(format!("the operator's ceilings keep {shown} from the server"));
        } else {
            self.grants.push(Grant { found: found.clone(), writable, source: proposal.source.clone() });
            return true;
        }
        false
    }
}

pub fn check_not_never(found: &Found, places: &Places) -> Result<(), Refusal> {
    let Some(never) = places.never.iter().find(|never| never.holds(&found.path)) else {
        return Ok(());
    };
    Err(Refusal::new(
        RefusalCode::NeverGranted,
        format!("{} cannot be given to a server: nothing in {} ever is", found.path.display(), never.path.display()),
        "copy what the server needs to another folder",
    ))
}

/// Whether the server may have a copy of one of the user's settings for git. `places` must know the links on the way.
pub fn may_copy(found: &Found, decision: &Decision, places: &Places) -> bool {
    let kept_out = places.never.iter().chain(decision.hidden.iter().map(|hidden| &hidden.value));
    links::check_grant(found, &decision.paths, places).is_ok()
        && !kept_out.into_iter().any(|other| other.holds(&found.path))
        && !is_secret(&found.path)
}
