//! A session between a scripted client and a scripted server, on a machine that is only memory.

mod examples;
mod interleavings;
mod tools;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Ending, Session, Terms, ToolTerms};
use crate::framing::Outbox;
use crate::host::{CallRecord, Decision, Description, Host, Occasion, Offer, Refusal, Standing, Weight};
use crate::manifest::Signature;
use crate::pins::{PinPlace, Pins};
use crate::rpc::{self, CAPABILITIES_KEY, VERSION_KEY};

const SECRET: &str = "5ec2e7";

#[derive(Default)]
struct Machine {
    starts: usize,
    is_running: bool,
    is_asked_to_stop: bool,
    is_eager: bool,
    refusals: Vec<Refusal>,
    standings: BTreeMap<String, Standing>,
    decisions: Vec<Decision>,
    announcements: usize,
    manifest: BTreeMap<Signature, String>,
    pins: Pins,
    place: PinPlace,
    contacts: Vec<(String, bool)>,
    calls: Vec<CallRecord>,
}

impl Host for Machine {
    fn start(&mut self) {
        assert!(!self.is_running, "a second server is started beside the first");
        (self.starts, self.is_running, self.is_asked_to_stop) = (self.starts + 1, true, false);
    }

    fn stop(&mut self) {
        assert!(self.is_running, "no server is there to be stopped");
        self.is_asked_to_stop = true;
    }

    fn has_news(&mut self) -> bool {
        !self.refusals.is_empty()
    }

    fn collect(&mut self, _: Occasion) -> Vec<Refusal> {
        std::mem::take(&mut self.refusals)
    }

    fn leave_open(&mut self, _: &[Offer], announces: bool) {
        self.announcements += usize::from(announces);
    }

    fn decide(&mut self, offers: &[Offer], decision: Decision) -> Result<bool, String> {
        let standing = if decision == Decision::Deny { Standing::Denied } else { Standing::Allowed };
        self.standings.extend(offers.iter().map(|offer| (offer.command.clone(), standing)));
        self.decisions.push(decision);
        Ok(self.is_running && offers.iter().any(|offer| offer.command.contains('/')))
    }

    fn standing(&mut self, offer: &Offer) -> Standing {
        self.standings.get(&offer.command).copied().unwrap_or(Standing::Open)
    }

    fn describe(&mut self) -> Description {
        Description::default()
    }

    fn is_eager(&mut self) -> bool {
        self.is_eager
    }

    fn recall(&mut self, signature: &Signature) -> Option<String> {
        self.manifest.get(signature).cloned()
    }

    fn record(&mut self, signature: &Signature, body: Option<&str>) {
        self.manifest.remove(signature);
        self.manifest.extend(body.map(|body| (signature.clone(), body.to_owned())));
    }

    fn say(&mut self, _: &str) {}

    fn edit_pins<T>(&mut self, edit: impl FnOnce(&mut Pins, &PinPlace) -> T) -> Result<T, String> {
        Ok(edit(&mut self.pins, &self.place))
    }

    fn announce_changes(&mut self) {
        self.announcements += 1;
    }

    fn stop_pinning(&mut self) -> Result<(), String> {
        Ok(())
    }

    fn take_contacts(&mut self) -> Vec<(String, bool)> {
        std::mem::take(&mut self.contacts)
    }

    fn log_call(&mut self, record: CallRecord) {
        self.calls.push(record);
    }
}

/// One with a `/` in it is a path, whose grant takes a new sandbox.
fn refusal(thing: &str) -> Refusal {
    let offer = Offer { grant: format!("have {thing}"), command: format!("allow {thing}"), is_page: false };
    Refusal { attempt: format!("use {thing}"), weight: Weight::Refusal, is_asked_for: false, offer: Ok(offer) }
}

struct Bench {
    session: Session<Machine>,
    now: Instant,
    is_stateless: bool,
    /// The start of a line that each has yet to get the rest of.
    for_client: Vec<u8>,
    for_server: Vec<u8>,
}

/// The whole lines. What is not JSON is `Null`.
fn read(outbox: &mut Outbox, unfinished: &mut Vec<u8>) -> Vec<Value> {
    while let Some(bytes) = outbox.front() {
        unfinished.extend_from_slice(bytes);
        outbox.consume(bytes.len());
    }
    let whole: Vec<u8> = unfinished.drain(..memchr::memrchr(b'\n', unfinished).map_or(0, |end| end + 1)).collect();
    whole.split_inclusive(|byte| *byte == b'\n').map(rpc::parse).collect()
}

impl Bench {
    fn new(is_stateless: bool, manifest: BTreeMap<Signature, String>, idle_stop: Option<Duration>) -> Self {
        let (name, secret, own_prefix) = ("s".into(), SECRET.into(), "own-".into());
        let terms = Terms {
            name,
            is_lazy: true,
            idle_stop,
            may_ask: true,
            caveats: Vec::new(),
            secret,
            own_prefix,
            tools: ToolTerms::default(),
        };
        let (now, starts_at_once) = (Instant::now(), manifest.is_empty());
        let session = Session::new(Machine { manifest, ..Machine::default() }, terms, starts_at_once, now);
        Self { session, now, is_stateless, for_client: Vec::new(), for_server: Vec::new() }
    }

    fn request(&self, id: u64, method: &str, mut params: Value) -> Value {
        let capabilities = json!({ "elicitation": {}, "roots": {} });
        if self.is_stateless {
            params["_meta"] = json!({ VERSION_KEY: "2026-07-28", CAPABILITIES_KEY: capabilities });
        } else if method == rpc::INITIALIZE {
            (params["protocolVersion"], params["capabilities"]) = ("2025-11-25".into(), capabilities);
        }
        json!({ "id": id, "method": method, "params": params })
    }

    fn handshake(&self) -> &'static str {
        if self.is_stateless { rpc::DISCOVER } else { rpc::INITIALIZE }
    }

    fn client_sends(&mut self, message: &Value) {
        self.session.receive_from_client(&rpc::line(message));
    }

    fn client_asks(&mut self, id: u64, method: &str, params: Value) {
        self.client_sends(&self.request(id, method, params));
    }

    fn server_sends(&mut self, message: &Value) {
        self.session.receive_from_server(&rpc::line(message));
    }

    fn client_reads(&mut self) -> Vec<Value> {
        read(&mut self.session.to_client, &mut self.for_client)
    }

    fn server_reads(&mut self) -> Vec<Value> {
        read(&mut self.session.to_server, &mut self.for_server)
    }

    fn server_ends(&mut self, status: u8) {
        self.session.host.is_running = false;
        self.for_server.clear();
        self.session.server_has_ended(&Ending { status, last_words: vec!["bye".into()] });
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.session.set_time(self.now);
    }

    /// Has the server answer all but calls, and returns the calls.
    fn serve(&mut self) -> Vec<Value> {
        let mut calls = Vec::new();
        while self.session.to_server.front().is_some() {
            for request in self.server_reads().into_iter().filter(|it| !it["id"].is_null() && it["method"].is_string())
            {
                if request["method"] == rpc::CALL {
                    calls.push(request);
                } else {
                    self.server_sends(&json!({ "id": request["id"], "result": { "tools": [] } }));
                }
            }
        }
        calls
    }

    /// Takes the ids 1 and 2.
    fn open(&mut self) {
        self.client_asks(1, self.handshake(), json!({}));
        self.serve();
        if !self.is_stateless {
            self.client_sends(&json!({ "method": rpc::INITIALIZED }));
        }
        self.client_asks(2, "tools/list", json!({}));
        self.serve();
        assert_eq!(self.client_reads().len(), 2);
    }

    /// A session whose server sleeps.
    fn asleep(is_stateless: bool, idle_stop: Option<Duration>) -> Self {
        let mut first = Self::new(is_stateless, BTreeMap::new(), None);
        first.open();
        let mut bench = Self::new(is_stateless, first.session.host.manifest, idle_stop);
        bench.open();
        assert_eq!(bench.session.host.starts, 0);
        bench
    }
}
