//! Answers `GET /metrics`, and `GET /ready` for a probe. Each connection gets one answer, within a bounded time.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const MAX_CONNECTIONS: usize = 128;
/// So that one pod cannot take them all, and keep Prometheus out.
const MAX_FROM_ONE_ADDRESS: usize = 4;
const TIME_TO_ASK: Duration = Duration::from_secs(2);
const TIME_TO_TAKE_THE_ANSWER: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 8 << 10;

pub fn start(listener: &TcpListener, metrics: impl Fn() -> String + Send + Sync + 'static) -> io::Result<()> {
    let (listener, metrics) = (listener.try_clone()?, Arc::new(metrics));
    std::thread::Builder::new().spawn(move || {
        let mut open: Vec<(IpAddr, JoinHandle<io::Result<()>>)> = Vec::new();
        loop {
            let Ok((connection, peer)) = listener.accept() else {
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            open.retain(|(_, thread)| !thread.is_finished());
            let from_there = open.iter().filter(|(address, _)| *address == peer.ip()).count();
            if open.len() < MAX_CONNECTIONS && from_there < MAX_FROM_ONE_ADDRESS {
                let metrics = metrics.clone();
                // A client that gets no answer knows so itself.
                if let Ok(thread) = std::thread::Builder::new().spawn(move || answer(connection, &*metrics)) {
                    open.push((peer.ip(), thread));
                }
            }
        }
    })?;
    Ok(())
}

fn answer(mut connection: TcpStream, metrics: impl Fn() -> String) -> io::Result<()> {
    let (status, body) = match path_asked_for(&mut connection)?.as_deref() {
        Some("/metrics") => ("200 OK", metrics()),
        Some("/ready") => ("200 OK", "ready\n".into()),
        _ => ("404 Not Found", "ask for GET /metrics\n".into()),
    };
    let kind = "Content-Type: text/plain; version=0.0.4; charset=utf-8";
    let reply =
        format!("HTTP/1.1 {status}\r\n{kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
    let (mut rest, deadline) = (reply.as_bytes(), Instant::now() + TIME_TO_TAKE_THE_ANSWER);
    while !rest.is_empty() {
        connection.set_write_timeout(time_left(deadline))?;
        rest = &rest[connection.write(rest)?..];
    }
    Ok(())
}

/// `None` for any other method than GET.
fn path_asked_for(connection: &mut TcpStream) -> io::Result<Option<String>> {
    let (mut head, mut length, deadline) = ([0; MAX_HEAD], 0, Instant::now() + TIME_TO_ASK);
    loop {
        connection.set_read_timeout(time_left(deadline))?;
        match connection.read(&mut head[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head[..length]).map_err(io::Error::other)?.is_complete() {
            let path = request.path.and_then(|target| target.split('?').next());
            return Ok(if request.method == Some("GET") { path.map(str::to_owned) } else { None });
        }
    }
}

/// A socket takes a time of zero for an error, which ends the connection.
fn time_left(deadline: Instant) -> Option<Duration> {
    Some(deadline.saturating_duration_since(Instant::now()))
}
