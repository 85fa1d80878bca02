//! Moves bytes between the client, the session and the server. While nothing happens, it does not wake.

use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bulkhead_relay::{Offer, Outbox, Session};
use bulkhead_supervisor::Client;
use nix::sys::signalfd::SignalFd;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::Signal;
use rustix::stdio::{stdin, stdout};

use super::control::{self, Command, ControlSocket, Reloaded, Status};
use super::host::Machine;

const CHUNK: usize = 64 << 10;
/// After its end a server's pipe holds at most this many chunks, unless a child of its goes on writing.
const CHUNKS_IN_A_PIPE: usize = 17;
/// A server that has closed its stdin or stdout can answer nothing, and is ended after this.
const TIME_WITHOUT_STREAM: Duration = Duration::from_secs(2);
/// How long the last answers wait for a client that has asked the relay to end.
const TIME_FOR_LAST_ANSWERS: Duration = Duration::from_secs(1);
const TERMINATED: u8 = 128 + 15;

#[derive(Clone, Copy, PartialEq)]
enum Wake {
    FromClient,
    PageWanted,
    FromServer,
    ToClient,
    ToServer,
    ServerEnded,
    Signal,
    ClientDied,
    HelperEnded,
    Command,
}

pub struct Pump {
    session: Session<Machine>,
    signals: SignalFd,
    /// Until it has died.
    client: Option<Client>,
    control: ControlSocket,
    /// The `stop` commands that wait for this process to end.
    stoppers: Vec<UnixStream>,
    is_quitting: bool,
    stdout_flags: OFlags,
    buffer: Vec<u8>,
}

/// Replaces the content of `buffer`, and touches no more of its memory than that takes.
fn read(source: impl AsFd, buffer: &mut Vec<u8>) -> Result<usize, Errno> {
    buffer.clear();
    rustix::io::read(source, spare_capacity(buffer))
}

/// Writes as much as `peer` takes now. Returns whether it can take any more later.
fn flush(outbox: &mut Outbox, mut write: impl FnMut(&[u8]) -> std::io::Result<usize>) -> bool {
    while let Some(bytes) = outbox.front() {
        match write(bytes) {
            Ok(count) => outbox.consume(count),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
            Err(_) => {
                outbox.discard();
                return false;
            }
        }
    }
    true
}

impl Pump {
    pub fn new(session: Session<Machine>, signals: SignalFd, client: Client, control: ControlSocket) -> Result<Self> {
        // A client that does not read must not keep the relay from its signals, or from the other direction.
        let stdout_flags = fcntl_getfl(stdout())?;
        fcntl_setfl(stdout(), stdout_flags | OFlags::NONBLOCK)?;
        let (client, buffer) = (Some(client), Vec::with_capacity(CHUNK));
        Ok(Self { session, signals, client, control, stoppers: Vec::new(), is_quitting: false, stdout_flags, buffer })
    }

    pub fn run(mut self) -> Result<u8> {
        let outcome = self.serve();
        let _ = fcntl_setfl(stdout(), self.stdout_flags);
        drop(self.control);
        self.session.host.finish();
        outcome
    }

    fn serve(&mut self) -> Result<u8> {
        let mut give_up_at = None;
        loop {
            while let Some(ending) = self.session.host.failed_start.take() {
                self.session.server_has_ended(&ending);
            }
            self.write_to_both();
            if let Some(status) = self.session.exit_status() {
                let is_out_of_time = self.is_quitting
                    && *give_up_at.get_or_insert(Instant::now() + TIME_FOR_LAST_ANSWERS) <= Instant::now();
                if self.session.to_client.front().is_none() || is_out_of_time {
                    return Ok(status);
                }
            }
            let events = self.wait(give_up_at)?;
            self.session.set_time(Instant::now());
            for event in events {
                self.handle(event)?;
            }
            self.offer_page_of_allowed_host();
            self.send_due_signal();
        }
    }

    fn write_to_both(&mut self) {
        let session = &mut self.session;
        let has_no_more = session.has_no_more_for_server();
        if let Some(child) = &mut session.host.child {
            let is_open =
                child.stdin.as_ref().is_some_and(|mut pipe| flush(&mut session.to_server, |it| pipe.write(it)));
            if !is_open && child.stdin.is_some() {
                child.next_signal.get_or_insert((Instant::now() + TIME_WITHOUT_STREAM, Signal::TERM));
            }
            if !is_open || has_no_more && session.to_server.front().is_none() {
                child.stdin = None;
                session.to_server.discard();
            }
        }
        if !flush(&mut session.to_client, |bytes| Ok(rustix::io::write(stdout(), bytes)?)) {
            self.terminate();
        }
    }

    fn wait(&self, give_up_at: Option<Instant>) -> Result<Vec<Wake>> {
        let (session, child) = (&self.session, self.session.host.child.as_ref());
        let helper = session.host.helper_has_ended();
        // In the order in which they are handled: what a server has said comes before its end.
        let mut sources: Vec<(Wake, BorrowedFd, PollFlags)> = Vec::with_capacity(10);
        if session.takes_from_client() && session.exit_status().is_none() {
            sources.push((Wake::FromClient, stdin(), PollFlags::IN));
        }
        if session.to_client.front().is_some() {
            sources.push((Wake::ToClient, stdout(), PollFlags::OUT));
        }
        if let Some(child) = child {
            sources.extend(child.pages.fd().map(|pipe| (Wake::PageWanted, pipe, PollFlags::IN)));
            if let (Some(pipe), true) = (&child.stdout, session.takes_from_server()) {
                sources.push((Wake::FromServer, pipe.as_fd(), PollFlags::IN));
            }
            if let (Some(pipe), Some(_)) = (&child.stdin, session.to_server.front()) {
                sources.push((Wake::ToServer, pipe.as_fd(), PollFlags::OUT));
            }
            sources.push((Wake::ServerEnded, child.pidfd.as_fd(), PollFlags::IN));
        }
        sources
            .extend(self.client.iter().filter_map(|client| Some((Wake::ClientDied, client.death()?, PollFlags::IN))));
        sources.push((Wake::Signal, self.signals.as_fd(), PollFlags::IN));
        sources.push((Wake::HelperEnded, helper.as_fd(), PollFlags::IN));
        sources.push((Wake::Command, self.control.as_fd(), PollFlags::IN));

        let deadlines = [session.deadline(), give_up_at, child.and_then(|child| Some(child.next_signal?.0))];
        let timeout = deadlines.into_iter().flatten().min().map(|at| at.saturating_duration_since(Instant::now()));
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        let mut polled: Vec<PollFd> = sources.iter().map(|(_, fd, flags)| PollFd::new(fd, *flags)).collect();
        retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        Ok(sources.iter().zip(&polled).filter(|(_, fd)| !fd.revents().is_empty()).map(|(source, _)| source.0).collect())
    }

    fn handle(&mut self, event: Wake) -> Result<()> {
        match event {
            Wake::FromClient => match read(stdin(), &mut self.buffer) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(0) | Err(_) => self.session.client_has_ended(),
                Ok(_) => self.session.receive_from_client(&self.buffer),
            },
            Wake::PageWanted => self.read_pages(),
            Wake::FromServer => {
                self.read_from_server();
            }
            Wake::ToClient | Wake::ToServer => {}
            Wake::ServerEnded => {
                for _ in 0..CHUNKS_IN_A_PIPE {
                    if !self.read_from_server() {
                        break;
                    }
                }
                let ending = self.session.host.reap();
                self.session.server_has_ended(&ending);
            }
            Wake::Signal => self.forward_signal()?,
            Wake::ClientDied => {
                self.client = None;
                self.terminate();
            }
            Wake::HelperEnded => bail!("the relay's helper has ended\n  connect to the server again"),
            Wake::Command => self.obey(),
        }
        Ok(())
    }

    fn read_pages(&mut self) {
        let Some(child) = &mut self.session.host.child else { return };
        for address in child.pages.read() {
            let Some(refusal) = self.session.host.judge_page(address.clone()) else { continue };
            if let (Ok(Offer { is_page: false, .. }), Some(child)) = (&refusal.offer, &mut self.session.host.child) {
                child.page_of_refused_host = Some(address);
            }
            self.session.server_wants_page(&refusal);
        }
    }

    fn offer_page_of_allowed_host(&mut self) {
        let host = &mut self.session.host;
        // One that is being ended asks again at its next start.
        let child = host.child.as_ref().filter(|child| child.stdin.is_some());
        let address = child.and_then(|child| child.page_of_refused_host.clone());
        if std::mem::take(&mut host.grants_have_changed)
            && let Some(refusal) = address.and_then(|address| host.judge_page(address))
            && refusal.offer.as_ref().is_ok_and(|offer| offer.is_page)
            && let Some(child) = &mut host.child
        {
            child.page_of_refused_host = None;
            self.session.server_wants_page(&refusal);
        }
    }

    /// Returns whether there was anything.
    fn read_from_server(&mut self) -> bool {
        let Some(child) = &mut self.session.host.child else { return false };
        match child.stdout.as_ref().map(|pipe| read(pipe, &mut self.buffer)) {
            Some(Ok(1..)) => {
                self.session.receive_from_server(&self.buffer);
                return true;
            }
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            _ => {
                child.stdout = None;
                child.next_signal.get_or_insert((Instant::now() + TIME_WITHOUT_STREAM, Signal::TERM));
            }
        }
        false
    }

    fn send_due_signal(&mut self) {
        let Some(child) = &mut self.session.host.child else { return };
        match child.next_signal.take_if(|(at, _)| *at <= Instant::now()) {
            Some((_, Signal::TERM)) => child.terminate(),
            Some((_, signal)) => child.signal(signal),
            None => {}
        }
    }

    fn forward_signal(&mut self) -> Result<()> {
        let Some(info) = self.signals.read_signal()? else { return Ok(()) };
        let Some(signal) = Signal::from_named_raw(info.ssi_signo.cast_signed()) else { return Ok(()) };
        if signal == Signal::TERM {
            self.terminate();
            return Ok(());
        }
        if let Some(child) = &self.session.host.child {
            child.signal(signal);
        }
        if [Signal::HUP, Signal::INT, Signal::QUIT].contains(&signal) {
            self.is_quitting = true;
            self.session.quit(128 + u8::try_from(info.ssi_signo)?);
        }
        Ok(())
    }

    fn terminate(&mut self) {
        self.is_quitting = true;
        self.session.quit(TERMINATED);
        if let Some(child) = &mut self.session.host.child {
            child.terminate();
        }
    }

    /// A command that has gone before its answer loses nothing by that.
    fn obey(&mut self) {
        let Some((peer, command)) = self.control.accept() else { return };
        match command {
            Command::Status => {
                let run_id = self.session.host.child.as_ref().map(|child| child.run_id.clone());
                let (grantee, began_sandboxed) = (self.control.grantee.clone(), self.control.began_sandboxed);
                let calls = self.session.host.calls.clone();
                let _ = control::write(&peer, &Status { grantee, run_id, began_sandboxed, calls });
            }
            Command::Reload { name, .. } if name != self.control.grantee.name => {}
            Command::Reload { revoked, .. } => {
                let is_revoked = revoked.is_some();
                let (needs_new_sandbox, taken_from_session) = self.session.host.reload(revoked);
                if let Some(terms) = self.session.host.tool_terms() {
                    self.session.set_tool_terms(terms);
                }
                let restarts = self.session.approvals_have_changed(needs_new_sandbox, is_revoked);
                let _ = control::write(&peer, &Reloaded { restarts, taken_from_session });
            }
            Command::TakePage(origin) => {
                let address = self.session.host.take_page(origin);
                if address.is_ok() {
                    self.session.page_was_opened_from_terminal();
                }
                let _ = control::write(&peer, &address);
            }
            Command::Stop => {
                self.terminate();
                let _ = control::write(&peer, &());
                self.stoppers.push(peer);
            }
        }
    }
}
