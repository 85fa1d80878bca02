//! The transport of 2024-11-05, which the SDK has dropped and many hosts still use. One stream brings all that the server
//! sends, and first the URL to post to.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rmcp::RoleClient;
use rmcp::model::{ErrorData, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{StreamableHttpClient, StreamableHttpPostResponse};
use rmcp::transport::worker::{Worker, WorkerContext, WorkerQuitReason, WorkerSendRequest};

use crate::failure::{self, Failure};
use crate::http::Http;
use crate::reply::Events;

pub struct OldSse(pub Http);

impl OldSse {
    async fn open(&self) -> Result<(Events, Arc<str>), Failure> {
        let (target, mut events) = (&self.0.target, self.0.open_stream().await?);
        while let Some(event) = events.next().await {
            let event = event?;
            if event.event.as_deref() == Some("endpoint") {
                // Its credentials would go with each message.
                let url = target.url.join(event.data.unwrap_or_default().trim()).ok();
                let url = url.filter(|url| url.origin() == target.url.origin());
                let refusal = || failure::told(format!("{} wants messages sent to another host.", target.origin));
                return Ok((events, url.ok_or_else(refusal)?.as_str().into()));
            }
        }
        Err(Failure::UnexpectedContentType(None))
    }

    /// Returns the host's error, if it has answered with one at once.
    async fn post(&self, url: Arc<str>, request: WorkerSendRequest<Self>) -> Option<ServerJsonRpcMessage> {
        let id = if let JsonRpcMessage::Request(it) = &request.message { Some(it.id.clone()) } else { None };
        let posted = self.0.post_message(url, request.message, None, None, self.0.target.headers.clone()).await;
        let mut refusal: Option<ErrorData> = None;
        let _ = request.responder.send(match posted {
            Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(answer), _)) => {
                refusal = Some(answer.error);
                Ok(())
            }
            // The body of a success means nothing here.
            Ok(_) | Err(Failure::UnexpectedContentType(_)) => Ok(()),
            Err(failure) => Err(failure),
        });
        Some(ServerJsonRpcMessage::error(refusal?, id))
    }
}

impl Worker for OldSse {
    type Error = Failure;
    type Role = RoleClient;

    fn err_closed() -> Failure {
        Failure::TransportChannelClosed
    }

    fn err_join(error: tokio::task::JoinError) -> Failure {
        error.into()
    }

    async fn run(self, mut context: WorkerContext<Self>) -> Result<(), WorkerQuitReason<Failure>> {
        let (first, cancellation) = (context.recv_from_handler().await?, context.cancellation_token.clone());
        let (mut events, url) = match cancellation.run_until_cancelled(self.open()).await {
            Some(Ok(opened)) => opened,
            Some(Err(failure)) => {
                let _ = first.responder.send(Err(failure));
                return Ok(());
            }
            None => return Ok(()),
        };
        let mut posts = FuturesUnordered::from_iter([self.post(url.clone(), first)]);
        loop {
            let message = tokio::select! {
                () = cancellation.cancelled() => return Ok(()),
                request = context.recv_from_handler() => {
                    let request = request?;
                    // No request may overtake `initialized`.
                    if matches!(request.message, JsonRpcMessage::Notification(_)) {
                        self.post(url.clone(), request).await;
                    } else {
                        posts.push(self.post(url.clone(), request));
                    }
                    None
                }
                Some(refusal) = posts.next() => refusal,
                event = events.next() => {
                    let Some(Ok(event)) = event else { return Ok(()) };
                    let is_message = event.event.is_none_or(|kind| kind == "message");
                    if is_message { serde_json::from_str(&event.data.unwrap_or_default()).ok() } else { None }
                }
            };
            if let Some(message) = message {
                context.send_to_handler(message).await?;
            }
        }
    }
}
