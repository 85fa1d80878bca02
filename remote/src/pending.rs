//! The requests that wait for the host's answer, and how long each may wait.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rmcp::model::{ClientRequest, RequestId};
use tokio::time::Instant;

/// For what any host answers at once. Clients give a start 30 seconds or more, and should hear why it has failed.
const SHORT: Duration = Duration::from_secs(20);

pub struct Pending {
    timeout: Duration,
    requests: HashMap<RequestId, Request>,
    /// The host's requests that the client has yet to answer. The user may take any time over one.
    pub questions: HashSet<RequestId>,
}

pub struct Request {
    pub sent: ClientRequest,
    /// Whether the bridge has made it, so that the client is not to see its answer.
    pub is_own: bool,
    since: Instant,
}

impl Pending {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, requests: HashMap::new(), questions: HashSet::new() }
    }

    pub fn add(&mut self, id: RequestId, sent: ClientRequest, is_own: bool) {
        self.requests.insert(id, Request { sent, is_own, since: Instant::now() });
    }

    pub fn take(&mut self, id: &RequestId) -> Option<Request> {
        let request = self.requests.remove(id);
        // A client may drop the question of a call that has ended.
        if self.requests.values().all(|other| self.limit(other.sent.method()).is_none()) {
            self.questions.clear();
        }
        request
    }

    pub fn take_all(&mut self) -> HashMap<RequestId, Request> {
        self.questions.clear();
        std::mem::take(&mut self.requests)
    }

    /// Whether there is one that will come to an end by itself.
    pub fn has_work(&self) -> bool {
        self.questions.is_empty() && self.next_to_expire().is_some()
    }

    pub fn is_own(&self, id: &RequestId) -> bool {
        self.requests.get(id).is_some_and(|request| request.is_own)
    }

    pub fn has(&self, method: &str) -> bool {
        self.requests.values().any(|request| request.sent.method() == method)
    }

    /// For a sign that the host, or the user, is at work.
    pub fn restart_clocks(&mut self) {
        let now = Instant::now();
        for request in self.requests.values_mut() {
            request.since = now;
        }
    }

    /// Its id, its limit, and when that is reached.
    pub fn next_to_expire(&self) -> Option<(RequestId, Duration, Instant)> {
        if !self.questions.is_empty() {
            return None;
        }
        let limited = self.requests.iter().filter_map(|(id, request)| {
            let limit = self.limit(request.sent.method())?;
            Some((id.clone(), limit, request.since + limit))
        });
        limited.min_by_key(|(.., deadline)| *deadline)
    }

    fn limit(&self, method: &str) -> Option<Duration> {
        match method {
            "subscriptions/listen" | "tasks/result" => None,
            "initialize" | "server/discover" | "ping" => Some(self.timeout.min(SHORT.max(self.timeout / 15))),
            _ => Some(self.timeout),
        }
    }
}
