//! The steps that are particular to a `docker run` command.

use anyhow::{Error, Result, anyhow, ensure};
use bulkhead_egress::Rule;
use bulkhead_store::image::PRIVATE;
use bulkhead_store::{Ecosystem, Registry, Want};

use super::{Resolved, Server};
use crate::discover::Invocation;
use crate::discover::docker::{WantedImage, puller, registry_rules};
use crate::discover::image::Image;
use crate::install::{Errand, Terms};
use crate::plan::Package;
use crate::policy::{Preset, Settings};
use crate::{catalog, identity};

impl Server<'_> {
    pub(super) fn resolve_image(&mut self, wanted: WantedImage) -> Result<Resolved> {
        let entry = self.catalog_entry(&wanted)?;
        for preset in entry.iter().chain([&wanted.profile.server]) {
            self.adoption().adopt(preset, &[]);
        }
        let (settings, table, policy) = (&mut self.settings, self.name.table(), self.policy.path.display());
        for name in settings.withheld.iter().filter(|name| !settings.given.contains(*name)) {
            settings.warnings.push(format!(
                "its entry, which is not trusted, asks for {name}, and does not get it\n  \
                 if it should, add to {table} in {policy}:  env = [\"{name}\"]"
            ));
        }
        settings.has_no_network = wanted.run.has_no_network;

        let (want, hosts) = self.want_image(&wanted)?;
        let shelf = self.dirs.store().shelf(&want);
        let installed = shelf.installed(&want)?;
        ensure!(
            installed.is_some() || !wanted.run.never_pulls,
            "{} is not in Bulkhead's store, and `--pull never` forbids a pull\n  \
             if the registry's image of that name is the one you mean, run the same command behind `bulkhead install --`",
            wanted.reference
        );
        // Servers share the store, and a server can read its own image.
        if want.registry.is_anonymous && installed.as_ref().is_some_and(|it| it.folder.join(PRIVATE).exists()) {
            return Err(self.private_image(&hosts[0]));
        }
        let errand = installed.is_none().then(|| self.image_errand(&wanted).map(Box::new)).transpose()?;
        let image = Image::find(&wanted, installed.as_ref().map(|it| it.folder.as_path()), &self.settings, self.dirs)?;
        Ok(Resolved {
            invocation: Invocation::in_image(&image, wanted.profile.clone()),
            package: Some(Package { label: want.order.label(), in_catalog: entry.is_some(), shelf, installed, errand }),
            profile: wanted.profile,
            named_package: None,
            image: Some((image, wanted.run)),
        })
    }

    /// An entry is for the image as its makers start it.
    fn catalog_entry(&mut self, wanted: &WantedImage) -> Result<Option<Preset>> {
        let (name, run) = (wanted.reference.name(), &wanted.run);
        let entry = catalog::entry(Ecosystem::Oci, &name, self.dirs)?.filter(|_| self.settings.catalog);
        let is_changed = run.entrypoint.is_some()
            || identity::variable_that_loads_code(&self.settings).is_some()
            || self.settings.distrusted && (!run.args.is_empty() || !run.mounts.is_empty() || run.workdir.is_some());
        if entry.is_some() && is_changed {
            self.settings.warnings.push(format!(
                "the catalog's grants for {name} do not apply, because this command can run other code in it\n  \
                 grant what it needs in the policy"
            ));
        }
        Ok(entry.filter(|_| !is_changed))
    }

    /// With the rules that a pull needs, the registry's own first. An entry that is not trusted gets no image that the
    /// public does not, unless the policy names the registry.
    fn want_image(&self, wanted: &WantedImage) -> Result<(Want, Vec<Rule>)> {
        let (own, others) = registry_rules(&wanted.reference, &wanted.profile)?;
        let Settings { distrusted, install_allow, .. } = &self.settings;
        let is_anonymous = *distrusted && !install_allow.iter().any(|rule| rule.includes(&own));
        if is_anonymous && !own.is_for_a_public_name() {
            return Err(self.private_image(&own));
        }
        let want = Want {
            order: wanted.order(),
            server: self.name.to_string(),
            owner: self.owner_of_code(),
            node_abi: String::new(),
            registry: Registry::for_image(is_anonymous),
        };
        Ok((want, [if *distrusted { own } else { own.or_private() }].into_iter().chain(others).collect()))
    }

    fn private_image(&self, registry: &Rule) -> Error {
        anyhow!(
            "{}: its entry, which is not trusted, names an image that is not public\n  \
             to allow it, add to {} in {}:  install_allow = [\"{registry}\"]",
            self.name,
            self.name.table(),
            self.policy.path.display()
        )
    }

    pub fn image_errand(&self, wanted: &WantedImage) -> Result<Errand> {
        let (want, hosts) = self.want_image(wanted)?;
        let terms = Terms::new(&self.name, &self.policy, &hosts, &self.settings, &self.ceilings)?;
        Ok(Errand { want, tools: puller()?, terms, min_release_age_seconds: None })
    }
}
