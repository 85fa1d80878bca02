//! From a decision and the facts to a sandbox. A pure function: it touches neither files nor the environment.

mod data;
mod environment;
mod image;
pub mod opener;
mod seccomp;
mod skeleton;
mod spec;
mod warnings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bulkhead_egress::DNS_PORT;
use bulkhead_egress::injection::Terms;
use bulkhead_policy::SecretGrants;
use bulkhead_shim::extension::{Extension, FileAccess, FileRule, Interception};
use oci_spec::runtime::Spec;

use self::environment::Environment;
use crate::compile_cache;
use crate::facts::Facts;
use crate::guards::Guards;
use crate::layout::files::{self, Files};
use crate::layout::{self, Area, Exposure, View};
use crate::plan::{InjectedSecrets, Network, Sandbox};
use crate::private_home::Redirect;
use crate::profile::SyscallChanges;

/// `root` is an empty directory, over which the runtime builds the sandbox's own.
pub fn sandbox(facts: &Facts, root: &Path) -> Result<Sandbox> {
    let decision = &facts.decision;
    let network = Network {
        rules: decision.network.rules(),
        listen: decision.network.listen.iter().map(|it| it.value).collect(),
    };
    // The supervisor watches the caller's files, and the log names them, by the caller's paths.
    let (files, outer_view) = match &facts.image {
        Some(image) => {
            let granted = files::guarded_grants(facts);
            (image::arrange(image, &granted, decision)?, Some(granted))
        }
        None => (files::arrange(facts), None),
    };
    let outer_view = outer_view.as_ref().unwrap_or(&files.view);
    let environment = environment::compose(facts, &files);
    let spec = spec_with_extension(facts, &files, &environment, &network, root)?;

    let (unseen_paths, to_take_along) = (data::unseen_paths(facts, outer_view), data::to_take_along(facts));
    let mut file_warnings = warnings::about_files(facts, outer_view);
    file_warnings.extend(unseen_paths.iter().map(Redirect::message));
    file_warnings.extend(data::earlier(facts, outer_view, &to_take_along));
    let volumes = facts.image.iter().flat_map(|image| &image.volumes);
    let kept = files.view.areas.iter().filter(|(_, area)| **area == Area::Kept);
    Ok(Sandbox {
        spec,
        decision: decision.clone(),
        client_project: facts.caller.client_project().map(Path::to_owned),
        profile: facts.profile.name.clone(),
        own_folders: facts
            .shared
            .iter()
            .chain(kept.filter_map(|(at, _)| files.view.sources.get(at)))
            .cloned()
            .collect(),
        to_create: Vec::new(),
        secret_arguments: Vec::new(),
        login_to_ask_for: None,
        forwarded_sockets: Vec::new(),
        is_image: facts.image.is_some(),
        pages_pipe: opener::is_given(facts).then(|| opener::PAGES.into()),
        hidden: facts.hidden.iter().map(|found| found.path.clone()).collect(),
        home: facts.server_home.clone(),
        files: exposures(facts, &files.view, outer_view),
        mounts: volumes.filter_map(|it| Some((it.source()?.clone(), it.at.clone()))).collect(),
        passed_variables: environment.passed.into_iter().filter(|name| decision.variables.contains_key(name)).collect(),
        borrowing: decision.secrets.as_ref().map(injection),
        network,
        limits: decision.limits,
        watch: layout::watch(facts, outer_view),
        guards: Guards::new(facts, outer_view),
        advice: facts.advice.clone(),
        warnings: [&facts.invocation.warnings[..], &decision.warnings, &environment.warnings, &file_warnings].concat(),
        file_warnings,
        private_home: data::private_home(facts, &files),
        unseen_paths,
        to_take_along,
    })
}

fn spec_with_extension(
    facts: &Facts,
    files: &Files,
    environment: &Environment,
    network: &Network,
    root: &Path,
) -> Result<Spec> {
    let (decision, view) = (&facts.decision, &files.view);
    let allow = decision.syscalls.iter().map(|name| name.value.clone()).collect();
    let syscalls = SyscallChanges { allow, deny: facts.profile.syscalls.deny.clone() };
    syscalls.check()?;
    let mut spec = spec::spec(facts, view, &environment.stated, seccomp::profile(&syscalls)?, decision.limits, root)?;
    let folders: Vec<&Path> = environment.folders.iter().chain([facts.start_in()]).map(PathBuf::as_path).collect();
    let mut landlock = spec::landlock_rules(view);
    if opener::is_given(facts) {
        // Its mount is read-only, so only the pipe can be written.
        landlock.push(FileRule { path: opener::FOLDER.into(), access: FileAccess::Write });
    }
    if compile_cache::loads_node_script(decision) {
        landlock.push(FileRule { path: compile_cache::NODE_SCRIPT_PATH.into(), access: FileAccess::Read });
    }
    let extension = Extension {
        init: true,
        pass_env: environment.passed.clone(),
        pass_from: environment.sources.clone(),
        skeleton: Some(skeleton::nodes(files, facts, &folders)),
        pinned_links: view.pinned_links.iter().cloned().collect(),
        landlock: Some(landlock),
        interception: Some(interception(network)?),
    };
    extension.attach_to(&mut spec)?;
    Ok(spec)
}

fn exposures(facts: &Facts, view: &View, outer_view: &View) -> BTreeMap<PathBuf, Exposure> {
    let mut exposures = BTreeMap::new();
    if facts.image.is_some() {
        exposures
            .extend(view.exposures().into_iter().filter(|(_, it)| [Exposure::Home, Exposure::Private].contains(it)));
    }
    exposures.extend(outer_view.exposures());
    exposures
}

fn injection(secrets: &SecretGrants) -> InjectedSecrets {
    let terms = Terms {
        bindings: secrets.bindings.iter().map(|binding| binding.value.clone()).collect(),
        places: secrets.places.clone(),
        only: secrets.only.iter().map(|rule| rule.value.clone()).collect(),
        guarded: secrets.guarded.iter().map(|host| host.value.clone()).collect(),
    };
    let trust_files = secrets.certificates.iter().map(|file| file.value.clone()).collect();
    InjectedSecrets { terms, sources: secrets.values.clone(), trust_files }
}

/// DNS is there even with no rules, so that a denial can be explained.
fn interception(network: &Network) -> Result<Interception> {
    const MAX_PORTS: usize = 200;
    let mut ports = network.rules.ports();
    ensure!(ports.len() <= MAX_PORTS, "the rules name {} ports\n  name at most {MAX_PORTS}", ports.len());
    if let Some(port) = ports.intersection(&network.listen).next() {
        bail!(
            "port {port} is both allowed and listened on, and a server cannot bind an allowed port\n  give it another to listen on"
        );
    }
    ports.insert(DNS_PORT);
    Ok(Interception { udp_port: DNS_PORT, tcp_ports: ports.into_iter().collect() })
}
