//! The paths that an entry names, and how much of each the server gets.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use bulkhead_policy::{Inferred, NamedPath};
use bulkhead_profiles::{is_database, real_search_path};
use rustix::fs::{Access, access};

use super::Site;
use super::label::Label;
use super::named::{Findings, Named, Reader};
use super::values::{Place, Role, Value};

/// The folder after one of these, among a launcher's flags, is the server's code.
const CODE_FLAGS: [&str; 8] =
    ["--directory", "--project", "--from", "--with-editable", "--prefix", "--cwd", "-cp", "-jar"];
const CODE_MARKS: [&str; 3] = ["package.json", "pyproject.toml", "__main__.py"];
const LOG_SUFFIXES: [&str; 2] = ["jsonl", "log"];
const DATABASE_URLS: [&str; 3] = ["sqlite:///", "sqlite+aiosqlite:///", "duckdb:///"];
const ABSENT: &str = "does not exist";
const WITHIN_APPROVAL: &str = "is within a folder that you have approved for writing, and that approval needs no flag";

/// An error is the rest of a sentence that begins with "it".
type Verdict = Result<Named, &'static str>;

/// A path, and what the entry says about it.
struct Mention<'a> {
    path: PathBuf,
    typed: &'a str,
    label: &'a Label,
    role: Role,
}

impl Reader<'_> {
    pub fn read_paths(&self, values: &[Value], found: &mut Findings) {
        for value in values {
            if value.role() == Role::ShellLine {
                // A line may hold a token, so it is not repeated.
                let refusal = "nothing inside a line for the shell is granted unless the line is simple, so the server may have to ask";
                found.refusals.push(refusal.into());
                continue;
            }
            // PGHOST names the folder of a socket.
            if value.label.usual_port().is_some() && value.label.typed.to_lowercase().ends_with("host") {
                continue;
            }
            for typed in self.paths_in(value) {
                match self.judge(typed, value) {
                    Some(Ok(named)) => found.add(named),
                    Some(Err(why)) => found.refusals.extend(refusal(typed, value, why)),
                    None => {}
                }
            }
        }
    }

    fn resolve(&self, typed: &str) -> Option<Result<PathBuf, ()>> {
        self.site.resolve(typed, self.working_folder.as_deref())
    }

    fn paths_in<'a>(&self, value: &'a Value) -> Vec<&'a str> {
        let text = value.text.as_str();
        if let Some(rest) = DATABASE_URLS.iter().find_map(|scheme| text.strip_prefix(scheme)) {
            // To some programs the third slash begins the path, and to others only a fourth does.
            let with_slash = &text[text.len() - rest.len() - 1..];
            let is_absolute =
                !rest.starts_with(['/', '.', '~', '$']) && rest.contains('/') && !may_be_a_key(with_slash);
            return (if is_absolute { with_slash } else { rest }).split('?').take(1).collect();
        }
        if let Some(rest) = text.strip_prefix("file://").or(text.strip_prefix("file:")) {
            return vec![rest];
        }
        let is_list = value.label.is_for_several_paths() && !matches!(self.resolve(text), Some(Ok(it)) if it.exists());
        if !is_list {
            return vec![text];
        }
        // `${env:HOME}` has a colon too.
        let separators: &[char] = if text.contains('{') { &[',', ';'] } else { &[',', ';', ':'] };
        text.split(separators).map(str::trim).filter(|part| !part.starts_with("//")).collect()
    }

    /// `None` if it is no path.
    fn judge(&self, typed: &str, value: &Value) -> Option<Verdict> {
        let Some(resolved) = self.resolve(typed) else {
            let folder = self.working_folder.as_ref().or(self.site.project.as_ref())?;
            let is_later_argument =
                value.place != Place::Variable && ![Role::Launched, Role::First].contains(&value.role());
            let is_in_doubt = is_later_argument && !typed.is_empty() && folder.join(typed).exists();
            return is_in_doubt.then_some(Err("may be a word or a path; for a path, start it with ./"));
        };
        let Ok(path) = resolved else { return Some(Err("depends on where or how the client is started")) };
        let mention = Mention { path, typed, label: &value.label, role: value.role() };
        Some(match mention.path.canonicalize() {
            Ok(real) => self.judge_existing(&mention, &real).map(|named| self.with_link_targets(named)),
            Err(_) => self.judge_absent(&mention),
        })
    }

    pub fn add_socket(&self, typed: &str, found: &mut Findings) {
        let Some(Ok(path)) = self.resolve(typed) else { return };
        match path.canonicalize().map_err(|_| ABSENT).and_then(|real| self.judge_socket(typed, &real)) {
            Ok(named) => found.add(named),
            Err(why) => found.refusals.push(format!("{typed} is not granted: it {why}")),
        }
    }

    fn judge_socket(&self, typed: &str, real: &Path) -> Verdict {
        if !is_socket(real) {
            return Err("is no socket");
        }
        self.check_place(real)?;
        self.limits.check_socket(&self.name, real, &self.site.real_home())?;
        Ok(Named::path(typed, vec![("--socket", typed.into())]))
    }

    fn check_place(&self, real: &Path) -> Result<(), &'static str> {
        if self.site.real_home().starts_with(real) {
            return Err("is HOME, or above it, so the server finds its private home there; name a narrower folder");
        }
        if self.site.forbidden.iter().any(|forbidden| real.starts_with(forbidden)) {
            return Err("holds secrets or settings");
        }
        Ok(())
    }

    /// Whether it may be written, and the folders in it that are on PATH.
    fn most_access(&self, real: &Path, is_bare: bool) -> Result<(bool, Vec<String>), &'static str> {
        self.check_place(real)?;
        self.limits.check_read(&self.name, real)?;
        let (home, project, search_path) = (self.site.real_home(), self.site.real_project(), real_search_path());
        let named =
            NamedPath { path: real, is_bare, home: &home, project: project.as_deref(), search_path: &search_path };
        match named.most_access() {
            Inferred::Nothing(why) => Err(why),
            Inferred::Read => Ok((false, Vec::new())),
            Inferred::Write => Ok((true, named.folders_on_path().iter().map(|it| it.display().to_string()).collect())),
        }
    }

    fn check_write(&self, real: &Path) -> Result<(), &'static str> {
        self.limits.check_write(&self.name, real, &self.projects)
    }

    fn judge_existing(&self, mention: &Mention, real: &Path) -> Verdict {
        let Mention { typed, label, role, .. } = *mention;
        if is_socket(real) {
            return self.judge_socket(typed, real);
        }
        let is_code = match role {
            Role::ForServer | Role::ShellLine => label.is_for_programs() && !label.is_for_data(),
            _ if CODE_FLAGS.contains(&label.typed.as_str()) => true,
            Role::Launched | Role::First => CODE_MARKS.iter().any(|mark| real.join(mark).exists()),
            Role::ForLauncher => false,
        };
        let (may_write, on_path) = self.most_access(real, real.is_dir() && !is_code && !is_servers_own(label))?;
        let mut named = Named::path(typed, vec![("--read", typed.into())]);
        if !may_write {
            if real.is_dir() && !is_code {
                let warning = format!("{typed} holds programs or the system's files, so the server may only read it");
                named.warnings.push(warning);
            }
            return Ok(named);
        }
        if real.is_file() && is_database(real) {
            let mut folder = self.judge_database(mention)?;
            // Whoever can write a journal beside it can change it.
            if folder.flags[0].0 == "--write"
                && let Err(why) = self.check_write(real)
            {
                folder.flags[0].0 = "--read";
                folder.warnings.push(only_read(typed, why));
            }
            return Ok(folder);
        }
        let is_log = real.extension().is_some_and(|own| LOG_SUFFIXES.iter().any(|suffix| own == *suffix));
        let is_written = if real.is_dir() { !is_code } else { is_log || label.is_for_data() };
        if !is_written {
            return Ok(named);
        }
        if let Err(why) = self.check_write(real) {
            if self.limits.is_below_approved_write(&self.name, real, &self.projects) {
                return Err(WITHIN_APPROVAL);
            }
            named.warnings.push(only_read(typed, why));
            return Ok(named);
        }
        named.flags[0].0 = "--write";
        for folder in on_path {
            named.warnings.push(format!(
                "{folder} is on PATH, so the server may only read it\n  to let it write there, remove that --read from the entry"
            ));
            named.flags.push(("--read", folder));
        }
        Ok(named)
    }

    /// Its journal lies beside it, and commits would be lost with that.
    fn judge_database(&self, mention: &Mention) -> Verdict {
        match self.judge_folder_of(mention) {
            Err(why) if why != WITHIN_APPROVAL => {
                Err("is a database, which needs its folder too; move it into a folder of its own")
            }
            verdict => verdict,
        }
    }

    fn judge_folder_of(&self, file: &Mention) -> Verdict {
        let (path, (typed, _)) = file.path.parent().zip(file.typed.rsplit_once('/')).ok_or(ABSENT)?;
        let label = Label::new("--data-dir");
        let folder = Mention { path: path.to_owned(), typed, label: &label, role: Role::ForServer };
        let named = match path.canonicalize() {
            Ok(real) if real == Path::new("/tmp") => return Err("is every program's"),
            Ok(real) => self.judge_existing(&folder, &real)?,
            Err(_) => self.judge_absent(&folder)?,
        };
        Ok(Named { target: file.typed.to_owned(), ..named })
    }

    /// The server is to make it. It is made before the start, since only what exists can be mounted.
    fn judge_absent(&self, mention: &Mention) -> Verdict {
        let Mention { path, typed, label, role } = mention;
        let is_for_server = *role == Role::ForServer && !label.is_for_input() && !label.is_for_a_socket();
        let real = self.where_it_would_be(path).filter(|_| is_for_server).ok_or(ABSENT)?;
        let is_file = !typed.ends_with('/') && !label.is_for_a_folder() && (label.is_for_a_file() || has_suffix(&real));
        let (may_write, _) = self.most_access(&real, !is_servers_own(label))?;
        if !may_write {
            return Err(ABSENT);
        }
        self.check_write(&real)?;
        if is_file && is_database(&real) {
            return self.judge_database(mention);
        }
        // With the folder, the server makes the file itself, and can save it by a rename.
        let has_neighbours = real.parent().and_then(|it| it.read_dir().ok()).is_some_and(|mut it| it.next().is_some());
        if is_file && !has_neighbours {
            return self.judge_folder_of(mention);
        }
        let flag = if is_file { "--create-file" } else { "--create-folder" };
        Ok(Named::path(typed, vec![(flag, (*typed).into())]))
    }

    /// `None` if the user could not make it, or it seems to be a README's placeholder, such as `/home/you/notes`.
    fn where_it_would_be(&self, path: &Path) -> Option<PathBuf> {
        let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok())?;
        let (folder, rest) = (existing.canonicalize().ok()?, path.strip_prefix(existing).ok()?);
        let is_users =
            folder.starts_with(self.site.real_home()) || folder.starts_with("/tmp") || folder.iter().count() > 2;
        let is_plain = rest.iter().all(|name| name != ".." && !name.to_string_lossy().contains(['<', '*', '$', '{']));
        let can_be_made = folder.is_dir() && access(&folder, Access::WRITE_OK).is_ok();
        (is_users && is_plain && can_be_made).then(|| folder.join(rest))
    }

    fn with_link_targets(&self, mut named: Named) -> Named {
        for (flag, typed) in named.flags.clone() {
            let target = self.resolve(&typed).and_then(|path| target_of_link(&path.ok()?, self.site));
            named.flags.extend(target.map(|target| (flag, target.display().to_string())));
        }
        named
    }
}

fn only_read(typed: &str, why: &str) -> String {
    format!("the server may only read {typed}: to write it {why}")
}

fn refusal(typed: &str, value: &Value, why: &str) -> Option<String> {
    let may_be_secret = value.label.is_for_a_secret() || may_be_a_key(typed);
    Some(match value.place {
        // Such a value is as often the path of a URL, as in `BASE_PATH=/api/v1`.
        Place::Variable if may_be_secret && why == ABSENT => return None,
        Place::Variable => format!("the path in {} is not granted: it {why}", value.label.typed),
        Place::Argument { number, .. } if may_be_secret => {
            format!("argument {number} is not granted: if it is a path, it {why}")
        }
        Place::Argument { .. } => format!("{} is not granted: it {why}", typed.split(' ').next().unwrap_or(typed)),
    })
}

/// Whether a flag or a variable says that the path is for the server's own use, as `--data-dir` does.
fn is_servers_own(label: &Label) -> bool {
    (label.typed.starts_with('-') || label.is_for_data()) && !label.says_scope()
}

/// `notes.v2` and `python3.12` are as likely to be folders.
fn has_suffix(path: &Path) -> bool {
    path.extension().and_then(|it| it.to_str()).is_some_and(|it| it.chars().take(2).all(|c| c.is_ascii_alphabetic()))
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.file_type().is_socket())
}

/// A key in base64 can start with a slash too. It is then unlikely to start with a folder that exists.
fn may_be_a_key(typed: &str) -> bool {
    typed.starts_with('/') && !Path::new(typed).iter().take(2).collect::<PathBuf>().exists()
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
