//! Finds out which server a request is for: its name, its settings, its code and its identity.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use bulkhead_policy::proposals::Subject;
use bulkhead_policy::{
    BoundTable, Environment, Grantee, ServerName, Settings, Trust, VARIABLES, Variables, image_variables,
};
use bulkhead_store::digest;
use tracing::debug;

use super::former_digest::{self, KeptDigest};
use crate::dirs::Dirs;
use crate::discover::docker::engine_command;
use crate::discover::{Caller, Remainder, Target, Wrapped, chooses_code};
use crate::identity::{Identity, asks_for_working_folder};
use crate::policy;
use crate::request::{Preview, Request};

pub struct Server {
    pub caller: Caller,
    pub name: ServerName,
    pub name_record: Option<PathBuf>,
    pub settings: Settings,
    pub target: Target,
    pub identity: Identity,
    pub digest_record: Option<PathBuf>,
    pub grantee: Grantee,
    pub remainder: Remainder,
    pub preview: Option<Preview>,
}

impl Server {
    pub fn identify(request: &Request, caller: Caller, environment: Environment) -> Result<Self> {
        let dirs = &caller.dirs;
        let (policy, ceilings) = (policy::load(request.policy.as_deref(), dirs)?, policy::load_ceilings()?);
        let trust = Trust::new(request.untrusted.clone(), request.is_user_level);
        let unnamed = Settings::new(policy, request.flags.clone(), trust, ceilings, environment)
            .serving_mcp(request.serves_mcp)
            .previewing(request.preview.is_some());
        let (name, name_record, early_target) = match &request.name {
            Some(name) => (name.clone(), None, None),
            None => default_name(&request.command, &unnamed, &caller)?,
        };
        let settings = with_table(&unnamed, &name, dirs);
        debug!(has_table = settings.has_table(), project = ?caller.project, "the server's name is {name}");
        // A table may choose another PATH or profile than the one that led to its name, or another `min_release_age`.
        let target = match early_target {
            Some(target) if !settings.has_table() && settings.tables_with_restrictions().next().is_none() => target,
            _ => Target::find(&request.command, &settings, &caller)?,
        };
        let mut server = Self::running(target, name, settings, caller);
        let mut wrapped = None;
        if server.settings.is_sandboxed()
            && matches!(server.target, Target::Program(_))
            && let Some((inner, target)) = Wrapped::find(&request.command, &server.settings, &server.caller)?
            && !server.keeps_running_its_script(&inner, &target)
        {
            server = server.behind_wrappers(&inner, target);
            wrapped = Some(inner);
        }
        let approvals = policy::load_approvals(&server.caller.dirs)?;
        let approved = |server: &Self| server.settings.approved(&server.grantee, &approvals, &request.for_session);
        if let Some(settings) = server.settings.with_project_code_from(&approved(&server)) {
            let target = match &wrapped {
                Some(inner) => inner.target(&settings)?,
                None => Target::find(&request.command, &settings, &server.caller)?,
            };
            server =
                Self { remainder: server.remainder, ..Self::running(target, server.name, settings, server.caller) };
        }
        debug!("its identity is {}: {}", server.identity.digest, server.identity.summary);
        Ok(Self { settings: approved(&server), name_record, preview: request.preview, ..server })
    }

    /// The server that runs `target`, before any approval.
    fn running(target: Target, name: ServerName, settings: Settings, caller: Caller) -> Self {
        let identity_of = |decisive| Identity::of(decisive, &settings, &variables(&target, &settings), &caller);
        let identity = identity_of(target.decisive());
        let kept = target.decisive().former.as_ref().and_then(|former| {
            // The summary of a real launcher's identity does not tell what it runs.
            let find = if former.is_package { former_digest::find } else { former_digest::find_exactly };
            find(&name, &identity, &identity_of(former), &settings.policy().path, &caller.dirs)
        });
        let grantee = settings.grantee(&name, &identity.digest, &identity.summary, &caller.client_folder);
        let (name_record, digest_record, remainder) = (None, None, Remainder::default());
        Self { caller, name, name_record, settings, target, identity, digest_record, grantee, remainder, preview: None }
            .keeping(kept)
    }

    fn keeping(mut self, kept: Option<KeptDigest>) -> Self {
        if let Some(KeptDigest { digest, record }) = kept {
            (self.identity.digest, self.grantee.identity, self.digest_record) = (digest.clone(), digest, Some(record));
        }
        self
    }

    /// Whether this server, the outermost wrapper, has a table or a home from when it ran as it is. Those cannot go to
    /// whatever its file names next. A launcher in it had no registry, unless a table gave it one.
    fn keeps_running_its_script(&self, inner: &Wrapped, target: &Target) -> bool {
        let (policy, dirs) = (&self.settings.policy().path, &self.caller.dirs);
        let is_bound =
            || Identity::bound_to(&self.name, policy, dirs).is_some_and(|it| it.digest == self.identity.digest);
        let has_home = || dirs.server_home(&self.name, &self.identity.digest).exists();
        inner.remainder.is_from_file() && (is_bound() || matches!(target, Target::Program(_)) && has_home())
    }

    /// This server is the outermost wrapper. Format version 1 gave the whole command that one's identity.
    fn behind_wrappers(self, inner: &Wrapped, target: Target) -> Self {
        let mut server = Self::running(target, self.name, inner.settings.clone(), inner.caller.clone());
        server.remainder = inner.remainder.clone();
        // That identity does not cover what now has a say in the code, and had none then.
        let is_covered = match &server.target {
            Target::Package(package) => {
                package.own_copy.is_none()
                    && !self
                        .settings
                        .variables()
                        .iter()
                        .any(|(name, _)| chooses_code(name) && !VARIABLES.loads_code(name))
            }
            Target::Program(invocation) | Target::Launcher(invocation, _) => {
                let is_projects =
                    invocation.scripts.iter().any(|script| server.caller.is_in_project(&script.found.path));
                !is_projects || !invocation.is_relative || asks_for_working_folder(&self.settings, &self.caller)
            }
            Target::Image(_) => false,
        };
        if !is_covered || inner.remainder.is_from_file() {
            return server;
        }
        let (policy, dirs) = (&server.settings.policy().path, &server.caller.dirs);
        let kept = former_digest::find_exactly(&server.name, &server.identity, &self.identity, policy, dirs);
        server.keeping(kept)
    }

    /// What tells its home and its other folders from those of another server of this name.
    pub fn home_digest(&self) -> String {
        if self.preview.is_some() { digest(["preview", &self.identity.digest]) } else { self.identity.digest.clone() }
    }

    pub fn subject(&self) -> Subject {
        Subject { packages: self.target.packages(), digest: self.identity.digest.clone() }
    }

    pub fn variables(&self) -> Variables {
        variables(&self.target, &self.settings)
    }
}

/// Adds the table of this name, and what the other tables are bound to.
pub fn with_table(unnamed: &Settings, name: &ServerName, dirs: &Dirs) -> Settings {
    let mut bound_tables = BTreeMap::new();
    for table in unnamed.tables_with_restrictions().filter(|table| *table != name) {
        if let Some(identity) = Identity::bound_to(table, &unnamed.policy().path, dirs) {
            bound_tables.insert(table.clone(), BoundTable { package: identity.package(), digest: identity.digest });
        }
    }
    unnamed.named(name, bound_tables)
}

/// Also returns where to keep it, and the target that has given it.
fn default_name(
    command: &[String],
    settings: &Settings,
    caller: &Caller,
) -> Result<(ServerName, Option<PathBuf>, Option<Target>)> {
    let target = match Target::find(command, settings, caller) {
        // The table `docker` may say `sandbox = false`, and then the command need not be one that a sandbox can run.
        Err(_) if engine_command(command, settings, caller).is_some() => {
            return Ok((ServerName::resembling("docker"), None, None));
        }
        other => other?,
    };
    let (name, is_self_chosen) = target.default_name();
    if !is_self_chosen {
        return Ok((name, None, Some(target)));
    }
    // A package states its own name, and must not get to another table by changing it.
    let record = caller.dirs.state.join("names").join(digest(&target.decisive().parts));
    let earlier = record.read_link().ok().and_then(|name| name.to_str()?.parse().ok());
    Ok((earlier.unwrap_or(name), Some(record), Some(target)))
}

fn variables(target: &Target, settings: &Settings) -> Variables {
    match target {
        Target::Image(image) => image_variables(settings, &image.proposal),
        _ => settings.variables().clone(),
    }
}
