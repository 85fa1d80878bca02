//! Adds to the facts what a server may expect to find of the caller's data.

use std::path::PathBuf;

use bulkhead_store::{Ecosystem, Installed};

use super::server::Server;
use crate::discover::Target;
use crate::facts::{Facts, data};

/// A preview looks for data from before the sandbox even if the server has a home by now.
pub fn find(facts: &mut Facts, server: &Server, installed: Option<&Installed>, is_preview: bool) {
    if facts.server_home_is_new {
        facts.data.other_home = data::other_home(&server.name, &facts.server_home);
    }
    // An image's paths are its own, and it has never seen the caller's HOME.
    if facts.image.is_some() {
        return;
    }
    // This library reads `.env` in the working directory.
    let has_dotenv = installed.is_some_and(|it| it.pin.lock.contains("\"node_modules/dotenv\""));
    facts.data.named = data::named_paths(facts, server.settings.environment());
    facts.likely_needed = data::settings_files(facts, has_dotenv);
    facts.likely_needed.extend(facts.data.named.iter().map(|named| named.found.path.clone()));
    if facts.decision.may_suggest_private_files && (facts.server_home_is_new || is_preview) {
        find_earlier_data(facts, server);
    }
}

fn find_earlier_data(facts: &mut Facts, server: &Server) {
    let (home, mut names) = (&facts.caller.home.path, vec![server.name.to_string()]);
    if let Target::Package(package) = &server.target
        && let Some(name) = package.name()
    {
        names.extend(name.rsplit('/').next().map(str::to_owned));
        if name == "mcp-remote" && package.order.ecosystem == Ecosystem::Npm && facts.decision.uses_catalog {
            facts.data.logins = data::logins_of_mcp_remote(&package.start.args, home);
            facts.data.logins.retain(|path| {
                facts.decision.ceilings.check_path(path, false).is_ok() && !facts.hidden.iter().any(|it| it.holds(path))
            });
        }
        if package.order.ecosystem == Ecosystem::Npm {
            facts.data.in_package = match package.own_copy.as_ref().and_then(|own| own.folder.as_ref()) {
                Some(folder) => data::in_own_copy(folder),
                None => data::in_npx_cache(&name, home),
            };
        }
    }
    if !facts.invocation.scripts.is_empty() {
        names.push(facts.invocation.default_name().to_string());
    }
    let is_grantable = |path: &PathBuf| !facts.never.iter().chain(&facts.hidden).any(|it| it.holds(path));
    facts.data.in_home = data::in_home(&names, home).into_iter().filter(is_grantable).collect();
}
