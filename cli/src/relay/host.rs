//! The relay's side of all that its session needs from the machine. Nearly all of it is asked of the helper.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bulkhead_policy::{Permission, ServerName};
use bulkhead_relay::{
    CallOutcome, CallRecord, Decision, Description, Ending, Host, Manifest, Occasion, Offer, PinPlace, Pins, Refusal,
    Signature, Standing, ToolTerms,
};
use bulkhead_shim::helper::Channel;
use bulkhead_shim::process::Handle;
use bulkhead_stats::Calls;
use bulkhead_supervisor::OWN_FAILURE;
use bulkhead_supervisor::link::{News, contacts};
use bulkhead_supervisor::stderr::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, pidfd_send_signal};
use serde::de::DeserializeOwned;

use super::call_log::{self, CallLog};
use super::last_words::LastWords;
use super::manifests;
use super::orders::Order;
use super::page_pipe::PagePipe;

/// A supervisor gives its server 2 seconds to end, and a host 10 to take the last bytes.
const TIME_TO_END: Duration = Duration::from_secs(15);
/// A server can cause some of these messages.
const MAX_MESSAGES: usize = 20;
/// Further ones are counted together.
const MAX_COUNTED_TOOLS: usize = 500;

/// A supervisor, and the pipes of its server.
pub struct Child {
    pub run_id: String,
    /// Each is `None` once it has been closed.
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub pidfd: OwnedFd,
    pub pages: PagePipe,
    /// The last page that it has asked for, if it may not reach that host. A yes to the host leads on to the page.
    pub page_of_refused_host: Option<String>,
    /// The signal that it is to get if it has not ended by then.
    pub next_signal: Option<(Instant, Signal)>,
    last_words: LastWords,
}

impl Child {
    /// One that has ended already is no error.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }

    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        if !matches!(self.next_signal, Some((_, Signal::KILL))) {
            self.next_signal = Some((Instant::now() + TIME_TO_END, Signal::KILL));
        }
    }
}

pub struct Machine {
    pub child: Option<Child>,
    /// Why the last start has come to nothing, until the session has heard of it.
    pub failed_start: Option<Ending>,
    /// Until the relay has acted on that.
    pub grants_have_changed: bool,
    /// By tool.
    pub calls: BTreeMap<String, Calls>,
    /// From the first call on.
    call_log: Option<CallLog>,
    /// The id of the last run, and the pipe for its contacts. Its calls are logged after it has ended.
    last_run: Option<(String, OwnedFd)>,
    helper: Handle,
    channel: Channel,
    to_call_log: Arc<Channel>,
    news: News,
    /// That of the server that was last started, or else of the one that would be. `None` while that is not known.
    manifest: Option<Manifest>,
    name: ServerName,
    messages: usize,
}

fn is_ready(fd: impl AsFd, flags: PollFlags) -> bool {
    poll(&mut [PollFd::new(&fd, flags)], Some(&Timespec::default())) != Ok(0)
}

fn commands(offers: &[Offer]) -> Vec<String> {
    offers.iter().map(|offer| offer.command.clone()).collect()
}

impl Machine {
    pub fn new(
        helper: Handle,
        channel: Channel,
        to_call_log: Channel,
        news: News,
        manifest: Option<Manifest>,
        name: ServerName,
    ) -> Self {
        Self {
            child: None,
            failed_start: None,
            grants_have_changed: false,
            calls: BTreeMap::new(),
            call_log: None,
            last_run: None,
            helper,
            channel,
            to_call_log: Arc::new(to_call_log),
            news,
            manifest,
            name,
            messages: 0,
        }
    }

    fn ask_for_descriptors<T: DeserializeOwned>(&self, order: &Order) -> Result<(T, Vec<OwnedFd>)> {
        self.channel.ask(order, "the relay's helper has ended\n  connect to the server again")
    }

    fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        Ok(self.ask_for_descriptors(order)?.0)
    }

    /// For what a call can do without. The user is told why it has failed.
    fn ask_or_say<T: DeserializeOwned + Default>(&mut self, order: &Order) -> T {
        self.ask(order).unwrap_or_else(|error| {
            self.say(&format!("{error:#}"));
            T::default()
        })
    }

    fn spawn(&mut self) -> Result<Child> {
        let (run_id, descriptors) = self.ask_for_descriptors::<String>(&Order::Start)?;
        let Ok([stdin, stdout, stderr, pidfd, contacts, pages]) = <[_; 6]>::try_from(descriptors) else {
            bail!("the helper has sent no pipes")
        };
        for pipe in [&stdin, &stdout] {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        let last_words =
            LastWords::copy_from(stderr.into()).context("cannot start a thread\n  raise the limit on tasks")?;
        self.last_run = Some((run_id.clone(), contacts));
        Ok(Child {
            run_id,
            stdin: Some(stdin.into()),
            stdout: Some(stdout.into()),
            pidfd,
            pages: PagePipe::new(pages),
            page_of_refused_host: None,
            next_signal: None,
            last_words,
        })
    }

    fn open_call_log(&self, has_content: bool) -> Result<CallLog> {
        self.ask::<()>(&Order::OpenCallLog)?;
        CallLog::start(self.to_call_log.clone(), &self.name, has_content)
    }

    /// For a child that has ended.
    pub fn reap(&mut self) -> Ending {
        let last_words = self.child.take().map(|child| child.last_words.finish()).unwrap_or_default();
        Ending { status: self.ask(&Order::Reap).unwrap_or(OWN_FAILURE), last_words }
    }

    /// Returns whether the server needs a new sandbox, and what has been taken from the session.
    pub fn reload(&mut self, revoked: Option<Vec<Permission>>) -> (bool, Vec<Permission>) {
        self.grants_have_changed = true;
        self.ask(&Order::Reload { revoked }).unwrap_or((true, Vec::new()))
    }

    pub fn tool_terms(&self) -> Option<ToolTerms> {
        self.ask(&Order::ToolTerms).ok()
    }

    /// A server's supervisor tells it once it has planned.
    fn learn_manifest(&mut self) {
        if self.manifest.is_none() {
            self.manifest = self.ask_or_say(&Order::Manifest);
        }
    }

    pub fn judge_page(&mut self, address: String) -> Option<Refusal> {
        self.ask_or_say(&Order::JudgePage(address))
    }

    pub fn take_page(&self, origin: String) -> Result<String, String> {
        self.ask(&Order::TakePage(origin)).map_err(|error| format!("{error:#}"))
    }

    pub fn helper_has_ended(&self) -> impl AsFd {
        self.helper.as_fd()
    }

    /// Waits for the helper, which a container's first process may not do.
    pub fn finish(self) {
        if let Some(call_log) = self.call_log {
            call_log.finish();
        }
        drop(self.channel);
        if self.helper.ends_within(Some(Duration::from_secs(1))).unwrap_or(false) {
            let _ = self.helper.reap();
        }
    }
}

impl Host for Machine {
    fn start(&mut self) {
        // An install or an update may have changed what runs since the relay has planned.
        self.manifest = None;
        match self.spawn() {
            Ok(child) => self.child = Some(child),
            Err(error) => {
                self.say(&format!("{error:#}"));
                self.failed_start = Some(Ending { status: OWN_FAILURE, last_words: vec![format!("{error:#}")] });
            }
        }
    }

    fn stop(&mut self) {
        if let Some(child) = &mut self.child {
            child.stdin = None;
            child.terminate();
        }
    }

    fn has_news(&mut self) -> bool {
        is_ready(&self.news, PollFlags::IN)
    }

    fn collect(&mut self, occasion: Occasion) -> Vec<Refusal> {
        self.ask_or_say(&Order::Collect(occasion))
    }

    fn leave_open(&mut self, offers: &[Offer], announces: bool) {
        self.ask_or_say(&Order::LeaveOpen { commands: commands(offers), announces })
    }

    fn decide(&mut self, offers: &[Offer], decision: Decision) -> Result<bool, String> {
        self.grants_have_changed = true;
        self.ask(&Order::Decide { commands: commands(offers), decision }).map_err(|error| format!("{error:#}"))
    }

    fn standing(&mut self, offer: &Offer) -> Standing {
        self.ask(&Order::Standing(offer.command.clone())).unwrap_or(Standing::Open)
    }

    fn describe(&mut self) -> Description {
        self.ask_or_say(&Order::Describe)
    }

    fn is_eager(&mut self) -> bool {
        self.ask_or_say(&Order::IsEager)
    }

    fn recall(&mut self, signature: &Signature) -> Option<String> {
        self.manifest.as_ref()?.recall(signature).unwrap_or_else(|why| {
            self.say(&why);
            None
        })
    }

    fn record(&mut self, signature: &Signature, body: Option<&str>) {
        self.learn_manifest();
        let Some(manifest) = &self.manifest else { return };
        let is_new = !manifest.exists();
        if let Err(error) = manifest.record(signature, body) {
            let folder = manifest.folder.display();
            self.say(&format!("cannot write its manifest in {folder}, so it will not sleep: {error}"));
        } else if is_new {
            manifests::remove_oldest_beside(manifest);
        }
    }

    fn edit_pins<T>(&mut self, edit: impl FnOnce(&mut Pins, &PinPlace) -> T) -> Result<T, String> {
        self.learn_manifest();
        let place = &self.manifest.as_ref().ok_or("it is not known which version of it runs")?.pins;
        let (outcome, failure) = Pins::edit(&place.file, |pins| edit(pins, place))?;
        if let Some(failure) = failure {
            self.say(&failure);
        }
        Ok(outcome)
    }

    fn announce_changes(&mut self) {
        self.ask_or_say(&Order::AnnounceChanges)
    }

    fn stop_pinning(&mut self) -> Result<(), String> {
        self.ask(&Order::StopPinning).map_err(|error| format!("{error:#}"))
    }

    fn take_contacts(&mut self) -> Vec<(String, bool)> {
        self.last_run.as_ref().map(|(_, pipe)| contacts::take(pipe)).unwrap_or_default()
    }

    fn log_call(&mut self, record: CallRecord) {
        let tool = call_log::short_name(&record.tool);
        let has_room = self.calls.len() < MAX_COUNTED_TOOLS || self.calls.contains_key(&tool);
        let counts = self.calls.entry(if has_room { tool } else { "(others)".into() }).or_default();
        counts.calls += 1;
        counts.errors += u64::from(![CallOutcome::Ok, CallOutcome::Cancelled].contains(&record.outcome));
        if self.call_log.is_none() {
            match self.open_call_log(record.content.is_some()) {
                Ok(call_log) => self.call_log = Some(call_log),
                Err(error) => self.say(&format!("cannot write the call log: {error:#}")),
            }
        }
        if let Some(call_log) = &mut self.call_log {
            call_log.add(record, self.last_run.as_ref().map_or("", |(run, _)| run));
        }
    }

    /// It never waits for a full stderr, whose lock the thread that copies the server's may hold.
    fn say(&mut self, message: &str) {
        self.messages += 1;
        if self.messages <= MAX_MESSAGES
            && is_ready(io::stderr(), PollFlags::OUT)
            && let Ok(stderr) = io::stderr().as_fd().try_clone_to_owned()
        {
            let lines: Vec<String> = message.lines().map(printable).collect();
            let _ = File::from(stderr).write(format!("bulkhead: {}: {}\n", self.name, lines.join("\n")).as_bytes());
        }
    }
}
