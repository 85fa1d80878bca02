//! What the server gets back: the host's reply without the token, or the gate's own refusal.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

use crate::injection::Scrubber;
use crate::{Cause, Hostname};

pub enum Reply {
    Own(Option<Bytes>),
    /// The host's, until that has ended.
    Scrubbed {
        source: Option<Incoming>,
        scrubber: Scrubber,
        ends_at_close: bool,
    },
}

/// Why the token could not be looked for in this reply.
pub fn objection(response: &Response<Incoming>, asked_for_websocket: bool) -> Option<&'static str> {
    let has_other_than = |name, plain: &str| {
        response.headers().get_all(name).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    };
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let is_plain =
            !has_other_than(header::UPGRADE, "websocket") && !has_other_than(header::SEC_WEBSOCKET_EXTENSIONS, "");
        return (!asked_for_websocket || !is_plain)
            .then_some("it switched to a protocol in which the token could pass unseen");
    }
    let is_compressed =
        has_other_than(header::CONTENT_ENCODING, "identity") || has_other_than(header::TRANSFER_ENCODING, "chunked");
    (is_compressed && !response.body().is_end_stream())
        .then_some("it took the request, but encoded its reply unasked, so the token could pass unseen")
}

pub fn scrubbed(response: Response<Incoming>, scrubber: Scrubber) -> Response<Reply> {
    let (mut head, body) = response.into_parts();
    // The reason phrase is among them.
    head.extensions.clear();
    // It would lead the client to try QUIC, or another port.
    head.headers.remove(header::ALT_SVC);
    for value in head.headers.values_mut() {
        let mut bytes = value.as_bytes().to_vec();
        if scrubber.scrub(&mut bytes) {
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
        }
    }
    let ends_at_close =
        ![header::CONTENT_LENGTH, header::TRANSFER_ENCODING].iter().any(|name| head.headers.contains_key(name));
    Response::from_parts(
        head,
        Reply::Scrubbed { source: Some(body).filter(|body| !body.is_end_stream()), scrubber, ends_at_close },
    )
}

/// In JSON, with the key that most APIs use, so that a server passes the reason on.
pub fn refusal(status: StatusCode, name: &Hostname, cause: &Cause) -> Response<Reply> {
    let why = match cause {
        Cause::Request { why, .. } => why,
        Cause::Unreachable(why) => why.as_str(),
        _ => "its address is not allowed",
    };
    let message = format!("Bulkhead did not complete this request to {name}: {why}");
    let mut response = Response::new(Reply::Own(Some(serde_json::json!({ "message": message }).to_string().into())));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Many hosts close without ending TLS first, and clients put up with that.
fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::UnexpectedEof)
}

impl Body for Reply {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let (source, scrubber, ends_at_close) = match self.get_mut() {
            Self::Own(text) => return Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            Self::Scrubbed { source, scrubber, ends_at_close } => (source, scrubber, *ends_at_close),
        };
        while let Some(body) = source {
            let frame = match ready!(Pin::new(&mut *body).poll_frame(context)).transpose() {
                Err(error) if ends_at_close && is_bare_close(&error) => None,
                other => other?,
            };
            // Trailers are dropped.
            let mut bytes = scrubber.push(frame.as_ref().and_then(Frame::data_ref).map_or(&[], |data| data));
            if frame.is_none() || body.is_end_stream() {
                bytes.extend(scrubber.flush());
                *source = None;
            }
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Own(None) | Self::Scrubbed { source: None, .. })
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(text) => SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64)),
            Self::Scrubbed { .. } => SizeHint::default(),
        }
    }
}
