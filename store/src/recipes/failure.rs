//! Tells the causes of a failed install apart, by what the installer printed and by what the gate and the puller
//! reported.

use std::fmt::{self, Display, Formatter};

use super::Phase;
use crate::{Diagnostic, DiagnosticCode, Ecosystem, InstallTarget, Output, host_part};

const SHOWN_LINES: usize = 12;
const SHOWN_NOTICES: usize = 6;

const FULL: [&str; 3] = ["ENOSPC", "No space left on device", "Disk quota exceeded"];
pub const OTHER_PYTHON: [&str; 2] = ["does not satisfy Python", "requires Python"];
/// npm asks the well-known hosts by SSH once HTTPS has failed, and shows only that error.
pub const NEEDS_GIT_LOGIN: [&str; 3] =
    ["could not read Username", "Authentication failed", "Could not read from remote repository"];
const NO_VERSION: [&str; 4] = ["code ETARGET", "code ENOVERSIONS", "no version of", "no versions of"];

pub const NEEDS_BUILD: [&str; 5] =
    ["--no-build", "no usable wheels", "source is disabled", "distributions is disabled", "no binary distribution"];

pub const NO_SCRIPTS: &str = "it has to be built from source, and the operator's ceilings say `install_scripts = false`\n  \
                              use a package that comes ready-built, or ask the operator";
const DISK_IS_FULL: &str = "the disk is full\n  make room, or run `bulkhead prune`";
const NEEDS_HOST: &str = "it needs a host that an install may not reach\n  the lines below say how to allow it";
const UNREACHABLE: &str = "{registry} cannot be reached\n  check the network, and the registry's address";
const NO_CONNECTION: [&str; 5] =
    ["code EAI_AGAIN", "code ENOTFOUND", "code ECONN", "code ETIMEDOUT", "Failed to fetch"];

/// What npm and uv print, and the cause that it stands for. The first row that fits counts, and all of them come before
/// what the gate has reported. `{registry}` stands for the registries in effect.
const CAUSES: [(&[&str], &str); 9] = [
    (
        &NEEDS_GIT_LOGIN,
        "its git source wants a login, and git has none that works, or its entry is not trusted\n  \
         have git's credential helper store one for its HTTPS address; for SSH, ~/.ssh has to know the host, and have a key that needs no prompt",
    ),
    (
        &["code EALLOWGIT"],
        "npm's `allow-git` forbids its git source, as it does for npx\n  to allow that, run: npm config set --location=user allow-git=all",
    ),
    (
        &["code EALLOWREMOTE"],
        "npm's `allow-remote` forbids its URL source, as it does for npx\n  to allow that, run: npm config set --location=user allow-remote=all",
    ),
    (
        &["code ESTRICTALLOWSCRIPTS"],
        "npm's `strict-allow-scripts` forbids its install scripts, as it does for npx\n  add the packages in the lines below to `allow-scripts` in ~/.npmrc",
    ),
    (
        &["not found in the provided package locations", "index lookups were disabled"],
        "uv's `no-index` is set, and its `find-links` have no such package\n  check the name in the lines below",
    ),
    (
        &["code EINTEGRITY", "Hash mismatch"],
        "a download does not have the hash that is pinned\n  find out why before you run `bulkhead update`",
    ),
    (
        &["code E401", "code E403", "code ENEEDAUTH", "401 Unauthorized", "403 Forbidden"],
        "{registry} refuses the login, or wants one\n  check ~/.npmrc, or uv's settings and ~/.netrc; a login in a keyring is not used",
    ),
    (
        &["code E404", "not found in the package registry"],
        "{registry} has no such package, or lacks one that it depends on\n  check the name in the lines below",
    ),
    (
        &["UNABLE_TO_VERIFY", "UNABLE_TO_GET_ISSUER", "SELF_SIGNED_CERT", "invalid peer certificate"],
        "the certificate of {registry} is not trusted\n  name your CA in NODE_EXTRA_CA_CERTS for npm, or SSL_CERT_FILE for uv",
    ),
];

#[derive(Debug)]
pub struct Failure {
    cause: String,
    text: String,
    notices: Vec<String>,
    pub is_for_want_of_space: bool,
}

impl Failure {
    /// npm can end with status 0 after it has run out of space.
    pub(super) fn find(output: &Output, want: &InstallTarget, phase: Phase) -> Option<Self> {
        let text = want.registry.redact(&output.text);
        let is_pull = want.order.ecosystem == Ecosystem::Oci;
        // The puller's failure is typed, so its stderr is only shown.
        let printed = if is_pull { String::new() } else { unwrapped(&text) };
        let is_full = shows(&printed, &FULL)
            || output.puller_failure.as_ref().is_some_and(|failure| failure.code == DiagnosticCode::DiskFull);
        if output.succeeded && !is_full {
            return None;
        }
        let cause = match &output.puller_failure {
            _ if is_full => DISK_IS_FULL.into(),
            // The puller knows its own causes, but not those of the gate.
            Some(failure) if !has_notice(output, DiagnosticCode::HostBlocked) => {
                want.registry.redact(&failure.to_string())
            }
            _ => cause(&printed, output, want, phase),
        };
        let mut notices: Vec<&Diagnostic> = output.notices.iter().collect();
        notices.sort_by_key(|notice| notice.code);
        let notices = notices.iter().take(SHOWN_NOTICES).map(|it| want.registry.redact(&it.to_string())).collect();
        Some(Self { cause, text, notices, is_for_want_of_space: is_full })
    }

    /// Whether a later date to install by could have helped.
    pub fn is_for_want_of_version(error: &anyhow::Error) -> bool {
        Self::mentions(error, &NO_VERSION) || Self::mentions(error, &["No solution found", "code ERESOLVE"])
    }

    pub fn mentions(error: &anyhow::Error, signs: &[&str]) -> bool {
        error.downcast_ref().is_some_and(|failure: &Self| shows(&unwrapped(&failure.text), signs))
    }
}

/// uv wraps its lines.
fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn shows(printed: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| printed.contains(sign))
}

fn has_notice(output: &Output, code: DiagnosticCode) -> bool {
    output.notices.iter().any(|notice| notice.code == code)
}

fn cause(printed: &str, output: &Output, want: &InstallTarget, phase: Phase) -> String {
    let origin: Vec<String> = want.registry.origin(&want.order).iter().map(|url| host_part(url)).collect();
    let registry = if origin.is_empty() { "the registry".into() } else { origin.join(" or ") };
    // Install scripts run once all is downloaded, so the registry is not at fault then.
    let uses_registry = phase != Phase::Finishing;
    let can_apply = |(_, cause): &&(_, &str)| uses_registry || !cause.contains("{registry}");
    let is_unreachable = has_notice(output, DiagnosticCode::HostUnreachable) || shows(printed, &NO_CONNECTION);
    let cause = match CAUSES.iter().filter(can_apply).find(|(signs, _)| shows(printed, signs)) {
        Some((signs, _))
            if phase == Phase::Building && want.registry.has_credentials() && signs.contains(&"code E401") =>
        {
            "it has to be built from source, and a build gets no login for the registry\n  publish it ready-built"
        }
        Some((_, cause)) => cause,
        None if has_notice(output, DiagnosticCode::HostBlocked) => NEEDS_HOST,
        None if want.registry.forbids_scripts && shows(printed, &NEEDS_BUILD) => NO_SCRIPTS,
        None if uses_registry && is_unreachable => UNREACHABLE,
        None if shows(printed, &OTHER_PYTHON) => {
            "no Python here is one that it supports\n  install one, with `uv python install` for example"
        }
        None if phase == Phase::Finishing => "one of its install scripts failed",
        None if shows(printed, &NO_VERSION) && want.order.min_release_age_seconds.is_some() => {
            "no version that fits is as old as `min_release_age` asks\n  wait, or lower that"
        }
        None if shows(printed, &NO_VERSION) => "{registry} has no such version\n  check the version",
        None => "the installer failed",
    };
    cause.replace("{registry}", &registry)
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(&self.cause)?;
        let is_worth_showing =
            |line: &&str| !line.trim().is_empty() && !line.contains("_logs") && !line.contains("npm notice");
        let lines: Vec<&str> = self.text.lines().filter(is_worth_showing).collect();
        for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
            write!(formatter, "\n  | {line}")?;
        }
        // Only the installer's lines have the bar, so that none of them can pass for one of these.
        for notice in &self.notices {
            write!(formatter, "\n  {notice}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Failure {}
