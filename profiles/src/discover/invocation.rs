//! Follows a command to the files that would run: through PATH, shims, `#!` lines and an interpreter's arguments.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use bulkhead_shim::program::{CannotRun, Format, is_executable, on_path};

use super::arguments::{self, Main};
use super::paths::{Found, Kind, existing, resolve};
use super::{Caller, code, python, version_managers};
use crate::builtin::{Grammar, NamedProfile, Profile, SYSTEM, SYSTEM_PATH, unversioned_name};
use crate::policy::{ServerName, Settings};

/// As many `#!` lines as the kernel follows.
const MAX_SCRIPT_DEPTH: usize = 5;

pub struct Invocation {
    /// What the sandbox executes. The first is an absolute path.
    pub args: Vec<String>,
    pub profile: NamedProfile,
    /// The binary that ends up running, and the path by which it is reached.
    pub binary: Found,
    pub binary_as_located: PathBuf,
    /// Its ELF loader, and `env`.
    pub helpers: Vec<Found>,
    /// The code that an interpreter is given. The main script is first.
    pub scripts: Vec<Script>,
    /// A module that is run from the interpreter's own search path.
    pub module: Option<String>,
    /// Everything in the command that decides which code runs.
    pub decisive: Vec<String>,
    pub summary: String,
    /// Whether its arguments may name code by a relative path, in a way that is not understood here.
    pub is_opaque: bool,
}

pub struct Script {
    pub found: Found,
    pub package: Option<code::Package>,
}

impl Invocation {
    pub(crate) fn find(command: &[String], settings: &Settings, caller: &Caller) -> Result<Self> {
        let (typed, args) = command.split_first().context("no command was given\n  put it after --")?;
        let search_path = settings.variable("PATH").map_or_else(|| std::env::join_paths(&caller.search_path), Ok)?;
        let locate = |name: &Path| locate(name, &search_path, caller);
        let (program, before_shim) = locate(Path::new(typed))?;
        let chain = Chain::follow(&program, caller, |name| Ok(locate(name)?.0))?;
        let profile = match &settings.profile {
            Some(name) => Profile::named(name)?,
            None => Profile::claiming(&chain.located)
                .or_else(|| Profile::claiming(&chain.binary.path))
                .unwrap_or_else(Profile::base),
        };
        let is_in_system = before_shim.parent().is_some_and(|it| SYSTEM_PATH.map(Path::new).contains(&it));
        let is_bare = !typed.contains('/');
        let shown = if is_bare && is_in_system { typed.clone() } else { stable_path(&before_shim) };
        let mut invocation = Self {
            args: [&[text(&program)?], args].concat(),
            profile,
            binary: chain.binary,
            binary_as_located: chain.located,
            helpers: chain.helpers,
            scripts: Vec::new(),
            module: None,
            decisive: vec![shown.clone()],
            summary: shown,
            is_opaque: false,
        };
        let is_among = |names: &[String]| names.iter().any(|name| name == unversioned_name(&program));
        let first_file = args.first().filter(|first| !first.starts_with('-') && caller.cwd.join(first).is_file());
        match (&profile.1.arguments, first_file) {
            (Some(grammar), _) if chain.scripts.is_empty() => {
                // A script is the same server under the next version of its interpreter, which is in another folder.
                if is_bare && matches!(arguments::parse(grammar, args).main, Main::Script(_)) {
                    (invocation.decisive, invocation.summary) = (vec![typed.clone()], typed.clone());
                }
                invocation.read_arguments(grammar, args, caller)?;
            }
            (_, Some(script)) if is_among(&SYSTEM.interpreters) => {
                invocation.add_script(&caller.cwd.join(script), caller)?
            }
            _ if is_among(&SYSTEM.interpreters) || is_among(&SYSTEM.launchers) => invocation.add_opaque(args),
            _ => {}
        }
        let scripts = chain.scripts.into_iter().map(|found| Script::new(found, profile.1, caller));
        invocation.scripts.extend(scripts);
        Ok(invocation)
    }

    fn read_arguments(&mut self, grammar: &Grammar, args: &[String], caller: &Caller) -> Result<()> {
        let parsed = arguments::parse(grammar, args);
        match parsed.main {
            Main::Script(script) => {
                let spellings = std::iter::once("").chain(grammar.suffixes.iter().map(String::as_str));
                let path =
                    spellings.map(|suffix| caller.cwd.join(format!("{script}{suffix}"))).find(|path| path.exists());
                self.add_script(&path.unwrap_or_else(|| caller.cwd.join(script)), caller)?;
                self.decisive.extend_from_slice(parsed.options);
            }
            Main::Module(module) => {
                self.summary += &format!(" -m {module}");
                self.decisive.extend_from_slice(parsed.options);
                match python::local_module(module, &caller.cwd) {
                    Some(path) => self.add_script(&path, caller)?,
                    None => self.module = Some(module.to_owned()),
                }
            }
            Main::Other => self.add_opaque(parsed.options),
        }
        let preloads = parsed.preloads.iter().filter(|name| name.starts_with(['.', '/']));
        preloads
            .map(|name| caller.cwd.join(name))
            .filter(|path| path.is_file())
            .try_for_each(|path| self.add_script(&path, caller))
    }

    fn add_script(&mut self, path: &Path, caller: &Caller) -> Result<()> {
        let found = existing(path).map_err(|error| CannotRun::NotFound(format!("the script {error}")))?;
        let shown = stable_path(path);
        self.summary += &format!(" {shown}");
        self.decisive.push(shown);
        self.scripts.push(Script::new(found, self.profile.1, caller));
        Ok(())
    }

    fn add_opaque(&mut self, args: &[String]) {
        self.is_opaque = true;
        self.decisive.extend_from_slice(args);
        self.summary += if args.is_empty() { "" } else { " and its arguments" };
    }

    pub fn default_name(&self) -> ServerName {
        let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let of_script =
            |script: &Script| script.package.as_ref().map_or_else(|| stem(&script.found.path), |it| it.name.clone());
        let program = || Path::new(&self.args[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let of_module = self.module.as_ref().and_then(|module| module.split('.').next()).map(str::to_owned);
        ServerName::resembling(&of_module.or_else(|| self.scripts.first().map(of_script)).unwrap_or_else(program))
    }
}

impl Script {
    fn new(found: Found, profile: &Profile, caller: &Caller) -> Self {
        Self { package: code::Package::around(&found, profile.ecosystem, caller), found }
    }
}

/// The program's path, and that of the shim that stands for it, or the same again.
fn locate(name: &Path, search_path: &std::ffi::OsStr, caller: &Caller) -> Result<(PathBuf, PathBuf)> {
    if name.to_string_lossy().contains('/') {
        let path = caller.cwd.join(name);
        return match version_managers::see_through(&path, caller)? {
            Some(program) => Ok((program.components().collect(), path)),
            None => locate(Path::new(path.file_name().unwrap_or_default()), search_path, caller),
        };
    }
    for candidate in on_path(name, search_path).map(|candidate| caller.cwd.join(candidate)) {
        if let Some(program) = version_managers::see_through(&candidate, caller)? {
            return Ok((program, candidate));
        }
    }
    Err(CannotRun::not_on_path(name).into())
}

/// One spelling for each file, which stays when a link such as `current` moves on to the next release.
fn stable_path(path: &Path) -> String {
    let climbs = path.components().any(|component| component == Component::ParentDir);
    let path: PathBuf = path.canonicalize().ok().filter(|_| climbs).unwrap_or_else(|| path.components().collect());
    path.to_string_lossy().into_owned()
}

fn text(path: &Path) -> Result<String> {
    Ok(path.to_str().with_context(|| format!("{} is not valid UTF-8\n  rename it", path.display()))?.to_owned())
}

/// A program, followed through its `#!` lines to a binary.
struct Chain {
    scripts: Vec<Found>,
    helpers: Vec<Found>,
    binary: Found,
    located: PathBuf,
}

impl Chain {
    fn follow(program: &Path, caller: &Caller, locate: impl Fn(&Path) -> Result<PathBuf>) -> Result<Self> {
        let (mut scripts, mut helpers, mut located) = (Vec::new(), Vec::new(), program.to_owned());
        while scripts.len() <= MAX_SCRIPT_DEPTH {
            let found = runnable(&located)?;
            let needed = |path: &Path| {
                existing(&caller.cwd.join(path)).map_err(|_| CannotRun::missing_interpreter(&located, path))
            };
            // A binary may be executable without being readable.
            match Format::of(&found.path).unwrap_or(Format::Elf { loader: None }) {
                Format::Elf { loader } => {
                    helpers.extend(loader.as_deref().map(needed).transpose()?);
                    return Ok(Self { scripts, helpers, binary: found, located });
                }
                Format::Script { interpreter, argument } => {
                    let direct = needed(&interpreter)?;
                    let by_env = argument
                        .split(' ')
                        .find(|word| !word.is_empty() && !word.starts_with('-') && !word.contains('='));
                    located = match by_env.map(Path::new).filter(|_| interpreter.ends_with("env")) {
                        Some(name) => {
                            helpers.push(direct);
                            locate(name).map_err(|error| match error.is::<CannotRun>() {
                                true => CannotRun::missing_interpreter(&located, name).into(),
                                false => error,
                            })?
                        }
                        None => caller.cwd.join(interpreter),
                    };
                    scripts.push(found);
                }
                Format::Unknown => return Err(CannotRun::after_exec(&located, &ErrorKind::InvalidData.into()).into()),
            }
        }
        bail!(CannotRun::NotExecutable(format!("the #! lines from {} form a loop\n  repair them", program.display())))
    }
}

fn runnable(path: &Path) -> Result<Found> {
    let found = resolve(path)?;
    let problem = match found.kind {
        Kind::File if is_executable(&found.path) => return Ok(found),
        Kind::Absent => ErrorKind::NotFound,
        Kind::Directory => ErrorKind::IsADirectory,
        Kind::File | Kind::Closed => ErrorKind::PermissionDenied,
    };
    Err(CannotRun::after_exec(path, &problem.into()).into())
}
