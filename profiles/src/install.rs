//! Plans an install: what to ask of the store, and the sandbox for each of its steps.

use std::path::Path;

use anyhow::{Result, bail};
use bulkhead_egress::{Rule, Rules};
use bulkhead_store::image::Reference;
use bulkhead_store::{Ecosystem, Order, PACKAGE, Step, Tools, Want};
use serde::{Deserialize, Serialize};

use crate::discover::docker::registry_rules;
use crate::discover::{Caller, Facts, Invocation, Placement, Question, Sources, Toolbox};
use crate::policy::{Ceilings, Memory, Policy, ServerName, Settings, Tasks, Variable};
use crate::{Confinement, Dirs, Identity, Plan, compile};

/// Compilers need more than most servers.
const MEMORY: Memory = Memory(4 << 30);
const TASKS: Tasks = Tasks(1024);

/// Has no `Debug`: it holds the registry's logins.
pub struct Errand {
    pub want: Want,
    pub tools: Tools,
    pub terms: Terms,
    /// What the policy asks now, which a pin may not have been made under.
    pub min_release_age_seconds: Option<u64>,
}

/// What holds for every step of one install.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub server: ServerName,
    pub policy: std::path::PathBuf,
    rules: Rules,
}

impl Terms {
    pub(crate) fn new(
        server: &ServerName,
        policy: &Policy,
        hosts: &[Rule],
        settings: &Settings,
        ceilings: &Ceilings,
    ) -> Result<Self> {
        let mut allow: Vec<Rule> = hosts.iter().filter_map(|rule| ceilings.lower(rule)).collect();
        allow.extend_from_slice(&settings.install_allow);
        let rules = ceilings.rules(&Rules { allow, deny: Vec::new() })?;
        Ok(Self { server: server.clone(), policy: policy.path.clone(), rules })
    }
}

impl Errand {
    /// For an order that a pin holds. It is not known who first gave it, so what it names has to be public.
    pub fn for_order(order: Order, server: &str, policy: Option<&Path>, dirs: &Dirs) -> Result<Self> {
        let (caller, policy, ceilings) = (Caller::find(dirs)?, Policy::load(policy, dirs)?, Ceilings::load()?);
        let server = ServerName::resembling(server);
        let settings = Settings::layer([Some(&policy.defaults), policy.servers.get(&server)]);
        let tools = Toolbox::new(None, &caller).tools(order.ecosystem, order.python.as_deref(), &caller)?;
        let question = Question {
            ecosystem: order.ecosystem,
            packages: &order.packages,
            given: &order.registries,
            declared: &[],
            installer: &tools.installer,
            runtime: tools.runtimes.first().map(|runtime| runtime.program.as_path()),
            is_for_bun: order.for_bun,
        };
        let mut sources = Sources::of(&question, &caller)?;
        let is_image = order.ecosystem == Ecosystem::Oci;
        for reference in order.packages.iter().filter(|_| is_image).filter_map(|typed| Reference::parse(typed)) {
            let (own, known) = registry_rules(&reference, &*caller.profiles.named("docker")?)?;
            (sources.named, sources.usual) = (vec![own], known);
        }
        let is_allowed =
            |rule: &&Rule| rule.is_for_a_public_name() || settings.install_allow.iter().any(|it| it.includes(rule));
        if let Some(rule) = sources.named.iter().find(|rule| !is_allowed(rule)) {
            bail!(
                "the pin of {} names {rule}, which is not a public host\n  to allow it, add to {} in {}:  install_allow = [\"{rule}\"]",
                order.label(),
                server.table(),
                policy.path.display()
            );
        }
        let terms = Terms::new(&server, &policy, &[sources.usual, sources.named].concat(), &settings, &ceilings)?;
        let node_abi = if order.ecosystem == Ecosystem::Npm { tools.runtimes[0].abi.clone() } else { String::new() };
        let want = Want { order, registry: sources.registry, server: server.to_string(), owner: None, node_abi };
        Ok(Self {
            want,
            tools,
            terms,
            min_release_age_seconds: settings.min_release_age_seconds().filter(|_| !is_image),
        })
    }
}

/// The sandbox has the step's folders, the registry, and the variables in `logins`. It has nothing of the server's.
pub fn plan_step(step: &Step, terms: &Terms, logins: &[String], dirs: &Dirs) -> Result<Plan> {
    let (caller, ceilings) = (Caller { cwd: "/".into(), ..Caller::find(dirs)? }, Ceilings::load()?);
    let mut invocation = if step.command[0].starts_with(PACKAGE) {
        Invocation::of_runtime(&step.runtime, step.command.clone(), &caller)?
    } else {
        let search_path = step.runtime.parent().into_iter().map(Path::to_owned).chain(caller.search_path.clone());
        let caller = Caller { search_path: search_path.collect(), ..caller.clone() };
        Invocation::with_profile(&step.command, None, &Settings::default(), &caller)?
    };
    invocation.add_tool(&step.runtime, &caller)?;
    // uv refuses a path in its settings that has more `..` than its working directory has folders.
    invocation.start_in =
        Some(if step.is_question { caller.home.path.join(".cache/question") } else { PACKAGE.into() });

    let mut settings = Settings { read: step.read.clone(), ..Settings::default() };
    settings.variables.extend(step.set.iter().map(|(name, value)| (name.clone(), Variable::Set(value.clone()))));
    settings.variables.extend(logins.iter().map(|name| (name.clone(), Variable::Passed)));
    (settings.limits.usual_memory, settings.limits.usual_pids) = (Some(MEMORY), Some(TASKS));
    let mut facts = Facts::gather(
        caller.clone(),
        invocation,
        caller.profiles.named("base")?,
        &settings,
        &terms.policy,
        &step.cache,
        dirs,
    )?;
    facts.placements.push(Placement::new(PACKAGE.as_ref(), &step.package, true)?);
    facts.settings_files = step.files.clone();
    let rules = if step.is_question { Rules::default() } else { terms.rules.clone() };
    let sandbox = compile::sandbox(&facts, &settings, ceilings.limits(&settings.limits)?, rules, &dirs.staging())?;
    Ok(Plan {
        name: terms.server.clone(),
        name_record: None,
        identity: Identity { digest: String::new(), summary: step.doing.clone() },
        policy: terms.policy.clone(),
        has_policy_entry: false,
        is_install_step: true,
        package: None,
        confinement: Confinement::Sandbox(Box::new(sandbox)),
    })
}
