//! A command that is a URL runs the bridge, which gets that one host, and has its credentials injected there.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bulkhead_egress::injection::Place;
use bulkhead_policy::proposals::PresetProposal;
use bulkhead_policy::{Binding, OtherCredentials, Preset, Settings, Source, rule_for};
use bulkhead_settings::Url;
use bulkhead_settings::remote::{BRIDGE, RemoteCommand, URL_IN, is_url};
use bulkhead_shim::program::{is_executable, is_replaced, own_path};

use super::caller::Caller;
use super::decisive::Decisive;
use super::invocation::Invocation;

pub fn bridge() -> Result<PathBuf> {
    let program = own_path()?.with_file_name(BRIDGE);
    ensure!(is_executable(&program), "{} is missing, and this needs it\n  install it there", program.display());
    Ok(program)
}

/// The same command, with an origin and `--url` in place of `url-in:VARIABLE`.
fn with_origin(words: &[String], settings: &Settings) -> Result<Vec<String>> {
    let Some(name) = words[0].strip_prefix(URL_IN) else { return Ok(words.to_vec()) };
    let text = settings.variables().value(name).and_then(|value| value.to_str()).filter(|text| is_url(text));
    let text = text.with_context(|| {
        format!("the variable after {URL_IN} has no URL\n  set it in the entry's `env`, and pass it on with --env before the --")
    })?;
    Ok([&[Url::parse(text)?.origin().into(), "--url".into(), name.into()], &words[1..]].concat())
}

pub fn invocation(words: &[String], settings: &Settings, caller: &Caller) -> Result<Invocation> {
    let words = &with_origin(words, settings)?[..];
    let command = RemoteCommand::parse(words)?;
    let (mut program, copy) = (bridge()?, caller.dirs.program_copies().join(BRIDGE));
    // Such a file cannot be mounted, so a start has copied it.
    if is_replaced(&program)? && is_executable(&copy) {
        program = copy;
    }
    let args = [&[program.display().to_string()], words].concat();
    // The path may hold a token, so only its digest is kept.
    let (parts, summary) = (vec![command.address()], format!("the server at {}", command.url.origin()));
    Ok(Invocation {
        decisive: Decisive { parts, summary, ..Decisive::default() },
        named_after: command.url.host().map(str::to_owned),
        is_remote: true,
        is_relative: false,
        ..Invocation::of_runtime(&program, args, caller)?
    })
}

/// It gives no variable: the entry has to ask for each with `--env`.
pub fn preset(invocation: &Invocation) -> Result<PresetProposal> {
    let command = RemoteCommand::parse(&invocation.args[1..])?;
    let origin = command.url.origin();
    let host = rule_for(origin).with_context(|| format!("{origin} is no host that can be allowed\n  check the URL"))?;
    let mut preset = Preset::default();
    // The bridge is Bulkhead's own code, and may send the token of a sign-in beside a key.
    preset.other_credentials = Some(OtherCredentials::Allow);
    let mut bindings = Vec::new();
    if command.url.scheme() == "https" {
        for header in command.headers.iter().filter(|header| header.is_credential()) {
            // The gate injects nothing at an address that has no name.
            bindings.extend(format!("{}@{}", header.variable, host.clone().or_private()).parse::<Binding>());
            preset.secret_in.push(Place::Header(header.name.to_ascii_lowercase()));
        }
    }
    Ok(PresetProposal {
        named_hosts: vec![host],
        named_secrets: Some(bindings),
        found_variables: Vec::new(),
        preset,
        difference: None,
        source: Source::Entry,
        paths: Vec::new(),
        named_paths: Vec::new(),
    })
}
