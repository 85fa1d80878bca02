//! Wraps and unwraps by edits to the text, so that all else in a file stays as it is.
//!
//! The program's own token moves behind `--` unchanged, which is all that `unwrap` needs. Where `args` had to be added,
//! a space after its `[` says so.

use anyhow::{Result, ensure};
use bulkhead_profiles::{EntryLimits, check_engine_command};
use bulkhead_settings::remote::is_remote;

use crate::document::{Format, Node};
use crate::edits::{self, Edit, after_comma, apply, listed};
use crate::entry::{self, Entry, Stdio, Transport, is_bulkhead, start_of_wrapped};
use crate::grants::{self, Site};
use crate::lookup::{self, WrappedEntry};
use crate::remote;

pub const BYTE_ORDER_MARK: char = '\u{feff}';

const CHANGED_BY_HAND: &str = "it is not as `wrap --remote` writes it; give it its `url` and headers by hand";

pub struct Rewritten {
    pub text: String,
    pub findings: Vec<Finding>,
}

pub struct Finding {
    pub name: String,
    pub project: Option<String>,
    pub state: State,
    pub warnings: Vec<String>,
    /// After [`wrap`]: how the client will start it. Its arguments include `--name`.
    pub start: Option<WrappedEntry>,
}

#[derive(Debug, PartialEq)]
pub enum State {
    /// With the flags that grant it something.
    Wrapped(Vec<String>),
    /// It was wrapped, and has been given these flags too.
    Extended(Vec<String>),
    Unwrapped,
    Unchanged,
    Remote,
    Unknown(String),
    /// A stdio entry that stays without a sandbox, for this reason.
    Exposed(String),
}

/// `launcher` is the command by which the client is to find Bulkhead.
pub fn wrap(text: &str, format: Format, launcher: &str, site: &Site) -> Result<Rewritten> {
    wrap_within(text, format, launcher, site, &EntryLimits::default())
}

/// As [`wrap`], but it grants nothing that conflicts with `limits`.
pub fn wrap_within(text: &str, format: Format, launcher: &str, site: &Site, limits: &EntryLimits) -> Result<Rewritten> {
    wrap_entries(text, format, launcher, site, limits, false)
}

/// As [`wrap_within`], and remote entries too.
pub fn wrap_with_remote(
    text: &str,
    format: Format,
    launcher: &str,
    site: &Site,
    limits: &EntryLimits,
) -> Result<Rewritten> {
    wrap_entries(text, format, launcher, site, limits, true)
}

fn wrap_entries(
    text: &str,
    format: Format,
    launcher: &str,
    site: &Site,
    limits: &EntryLimits,
    takes_remote: bool,
) -> Result<Rewritten> {
    let mut wrapped = rewrite(text, format, |body, Entry { name, project, transport }, warnings| {
        let site = site.for_project(*project);
        let stdio = match transport {
            Transport::Stdio(stdio) => stdio,
            Transport::Remote(table) if takes_remote => {
                let flags = grants::flags_for_remote(name, &site, warnings);
                return Ok(Some((remote::wrap(body, format, table, launcher, flags)?, State::Wrapped(Vec::new()))));
            }
            _ => return Ok(None),
        };
        let texts = stdio.texts();
        if let Some(start) = start_of_wrapped(&texts) {
            return Ok(if is_remote(texts[start]) { None } else { extension(stdio, start, &site, limits, warnings) });
        }
        if is_remote(texts[0]) {
            return Err("its command is a URL; give that as its `url`".into());
        }
        if is_bulkhead(texts[0]) {
            return Err("it starts Bulkhead, but not as `bulkhead run ... -- COMMAND`".into());
        }
        // Wrapped, it would not start at all.
        if let Some(Err(refusal)) = grants::engine_arguments(&grants::words(&texts)).map(check_engine_command) {
            return Err(format!("{refusal:#}").lines().next().unwrap_or_default().to_owned());
        }
        if stdio.table.get("sandboxEnabled").is_some_and(|it| &body[it.span.clone()] == "true") {
            return Err(
                "Bulkhead cannot run inside VS Code's own sandbox; remove `sandboxEnabled`, and wrap again".into()
            );
        }
        let flags = grants::flags(name, stdio, &site, limits, warnings);
        let launcher = full_path(&flags, &site).unwrap_or(launcher);
        let granted =
            flags[2..].iter().filter(|flag| *flag != grants::USER_LEVEL && !is_record(flag)).cloned().collect();
        Ok(Some((wrapping(body, format, stdio, launcher, &flags), State::Wrapped(granted))))
    })?;
    let is_reversible = unwrap(&wrapped.text, format).ok().map(|it| it.text) == Some(unwrap(text, format)?.text);
    ensure!(is_reversible, "its layout is one that cannot be edited safely\n  give each entry a table with `args`");
    let root = format.parse(wrapped.text.trim_start_matches(BYTE_ORDER_MARK))?;
    for (finding, entry) in wrapped.findings.iter_mut().zip(entry::entries(&root)) {
        finding.start = lookup::expected_start(&entry, site);
    }
    Ok(wrapped)
}

/// What an entry has come to need since it was wrapped. Its own command begins at `start`.
fn extension(
    stdio: &Stdio,
    start: usize,
    site: &Site,
    limits: &EntryLimits,
    warnings: &mut Vec<String>,
) -> Option<(Vec<Edit>, State)> {
    let own = &stdio.texts()[..start];
    let (mut edits, mut added) = (Vec::new(), Vec::new());
    if !own.contains(&grants::MCP) {
        let after_run = stdio.words[2].span.start;
        added.push(grants::MCP.to_owned());
        edits.push((after_run..after_run, listed(&added)));
    }
    let is_trusted = !own.contains(&"--untrusted");
    let mut flags = if is_trusted { grants::missing_flags(stdio, start, site, limits, warnings) } else { Vec::new() };
    if let Some(old) = own.iter().position(|word| is_record(word))
        && let Some(new) = flags.pop_if(|flag| is_record(flag))
    {
        edits.push((stdio.words[old].span.clone(), Format::quote(&new)));
    }
    let at = stdio.words[start - 1].span.start;
    edits.push((at..at, listed(&flags)));
    if let Some(path) = full_path(&flags, site)
        && !own[0].contains('/')
    {
        edits.push((stdio.words[0].span.clone(), Format::quote(path)));
    }
    added.extend(flags.into_iter().filter(|flag| !is_record(flag)));
    if added.is_empty() { None } else { Some((edits, State::Extended(added))) }
}

fn is_record(flag: &str) -> bool {
    flag.starts_with(grants::SEEN)
}

/// Most clients look for the command on the entry's own PATH, if it has one.
fn full_path<'a>(flags: &[String], site: &'a Site) -> Option<&'a str> {
    if flags.windows(2).any(|it| it == ["--env", "PATH"]) { site.launcher_path.as_deref() } else { None }
}

pub fn unwrap(text: &str, format: Format) -> Result<Rewritten> {
    rewrite(text, format, |body, entry, warnings| {
        let Transport::Stdio(stdio) = &entry.transport else { return Ok(None) };
        let texts = stdio.texts();
        let Some(start) = start_of_wrapped(&texts) else { return Ok(None) };
        let restored = match former_keys(&texts[..start]) {
            Some(was) => remote::unwrap(body, format, stdio, start, was),
            None if is_remote(texts[start]) => None,
            None => Some((unwrapping(body, stdio, start), Vec::new())),
        };
        let Some((mut edits, lost_after_url)) = restored else {
            return Ok(Some((Vec::new(), State::Unknown(CHANGED_BY_HAND.into()))));
        };
        if texts[..start].contains(&"--untrusted") {
            edits.extend(without_prefixes(body, stdio));
        }
        let mut lost = entry::grants_among(&texts[2..start - 1]);
        lost.retain(|flag| !grants::INFERRED.contains(flag));
        if grants::names_each_allowed_host(&texts[..start]) {
            lost.retain(|flag| *flag != "--allow");
        }
        lost.extend(lost_after_url.iter().map(String::as_str));
        if !lost.is_empty() {
            warnings.push(format!("it had flags that `wrap` will not give it again: {}", lost.join(" ")));
        }
        Ok(Some((edits, State::Unwrapped)))
    })
}

/// The value of `--was`, which only an entry that was a remote one has.
fn former_keys<'a>(own: &[&'a str]) -> Option<&'a str> {
    own.iter().find_map(|word| word.strip_prefix(remote::WAS))
}

type Change = Result<Option<(Vec<Edit>, State)>, String>;

fn rewrite(text: &str, format: Format, change: impl Fn(&str, &Entry, &mut Vec<String>) -> Change) -> Result<Rewritten> {
    let body = text.trim_start_matches(BYTE_ORDER_MARK);
    let root = format.parse(body)?;
    let (mut edits, mut findings) = (Vec::new(), Vec::new());
    for entry in entry::entries(&root) {
        let mut warnings = Vec::new();
        let state = match (change(body, &entry, &mut warnings), entry.transport) {
            (Ok(Some((own, state))), _) => {
                edits.extend(own);
                state
            }
            (Ok(None), Transport::Stdio(_)) => State::Unchanged,
            (Ok(None), Transport::Remote(_)) => State::Remote,
            (Ok(None), Transport::Unknown(reason)) => State::Unknown(reason),
            (Ok(None), Transport::Malformed(reason)) | (Err(reason), _) => State::Exposed(reason),
        };
        findings.push(Finding {
            name: entry.name.into(),
            project: entry.project.map(Into::into),
            state,
            warnings,
            start: None,
        });
    }
    Ok(Rewritten { text: text[..text.len() - body.len()].to_owned() + &apply(body, edits), findings })
}

fn wrapping(text: &str, format: Format, stdio: &Stdio, launcher: &str, flags: &[String]) -> Vec<Edit> {
    let (program, launcher) = (&stdio.words[0].span, Format::quote(launcher));
    let front = listed(&[&["run".into(), grants::MCP.into()], flags, &["--".into()]].concat());
    let insert = |at: usize, text: String| (at..at, text);
    if stdio.command.value.items().is_some() {
        return vec![insert(program.start, format!("{launcher}, {front}"))];
    }
    let front = front + &text[program.clone()];
    let addition = match (stdio.args, stdio.words.get(1)) {
        (Some(_), Some(first)) => insert(first.span.start, format!("{front}, ")),
        (Some(args), None) => insert(args.value.span.start + 1, front),
        (None, _) => {
            let separator = edits::separator(text, stdio.table, stdio.command);
            insert(program.end, format!("{separator}{}[ {front} ]", edits::key(format, "args")))
        }
    };
    vec![(program.clone(), launcher), addition]
}

fn unwrapping(text: &str, stdio: &Stdio, start: usize) -> Vec<Edit> {
    let (launcher, first, program) = (&stdio.words[0].span, &stdio.words[1].span, &stdio.words[start].span);
    let Some(args) = stdio.args else { return vec![(launcher.start..program.start, String::new())] };
    let between = text.get(launcher.end..args.key_start).unwrap_or("#");
    let was_added = &text[args.value.span.start..first.start] == "[ " && !between.contains(['#', '/', ':', '=']);
    let removed = match stdio.words.get(start + 1) {
        Some(next) => first.start..next.span.start,
        None if was_added => launcher.end..args.value.span.end,
        None => first.start..after_comma(text, program.end),
    };
    vec![(launcher.clone(), text[program.clone()].to_owned()), (removed, String::new())]
}

fn without_prefixes(text: &str, stdio: &Stdio) -> Vec<Edit> {
    let prefix = bulkhead_profiles::ENTRY_PREFIX;
    let starts = stdio.table.get("env").map(Node::fields).unwrap_or_default().iter().map(|field| field.key_start + 1);
    starts
        .filter(|at| text.get(*at..).is_some_and(|key| key.starts_with(prefix)))
        .map(|at| (at..at + prefix.len(), String::new()))
        .collect()
}
