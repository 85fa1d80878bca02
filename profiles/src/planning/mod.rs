//! From a request to a plan, step by step.

mod data;
mod former_digest;
mod sandboxed;
mod server;
mod step;
mod stored;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_policy::{Environment, Grantee, decide_unsandboxed};

use self::server::Server;
pub(crate) use self::server::with_table;
pub use self::step::plan_step;
pub use self::stored::InstalledByHand;
use crate::dirs::Dirs;
use crate::discover::{Caller, Target, places};
use crate::install::InstallRequest;
use crate::plan::{Confinement, Plan};
use crate::policy;
use crate::request::Request;

pub fn plan(request: &Request, dirs: &Dirs) -> Result<Plan> {
    let environment = policy::environment();
    plan_for(request, Caller::find(dirs, &environment)?, environment, false)
}

/// What a start in `cwd` would say about the caller's files, and about data from before the sandbox.
pub fn preview(request: &Request, cwd: &Path, dirs: &Dirs) -> Result<Vec<String>> {
    let environment = policy::environment();
    let caller = Caller::in_folder(cwd.canonicalize()?, dirs, &environment)?;
    let Confinement::Sandbox(sandbox) = plan_for(request, caller, environment, true)?.confinement else {
        return Ok(Vec::new());
    };
    let mut warnings = [sandbox.file_warnings.clone(), sandbox.guards.surveyor().first().notices].concat();
    warnings.extend_from_slice(&sandbox.decision.relay.caveats);
    if let Some(needs) = &sandbox.decision.runs_anything {
        warnings.push(format!(
            "its job is to run anything, and for that it would need {needs}, which leaves no sandbox\n  \
             it gets only what you allow when it asks; to run it with no sandbox, put `sandbox = false` in its table of the policy"
        ));
    }
    Ok(warnings)
}

/// Who gets what is allowed for this request. It can be told even where the request is refused.
pub fn grantee(request: &Request, cwd: &Path, dirs: &Dirs) -> Result<Grantee> {
    let environment = policy::environment();
    let caller = Caller::in_folder(cwd.canonicalize()?, dirs, &environment)?;
    Ok(Server::identify(request, caller, environment)?.grantee)
}

/// How to install the command's package, whether or not that has been done.
pub fn install_request(request: &Request, dirs: &Dirs) -> Result<InstallRequest> {
    let environment = policy::environment();
    Server::identify(request, Caller::find(dirs, &environment)?, environment)?.install_request_alone()
}

/// The paths that exist and that no grant may name.
pub fn never_granted(dirs: &Dirs) -> Result<Vec<PathBuf>> {
    let never = places::never(&dirs.default_policy(), &policy::environment(), dirs)?;
    Ok(never.into_iter().filter(|found| found.exists()).map(|found| found.path).collect())
}

fn plan_for(request: &Request, caller: Caller, environment: Environment, is_preview: bool) -> Result<Plan> {
    let mut server = Server::identify(request, caller, environment)?;
    let (confinement, package, relay) = if server.settings.is_sandboxed() {
        let (sandbox, package) = server.sandbox(is_preview)?;
        let relay = sandbox.decision.relay.clone();
        (Confinement::Sandbox(Box::new(sandbox)), package, relay)
    } else {
        let decided = decide_unsandboxed(&server.settings)?;
        let command = match &server.target {
            Target::Program(invocation) if invocation.is_remote => invocation.args.clone(),
            _ => request.command.clone(),
        };
        (Confinement::None { command, set: decided.set, carried: decided.carried }, None, decided.relay)
    };
    Ok(Plan {
        has_policy_entry: server.settings.has_table(),
        policy: server.settings.policy().path.clone(),
        name: server.name,
        name_record: server.name_record,
        identity: server.identity,
        digest_record: server.digest_record,
        is_install_step: false,
        package,
        relay,
        grantee: server.grantee,
        confinement,
    })
}
