//! Joins each connection to a Unix socket in the sandbox to a new connection to the caller's service.

use std::rc::Rc;

use anyhow::Result;
use tokio::net::{UnixListener, UnixStream};

use super::{State, bounds};
use crate::{Cause, Refusal};

/// Returns a connection that does not block. It is called on the gate's thread, so it must not wait for the service.
pub type UnixConnector = Box<dyn Fn() -> Result<std::os::unix::net::UnixStream> + Send>;

pub async fn serve(state: Rc<State>, listener: UnixListener, connect: UnixConnector) {
    let refuse = |cause| state.refuse(Refusal { host: None, port: None, cause });
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(bounds::PAUSE).await;
            continue;
        };
        let slot = match state.connections.take() {
            Ok(slot) => slot,
            Err(cause) => {
                refuse(cause);
                continue;
            }
        };
        match connect().and_then(|service| Ok(UnixStream::from_std(service)?)) {
            Ok(mut service) => {
                tokio::task::spawn_local(async move {
                    let _ = tokio::io::copy_bidirectional(&mut client, &mut service).await;
                    drop(slot);
                });
            }
            Err(error) => refuse(Cause::Unreachable(format!("{error:#}"))),
        }
    }
}
