//! Seeded interleavings of calls, cancels, questions, restarts and crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Bench, SECRET, refusal};
use crate::framing::Framer;
use crate::host::Standing;
use crate::rpc::{self, CALL, CANCELLED};

/// In place of the megabyte, so that long lines are cheap.
const MAX_HELD: usize = 2000;

struct Game {
    bench: Bench,
    random: Rng,
    last_id: u64,
    /// By id: how many answers each request has had.
    answers: BTreeMap<u64, usize>,
    cancelled: BTreeSet<u64>,
    /// The numbers of the calls that any server has run, in that order.
    runs: Vec<u64>,
    /// The requests that the present server has read and not answered.
    unanswered: Vec<Value>,
    has_handshake: bool,
    questions: Vec<Value>,
    /// The rest of a line that each has begun to write.
    clients_rest: Vec<u8>,
    servers_rest: Vec<u8>,
}

impl Game {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (is_stateless, idle_stop) = (random.bool(), random.bool().then_some(Duration::from_secs(20)));
        let is_first_start = random.u8(..4) == 0;
        let mut bench = if is_first_start {
            Bench::new(is_stateless, BTreeMap::new(), idle_stop)
        } else {
            Bench::asleep(is_stateless, idle_stop)
        };
        (bench.session.client_framer, bench.session.server_framer) =
            (Framer::new(false, MAX_HELD), Framer::new(true, MAX_HELD));
        let mut game = Self {
            bench,
            random,
            last_id: 2,
            answers: BTreeMap::new(),
            cancelled: BTreeSet::new(),
            runs: Vec::new(),
            unanswered: Vec::new(),
            has_handshake: false,
            questions: Vec::new(),
            clients_rest: Vec::new(),
            servers_rest: Vec::new(),
        };
        if is_first_start {
            game.ask(game.bench.handshake(), json!({}));
        }
        game
    }

    /// Writes the last line to its end, and this one only in part, at times.
    fn client_writes(&mut self, line: Vec<u8>) {
        self.bench.session.receive_from_client(&std::mem::replace(&mut self.clients_rest, line));
        let length = self.clients_rest.len();
        let cut = if self.random.bool() { length } else { self.random.usize(..=length) };
        self.bench.session.receive_from_client(self.clients_rest.drain(..cut).as_slice());
    }

    fn server_writes(&mut self, line: Vec<u8>) {
        if !self.bench.session.host.is_running {
            return;
        }
        self.bench.session.receive_from_server(&std::mem::replace(&mut self.servers_rest, line));
        let length = self.servers_rest.len();
        let cut = if self.random.bool() { length } else { self.random.usize(..=length) };
        self.bench.session.receive_from_server(self.servers_rest.drain(..cut).as_slice());
    }

    fn new_request(&mut self, method: &str, mut params: Value) -> Value {
        self.last_id += 1;
        self.answers.insert(self.last_id, 0);
        if method == CALL && params["number"].is_null() {
            params["number"] = self.last_id.into();
        }
        self.bench.request(self.last_id, method, params)
    }

    fn ask(&mut self, method: &str, params: Value) {
        let request = self.new_request(method, params);
        self.client_writes(rpc::line(&request));
    }

    fn padding(&mut self) -> String {
        "x".repeat(if self.random.u8(..5) == 0 { 3 * MAX_HELD } else { 0 })
    }

    fn client_reads(&mut self) {
        for message in self.bench.client_reads() {
            assert!(!message["id"].as_str().is_some_and(|id| id.starts_with("own-")), "{message}");
            if message["method"] == "elicitation/create" || message["result"]["resultType"] == "input_required" {
                self.questions.push(message.clone());
            }
            if let Some(count) = message["id"].as_u64().and_then(|id| self.answers.get_mut(&id))
                && message["method"].is_null()
            {
                *count += 1;
            }
        }
    }

    fn server_reads(&mut self) {
        for message in self.bench.server_reads() {
            assert!(!message.is_null() && !message.to_string().contains(SECRET), "{message}");
            for request in message.as_array().cloned().unwrap_or_else(|| vec![message]) {
                self.has_handshake |= request["method"] == self.bench.handshake();
                if request["method"] == CALL {
                    assert!(
                        self.has_handshake || self.bench.is_stateless || !self.bench.session.replay.has_initialize()
                    );
                    self.runs.push(request["params"]["number"].as_u64().unwrap());
                }
                if request["method"].is_string() && !request["id"].is_null() {
                    self.unanswered.push(request);
                }
            }
        }
    }

    fn server_answers(&mut self) {
        if self.unanswered.is_empty() {
            return;
        }
        let request = self.unanswered.remove(self.random.usize(..self.unanswered.len()));
        let is_call = request["method"] == CALL;
        let text = if is_call { self.padding() } else { String::new() };
        let answer = if is_call && self.random.u8(..5) == 0 {
            json!({ "error": { "code": 1, "message": text }, "id": request["id"] })
        } else {
            json!({ "result": { "content": [{ "text": text }], "isError": is_call && self.random.bool() }, "id": request["id"] })
        };
        self.server_writes(rpc::line(&answer));
    }

    fn user_answers(&mut self) {
        let Some(question) = self.random.choice(self.questions.clone()) else { return };
        // It is left in the list at times, so that the answer is replayed.
        if self.random.u8(..4) > 0 {
            self.questions.retain(|other| *other != question);
        }
        let decision = self.random.choice(["deny", "session", "always", "nonsense"]).unwrap();
        let action = if self.random.u8(..4) == 0 { "cancel" } else { "accept" };
        let result = json!({ "action": action, "content": { "decision": decision } });
        if self.bench.is_stateless {
            let state = &question["result"]["requestState"];
            self.ask(
                CALL,
                json!({ "number": question["id"], "requestState": state, "inputResponses": { "bulkhead": result } }),
            );
        } else {
            self.client_writes(rpc::line(&json!({ "id": question["id"], "result": result })));
        }
    }

    fn server_ends(&mut self, status: u8) {
        if self.bench.session.host.is_running {
            (self.unanswered, self.servers_rest, self.has_handshake) = (Vec::new(), Vec::new(), false);
            self.bench.server_ends(status);
        }
    }

    fn thing(&mut self) -> String {
        format!("{}{}", self.random.choice(["host", "/path"]).unwrap(), self.random.u8(..4))
    }

    fn step(&mut self) {
        match self.random.u8(..40) {
            0..6 => {
                let padding = self.padding();
                self.ask(CALL, json!({ "padding": padding }));
            }
            6 => self.ask("tools/list", json!({})),
            7 => {
                let batch = [self.new_request(CALL, json!({}))];
                self.client_writes(rpc::line(&batch));
            }
            8 | 9 => {
                let id = self.random.u64(self.last_id.saturating_sub(4)..=self.last_id);
                self.cancelled.insert(id);
                self.client_writes(rpc::notification(CANCELLED, json!({ "requestId": id })));
            }
            10..14 => self.client_reads(),
            14..20 => self.server_reads(),
            20..26 => self.server_answers(),
            26..29 => self.user_answers(),
            29..32 if self.bench.session.host.is_running => {
                let thing = self.thing();
                self.bench.session.host.refusals.push(refusal(&thing));
            }
            32 => self.server_ends(1),
            33..35 if self.bench.session.host.is_asked_to_stop => self.server_ends(143),
            35 | 36 => self.bench.wait(self.random.choice([1, 7, 30, 400]).unwrap()),
            37 => {
                let command = format!("allow {}", self.thing());
                self.bench.session.host.standings.insert(command, Standing::Allowed);
                self.bench.session.approvals_have_changed(self.random.bool(), self.random.u8(..4) == 0);
            }
            38 => self.server_writes(b"not JSON\n{\"id\": 999999, \"result\": {}}\n".into()),
            _ => self.server_writes(rpc::line(&json!({ "id": self.last_id, "method": "roots/list" }))),
        }
    }

    /// From here on both peers are prompt, and the user is away.
    fn settle(&mut self) {
        for round in 0..300 {
            if self.bench.session.exit_status().is_some() {
                break;
            }
            self.client_writes(Vec::new());
            self.server_writes(Vec::new());
            if self.bench.session.host.is_asked_to_stop {
                self.server_ends(143);
            }
            self.server_reads();
            self.server_answers();
            self.bench.wait(if round % 50 == 49 { 400 } else { 0 });
        }
        self.client_reads();
    }
}

#[test]
fn each_request_gets_one_answer_and_no_call_runs_twice() {
    let (mut decisions, mut starts) = (0, 0);
    for seed in 0..3000 {
        let mut game = Game::new(seed);
        for _ in 0..150 {
            if game.bench.session.exit_status().is_none() {
                game.step();
            }
        }
        game.settle();
        // A relay whose first start has failed ends, and does not read the rest of the last request.
        let is_unread = |id: &u64| *id == game.last_id && !game.clients_rest.is_empty();
        for (id, count) in &game.answers {
            let may_have_none = game.cancelled.contains(id) || is_unread(id);
            assert!(*count == 1 || *count == 0 && may_have_none, "seed {seed}: request {id} has {count} answers");
        }
        assert!(game.runs.is_sorted_by(|one, next| one < next), "seed {seed}: the calls ran as {:?}", game.runs);
        decisions += game.bench.session.host.decisions.len();
        starts += game.bench.session.host.starts;
    }
    assert!(decisions > 1000 && starts > 10_000, "too little has happened: {decisions} decisions, {starts} starts");
}
