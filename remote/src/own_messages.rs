//! The messages that the bridge sends by itself.

use std::collections::BTreeMap;

use anyhow::Result;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, GetMeta, RequestId, ServerResult};
use serde_json::{Value, from_value, json};

/// A host could hand out cursors for ever.
const MAX_PAGES: usize = 100;

/// How far the list of tools has been read. Since 2026-07-28 a call repeats some of its arguments as headers, and the SDK
/// learns which from that list.
pub enum Listing {
    NotBegun,
    Next {
        cursor: String,
        pages: usize,
    },
    /// The host has refused it. The next call does without, and the one after that tries again.
    Failed,
    Done,
}

impl Listing {
    pub fn advance(&mut self, page: Option<&ServerResult>) {
        let cursor = if let Some(ServerResult::ListToolsResult(page)) = page { page.next_cursor.clone() } else { None };
        *self = match (cursor, &*self) {
            _ if page.is_none() => Self::Failed,
            (Some(cursor), Self::NotBegun | Self::Failed) => Self::Next { cursor, pages: 1 },
            (Some(cursor), Self::Next { pages, .. }) if *pages < MAX_PAGES => Self::Next { cursor, pages: pages + 1 },
            _ => Self::Done,
        };
    }

    pub fn is_needed_for(&self, request: &ClientRequest) -> bool {
        request.method() == "tools/call" && is_stateless(request) && !matches!(self, Self::Done | Self::Failed)
    }

    pub fn note_request(&mut self) {
        if matches!(self, Self::Failed) {
            *self = Self::NotBegun;
        }
    }

    pub fn next_request(&self, call: &ClientRequest) -> Result<ClientRequest> {
        let mut params = json!({ "_meta": meta_of(call) });
        if let Self::Next { cursor, .. } = self {
            params["cursor"] = json!(cursor);
        }
        Ok(from_value(json!({ "method": "tools/list", "params": params }))?)
    }
}

/// What the client has set up in its session, and so expects of the next one too.
#[derive(Default)]
pub struct Setup {
    pub handshake: Option<ClientRequest>,
    log_level: Option<ClientRequest>,
    subscriptions: BTreeMap<String, ClientRequest>,
}

impl Setup {
    pub fn note(&mut self, request: &ClientRequest) {
        let uri = || json!(request)["params"]["uri"].to_string();
        match request.method() {
            "initialize" => *self = Self { handshake: Some(request.clone()), ..Self::default() },
            "logging/setLevel" => self.log_level = Some(request.clone()),
            "resources/subscribe" => drop(self.subscriptions.insert(uri(), request.clone())),
            "resources/unsubscribe" => drop(self.subscriptions.remove(&uri())),
            _ => {}
        }
    }

    pub fn after_handshake(&self) -> Vec<ClientRequest> {
        self.log_level.iter().chain(self.subscriptions.values()).cloned().collect()
    }
}

/// Whether it is of the era that has no sessions.
pub fn is_stateless(request: &ClientRequest) -> bool {
    request.get_meta().protocol_version().is_some()
}

fn meta_of(request: &ClientRequest) -> Value {
    if !is_stateless(request) {
        return json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
    }
    let mut meta = request.get_meta().clone();
    meta.remove("progressToken");
    json!(meta)
}

/// The SDK lets nothing else through until a connection's first request is answered, so that must be a short one.
pub fn discover(before: &ClientRequest) -> Result<ClientRequest> {
    Ok(from_value(json!({ "method": "server/discover", "params": { "_meta": meta_of(before) } }))?)
}

pub fn initialized() -> Result<ClientJsonRpcMessage> {
    Ok(from_value(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?)
}

pub fn cancelled(id: &RequestId) -> Result<ClientJsonRpcMessage> {
    Ok(from_value(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }))?)
}
