//! Moves bytes between two connections. An idle or stalled connection holds no buffer of its own.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::net::{RecvFlags, Shutdown, recv, shutdown, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::State;
use super::bounds::{self, Slot};
use crate::traffic::{Counter, Counters};

/// Pipes count against a quota that all of the user's processes share, so a stalled server gets to hold only these.
const PIPES: usize = 4;
const PIPE_BYTES: usize = 512 * 1024;
const COPY_BYTES: usize = 64 * 1024;
/// The server's own keep-alive probes end at the gate.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// The connection that a server's connection is joined to.
pub struct Onward {
    pub stream: TcpStream,
    /// How many bytes may be passed to it. Any more are dropped.
    pub allowance: usize,
    /// Set if it is a proxy that has been sent a password along with a request.
    pub withholds_errors: bool,
}

impl From<TcpStream> for Onward {
    fn from(stream: TcpStream) -> Self {
        Self { stream, allowance: usize::MAX, withholds_errors: false }
    }
}

pub fn tune(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    Ok(sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE)?)
}

/// Makes the close of `stream` an error to its peer, and not an orderly end.
pub fn reset(stream: &TcpStream) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Drops bytes that have been peeked at.
pub fn discard(stream: &TcpStream, mut length: usize) -> io::Result<()> {
    // With this flag TCP copies nothing, and the buffer only gives the length.
    let mut unused = [std::mem::MaybeUninit::uninit(); COPY_BYTES];
    while length > 0 {
        match recv(stream, &mut unused[..length.min(COPY_BYTES)], RecvFlags::TRUNC)?.1 {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            dropped => length -= dropped,
        }
    }
    Ok(())
}

/// `unsent` is held until the client has nothing more to send.
pub async fn run(state: &State, client: &TcpStream, onward: Onward, counters: &Counters, unsent: Option<Slot>) {
    counters.connections.add(1);
    let outbound = async {
        // If the gate ends first, the host must not take a part for the whole.
        let unfinished = ResetOnDrop(&onward.stream);
        let outcome = pump(&state.buffers, client, &onward.stream, onward.allowance, &counters.sent).await;
        std::mem::forget(unfinished);
        drop(unsent);
        outcome
    };
    let inbound = async {
        if onward.withholds_errors
            && let Some(answer) = replacement_for_error(&onward.stream).await.map_err(drop)?
        {
            client.async_io(Interest::WRITABLE, || client.try_write(answer.as_bytes())).await.map_err(drop)?;
            return shutdown(client, Shutdown::Write).map_err(drop);
        }
        pump(&state.buffers, &onward.stream, client, usize::MAX, &counters.received).await
    };
    if tokio::try_join!(outbound, inbound).is_err() {
        reset(client);
        reset(&onward.stream);
    }
}

/// A proxy's error page may quote the request, password and all, and cannot be told from the host's own. So if the
/// answer is an error, this returns one with the same status and nothing else, to send in its place.
async fn replacement_for_error(proxy: &TcpStream) -> io::Result<Option<String>> {
    let mut start = [0; "HTTP/1.1 200".len()];
    while proxy.peek(&mut start).await? < start.len() && !proxy.ready(Interest::READABLE).await?.is_read_closed() {
        tokio::time::sleep(bounds::PAUSE).await;
    }
    let status =
        str::from_utf8(&start[9..]).ok().and_then(|digits| digits.parse().ok()).filter(|status| *status >= 200);
    Ok(match status.unwrap_or(502_u16) {
        ..400 => None,
        status => Some(format!("HTTP/1.1 {status} Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")),
    })
}

struct ResetOnDrop<'a>(&'a TcpStream);

impl Drop for ResetOnDrop<'_> {
    fn drop(&mut self) {
        reset(self.0);
    }
}

enum Broken {
    Source,
    Sink,
}

/// One direction. It fails if its source does. If its sink fails, the other direction still has to deliver what the
/// sink sent last, such as the error that it hung up with.
async fn pump(
    buffers: &Buffers,
    from: &TcpStream,
    to: &TcpStream,
    mut allowance: usize,
    counter: &Counter,
) -> Result<(), ()> {
    let mut is_bulk = false;
    loop {
        from.readable().await.map_err(drop)?;
        let pipe = if is_bulk && allowance > 0 { buffers.take_pipe() } else { None };
        let spliced = match pipe {
            Some(pipe) => pipe.carry(from, to, allowance).await,
            None => Ok(None),
        };
        // `splice` also stops at TCP's urgent mark, so only `recv` can say that there is nothing more.
        let moved = match spliced {
            Ok(None | Some(0)) => buffers.copy(from, to, allowance).await,
            other => other,
        };
        match moved {
            Ok(None) => tokio::task::consume_budget().await,
            Ok(Some(0)) => {
                let _ = shutdown(to, Shutdown::Write);
                return Ok(());
            }
            Ok(Some(length)) => {
                counter.add(length);
                allowance -= length;
                is_bulk |= length == COPY_BYTES;
                tokio::task::consume_budget().await;
            }
            Err(Broken::Sink) => return Ok(()),
            Err(Broken::Source) => return Err(()),
        }
    }
}

/// `None` if there was nothing to move after all, and 0 at the end of the stream.
type Moved = Result<Option<usize>, Broken>;

fn unless_blocked<T>(result: io::Result<T>, broken: Broken) -> Result<Option<T>, Broken> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some).map_err(|_| broken),
    }
}

/// What all connections share.
#[derive(Default)]
pub struct Buffers {
    bytes: RefCell<Vec<u8>>,
    idle_pipes: RefCell<Vec<(OwnedFd, OwnedFd)>>,
    pipes_in_use: std::cell::Cell<usize>,
}

impl Buffers {
    /// Shows `look` up to `most` of the bytes that are waiting in `stream`, and leaves them there.
    pub fn peek<T>(&self, stream: &TcpStream, most: usize, look: impl FnOnce(&[u8]) -> io::Result<T>) -> io::Result<T> {
        let mut bytes = self.bytes.borrow_mut();
        bytes.resize(COPY_BYTES, 0);
        let (length, _) = recv(stream, &mut bytes[..most.min(COPY_BYTES)], RecvFlags::PEEK)?;
        look(&bytes[..length])
    }

    /// Takes from the source only what the sink has accepted, so nothing is ever left over to keep. If `most`
    /// is 0, it drops what it finds.
    async fn copy(&self, from: &TcpStream, to: &TcpStream, most: usize) -> Moved {
        to.writable().await.map_err(|_| Broken::Sink)?;
        let pass_on =
            |bytes: &[u8]| Ok(if bytes.is_empty() || most == 0 { Ok(bytes.len()) } else { to.try_write(bytes) });
        let peeked =
            from.try_io(Interest::READABLE, || self.peek(from, if most == 0 { COPY_BYTES } else { most }, pass_on));
        let Some(written) = unless_blocked(peeked, Broken::Source)? else { return Ok(None) };
        let length = unless_blocked(written, Broken::Sink)?;
        discard(from, length.unwrap_or(0)).map_err(|_| Broken::Source)?;
        Ok(length.filter(|length| most > 0 || *length == 0))
    }

    fn take_pipe(&self) -> Option<PooledPipe<'_>> {
        let create = || {
            if self.pipes_in_use.get() >= PIPES {
                return None;
            }
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // If the quota refuses, it works at its usual size.
            let _ = fcntl_setpipe_size(&ends.1, PIPE_BYTES);
            Some(ends)
        };
        let ends = self.idle_pipes.borrow_mut().pop().or_else(create)?;
        self.pipes_in_use.set(self.pipes_in_use.get() + 1);
        Some(PooledPipe { buffers: self, ends: Some(ends), held: 0 })
    }
}

struct PooledPipe<'a> {
    buffers: &'a Buffers,
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl PooledPipe<'_> {
    /// Moves pages, and copies nothing.
    async fn carry(mut self, from: &TcpStream, to: &TcpStream, most: usize) -> Moved {
        let Some((read_end, write_end)) = &self.ends else { return Ok(None) };
        let filled = splice(from, None, write_end, None, most.min(PIPE_BYTES), SpliceFlags::NONBLOCK);
        let length = unless_blocked(filled.map_err(Into::into), Broken::Source)?;
        self.held = length.unwrap_or(0);
        while self.held > 0 {
            let drain = || Ok(splice(read_end, None, to, None, self.held, SpliceFlags::NONBLOCK)?);
            self.held -= to.async_io(Interest::WRITABLE, drain).await.map_err(|_| Broken::Sink)?;
        }
        Ok(length)
    }
}

impl Drop for PooledPipe<'_> {
    fn drop(&mut self) {
        self.buffers.pipes_in_use.set(self.buffers.pipes_in_use.get() - 1);
        // One that still holds bytes must never serve another connection.
        if self.held == 0
            && let Some(ends) = self.ends.take()
        {
            self.buffers.idle_pipes.borrow_mut().push(ends);
        }
    }
}
