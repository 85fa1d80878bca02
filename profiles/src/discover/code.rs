//! The files that a server needs in order to run: its binary's installation, its package and its dependencies.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_shim::program::{CannotRun, is_executable};

use super::links::LinkGuard;
use super::paths::{Found, Kind, plain_child};
use super::{Caller, Invocation, node, python};
use crate::builtin::SYSTEM;
use crate::profile::{Ecosystem, Profile};

#[derive(Clone, Default)]
pub struct Code {
    /// To be readable.
    pub parts: Vec<Found>,
    /// Those of the parts that are somebody's project, and so may hold secrets at their top.
    pub packages: Vec<PathBuf>,
    /// What the code refers to but cannot have unasked, with the reason why it seems wanted.
    pub beyond: Vec<(PathBuf, String)>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Package {
    pub root: PathBuf,
    pub name: String,
}

impl Package {
    pub fn around(script: &Found, ecosystem: Option<Ecosystem>, caller: &Caller) -> Option<Self> {
        let is_folder = script.kind == Kind::Directory;
        let folders = script.path.ancestors().skip(usize::from(!is_folder));
        let candidates: Vec<&Path> = folders.take_while(|folder| !caller.is_too_wide(folder)).collect();
        let marked = match ecosystem? {
            Ecosystem::Node => node::package(&candidates),
            Ecosystem::Python => python::package(&candidates),
        };
        marked.or_else(|| candidates.first().filter(|_| is_folder).map(|folder| Self::named_after(folder)))
    }

    pub fn named_after(root: &Path) -> Self {
        Self { root: root.to_owned(), name: root.file_name().unwrap_or_default().to_string_lossy().into_owned() }
    }
}

/// Whether a package may ask for `path` by naming it: it has to lie in the package's own project, and in no hidden
/// folder, which is where secrets are kept.
pub fn is_open_part_of(project: &Path, path: &Path) -> bool {
    path.strip_prefix(project).is_ok_and(|rest| rest.iter().all(|name| !name.as_encoded_bytes().starts_with(b".")))
}

impl Code {
    pub fn find(invocation: &Invocation, caller: &Caller, links: &LinkGuard) -> Result<Self> {
        let (mut code, profile) = (Self::default(), &*invocation.profile);
        // A venv's `python` is a link in a project, and leads anywhere. That is safe where it ends at an interpreter.
        if caller.profiles.claiming(&invocation.binary.path).is_none() {
            links.check_code(&invocation.binary)?;
        }
        code.add_installation(&invocation.binary, profile, caller);
        invocation.tools.iter().for_each(|(tool, profile)| code.add_installation(tool, profile, caller));
        for helper in &invocation.helpers {
            // A binary names its own loader, and must not get to read a file by naming that.
            let message = || {
                format!(
                    "{} is not executable, so it cannot be a loader\n  reinstall the program",
                    helper.path.display()
                )
            };
            ensure!(is_executable(&helper.path), CannotRun::NotExecutable(message()));
            links.check_code(helper)?;
            code.parts.push(helper.clone());
        }
        for script in &invocation.scripts {
            links.check_code(&script.found)?;
            ensure!(
                script.found.kind == Kind::File || script.package.is_some(),
                "{} holds too much to be a server's package\n  name the script itself",
                script.found.path.display()
            );
            code.parts.push(script.found.clone());
            if let Some(package) = &script.package {
                code.add_package(&package.root);
            }
            if profile.ecosystem == Some(Ecosystem::Node) {
                let start = script.package.as_ref().map_or(&script.found.path, |it| &it.root);
                node::add_dependencies(&mut code, start, caller, links);
            }
        }
        if profile.ecosystem == Some(Ecosystem::Python) && !invocation.is_bare_runtime {
            python::add_environment(&mut code, invocation, caller, links)?;
        }

        Ok(code)
    }

    pub fn add_package(&mut self, root: &Path) {
        self.parts.push(Found::directory(root));
        self.packages.push(root.to_owned());
    }

    /// Only the folders that the profile lists: a prefix also holds settings such as `etc/npmrc`.
    pub fn add_installation(&mut self, binary: &Found, profile: &Profile, caller: &Caller) {
        self.parts.push(binary.clone());
        let prefix = binary.path.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
        if let Some(prefix) = prefix.filter(|prefix| !caller.is_too_wide(prefix)) {
            self.parts.extend(profile.installation.iter().filter_map(|folder| plain_child(prefix, folder)));
        }
        for store in &SYSTEM.stores {
            let root = binary.path.ancestors().find(|folder| folder.ends_with(&store.inside)).and_then(Path::parent);
            if let Some(root) = root.filter(|root| !caller.is_too_wide(root)) {
                self.parts.extend(store.read.iter().filter_map(|folder| plain_child(root, folder)));
            }
        }
    }
}
