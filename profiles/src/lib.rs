//! From a command line and a policy to a launch plan.
//!
//! Data flows one way: [`policy`] says what is wanted, `discover` finds the facts about this machine without running
//! anything, and `compile`, a pure function, turns both into a [`Plan`].
#![forbid(unsafe_code)]

pub mod policy;

mod builtin;
mod compile;
mod dirs;
mod discover;
mod identity;
mod plan;

use std::path::PathBuf;

use anyhow::Result;

pub use self::builtin::name_matches;
pub use self::dirs::Dirs;
pub use self::discover::remember_writable;
use self::discover::{Caller, Facts, Invocation};
pub use self::identity::{Identity, digest};
pub use self::plan::{Confinement, Exposure, Network, Plan, Sandbox, Watch};
use self::policy::{Ceilings, Entry, Policy, ServerName, Settings};

/// What a command line asks for.
pub struct Request {
    pub name: Option<ServerName>,
    pub policy: Option<PathBuf>,
    pub flags: Entry,
    /// The program and its arguments. Not empty.
    pub command: Vec<String>,
}

pub fn plan(request: &Request, dirs: &Dirs) -> Result<Plan> {
    let caller = Caller::find(dirs)?;
    let policy = Policy::load(request.policy.as_deref(), dirs)?;
    let ceilings = Ceilings::load()?;
    let layered = |entry: Option<&Entry>| Settings::layer([Some(&policy.defaults), entry, Some(&request.flags)]);

    let (name, early, name_record) = match &request.name {
        Some(name) => (name.clone(), None, None),
        None => {
            let invocation = Invocation::find(&request.command, &layered(None), &caller)?;
            // A package states its own name, and must not get to another policy entry by changing it.
            let record =
                (!invocation.scripts.is_empty()).then(|| dirs.state.join("names").join(digest(&invocation.decisive)));
            let earlier = record.as_ref().and_then(|record| record.read_link().ok()?.to_str()?.parse().ok());
            (earlier.unwrap_or_else(|| invocation.default_name()), Some(invocation), record)
        }
    };
    let entry = policy.servers.get(&name);
    let settings = layered(entry);
    // The entry may choose another PATH or profile than the one that led to its name.
    let invocation = match early {
        Some(invocation) if entry.is_none() => invocation,
        _ => Invocation::find(&request.command, &settings, &caller)?,
    };
    let identity = Identity::of(&invocation, &settings, &caller.cwd, dirs);

    let confinement = if settings.sandbox {
        let home = dirs.server_home(&name, &identity);
        let facts = Facts::gather(caller, invocation, &settings, &policy.as_typed, &home, dirs)?;
        ceilings.admit_grants(&facts.grants)?;
        let limits = ceilings.limits(&settings.limits)?;
        let rules = ceilings.rules(&settings.rules)?;
        Confinement::Sandbox(Box::new(compile::sandbox(&facts, &settings, limits, rules, &dirs.staging())?))
    } else {
        ceilings.admit_unsandboxed()?;
        Confinement::None { command: request.command.clone(), set: settings.values() }
    };
    Ok(Plan { has_policy_entry: entry.is_some(), policy: policy.path, name, name_record, identity, confinement })
}
