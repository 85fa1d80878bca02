//! An MCP client of either era that shows all that it gets, and answers questions as it is told to.

use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::{Running, Shell, stage};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Era {
    Initialize,
    Discover,
}

pub const ERAS: [Era; 2] = [Era::Initialize, Era::Discover];

/// The command of the stand-in server.
pub fn server() -> String {
    format!("node {}/stand-ins/server.mjs", stage().display())
}

/// The script that becomes the relay of the stand-in server, which is called `s`.
pub fn relayed(flags: &str) -> String {
    format!("exec bulkhead run --mcp --name s {flags} -- {} 2>> ~/said", server())
}

pub struct Client {
    pub process: Running,
    era: Era,
    capabilities: Value,
    last_id: u64,
    /// The URI of its one root.
    root: Option<String>,
    /// What the user picks in the next forms. After these, each is cancelled.
    pub decisions: VecDeque<&'static str>,
    /// The parameters of each form so far.
    pub questions: Vec<Value>,
    /// All other lines that were no answer to the request in hand.
    pub others: Vec<String>,
}

/// A tool's result, or an error.
#[derive(Debug)]
pub struct Reply {
    pub is_error: bool,
    /// Its text blocks, with a line between each two.
    pub text: String,
    pub message: Value,
}

impl Reply {
    /// Asserts a success with no note, and returns its text.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert!(!self.is_error && !self.text.contains("which did not let it"), "{self:#?}");
        &self.text
    }

    #[track_caller]
    pub fn has(&self, is_error: bool, phrases: &[&str]) -> &Self {
        assert_eq!(self.is_error, is_error, "{self:#?}");
        for phrase in phrases {
            assert!(self.text.contains(phrase), "no {phrase:?} in:\n{}", self.text);
        }
        self
    }

    /// The first command of its note, and the flag that stands for the user's yes.
    #[track_caller]
    pub fn command(&self) -> String {
        let rest = self.text.split_once("in a terminal:\n").unwrap_or_else(|| panic!("{self:#?}")).1;
        format!("{} --yes", rest.lines().next().unwrap())
    }
}

impl Client {
    /// It has yet to send anything.
    pub fn start(shell: &impl Shell, script: &str, era: Era, shows_forms: bool) -> Self {
        let capabilities = if shows_forms { json!({ "elicitation": {} }) } else { json!({}) };
        let (decisions, questions, others) = (VecDeque::new(), Vec::new(), Vec::new());
        Self { process: shell.start(script), era, capabilities, last_id: 0, root: None, decisions, questions, others }
    }

    /// From its handshake on, it has this folder as its root.
    pub fn set_root(&mut self, folder: &std::path::Path) {
        self.capabilities["roots"] = json!({});
        self.root = Some(format!("file://{}", folder.display()));
    }

    /// It has made the handshake, and listed the tools.
    #[track_caller]
    pub fn open(shell: &impl Shell, script: &str, era: Era, shows_forms: bool) -> Self {
        let mut client = Self::start(shell, script, era, shows_forms);
        let answer = client.handshake();
        assert!(answer["result"].is_object(), "{answer}");
        client.tools();
        client
    }

    #[track_caller]
    pub fn handshake(&mut self) -> Value {
        if self.era == Era::Discover {
            return self.ask("server/discover", json!({}));
        }
        let info = json!({ "name": "test", "version": "1" });
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": self.capabilities, "clientInfo": info });
        let answer = self.ask("initialize", params);
        if answer["result"].is_object() {
            self.process.send(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
        }
        answer
    }

    /// As a client does whose `server/discover` has failed.
    pub fn fall_back(&mut self) -> Value {
        self.era = Era::Initialize;
        self.handshake()
    }

    #[track_caller]
    pub fn tools(&mut self) -> Vec<String> {
        let answer = self.ask("tools/list", json!({}));
        let tools = answer["result"]["tools"].as_array().unwrap_or_else(|| panic!("{answer}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    /// Sends a request, and returns its id.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        if self.era == Era::Discover {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            });
        }
        self.last_id += 1;
        self.process
            .send(&json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }).to_string());
        self.last_id
    }

    fn fill_in(&mut self, form: &Value) -> Value {
        self.questions.push(form.clone());
        match self.decisions.pop_front() {
            Some(decision) => json!({ "action": "accept", "content": { "decision": decision } }),
            None => json!({ "action": "cancel" }),
        }
    }

    #[track_caller]
    pub fn await_answer(&mut self, id: u64) -> Value {
        loop {
            let line = self.process.line();
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            if message["method"] == "elicitation/create" {
                let result = self.fill_in(&message["params"]);
                self.process.send(&json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }).to_string());
            } else if message["method"] == "roots/list" && self.root.is_some() {
                let result = json!({ "roots": [{ "uri": self.root }] });
                self.process.send(&json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }).to_string());
            } else if message["id"] == id && message["method"].is_null() {
                return message;
            } else {
                self.others.push(line);
            }
        }
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, mut params: Value) -> Value {
        loop {
            let id = self.send(method, params.clone());
            let answer = self.await_answer(id);
            let Some(inputs) = answer["result"]["inputRequests"].as_object() else { return answer };
            params["inputResponses"] =
                inputs.iter().map(|(key, it)| (key.clone(), self.fill_in(&it["params"]))).collect();
            params["requestState"] = answer["result"]["requestState"].clone();
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let message = self.ask("tools/call", json!({ "name": tool, "arguments": arguments }));
        let blocks = message["result"]["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
        let texts: Vec<&str> = blocks.chain([&message["error"]["message"]]).filter_map(Value::as_str).collect();
        Reply {
            is_error: message["result"]["isError"] == true || message["error"].is_object(),
            text: texts.join("\n"),
            message,
        }
    }

    /// Has the stand-in server run a line of shell.
    #[track_caller]
    pub fn sh(&mut self, line: &str) -> Reply {
        self.call("sh", json!({ "line": line }))
    }

    /// Waits for a notification, which may have come already.
    pub fn await_other(&mut self, phrase: &str) {
        while !self.others.iter().any(|line| line.contains(phrase)) {
            self.others.push(self.process.line());
        }
    }
}
