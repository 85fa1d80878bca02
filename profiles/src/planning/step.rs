//! Plans the sandbox for one step of an install.

use std::path::Path;

use anyhow::Result;
use bulkhead_policy::proposals::{Access, PresetProposal, Subject};
use bulkhead_policy::{Layer, Memory, Policy, Preset, Settings, Source, Tasks, Trust, Variable, decide};
use bulkhead_store::{PACKAGE, Step};

use crate::dirs::Dirs;
use crate::discover::{Caller, Invocation, Proposer};
use crate::facts::{Facts, Placement};
use crate::identity::Identity;
use crate::install::Terms;
use crate::plan::{Confinement, Plan};
use crate::{compile, policy};

/// Compilers need more than most servers.
const MEMORY: Memory = Memory(4 << 30);
const TASKS: Tasks = Tasks(1024);
const KEY_AGENT: &str = "SSH_AUTH_SOCK";

/// The sandbox has the step's folders, the registry, and the variables in `logins`. It has nothing of the server's.
pub fn plan_step(step: &Step, terms: &Terms, logins: &[String], dirs: &Dirs) -> Result<Plan> {
    let settings = settings(step, terms)?;
    let caller = Caller::in_folder("/".into(), dirs, settings.environment())?;
    let (invocation, profile) = (invocation(step, &caller)?, caller.profiles.named("base")?);

    let mut proposer = Proposer::new(&settings, &caller, Subject::default(), false)?;
    proposer.add_hidden_paths();
    // No server ever gets the key agent. The step that has it runs only git and ssh.
    if logins.iter().any(|name| name == KEY_AGENT)
        && let Some(socket) = settings.environment().get(KEY_AGENT).and_then(|it| Path::new(it).canonicalize().ok())
    {
        proposer.proposals.places.never.retain(|never| !never.holds(&socket));
    }
    for path in &step.read {
        let proposal = proposer.required_path(path.clone(), Access::Read, Source::Caller)?;
        proposer.proposals.paths.push(proposal);
    }
    proposer.add_code(&invocation)?;
    proposer.add_syscalls(&profile);
    let variables = &mut proposer.proposals.tool_variables;
    variables.extend(step.set.iter().map(|(name, value)| (name.clone(), Variable::Set(value.clone()))));
    variables.extend(logins.iter().map(|name| (name.clone(), Variable::Passed)));
    proposer.proposals.presets.push(limits());
    proposer.finish()?;
    let decision = decide(&settings, &proposer.proposals)?;

    let code = (invocation, profile);
    let mut facts =
        Facts::gather(decision, proposer.proposals.places, code, &step.cache, settings.environment(), &caller)?;
    facts.placements.push(Placement::new(PACKAGE.as_ref(), &step.package, true)?);
    facts.settings_files = step.files.clone();
    Ok(Plan {
        relay: facts.decision.relay.clone(),
        grantee: settings.grantee(&terms.server, "", &step.doing, &caller.cwd),
        name: terms.server.clone(),
        name_record: None,
        identity: Identity { digest: String::new(), summary: step.doing.clone() },
        digest_record: None,
        policy: terms.policy.clone(),
        has_policy_entry: false,
        is_install_step: true,
        package: None,
        confinement: Confinement::Sandbox(Box::new(compile::sandbox(&facts, &dirs.staging())?)),
    })
}

/// What was decided for the whole install takes the place of the policy.
fn settings(step: &Step, terms: &Terms) -> Result<Settings> {
    let mut layer = Layer::default();
    if !step.is_question {
        (layer.allow, layer.deny) = (terms.rules.allow.clone(), terms.rules.deny.clone());
    }
    // The installer needs the user's settings, and no package's code runs in a step that has a secret one.
    let is_needed =
        |hidden: &Path| step.read.iter().any(|path| path.canonicalize().is_ok_and(|it| it.starts_with(hidden)));
    layer.hide = terms.hidden.iter().filter(|hidden| !is_needed(hidden)).cloned().collect();
    let mut policy = Policy::default();
    (policy.path, policy.as_typed) = (terms.policy.clone(), terms.policy.clone());
    Ok(Settings::new(policy, layer, Trust::default(), policy::load_ceilings()?.limits_only(), policy::environment()))
}

fn invocation(step: &Step, caller: &Caller) -> Result<Invocation> {
    let mut invocation = if step.command[0].starts_with(PACKAGE) {
        Invocation::of_runtime(&step.runtime, step.command.clone(), caller)?
    } else {
        let search_path = step.runtime.parent().into_iter().map(Path::to_owned).chain(caller.search_path.clone());
        let caller = Caller { search_path: search_path.collect(), ..caller.clone() };
        Invocation::with_profile(&step.command, None, &Settings::default(), &caller)?
    };
    invocation.add_tool(&step.runtime, caller)?;
    // uv refuses a path in its settings that has more `..` than its working directory has folders.
    invocation.start_in =
        Some(if step.is_question { caller.home.path.join(".cache/question") } else { PACKAGE.into() });
    Ok(invocation)
}

fn limits() -> PresetProposal {
    let mut preset = Preset::default();
    (preset.memory, preset.pids) = (Some(MEMORY), Some(TASKS));
    PresetProposal::new(preset, Source::BuiltIn)
}
