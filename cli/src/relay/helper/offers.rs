//! Turns what a server has lacked into offers, and applies the user's answers to those and to nothing else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use bulkhead_policy::{Grantee, Permission};
use bulkhead_profiles::{
    Circumstances, Dirs, Finding, MissingPermission, Offer, Sandbox, check_approval, findings, policy,
};
use bulkhead_relay::{Allowance, Decision, Occasion, Refusal, Standing, Weight};
use bulkhead_settings::inert;

use super::{notification, pages};
use crate::approvals::file::{self, Answer};
use crate::approvals::{requests, words};

/// A server can be refused any number of things. Later ones are told, but cannot be allowed by a question.
const MAX_OFFERS: usize = 5000;
/// A check for updates that has begun with the start may end during the first call.
const START: Duration = Duration::from_secs(15);

pub struct Offers<'a> {
    grantee: &'a Grantee,
    dirs: &'a Dirs,
    /// By their commands.
    made: BTreeMap<String, Offer>,
    announced: Vec<String>,
    notifications: Allowance,
}

impl<'a> Offers<'a> {
    pub fn new(grantee: &'a Grantee, dirs: &'a Dirs) -> Self {
        Self { grantee, dirs, made: BTreeMap::new(), announced: Vec::new(), notifications: Allowance::default() }
    }

    /// `age` is the server's.
    pub fn judge(
        &mut self,
        lacks: &[MissingPermission],
        sandbox: &Sandbox,
        occasion: &Occasion,
        age: Duration,
    ) -> Result<Vec<Refusal>> {
        let named: Vec<PathBuf> = occasion.arguments.iter().filter_map(|text| self.path_in(text)).collect();
        let circumstances = Circumstances { sandbox, worked: false, named: &named, with_secrets: false };
        let mut refusals = Vec::new();
        for Finding { attempt, weight, offer, .. } in findings(lacks, &circumstances, true, self.dirs)? {
            let weight = match weight {
                bulkhead_profiles::Weight::ProbeAtStart if occasion.is_start => Weight::Probe,
                bulkhead_profiles::Weight::UpdateCheck if occasion.is_start || age < START => Weight::Probe,
                // Such as a library's read of `.env`. No answer could keep it from being told in every session.
                bulkhead_profiles::Weight::Refusal if occasion.is_start && offer.is_err() => Weight::Probe,
                bulkhead_profiles::Weight::Probe => Weight::Probe,
                bulkhead_profiles::Weight::ProbeAtStart
                | bulkhead_profiles::Weight::UpdateCheck
                | bulkhead_profiles::Weight::Refusal => Weight::Refusal,
                bulkhead_profiles::Weight::LostWrite => Weight::LostWrite,
            };
            let is_asked_for = named.iter().any(|path| attempt.contains(&inert::quoted(&path.to_string_lossy())));
            refusals.push(Refusal { attempt, weight, is_asked_for, offer: offer.map(|offer| self.remember(offer)) });
        }
        Ok(refusals)
    }

    /// The path that a call's argument would be, with the links in its folder resolved.
    fn path_in(&self, argument: &str) -> Option<PathBuf> {
        let typed = argument.strip_prefix("file://").unwrap_or(argument);
        if typed.is_empty() || typed.contains('\n') {
            return None;
        }
        let path = std::path::absolute(self.dirs.expand(Path::new(typed))).ok()?;
        let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_real_folder).or(Some(path))
    }

    pub fn remember(&mut self, offer: Offer) -> bulkhead_relay::Offer {
        let (grant, command) = (words::offer(&offer, self.grantee), offer.command(&self.grantee.name));
        let is_page = pages::page_of(&offer).is_some();
        if self.made.len() < MAX_OFFERS {
            self.made.insert(command.clone(), offer);
        }
        bulkhead_relay::Offer { grant, command, is_page }
    }

    pub fn offer(&self, command: &str) -> Result<&Offer> {
        self.made.get(command).context("no such offer has been made")
    }

    pub fn leave_open(&mut self, commands: &[String], announces: bool) -> Result<()> {
        let mut unannounced = Vec::new();
        for command in commands {
            let (grantee, offer) = (self.grantee.clone(), self.offer(command)?.clone());
            let request = requests::Request { grantee, offer, time: SystemTime::now() };
            request.open(self.dirs)?;
            let is_page = pages::page_of(&request.offer).is_some();
            if announces && (is_page || !self.announced.contains(command)) {
                self.announced.push(command.clone());
                unannounced.push(request.grant());
            }
        }
        if !unannounced.is_empty() && self.notifications.take(Instant::now()) {
            // A body is markup, and notify-send reads escapes in it. The grants have no `<` left.
            let grants = unannounced.join(", and to ").replace('&', "&amp;").replace('\\', r"\\");
            let body = format!("It wants to {grants}. To decide, run in a terminal: bulkhead allow");
            notification::show(&format!("The MCP server {} asks for more", self.grantee.name), &body);
        }
        Ok(())
    }

    pub fn announce_changes(&mut self) {
        if self.notifications.take(Instant::now()) {
            let body = "Your agent goes on seeing the approved ones. To decide, run in a terminal: bulkhead review";
            notification::show(&format!("The MCP server {} has changed its definitions", self.grantee.name), body);
        }
    }

    /// Returns what holds for the session alone.
    pub fn decide(&self, commands: &[String], decision: Decision) -> Result<Vec<Permission>> {
        let (grantee, dirs) = (self.grantee, self.dirs);
        let offers: Vec<&Offer> = commands.iter().map(|command| self.offer(command)).collect::<Result<_>>()?;
        if decision == Decision::Deny {
            for grant in offers.iter().map(|offer| &offer.permissions[0]) {
                file::record(grantee, grant, Answer::Denied, grantee.usual_scope(grant), dirs)?;
            }
            return Ok(Vec::new());
        }
        for missing in offers.iter().filter_map(|offer| offer.missing.as_ref()) {
            file::make(missing)?;
        }
        // Each `hide` comes before its grant, so that no failure leaves a grant without it.
        let permissions: Vec<Permission> =
            offers.iter().flat_map(|offer| offer.permissions.iter().rev().cloned()).collect();
        for permission in &permissions {
            check_approval(grantee, permission, dirs)?;
        }
        for permission in &permissions {
            if decision == Decision::Always {
                file::record(grantee, permission, Answer::Allowed, grantee.usual_scope(permission), dirs)?;
            } else {
                requests::settle(grantee, permission, Some(&grantee.folder), dirs);
            }
        }
        Ok(if decision == Decision::Session { permissions } else { Vec::new() })
    }

    pub fn standing(&self, command: &str, for_session: &[Permission]) -> Result<Standing> {
        let (wanted, approvals) = (&self.offer(command)?.permissions[0], policy::load_approvals(self.dirs)?);
        let own = || approvals.all.iter().filter(|approval| approval.holds_for(self.grantee));
        let mut allowed = own().flat_map(|approval| approval.allowed()).chain(for_session.iter().cloned());
        Ok(if allowed.any(|permission| permission.covers(wanted)) {
            Standing::Allowed
        } else if own().flat_map(|approval| approval.denied()).any(|permission| permission.denies(wanted)) {
            Standing::Denied
        } else {
            Standing::Open
        })
    }
}
