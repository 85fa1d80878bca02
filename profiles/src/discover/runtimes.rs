//! Finds the programs that install and run a package.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_shim::program::{CannotRun, is_executable, own_path};
use bulkhead_store::image::PULLER;
use bulkhead_store::{Ecosystem, Runtime, Tools};

use super::caller::Caller;
use super::program::locate;
use crate::paths::{names_in, read_small};

/// Where to look: beside a launcher that was named by its path, and then on PATH.
pub struct RuntimeLocator {
    folders: Vec<PathBuf>,
}

impl RuntimeLocator {
    /// These programs get the registry's logins and fill a store that servers share, so no entry's PATH has a say.
    pub fn new(beside: Option<&Path>, caller: &Caller) -> Self {
        let folders = beside.and_then(Path::parent).map(Path::to_owned).into_iter().chain(caller.search_path.clone());
        Self { folders: folders.filter(|folder| folder.is_absolute()).collect() }
    }

    pub fn find(&self, name: &str, caller: &Caller) -> Result<PathBuf> {
        Ok(locate(Path::new(name), &std::env::join_paths(&self.folders)?, caller)?.0)
    }

    pub fn node(&self, caller: &Caller) -> Result<Runtime> {
        let program = self.find("node", caller)?.canonicalize()?;
        let header = read_small(&program.with_file_name("../include/node/node_version.h")).unwrap_or_default();
        let versions = header.lines().filter_map(|line| line.strip_prefix("#define NODE_MODULE_VERSION "));
        // With no headers, a binary of another size is taken for another version.
        let abi = versions.filter_map(|it| it.trim().parse().ok()).next().unwrap_or(program.metadata()?.len());
        Ok(Runtime { program, abi: abi.to_string() })
    }

    /// In uv's order: those that it manages, newest first, and then those on PATH.
    pub fn pythons(&self, wanted: Option<&str>, caller: &Caller) -> Result<Vec<Runtime>> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let data = variable("XDG_DATA_HOME").unwrap_or_else(|| caller.home.path.join(".local/share"));
        let root = variable("UV_PYTHON_INSTALL_DIR").unwrap_or_else(|| data.join("uv/python"));
        let mut managed: Vec<String> = names_in(&root).filter(|name| name.starts_with("cpython-3.")).collect();
        managed.sort_by_key(|name| {
            name.split(['.', '-'])
                .map_while(|it| it.parse().ok().or((it == "cpython").then_some(0)))
                .collect::<Vec<u32>>()
        });

        let is_python = |name: &String| {
            name.strip_prefix("python3").is_some_and(|rest| rest.chars().all(|c| c == '.' || c.is_ascii_digit()))
        };
        let on_path = self.folders.iter().flat_map(|folder| {
            let mut names: Vec<String> = names_in(folder).filter(is_python).collect();
            names.sort();
            names.into_iter().filter_map(|name| Some(locate(Path::new(&name), folder.as_os_str(), caller).ok()?.0))
        });
        let mut runtimes: Vec<Runtime> = Vec::new();
        for runtime in
            managed.iter().rev().map(|name| root.join(name).join("bin/python3")).chain(on_path).filter_map(python)
        {
            if wanted.is_none_or(|wanted| fits(&runtime.abi, wanted)) && !runtimes.contains(&runtime) {
                runtimes.push(runtime);
            }
        }
        if runtimes.is_empty() {
            let version = wanted
                .and_then(|it| it.split(',').find(|it| !it.starts_with('<')))
                .unwrap_or("3")
                .trim_start_matches(">=");
            let fix = format!("install it, with `uv python install {version}` for example");
            return Err(CannotRun::NotFound(format!("Python {version} is missing\n  {fix}")).into());
        }
        Ok(runtimes)
    }

    pub fn tools(&self, ecosystem: Ecosystem, python: Option<&str>, caller: &Caller) -> Result<Tools> {
        Ok(match ecosystem {
            Ecosystem::Npm => Tools { installer: self.find("npm", caller)?, runtimes: vec![self.node(caller)?] },
            Ecosystem::Pypi => Tools { installer: self.find("uv", caller)?, runtimes: self.pythons(python, caller)? },
            Ecosystem::Oci => puller()?,
        })
    }
}

/// The puller gets the registry's login, so it is never looked for on PATH.
pub fn puller() -> Result<Tools> {
    let installer = own_path()?.with_file_name(PULLER);
    ensure!(is_executable(&installer), "{} is missing, and images need it\n  install it there", installer.display());
    Ok(Tools { runtimes: vec![Runtime { program: installer.clone(), abi: String::new() }], installer })
}

/// `wanted` is as [`bulkhead_launchers::python_versions`] gives it.
pub fn fits(version: &str, wanted: &str) -> bool {
    let number = |text: &str| text.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>();
    wanted.split(',').all(|bound| match (bound.strip_prefix(">="), bound.strip_prefix('<')) {
        (Some(least), _) => number(version) >= number(least),
        (_, Some(limit)) => number(version) < number(limit),
        _ => version == bound,
    })
}

/// The installation's own binary, whose library tells its version.
fn python(path: PathBuf) -> Option<Runtime> {
    let program = path.canonicalize().ok().filter(|program| is_executable(program))?;
    let library = program.ancestors().nth(2)?.join("lib");
    let own_name = program.file_name()?.to_str()?.to_owned();
    let name =
        [own_name].into_iter().chain(names_in(&library)).find(|name| library.join(name).join("os.py").exists())?;
    Some(Runtime { abi: name.strip_prefix("python")?.to_owned(), program })
}
