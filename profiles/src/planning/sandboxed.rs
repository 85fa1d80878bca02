//! From a server to its sandbox: discovery proposes, the policy decides, and the result is compiled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bulkhead_policy::proposals::Proposals;
use bulkhead_policy::{decide, min_release_age_seconds};
use bulkhead_store::image::PRIVATE;
use bulkhead_store::{Installed, PACKAGE};
use tracing::debug;

use super::data;
use super::server::Server;
use super::stored::Stored;
use crate::discover::image::Image;
use crate::discover::{Invocation, Proposer, Target};
use crate::facts::{Facts, Placement};
use crate::plan::{Package, Sandbox};
use crate::profile::Profile;
use crate::write_advice::Missing;
use crate::{compile, compile_cache};

impl Server {
    pub fn sandbox(&mut self, is_preview: bool) -> Result<(Sandbox, Option<Package>)> {
        if let Target::Launcher(_, fallback) = &mut self.target
            && let Some(refusal) = fallback.refusal.take()
        {
            return Err(refusal.context(self.name.to_string()));
        }
        let stored = self.find_in_store()?;
        let installed = stored.as_ref().and_then(|stored| stored.installed.as_ref());
        let (mut invocation, image) = self.invocation(stored.as_ref())?;
        let Proposer { proposals, doubted, mut to_create, mut secret_arguments, .. } =
            self.propose(&invocation, stored.as_ref())?;

        let decision = decide(&self.settings, &proposals).with_context(|| self.name.to_string())?;

        secret_arguments
            .retain(|it| decision.secrets.as_ref().is_some_and(|all| all.values.contains_key(&it.variable)));
        for argument in &secret_arguments {
            argument.remove_from(&mut invocation.args);
        }
        for flag in &decision.added_arguments {
            if !invocation.args.contains(flag) {
                invocation.args.push(flag.clone());
            }
        }
        let home = self.caller.dirs.server_home(&self.name, &self.home_digest());
        let (profile, environment) = (self.profile(&invocation), self.settings.environment());
        let mut facts =
            Facts::gather(decision, proposals.places.clone(), (invocation, profile), &home, environment, &self.caller)?;
        facts.left_out.extend(doubted);
        self.add_own_folders(&mut facts, stored.as_ref(), image, &proposals)?;
        data::find(&mut facts, self, installed, is_preview);

        // In a folder that it may write, a server makes its file itself.
        let is_granted = |path: &Path| facts.grants.iter().any(|grant| grant.found.path == path);
        let is_made_by_server = |path: &Path| !is_granted(path) && path.parent().is_some_and(Path::is_dir);
        to_create.retain(|missing| !matches!(missing, Missing::File(path) if is_made_by_server(path)));
        let is_writable = |path: &Path| facts.grants.iter().any(|grant| grant.writable && grant.found.holds(path));
        to_create.retain(|missing| !matches!(missing, Missing::Folder(path) if !is_writable(path)));
        let mut sandbox = Sandbox { to_create, ..compile::sandbox(&facts, &self.caller.dirs.staging())? };
        sandbox.login_to_ask_for = login_to_ask_for(&facts);
        sandbox.secret_arguments = secret_arguments.into_iter().map(|it| it.into_file()).collect();
        if !sandbox.is_image && self.preview.is_none() {
            sandbox.forwarded_sockets =
                proposals.sockets.into_iter().filter(|it| sandbox.guards.hides_parent_of(it)).collect();
        }
        let Some(Stored { want, package_dir, installed }) = stored else { return Ok((sandbox, None)) };
        let (label, mut install_request) = (want.order.label(), None);
        if let (None, Some(grants)) = (&installed, &facts.decision.install) {
            install_request = Some(Box::new(self.install_request(want, grants)?));
        }
        Ok((
            sandbox,
            Some(Package {
                label,
                in_catalog: facts.decision.uses_catalog,
                shelf: package_dir,
                installed,
                errand: install_request,
            }),
        ))
    }

    /// What the sandbox runs, and the image that it runs in.
    fn invocation(&self, stored: Option<&Stored>) -> Result<(Invocation, Option<Image>)> {
        let installed: Option<&Installed> = stored.and_then(|stored| stored.installed.as_ref());
        let (mut invocation, image) = match &self.target {
            Target::Program(invocation) | Target::Launcher(invocation, _) => ((**invocation).clone(), None),
            Target::Package(package) => {
                let mut invocation = match &package.own_copy {
                    Some(own) => package.own_invocation(own, &self.settings, &self.caller)?,
                    None => package.invocation(installed, &self.caller)?,
                };
                invocation.warnings.extend_from_slice(&package.warnings);
                if let Some((file, key)) = &package.project_setting
                    && stored.is_some_and(|stored| stored.package_dir.has_pin())
                {
                    invocation.warnings.push(format!(
                        "runs the pinned {} of your usual source, although `{key}` in {} names another\n  \
                         if you trust that source, name it in your own settings for npm or uv",
                        package.order.label(),
                        file.display()
                    ));
                }
                (invocation, None)
            }
            Target::Image(wanted) => {
                let folder = installed.map(|installed| installed.folder.as_path());
                let image = Image::find(wanted, folder, &self.variables(), &self.caller.dirs)?;
                let mut invocation = Invocation::in_image(&image, wanted.profile.clone());
                invocation.warnings.extend_from_slice(&wanted.warnings);
                if min_release_age_seconds(&self.settings, &self.subject()).is_some() {
                    invocation
                        .warnings
                        .push("`min_release_age` does not apply to an image, whose maker chooses its date".into());
                }
                (invocation, Some(image))
            }
        };
        self.remainder.apply_to(&mut invocation)?;
        debug!("the profile {} runs {}", invocation.profile.name, invocation.binary.path.display());
        Ok((invocation, image))
    }

    /// The launcher's, where the store serves the command.
    fn profile(&self, invocation: &Invocation) -> Arc<Profile> {
        match &self.target {
            Target::Package(package) if package.own_copy.is_none() => package.profile.clone(),
            _ => invocation.profile.clone(),
        }
    }

    fn propose(&self, invocation: &Invocation, stored: Option<&Stored>) -> Result<Proposer<'_>> {
        let is_image = matches!(self.target, Target::Image(_));
        let mut proposer = Proposer::new(&self.settings, &self.caller, self.subject(), is_image)?;
        proposer.add_asked_paths()?;
        proposer.add_paths_to_create()?;
        proposer.add_target(&self.target, invocation)?;
        proposer.add_syscalls(&self.profile(invocation));
        match (&self.target, stored.map(|stored| &stored.installed), &mut proposer.proposals.image) {
            (Target::Package(package), Some(None), _) => {
                proposer.proposals.install = Some(package.sources.hosts.clone())
            }
            (_, Some(Some(installed)), Some(run)) => run.is_private = installed.folder.join(PRIVATE).exists(),
            (_, Some(Some(installed)), _) => {
                proposer.proposals.is_from_private_repository = installed.is_from_private_repository();
                let program = invocation.args.first().map_or("", String::as_str);
                proposer.proposals.presets.extend(compile_cache::propose(installed, program.as_ref())?);
            }
            _ => {}
        }
        proposer.finish()?;
        Ok(proposer)
    }

    /// What Bulkhead keeps for the server: its package or image, its volumes, and the folder that it shares.
    fn add_own_folders(
        &self,
        facts: &mut Facts,
        stored: Option<&Stored>,
        image: Option<Image>,
        proposals: &Proposals,
    ) -> Result<()> {
        let (dirs, digest) = (&self.caller.dirs, &self.home_digest());
        if let (Some(mut image), Target::Image(wanted), Some(run)) = (image, &self.target, &proposals.image) {
            let volumes = dirs.volumes(&self.name, digest);
            image
                .add_volumes(&wanted.run, &run.mounts, &facts.grants, &volumes)
                .with_context(|| self.name.to_string())?;
            facts.image = Some(image);
        } else if let Some(Stored { package_dir, installed, .. }) = stored {
            let source = installed.as_ref().map_or(package_dir.folder(), |installed| &installed.folder);
            facts.placements.push(Placement::new(PACKAGE.as_ref(), source, facts.decision.has_writable_code)?);
            facts.code_id = installed.as_ref().map(|installed| installed.id.clone());
        }
        if let Target::Launcher(_, fallback) = &self.target {
            facts.settings_files.extend(fallback.sources.registry.files.clone());
        }
        if facts.decision.has_shared_folder {
            facts.share(&dirs.shared_folder(&self.name, digest))?;
        }
        Ok(())
    }
}

fn login_to_ask_for(facts: &Facts) -> Option<PathBuf> {
    let decision = &facts.decision;
    let is_decided = |path: &PathBuf| {
        decision.paths.iter().any(|grant| grant.found.holds(path))
            || decision.denied.iter().filter_map(|denied| denied.path()).any(|denied| path.starts_with(denied))
    };
    let mut offered =
        decision.relay.offered_secrets.iter().filter_map(|it| facts.caller.dirs.expand(it).canonicalize().ok());
    offered.find(|path| !is_decided(path))
}
