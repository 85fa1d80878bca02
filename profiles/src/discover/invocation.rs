//! Follows a command to the files that would run: its program, and the code that an interpreter's arguments name.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bulkhead_launchers::interpreter::{self, Grammar, Main};
use bulkhead_policy::{ServerName, Settings};
use bulkhead_shim::program::CannotRun;
use bulkhead_store::Ecosystem;

use super::caller::{Caller, asks_for};
use super::decisive::Decisive;
use super::image::Image;
use super::manifests::{MODULES, Package, local_module};
use super::program::{Chain, locate_program};
use crate::builtin::{SYSTEM, SYSTEM_PATH, unversioned_name};
use crate::paths::{Found, existing};
use crate::profile::Profile;

#[derive(Clone)]
pub struct Invocation {
    /// What the sandbox executes.
    pub args: Vec<String>,
    pub profile: Arc<Profile>,
    /// The binary that ends up running, and the path by which it is reached.
    pub binary: Found,
    pub binary_as_located: PathBuf,
    /// Whether it was found on the caller's PATH, and so is the user's choice and not the entry's.
    pub binary_is_callers: bool,
    /// Its ELF loader, and `env`.
    pub helpers: Vec<Found>,
    /// The code that an interpreter is given. The main script is first.
    pub scripts: Vec<Script>,
    /// A module that is run from the interpreter's own search path.
    pub module: Option<String>,
    /// Further programs that it runs, with the profile that knows each one's installation.
    pub tools: Vec<(Found, Arc<Profile>)>,
    /// Whether the binary only serves a package from the store, and so gets none of the user's own packages.
    pub is_bare_runtime: bool,
    /// Whether its arguments can make it run code beside its script.
    pub takes_code: bool,
    /// Whether the working directory decides which code it is.
    pub is_relative: bool,
    /// Whether it is the bridge to a remote server.
    pub is_remote: bool,
    /// The program, if it is a project's copy of the package that the command names.
    pub projects_copy: Option<PathBuf>,
    /// The packages that the command names, if it is a launcher's.
    pub packages: Vec<(Ecosystem, String)>,
    pub first_on_path: Option<PathBuf>,
    /// In place of the caller's working directory.
    pub start_in: Option<PathBuf>,
    /// In place of the name that its code would give it.
    pub named_after: Option<String>,
    pub decisive: Decisive,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Script {
    pub found: Found,
    pub package: Option<Package>,
    /// Whether it is a program that the caller has installed.
    pub is_on_path: bool,
}

impl Invocation {
    pub fn find(command: &[String], settings: &Settings, caller: &Caller) -> Result<Self> {
        let profile = settings.profile().map(|name| caller.profiles.named(name)).transpose()?;
        Self::with_profile(command, profile, settings, caller)
    }

    /// With no profile, the program chooses one.
    pub fn with_profile(
        command: &[String],
        profile: Option<Arc<Profile>>,
        settings: &Settings,
        caller: &Caller,
    ) -> Result<Self> {
        let (typed, args) = command.split_first().context("no command was given\n  put it after --")?;
        let (program, before_shim) = locate_program(typed, settings, caller)?;
        let chain = Chain::follow(&program, caller, |name| Ok(locate_program(&text(name)?, settings, caller)?.0))?;
        let claimed =
            || caller.profiles.claiming(&chain.located).or_else(|| caller.profiles.claiming(&chain.binary.path));
        let profile = profile.or_else(claimed).map_or_else(|| caller.profiles.named("base"), Ok)?;
        let is_in_system = before_shim.parent().is_some_and(|it| SYSTEM_PATH.map(Path::new).contains(&it));
        let is_bare = !typed.contains('/');
        let shown = if is_bare && is_in_system { typed.clone() } else { stable_path(&before_shim) };
        let is_in_path = |path: &Path| caller.search_path.iter().any(|folder| path.parent() == Some(folder));
        let is_on_path = is_in_path(&before_shim);
        let mut invocation = Self {
            binary_is_callers: is_on_path || is_in_path(&chain.located),
            is_relative: !is_bare && !typed.starts_with('/'),
            helpers: chain.helpers,
            decisive: Decisive { parts: vec![shown.clone()], summary: shown, ..Decisive::default() },
            ..Self::bare([&[text(&program)?], args].concat(), profile.clone(), chain.binary, chain.located)
        };
        let is_among = |names: &[String]| names.iter().any(|name| name == unversioned_name(&program));
        let first_file = args.first().filter(|first| !first.starts_with('-') && caller.cwd.join(first).is_file());
        match (&profile.arguments, first_file) {
            (Some(grammar), _) if chain.scripts.is_empty() && unversioned_name(&program) != "bunx" => {
                // A script is the same server under the next version of its interpreter, which is in another folder.
                if is_bare && matches!(interpreter::parse(grammar, args).main, Main::Script(_)) {
                    (invocation.decisive.parts, invocation.decisive.summary) = (vec![typed.clone()], typed.clone());
                }
                invocation.read_arguments(grammar, args, caller)?;
                // A command that names the project's own interpreter has asked for its modules too.
                if typed.starts_with('/') && caller.is_in_project(Path::new(typed)) {
                    invocation.projects_copy = None;
                }
            }
            (_, Some(script)) if is_among(&SYSTEM.interpreters) => {
                invocation.is_relative |= !script.starts_with('/');
                invocation.add_script(&caller.cwd.join(script), caller)?;
            }
            _ if profile.name == "java" => invocation.read_java_arguments(args, settings, caller)?,
            _ if is_among(&SYSTEM.interpreters) || is_among(&SYSTEM.launchers) => invocation.add_opaque(args),
            _ => {}
        }
        invocation.scripts.extend(
            chain.scripts.into_iter().map(|found| Script { is_on_path, ..Script::new(found, &profile, caller) }),
        );
        Ok(invocation)
    }

    /// For `args` that name files in the store. Those are hostile, so only the runtime is looked at.
    pub fn of_runtime(runtime: &Path, args: Vec<String>, caller: &Caller) -> Result<Self> {
        let own = Self::with_profile(&[text(runtime)?], None, &Settings::default(), caller)?;
        Ok(Self { args, is_bare_runtime: true, binary_is_callers: true, is_relative: true, ..own })
    }

    /// For a program in an image, which needs nothing of this machine.
    pub fn in_image(image: &Image, profile: Arc<Profile>) -> Self {
        let mut invocation = Self::bare(image.args.clone(), profile, Found::directory(&image.rootfs), PathBuf::new());
        (invocation.start_in, invocation.warnings) = (Some(image.start_in.clone()), image.warnings.clone());
        invocation
    }

    fn bare(args: Vec<String>, profile: Arc<Profile>, binary: Found, binary_as_located: PathBuf) -> Self {
        Self {
            args,
            profile,
            binary,
            binary_as_located,
            helpers: Vec::new(),
            scripts: Vec::new(),
            module: None,
            tools: Vec::new(),
            is_bare_runtime: false,
            takes_code: false,
            binary_is_callers: true,
            is_relative: true,
            is_remote: false,
            projects_copy: None,
            packages: Vec::new(),
            first_on_path: None,
            start_in: None,
            named_after: None,
            decisive: Decisive::default(),
            warnings: Vec::new(),
        }
    }

    /// For a package's `python -m`, which would search the working folder before the package.
    pub fn add_module(&mut self, args: &[String], caller: &Caller) {
        let Some(grammar) = &self.profile.arguments else { return };
        let Main::Module(module) = interpreter::parse(grammar, args).main else { return };
        match local_module(module, &caller.cwd) {
            Some(path) if caller.is_in_project(&path) => self.projects_copy = Some(path),
            Some(_) => {}
            None => self.module = Some(module.to_owned()),
        }
    }

    pub fn add_tool(&mut self, program: &Path, caller: &Caller) -> Result<()> {
        let tool = Self::of_runtime(program, Vec::new(), caller)?;
        self.helpers.extend(tool.helpers);
        self.tools.push((tool.binary, tool.profile));
        Ok(())
    }

    pub fn add_project(&mut self, root: &Path) {
        self.decisive.parts.push(stable_path(root));
        self.scripts.insert(
            0,
            Script { found: Found::directory(root), package: Some(Package::named_after(root)), is_on_path: false },
        );
    }

    /// An archive, or a folder that has a package's manifest.
    pub fn add_local_package(&mut self, path: &Path, caller: &Caller) -> Result<()> {
        let found = existing(path)?;
        let has_manifest = ["package.json", "pyproject.toml", "setup.py"].iter().any(|it| path.join(it).is_file());
        let is_package = has_manifest && !caller.is_too_wide(&found.path);
        let package = if is_package { Some(Package::named_after(&found.path)) } else { None };
        self.decisive.parts.push(stable_path(path));
        self.scripts.push(Script { found, package, is_on_path: false });
        Ok(())
    }

    fn read_arguments(&mut self, grammar: &Grammar, args: &[String], caller: &Caller) -> Result<()> {
        let parsed = interpreter::parse(grammar, args);
        let is_switch = |arg: &String| arg.chars().all(|c| c.is_ascii_alphabetic() || c == '-') && arg != "-i";
        self.takes_code = !parsed.preloads.is_empty() || !parsed.options.iter().all(is_switch);
        match parsed.main {
            Main::Script(script) => {
                self.is_relative |= !script.starts_with('/');
                let spellings = std::iter::once("").chain(grammar.suffixes.iter().map(String::as_str));
                let path =
                    spellings.map(|suffix| caller.cwd.join(format!("{script}{suffix}"))).find(|path| path.exists());
                // Such as `bun run start`, or `deno run jsr:@scope/name`.
                if path.is_none()
                    && !grammar.subcommands.is_empty()
                    && (script.contains(':') || !script.contains(['.', '/']))
                {
                    self.add_opaque(args);
                } else {
                    self.add_script(&path.unwrap_or_else(|| caller.cwd.join(script)), caller)?;
                    self.decisive.parts.extend_from_slice(parsed.options);
                }
            }
            Main::Module(module) => {
                self.decisive.summary += &format!(" -m {module}");
                self.decisive.parts.extend_from_slice(parsed.options);
                match local_module(module, &caller.cwd) {
                    Some(path) => {
                        self.add_script(&path, caller)?;
                        self.is_relative = true;
                        if caller.is_in_project(&path) {
                            self.projects_copy = Some(path);
                        }
                    }
                    None => self.module = Some(module.to_owned()),
                }
            }
            Main::Other => self.add_opaque(parsed.options),
        }
        let names_the_project = self.scripts.iter().any(|script| caller.is_in_project(&script.found.path));
        if !names_the_project && let Some(path) = parsed.preloads.iter().find_map(|name| projects_package(name, caller))
        {
            self.projects_copy = Some(path);
        }
        let preloads = parsed.preloads.iter().filter(|name| name.starts_with(['.', '/']));
        for path in preloads.map(|name| caller.cwd.join(name)).filter(|path| path.is_file()) {
            self.add_script(&path, caller)?;
        }
        Ok(())
    }

    /// All its arguments are a part of its identity, as they were before it got its archives unasked.
    fn read_java_arguments(&mut self, args: &[String], settings: &Settings, caller: &Caller) -> Result<()> {
        self.add_opaque(args);
        self.named_after = Some("java".into());
        for typed in interpreter::java_code(args) {
            let Ok(found) = existing(&caller.cwd.join(typed)) else { continue };
            let is_relative = !typed.starts_with('/');
            if is_relative && !asks_for(&found.path, settings, caller) {
                self.decisive.parts.push(stable_path(&found.path));
            }
            self.is_relative |= is_relative;
            let is_folder_of_classes = found.path.is_dir() && !caller.is_too_wide(&found.path);
            let package = is_folder_of_classes.then(|| Package::named_after(&found.path));
            if package.is_some() || found.path.is_file() {
                self.scripts.push(Script { found, package, is_on_path: false });
            }
        }
        Ok(())
    }

    pub fn add_script(&mut self, path: &Path, caller: &Caller) -> Result<()> {
        let found = existing(path).map_err(|error| CannotRun::NotFound(format!("the script {error}")))?;
        let shown = stable_path(path);
        self.decisive.summary += &format!(" {shown}");
        self.decisive.parts.push(shown);
        self.scripts.push(Script::new(found, &self.profile, caller));
        Ok(())
    }

    fn add_opaque(&mut self, args: &[String]) {
        (self.decisive.is_opaque, self.takes_code) = (true, true);
        self.decisive.parts.extend_from_slice(args);
        self.decisive.summary += if args.is_empty() { "" } else { " and its arguments" };
    }

    pub fn default_name(&self) -> ServerName {
        let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let of_script =
            |script: &Script| script.package.as_ref().map_or_else(|| stem(&script.found.path), |it| it.name.clone());
        let program = || Path::new(&self.args[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let of_module = self.module.as_ref().and_then(|module| module.split('.').next()).map(str::to_owned);
        ServerName::resembling(
            &self
                .named_after
                .clone()
                .or(of_module)
                .or_else(|| self.scripts.first().map(of_script))
                .unwrap_or_else(program),
        )
    }
}

impl Script {
    fn new(found: Found, profile: &Profile, caller: &Caller) -> Self {
        Self { package: Package::around(&found, profile.ecosystem, caller), found, is_on_path: false }
    }
}

/// Node looks for a preload such as `dotenv/config` from the working folder, wherever the script is.
fn projects_package(preload: &str, caller: &Caller) -> Option<PathBuf> {
    if preload.starts_with(['.', '/']) {
        return None;
    }
    let package: PathBuf = preload.split('/').take(if preload.starts_with('@') { 2 } else { 1 }).collect();
    let folders = caller.cwd.ancestors().take_while(|folder| caller.is_in_project(folder));
    folders.map(|folder| folder.join(MODULES).join(&package)).find(|path| path.exists())
}

/// One spelling for each file, which stays when a link such as `current` moves on to the next release.
fn stable_path(path: &Path) -> String {
    let climbs = path.components().any(|component| component == Component::ParentDir);
    if climbs && let Ok(real) = path.canonicalize() {
        return real.to_string_lossy().into_owned();
    }
    path.components().collect::<PathBuf>().to_string_lossy().into_owned()
}

fn text(path: &Path) -> Result<String> {
    Ok(path.to_str().with_context(|| format!("{} is not valid UTF-8\n  rename it", path.display()))?.to_owned())
}
