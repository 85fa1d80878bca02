//! Answers for a sleeping server from its manifest, and brings a new one to where the client believes it is.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Call, Session, State};
use crate::framing::{Envelope, Frame, MAX_HELD};
use crate::host::Host;
use crate::manifest::{self, LISTS, SET_LEVEL, Signature};
use crate::rpc::{
    self, ACKNOWLEDGED, DISCOVER, INITIALIZE, INITIALIZED, Id, LISTEN, NO_SUCH_METHOD, Request, SUBSCRIPTION_KEY,
};

/// Of lists and of subscriptions to resources, each.
const MAX_REPLAYED: usize = 256;
const MAX_SETTLING: Duration = Duration::from_secs(2);
/// A server may look at each root on the disk before it takes it.
const TIME_TO_TAKE_ROOTS: Duration = Duration::from_millis(30);
/// What servers from before `server/discover` answer to it.
const UNKNOWN_TO_OLD_SERVERS: [i64; 3] = [NO_SUCH_METHOD, -32602, -32600];

/// All that the client has set up.
#[derive(Default)]
pub(super) struct Replay {
    /// The method and the parameters of the handshake that has succeeded.
    handshake: Option<(String, Value)>,
    pub is_initialized: bool,
    level: Option<Value>,
    /// By the resource's address.
    subscriptions: BTreeMap<String, Value>,
    lists: BTreeMap<Signature, ServedList>,
    pub listens: BTreeMap<Id, Listen>,
    pub settling: Option<Settling>,
    /// The lists that a late start has replaced in the manifest.
    replaced: Vec<Signature>,
}

/// A server asks for the client's roots after its handshake, and does not hold calls back until it has them. With no relay
/// it has them long before the first call. So that call waits here, between these two times.
pub(super) struct Settling {
    at_least: Instant,
    at_most: Instant,
}

/// A list as the client has it.
struct ServedList {
    params: Value,
    digest: String,
}

pub(super) struct Listen {
    request: Request,
    is_acknowledged: bool,
}

/// A request that the relay has sent to the server, and whose answer the client does not get.
pub(super) enum OwnRequest {
    Handshake,
    List(Signature),
    /// A ping, whose answer shows that the server has read what came before.
    Barrier,
    BarrierAfterReply,
    Ignored,
}

impl Replay {
    /// The parameters of the session's `initialize`.
    pub fn initialize(&self) -> Option<&Value> {
        self.handshake.as_ref().filter(|(method, _)| method == INITIALIZE).map(|(_, params)| params)
    }

    pub fn has_initialize(&self) -> bool {
        self.initialize().is_some()
    }

    pub fn add_listen(&mut self, request: Request, is_acknowledged: bool) {
        self.listens.insert(request.id.clone(), Listen { request, is_acknowledged });
    }

    pub fn set_handshake(&mut self, request: &Request) {
        if !self.has_initialize() {
            self.handshake = Some((request.method.clone(), request.params()));
        }
    }

    fn signature(&self, request: &Request) -> Option<Signature> {
        Signature::of(&request.method, &request.params(), self.initialize())
    }

    fn handshake_signature(&self) -> Option<Signature> {
        self.handshake.as_ref().and_then(|(method, params)| Signature::of(method, params, None))
    }

    /// Notes what an answer to the client has set up.
    pub fn note(&mut self, request: &Request, answer: &[u8], has_failed: bool) {
        match request.method.as_str() {
            method if LISTS.contains(&method) => {
                if let Some(signature) = self.signature(request)
                    && !has_failed
                    && self.lists.len() < MAX_REPLAYED
                {
                    self.lists.insert(signature, ServedList { params: request.params(), digest: list_digest(answer) });
                }
            }
            _ if has_failed => {}
            INITIALIZE | DISCOVER => self.set_handshake(request),
            SET_LEVEL => self.level = Some(request.params()),
            "resources/subscribe" if self.subscriptions.len() < MAX_REPLAYED => {
                self.subscriptions.insert(request.params()["uri"].to_string(), request.params());
            }
            "resources/unsubscribe" => {
                self.subscriptions.remove(&request.params()["uri"].to_string());
            }
            _ => {}
        }
    }

    /// Whether the client waits to hear of changes that only a running server can tell.
    pub fn watches_resources(&self) -> bool {
        !self.subscriptions.is_empty() || self.listens.values().any(|listen| self.signature(&listen.request).is_none())
    }
}

fn list_digest(answer: &[u8]) -> String {
    let mut result = rpc::parse(answer)["result"].take();
    if let Some(fields) = result.as_object_mut() {
        fields.retain(|key, _| !["_meta", "ttlMs", "nextCursor"].contains(&key.as_str()));
    }
    manifest::digest(result)
}

/// An error is kept only if it says that the server has no such method.
fn body_to_keep(method: &str, answer: &[u8], has_failed: bool) -> Option<String> {
    if answer.len() > MAX_HELD {
        return None;
    }
    if has_failed {
        let code = rpc::parse(answer)["error"]["code"].as_i64()?;
        let is_lasting =
            if method == DISCOVER { UNKNOWN_TO_OLD_SERVERS.contains(&code) } else { code == NO_SUCH_METHOD };
        if !is_lasting || method == INITIALIZE {
            return None;
        }
    }
    rpc::body(answer)
}

impl<H: Host> Session<H> {
    /// Returns whether it has answered.
    pub(super) fn manifest_answers(&mut self, request: &Request) -> bool {
        if request.method == "ping" && !request.is_stateless() {
            self.to_client.push(rpc::result(&request.id, json!({})));
            return true;
        }
        let signature = if self.terms.is_lazy { self.replay.signature(request) } else { None };
        let Some(body) = signature.and_then(|signature| self.host.recall(&signature)) else { return false };
        if request.method == LISTEN {
            self.acknowledge(request, rpc::parse(body.as_bytes())["result"]["notifications"].take());
            return true;
        }
        let Some(answer) = rpc::with_id(&request.id, &body) else { return false };
        let has_failed = !rpc::parse(&answer)["error"].is_null();
        self.life.has_served |= !has_failed;
        self.replay.note(request, &answer, has_failed);
        let envelope = Envelope { id: Some(request.id.clone()), has_definitions: true, ..Envelope::default() };
        let screened = self.screened(&answer, &[envelope]);
        self.to_client.push(screened.unwrap_or(answer));
        true
    }

    pub(super) fn acknowledge(&mut self, listen: &Request, notifications: Value) {
        let params = json!({ "_meta": { SUBSCRIPTION_KEY: listen.id.value() }, "notifications": notifications });
        self.to_client.push(rpc::notification(ACKNOWLEDGED, params));
        self.replay.add_listen(listen.clone(), true);
    }

    /// For the server's acknowledgement of a subscription. It is recorded too.
    pub(super) fn is_acknowledged_already(&mut self, line: &[u8]) -> bool {
        let params = rpc::parse(line)["params"].take();
        let listen = Id::of(&params["_meta"][SUBSCRIPTION_KEY]).and_then(|id| self.replay.listens.get_mut(&id));
        let Some(listen) = listen else { return false };
        let (was_acknowledged, request) =
            (std::mem::replace(&mut listen.is_acknowledged, true), listen.request.clone());
        if let Some(signature) = self.replay.signature(&request)
            && self.terms.is_lazy
            && !was_acknowledged
        {
            let body = json!({ "result": { "notifications": params["notifications"] } });
            self.host.record(&signature, Some(&body.to_string()));
        }
        was_acknowledged
    }

    /// For the server's answer to one of the client's requests.
    pub(super) fn learn_from_answer(&mut self, call: &Call, answer: &[u8], has_failed: bool) {
        if call.is_recorded
            && self.terms.is_lazy
            && let Some(signature) = self.signature_when_asked(&call.request)
        {
            self.host.record(&signature, body_to_keep(&call.request.method, answer, has_failed).as_deref());
        }
        self.life.has_served |= !has_failed;
        self.life.has_been_ready |= !has_failed;
        self.replay.note(&call.request, answer, has_failed);
    }

    /// A client that has waited too long for `server/discover` may have gone on to `initialize` meanwhile.
    fn signature_when_asked(&self, request: &Request) -> Option<Signature> {
        if request.method == DISCOVER {
            Signature::of(DISCOVER, &request.params(), None)
        } else {
            self.replay.signature(request)
        }
    }

    fn ask_server(&mut self, method: &str, params: &Value, purpose: OwnRequest) {
        self.life.requests_made += 1;
        let id = Id::text(&format!("{}{}", self.terms.own_prefix, self.life.requests_made));
        self.to_server.push(rpc::request(&id, method, params));
        self.own_requests.insert(id, purpose);
    }

    /// For a server that has just been started.
    pub(super) fn replay_handshake(&mut self) {
        // The first request fixes the era for some servers.
        let falls_back = self.queue.front().into_iter().flat_map(Frame::requests).any(|it| it.method == INITIALIZE);
        if falls_back && !self.replay.has_initialize() {
            self.replay = Replay::default();
        }
        match self.replay.handshake.clone() {
            Some((method, params)) => self.ask_server(&method, &params, OwnRequest::Handshake),
            None => self.replay_rest(),
        }
    }

    /// The client's requests do not wait for these answers.
    fn replay_rest(&mut self) {
        self.state = State::Running;
        if self.replay.is_initialized {
            self.to_server.push(rpc::notification(INITIALIZED, Value::Null));
            if self.replay.initialize().is_some_and(|first| first["capabilities"]["roots"].is_object()) {
                self.replay.settling = Some(Settling { at_least: self.now, at_most: self.now + MAX_SETTLING });
                self.ask_server("ping", &Value::Null, OwnRequest::Barrier);
            }
        }
        if let Some(level) = self.replay.level.clone() {
            self.ask_server(SET_LEVEL, &level, OwnRequest::Ignored);
        }
        for params in self.replay.subscriptions.clone().into_values() {
            self.ask_server("resources/subscribe", &params, OwnRequest::Ignored);
        }
        for Listen { request, .. } in self.replay.listens.values() {
            self.to_server.push(rpc::request(&request.id, LISTEN, &request.params()));
        }
        let lists: Vec<_> = self.replay.lists.iter().map(|(key, list)| (key.clone(), list.params.clone())).collect();
        for (signature, params) in lists {
            self.ask_server(&signature.method.clone(), &params, OwnRequest::List(signature));
        }
    }

    /// For when the client has answered a request of the server's.
    pub(super) fn let_reply_settle(&mut self) {
        if self.replay.settling.is_some() {
            self.ask_server("ping", &Value::Null, OwnRequest::BarrierAfterReply);
        }
    }

    /// When the client's requests may go to a new server, if not yet.
    pub(super) fn settles_at(&self) -> Option<Instant> {
        let settling = self.replay.settling.as_ref()?;
        let is_pinged =
            self.own_requests.values().any(|own| matches!(own, OwnRequest::Barrier | OwnRequest::BarrierAfterReply));
        let at = if is_pinged || !self.servers_requests.is_empty() { settling.at_most } else { settling.at_least };
        Some(at.min(settling.at_most)).filter(|at| *at > self.now)
    }

    /// `answer` is empty if it was too large to hold.
    pub(super) fn own_request_is_answered(&mut self, own: OwnRequest, answer: &[u8], has_failed: bool) {
        let signature = match &own {
            OwnRequest::Handshake => self.replay.handshake_signature(),
            OwnRequest::List(signature) => Some(signature.clone()),
            _ => None,
        };
        if let Some(signature) = signature
            && self.terms.is_lazy
        {
            self.host.record(&signature, body_to_keep(&signature.method, answer, has_failed).as_deref());
        }
        match own {
            OwnRequest::Handshake if self.state != State::Starting => {}
            OwnRequest::Handshake if has_failed => self.handshake_has_failed(answer),
            OwnRequest::Handshake => {
                (self.life.has_been_ready, self.life.awaits_sign_in) = (true, false);
                self.stand_in.end();
                self.collect_at_start();
                self.replay_rest();
            }
            OwnRequest::List(signature) => self.compare_list(&signature, answer, has_failed),
            OwnRequest::BarrierAfterReply => {
                if let Some(settling) = &mut self.replay.settling {
                    settling.at_least = self.now + TIME_TO_TAKE_ROOTS;
                }
            }
            OwnRequest::Barrier | OwnRequest::Ignored => {}
        }
    }

    /// A server that adds tools some time after its start was then asked too early. The next session records them anew.
    pub(super) fn list_has_changed(&mut self) {
        for signature in std::mem::take(&mut self.replay.replaced) {
            self.host.record(&signature, None);
        }
    }

    fn compare_list(&mut self, signature: &Signature, answer: &[u8], has_failed: bool) {
        let has_no_such_list = has_failed && rpc::parse(answer)["error"]["code"] == NO_SUCH_METHOD;
        let Some(served) = self.replay.lists.get_mut(signature) else { return };
        let digest = list_digest(answer);
        if std::mem::replace(&mut served.digest, digest.clone()) == digest || has_no_such_list {
            return;
        }
        self.replay.replaced.push(signature.clone());
        self.announce_list(signature.method.split('/').next().unwrap_or_default());
    }

    /// Tells the client that its list of `tools`, `prompts` or `resources` is out of date.
    pub(super) fn announce_list(&mut self, kind: &str) {
        let method = format!("notifications/{kind}/list_changed");
        if self.replay.has_initialize() {
            self.to_client.push(rpc::notification(&method, Value::Null));
        }
        for Listen { request, .. } in self.replay.listens.values() {
            if request.params()["notifications"][format!("{kind}ListChanged")] == true {
                let params = json!({ "_meta": { SUBSCRIPTION_KEY: request.id.value() } });
                self.to_client.push(rpc::notification(&method, params));
            }
        }
    }
}
