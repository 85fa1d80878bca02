//! The flags that a trusted entry implies: its variables' names, and the paths among its arguments.
//!
//! `wrap` prints them and writes them into the user's config. From then on they count as the user's own flags.

use std::path::{Path, PathBuf};

use bulkhead_policy::{Inferred, NamedPath, ServerName, VariableName};
use bulkhead_profiles::is_database;
use bulkhead_settings::input;

use crate::document::{Kind, Node};
use crate::entry::Stdio;
use crate::env_file;

const HOME_SPELLINGS: [&str; 6] = ["~", "${userHome}", "${HOME}", "$HOME", "${env:HOME}", "{env:HOME}"];
const PROJECT_SPELLINGS: [&str; 4] =
    ["${workspaceFolder}", "${workspaceRoot}", "${CLAUDE_PROJECT_DIR}", "${CLAUDE_PROJECT_DIR:-.}"];
/// The folder after one of these is the server's code.
const CODE_FLAGS: [&str; 8] =
    ["--directory", "--project", "--from", "--with-editable", "--prefix", "--cwd", "-cp", "-jar"];
/// A flag with one of these in its name says what a server may work on, and not where it keeps its own data.
const SCOPE_WORDS: [&str; 4] = ["allow", "root", "mount", "volume"];
const CODE_MARKS: [&str; 2] = ["package.json", "__main__.py"];
const LOG_SUFFIXES: [&str; 2] = ["jsonl", "log"];
const FILE_URLS: [&str; 2] = ["sqlite:///", "file://"];
const SHELLS: [&str; 3] = ["sh", "bash", "zsh"];
const MOVE_BULKHEADS_FILES: [&str; 4] = ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
pub const MCP: &str = "--mcp";
pub const USER_LEVEL: &str = "--user-level";

/// Where a config is, as far as that tells what its paths mean.
#[derive(Clone)]
pub struct Site {
    pub home: PathBuf,
    /// `None` for a config that serves every project.
    pub project: Option<PathBuf>,
    /// The user's, if there is one.
    pub policy: Option<PathBuf>,
    /// Bulkhead's full path, if entries name it without.
    pub launcher_path: Option<String>,
    /// What no server may be given.
    pub forbidden: Vec<PathBuf>,
}

impl Site {
    pub(crate) fn for_project(&self, project: Option<&str>) -> Self {
        Self { project: project.map(PathBuf::from).or(self.project.clone()), ..self.clone() }
    }

    fn real_project(&self) -> Option<PathBuf> {
        self.project.as_ref()?.canonicalize().ok()
    }

    /// `None` if the text is no path, and an error if it is one that only the client can resolve.
    pub(crate) fn resolve(&self, text: &str, cwd: Option<&Path>) -> Option<Result<PathBuf, ()>> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let base = match first {
            "" if !text.is_empty() => Some(Path::new("/")),
            _ if HOME_SPELLINGS.contains(&first) => Some(self.home.as_path()),
            _ if PROJECT_SPELLINGS.contains(&first) => self.project.as_deref(),
            "." | ".." => return Some(cwd.or(self.project.as_deref()).map(|base| base.join(text)).ok_or(())),
            _ if first.starts_with('$') && text.contains('/') || ["${PWD}", "$PWD"].contains(&first) => None,
            _ if first.starts_with('{') && first.ends_with('}') && text.contains('/') => None,
            _ => return None,
        };
        Some(base.filter(|_| !rest.contains("${") && !rest.contains("{env:")).map(|base| base.join(rest)).ok_or(()))
    }
}

/// The words of a command that is given as one line.
pub fn split(command: &str) -> Option<Vec<String>> {
    shlex::split(command).filter(|words| words.len() > 1 && !Path::new(command).exists())
}

pub fn words(stdio: &Stdio) -> Vec<String> {
    let mut words: Vec<String> = stdio.texts().into_iter().map(str::to_owned).collect();
    if let Some(line) = split(&words[0]) {
        words.splice(..1, line);
    }
    words
}

/// What follows `docker` or `podman`, if that is the program.
pub fn engine_arguments(words: &[String]) -> Option<&[String]> {
    let (program, args) = words[usize::from(Path::new(&words[0]).ends_with("sudo"))..].split_first()?;
    ["docker", "podman"].iter().any(|name| Path::new(program).ends_with(name)).then_some(args)
}

pub fn flags(name: &str, stdio: &Stdio, site: &Site, warnings: &mut Vec<String>) -> Vec<String> {
    let mut flags = vec!["--name".into(), ServerName::for_entry(name).to_string()];
    let variables = variables(stdio, site, warnings);
    flags.extend(policy_flag(&variables, site, warnings));
    flags.extend(variables.into_iter().flat_map(|name| ["--env".into(), name]));
    let words = words(stdio);
    if is_user_level(stdio, &words, site) {
        flags.push(USER_LEVEL.into());
    }
    if split(stdio.texts()[0]).is_some() {
        flags.push("--split".into());
    }
    // Its paths are the image's, and it says itself what to mount.
    if engine_arguments(&words).is_some() {
        return flags;
    }
    let cwd = stdio.table.get("cwd").and_then(Node::text).and_then(|cwd| site.resolve(cwd, None)?.ok());
    for (index, pair) in words.windows(2).enumerate() {
        let (flag, value) =
            pair[1].split_once('=').filter(|(flag, _)| flag.starts_with('-')).unwrap_or((&pair[0], &pair[1]));
        let typed = FILE_URLS.iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
        let is_first_word = words[1..=index].iter().all(|word| word.starts_with('-') || word == "run");
        let is_at_hand =
            || cwd.as_ref().or(site.project.as_ref()).is_some_and(|it| !typed.is_empty() && it.join(typed).exists());
        let verdict = match site.resolve(typed, cwd.as_deref()) {
            // A line may hold a token, so it is not repeated.
            _ if flag.ends_with('c') && SHELLS.iter().any(|shell| Path::new(&words[0]).ends_with(shell)) => {
                warnings
                    .push("no path inside a line for the shell is granted: grant what it needs in the policy".into());
                continue;
            }
            Some(Ok(path)) => access(&path, typed, flag, is_first_word, site, warnings),
            Some(Err(())) => Err("depends on where or how the client is started"),
            None if !is_first_word && is_at_hand() => Err("may be a word or a path; for a path, start it with ./"),
            None => continue,
        };
        match verdict {
            Ok(grants) => {
                for (grant, path) in grants {
                    if flags.windows(2).any(|pair| pair[0] == grant && pair[1] == path) {
                        continue;
                    }
                    let target = site.resolve(&path, cwd.as_deref()).and_then(|it| target_of_link(&it.ok()?, site));
                    flags.extend([grant.into(), path]);
                    if let Some(target) = target {
                        flags.extend([grant.into(), target.display().to_string()]);
                    }
                }
            }
            Err(why) if may_be_a_key(typed) => {
                warnings.push(format!("argument {} is not granted: if it is a path, it {why}", index + 1));
            }
            Err(why) => warnings.push(format!("{} is not granted: it {why}", typed.split(' ').next().unwrap_or(typed))),
        }
    }
    flags
}

/// A key in base64 can start with a slash too. It is then unlikely to start with a folder that exists.
fn may_be_a_key(typed: &str) -> bool {
    typed.starts_with('/') && !Path::new(typed).iter().take(2).collect::<PathBuf>().exists()
}

/// Whether the client starts it in whichever project is open. `command` is the server's own.
pub fn is_user_level(stdio: &Stdio, command: &[String], site: &Site) -> bool {
    let cwd = stdio.table.get("cwd").and_then(Node::text);
    let has_own_folder = cwd.is_some_and(|cwd| matches!(site.resolve(cwd, None), Some(Ok(_))));
    site.project.is_none() && !has_own_folder && engine_arguments(command).is_none()
}

/// A start follows a link out of a repository only to a path that is granted by its own name. So a link that is there
/// now keeps working, and one that leads elsewhere later does not.
fn target_of_link(path: &Path, site: &Site) -> Option<PathBuf> {
    // With a final slash, a link would be followed.
    let (real, path): (_, PathBuf) = (path.canonicalize().ok()?, path.components().collect());
    let is_project = |folder: &&Path| site.project.as_deref() == Some(folder) || folder.join(".git").exists();
    let leaves_project = |link: &Path| {
        let project = link.ancestors().skip(1).take_while(|folder| !site.home.starts_with(folder)).find(is_project);
        project.and_then(|project| project.canonicalize().ok()).is_some_and(|project| !real.starts_with(project))
    };
    if path.ancestors().any(|part| part.is_symlink() && leaves_project(part)) { Some(real) } else { None }
}

/// For an entry under which Bulkhead would not find the user's policy by itself.
pub fn policy_flag(variables: &[String], site: &Site, warnings: &mut Vec<String>) -> Vec<String> {
    let moving = variables.iter().find(|name| MOVE_BULKHEADS_FILES.contains(&name.as_str()));
    if let Some(name) = moving {
        warnings.push(format!("{name} acts on Bulkhead too, and moves its files: put it under `set` in the policy"));
    }
    // Most clients pass no XDG variable on.
    match &site.policy {
        Some(path) if moving.is_some() || *path != site.home.join(".config/bulkhead/policy.toml") => {
            vec!["--policy".into(), path.display().to_string()]
        }
        _ => Vec::new(),
    }
}

/// Each flag with its path. The first is for `path`, as the entry spells it.
fn access(
    path: &Path,
    typed: &str,
    flag: &str,
    is_first_word: bool,
    site: &Site,
    warnings: &mut Vec<String>,
) -> Result<Vec<(&'static str, String)>, &'static str> {
    let (real, home) =
        (path.canonicalize().map_err(|_| "does not exist")?, site.home.canonicalize().unwrap_or_default());
    let is_log = real.extension().is_some_and(|own| LOG_SUFFIXES.iter().any(|suffix| own == *suffix));
    if home.starts_with(&real) {
        return Err("is HOME, or above it, so the server finds its private home there; name a narrower folder");
    }
    if site.forbidden.iter().any(|forbidden| real.starts_with(forbidden)) {
        return Err("holds secrets or settings");
    }
    let is_code = CODE_FLAGS.contains(&flag) || is_first_word && CODE_MARKS.iter().any(|mark| real.join(mark).exists());
    let says_scope = flag == "-v" || SCOPE_WORDS.iter().any(|word| flag.to_lowercase().contains(word));
    let is_its_own = is_code || flag.starts_with('-') && !says_scope;
    let (project, search_path) = (site.real_project(), search_path());
    let is_bare = real.is_dir() && !is_its_own;
    let named = NamedPath { path: &real, is_bare, home: &home, project: project.as_deref(), search_path: &search_path };
    match named.most_access() {
        Inferred::Nothing(why) => return Err(why),
        Inferred::Read => {
            if real.is_dir() && !is_code {
                warnings.push(format!("{typed} holds programs or the system's files, so the server may only read it"));
            }
            return Ok(vec![("--read", typed.into())]);
        }
        Inferred::Write => {}
    }
    if real.is_file() && is_database(&real) {
        // Its journal lies beside it, and commits would be lost with that.
        let folder = path
            .parent()
            .zip(typed.rsplit_once('/'))
            .and_then(|(it, (typed, _))| access(it, typed, "--database", false, site, warnings).ok());
        return folder.ok_or("is a database, which needs its folder too; move it into a folder of its own");
    }
    let is_written = if real.is_dir() { !is_code } else { is_log };
    if !is_written {
        return Ok(vec![("--read", typed.into())]);
    }
    let mut grants = vec![("--write", typed.into())];
    for folder in named.folders_on_path().into_iter().map(|folder| folder.display().to_string()) {
        warnings.push(format!("{folder} is on PATH, so the server may only read it\n  to let it write there, remove that --read from the entry"));
        grants.push(("--read", folder));
    }
    Ok(grants)
}

fn search_path() -> Vec<PathBuf> {
    let variable = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&variable).filter_map(|folder| folder.canonicalize().ok()).collect()
}

fn environment<'a>(stdio: &Stdio<'a>) -> impl Iterator<Item = &'a crate::document::Field> {
    let table = stdio.table;
    // To VS Code, null unsets a variable.
    ["env", "environment"]
        .into_iter()
        .filter_map(|key| table.get(key))
        .flat_map(Node::fields)
        .filter(|it| !matches!(it.value.kind, Kind::Null))
}

/// The names that the entry declares, each once.
pub fn variables(stdio: &Stdio, site: &Site, warnings: &mut Vec<String>) -> Vec<String> {
    let mut declared: Vec<String> = environment(stdio).map(|field| field.key.clone()).collect();
    let forwarded = stdio.table.get("env_vars").and_then(Node::items).unwrap_or_default();
    declared.extend(forwarded.iter().filter_map(|item| item.get("name").unwrap_or(item).text()).map(str::to_owned));
    if let Some(typed) = stdio.table.get("envFile").and_then(Node::text) {
        let path = site.resolve(typed, None).or_else(|| site.resolve(&format!("./{typed}"), None)).and_then(Result::ok);
        match path.and_then(|path| input::lossy_text(crate::file::open(&path).ok()?, input::SMALL).ok()) {
            Some(text) => declared.extend(env_file::names(&text)),
            None => warnings.push(format!(
                "{typed} cannot be read here, or is over 1 MiB: name its variables under `env` in the policy"
            )),
        }
    }
    let (mut names, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for name in declared {
        if name.parse::<VariableName>().is_err() {
            warnings.push(format!("{name:?} is not a variable's name, so the server does not get it"));
        } else if seen.insert(name.clone()) {
            names.push(name);
        }
    }
    names
}
