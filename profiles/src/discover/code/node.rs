//! Where Node finds a script's dependencies.

use std::path::Path;

use bulkhead_policy::Source;
use bulkhead_policy::proposals::CodeRole;

use super::parts::{Parts, is_open_part_of};
use crate::discover::manifests::{MODULES, manifest};
use crate::paths::existing;

/// Every `node_modules` that Node would search from `start`, and the workspace packages that are linked into them.
pub fn add_dependencies(parts: &mut Parts, start: &Path, source: &Source) {
    let (caller, mut searched) = (parts.caller, Vec::new());
    for folder in start.ancestors() {
        let Ok(modules) = existing(&folder.join(MODULES)) else { continue };
        if !modules.path.ends_with(MODULES) {
            parts.doubted.push((modules.path, format!("{MODULES} is a link")));
            continue;
        }
        let source = parts.add(&modules, CodeRole::Dependencies, source);
        searched.push((modules.path, source));
    }

    let workspace = start.ancestors().filter(|it| it.join(MODULES).exists() && !caller.is_too_wide(it)).last();
    for name in manifest(start).unwrap_or_default().dependencies.into_keys() {
        let installed =
            searched.iter().find_map(|(modules, source)| Some((existing(&modules.join(&name)).ok()?, source)));
        let Some((found, source_of_modules)) = installed else { continue };
        if found.links.is_empty() || parts.proposed.iter().any(|part| part.found.holds(&found.path)) {
            continue;
        }
        // The package wrote both the name and the link, so the link is believed only within its own workspace.
        let is_sibling = workspace.is_some_and(|root| is_open_part_of(root, &found.path) && found.path != root)
            && manifest(&found.path).is_some_and(|manifest| manifest.name.as_ref() == Some(&name));
        if is_sibling {
            let source = parts.add(&found, CodeRole::LinkedPackage, source_of_modules);
            add_dependencies(parts, &found.path, &source);
        } else {
            parts.doubted.push((found.path, format!("the dependency {name} is a link")));
        }
    }
}
