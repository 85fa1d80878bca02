//! A client's session with one server, whose user answers `always` to each question.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use bulkhead_tests::Shell;
use bulkhead_tests::mcp::{Client, Era};
use serde_json::json;

use crate::case::Case;
use crate::desktop::{CONFIG, Desktop};

const MAX_QUESTIONS: usize = 5;
/// Of a wrapped server, to see whether its definitions stay the same.
const STARTS: usize = 5;
/// No model calls again at once. A browser may still be loading the page of its error then.
const TIME_TO_THINK: Duration = Duration::from_secs(1);
const NOT_RUNNING: &str = "bulkhead_why_not_running";

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Way {
    Plain,
    Wrapped,
    NoCatalog,
}

#[derive(Default)]
pub struct Session {
    pub works: bool,
    pub questions: usize,
    /// Whether the last answers have a note of Bulkhead's.
    pub has_note: bool,
    /// Whether the catalog has told the model of something that the server cannot do.
    pub has_caveat: bool,
    pub tools: Vec<String>,
    /// Whether the user was sent to a terminal, to accept the tools that the server has since their answers.
    pub has_reviewed: bool,
    /// What `bulkhead review` shows after all its starts, if that is anything.
    pub false_alarm: Option<String>,
    pub transcript: String,
}

fn end(mut client: Client) {
    client.process.signal(nix::sys::signal::Signal::SIGTERM);
    client.process.await_exit();
}

impl Session {
    pub fn hold(case: &Case, desktop: &Desktop, way: Way) -> Self {
        let mut session = Self::default();
        // The client panics if the server ends or stays silent.
        if catch_unwind(AssertUnwindSafe(|| session.talk(case, desktop, way))).is_err() {
            session.transcript += "the session broke off\n";
            session.works = false;
        }
        session.transcript.extend(session.false_alarm.clone());
        let said = desktop.net.world.said();
        let last_lines: Vec<&str> = said.lines().rev().take(30).collect();
        for line in last_lines.into_iter().rev() {
            writeln!(session.transcript, "stderr: {line:.400}").unwrap();
        }
        let mut names = desktop.net.queries();
        names.retain(|name| !name.ends_with(".corp.test"));
        names.sort();
        names.dedup();
        writeln!(session.transcript, "names looked up: {}", names.join(" ")).unwrap();
        for request in desktop.requests() {
            let mark = if request["is_known"] == true { "" } else { " (no reply fits)" };
            let (method, host, url) = (&request["method"], &request["host"], &request["url"]);
            writeln!(session.transcript, "request: {method} {host} {url}{mark}").unwrap();
        }
        session
    }

    fn install(&mut self, case: &Case, desktop: &Desktop, way: Way) {
        let script = if way != Way::Plain {
            format!("bulkhead wrap ~/{CONFIG} && bulkhead install --config ~/{CONFIG}")
        } else if let Some(package) = case.command.iter().find(|word| word.starts_with(&case.package))
            && case.registry == "npm"
        {
            format!("{} npm exec --yes --package {package} -- true", desktop.plain_variables())
        } else {
            return;
        };
        // It may take longer than a test waits for a silent process.
        let output = desktop.net.world.command(&format!("exec 2>&1; cd project; {script}")).output().unwrap();
        for line in String::from_utf8_lossy(&output.stdout).lines().filter(|line| !line.contains("deprecated")) {
            writeln!(self.transcript, "ahead: {line:.300}").unwrap();
        }
    }

    fn talk(&mut self, case: &Case, desktop: &Desktop, way: Way) {
        let world = &desktop.net.world;
        if way == Way::NoCatalog {
            world.write_policy("[defaults]\ncatalog = false\n");
        }
        self.install(case, desktop, way);
        let caches = if way == Way::Plain { desktop.plain_variables() } else { String::new() };
        let script = format!("cd project; exec timeout 150 env {caches} {} 2>> ~/said", desktop.entry());
        let mut client = Client::start(world, &script, Era::Initialize, true);
        client.set_root(&world.home.join("project"));
        client.decisions = ["always"; MAX_QUESTIONS].into();
        let handshake = client.handshake();
        assert!(handshake["result"].is_object(), "{handshake}");
        loop {
            self.make_calls(case, desktop, &mut client);
            let new_questions = &client.questions[self.questions..];
            for question in new_questions {
                writeln!(self.transcript, "question: {}", question["message"]).unwrap();
            }
            // The model calls again once the user has signed in.
            if new_questions.iter().any(|question| question.to_string().contains("open one page")) {
                std::thread::sleep(Duration::from_secs(4));
            }
            self.questions = client.questions.len();
            if self.works || new_questions.is_empty() || self.questions >= MAX_QUESTIONS {
                break;
            }
            std::thread::sleep(TIME_TO_THINK);
        }
        if self.questions > 0 && world.said().contains("to see how, run: bulkhead review s") {
            world.sh("bulkhead review s --accept --yes").ok();
            self.has_reviewed = true;
            self.make_calls(case, desktop, &mut client);
            self.questions = client.questions.len();
        }
        if way == Way::Wrapped {
            end(client);
            self.start_again(desktop, &script);
        } else {
            client.process.signal(nix::sys::signal::Signal::SIGTERM);
        }
    }

    fn start_again(&mut self, desktop: &Desktop, script: &str) {
        let world = &desktop.net.world;
        world.write_policy("[defaults]\nstart = 'eager'\n");
        for _ in 1..STARTS {
            let mut client = Client::start(world, script, Era::Initialize, true);
            client.set_root(&world.home.join("project"));
            if client.handshake()["result"]["capabilities"]["prompts"].is_object() {
                client.ask("prompts/list", json!({}));
            }
            // A server that asks for a page at each start lists nothing until the user has answered.
            let tools = client.tools();
            assert!(tools == self.tools || tools == [NOT_RUNNING], "{tools:?}");
            end(client);
        }
        let review = world.sh("bulkhead review s").stdout;
        self.false_alarm = (review != "No definition has changed.\n").then_some(review);
    }

    fn make_calls(&mut self, case: &Case, desktop: &Desktop, client: &mut Client) {
        self.tools = client.tools();
        writeln!(self.transcript, "tools: {:.1500}", self.tools.join(" ")).unwrap();
        if self.tools == [NOT_RUNNING] {
            self.has_note = true;
            writeln!(self.transcript, "answer: {}", client.call(NOT_RUNNING, json!({})).text).unwrap();
            return;
        }
        let (mut has_text, asked_before) = (false, client.questions.len());
        self.has_note = false;
        for call in &case.call {
            std::thread::sleep(Duration::from_secs(call.wait_before));
            let arguments = serde_json::from_str(&desktop.fill_in(&call.arguments.to_string())).unwrap();
            let reply = client.call(&call.tool, arguments);
            let note = reply.text.find("Bulkhead: the server").map_or("", |start| &reply.text[start..]);
            let kind = if reply.is_error { "error" } else { "answer" };
            writeln!(self.transcript, "{kind} of {}: {:.1200}", call.tool, reply.text.replace(note, "")).unwrap();
            self.has_caveat |= reply.text.contains("Bulkhead: This server cannot");
            if !note.is_empty() {
                self.has_note = true;
                writeln!(self.transcript, "note: {note}").unwrap();
            }
            has_text = !reply.is_error && reply.message.to_string().contains(&desktop.fill_in(&case.expect.text));
            // A model that is told to call again does so before it goes on.
            if client.questions.len() > asked_before && reply.is_error {
                return;
            }
        }
        let passes_check = || case.expect.check.as_ref().is_none_or(|it| desktop.sh_in_project(it).status == 0);
        // A server may ask for a page just after it has answered.
        if case.asks_for.is_some() || !passes_check() {
            std::thread::sleep(Duration::from_secs(2));
            client.tools();
            std::thread::sleep(Duration::from_secs(2));
        }
        let has_credential = case.expect.credential.as_ref().is_none_or(|credential| {
            desktop.requests().iter().any(|it| it["is_known"] == true && it.to_string().contains(credential))
        });
        let passes_check = passes_check();
        writeln!(self.transcript, "text: {has_text}, credential: {has_credential}, check: {passes_check}").unwrap();
        self.works = has_text && has_credential && passes_check;
    }
}
