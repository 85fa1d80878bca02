//! What a launcher's command line asks to have installed. It holds no secret.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{Ecosystem, Source, Spec, without_login};

const MAX_IN_LABEL: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackageRequest {
    pub ecosystem: Ecosystem,
    /// As [`Spec::text`].
    pub packages: Vec<String>,
    /// For the installer, as `--flag` or `--flag=value`.
    pub options: Vec<String>,
    /// The registries that the command chose in place of the user's, by the installer's variable for each.
    pub registries: BTreeMap<String, String>,
    /// Whether bun's settings count beside npm's.
    pub for_bun: bool,
    /// The version of Python that the command asks for, or with `>=` the least.
    pub python: Option<String>,
    pub min_release_age_seconds: Option<u64>,
}

impl PackageRequest {
    pub fn specs(&self) -> impl Iterator<Item = Spec> {
        self.packages.iter().map(|text| Spec::parse(self.ecosystem, text))
    }

    pub fn label(&self) -> String {
        // A project's lock has dozens.
        if self.packages.len() > MAX_IN_LABEL {
            return format!("{} and {} more", self.packages[..3].join(" "), self.packages.len() - 3);
        }
        self.packages.join(" ")
    }

    /// An order may come from a pin file, and reaches an installer that has the user's credentials.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.packages.is_empty(), "no package is named");
        for spec in self.specs() {
            let is_served = matches!(spec.source, Source::Registry { .. } | Source::Alias | Source::Remote(_));
            ensure!(is_served, "`{}` is not a package that can be pinned", without_login(&spec.text));
        }
        for flag in self.options.iter().filter_map(|option| option.split('=').next()) {
            ensure!(self.ecosystem.takes_option(flag), "the installer cannot be given {flag}");
        }
        let is_registry = |name: &String| self.ecosystem.is_registry_variable(name);
        ensure!(self.registries.keys().all(is_registry), "`registries` names a variable that is not a registry's");
        Ok(())
    }

    /// The options, with `flag` set to the latest time at which a version may have been published.
    pub(crate) fn options_with_cutoff(&self, flag: &str) -> Vec<String> {
        let by_age = self.min_release_age_seconds.map(|seconds| {
            let time = SystemTime::now().checked_sub(Duration::from_secs(seconds)).unwrap_or(SystemTime::UNIX_EPOCH);
            format!("{flag}={}", humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)))
        });
        let (cutoffs, mut others): (Vec<_>, Vec<_>) = self.options.iter().cloned().partition(|it| it.starts_with(flag));
        // Only a date can be compared with the policy's, so any other spelling gives way to it.
        let is_date = |option: &String| option.get(flag.len() + 1..).is_some_and(|it| it.get(4..5) == Some("-"));
        let comparable = cutoffs.into_iter().filter(|option| by_age.is_none() || is_date(option));
        others.extend(comparable.chain(by_age.clone()).min());
        others
    }
}
