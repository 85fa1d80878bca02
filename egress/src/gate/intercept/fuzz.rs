//! A token goes only where credentials go, and never comes back. In an input, the byte 0xff stands for the token or for
//! its placeholder.

use std::future::poll_fn;
use std::pin::Pin;

use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use tokio::io::AsyncWriteExt;

use super::{request, websocket};
use crate::injection::{self, OwnCredentials, Place, Scrubber, Secret};

const TOKEN: &str = "tok_Made/Up+0123456789abcdefXYZ";
/// It is in the token however that is escaped.
const SECRET_PART: &[u8] = b"0123456789abcdefXYZ";

thread_local!(static SECRET: [Secret; 1] = [Secret::new(TOKEN.into()).expect("it is a token")]);

fn filled(bytes: &[u8], text: &str) -> Vec<u8> {
    bytes.split(|byte| *byte == 0xff).collect::<Vec<_>>().join(text.as_bytes())
}

fn has_token(bytes: &[u8]) -> bool {
    memmem::find(bytes, SECRET_PART).is_some()
}

fn new_scrubber() -> Scrubber {
    SECRET.with(|[secret]| Scrubber::new(&[secret]))
}

fn run<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().expect("it needs nothing").block_on(work)
}

/// The first byte says where the stream is cut.
pub fn check_scrubber(bytes: &[u8]) {
    let Some((step, rest)) = bytes.split_first() else { return };
    let (sent, mut scrubber) = (filled(rest, TOKEN), new_scrubber());
    let mut passed: Vec<u8> = sent.chunks(usize::from(*step) + 1).flat_map(|chunk| scrubber.push(chunk)).collect();
    passed.extend(scrubber.flush());
    assert!(passed.len() == sent.len() && !has_token(&passed));
}

/// Each line becomes a frame, whose length takes the form that its first byte chooses. The bytes are also sent as they are.
pub fn check_websocket(bytes: &[u8]) {
    let forward = |sent: &[u8]| {
        let mut passed = Vec::new();
        run(websocket::frames(sent, &mut passed, new_scrubber())).ok().map(|()| passed)
    };
    assert!(forward(bytes).is_none_or(|passed| passed.len() == bytes.len()));

    let (mut sent, mut heads) = (Vec::new(), Vec::new());
    for line in bytes.split(|byte| *byte == b'\n') {
        let (kind, payload) = (line.first().copied().unwrap_or(0), filled(line, TOKEN));
        let head = match (kind % 3, u16::try_from(payload.len()).map(u16::to_be_bytes)) {
            (0, Ok([0, length @ ..126])) => vec![0x81, length],
            (1, Ok([high, low])) => vec![0x82, 126, high, low],
            _ => [&[0x81, 127][..], &(payload.len() as u64).to_be_bytes()].concat(),
        };
        heads.push((sent.len(), head.clone()));
        sent.extend(head.into_iter().chain(payload));
    }
    let passed = forward(&sent).expect("the frames are whole");
    assert!(passed.len() == sent.len() && !has_token(&passed));
    assert!(heads.iter().all(|(at, head)| passed[*at..].starts_with(head)));
}

/// The bytes are what a server sends on one decrypted connection.
pub fn check_requests(bytes: &[u8]) {
    if has_token(bytes) {
        return;
    }
    let sent = SECRET.with(|[secret]| filled(bytes, secret.placeholder()));
    run(async {
        let (mut server, gate) = tokio::io::duplex(sent.len() + (1 << 20));
        server.write_all(&sent).await.and(server.shutdown().await).expect("there is room");
        let sent = &sent;
        let answer = service_fn(|request: Request<Incoming>| async move {
            let (head, mut body) = request.into_parts();
            SECRET.with(|secrets| check_request(head, &body, secrets, sent));
            while let Some(Ok(_)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {}
            Ok::<_, hyper::Error>(Response::new(String::new()))
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .half_close(true)
            .serve_connection(TokioIo::new(gate), answer)
            .await;
    });
}

fn check_request(mut head: Parts, body: &Incoming, secrets: &[Secret], all: &[u8]) {
    let (name, only) = ("a.test".parse().expect("a name"), ["GET,POST a.test/own/*".parse().expect("a rule")]);
    if request::check(&head, &name, 443, &only).is_err() {
        return;
    }
    request::clean(&mut head, body);
    let places = [Place::Query("key".into())];
    let own = OwnCredentials::new(vec![secrets[0].placeholder().into()], Vec::new());
    own.admit_head(&head, &places);
    for kind in ["json", "multipart", "urlencoded"] {
        own.admit_body(all.rsplit(|byte| *byte == 0).next().unwrap_or_default(), kind, &places);
    }
    if injection::insert(&mut head, secrets, &places, &mut new_scrubber()).is_err() {
        return;
    }

    let (headers, path) = (&head.headers, head.uri.path());
    assert!(head.uri.authority().is_none() && headers.get_all(HOST).iter().count() == 1, "{head:?}");
    assert!(
        path.starts_with("/own/") && !path.split('/').any(|it| it == "..") && !has_token(path.as_bytes()),
        "{head:?}"
    );
    assert!(headers.get_all(CONTENT_LENGTH).iter().chain(headers.get_all(TRANSFER_ENCODING)).count() <= 1, "{head:?}");
    for (name, _) in headers.iter().filter(|(_, value)| has_token(value.as_bytes())) {
        assert!(name == AUTHORIZATION || name.as_str().ends_with("key") || name.as_str().ends_with("token"), "{name}");
    }
    let pairs = head.uri.query().unwrap_or_default().split('&');
    assert!(pairs.filter(|pair| has_token(pair.as_bytes())).all(|pair| pair.starts_with("key=tok_")), "{head:?}");
}
