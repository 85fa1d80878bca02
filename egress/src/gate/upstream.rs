//! Goes through the caller's proxy. The server never speaks to it, and never sees its password.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio_socks::TargetAddr;
use tokio_socks::tcp::Socks5Stream;

use super::inspect::MAX_HEADERS;
use super::transfer::{self, Onward};
use super::{State, bounds, dial};
use crate::proxy::{Protocol, Proxy};
use crate::rules::HTTP;
use crate::{Cause, Host};

const MAX_ANSWER: usize = 8 * 1024;

pub async fn connect(
    state: &State,
    client: Option<&TcpStream>,
    proxy: &Proxy,
    host: &Host,
    port: u16,
) -> Result<Onward, Cause> {
    let failed =
        |why: &dyn std::fmt::Display| Cause::Unreachable(format!("the proxy {}:{}: {why}", proxy.host, proxy.port));
    let addresses = match &proxy.host {
        Host::Address(address) => vec![*address],
        Host::Name(name) => state.names.for_gate(name).await.unwrap_or_default(),
    };
    let mut stream = dial::first_to_answer(&addresses, proxy.port).await.map_err(|cause| match cause {
        Cause::Unreachable(why) => failed(&why),
        other => other,
    })?;
    let authorization = match &proxy.protocol {
        Protocol::Http { authorization } => authorization,
        Protocol::Socks { login } => {
            return socks(stream, login.as_ref(), host, port).await.map(Onward::from).map_err(|error| failed(&error));
        }
    };
    let peeked = |bytes: &[u8]| Ok(PlainRequest::read(bytes, host, authorization));
    let plain = match client {
        Some(client) if port == HTTP => state.buffers.peek(client, bounds::HANDSHAKE_BYTES, peeked).ok().flatten(),
        _ => None,
    };
    let Some((request, client)) = plain.zip(client) else {
        tunnel(&mut stream, authorization, host, port).await.map_err(|error| failed(&error))?;
        return Ok(stream.into());
    };
    transfer::discard(client, request.original_length).map_err(|error| failed(&error))?;
    stream.write_all(&request.head).await.map_err(|error| failed(&error))?;
    if request.awaits_continue {
        let sent = client.async_io(Interest::WRITABLE, || client.try_write(b"HTTP/1.1 100 Continue\r\n\r\n")).await;
        sent.map_err(|error| failed(&error))?;
    }
    state.traffic.of(host).sent.add(request.original_length);
    Ok(Onward { stream, allowance: request.body_length, withholds_errors: !authorization.is_empty() })
}

/// The proxy always gets the name, since it may be the only one that can look it up.
async fn socks(
    stream: TcpStream,
    login: Option<&(String, String)>,
    host: &Host,
    port: u16,
) -> tokio_socks::Result<TcpStream> {
    let target = match host {
        Host::Address(address) => TargetAddr::Ip((*address, port).into()),
        Host::Name(name) => TargetAddr::Domain(name.as_str().into(), port),
    };
    let connected = match login {
        Some((user, password)) => Socks5Stream::connect_with_password_and_socket(stream, target, user, password).await,
        None => Socks5Stream::connect_with_socket(stream, target).await,
    };
    Ok(connected?.into_inner())
}

async fn tunnel(stream: &mut TcpStream, authorization: &str, host: &Host, port: u16) -> io::Result<()> {
    let request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{authorization}\r\n");
    stream.write_all(request.as_bytes()).await?;
    // Byte by byte, because what follows the answer is the host's.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_ANSWER {
        answer.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(&answer).ok().filter(httparse::Status::is_complete).and(response.code) {
        Some(200..300) => Ok(()),
        Some(407) => Err(io::Error::other("it wants another user and password (407)")),
        Some(status) => Err(io::Error::other(format!("it answered {status}"))),
        None => Err(io::Error::other("its answer is not HTTP")),
    }
}

/// Many proxies tunnel only to 443, so a request on port 80 is put to them as a request. They would take whatever
/// follows it for another, to any host, so only one of a known length can go this way, and nothing after it.
struct PlainRequest {
    head: Vec<u8>,
    original_length: usize,
    body_length: usize,
    /// The client sends its body only once it is told to. The gate tells it, since many proxies cannot.
    awaits_continue: bool,
}

impl PlainRequest {
    fn read(bytes: &[u8], host: &Host, authorization: &str) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(original_length) = request.parse(bytes).ok()? else { return None };
        // TRACE would echo the request, and a careless proxy's password with it.
        let method =
            request.method.filter(|method| !["TRACE", "CONNECT"].contains(&method.to_ascii_uppercase().as_str()))?;
        let path = request.path.filter(|path| path.starts_with('/'))?;
        let first = format!(
            "{method} http://{host}{path} HTTP/1.{}\r\nHost: {host}\r\nConnection: close\r\n",
            request.version?
        );
        let (mut head, mut body_length) = ([first.as_str(), authorization].concat().into_bytes(), None);
        for header in request.headers.iter() {
            match header.name.to_ascii_lowercase().as_str() {
                "transfer-encoding" | "upgrade" => return None,
                "content-length" if body_length.is_some() => return None,
                "content-length" => body_length = Some(str::from_utf8(header.value).ok()?.parse().ok()?),
                "host" | "expect" | "connection" | "keep-alive" | "proxy-connection" | "proxy-authorization" => {}
                _ => head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat()),
            }
        }
        // A proxy may ignore the length of a GET, and read its body as a request.
        if body_length.is_some_and(|length| length > 0) && !["POST", "PUT", "PATCH"].contains(&method) {
            return None;
        }
        head.extend(
            body_length
                .map(|length| format!("Content-Length: {length}\r\n"))
                .unwrap_or_default()
                .bytes()
                .chain(*b"\r\n"),
        );
        let is_expect = |header: &httparse::Header| header.name.eq_ignore_ascii_case("expect");
        let awaits_continue = request.version == Some(1) && request.headers.iter().any(is_expect);
        Some(Self { head, original_length, body_length: body_length.unwrap_or(0), awaits_continue })
    }
}
