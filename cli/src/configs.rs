//! What `wrap` and `unwrap` share: which files, and what is said about each.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_clients::places::{self, Place};
use bulkhead_clients::{Finding, Format, Rewritten, State, file, masked};
use bulkhead_profiles::Dirs;
use bulkhead_supervisor::OWN_FAILURE;
use bulkhead_supervisor::stderr::{self, printable};

use crate::{approvals, output, preview};

/// Each takes as long as planning a launch. For the further entries of a file, their starts say it all the same.
const MAX_PREVIEWS: usize = 100;

#[derive(clap::Args)]
pub struct Selection {
    /// Clients' configs, or - for stdin to stdout [default: show what would change in this user's]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Change all of this user's configs
    #[arg(long, conflicts_with = "files")]
    all: bool,
    /// Change nothing, and print a diff
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Wrap,
    WrapWithRemote,
    Unwrap,
    Check,
}

impl Mode {
    fn wraps(self) -> bool {
        matches!(self, Self::Wrap | Self::WrapWithRemote)
    }
}

type Rewrite<'a> = &'a dyn Fn(&Path, &str, Format) -> Result<Rewritten>;

impl Selection {
    pub fn is_preview(&self) -> bool {
        self.dry_run || self.files.is_empty() && !self.all
    }

    pub fn named_files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn is_filter(&self) -> Result<bool> {
        let is_filter = self.files.iter().any(|file| file == Path::new("-"));
        ensure!(
            !is_filter || self.files.len() == 1 && !self.dry_run,
            "- stands alone\n  give files and --dry-run a command of their own"
        );
        Ok(is_filter)
    }
}

pub fn users_own(dirs: &Dirs) -> Result<Vec<PathBuf>> {
    let known = places::find(&dirs.home, &std::env::current_dir()?);
    let own: BTreeSet<PathBuf> =
        known.into_iter().filter(|place| !place.is_for_project).map(|place| place.path).collect();
    Ok(own.into_iter().collect())
}

/// One file that fails does not hold up the others. Returns the exit status.
pub fn process(selection: &Selection, mode: Mode, dirs: &Dirs, rewrite: Rewrite) -> Result<u8> {
    let verb = match mode {
        Mode::Unwrap => "unwrap",
        Mode::WrapWithRemote => "wrap --remote",
        Mode::Wrap | Mode::Check => "wrap",
    };
    let cwd = std::env::current_dir()?;
    let known = places::find(&dirs.home, &cwd);
    // A project's config may be a stranger's, and is changed only when it is named.
    let found =
        known.iter().filter(|place| !place.is_for_project || mode == Mode::Check).map(|place| place.path.clone());
    let files = if selection.files.is_empty() {
        found.collect::<BTreeSet<_>>().into_iter().collect()
    } else {
        selection.files.clone()
    };
    let is_preview = selection.is_preview();
    let (mut status, mut has_changes, mut has_remote) = (0, false, false);
    for path in &files {
        match process_file(path, mode, is_preview, dirs, rewrite) {
            Ok(findings) => {
                has_changes |= findings
                    .iter()
                    .any(|it| matches!(it.state, State::Wrapped(_) | State::Extended(_) | State::Unwrapped));
                has_remote |= findings.iter().any(|it| it.state == State::Remote);
                status = status.max((mode == Mode::Check && findings.iter().any(is_unwrapped)).into());
                if mode.wraps() {
                    warn_of_shadows(path, &findings, &known, &files, &cwd, rewrite);
                }
            }
            Err(error) => {
                stderr::say(&format!("{error:#}"));
                status = OWN_FAILURE;
            }
        }
    }
    if mode == Mode::Wrap && has_remote {
        stderr::say(
            "remote entries stay as they are\n  to guard their tools too, add --remote; you then sign in to each once more",
        );
    }
    match (mode, is_preview) {
        _ if files.is_empty() => {
            stderr::say(&format!("no client's config was found\n  name one: bulkhead {verb} FILE"))
        }
        (Mode::Check, _) => {}
        _ if !has_changes => {}
        (_, true) if selection.dry_run => {}
        (_, true) => {
            stderr::say(&format!("nothing was changed\n  to do this, run `bulkhead {verb} --all`, or name the files"))
        }
        (Mode::Wrap | Mode::WrapWithRemote, false) => stderr::say(
            "restart the client\n  a server that the catalog does not know reaches only the hosts that its entry names; the agent is told what it lacks\n  \
             each has a private home, and does not see what it has saved in yours unless that is granted",
        ),
        (Mode::Unwrap, false) => {}
    }
    Ok(status)
}

fn process_file(path: &Path, mode: Mode, is_preview: bool, dirs: &Dirs, rewrite: Rewrite) -> Result<Vec<Finding>> {
    let shown = path.display().to_string();
    let (mut findings, mut diff) = (Vec::new(), String::new());
    let mut edit = |old: &str| {
        let new = rewrite(path, old, Format::of(path)).with_context(|| shown.clone())?;
        findings = new.findings;
        if is_preview && mode != Mode::Check {
            let (before, after) = (masked(old, Format::of(path))?, masked(&new.text, Format::of(path))?);
            diff = similar::TextDiff::from_lines(&before, &after)
                .unified_diff()
                .context_radius(0)
                .header(&shown, &shown)
                .to_string();
        }
        Ok(new.text)
    };
    if is_preview || mode == Mode::Check {
        edit(&file::read(path)?)?;
    } else if let Some(backup) = file::update(path, &dirs.state.join("backups"), edit)? {
        stderr::say(&format!(
            "{shown} cannot be replaced, so it was written in place\n  its old text is in {}",
            backup.display()
        ));
    }
    if mode.wraps() {
        for finding in findings.iter_mut().take(MAX_PREVIEWS) {
            let Some(start) = &finding.start else { continue };
            let warnings = preview::warnings(start, dirs);
            if !warnings.is_empty()
                && !is_preview
                && let Ok(grantee) = preview::grantee(start, dirs)
            {
                approvals::last_start::remember(&grantee, dirs);
            }
            finding.warnings.extend(warnings);
        }
    }
    let lines: Vec<String> = findings.iter().flat_map(|finding| describe(finding, mode, is_preview)).collect();
    let body = if findings.is_empty() {
        "  no entries".into()
    } else {
        lines.iter().map(|it| printable(it)).collect::<Vec<_>>().join("\n")
    };
    output::print(&format!("{}\n{body}\n{diff}", printable(&shown)))?;
    Ok(findings)
}

pub fn is_unwrapped(finding: &Finding) -> bool {
    matches!(finding.state, State::Exposed(_) | State::Wrapped(_))
}

fn describe(finding: &Finding, mode: Mode, is_preview: bool) -> Vec<String> {
    let to_be = if is_preview { "to be " } else { "" };
    let verdict = match (&finding.state, mode) {
        (State::Remote, _) => "remote, not sandboxed".into(),
        (State::Unknown(reason), _) => format!("left alone: {reason}"),
        (State::Unwrapped, _) => format!("{to_be}unwrapped"),
        (_, Mode::Unwrap) => "not wrapped".into(),
        (State::Exposed(reason), _) => format!("NOT SANDBOXED: {reason}"),
        (_, Mode::Check) if is_unwrapped(finding) => "NOT SANDBOXED".into(),
        (State::Extended(flags), Mode::Check) => format!("wrapped already, but lacks {}: wrap again", flags.join(" ")),
        (_, Mode::Check) | (State::Unchanged, _) => "wrapped already".into(),
        (State::Extended(flags), _) => format!("wrapped already, and {to_be}given {}", flags.join(" ")),
        (State::Wrapped(flags), _) if flags.is_empty() => format!("{to_be}wrapped"),
        (State::Wrapped(flags), _) => format!("{to_be}wrapped, with {}", flags.join(" ")),
    };
    let project = finding.project.as_ref().map(|project| format!(" (in {project})")).unwrap_or_default();
    let mut lines = vec![format!("  {}{project}: {verdict}", finding.name)];
    if mode != Mode::Check {
        for warning in &finding.warnings {
            lines.extend(
                format!("warning: {warning}")
                    .split("\n  ")
                    .enumerate()
                    .map(|(index, line)| format!("{}{line}", if index == 0 { "    " } else { "      " })),
            );
        }
    }
    lines
}

/// A client takes a project's entry over the user's of the same name, and Claude Code its own for a project over both.
fn warn_of_shadows(
    path: &Path,
    wrapped: &[Finding],
    known: &[Place],
    in_hand: &[PathBuf],
    cwd: &Path,
    rewrite: Rewrite,
) {
    let is_same = |a: &Path, b: &Path| a.canonicalize().ok() == b.canonicalize().ok();
    let names: BTreeSet<&String> = wrapped
        .iter()
        .filter(|it| matches!(it.state, State::Wrapped(_) | State::Extended(_) | State::Unchanged))
        .map(|it| &it.name)
        .collect();
    for own in known.iter().filter(|place| is_same(&place.path, path)) {
        for other in
            known.iter().filter(|it| it.client == own.client && !in_hand.iter().any(|file| is_same(file, &it.path)))
        {
            let Ok(read) =
                file::read(&other.path).and_then(|text| rewrite(&other.path, &text, Format::of(&other.path)))
            else {
                continue;
            };
            let wins = |it: &&Finding| match &it.project {
                Some(project) => cwd.starts_with(project),
                None => other.is_for_project && !own.is_for_project,
            };
            for finding in read.findings.iter().filter(|it| is_unwrapped(it) && names.contains(&it.name)).filter(wins) {
                let (name, client, shown) = (&finding.name, other.client, other.path.display());
                stderr::say(&format!(
                    "{client} will take the unwrapped {name} in {shown} over this one\n  read that file, and wrap it too"
                ));
            }
        }
    }
}
