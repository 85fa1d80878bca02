//! From facts and settings to a sandbox. A pure function: it touches neither files nor the environment.

mod data;
mod environment;
mod files;
mod image;
mod seccomp;
mod skeleton;
mod spec;
mod view;
mod warnings;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bulkhead_egress::{DNS_PORT, Rules};
use bulkhead_shim::extension::{Extension, Interception};

pub use self::files::outer_view;
pub use self::view::{Area, Reason, View};
use crate::discover::{Facts, Role};
use crate::policy::{Limits, Settings};
use crate::private_home::Redirect;
use crate::{Exposure, Guards, Network, Sandbox, Watch};

/// `root` is an empty directory, over which the runtime builds the sandbox's own.
pub fn sandbox(facts: &Facts, settings: &Settings, limits: Limits, rules: Rules, root: &Path) -> Result<Sandbox> {
    let network = Network { rules, listen: settings.listen.clone() };
    let granted = facts.image.as_ref().map(|_| files::guarded_grants(facts));
    let files = match facts.image.as_ref().zip(granted.as_ref()) {
        Some((image, granted)) => image::arrange(image, granted, facts.borrowing.is_some())?,
        None => files::arrange(facts),
    };
    // The supervisor watches the caller's files, and the log names them, by the caller's paths.
    let (view, outer_view) = (&files.view, granted.as_ref().unwrap_or(&files.view));
    let mut exposures = outer_view.exposures();
    if granted.is_some() {
        let own = view.exposures().into_iter().filter(|(_, it)| [Exposure::Home, Exposure::Private].contains(it));
        exposures = own.chain(exposures).collect();
    }
    let kept =
        view.areas.iter().filter(|(_, area)| **area == Area::Kept).filter_map(|(path, _)| view.sources.get(path));
    let environment = environment::compose(facts, settings, &files);
    let folders: Vec<&Path> = environment.folders.iter().chain([facts.start_in()]).map(PathBuf::as_path).collect();

    let mut syscalls = facts.profile.syscalls.clone();
    syscalls.allow.extend_from_slice(&settings.syscalls);
    syscalls.check()?;
    let mut spec = spec::spec(facts, view, &environment.stated, seccomp::profile(&syscalls)?, limits, root)?;
    let extension = Extension {
        init: true,
        pass_env: environment.passed.clone(),
        pass_from: environment.sources.clone(),
        skeleton: Some(skeleton::nodes(&files, facts, &folders)),
        pinned_links: view.pinned_links.iter().cloned().collect(),
        landlock: Some(spec::landlock_rules(view)),
        interception: Some(interception(&network)?),
    };
    extension.attach_to(&mut spec)?;
    let (unseen_paths, to_take_along) = (data::unseen_paths(facts, outer_view), data::to_take_along(facts, settings));
    let mut file_warnings = warnings::about_files(facts, outer_view);
    file_warnings.extend(unseen_paths.iter().map(Redirect::message));
    file_warnings.extend(data::earlier(facts, outer_view, &to_take_along));
    Ok(Sandbox {
        spec,
        profile: facts.profile.name.clone(),
        own_folders: facts.shared.iter().chain(kept).cloned().collect(),
        is_image: facts.image.is_some(),
        hidden: facts.hidden.iter().map(|found| found.path.clone()).collect(),
        home: facts.server_home.clone(),
        files: exposures,
        mounts: facts
            .image
            .iter()
            .flat_map(|image| &image.volumes)
            .filter_map(|it| Some((it.source()?.clone(), it.at.clone())))
            .collect(),
        passed_variables: environment.passed.into_iter().filter(|name| settings.variables.contains_key(name)).collect(),
        borrowing: facts.borrowing.clone(),
        network,
        limits,
        watch: watch(facts, outer_view),
        guards: Guards::new(facts, outer_view),
        advice: facts.advice.clone(),
        warnings: [&facts.invocation.warnings[..], &settings.warnings, &environment.warnings, &file_warnings].concat(),
        file_warnings,
        private_home: data::private_home(facts, settings, &files),
        unseen_paths,
        to_take_along,
    })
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

pub fn watch(facts: &Facts, view: &View) -> Watch {
    let matters = |(role, pattern): &&(Role, PathBuf)| match role {
        _ if view.areas.contains_key(pattern) => false,
        Role::Secret => view.shows(pattern),
        Role::RunsLater | Role::NestedGitDir(_) => view.lets_write(pattern),
    };
    let reported = facts.protections.patterns.iter().filter(matters).map(|(_, pattern)| pattern.clone());
    Watch { guarded: view.guarded.clone(), reported: reported.collect() }
}
