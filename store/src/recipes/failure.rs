//! Tells the causes of a failed install apart, by what the installer and the gate said.

use std::fmt::{self, Display, Formatter};

use super::Trust;
use crate::image::CAUSE;
use crate::{Ecosystem, Output, Want, host_part};

const SHOWN_LINES: usize = 12;

const FULL: [&str; 3] = ["ENOSPC", "No space left on device", "Disk quota exceeded"];
pub const OTHER_PYTHON: [&str; 2] = ["does not satisfy Python", "requires Python"];
const NO_VERSION: [&str; 4] = ["code ETARGET", "code ENOVERSIONS", "no version of", "no versions of"];

/// The first row with a sign that occurs gives the cause. `{registry}` stands for the registries in effect.
const CAUSES: [(&[&str], &str); 12] = [
    (&FULL, "the disk is full\n  make room, or run `bulkhead prune`"),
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
    (&["install_allow"], "it needs a host that an install may not reach\n  the lines below say how to allow it"),
    (
        &["cannot reach ", "code EAI_AGAIN", "code ENOTFOUND", "code ECONN", "code ETIMEDOUT", "Failed to fetch"],
        "{registry} cannot be reached\n  check the network, and the registry's address",
    ),
    (&OTHER_PYTHON, "no Python here is one that it supports\n  install one, with `uv python install` for example"),
];

#[derive(Debug)]
pub struct Failure {
    cause: String,
    text: String,
    pub is_for_want_of_space: bool,
}

impl Failure {
    /// npm can end with status 0 after it has run out of space.
    pub(super) fn find(output: &Output, want: &Want, trust: Trust) -> Option<Self> {
        let text = want.registry.redact(&output.text);
        // uv wraps its lines.
        let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let shows = |signs: &[&str]| signs.iter().any(|sign| flat.contains(sign));
        if output.succeeded && !shows(&FULL) {
            return None;
        }
        // The puller knows its own causes, but not those of the gate.
        let by_puller = text.rsplit_once(&format!("\n{CAUSE}")).or(text.strip_prefix(CAUSE).map(|cause| ("", cause)));
        if let Some((before, cause)) = by_puller.filter(|_| want.order.ecosystem == Ecosystem::Oci)
            && !shows(&FULL)
            && !shows(&["install_allow"])
        {
            return Some(Self { cause: cause.into(), text: before.into(), is_for_want_of_space: false });
        }
        let origin: Vec<String> = want.registry.origin(&want.order).iter().map(|url| host_part(url)).collect();
        let registry = if origin.is_empty() { "the registry".into() } else { origin.join(" or ") };
        let can_apply = |(_, cause): &&(_, &str)| trust != Trust::Finishing || !cause.contains("{registry}");
        let cause = match CAUSES.iter().filter(can_apply).find(|(signs, _)| shows(signs)) {
            None if trust == Trust::Finishing => "one of its install scripts failed".into(),
            Some((signs, _))
                if trust == Trust::Building && want.registry.has_login() && signs.contains(&"code E401") =>
            {
                "it has to be built from source, and a build gets no login for the registry\n  publish it ready-built"
                    .into()
            }
            Some((_, cause)) => cause.replace("{registry}", &registry),
            None if shows(&NO_VERSION) && want.order.min_release_age_seconds.is_some() => {
                "no version that fits is as old as `min_release_age` asks\n  wait, or lower that".into()
            }
            None if shows(&NO_VERSION) => format!("{registry} has no such version\n  check the version"),
            None => "the installer failed".into(),
        };
        Some(Self { cause, is_for_want_of_space: shows(&FULL), text })
    }

    pub fn mentions(error: &anyhow::Error, signs: &[&str]) -> bool {
        let flat = |failure: &Self| failure.text.split_whitespace().collect::<Vec<_>>().join(" ");
        error.downcast_ref().map(flat).is_some_and(|text| signs.iter().any(|sign| text.contains(sign)))
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(&self.cause)?;
        let is_worth_showing =
            |line: &&str| !line.trim().is_empty() && !line.contains("_logs") && !line.contains("npm notice");
        let lines: Vec<&str> = self.text.lines().filter(is_worth_showing).collect();
        lines[lines.len().saturating_sub(SHOWN_LINES)..].iter().try_for_each(|line| write!(formatter, "\n  | {line}"))
    }
}

impl std::error::Error for Failure {}
