//! Finds the server behind `env`, a shell, a script, `npm run`, a version manager or another launcher, so that it is
//! served and judged as if the entry had named it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bulkhead_launchers::wrappers::{Deferred, Surroundings, Unwrapped, is_shell, may_hold_secret};
use bulkhead_launchers::{equivalents, package_script};
use bulkhead_policy::{Settings, VARIABLES};
use bulkhead_shim::program::{CannotRun, Format};
use tracing::debug;

use super::caller::Caller;
use super::invocation::{Invocation, Script};
use super::program::locate_program;
use super::target::Target;
use super::version_managers;
use crate::paths::{existing, read_small};

const MAX_WRAPPERS: usize = 6;

/// The inner command, with the variables and the PATH that its wrappers give it.
pub struct Wrapped {
    pub command: Vec<String>,
    pub settings: Settings,
    pub caller: Caller,
    pub remainder: Remainder,
}

/// What the wrappers still mean for the start.
#[derive(Clone, Default)]
pub struct Remainder {
    deferred: Deferred,
    /// The one that they change to. A relative path in a flag or the policy is not taken from there.
    folder: Option<PathBuf>,
    /// The script that was read.
    script: Option<PathBuf>,
    /// The package whose script is run.
    project: Option<PathBuf>,
    /// Whether the command finds that package from the working folder.
    is_relative: bool,
}

/// Whether a variable is one that planning has to know.
pub fn chooses_code(name: &str) -> bool {
    let is_installers =
        ["UV_", "NPM_CONFIG_", "PIP_", "BUN_", "XDG_"].iter().any(|it| name.to_uppercase().starts_with(it));
    VARIABLES.loads_code(name) || is_installers
}

impl Wrapped {
    /// `None` if the command has no wrapper that is understood, or if it would run just as well with it.
    pub fn find(command: &[String], settings: &Settings, caller: &Caller) -> Result<Option<(Self, Target)>> {
        let Some((found, remainder)) = unwrap(command, settings, caller) else { return Ok(None) };
        let mut caller = caller.clone();
        // The entry's own choice of a package counts as the project that the package's script may take code from.
        if settings.is_trusted() && remainder.project.is_some() && remainder.script.is_none() {
            caller.project = remainder.project.clone();
        }
        // Whoever can write the script or the package, as a server may, must gain nothing by that.
        let settings = if remainder.is_from_file() { settings.distrusting_command() } else { settings.clone() };
        let folder = existing(&caller.cwd.join(found.directory.as_deref().unwrap_or(".")))?.path;
        let nvm_folder = found.variables.iter().rfind(|(name, _)| name == "NVM_DIR" && settings.is_trusted());
        for tool in &found.tools {
            let inside = Caller { cwd: folder.clone(), ..caller.clone() };
            let folders = version_managers::folders_of(tool, nvm_folder.map(|(_, it)| it.as_str()), &inside)?;
            caller.search_path.splice(..0, folders);
        }
        let settings = settings.with_commands_variables(found.variables);
        let folder = Some(folder).filter(|folder| *folder != caller.cwd);
        let remainder = Remainder { deferred: found.deferred, folder, ..remainder };
        let mut wrapped = Self { command: found.command, settings, caller, remainder };
        if let Some((original, command)) = equivalents::translate(&wrapped.command) {
            let inside = wrapped.remainder.inside(&wrapped.caller);
            wrapped.command = super::equivalents::with_own_sources(original, command, &wrapped.settings, &inside)?;
        }
        match wrapped.target(&wrapped.settings) {
            Ok(target) if wrapped.is_better_served(&target, found.tools.is_empty()) => Ok(Some((wrapped, target))),
            Ok(_) => Ok(None),
            // A login shell, for one, may find it.
            Err(error) if error.is::<CannotRun>() && wrapped.remainder.project.is_none() => {
                debug!("the wrapper is run as it is: {error:#}");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn target(&self, settings: &Settings) -> Result<Target> {
        let mut target = Target::find(&self.command, settings, &self.remainder.inside(&self.caller))?;
        if let Target::Program(invocation) | Target::Launcher(invocation, _) = &mut target {
            invocation.start_in = invocation.start_in.take().or(self.remainder.folder.clone());
        }
        if let (Target::Program(invocation), Some(project)) = (&mut target, &self.remainder.project) {
            invocation.add_project(project);
            invocation.is_relative = self.remainder.is_relative;
            // Any program that the script names may need it.
            if let Ok((node, _)) = locate_program("node", settings, &self.caller) {
                invocation.add_tool(&node, &self.caller)?;
            }
        }
        Ok(target)
    }

    fn is_better_served(&self, target: &Target, has_no_manager: bool) -> bool {
        let deferred = &self.remainder.deferred;
        let are_servers =
            |args: &[String]| args.ends_with(&self.command[self.command.len() - deferred.arguments.len()..]);
        match target {
            Target::Image(_) => deferred.is_empty() && self.remainder.folder.is_none(),
            Target::Package(package) => are_servers(&package.start.args),
            Target::Launcher(..) => true,
            Target::Program(invocation) => {
                let has_own_files = !invocation.scripts.is_empty() || !invocation.binary.path.starts_with("/usr");
                let is_systems_script = |script: &Script| script.is_on_path && script.found.path.starts_with("/usr");
                let is_unseen = has_own_files && !invocation.scripts.first().is_some_and(is_systems_script);
                are_servers(&invocation.args) && (is_unseen || invocation.module.is_some() || !has_no_manager)
            }
        }
    }
}

impl Remainder {
    pub fn is_from_file(&self) -> bool {
        self.script.is_some() || self.project.is_some()
    }

    fn inside(&self, caller: &Caller) -> Caller {
        Caller { cwd: self.folder.as_ref().unwrap_or(&caller.cwd).clone(), ..caller.clone() }
    }

    pub fn apply_to(&self, invocation: &mut Invocation) -> Result<()> {
        if self.deferred.is_empty() {
            return Ok(());
        }
        let script = self.script.as_deref();
        if let Some(script) = script {
            invocation.scripts.push(Script { found: existing(script)?, package: None, is_on_path: true });
        }
        invocation.args = self.deferred.around(&invocation.args, script.and_then(Path::to_str));
        Ok(())
    }
}

/// Takes off as many wrappers as are understood. `None` if that is none.
fn unwrap(command: &[String], settings: &Settings, caller: &Caller) -> Option<(Unwrapped, Remainder)> {
    let variable = |name: &str| match name {
        "HOME" | "PATH" if settings.variables().value(name).is_some() => {
            settings.variables().text(name).map(Into::into)
        }
        "HOME" => caller.home.path.to_str().map(str::to_owned),
        "PATH" => std::env::join_paths(&caller.search_path).ok()?.into_string().ok(),
        "PWD" => caller.cwd.to_str().map(str::to_owned),
        "USER" => Some(caller.user.clone()),
        _ => None,
    };
    // An entry that is not trusted must not change in the sandbox what the policy sets.
    let chooses_code = |name: &str| chooses_code(name) || !settings.is_trusted();
    let surroundings = Surroundings { variable: &variable, chooses_code: &chooses_code };
    let (mut found, mut remainder) = (Unwrapped::of(command), Remainder::default());
    for _ in 0..MAX_WRAPPERS {
        let inner = found
            .without_wrapper(&surroundings)
            .or_else(|| behind_package_script(&found, &mut remainder, &surroundings))
            .or_else(|| behind_script(&found, &mut remainder, &surroundings, settings, caller));
        let Some(inner) = inner else { break };
        found = inner;
    }
    let is_changed =
        found.command != command || remainder.project.is_some() || equivalents::translate(command).is_some();
    is_changed.then_some((found, remainder))
}

/// If the script is not simple, the real npm runs it, and `remainder` gives it the package.
fn behind_package_script(
    outer: &Unwrapped,
    remainder: &mut Remainder,
    surroundings: &Surroundings,
) -> Option<Unwrapped> {
    let wanted = package_script::parse(&outer.command)?;
    let start = Path::new(&outer.value_of("PWD", surroundings)?).join(wanted.folder.as_deref().unwrap_or("."));
    let start = start.canonicalize().ok()?;
    let home = outer.value_of("HOME", surroundings)?;
    let mut folders = start.ancestors().take_while(|folder| !Path::new(&home).starts_with(folder));
    let root = folders.find(|folder| folder.join("package.json").is_file())?;
    let manifest = read_small(&root.join("package.json").canonicalize().ok()?)?;
    let manifest: serde_json::Value = serde_json::from_str(manifest.trim_start_matches('\u{feff}')).ok()?;
    let script = |prefix: &str| manifest["scripts"][format!("{prefix}{}", wanted.name)].as_str();
    let line = script("")?;
    if remainder.project.is_none() {
        remainder.is_relative = !wanted.folder.iter().chain(&outer.directory).any(|folder| folder.starts_with('/'));
        remainder.project = Some(root.to_owned());
    }
    // A script may read the variables that npm sets, and a plan must hold no secret.
    if script("pre").or(script("post")).is_some() || line.contains("npm_") || may_hold_secret(line) {
        return None;
    }
    let mut prepared = outer.clone();
    prepared.enter(root.to_str()?);
    let mut inner = prepared.with_line(line, &wanted.arguments, surroundings)?;
    let mut programs = root.ancestors().map(|folder| folder.join("node_modules/.bin").join(&inner.command[0]));
    if let Some(program) = programs.find(|it| it.is_file()).filter(|_| inner.command[0] != "cross-env") {
        inner.command[0] = program.to_str()?.to_owned();
    }
    Some(inner)
}

/// Only for a trusted entry, since the server gets the values that the script assigns.
fn behind_script(
    outer: &Unwrapped,
    remainder: &mut Remainder,
    surroundings: &Surroundings,
    settings: &Settings,
    caller: &Caller,
) -> Option<Unwrapped> {
    let is_given_to_shell = is_shell(Path::new(outer.command.first()?));
    let (typed, arguments) = outer.command[usize::from(is_given_to_shell)..].split_first()?;
    let path = if is_given_to_shell || typed.contains('/') {
        Path::new(&outer.value_of("PWD", surroundings)?).join(typed)
    } else {
        locate_program(typed, settings, caller).ok()?.0
    };
    let file = existing(&path).ok()?;
    // A project's link could lead to any file of `export` lines.
    if file.links.iter().any(|link| caller.is_in_project(&link.at)) {
        return None;
    }
    // Reading the first megabytes of `node` would take longer than the rest of a launch.
    if matches!(Format::of(&file.path).ok()?, Format::Elf { .. }) {
        return None;
    }
    let text = read_small(&file.path)?;
    let mut interpreter = text.lines().next()?.strip_prefix("#!").unwrap_or_default().split_whitespace();
    let is_for_shell = is_given_to_shell || interpreter.any(|word| is_shell(Path::new(word)));
    // Those values are found by their place in the file.
    let is_whole = path.metadata().ok()?.len() == text.len() as u64;
    if !is_for_shell || !is_whole || !settings.is_trusted() || remainder.is_from_file() {
        return None;
    }
    let inner = outer.with_script(&text, &[&[path.to_str()?.to_owned()], arguments].concat(), surroundings)?;
    remainder.script = Some(path);
    Some(inner)
}
