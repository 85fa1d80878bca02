//! A config as it may be shown. A token can be anywhere, so every comment is hidden, and every string but those that are
//! known to hold none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use bulkhead_settings::Url;
use bulkhead_settings::remote::is_url;

use crate::document::{Format, Kind, Node};
use crate::edits::{Edit, apply};
use crate::entry::{self, Transport, start_of_wrapped};
use crate::grants;
use crate::rewrite::BYTE_ORDER_MARK;

const HIDDEN: &str = "...";
/// The first word after one of these programs is a package or a script.
const LAUNCHERS: [&str; 9] = ["npx", "uvx", "bunx", "node", "python", "python3", "bun", "deno", "uv"];
/// These come before that word, and take no value.
const SWITCHES: [&str; 5] = ["-y", "--yes", "-q", "-m", "run"];

/// For showing: it keeps keys, programs, packages, paths, the names of flags, and Bulkhead's own flags.
pub fn masked(text: &str, format: Format) -> Result<String> {
    let body = text.trim_start_matches(BYTE_ORDER_MARK);
    let root = format.parse(body)?;
    // By where each string starts.
    let mut shown: BTreeMap<usize, String> = BTreeMap::new();
    for entry in entry::entries(&root) {
        if let Transport::Stdio(stdio) = entry.transport {
            shown.extend(stdio.words.iter().map(|word| word.span.start).zip(shown_words(&stdio.texts())));
        }
    }
    let mut strings = Vec::new();
    collect_strings(&root, body, &mut strings);
    strings.sort_by_key(|(span, _)| span.start);
    strings.dedup_by_key(|(span, _)| span.start);
    let (mut edits, mut end) = (Vec::new(), 0);
    for (span, text) in strings {
        hide_comments(body, end..span.start, format, &mut edits);
        end = span.end;
        let replacement = shown.get(&span.start).map_or(HIDDEN, String::as_str);
        if text.is_some_and(|text| text != replacement) {
            edits.push((span, Format::quote(replacement)));
        }
    }
    hide_comments(body, end..body.len(), format, &mut edits);
    Ok(apply(body, edits))
}

/// A key in quotes comes without its text, since it stays as it is.
fn collect_strings<'a>(node: &'a Node, body: &str, strings: &mut Vec<(Range<usize>, Option<&'a str>)>) {
    match &node.kind {
        Kind::Text(text) => strings.push((node.span.clone(), Some(text))),
        Kind::List(items) => {
            for item in items {
                collect_strings(item, body, strings);
            }
        }
        Kind::Table(fields) => {
            for field in fields {
                // With an escape it is spelled otherwise, and a part of it may be taken for a comment.
                let quoted = Format::quote(&field.key);
                if body[field.key_start..].starts_with(&quoted) {
                    strings.push((field.key_start..field.key_start + quoted.len(), None));
                }
                collect_strings(&field.value, body, strings);
            }
        }
        Kind::Number(_) | Kind::Switch(_) | Kind::Null | Kind::Other => {}
    }
}

/// `gap` lies between two strings.
fn hide_comments(text: &str, mut gap: Range<usize>, format: Format, edits: &mut Vec<Edit>) {
    let kinds: &[(&str, &str)] = if format == Format::Toml { &[("#", "\n")] } else { &[("//", "\n"), ("/*", "*/")] };
    loop {
        let rest = &text[gap.clone()];
        let starts = kinds.iter().filter_map(|(start, end)| Some((rest.find(start)? + start.len(), end)));
        let Some((at, end)) = starts.min() else { return };
        let comment = gap.start + at..gap.start + rest[at..].find(end).map_or(rest.len(), |length| at + length);
        gap.start = comment.end;
        let line_ends = "\n".repeat(text[comment.clone()].matches('\n').count());
        edits.push((comment, format!(" {HIDDEN} {line_ends}")));
    }
}

fn shown_words(words: &[&str]) -> Vec<String> {
    let (own, command) = words.split_at(start_of_wrapped(words).unwrap_or(0));
    let mut shown: Vec<String> = own.iter().map(|word| without_value(word)).collect();
    let (program, args) = (command[0], &command[1..]);
    shown.push(match grants::split(program) {
        _ if is_url(program) => {
            Url::parse_lenient(program).map_or(HIDDEN.into(), |url| format!("{}/{HIDDEN}", url.origin()))
        }
        Some(line) => format!("{} {HIDDEN}", without_value(&line[0])),
        None => without_value(program),
    });
    let mut awaits_package = LAUNCHERS.iter().any(|launcher| Path::new(program).ends_with(launcher));
    for arg in args {
        let is_switch = SWITCHES.contains(arg);
        let is_package = awaits_package && !arg.starts_with('-') && !arg.contains([':', '=', ' ']);
        let is_path = arg.starts_with('/') && Path::new(arg).exists();
        awaits_package &= is_switch;
        shown.push(if is_switch || is_package || is_path { (*arg).to_owned() } else { flag_alone(arg) });
    }
    shown
}

fn without_value(word: &str) -> String {
    word.split_once('=').map_or(word.to_owned(), |(name, _)| format!("{name}={HIDDEN}"))
}

/// A value may be attached to a short flag, as in `-pSECRET`.
fn flag_alone(arg: &str) -> String {
    let name = arg.split('=').next().unwrap_or_default();
    let is_long = name.strip_prefix("--").is_some_and(|it| it.chars().all(|c| c.is_ascii_lowercase() || c == '-'));
    let is_short = name.len() == 2 && name.starts_with('-');
    if is_long || is_short { without_value(arg) } else { HIDDEN.into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_place_for_a_token_is_shown() {
        for entry in [
            json!({ "command": "npx", "args": ["-y", "p", "--api-key=made-up", "--key", "made-up", "made-up", "-kmade-up"] }),
            json!({ "command": "npx", "args": ["--token", "made-up", "p"] }),
            json!({ "command": "uvx", "args": ["git+https://me:made-up@a.example/r"] }),
            json!({ "command": "docker", "args": ["run", "-e", "K=made-up", "--env=K=made-up", "-eK=made-up", "image"] }),
            json!({ "command": "server", "args": ["made-up"], "env": { "K": "made-up" } }),
            json!({ "command": "K=made-up server --key made-up" }),
            json!({ "command": ["bulkhead", "run", "--set", "K=made-up", "--", "sh", "-c", "server made-up"] }),
            json!({ "url": "https://a.example/?key=made-up", "headers": { "A": "made-up" } }),
        ] {
            let text = json!({ "mcpServers": { "s": entry }, "history": [{ "token": "made-up" }] }).to_string();
            let shown = masked(&text, Format::Json).unwrap();
            assert!(!shown.contains("made-up"), "{shown}");
        }
    }

    #[test]
    fn no_comment_is_shown() {
        for (text, format) in [
            ("# made-up\n[mcp_servers.s]\ncommand = 'npx' # \"made-up\"\nargs = ['p'] #made-up", Format::Toml),
            (
                "{/* made-up\n made-up */ \"servers\": {\"s\": {\"command\": \"npx\" /*/ made-up */}}} // made-up",
                Format::Json,
            ),
        ] {
            let shown = masked(text, format).unwrap();
            assert!(!shown.contains("made-up") && shown.contains("npx"), "{shown}");
        }
    }

    #[test]
    fn a_key_is_no_comment_and_every_line_stays() {
        let shown = masked("{\"src/*\": true, /* a\nb */\n\"https://a\": 1}", Format::Json).unwrap();
        assert_eq!(shown, "{\"src/*\": true, /* ... \n*/\n\"https://a\": 1}");
    }

    #[test]
    fn the_package_and_the_flags_are_shown() {
        let words = ["bulkhead", "run", "--write", "/a", "--", "npx", "-y", "@b/c@1", "--key=k", "--dir", "/absent"];
        assert_eq!(shown_words(&words).join(" "), "bulkhead run --write /a -- npx -y @b/c@1 --key=... --dir ...");
    }
}
