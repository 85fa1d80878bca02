//! Which refusals are worth telling, and what may be offered for each.

use std::path::Path;

use anyhow::Result;
use bulkhead_egress::Rule;
use bulkhead_policy::{Disk, Memory, Permission, Source, Tasks};
use bulkhead_settings::inert;

use super::finding::{Finding, Offer, Weight};
use super::lack::{Circumstances, MissingPermission};
use super::paths::PathJudge;
use super::ports::is_listened_on_outside;
use super::ways_out::{ENGINE_PORT, SPECIAL_ADDRESS, is_metadata_service};
use crate::builtin::{BROWSER, LEARNING, SYSCALLS, SYSTEM_PATH};
use crate::dirs::Dirs;
use crate::discover::{Caller, helper_programs};
use crate::layout::Exposure;
use crate::plan::Sandbox;
use crate::policy;

pub const ABOVE_CEILINGS: &str = "is more than the operator's ceilings allow";

/// Leaves out known telemetry, what runtimes probe for, and what the user has denied. For the relay, a path in the
/// client's working folder leads to an offer of `project`.
pub fn findings(
    lacks: &[MissingPermission],
    circumstances: &Circumstances,
    is_for_relay: bool,
    dirs: &Dirs,
) -> Result<Vec<Finding>> {
    let (sandbox, paths) = (circumstances.sandbox, PathJudge::new(circumstances, is_for_relay, dirs)?);
    let (mut found, limits) = (Vec::new(), sandbox.limits);
    let raise = |attempt: String, key, value: String| Finding {
        attempt,
        weight: Weight::Refusal,
        offer: Ok(Offer::of(Permission::new(key, value))),
    };
    for lack in lacks {
        match lack {
            MissingPermission::Host(rule) if lacks.contains(&MissingPermission::Host(format!("private:{rule}"))) => {}
            MissingPermission::Host(rule) => found.extend(rule.parse().ok().and_then(|rule| host(&rule, sandbox))),
            MissingPermission::Memory => {
                let doubled = Memory(limits.memory.0.saturating_mul(2)).to_string();
                found.push(raise(format!("use more than {} of memory", limits.memory), "memory", doubled));
            }
            MissingPermission::Tasks => {
                let doubled = Tasks(limits.pids.0.saturating_mul(2)).to_string();
                found.push(raise(format!("run more than {} processes and threads", limits.pids), "pids", doubled));
            }
            MissingPermission::Disk(bytes) => {
                let doubled = Disk(limits.disk.0.max(*bytes).saturating_mul(2).next_power_of_two()).to_string();
                found.push(raise(format!("keep more than {} in its home", limits.disk), "disk", doubled));
            }
            MissingPermission::Program(name) => found.extend(program(name, sandbox, dirs)),
            MissingPermission::Listen(port) => {
                let attempt = format!("be reached on its port {port} by the user's other programs");
                found.push(Finding { weight: Weight::Probe, ..raise(attempt, "listen", port.to_string()) });
            }
            MissingPermission::Look(path) | MissingPermission::Read(path) if is_part_of_browser(path, dirs) => {
                if sandbox.decision.browser.is_none() && !found.contains(&browser()) {
                    found.push(browser());
                }
            }
            MissingPermission::Syscall(name) => found.extend(system_call(name)),
            MissingPermission::WritableCode => found.push(writable_code("change its own code")),
            MissingPermission::NpmInOwnCode => found.push(writable_code("install packages into its own code")),
            MissingPermission::Refused(words) => {
                let (attempt, why) = ("use the network".into(), format!("ended as follows: {}", inert::quoted(words)));
                found.push(Finding { attempt, weight: Weight::Refusal, offer: Err(why) });
            }
            _ => found.extend(paths.judge(lack, lacks)),
        }
    }
    if lacks.contains(&MissingPermission::NpmInOwnCode) {
        ask_for_whole_install(&mut found);
    }
    found.extend(needed_with(&found, sandbox, &paths, dirs));
    found.retain(|finding| !is_denied(finding, sandbox) && (finding.weight > Weight::Probe || !circumstances.worked));
    for finding in &mut found {
        keep_below_ceilings(finding, sandbox);
    }
    share_write_offers(&mut found);
    Ok(found)
}

/// npm asks its registry before it writes anything. Its other needs would each take a question of their own after that.
fn ask_for_whole_install(found: &mut [Finding]) {
    if found.iter().all(|finding| finding.weight != Weight::UpdateCheck) {
        return;
    }
    for finding in found {
        let is_part = |offer: &Offer| ["writable_code", "program"].contains(&offer.permissions[0].key.as_str());
        if finding.weight == Weight::UpdateCheck || finding.offer.as_ref().is_ok_and(is_part) {
            finding.weight = Weight::Refusal;
        }
    }
}

/// What the server is certain to lack next, if the user says yes to an offer of a program, a login or its own code.
fn needed_with(found: &[Finding], sandbox: &Sandbox, paths: &PathJudge, dirs: &Dirs) -> Vec<Finding> {
    let mut more = Vec::new();
    for finding in found {
        let Ok(Offer { permissions, .. }) = &finding.offer else { continue };
        let (mut causes, mut next) = (Vec::new(), Vec::new());
        if permissions[0].key == "program" {
            causes.push(permissions[0].value.clone());
        } else if permissions[0].key == "writable_code" {
            // A server that fails on that has not come as far as its login.
            next.extend(sandbox.login_to_ask_for.as_ref().and_then(|login| paths.unseen_login(login)));
        } else if let Some(login) = permissions[0].path().filter(|path| paths.offered_secret(path) == Some(path)) {
            causes.extend(sandbox.decision.relay.sign_in_hosts.iter().map(Rule::to_string));
            if permissions[0].key == "read" {
                next = paths.own_folders_in(login);
            } else if sandbox.decision.relay.writes_offered_secrets {
                let others = sandbox.decision.relay.offered_secrets.iter();
                next.extend(others.filter_map(|other| paths.unseen_login(&dirs.expand(other))));
            }
        }
        for needed in causes.iter().filter_map(|cause| LEARNING.needed_with.get(cause)) {
            if needed.starts_with('~') {
                next.extend(paths.unseen_login(&dirs.expand(needed.as_ref())));
            } else {
                next.extend(needed.parse().ok().and_then(|rule| host(&rule, sandbox)));
            }
        }
        for other in next {
            if found.iter().chain(&more).all(|known| known.offer != other.offer) {
                let attempt = format!("{}, which it needs too", other.attempt);
                more.push(Finding { attempt, weight: finding.weight, ..other });
            }
        }
    }
    more
}

/// A server looks at a folder before it writes there, and one grant serves both.
fn share_write_offers(found: &mut [Finding]) {
    let offers: Vec<Offer> = found.iter().filter_map(|finding| finding.offer.clone().ok()).collect();
    for offer in found.iter_mut().filter_map(|finding| finding.offer.as_mut().ok()) {
        let own = &offer.permissions[0];
        let is_read = own.key == "read" || *own == Permission::new("project", "read");
        let is_wider = |other: &&Offer| {
            let other = &other.permissions[0];
            other != own && other.path() == own.path() && other.covers(own)
        };
        if is_read && let Some(wider) = offers.iter().find(is_wider) {
            *offer = wider.clone();
        }
    }
}

/// A lost write is told all the same, since the server says that it has done it.
fn is_denied(finding: &Finding, sandbox: &Sandbox) -> bool {
    finding.weight != Weight::LostWrite && finding.offer.as_ref().is_ok_and(|offer| was_denied(offer, sandbox))
}

fn was_denied(offer: &Offer, sandbox: &Sandbox) -> bool {
    sandbox.decision.denied.iter().any(|denied| denied.denies(&offer.permissions[0]))
}

fn keep_below_ceilings(finding: &mut Finding, sandbox: &Sandbox) {
    let Ok(offer) = &finding.offer else { return };
    let folder = sandbox.client_project.as_deref().unwrap_or(Path::new("/"));
    if sandbox.decision.ceilings.check_permission(&offer.permissions[0], folder).is_err() {
        finding.offer = Err(ABOVE_CEILINGS.into());
    } else if was_denied(offer, sandbox) {
        finding.offer = Err("is a place that the user has denied it".into());
    }
}

fn host(rule: &Rule, sandbox: &Sandbox) -> Option<Finding> {
    let network = &sandbox.decision.network;
    let is_among = |domains: &[String]| {
        let name = rule.domain().map(ToString::to_string).unwrap_or_default();
        domains.iter().any(|domain| name == *domain || name.ends_with(&format!(".{domain}")))
    };
    let denying = network.deny.iter().find(|denying| denying.value.denies(rule));
    let is_allowed_by_now = denying.is_none() && network.allow.iter().any(|allowing| allowing.value == *rule);
    // A check of whether a certificate is revoked, which clients do without.
    let is_ocsp = rule.allowed_port() == 80 && rule.domain().is_some_and(|name| name.as_str().starts_with("ocsp."));
    if is_among(&LEARNING.telemetry_hosts)
        || is_ocsp
        || sandbox.decision.relay.quiet_hosts.iter().any(|quiet| quiet.denies(rule))
        || denying.is_some_and(|it| it.source != Source::Ceilings)
        || is_allowed_by_now
    {
        return None;
    }
    let (mut weight, mut offer) = (Weight::Refusal, Ok(Offer::of(Permission::new("allow", rule))));
    if is_metadata_service(rule) {
        // Cloud libraries try it before they look elsewhere for credentials.
        weight = Weight::Probe;
        offer = Err(SPECIAL_ADDRESS.into());
    } else if LEARNING.engine_ports.contains(&rule.allowed_port()) {
        offer = Err(ENGINE_PORT.into());
    } else if rule.is_for_localhost()
        && LEARNING.display_ports.contains(&rule.allowed_port())
        && !is_listened_on_outside(rule.allowed_port())
    {
        // A program with no display tries these.
        return None;
    } else if is_among(&LEARNING.update_hosts) {
        weight = Weight::UpdateCheck;
    } else if rule.is_for_localhost() && !is_listened_on_outside(rule.allowed_port()) {
        // Without a sandbox it would have found the port closed too. It may only be looking for a free one.
        weight = Weight::Probe;
    }
    Some(Finding { attempt: format!("reach {}", inert::quoted(&rule.to_string())), weight, offer })
}

fn program(name: &str, sandbox: &Sandbox, dirs: &Dirs) -> Option<Finding> {
    if !inert::is_plain(name) || sandbox.decision.code.programs.iter().any(|granted| granted.value == name) {
        return None;
    }
    let (parts, _) = helper_programs::find(name, &Caller::find(dirs, &policy::environment()).ok()?).ok()?;
    let is_system = |path: &Path| sandbox.paths(Exposure::System).any(|system| path.starts_with(system));
    let may_read = |path: &Path| is_system(path) || sandbox.decision.ceilings.check_path(path, false).is_ok();
    let mut offer = Ok(Offer::of(Permission::new("program", name)));
    if !parts.iter().all(|part| may_read(&part.found.path)) {
        offer = Err(ABOVE_CEILINGS.into());
    }
    // The system's is most often as good.
    let has_other = SYSTEM_PATH.iter().any(|folder| Path::new(folder).join(name).exists());
    let weight = if has_other { Weight::Probe } else { Weight::ProbeAtStart };
    Some(Finding { attempt: format!("run the program {}", inert::quoted(name)), weight, offer })
}

/// Fonts are for other programs too. A link in `/opt` often leads to the system's Chromium.
fn is_part_of_browser(path: &str, dirs: &Dirs) -> bool {
    let parts = BROWSER.read.iter().chain(BROWSER.find.values().flatten());
    let mut parts = parts.map(|part| dirs.expand(part).to_string_lossy().into_owned());
    !path.contains("font") && parts.any(|part| path.starts_with(part.trim_end_matches('*')))
}

fn writable_code(attempt: &str) -> Finding {
    let offer = Ok(Offer::of(Permission::new("writable_code", true)));
    Finding { attempt: attempt.into(), weight: Weight::Probe, offer }
}

fn browser() -> Finding {
    let offer = Ok(Offer::of(Permission::new("browser", true)));
    Finding { attempt: "start a browser".into(), weight: Weight::ProbeAtStart, offer }
}

fn system_call(name: &String) -> Option<Finding> {
    if LEARNING.probed_calls.contains(name) {
        return None;
    }
    let offer = if SYSCALLS.on_request.contains(name) {
        Ok(Offer::of(Permission::new("syscalls", name)))
    } else {
        Err("is a call that no server may make in this way".into())
    };
    Some(Finding { attempt: format!("make the system call {}", inert::quoted(name)), weight: Weight::Probe, offer })
}
