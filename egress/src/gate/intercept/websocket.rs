//! Forwards a WebSocket. What the server sends goes as it is, and the host's frames are scrubbed one by one.

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::injection::Scrubber;

const MASKED: u8 = 0x80;

pub struct Upgrade {
    pub inner: OnUpgrade,
    pub outer: OnUpgrade,
    pub scrubber: Scrubber,
}

impl Upgrade {
    pub async fn forward(self) -> io::Result<()> {
        let (inner, outer) = tokio::try_join!(self.inner, self.outer).map_err(io::Error::other)?;
        let (mut from_server, to_server) = tokio::io::split(TokioIo::new(inner));
        let (from_host, mut to_host) = tokio::io::split(TokioIo::new(outer));
        tokio::select! {
            sent = tokio::io::copy(&mut from_server, &mut to_host) => sent.map(drop),
            received = frames(from_host, to_server, self.scrubber) => received,
        }
    }
}

/// Only the frames' lengths are read, so that the end of one is never held back for the next.
pub async fn frames(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
) -> io::Result<()> {
    let mut from = BufReader::new(from);
    while !from.fill_buf().await?.is_empty() {
        let mut out = vec![from.read_u8().await?, from.read_u8().await?];
        let mut left = match out[1] {
            MASKED.. => return Err(io::Error::other("a host must not mask its frames")),
            126 => from.read_u16().await.inspect(|length| out.extend(length.to_be_bytes()))?.into(),
            127 => from.read_u64().await.inspect(|length| out.extend(length.to_be_bytes()))?,
            length => u64::from(length),
        };
        while left > 0 {
            let available = from.fill_buf().await?;
            let length = available.len().min(usize::try_from(left).unwrap_or(usize::MAX));
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            out.extend(scrubber.push(&available[..length]));
            from.consume(length);
            left -= length as u64;
            if left > 0 {
                to.write_all(&std::mem::take(&mut out)).await?;
            }
        }
        out.extend(scrubber.flush());
        to.write_all(&out).await?;
        to.flush().await?;
    }
    to.shutdown().await
}
