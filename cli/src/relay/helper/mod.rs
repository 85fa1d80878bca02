//! The relay's helper. It never sees a message of the client's or the server's, apart from strings that may be paths
//! or pages, and the lines of the call log.

mod notification;
mod offers;
mod pages;
mod supervisor;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bulkhead_policy::{Grantee, Permission, Start};
use bulkhead_profiles::{Dirs, Finding, MissingPermission, Offer, Page, Plan, Request};
use bulkhead_relay::{Decision, Description, Occasion, Refusal, Standing, Weight};
use bulkhead_settings::inert;
use bulkhead_shim::helper::Channel;
use bulkhead_supervisor::link::{Greeting, News};
use bulkhead_supervisor::{OWN_FAILURE, audit, create_private};
use serde_json::{Value, json};

use self::offers::Offers;
use self::pages::Pages;
use self::supervisor::Supervisor;
use super::orders::Order;
use super::{call_log, control, pins};
use crate::approvals::words;
use crate::browser;

/// For how long a failed call has the starts of its server observed.
const OBSERVED_AFTER_FAILURE: Duration = Duration::from_secs(7 * 24 * 3600);

struct Helper<'a> {
    /// Its `for_session` grows with the user's answers.
    request: Request,
    grantee: &'a Grantee,
    /// Made when it is needed, and dropped when it may be out of date.
    plan: Option<Plan>,
    /// The last one that was started.
    supervisor: Option<Supervisor>,
    offers: Offers<'a>,
    pages: Pages<'a>,
    news: News,
    /// Until a thread reads it.
    for_call_log: Option<Arc<Channel>>,
    dirs: &'a Dirs,
}

/// Returns when the relay has gone.
pub fn serve(
    channel: &Channel,
    for_call_log: Channel,
    request: Request,
    grantee: &Grantee,
    news: News,
    dirs: &Dirs,
) -> u8 {
    let (offers, pages) = (Offers::new(grantee, dirs), Pages::new(grantee, dirs));
    let for_call_log = Some(Arc::new(for_call_log));
    let mut helper = Helper { request, grantee, plan: None, supervisor: None, offers, pages, news, for_call_log, dirs };
    let outcome = helper.serve(channel);
    helper.pages.close_all();
    if let Some(supervisor) = &helper.supervisor {
        supervisor.terminate();
    }
    if outcome.is_ok() { 0 } else { OWN_FAILURE }
}

impl Helper<'_> {
    fn serve(&mut self, channel: &Channel) -> Result<()> {
        // The client must see the end of stdout when the relay ends.
        let null = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        channel.obey_all(|order, descriptors| self.obey(order, descriptors))
    }

    fn obey(&mut self, order: Order, descriptors: &mut Vec<OwnedFd>) -> Result<Value> {
        Ok(match order {
            Order::Start => json!(self.start(descriptors)?),
            Order::Reap => {
                control::sweep(self.dirs);
                self.pages.close_all();
                json!(self.supervisor.as_mut().context("no server has been started")?.reap()?)
            }
            Order::Manifest => json!(self.supervisor.as_mut().and_then(Supervisor::manifest)),
            Order::Collect(occasion) => json!(self.collect(&occasion)?),
            Order::LeaveOpen { commands, announces } => json!(self.offers.leave_open(&commands, announces)?),
            Order::Decide { commands, decision } => json!(self.decide(&commands, decision)?),
            Order::Standing(command) => json!(match pages::page_of(self.offers.offer(&command)?) {
                Some(name) => self.pages.standing(name),
                None => self.offers.standing(&command, &self.request.for_session)?,
            }),
            Order::JudgePage(address) => json!(self.judge_page(&address)?),
            Order::TakePage(name) => {
                let address = self.pages.prepare(&name, self.supervisor.as_mut())?;
                self.pages.has_been_opened(&name);
                json!(address)
            }
            Order::OpenCallLog => {
                if let Some(channel) = &self.for_call_log {
                    call_log::start_writer(channel.clone(), &self.grantee.name, self.dirs)?;
                }
                self.for_call_log = None;
                Value::Null
            }
            Order::Describe => json!(self.describe()),
            Order::IsEager => json!(self.plan()?.relay.start == Start::Eager),
            Order::ToolTerms => json!(pins::terms(self.plan()?)),
            Order::AnnounceChanges => json!(self.offers.announce_changes()),
            Order::StopPinning => json!(self.stop_pinning()?),
            Order::Reload { revoked } => json!(self.reload_after_command(revoked)),
        })
    }

    /// Its time says when a call last failed while the server's files were not observed.
    fn failure_marker(&self) -> PathBuf {
        self.dirs.state.join("failed-unobserved").join(format!("{}-{}", self.grantee.name, self.grantee.identity))
    }

    fn start(&mut self, descriptors: &mut Vec<OwnedFd>) -> Result<String> {
        // The relay never got the pipes of one that is still there.
        if let Some(earlier) = &mut self.supervisor {
            earlier.end()?;
        }
        let failed = self.failure_marker().metadata().and_then(|marker| marker.modified()).ok();
        let (pages_pipe, pages) = self.pages.make_pipe().context("cannot make a pipe in Bulkhead's state folder")?;
        let greeting = Greeting {
            pages_pipe,
            run_id: audit::new_run_id(),
            for_session: self.request.for_session.clone(),
            has_failed_unobserved: failed
                .and_then(|time| time.elapsed().ok())
                .is_some_and(|age| age < OBSERVED_AFTER_FAILURE),
        };
        self.news.clear();
        self.plan = None;
        self.supervisor = Some(Supervisor::start(&greeting, &self.news, descriptors)?);
        descriptors.push(pages);
        Ok(greeting.run_id)
    }

    fn plan(&mut self) -> Result<&Plan> {
        let plan = match self.plan.take() {
            Some(plan) => plan,
            None => bulkhead_profiles::plan(&self.request, self.dirs)?,
        };
        Ok(self.plan.insert(plan))
    }

    fn collect(&mut self, occasion: &Occasion) -> Result<Vec<Refusal>> {
        let Some(supervisor) = &mut self.supervisor else { return Ok(Vec::new()) };
        let lacks: Vec<MissingPermission> = supervisor.collect(occasion.has_failed);
        let (started, could_observe_more): (Instant, _) = (supervisor.started, supervisor.could_observe_more);
        let mut refusals = Vec::new();
        if !lacks.is_empty() {
            self.plan()?;
            if let Some(sandbox) = self.plan.as_ref().and_then(Plan::sandbox) {
                refusals = self.offers.judge(&lacks, sandbox, occasion, started.elapsed())?;
            }
        }
        if occasion.has_failed && refusals.is_empty() && could_observe_more {
            let marker = self.failure_marker();
            create_private(marker.parent().context("a marker has no folder")?)?;
            std::fs::write(&marker, "\n").with_context(|| format!("cannot write {}", marker.display()))?;
        }
        Ok(refusals)
    }

    fn decide(&mut self, commands: &[String], decision: Decision) -> Result<bool> {
        ensure!(self.plan()?.relay.may_ask, "the policy says `ask = false`");
        let (mut names, mut grants) = (Vec::new(), Vec::new());
        for command in commands {
            match pages::page_of(self.offers.offer(command)?) {
                Some(name) => names.push(name.to_owned()),
                None => grants.push(command.clone()),
            }
        }
        for name in &names {
            if decision == Decision::Deny {
                self.pages.deny(name);
            } else {
                browser::open(&self.pages.prepare(name, self.supervisor.as_mut())?, self.grantee.is_trusted())?;
                self.pages.has_been_opened(name);
            }
        }
        if grants.is_empty() {
            return Ok(false);
        }
        let for_session = self.offers.decide(&grants, decision)?;
        self.request.for_session.extend(for_session);
        Ok(self.reload())
    }

    fn stop_pinning(&mut self) -> Result<()> {
        ensure!(self.plan()?.relay.may_ask, "the policy says `ask = false`");
        let offer = self.offers.remember(Offer::of(Permission::new("pin_tools", false)));
        self.plan = None;
        self.offers.decide(&[offer.command], Decision::Always).map(drop)
    }

    fn judge_page(&mut self, address: &str) -> Result<Refusal> {
        let sandbox = self.plan()?.sandbox().context("the server has no sandbox")?;
        let (Finding { attempt, mut offer, .. }, page) = Page::judge(address, sandbox);
        let mut weight = Weight::Refusal;
        match page {
            Some(page) if self.pages.standing(&page.name) == Standing::Denied => {
                (weight, offer) = (Weight::Probe, Err("is what the user has denied it".into()));
            }
            Some(page) => self.pages.add(page),
            None => {}
        }
        let offer = offer.map(|offer| self.offers.remember(offer));
        Ok(Refusal { attempt, weight, is_asked_for: true, offer })
    }

    /// Returns whether the server needs a new sandbox.
    fn reload(&mut self) -> bool {
        self.plan = None;
        self.supervisor.as_mut().is_some_and(|supervisor| supervisor.reload(&self.request.for_session))
    }

    fn reload_after_command(&mut self, revoked: Option<Vec<Permission>>) -> (bool, Vec<Permission>) {
        let mut taken = Vec::new();
        if let Some(revoked) = revoked {
            taken.extend(self.request.for_session.extract_if(.., |permission| permission.is_revoked_by(&revoked)));
        }
        (self.reload(), taken)
    }

    fn describe(&mut self) -> Description {
        let server =
            format!("{} ({})", inert::quoted(&self.grantee.name.to_string()), inert::quoted(&self.grantee.command));
        let reach = match self.plan().map(Plan::sandbox) {
            Ok(Some(sandbox)) => words::reach(sandbox),
            _ => vec!["do what `bulkhead explain` shows".into()],
        };
        Description { server, reach }
    }
}
