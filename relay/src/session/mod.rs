//! One client's conversation with one server, across all of that server's starts.
//!
//! Each request of the client's is in one place at a time: in the queue, with the server, or held for a question. It gets
//! its one answer as it leaves, and it is sent to a server at most once.

mod asking;
mod call_log;
mod changes;
mod from_client;
mod from_server;
mod lifecycle;
mod notes;
mod pages;
mod refusing;
mod replay;
mod screening;
mod slow_calls;
mod stand_in;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use bulkhead_settings::tool_rules::ToolRules;
use serde::{Deserialize, Serialize};

use self::asking::Questions;
use self::call_log::Call;
pub use self::lifecycle::Ending;
use self::notes::Notes;
use self::replay::{OwnRequest, Replay};
use self::screening::Pinning;
use self::stand_in::StandIn;
use crate::framing::{Frame, Framer, Outbox};
use crate::host::Host;
use crate::rpc::Id;

/// A peer is not read while this much waits for the other.
const MAX_UNREAD: usize = 256 << 10;
/// The same for what waits for a server to start, and for the relay's own answers to a client that does not read.
const MAX_WAITING: usize = 4 << 20;

pub struct Terms {
    pub name: String,
    /// Whether the server may sleep while its manifest answers for it.
    pub is_lazy: bool,
    pub idle_stop: Option<Duration>,
    pub may_ask: bool,
    /// What the server cannot do in its sandbox. The model is told that with the first answer of a tool.
    pub caveats: Vec<String>,
    /// Random, and never shown to the server. It is a part of each question's id.
    pub secret: String,
    /// Random too. It sets the ids of the relay's requests to the server apart from the client's.
    pub own_prefix: String,
    pub tools: ToolTerms,
}

impl Terms {
    /// For the user to paste. A space is the only character of a name that a shell would act on.
    fn command(&self, verb: &str) -> String {
        if self.name.contains(' ') {
            format!("bulkhead {verb} '{}'", self.name)
        } else {
            format!("bulkhead {verb} {}", self.name)
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ToolTerms {
    pub rules: ToolRules,
    pub are_pinned: bool,
    /// Whether a question may offer to turn the pins off.
    pub may_unpin: bool,
    pub logs_content: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Asleep,
    /// It has yet to answer the handshake that the relay has replayed.
    Starting,
    Running,
    /// The relay has asked it to end.
    Stopping,
}

pub struct Session<H> {
    pub host: H,
    pub to_client: Outbox,
    pub to_server: Outbox,
    terms: Terms,
    now: Instant,
    client_framer: Framer,
    server_framer: Framer,

    state: State,
    /// What the client has sent, and no server has had yet.
    queue: VecDeque<Frame>,
    queued_bytes: usize,
    /// Whether a server has had a part of the client's current line, and whether that server has ended since.
    is_sending_parts: bool,
    is_dropping_parts: bool,
    /// Whether the client is in the middle of a long line, and whether a rule keeps that from the server.
    is_receiving_parts: bool,
    is_refusing_parts: bool,
    calls: BTreeMap<Id, Call>,
    own_requests: BTreeMap<Id, OwnRequest>,
    /// The server's requests that the client has yet to answer, and those of servers that have ended.
    servers_requests: BTreeSet<Id>,
    abandoned_requests: BTreeSet<Id>,

    life: lifecycle::Life,
    replay: Replay,
    notes: Notes,
    questions: Questions,
    stand_in: StandIn,
    pinning: Pinning,
}

impl<H: Host> Session<H> {
    /// With `starts_at_once`, the server does not wait for a request that needs it.
    pub fn new(host: H, terms: Terms, starts_at_once: bool, now: Instant) -> Self {
        let mut session = Self {
            host,
            to_client: Outbox::default(),
            to_server: Outbox::default(),
            terms,
            now,
            client_framer: Framer::for_client(),
            server_framer: Framer::for_server(),
            state: State::Asleep,
            queue: VecDeque::new(),
            queued_bytes: 0,
            is_sending_parts: false,
            is_dropping_parts: false,
            is_receiving_parts: false,
            is_refusing_parts: false,
            calls: BTreeMap::new(),
            own_requests: BTreeMap::new(),
            servers_requests: BTreeSet::new(),
            abandoned_requests: BTreeSet::new(),
            life: lifecycle::Life::new(starts_at_once, now),
            replay: Replay::default(),
            notes: Notes::default(),
            questions: Questions::default(),
            stand_in: StandIn::default(),
            pinning: Pinning::default(),
        };
        session.set_checked_lines();
        session.advance();
        session
    }

    /// To be called before each of the other inputs, and at [`Self::deadline`].
    pub fn set_time(&mut self, now: Instant) {
        let is_due = self.deadline().is_some_and(|deadline| deadline <= now);
        self.now = now;
        if is_due {
            self.expire_questions();
            self.check_for_stall();
            self.check_slow_calls();
            self.advance();
        }
    }

    /// `None` while nothing will happen by itself.
    pub fn deadline(&self) -> Option<Instant> {
        [self.life_deadline(), self.questions.deadline(), self.slow_call_deadline()].into_iter().flatten().min()
    }

    pub fn receive_from_client(&mut self, bytes: &[u8]) {
        for frame in self.client_framer.push(bytes) {
            if !self.refuses(&frame) {
                self.client_has_sent(frame);
            }
            self.advance();
        }
    }

    pub fn receive_from_server(&mut self, bytes: &[u8]) {
        for frame in self.server_framer.push(bytes) {
            self.server_has_sent(frame);
        }
        self.advance();
    }

    pub fn takes_from_client(&self) -> bool {
        !self.life.client_has_ended
            && self.to_server.ready_bytes() < MAX_UNREAD
            && self.queued_bytes < MAX_WAITING
            && self.to_client.all_bytes() < MAX_WAITING
    }

    pub fn takes_from_server(&self) -> bool {
        self.to_client.ready_bytes() < MAX_UNREAD
    }

    pub fn is_asleep(&self) -> bool {
        self.state == State::Asleep
    }
}
