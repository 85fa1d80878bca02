use anyhow::Result;
use bulkhead_profiles::{Borrowing, Confinement, Dirs, Exposure, Network, Package, Plan, Sandbox, SecretSource};
use bulkhead_shim::extension::Extension;
use bulkhead_supervisor::bindings;

use crate::output;
pub use crate::server_flags::ServerFlags as Args;

/// A heading, and the lines beside it.
type Section = (&'static str, Vec<String>);

pub fn execute(server: Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let plan = bulkhead_profiles::plan(&server.request()?, &dirs)?;
    let mut sections = about(&plan, bindings::check(&plan, &dirs)?);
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
    output::print(&text)
}

fn about(plan: &Plan, is_bound: bool) -> Vec<Section> {
    let binding = if is_bound { "bound to this identity" } else { "not bound yet" };
    let entry = match plan.has_policy_entry {
        true => format!("{} in {}, {binding}", plan.name.table(), plan.policy.display()),
        false => format!("no {} in {}", plan.name.table(), plan.policy.display()),
    };
    vec![
        ("name", vec![plan.name.to_string()]),
        ("identity", vec![plan.identity.summary.clone()]),
        ("policy", vec![entry]),
        ("package", plan.package.iter().flat_map(package).collect()),
    ]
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
        variables.iter_mut().for_each(|entry| entry.truncate(entry.find('=').unwrap_or(entry.len())));
    }
    variables.extend(Extension::of(&sandbox.spec)?.pass_env.iter().map(|name| format!("{name} (the caller's)")));
    let limits = sandbox.limits;
    let cpus = limits.cpus.map_or("no CPU limit".into(), |cpus| format!("{cpus} CPUs"));
    let lapse = if limits.required { "" } else { " (defaults, which lapse without a cgroup)" };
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
        ("code", paths(Exposure::Code)),
        ("system", paths(Exposure::System)),
        ("home", home),
        ("private", vec![paths(Exposure::Private).join(" ")]),
        ("variables", variables),
        ("holds", sandbox.passed_variables.clone()),
        ("borrows", sandbox.borrowing.iter().flat_map(borrowed).collect()),
        ("network", network(&sandbox.network)),
        ("limits", vec![format!("{} of memory, {} tasks, {cpus}{lapse}", limits.memory, limits.pids)]),
        ("disk", vec![format!("{} for its home", limits.disk)]),
        ("kernel", vec!["no capabilities, no_new_privs, a seccomp allowlist, Landlock where the kernel has it".into()]),
        ("warnings", [sandbox.warnings.clone(), sandbox.guards.surveyor().first().notices].concat()),
    ])
}

fn borrowed(Borrowing { terms, sources, .. }: &Borrowing) -> Vec<String> {
    let source = |name| match &sources[name] {
        SecretSource::Variable(_) => "the caller's variable".into(),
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
