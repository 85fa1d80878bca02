//! The SDK parses each message into its own types, which lack some fields, such as those for tasks. So it only gets to steer,
//! and what is passed on is the text that has come.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rmcp::model::{
    ClientJsonRpcMessage, ClientResult, CustomResult, GetExtensions, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
    ServerResult,
};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<RequestId>,
    method: Option<IgnoredAny>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

/// It goes with a request through the SDK.
#[derive(Clone)]
struct Params(Arc<RawValue>);

/// An error has the line's id, if that can be told.
pub fn from_client(line: &[u8]) -> Result<ClientJsonRpcMessage, Option<RequestId>> {
    let envelope: Envelope = serde_json::from_slice(line).or(Err(None))?;
    let mut message: ClientJsonRpcMessage = serde_json::from_slice(line).or(Err(envelope.id))?;
    match (&mut message, envelope.params, envelope.result) {
        (JsonRpcMessage::Request(request), Some(params), _) => {
            request.request.extensions_mut().insert(Params(params.to_owned().into()));
        }
        (JsonRpcMessage::Response(answer), _, Some(result)) => {
            answer.result = ClientResult::CustomResult(CustomResult(serde_json::from_str(result.get()).or(Err(None))?));
        }
        _ => {}
    }
    Ok(message)
}

pub fn for_host(message: &ClientJsonRpcMessage) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Request<'a> {
        jsonrpc: &'a str,
        id: &'a RequestId,
        method: &'a str,
        params: &'a RawValue,
    }
    if let JsonRpcMessage::Request(it) = message
        && let Some(Params(params)) = it.request.extensions().get()
    {
        return serde_json::to_vec(&Request { jsonrpc: "2.0", id: &it.id, method: it.request.method(), params });
    }
    serde_json::to_vec(message)
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Request(RequestId),
    Result(RequestId),
}

/// The host's requests and results, while they are on their way through the SDK.
#[derive(Clone, Default)]
pub struct Originals(Arc<Mutex<HashMap<Key, String>>>);

impl Originals {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn keep(&self, text: &str) {
        let key = match serde_json::from_str(text) {
            Ok(Envelope { id: Some(id), method: Some(_), .. }) => Key::Request(id),
            Ok(Envelope { id: Some(id), result: Some(_), .. }) => Key::Result(id),
            _ => return,
        };
        // In valid JSON a line break is only layout.
        self.lock().insert(key, text.replace(['\n', '\r'], " "));
    }

    /// The line for the client.
    pub fn take(&self, message: &ServerJsonRpcMessage) -> serde_json::Result<String> {
        let original = match message {
            JsonRpcMessage::Request(request) => self.lock().remove(&Key::Request(request.id.clone())),
            JsonRpcMessage::Response(answer) => self.lock().remove(&Key::Result(answer.id.clone())),
            _ => None,
        };
        let Some(original) = original else { return serde_json::to_string(message) };
        // The SDK leaves out a tool that asks for headers which cannot be sent.
        if let JsonRpcMessage::Response(answer) = message
            && let ServerResult::ListToolsResult(kept) = &answer.result
        {
            let mut whole: Value = serde_json::from_str(&original)?;
            if let Some(tools) = whole["result"]["tools"].as_array_mut() {
                tools.retain(|tool| kept.tools.iter().any(|own| tool["name"] == *own.name));
            }
            return Ok(whole.to_string());
        }
        Ok(original)
    }

    pub fn clear(&self) {
        self.lock().clear();
    }
}
