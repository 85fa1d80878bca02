//! From a remote entry to one that starts the bridge.

use bulkhead_settings::Url;
use bulkhead_settings::remote::{AUTHORIZATION, URL_IN, is_header_name, is_url};
use bulkhead_settings::variable_name::VariableName;

use super::{BEARER, HEADER_KEYS, TOKEN_VARIABLE_KEY, WAS};
use crate::document::{Field, Format, Kind, Node};
use crate::edits::{self, Edit};
use crate::entry::URL_KEYS;
use crate::grants;

const URL_VARIABLE: &str = "MCP_URL";
const TOKEN_VARIABLE: &str = "MCP_TOKEN";
/// A key with one of these in it says how to connect, or would get a meaning in a stdio entry.
const WORDS_THAT_MATTER: [&str; 14] = [
    "auth",
    "header",
    "token",
    "scope",
    "url",
    "proxy",
    "cert",
    "audience",
    "request",
    "transporttype",
    "command",
    "args",
    "env",
    "cwd",
];
/// A part of a path that is as long, and has a digit, may be a token.
const SHORTEST_TOKEN: usize = 12;
const BAD_LAYOUT: &str = "its layout is one that cannot be edited safely; write its headers in braces";

/// The new entry while it is put together.
struct Draft<'a> {
    text: &'a str,
    edits: Vec<Edit>,
    /// The entry's keys that have been dealt with.
    handled: Vec<&'a str>,
    variables: Vec<String>,
    /// What follows the URL.
    flags: Vec<String>,
}

/// `own` are Bulkhead's flags. An error says why the entry stays as it is.
pub fn wrap(text: &str, format: Format, table: &Node, launcher: &str, own: Vec<String>) -> Result<Vec<Edit>, String> {
    let kind = table.get("type").filter(|kind| kind.text().is_some_and(|it| !it.is_empty()));
    let kind_name = kind.and_then(Node::text);
    if kind_name == Some("ws") {
        return Err("Bulkhead speaks no WebSocket".into());
    }
    let url = URL_KEYS.iter().find_map(|key| table.field(key)).ok_or("it has no URL")?;
    let typed = url.value.text().filter(|it| is_url(it) || it.starts_with(['$', '{']));
    let typed = typed.ok_or("its URL does not start with http:// or https://")?;
    let is_opencode = kind_name == Some("remote");
    let env_key = if is_opencode { "environment" } else { "env" };
    let mut draft =
        Draft { text, edits: Vec::new(), handled: vec![&url.key], variables: Vec::new(), flags: Vec::new() };

    let (written_url, public) = (&text[url.value.span.clone()], without_secrets(typed));
    let url_field = format!("{}{written_url}", edits::key(format, URL_VARIABLE));
    match &public {
        Some(word) if is_url(word) => draft.add(URL_VARIABLE, "--url", URL_VARIABLE.into()),
        Some(_) => draft.variables.push(URL_VARIABLE.into()),
        None => {}
    }
    let headers = HEADER_KEYS.iter().find_map(|key| table.field(key));
    if let Some(headers) = headers {
        draft.move_headers(headers, env_key, public.as_ref().map(|_| url_field.as_str()))?;
    }
    if let Some(field) = table.field(TOKEN_VARIABLE_KEY) {
        draft.pass_token_variable(field)?;
    }
    if let Some(field) = table.field("oauth").filter(|_| !is_opencode) {
        draft.copy_oauth(field);
    }
    if kind_name == Some("sse") {
        draft.flags.extend(["--transport".into(), "sse".into()]);
    }
    draft.check_nothing_is_lost(table)?;

    let mut was = vec![url.key.as_str()];
    was.extend(headers.map(|field| field.key.as_str()).into_iter().chain(kind_name));
    let mut front = [vec!["run".into(), grants::MCP.into()], own].concat();
    front.extend(draft.variables.iter().flat_map(|name| ["--env".into(), name.clone()]));
    front.extend([format!("{WAS}{}", was.join(",")), "--".into()]);
    let mut words = edits::listed(&front) + &public.as_deref().map_or(written_url.into(), Format::quote);
    words.extend(draft.flags.iter().map(|flag| format!(", {}", Format::quote(flag))));
    let (launcher, separator) = (Format::quote(launcher), edits::separator(text, table, url));
    let mut value = if is_opencode {
        format!("[{launcher}, {words}]")
    } else {
        format!("{launcher}{separator}{}[{words}]", edits::key(format, "args"))
    };
    if public.is_some() && headers.is_none() {
        value += &format!("{separator}{}{{ {url_field} }}", edits::key(format, env_key));
    }
    draft.rename(url, "command")?;
    draft.edits.push((url.value.span.clone(), value));
    if let Some(kind) = kind {
        let stdio = if is_opencode { "local" } else { "stdio" };
        draft.edits.push((kind.span.start + 1..kind.span.end - 1, stdio.into()));
    }
    Ok(draft.edits)
}

/// `None` if all of it can be an argument. Else the word that takes its place: its origin, if that is written out.
fn without_secrets(url: &str) -> Option<String> {
    let clean = Url::redact_all(url);
    let host_start = clean.find("://").map_or(0, |at| at + 3);
    let host_end = clean[host_start..].find(['/', '?', '#']).map_or(clean.len(), |at| host_start + at);
    let (origin, rest) = clean.split_at(host_end);
    if origin.contains(['$', '{']) {
        return Some(format!("{URL_IN}{URL_VARIABLE}"));
    }
    let may_be_token = |part: &str| part.len() >= SHORTEST_TOKEN && part.contains(|it: char| it.is_ascii_digit());
    let is_plain = clean == url && !rest.contains(['?', '#', '$', '{']) && !rest.split('/').any(may_be_token);
    if is_plain { None } else { Some(origin.into()) }
}

impl<'a> Draft<'a> {
    fn rename(&mut self, field: &Field, name: &str) -> Result<(), String> {
        self.edits.push(edits::rename(self.text, field, name).ok_or(BAD_LAYOUT)?);
        Ok(())
    }

    fn add(&mut self, variable: &str, flag: &str, value: String) {
        self.variables.push(variable.into());
        self.flags.extend([flag.into(), value]);
    }

    /// `url_field` goes in front of them.
    fn move_headers(&mut self, headers: &'a Field, env_key: &str, url_field: Option<&str>) -> Result<(), String> {
        let (text, table) = (self.text, &headers.value);
        let has_own_line = |field: &Field| edits::lead(text, field).trim().is_empty();
        let is_section = !table.fields().is_empty() && table.fields().iter().all(has_own_line);
        if !matches!(table.kind, Kind::Table(_)) || !edits::is_inline(text, table) && !is_section {
            return Err(BAD_LAYOUT.into());
        }
        self.handled.push(&headers.key);
        self.rename(headers, env_key)?;
        if let Some(url_field) = url_field {
            let (at, separator) = match table.fields().first() {
                Some(first) => (first.key_start, edits::separator(text, table, first)),
                None => (table.span.start + 1, String::new()),
            };
            self.edits.push((at..at, format!("{url_field}{separator}")));
        }
        for field in table.fields() {
            let start = field.value.span.start + 1;
            let is_bearer = field.key == AUTHORIZATION && text[start..].starts_with(BEARER);
            let variable = if is_bearer {
                TOKEN_VARIABLE.into()
            } else {
                format!("MCP_HEADER_{}", field.key.to_uppercase().replace('-', "_"))
            };
            if !is_header_name(&field.key) || field.value.text().is_none() || self.variables.contains(&variable) {
                return Err(format!("its header {:?} cannot be a variable", field.key));
            }
            self.rename(field, &variable)?;
            if is_bearer {
                self.edits.push((start..start + BEARER.len(), String::new()));
                self.add(&variable, "--bearer", variable.clone());
            } else {
                self.add(&variable, "--header", format!("{}={variable}", field.key));
            }
        }
        Ok(())
    }

    fn pass_token_variable(&mut self, field: &'a Field) -> Result<(), String> {
        let name = field.value.text().filter(|name| name.parse::<VariableName>().is_ok());
        let name = name.ok_or(format!("its `{TOKEN_VARIABLE_KEY}` is not a variable's name"))?;
        self.handled.push(&field.key);
        self.rename(field, "env_vars")?;
        self.edits.push((field.value.span.clone(), format!("[{}]", &self.text[field.value.span.clone()])));
        self.add(name, "--bearer", name.into());
        Ok(())
    }

    /// Claude Code's key, which it passes over in a stdio entry. With anything else in it, it is not dealt with.
    fn copy_oauth(&mut self, oauth: &'a Field) {
        for field in oauth.value.fields() {
            let flag = match field.key.as_str() {
                "clientId" => "--client-id",
                "callbackPort" => "--callback-port",
                "scopes" => "--scope",
                _ => return,
            };
            let (Kind::Text(value) | Kind::Number(value)) = &field.value.kind else { return };
            self.flags.extend([flag.into(), value.clone()]);
        }
        self.handled.push(&oauth.key);
    }

    fn check_nothing_is_lost(&self, table: &Node) -> Result<(), String> {
        for Field { key, .. } in table.fields() {
            let matters = WORDS_THAT_MATTER.iter().any(|word| key.to_lowercase().contains(word));
            let is_given_once = table.fields().iter().filter(|other| other.key == *key).count() == 1;
            if matters && !(self.handled.contains(&key.as_str()) && is_given_once) {
                return Err(format!(
                    "its `{key}` cannot be carried over; write the entry as `bulkhead run --mcp -- URL` by hand"
                ));
            }
        }
        Ok(())
    }
}
