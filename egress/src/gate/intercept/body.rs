//! A request's body. It passes as it comes, unless it has to be searched for a stranger's credential first.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use tokio::sync::{Mutex, MutexGuard};

/// Only one body at a time may be held beyond this.
const SMALL: usize = 128 << 10;
const LARGEST: usize = 32 << 20;

pub enum Outgoing {
    Streamed(Incoming),
    Held(Option<Bytes>),
}

/// In lower case. `None` if no host would look for a field in such a body.
pub fn type_with_fields(request: &Parts) -> Option<String> {
    let values = request.headers.get_all(CONTENT_TYPE).iter();
    let stated: String = values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase()).collect();
    let has_fields =
        stated.trim().is_empty() || ["form", "multipart", "json", "text/plain"].iter().any(|it| stated.contains(it));
    has_fields.then_some(stated)
}

/// All of the body, and for a large one the turn that lets it be held. `None` if it is encoded, or too large.
pub async fn read_whole<'a>(
    request: &Parts,
    mut body: Incoming,
    turn: &'a Mutex<()>,
) -> hyper::Result<Option<(Vec<u8>, Option<MutexGuard<'a, ()>>)>> {
    if request.headers.get_all(CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
        return Ok(None);
    }
    let (mut bytes, mut own_turn) = (Vec::new(), None);
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        bytes.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
        if bytes.len() > LARGEST {
            return Ok(None);
        }
        if bytes.len() > SMALL && own_turn.is_none() {
            own_turn = Some(turn.lock().await);
        }
    }
    Ok(Some((bytes, own_turn)))
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Streamed(body) => Pin::new(body).poll_frame(context),
            Self::Held(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Streamed(body) => body.is_end_stream(),
            Self::Held(bytes) => bytes.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Streamed(body) => body.size_hint(),
            Self::Held(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, |bytes| bytes.len() as u64)),
        }
    }
}
