//! The few JSON-RPC messages that the relay reads or writes itself.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

pub const INVALID_REQUEST: i64 = -32600;
pub const NO_SUCH_METHOD: i64 = -32601;
pub const INTERNAL_ERROR: i64 = -32603;

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

pub const INITIALIZE: &str = "initialize";
pub const INITIALIZED: &str = "notifications/initialized";
pub const DISCOVER: &str = "server/discover";
pub const LISTEN: &str = "subscriptions/listen";
pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
pub const CANCELLED: &str = "notifications/cancelled";
pub const CALL: &str = "tools/call";

/// A string or a number, as JSON in one spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(String);

impl Id {
    pub fn of(value: &Value) -> Option<Self> {
        // A peer may give `1.0` back as `1`.
        (value.is_string() || value.is_number()).then(|| Self(value.to_string().trim_end_matches(".0").into()))
    }

    pub fn text(text: &str) -> Self {
        Self(Value::from(text).to_string())
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        self.0.strip_prefix('"').is_some_and(|text| text.starts_with(prefix))
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// An object whose values keep their bytes.
pub type RawObject = BTreeMap<String, Box<RawValue>>;

pub fn raw(value: &impl serde::Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

/// `Null` for what is not JSON, or is nested too deeply to act on.
pub fn parse(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_default()
}

pub fn line(message: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

pub fn request(id: &Id, method: &str, params: &Value) -> Vec<u8> {
    let mut message = json!({ "jsonrpc": "2.0", "id": id.value(), "method": method });
    if !params.is_null() {
        message["params"] = params.clone();
    }
    line(&message)
}

pub fn notification(method: &str, params: Value) -> Vec<u8> {
    let mut message = json!({ "jsonrpc": "2.0", "method": method });
    if !params.is_null() {
        message["params"] = params;
    }
    line(&message)
}

pub fn result(id: &Id, result: Value) -> Vec<u8> {
    line(&json!({ "jsonrpc": "2.0", "id": id.value(), "result": result }))
}

pub fn error(id: &Id, code: i64, message: &str) -> Vec<u8> {
    line(&json!({ "jsonrpc": "2.0", "id": id.value(), "error": { "code": code, "message": message } }))
}

/// An answer without its id, so that it can be given to another request.
pub fn body(answer: &[u8]) -> Option<String> {
    let mut fields: RawObject = serde_json::from_slice(answer).ok()?;
    fields.remove("id");
    serde_json::to_string(&fields).ok()
}

/// `None` if `body` is not that of an answer.
pub fn with_id(id: &Id, body: &str) -> Option<Vec<u8>> {
    let mut fields: RawObject = serde_json::from_str(body).ok()?;
    fields.insert("id".into(), raw(&id.value()));
    let is_answer = fields.contains_key("result") || fields.contains_key("error");
    if is_answer && !fields.contains_key("method") && !body.contains('\n') { Some(line(&fields)) } else { None }
}

/// One of the client's requests.
#[derive(Clone)]
pub struct Request {
    pub id: Id,
    pub method: String,
    /// The `name` among its parameters.
    pub name: String,
    /// Of its line.
    pub size: usize,
    /// Its bytes, which are parsed only when they are needed. Empty if there were too many to keep.
    line: Vec<u8>,
}

impl Request {
    const MAX_KEPT: usize = 256 << 10;

    pub fn new(id: Id, method: String, line: &[u8]) -> Self {
        let kept = if line.len() <= Self::MAX_KEPT { line.into() } else { Vec::new() };
        Self { id, method, name: String::new(), size: line.len(), line: kept }
    }

    pub fn line(&self) -> &[u8] {
        &self.line
    }

    pub fn params(&self) -> Value {
        parse(&self.line).get_mut("params").map(Value::take).unwrap_or_default()
    }

    pub fn is_handshake(&self) -> bool {
        [INITIALIZE, DISCOVER].contains(&self.method.as_str())
    }

    /// Whether the server does work for it, and a client expects to be asked something meanwhile.
    pub fn is_work(&self) -> bool {
        [CALL, "resources/read", "prompts/get"].contains(&self.method.as_str())
    }

    pub fn expects_tool_result(&self) -> bool {
        [CALL, "tasks/result"].contains(&self.method.as_str())
    }

    /// Whether it is of the era that has no `initialize`.
    pub fn is_stateless(&self) -> bool {
        self.params()["_meta"][VERSION_KEY].is_string()
    }

    /// An answer of Bulkhead's own, in a form that reaches the model.
    pub fn answer_with_text(&self, text: &str, is_error: bool) -> Vec<u8> {
        if self.method != CALL {
            // After this code a client tries `initialize`.
            return error(&self.id, if self.method == DISCOVER { NO_SUCH_METHOD } else { INTERNAL_ERROR }, text);
        }
        result(
            &self.id,
            json!({ "content": [{ "type": "text", "text": text }], "isError": is_error, "resultType": "complete" }),
        )
    }

    /// A few of the strings among its arguments.
    pub fn arguments(&self) -> Vec<String> {
        const MAX_STRINGS: usize = 32;
        const MAX_PATH: usize = 4096;
        let params = self.params();
        let (mut pending, mut strings) = (vec![&params["arguments"], &params["uri"]], Vec::new());
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) if text.len() <= MAX_PATH && strings.len() < MAX_STRINGS => {
                    strings.push(text.clone())
                }
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.values()),
                _ => {}
            }
        }
        strings
    }
}
