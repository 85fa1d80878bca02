//! Lets the user's browser reach a server for the time of a sign-in.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bulkhead_egress::Gate;

const TIME_TO_SIGN_IN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Callbacks {
    /// The ports that lead to the server, and until when. With `None`, for as long as it runs.
    forwarded: BTreeMap<u16, Option<Instant>>,
}

impl Callbacks {
    pub fn beside(listeners: &[TcpListener]) -> Self {
        let ports = listeners.iter().filter_map(|listener| listener.local_addr().ok());
        Self { forwarded: ports.map(|address| (address.port(), None)).collect() }
    }

    pub fn is_forwarded(&self, port: u16) -> bool {
        self.forwarded.get(&port).is_some_and(|end| end.is_none_or(|end| Instant::now() < end))
    }

    /// It fails if another program has the port, since the browser would take the server's address to that one.
    pub fn forward(&mut self, port: u16, gate: &mut Gate) -> Result<()> {
        if self.is_forwarded(port) {
            return Ok(());
        }
        let mut listeners = Vec::new();
        for address in [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)] {
            match TcpListener::bind((address, port)) {
                Ok(listener) => listeners.push(listener),
                Err(error) if address.is_ipv6() && error.kind() != ErrorKind::AddrInUse => {}
                Err(error) => {
                    bail!("the browser could not come back to port {port}: {error}; end the program that has it")
                }
            }
        }
        // Before the gate's own time begins, so that this never outlasts it.
        let end = Instant::now() + TIME_TO_SIGN_IN;
        gate.forward_inward(listeners, TIME_TO_SIGN_IN)?;
        self.forwarded.insert(port, Some(end));
        Ok(())
    }
}
