//! Adds to the facts what a server may expect to find of the caller's data.

use std::path::PathBuf;

use bulkhead_store::{Ecosystem, Installed, Source};

use super::Server;
use crate::discover::{Facts, StoredPackage, data};

pub struct NamedPackage {
    ecosystem: Ecosystem,
    name: String,
    /// Whether it depends on a library that reads `.env` in the working directory.
    has_dotenv: bool,
    /// Where the user has installed it by hand.
    own_copy: Option<PathBuf>,
}

impl NamedPackage {
    pub fn of(package: &StoredPackage, installed: Option<&Installed>) -> Option<Self> {
        let Source::Registry { name } = package.order.specs().next()?.source else { return None };
        let has_dotenv = installed.is_some_and(|it| it.pin.lock.contains("\"node_modules/dotenv\""));
        let own_copy = package.own_copy.as_ref().and_then(|own| own.folder.clone());
        Some(Self { ecosystem: package.order.ecosystem, name, has_dotenv, own_copy })
    }
}

impl Server<'_> {
    pub(super) fn find_data(&self, facts: &mut Facts, package: Option<&NamedPackage>) {
        if facts.server_home_is_new {
            facts.data.other_home = data::other_home(&self.name, &facts.server_home);
        }
        // An image's paths are its own, and it has never seen the caller's HOME.
        if facts.image.is_some() {
            return;
        }
        facts.data.named = data::named_paths(facts, &self.settings);
        facts.likely_needed = data::settings_files(facts, package.is_some_and(|package| package.has_dotenv));
        facts.likely_needed.extend(facts.data.named.iter().map(|found| found.path.clone()));
        // An entry that is not trusted could name itself after any data.
        if self.settings.distrusted || !facts.server_home_is_new && !self.is_preview {
            return;
        }
        let home = &facts.caller.home.path;
        let mut names = vec![self.name.to_string()];
        names.extend(package.and_then(|package| package.name.rsplit('/').next()).map(str::to_owned));
        names.extend(facts.invocation.scripts.first().map(|_| facts.invocation.default_name().to_string()));
        let is_grantable =
            |path: &PathBuf| !facts.never.iter().chain(&facts.hidden).any(|it| path.starts_with(&it.path));
        facts.data.in_home = data::in_home(&names, home).into_iter().filter(is_grantable).collect();
        if let Some(package) = package.filter(|package| package.ecosystem == Ecosystem::Npm) {
            facts.data.in_package = match &package.own_copy {
                Some(folder) => data::in_own_copy(folder),
                None => data::in_npx_cache(&package.name, home),
            };
        }
    }
}
