//! Reads files of settings: within a limit, strictly, and with errors that name the line and the fix.
#![forbid(unsafe_code)]

pub mod advisories;
pub mod inert;
pub mod input;
pub mod node;
pub mod pairs;
pub mod quantities;
pub mod record;
pub mod remote;
pub mod secrets;
pub mod tool_rules;
mod url;
pub mod variable_name;

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;

pub use self::url::{Url, UrlError};

/// Reads a file that must exist.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_if_present(path)?.with_context(|| format!("{} does not exist\n  check the path", path.display()))
}

/// Reads a file that may be absent.
pub fn read_if_present<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match text_if_present(path, input::LARGE)? {
        Some(text) => parse(&text, &path.display().to_string()).map(Some),
        None => check_no_dangling_link(path).map(|()| None),
    }
}

/// For a path that was not found. If a link on the way to it leads nowhere, the file may well exist where that once led.
pub fn check_no_dangling_link(path: &Path) -> Result<()> {
    let Some(nearest) = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()) else { return Ok(()) };
    if let Ok(target) = nearest.read_link()
        && !nearest.exists()
    {
        bail!(
            "cannot look for {}: {} is a link to {}, which does not exist\n  restore that, or remove the link",
            path.display(),
            nearest.display(),
            target.display()
        );
    }
    Ok(())
}

/// A file that is there but unreadable, or a dangling link, is an error: falling back to the defaults would drop rules
/// that somebody wrote.
pub fn text_if_present(path: &Path, limit: u64) -> Result<Option<String>> {
    match input::file(path, limit) {
        Ok(text) => Ok(Some(text)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) && !path.is_symlink() => {
            Ok(None)
        }
        Err(error) if error.raw_os_error().is_some() => {
            Err(anyhow!("cannot read {}: {error}\n  it must be a readable file", path.display()))
        }
        Err(error) => Err(anyhow!("cannot read {}: {error}", path.display())),
    }
}

/// Parses `text`. An error gives the position but never quotes the line, which may hold a secret.
pub fn parse<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let message = unknown_key_advice(error.message()).unwrap_or_else(|| without_value(error.message()));
        anyhow!("{origin}, {}: {message}", position(text, error.span().unwrap_or_default().start))
    })
}

/// Where the byte at `offset` is, for people.
pub fn position(text: &str, offset: usize) -> String {
    let before = text.get(..offset).unwrap_or_default();
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!("line {}, column {column}", before.matches('\n').count() + 1)
}

/// The candidate that `typed` most resembles.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |candidate: &str| strsim::jaro_winkler(&typed.to_lowercase(), &candidate.to_lowercase());
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Serde words it as `invalid type: string "VALUE", expected a list`.
fn without_value(message: &str) -> String {
    match message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("invalid type: string, expected {expected}"),
        None => message.to_owned(),
    }
}

/// Serde words it as "unknown field `typed`, expected one of `a`, `b`".
fn unknown_key_advice(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let typed = quoted.next()?;
    let valid: Vec<&str> = quoted.collect();
    let best = nearest(typed, valid.iter().copied())?;
    Some(format!("unknown key `{typed}`\n  did you mean `{best}`? The keys here are: {}", valid.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        memory: Option<String>,
        pids: Option<u32>,
    }

    #[test]
    fn an_unknown_key_gets_its_line_and_the_nearest_key() {
        let error = parse::<Sample>("pids = 1\nmemroy = \"hunter2\"\n", "p.toml").unwrap_err().to_string();
        assert!(error.starts_with("p.toml, line 2, column 1: unknown key `memroy`"), "{error}");
        assert!(error.contains("did you mean `memory`?"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }

    #[test]
    fn a_value_of_the_wrong_type_is_not_repeated() {
        let error = parse::<Sample>("pids = \"hunter2\"", "p.toml").unwrap_err().to_string();
        assert_eq!(error, "p.toml, line 1, column 8: invalid type: string, expected u32");
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let clean: Sample = parse("# limits\npids = 1\nmemory = \"1G\"\n", "p").unwrap();
        assert_eq!(parse::<Sample>("\u{feff}# limits\r\npids = 1\r\nmemory = \"1G\"", "p").unwrap(), clean);
    }
}
