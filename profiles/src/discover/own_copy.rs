//! A package that the user has installed by hand, with `npm install -g`, `bun add -g` or `uv tool install`. Its launcher
//! runs that copy, and the registry's package of the same name may be a stranger's.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bulkhead_launchers::{Entrypoint, Kind, Syntax};
use bulkhead_policy::Settings;
use bulkhead_shim::program::is_executable;
use bulkhead_store::{Ecosystem, Source, Spec, python_name, without_login};
use serde::Deserialize;

use super::caller::Caller;
use super::invocation::Invocation;
use super::launcher::LauncherCommand;
use super::local::is_among;
use super::manifests::{MODULES, manifest};
use super::runtimes::fits;
use crate::paths::{names_in, read_small};

#[derive(Default)]
pub struct OwnCopy {
    pub program: PathBuf,
    pub is_in_project: bool,
    /// Its package's folder, if it counts as the package that the command names. It does not if the program belongs to a
    /// package of another name, or lies in the working project.
    pub folder: Option<PathBuf>,
    /// The Python of its environment.
    interpreter: Option<PathBuf>,
    /// The projects that it was installed from with `--editable`.
    editable: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipt {
    tool: Tool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tool {
    requirements: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    editable: Option<PathBuf>,
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

impl LauncherCommand<'_> {
    pub fn own_copy(&self) -> Result<Option<OwnCopy>> {
        let Some(mut own) = self.find_own_copy()? else { return Ok(None) };
        // A variable can say where such copies are, and a project can set variables.
        let places = [own.program.parent(), Some(&own.program)].map(|path| path?.canonicalize().ok());
        if places.iter().flatten().any(|place| self.caller.is_in_project(place)) {
            if self.skips_project {
                return Ok(None);
            }
            (own.folder, own.is_in_project) = (None, true);
        }
        Ok(Some(own))
    }

    fn find_own_copy(&self) -> Result<Option<OwnCopy>> {
        match self.syntax {
            Syntax::Npx => {
                Ok(self.sources.registry.global_prefix.as_ref().and_then(|it| self.global_package(it, &it.join("lib"))))
            }
            Syntax::Bun => {
                let prefix = path_variable("BUN_INSTALL").unwrap_or_else(|| self.caller.home.path.join(".bun"));
                Ok(self.on_path().or_else(|| self.global_package(&prefix, &prefix.join("install/global"))))
            }
            Syntax::Uv => self.uv_tool(),
            Syntax::Deno => Ok(None),
        }
    }

    /// bunx runs any program on PATH that has the name which is typed.
    fn on_path(&self) -> Option<OwnCopy> {
        let ([name], Entrypoint::OfPackage) = (&self.form.packages[..], &self.form.entrypoint) else { return None };
        if name.contains(['/', '@']) {
            return None;
        }
        let folders = self.caller.search_path.iter().filter(|folder| folder.is_absolute());
        let program = folders.map(|folder| folder.join(name)).find(|path| is_executable(path))?;
        let real = program.canonicalize().ok()?;
        let folder = real.ancestors().find(|it| it.ends_with(Path::new(MODULES).join(name))).map(Path::to_owned);
        Some(OwnCopy { program, folder, ..OwnCopy::default() })
    }

    /// As npx looks: for a program of the very name that is typed, and then for a package in a version that fits. With
    /// `--package` it looks for neither.
    fn global_package(&self, prefix: &Path, library: &Path) -> Option<OwnCopy> {
        let ([typed], Entrypoint::OfPackage, false) =
            (&self.form.packages[..], &self.form.entrypoint, self.form.has_package_flag)
        else {
            return None;
        };
        let Source::Registry { name } = Spec::parse(Ecosystem::Npm, typed).source else { return None };
        let (programs, folder) = (prefix.join("bin"), library.join(MODULES).join(&name));
        let own = |program: PathBuf| {
            let is_its_own = program.canonicalize().ok()?.starts_with(folder.canonicalize().unwrap_or(folder.clone()));
            Some(OwnCopy {
                program,
                folder: if is_its_own { Some(folder.clone()) } else { None },
                ..OwnCopy::default()
            })
        };
        if *typed == name && !name.contains('/') && programs.join(&name).is_file() {
            return own(programs.join(&name));
        }
        let found =
            manifest(&folder).filter(|it| is_among(&it.version, typed[name.len()..].trim_start_matches('@')))?;
        let short_name = name.rsplit('/').next()?;
        let listed =
            found.bin.as_object().filter(|all| !all.contains_key(short_name)).and_then(|all| all.keys().next());
        own(programs.join(Path::new(listed.map_or(short_name, String::as_str)).file_name()?))
    }

    /// As uvx does, it passes over a tool that lacks a package, a version or the Python that the command asks for.
    fn uv_tool(&self) -> Result<Option<OwnCopy>> {
        let form = &self.form;
        let specs: Vec<Spec> = form.packages.iter().map(|typed| Spec::parse(Ecosystem::Pypi, typed)).collect();
        let Some(Source::Registry { name }) = specs.first().map(|spec| &spec.source) else { return Ok(None) };
        let is_isolated =
            form.is_isolated || std::env::var("UV_ISOLATED").is_ok_and(|it| ["1", "true"].contains(&it.as_str()));
        if form.kind != Kind::Package || is_isolated || form.packages[0].ends_with("@latest") {
            return Ok(None);
        }
        let data = path_variable("XDG_DATA_HOME").unwrap_or_else(|| self.caller.home.path.join(".local/share"));
        let folder = path_variable("UV_TOOL_DIR").unwrap_or_else(|| data.join("uv/tools")).join(name);
        let Some(receipt) = read_small(&folder.join("uv-receipt.toml")) else { return Ok(None) };
        let Some(library) = names_in(&folder.join("lib")).find(|name| name.starts_with("python3")) else {
            return Ok(None);
        };
        let site_packages = folder.join("lib").join(&library).join("site-packages");
        // A command that names an index wants that one's package, unless the tool came from there too.
        let mut indexes = form
            .variables
            .iter()
            .filter(|(name, _)| Ecosystem::Pypi.is_registry_variable(name))
            .flat_map(|(_, it)| it.split(' '));
        let is_its_index = |entry: &str| {
            receipt.contains(without_login(entry.rsplit('=').next().unwrap_or(entry)).trim_end_matches('/'))
        };
        if !specs.iter().all(|spec| is_installed(spec, &site_packages))
            || form.python.as_ref().is_some_and(|wanted| !fits(library.trim_start_matches("python"), wanted))
            || !indexes.all(is_its_index)
        {
            return Ok(None);
        }
        let program_name = if let Entrypoint::Named(program) = &form.entrypoint { program } else { name };
        let program = folder.join("bin").join(program_name);
        ensure!(
            program.is_file() && !program_name.contains('/'),
            "your own copy of {name} has no program called {program_name}\n  name one of those in {}, as in: uvx --from {name} PROGRAM",
            folder.join("bin").display()
        );
        // Where its path is long, a script starts its Python through the shell, which discovery cannot follow.
        let is_script = read_small(&program)
            .is_some_and(|text| text.starts_with("#!") && text.lines().take(2).any(|it| it.contains("/bin/python")));
        let Receipt { tool } = bulkhead_settings::parse(&receipt, "").unwrap_or_default();
        let editable = tool.requirements.into_iter().filter_map(|it| it.editable?.canonicalize().ok()).collect();
        Ok(Some(OwnCopy {
            interpreter: if is_script { Some(folder.join("bin/python")) } else { None },
            is_in_project: false,
            program,
            folder: Some(folder),
            editable,
        }))
    }
}

fn is_installed(spec: &Spec, site_packages: &Path) -> bool {
    let Source::Registry { name } = &spec.source else { return false };
    let version = names_in(site_packages).find_map(|folder| {
        let (own, version) = folder.strip_suffix(".dist-info")?.split_once('-')?;
        version.parse::<pep440_rs::Version>().ok().filter(|_| python_name(own) == *name)
    });
    let after_extras = spec.text[name.len()..].rsplit(']').next().unwrap_or_default();
    let wanted = after_extras.split(';').next().unwrap_or_default().trim_matches([' ', '(', ')']);
    // What cannot be compared is no reason to fetch another's package.
    version
        .is_some_and(|it| wanted.parse::<pep440_rs::VersionSpecifiers>().ok().is_none_or(|wanted| wanted.contains(&it)))
}

impl OwnCopy {
    pub fn invocation(&self, args: &[String], settings: &Settings, caller: &Caller) -> Result<Invocation> {
        let start = self.interpreter.iter().chain([&self.program]).map(|path| path.display().to_string());
        let command: Vec<String> = start.chain(args.iter().cloned()).collect();
        let mut invocation = Invocation::with_profile(&command, None, settings, caller)?;
        for project in self.editable.iter().filter(|project| !caller.is_too_wide(project)) {
            invocation.add_project(project);
        }
        if self.interpreter.is_some() {
            invocation.first_on_path = self.program.parent().map(Path::to_owned);
        }
        invocation.warnings.push(format!(
            "running {}, which you have installed by hand, so nothing is pinned",
            self.program.display()
        ));
        Ok(invocation)
    }
}
