//! Connects to the first of a host's addresses that answers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::transfer;
use crate::Cause;

pub const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// RFC 8305's head start. The server cannot race addresses itself, as the gate accepts each at once.
const HEAD_START: Duration = Duration::from_millis(250);

async fn connect(address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((address, port)).await?;
    transfer::tune(&stream)?;
    Ok(stream)
}

pub async fn first_to_answer(addresses: &[IpAddr], port: u16) -> Result<TcpStream, Cause> {
    let unreachable = |error: io::Error| Cause::Unreachable(error.to_string());
    if let [only] = addresses {
        return connect(*only, port).await.map_err(unreachable);
    }
    let mut failure = Cause::Unreachable("its name does not resolve".into());
    let (mut waiting, mut attempts) = (addresses.iter(), JoinSet::new());
    loop {
        if let Some(&address) = waiting.next() {
            attempts.spawn_local(connect(address, port));
        }
        let head_start = if waiting.len() > 0 { HEAD_START } else { Duration::MAX };
        match tokio::time::timeout(head_start, attempts.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
            Ok(Some(Ok(Err(error)))) => failure = unreachable(error),
            Ok(None) => return Err(failure),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}
