//! One session with the host, by either transport.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport, WorkerTransport};

use crate::failure::Failure;
use crate::http::Http;
use crate::old_sse::OldSse;

/// With the SDK's 16, a few long calls would hold up all others.
const REQUESTS_AT_ONCE: usize = 256;

/// For a stream that has broken. They take about 15 seconds, and the SDK would go on for ever.
const TRIES_TO_RESUME: usize = 4;

pub enum Connection {
    Http(StreamableHttpClientTransport<Http>),
    Sse(WorkerTransport<OldSse>),
}

impl Connection {
    pub fn open(http: &Http, uses_sse: bool) -> Self {
        if uses_sse {
            return Self::Sse(WorkerTransport::spawn(OldSse(http.clone())));
        }
        let mut config = StreamableHttpClientTransportConfig::with_uri(http.target.url.as_str())
            .custom_headers(http.target.headers.clone())
            .max_concurrent_requests(REQUESTS_AT_ONCE)
            // It would send a call again, and forget what the client has subscribed to.
            .reinit_on_expired_session(false);
        let mut retries = ExponentialBackoff::default();
        retries.max_times = Some(TRIES_TO_RESUME);
        config.retry_config = Arc::new(retries);
        Self::Http(StreamableHttpClientTransport::with_client(http.clone(), config))
    }

    pub fn send(&mut self, message: ClientJsonRpcMessage) -> BoxFuture<'static, Result<(), Failure>> {
        match self {
            Self::Http(transport) => transport.send(message).boxed(),
            Self::Sse(transport) => transport.send(message).boxed(),
        }
    }

    /// `None` once the session has ended.
    pub async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        match self {
            Self::Http(transport) => transport.receive().await,
            Self::Sse(transport) => transport.receive().await,
        }
    }

    /// Tells the host that the session has ended.
    pub async fn close(self) {
        if let Self::Http(mut transport) = self {
            let _ = transport.close().await;
        }
    }
}
