use anyhow::Result;
use bulkhead_policy::{Refusal, ServerName, Start};
use bulkhead_profiles::{Confinement, Dirs, Exposure, InjectedSecrets, Network, Package, Plan, Sandbox, SecretSource};
use bulkhead_shim::extension::Extension;
use bulkhead_supervisor::bindings;
use serde_json::{Value, json};

use crate::server_flags::ServerFlags;
use crate::{configured, output};

#[derive(clap::Args)]
pub struct Args {
    /// A server that one of your configs has, or the name of the one whose command follows
    #[arg(value_name = "NAME", id = "server_name", conflicts_with = "name")]
    name: Option<ServerName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerFlags,
}

/// A heading, and the lines beside it.
type Section = (&'static str, Vec<String>);

pub fn execute(args: Args) -> Result<()> {
    let planned = configured::resolve(args.name, args.server).and_then(plan);
    if let (true, Err(error)) = (args.json, &planned) {
        output::print_json(&json!({ "version": 1, "error": error_as_json(error) }))?;
    }
    let (plan, is_bound) = planned?;
    if args.json { output::print_json(&as_json(&plan, is_bound)) } else { output::print(&as_text(&plan, is_bound)?) }
}

/// Also returns whether its table is bound yet.
fn plan(server: ServerFlags) -> Result<(Plan, bool)> {
    let dirs = Dirs::find()?;
    let plan = bulkhead_profiles::plan(&server.request()?, &dirs)?;
    let is_bound = bindings::check(&plan, &dirs)?;
    Ok((plan, is_bound))
}

fn error_as_json(error: &anyhow::Error) -> Value {
    match error.downcast_ref::<Refusal>() {
        Some(refusal) => json!(refusal),
        None => json!({ "code": "other", "message": format!("{error:#}"), "fix": null }),
    }
}

fn as_json(plan: &Plan, is_bound: bool) -> Value {
    let package = plan.package.as_ref().map(|package| {
        let installed = package.installed.as_ref().map(|installed| installed.pin.versions());
        json!({ "label": package.label, "installed": installed, "in_catalog": package.in_catalog })
    });
    let mut all = json!({
        "version": 1,
        "name": plan.name,
        "identity": plan.identity,
        "policy": { "path": plan.policy.to_string_lossy(), "has_table": plan.has_policy_entry, "is_bound": is_bound },
        "package": package,
        "sandbox": null,
    });
    if plan.relay.is_on {
        let (start, idle_stop) = (start(plan), plan.relay.idle_stop.map(|time| time.as_secs()));
        all["relay"] = json!({ "start": start, "idle_stop_seconds": idle_stop, "ask": plan.relay.may_ask });
        all["relay"]["tools"] = json!(crate::relay::pins::terms(plan));
    }
    if let Confinement::Sandbox(sandbox) = &plan.confinement {
        let paths = |exposure| sandbox.paths(exposure).map(|path| path.to_string_lossy()).collect::<Vec<_>>();
        let limits = sandbox.limits;
        all["sandbox"] = json!({
            "profile": sandbox.profile,
            "grants": sandbox.decision.list(),
            "masked": paths(Exposure::Masked),
            "read_only": paths(Exposure::Protected),
            "system": paths(Exposure::System),
            "home": sandbox.home.to_string_lossy(),
            "limits": {
                "memory_bytes": limits.memory,
                "cpus": limits.cpus.map(|cpus| cpus.count()),
                "pids": limits.pids,
                "disk_bytes": limits.disk,
            },
            "warnings": warnings(sandbox),
        });
    }
    all
}

fn as_text(plan: &Plan, is_bound: bool) -> Result<String> {
    let mut sections = about(plan, is_bound);
    match &plan.confinement {
        Confinement::Sandbox(sandbox) => sections.extend(walls(sandbox)?),
        Confinement::None { .. } => sections.push(("sandbox", vec!["NONE: the policy says `sandbox = false`".into()])),
    }
    let mut text = String::new();
    for (heading, lines) in sections {
        for (index, line) in lines.iter().flat_map(|line| line.lines()).enumerate() {
            text += &format!("{:<12}{}\n", if index == 0 { heading } else { "" }, line);
        }
    }
    Ok(text)
}

fn about(plan: &Plan, is_bound: bool) -> Vec<Section> {
    let binding = if is_bound { "bound to this identity" } else { "not bound yet" };
    let table = format!("{} in {}", plan.name.table(), plan.policy.display());
    let entry = if plan.has_policy_entry { format!("{table}, {binding}") } else { format!("no {table}") };
    vec![
        ("name", vec![plan.name.to_string()]),
        ("identity", vec![plan.identity.summary.clone()]),
        ("policy", vec![entry]),
        ("package", plan.package.iter().flat_map(package).collect()),
        ("relay", relay(plan)),
    ]
}

fn start(plan: &Plan) -> &'static str {
    if plan.relay.start == Start::Lazy { "lazy" } else { "eager" }
}

fn relay(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    if plan.relay.is_on {
        lines.push(format!(
            "{} start, {}",
            start(plan),
            if plan.relay.may_ask { "notes and questions" } else { "notes only" }
        ));
        lines.extend(
            plan.relay.idle_stop.map(|time| format!("stopped after {} idle", humantime::format_duration(time))),
        );
        lines.extend(plan.relay.tools.are_pinned.then(|| "its tools' definitions are pinned".into()));
        lines.extend(plan.relay.tools.logs_content.then(|| "its calls are logged with arguments and results".into()));
    }
    lines
}

fn package(package: &Package) -> [String; 2] {
    let state = match &package.installed {
        Some(installed) => format!("{}, kept in {}", installed.pin.versions(), installed.folder.display()),
        None => format!("{}, to be installed at the first start", package.label),
    };
    [state, if package.in_catalog { "with the catalog's grants" } else { "with no grant from the catalog" }.into()]
}

fn walls(sandbox: &Sandbox) -> Result<Vec<Section>> {
    let paths = |exposure| sandbox.paths(exposure).map(|path| path.display().to_string()).collect::<Vec<_>>();
    let home = paths(Exposure::Home).iter().map(|path| format!("{path}, kept in {}", sandbox.home.display())).collect();
    let mut variables: Vec<String> = sandbox.spec.process().iter().flat_map(|it| it.env()).flatten().cloned().collect();
    if sandbox.is_image {
        // `docker run -e` often gives a token outright.
        for entry in &mut variables {
            entry.truncate(entry.find('=').unwrap_or(entry.len()));
        }
    }
    variables.extend(Extension::of(&sandbox.spec)?.pass_env.iter().map(|name| format!("{name} (the caller's)")));
    let limits = sandbox.limits;
    let cpus = limits.cpus.map_or("no CPU limit".into(), |cpus| format!("{cpus} CPUs"));
    let optional = if limits.required { "" } else { " (defaults, which are not applied without a cgroup)" };
    Ok(vec![
        ("profile", vec![sandbox.profile.clone()]),
        ("write", paths(Exposure::Write)),
        ("read", paths(Exposure::Read)),
        (
            "mounted",
            sandbox.mounts.iter().map(|(from, at)| format!("{} at {}", from.display(), at.display())).collect(),
        ),
        ("read-only", paths(Exposure::Protected)),
        ("masked", paths(Exposure::Masked)),
        ("denied", sandbox.decision.denied.iter().map(ToString::to_string).collect()),
        ("code", paths(Exposure::Code)),
        ("system", paths(Exposure::System)),
        ("home", home),
        ("private", vec![paths(Exposure::Private).join(" ")]),
        ("variables", variables),
        ("holds", sandbox.passed_variables.clone()),
        ("borrows", sandbox.borrowing.iter().flat_map(borrowed).collect()),
        ("network", network(&sandbox.network)),
        ("limits", vec![format!("{} of memory, {} tasks, {cpus}{optional}", limits.memory, limits.pids)]),
        ("disk", vec![format!("{} for its home", limits.disk)]),
        ("kernel", vec!["no capabilities, no_new_privs, a seccomp allowlist, Landlock where the kernel has it".into()]),
        (
            "sources",
            sandbox.decision.list().iter().map(|it| format!("{} {}, from {}", it.kind, it.value, it.source)).collect(),
        ),
        ("warnings", warnings(sandbox)),
    ])
}

fn warnings(sandbox: &Sandbox) -> Vec<String> {
    let for_install = sandbox.decision.install.iter().flat_map(|install| install.warnings.clone()).collect();
    [sandbox.warnings.clone(), for_install, sandbox.guards.surveyor().first().notices].concat()
}

fn borrowed(InjectedSecrets { terms, sources, .. }: &InjectedSecrets) -> Vec<String> {
    let source = |name| match &sources[name] {
        SecretSource::Variable(_) => "the caller's variable".into(),
        SecretSource::File(path) if path.starts_with("/proc/self") => "its argument".into(),
        SecretSource::File(path) => path.display().to_string(),
        SecretSource::Command(_) => "its `secret_command`".into(),
    };
    let mut lines: Vec<String> =
        terms.bindings.iter().map(|(name, host)| format!("{name} for {host}, from {}", source(name))).collect();
    lines.extend(terms.places.iter().map(|place| format!("also in {place}")));
    lines.extend(terms.only.iter().map(|rule| format!("only {rule}")));
    lines
}

fn network(Network { rules, listen }: &Network) -> Vec<String> {
    let mut lines = vec!["a loopback of its own".to_owned()];
    lines.extend(rules.allow.iter().map(|rule| format!("allow {rule}")));
    lines.extend(rules.deny.iter().map(|rule| format!("deny {rule}")));
    lines.extend(listen.iter().map(|port| format!("listen on the caller's 127.0.0.1:{port}")));
    lines
}
