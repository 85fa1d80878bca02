//! From an entry that starts the bridge back to the remote one. It takes the values that the entry has now.

use bulkhead_settings::remote::{AUTHORIZATION, URL_IN};

use super::{BEARER, HEADER_KEYS, TOKEN_VARIABLE_KEY};
use crate::document::{Field, Format, Node};
use crate::edits::{self, Edit};
use crate::entry::{REMOTE_TYPES, Stdio, URL_KEYS};

/// The entry has these in its own keys too.
const COPIED_FLAGS: [&str; 4] = ["--transport", "--client-id", "--callback-port", "--scope"];

/// Its URL is the word at `start`, and `was` is the value of its `--was`. Also returns the flags that are lost.
///
/// `None` if the entry has been changed so that a remote one cannot say the same.
pub fn unwrap(text: &str, format: Format, stdio: &Stdio, start: usize, was: &str) -> Option<(Vec<Edit>, Vec<String>)> {
    let (table, texts) = (stdio.table, stdio.texts());
    let former = |known: &[&str]| was.split(',').find(|word| known.contains(word));
    let env = table.field("env").or(table.field("environment"));
    let variable = |name: &str| env?.value.field(name);
    let (mut edits, mut lost, mut headers) = (Vec::new(), Vec::new(), 0);
    let mut url_field: Option<&Field> = match texts[start].strip_prefix(URL_IN) {
        Some(name) => Some(variable(name)?),
        None => None,
    };
    let mut stdio_keys = vec!["cwd", "envFile", "env_vars"];
    let flags = &texts[start + 1..];
    for pair in flags.chunks(2) {
        match (pair[0], *pair.get(1)?) {
            ("--url", name) => url_field = Some(variable(name)?),
            ("--header", value) => {
                let (header, name) = value.split_once('=')?;
                edits.push(edits::rename(text, variable(name)?, header)?);
                headers += 1;
            }
            ("--bearer", name) if variable(name).is_some() => {
                let field = variable(name)?;
                let at = field.value.span.start + 1;
                edits.extend([edits::rename(text, field, AUTHORIZATION)?, (at..at, BEARER.into())]);
                headers += 1;
            }
            ("--bearer", _) => {
                let field = table.field("env_vars")?;
                let [name] = field.value.items()? else { return None };
                stdio_keys.retain(|key| *key != "env_vars");
                edits.push(edits::rename(text, field, TOKEN_VARIABLE_KEY)?);
                edits.push((field.value.span.clone(), text[name.span.clone()].into()));
            }
            (flag, _) if COPIED_FLAGS.contains(&flag) && (flag == "--transport" || table.get("oauth").is_some()) => {}
            (flag, _) => lost.push(flag.split('=').next()?.to_owned()),
        }
    }
    // A client may refuse a remote entry that has one.
    if stdio_keys.iter().any(|key| table.get(key).is_some()) {
        return None;
    }
    if let Some(env) = env {
        // Any other variable would become a header, and be sent to the host.
        if env.value.fields().len() != headers + usize::from(url_field.is_some()) {
            return None;
        }
        if former(&HEADER_KEYS).is_none() && headers == 0 && edits::is_inline(text, &env.value) {
            edits.push(edits::remove(text, table, env));
        } else {
            let usual = HEADER_KEYS[usize::from(format == Format::Toml)];
            edits.push(edits::rename(text, env, former(&HEADER_KEYS).unwrap_or(usual))?);
            edits.extend(url_field.map(|field| edits::remove(text, &env.value, field)));
        }
    }
    let url: &Node = url_field.map_or(stdio.words[start], |field| &field.value);
    edits.push(edits::rename(text, stdio.command, former(&URL_KEYS)?)?);
    edits.push((stdio.command.value.span.clone(), text[url.span.clone()].into()));
    edits.extend(stdio.args.map(|args| edits::remove(text, table, args)));
    if let Some(kind) = table.get("type").filter(|kind| kind.text().is_some_and(|it| !it.is_empty())) {
        edits.push((kind.span.start + 1..kind.span.end - 1, former(&REMOTE_TYPES).unwrap_or("http").into()));
    }
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let do_overlap = edits.windows(2).any(|pair| pair[0].0.end > pair[1].0.start);
    if do_overlap { None } else { Some((edits, lost)) }
}
