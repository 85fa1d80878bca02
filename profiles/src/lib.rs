//! From a command line and a policy to a launch plan.
//!
//! Data flows one way: [`policy`] says what is wanted, `discover` finds the facts about this machine without running
//! anything, and `compile`, a pure function, turns both into a [`Plan`].
#![forbid(unsafe_code)]

pub mod advice;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod policy;
pub mod secrets;

mod builtin;
mod catalog;
mod compile;
mod dirs;
mod discover;
mod entry_rules;
mod git;
mod guards;
mod identity;
mod install;
mod plan;
mod planning;
mod private_home;
mod profile;
mod proposal;
mod write_grant;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
pub use bulkhead_store::digest;

pub use self::builtin::name_matches;
pub use self::dirs::Dirs;
use self::discover::{Caller, Target};
pub use self::discover::{is_protected, is_secret, matches_protected};
pub use self::entry_rules::{ENTRY_PREFIX, EntryRules};
pub use self::guards::{Guards, Survey, Surveyor};
pub use self::identity::Identity;
pub use self::install::{Errand, Terms, plan_step};
pub use self::plan::{
    Borrowing, Confinement, Exposure, Network, Package, Plan, Sandbox, SecretSource, TRUST_FILES, Watch,
};
use self::planning::Server;
use self::policy::{Entry, ServerName, VariableName};
pub use self::private_home::{PrivateHome, Redirect};
pub use self::proposal::{Circumstances, Lack, Proposal};
pub use self::write_grant::is_database;

/// What a command line asks for.
pub struct Request {
    pub name: Option<ServerName>,
    pub policy: Option<PathBuf>,
    pub flags: Entry,
    /// Set if the command is that of an entry whose author is not trusted.
    pub untrusted: Option<Untrusted>,
    /// The program and its arguments.
    pub command: Vec<String>,
}

pub struct Untrusted {
    /// The entry's own, which are in the environment behind [`ENTRY_PREFIX`].
    pub variables: Vec<VariableName>,
    /// The caller's, whose values the client has put into the entry.
    pub uses: Vec<VariableName>,
}

pub fn plan(request: &Request, dirs: &Dirs) -> Result<Plan> {
    let (server, target) = Server::identify(request, Caller::find(dirs)?, dirs)?;
    server.plan(target, request)
}

/// What a start in `cwd` would say about the caller's files, and about data from before the sandbox.
pub fn preview(request: &Request, cwd: &Path, dirs: &Dirs) -> Result<Vec<String>> {
    let (mut server, target) =
        Server::identify(request, Caller { cwd: cwd.canonicalize()?, ..Caller::find(dirs)? }, dirs)?;
    server.is_preview = true;
    let Confinement::Sandbox(sandbox) = server.plan(target, request)?.confinement else { return Ok(Vec::new()) };
    Ok([sandbox.file_warnings.clone(), sandbox.guards.surveyor().first().notices].concat())
}

/// Why there is no [`errand`] for a command that runs this program.
#[derive(Debug)]
pub struct InstalledByHand(PathBuf);

impl std::fmt::Display for InstalledByHand {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            formatter,
            "the command runs {}, which you have installed by hand, so the store has nothing to do",
            self.0.display()
        )
    }
}

impl std::error::Error for InstalledByHand {}

/// How to install the command's package, whether or not that has been done.
pub fn errand(request: &Request, dirs: &Dirs) -> Result<Errand> {
    match Server::identify(request, Caller::find(dirs)?, dirs)? {
        (server, Target::Package(package)) => match &package.own_copy {
            Some(own) => Err(InstalledByHand(own.program.clone()).into()),
            None => server.errand(&package),
        },
        (server, Target::Image(image)) => server.image_errand(&image),
        (_, Target::Refused(error, _)) => Err(error),
        (_, Target::Launcher(_, fallback)) => {
            bail!("the store cannot serve {}\n  `bulkhead run` leaves that to the real launcher", fallback.reason)
        }
        (_, Target::Program(_)) => bail!("the command runs code that is here already\n  it needs no install"),
    }
}

/// Fails if these arguments of `docker` or `podman` ask for what no sandbox can do.
pub fn check_engine_command(args: &[String]) -> Result<()> {
    profile::built_in_engine().and_then(|engine| bulkhead_launchers::docker::check(&engine, args))
}

/// The paths that exist and that no grant may name.
pub fn never_granted(dirs: &Dirs) -> Result<Vec<PathBuf>> {
    let never = discover::never(&dirs.default_policy(), dirs)?;
    Ok(never.into_iter().filter(|found| found.exists()).map(|found| found.path).collect())
}
