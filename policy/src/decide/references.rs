//! Which of the caller's variables a client may put into an entry that is not trusted, where that says `${NAME}`.
//!
//! `agent` and `wrap -` ask this while they build the entry, before any server starts.

use crate::builtin::VARIABLES;
use crate::file::Policy;
use crate::names::ServerName;

/// For a stdio entry. `catalog_packages` are those to which the catalog gives the variable.
///
/// This goes by the looks of the command. Which server it really is shows only at the start, where [`crate::decide`]
/// checks each variable again, and has the last word.
pub fn may_expand(
    variable: &str,
    name: &ServerName,
    command: &[String],
    catalog_packages: &[String],
    policy: &Policy,
) -> bool {
    if policy.entries.expand_any_variable || VARIABLES.is_no_secret(variable) {
        return true;
    }
    for layer in [&policy.defaults].into_iter().chain(policy.servers.get(name)) {
        let mut given = layer.env.iter().chain(layer.secret.iter().map(|binding| &binding.variable));
        if given.any(|own| own.to_string() == variable) {
            return true;
        }
    }
    catalog_packages.iter().any(|package| command.iter().any(|word| word.contains(package)))
}

/// For a remote entry, which has no sandbox and no start: the variables that may be sent to `url`.
pub fn variables_for_url(url: &str, policy: &Policy) -> Vec<String> {
    let own = policy.origins.iter().filter(|(origin, _)| origin.is_of(url));
    own.flat_map(|(_, table)| &table.env).map(ToString::to_string).collect()
}
