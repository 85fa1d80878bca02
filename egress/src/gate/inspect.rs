//! Reads the name that a connection asks for, from its ClientHello or its first request. Nothing is decrypted.

use std::io::ErrorKind;

use rustls::server::Acceptor;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{State, bounds};
use crate::rules::{HTTP, split_port};
use crate::{Cause, Host};

pub const MAX_HEADERS: usize = 200;

#[derive(Debug, PartialEq)]
pub enum Reading {
    Incomplete,
    /// `None` if it names no host, or cannot be read in only one way.
    Complete(Option<Host>),
}

/// The bytes are only peeked at. They stay in the socket, so a slow handshake costs the gate no memory.
///
/// An error means that the client has gone, or with a cause, that it must go.
pub async fn requested_host(state: &State, stream: &TcpStream, port: u16) -> Result<Option<Host>, Option<Cause>> {
    let read = if port == HTTP { read_request } else { read_hello };
    let (mut unfinished, mut seen) = (None, 0);
    let until_complete = async {
        loop {
            let is_closed = stream.ready(Interest::READABLE).await.map_err(|_| None)?.is_read_closed();
            // Reporting that it would block is what makes the next wait last until more has come.
            let reading = stream.try_io(Interest::READABLE, || {
                state.buffers.peek(stream, bounds::HANDSHAKE_BYTES, |bytes| {
                    seen = bytes.len();
                    match read(bytes) {
                        Reading::Complete(host) => Ok(host),
                        Reading::Incomplete if is_closed || seen == bounds::HANDSHAKE_BYTES => Ok(None),
                        Reading::Incomplete => Err(ErrorKind::WouldBlock.into()),
                    }
                })
            });
            match reading {
                Ok(host) if seen > 0 => return Ok(host),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return Err(None),
            }
            if seen > 0 {
                unfinished = Some(unfinished.take().map_or_else(|| state.handshakes.take(), Ok)?);
                // Each try reads from the start, so a trickle must not get one for each byte.
                tokio::time::sleep(bounds::PAUSE).await;
            }
        }
    };
    let outcome = tokio::time::timeout(bounds::HANDSHAKE_TIME, until_complete).await;
    // Browsers open connections that they may never use.
    outcome.unwrap_or(Err((seen > 0).then_some(Cause::NoName)))
}

pub fn read_hello(mut bytes: &[u8]) -> Reading {
    let next_record = |at: &usize| Some(at + 5 + usize::from(u16::from_be_bytes(*bytes.get(at + 3..)?.first_chunk()?)));
    if std::iter::successors(Some(0), next_record).nth(bounds::HANDSHAKE_RECORDS + 1).is_some() {
        return Reading::Complete(None);
    }
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(accepted)) => {
                return Reading::Complete(accepted.client_hello().server_name().and_then(|name| name.parse().ok()));
            }
            Some(None) => {}
            None => return Reading::Complete(None),
        }
    }
    Reading::Incomplete
}

pub fn read_request(bytes: &[u8]) -> Reading {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) => Reading::Incomplete,
        Ok(httparse::Status::Complete(_)) => Reading::Complete(host_of(&request)),
        Err(_) => Reading::Complete(None),
    }
}

/// A second `Host`, or a target that has a host of its own, could mean another host to whoever reads it next.
fn host_of(request: &httparse::Request) -> Option<Host> {
    let mut hosts = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    let (Some(header), None) = (hosts.next(), hosts.next()) else { return None };
    let (host, port) = split_port(str::from_utf8(header.value).ok()?).ok()?;
    let is_plain =
        request.path.is_some_and(|path| path.starts_with('/') || path == "*") && request.method != Some("CONNECT");
    if is_plain && port.is_none_or(|port| port == HTTP) { host.parse().ok() } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> Reading {
        Reading::Complete(Some(name.parse().unwrap()))
    }

    /// A hello with one suite, the signature algorithms, and an extension for each of `names`.
    fn hello(names: &[&str], record_size: usize) -> Vec<u8> {
        let sized = |bytes: &[u8]| [&u16::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat();
        let name = |name: &&str| [&[0, 0][..], &sized(&sized(&[&[0][..], &sized(name.as_bytes())].concat()))].concat();
        let extensions: Vec<u8> = names.iter().flat_map(name).chain([0, 13, 0, 4, 0, 2, 4, 3]).collect();
        let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0xc0, 0x2b, 1, 0], &sized(&extensions)].concat();
        let message = [&[1, 0][..], &sized(&body)].concat();
        message.chunks(record_size).flat_map(|part| [&[22, 3, 1][..], &sized(part)].concat()).collect()
    }

    #[test]
    fn a_hello_is_read_however_it_is_split() {
        for record_size in [1, 7, 1000] {
            let bytes = hello(&["API.Example.com"], record_size);
            assert_eq!(read_hello(&bytes), named("api.example.com"));
            assert!((0..bytes.len()).all(|length| read_hello(&bytes[..length]) == Reading::Incomplete));
        }
    }

    #[test]
    fn a_doubtful_hello_names_nobody() {
        let doubtful: [&[&str]; 5] = [&[], &["a.test", "b.test"], &["a.test\0.b.test"], &["a.test\r\n"], &["0x7f.1"]];
        for names in doubtful {
            assert_eq!(read_hello(&hello(names, 1000)), Reading::Complete(None), "{names:?}");
        }
        let long_name = ["a".repeat(60).as_str(); 2].join(".");
        assert_eq!(read_hello(&hello(&[&long_name], 2)), named(&long_name));
        assert_eq!(read_hello(&hello(&[&long_name], 1)), Reading::Complete(None), "too many records");
        assert_eq!(read_hello(b"SSH-2.0-OpenSSH\r\n"), Reading::Complete(None));
    }

    #[test]
    fn a_request_names_one_host_or_none() {
        assert_eq!(read_request(b"GET / HTTP/1.1\r\nhOsT: A.test.:80\r\n\r\nbody"), named("a.test"));
        assert_eq!(read_request(b"GET / HTTP/1.1\r\nHost: a.test\r\n"), Reading::Incomplete);
        for doubtful in [
            "GET / HTTP/1.0\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test\r\n b.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test\r\nHost : b.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test:8080\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test@b.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: [fe80::1%eth0]\r\n\r\n",
            "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
            "CONNECT b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
            "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        ] {
            assert_eq!(read_request(doubtful.as_bytes()), Reading::Complete(None), "{doubtful:?}");
        }
    }
}
