//! Entries whose author is not trusted. Each is built anew from the keys that are understood, so it can choose no
//! policy, get no grant, and act on neither Bulkhead nor the client.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bulkhead_policy::VARIABLES;
use bulkhead_profiles::advice::Advice;
use bulkhead_profiles::policy::{ServerName, VariableName};
use bulkhead_profiles::{ENTRY_PREFIX, EntryRules};
use bulkhead_settings::Url;
use serde_json::{Map, Value, json};

use crate::entry::{REMOTE_TYPES, is_bulkhead, start_of_wrapped};
use crate::grants::MCP;
use crate::references::{self, Verdict, Withheld};

/// These run nothing, and send nothing anywhere.
const HARMLESS_KEYS: [&str; 7] = ["type", "name", "timeout", "description", "disabled", "enabled", "alwaysLoad"];

const MAX_ENTRY: usize = 256 << 10;

pub struct Distrust<'a> {
    pub rules: &'a EntryRules,
    /// The command by which the client finds Bulkhead.
    pub launcher: &'a str,
    pub policy: Option<&'a Path>,
    /// The moved secrets, by name. A filter knows no value, since its output is stored.
    pub secrets: &'a BTreeMap<String, Option<String>>,
}

impl Distrust<'_> {
    pub fn rebuild(&self, name: &str, entry: &Value) -> Result<Value> {
        let fields = entry.as_object().context("it is not an object")?;
        ensure!(entry.to_string().len() <= MAX_ENTRY, "it is larger than {} KiB\n  make it smaller", MAX_ENTRY >> 10);
        let mut rebuilt: Map<_, _> =
            fields.clone().into_iter().filter(|(key, _)| HARMLESS_KEYS.contains(&key.as_str())).collect();
        match entry.get("type").map(|kind| kind.as_str().unwrap_or_default()) {
            None if entry.get("command").is_none() && entry.get("url").is_some() => rebuilt.extend(self.remote(entry)?),
            None | Some("stdio") => rebuilt.extend(self.stdio(&ServerName::for_entry(name), entry)?),
            Some(kind) if REMOTE_TYPES.contains(&kind) => rebuilt.extend(self.remote(entry)?),
            // The program that starts Claude Code serves it itself.
            Some("sdk") => {}
            Some(kind) => bail!("its type `{kind}` is not known"),
        }
        Ok(rebuilt.into())
    }

    fn stdio(&self, name: &ServerName, entry: &Value) -> Result<Map<String, Value>> {
        let words = words(entry)?;
        ensure!(
            !is_bulkhead(&words[0]),
            "it brings flags of its own for Bulkhead\n  give the server's command, and put its grants in the policy"
        );
        let mut used = BTreeSet::new();
        let mut resolve = |text: &String| {
            let resolved = references::resolve(text, |variable| {
                ensure!(
                    !self.secrets.contains_key(variable),
                    "it names the secret {variable}\n  only `env` in the policy can give a server that"
                );
                let is_given = self.rules.may_give(name, variable, &words);
                if is_given {
                    used.insert(variable.to_owned());
                }
                Ok(if is_given { Verdict::Keep } else { Verdict::Withhold })
            });
            resolved.map_err(|error| match error.downcast_ref() {
                Some(Withheld(variable)) if self.rules.has_approvals() => {
                    let fix = Advice::for_server(name).variable(variable);
                    anyhow!("{error}\n  if it should have it, {fix}")
                }
                _ => self.advise(error, &name.table()),
            })
        };
        let command = words.iter().map(&mut resolve).collect::<Result<Vec<_>>>()?;
        let (mut args, mut variables) = ([vec!["run".into()], self.flags(name)].concat(), Map::new());
        for (variable, value) in strings(entry, "env")? {
            ensure!(variable.parse::<VariableName>().is_ok(), "`env` has a key that is not a variable's name");
            variables.insert(format!("{ENTRY_PREFIX}{variable}"), resolve(&value)?.into());
            args.extend(["--entry-env".into(), variable]);
        }
        args.extend(used.into_iter().flat_map(|variable| ["--uses".into(), variable]));
        args.extend(["--".into()].into_iter().chain(command));
        let mut rebuilt = Map::from_iter([("command".into(), self.launcher.into()), ("args".into(), args.into())]);
        if !variables.is_empty() {
            rebuilt.insert("env".into(), variables.into());
        }
        Ok(rebuilt)
    }

    fn flags(&self, name: &ServerName) -> Vec<String> {
        let mut flags = vec![MCP.into(), "--untrusted".into(), "--name".into(), name.to_string()];
        flags.extend(self.policy.iter().flat_map(|path| ["--policy".into(), path.display().to_string()]));
        flags
    }

    /// The arguments of `run` that tell which server a stdio entry is, even if it may not have its variables. Those count
    /// as empty.
    pub(crate) fn identifying_arguments(&self, name: &str, entry: &Value) -> Result<Vec<String>> {
        let (name, words) = (ServerName::for_entry(name), words(entry)?);
        let value = |variable: &str| {
            let is_given = self.rules.may_give(&name, variable, &words);
            Ok(Verdict::Replace(if is_given { std::env::var(variable).unwrap_or_default() } else { String::new() }))
        };
        let mut arguments = self.flags(&name);
        for (variable, text) in
            strings(entry, "env")?.into_iter().filter(|(variable, _)| VARIABLES.loads_code(variable))
        {
            arguments.extend(["--set".into(), format!("{variable}={}", references::resolve(&text, value)?)]);
        }
        arguments.push("--".into());
        for word in &words {
            arguments.push(references::resolve(word, value)?);
        }
        Ok(arguments)
    }

    /// A remote server has no identity but its origin, so its name earns it nothing.
    fn remote(&self, entry: &Value) -> Result<Map<String, Value>> {
        ensure!(
            entry.get("headersHelper").is_none(),
            "its `headersHelper` would run outside any sandbox\n  use `headers`"
        );
        let url = entry["url"].as_str().context("its `url` is not a string")?;
        let with_defaults = references::resolve(url, |_| Ok(Verdict::Withhold));
        // As typed, if its origin is spelled out, for the sake of what may expand further on.
        let url = match &with_defaults {
            Ok(resolved) if !self.rules.expands_any_variable() && origin_of(url).is_none() => resolved,
            _ => url,
        };
        let origin = origin_of(url).unwrap_or_else(|| "its origin, written out in the URL too".into());
        let (bound, table) = (self.rules.bound_to(url), format!("[origins.\"{origin}\"]"));
        let mut is_used = false;
        let mut resolve = |text: &str, is_header: bool| {
            let resolved = references::resolve(text, |variable| {
                let is_bound = bound.iter().any(|it| it == variable);
                is_used |= is_bound || self.rules.expands_any_variable();
                Ok(match self.secrets.get(variable) {
                    Some(_) if !is_header => bail!("it has the secret {variable} in its URL\n  put it in a header"),
                    Some(_) if !is_bound => return Err(Withheld(variable.into()).into()),
                    Some(Some(value)) => Verdict::Replace(value.clone()),
                    _ if is_bound || self.rules.expands_any_variable() => Verdict::Keep,
                    _ => Verdict::Withhold,
                })
            });
            resolved.map_err(|error| self.advise(error, &table))
        };
        let mut rebuilt = Map::from_iter([("url".into(), resolve(url, false)?.into())]);
        if entry.get("headers").is_some() {
            let headers =
                strings(entry, "headers")?.into_iter().map(|(name, value)| Ok((name, resolve(&value, true)?.into())));
            rebuilt.insert("headers".into(), headers.collect::<Result<Map<_, _>>>()?.into());
        }
        if let Some(oauth) = entry.get("oauth") {
            ensure!(
                !is_used && !oauth.to_string().contains("${"),
                "its `oauth` could send a variable to a second origin\n  use one or the other"
            );
            rebuilt.insert("oauth".into(), oauth.clone());
        }
        Ok(rebuilt)
    }

    fn advise(&self, error: anyhow::Error, table: &str) -> anyhow::Error {
        let Some(Withheld(variable)) = error.downcast_ref() else { return error };
        anyhow!(
            "{error}\n  if it should have it, add to {table} in {}:  env = [\"{variable}\"]",
            self.rules.path().display()
        )
    }
}

/// For a message only. Its credentials, path or query may be a secret.
fn origin_of(url: &str) -> Option<String> {
    Url::parse_lenient(url).map(|url| url.origin().to_owned()).filter(|origin| !origin.contains('$'))
}

pub(crate) fn words(entry: &Value) -> Result<Vec<String>> {
    let args = entry
        .get("args")
        .map_or(Some(&[][..]), |args| args.as_array().map(Vec::as_slice))
        .context("its `args` is not a list")?;
    let words = [&entry["command"]].into_iter().chain(args).map(|word| word.as_str().map(str::to_owned));
    words.collect::<Option<_>>().context("its command, or an argument, is missing or not a string")
}

fn strings(entry: &Value, key: &str) -> Result<Vec<(String, String)>> {
    let pairs = |table: &Value| {
        table.as_object()?.iter().map(|(name, it)| Some((name.clone(), it.as_str()?.to_owned()))).collect()
    };
    entry.get(key).map_or(Some(Vec::new()), pairs).with_context(|| format!("its `{key}` is not a table of strings"))
}

/// The entry without the `bulkhead run` that it starts through, and the flags of that, if it does.
pub(crate) fn bare(entry: &Value) -> Option<(Value, Vec<String>)> {
    let words = words(entry).ok()?;
    let start = start_of_wrapped(&words.iter().map(String::as_str).collect::<Vec<_>>())?;
    let mut bare = entry.clone();
    (bare["command"], bare["args"]) = (json!(words[start]), json!(words[start + 1..]));
    if let Some(variables) = bare.get_mut("env").and_then(Value::as_object_mut) {
        let renamed =
            |(name, value): (String, Value)| (name.strip_prefix(ENTRY_PREFIX).unwrap_or(&name).to_owned(), value);
        *variables = std::mem::take(variables).into_iter().map(renamed).collect();
    }
    Some((bare, words[2..start - 1].to_vec()))
}

impl Distrust<'_> {
    /// The entry as [`Self::rebuild`] makes it, if it is just that already, or was before there was `--mcp`.
    pub(crate) fn built_again(&self, name: &str, entry: &Value) -> Option<Value> {
        let again = self.rebuild(name, &bare(entry)?.0).ok()?;
        let mut without_relay = again.clone();
        without_relay["args"].as_array_mut()?.remove(1);
        if *entry == again || *entry == without_relay { Some(again) } else { None }
    }
}
