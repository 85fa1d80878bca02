//! Connects to where a connection has been allowed to go, directly or through the caller's proxy.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;

use super::dial::{self, LOOPBACK};
use super::names::{FRESH, Failure};
use super::transfer::Onward;
use super::{State, bounds, upstream};
use crate::rules::{HTTP, HTTPS};
use crate::{Cause, Host, Hostname};

/// Where a connection has been allowed to go.
pub enum Destination {
    Address(IpAddr),
    Localhost,
    /// To the name's own addresses, whichever the server dialled.
    Name(Hostname),
}

pub fn silence() -> Cause {
    Cause::Unreachable(format!("no answer within {} seconds", bounds::CONNECT_TIME.as_secs()))
}

pub async fn connect_to_name(state: &State, name: &Hostname, dialled: SocketAddr) -> Result<TcpStream, Cause> {
    Ok(connect(state, None, &Destination::Name(name.clone()), dialled).await?.stream)
}

pub async fn connect(
    state: &State,
    client: Option<&TcpStream>,
    destination: &Destination,
    dialled: SocketAddr,
) -> Result<Onward, Cause> {
    let port = dialled.port();
    let host = match destination {
        Destination::Localhost => return connect_to_localhost(state, dialled).await,
        Destination::Address(address) => Host::Address(*address),
        Destination::Name(name) => Host::Name(name.clone()),
    };
    let routes = state.routes();
    let proxy = routes.proxies.for_host(&host, port);
    let addresses = |max_age| current_addresses(state, &host, dialled, max_age, proxy.is_some());
    let known = addresses(FRESH).await?;

    let Some(proxy) = proxy else {
        let failure = match dial::first_to_answer(&known, port).await {
            Ok(stream) => return Ok(stream.into()),
            Err(failure) => failure,
        };
        // The host may have moved since it was looked up.
        let moved: Vec<IpAddr> =
            addresses(Duration::ZERO).await?.into_iter().filter(|it| !known.contains(it)).collect();
        return if moved.is_empty() {
            Err(failure)
        } else {
            dial::first_to_answer(&moved, port).await.map(Onward::from)
        };
    };
    // On another port it may be HTTPS, which would use the proxy, or a database, which would not.
    if ![HTTP, HTTPS].contains(&port)
        && let Ok(Ok(stream)) =
            tokio::time::timeout(bounds::DIRECT_TIME_BEHIND_PROXY, dial::first_to_answer(&known, port)).await
    {
        return Ok(stream.into());
    }
    upstream::connect(state, client, proxy, &host, port).await
}

/// A service may listen on either of the two, whichever the server's library chose for `localhost`.
async fn connect_to_localhost(state: &State, dialled: SocketAddr) -> Result<Onward, Cause> {
    let is_twin = |it: &IpAddr| LOOPBACK.contains(&dialled.ip()) && *it != dialled.ip();
    let is_allowed = |it: &IpAddr| state.routes().rules.check_address(*it, dialled.port(), |_| true).is_ok();
    let addresses: Vec<IpAddr> =
        [dialled.ip()].into_iter().chain(LOOPBACK.into_iter().filter(is_twin).filter(is_allowed)).collect();
    dial::first_to_answer(&addresses, dialled.port()).await.map(Onward::from)
}

/// Vetted, with the one that was dialled first. None if the name does not resolve here.
async fn current_addresses(
    state: &State,
    host: &Host,
    dialled: SocketAddr,
    max_age: Duration,
    is_proxied: bool,
) -> Result<Vec<IpAddr>, Cause> {
    let name = match host {
        Host::Address(address) => return Ok(vec![*address]),
        Host::Name(name) => name,
    };
    let found = match state.names.entry(name, &state.routes().rules).look_up(max_age, is_proxied).await {
        Ok(found) => found,
        Err(Failure::Busy) => return Err(Cause::TooMany("lookups at once")),
        Err(Failure::NoSuchName | Failure::NoAnswer) => return Ok(Vec::new()),
    };
    let mut addresses = state.vetted(name, &found, &[dialled.port()]).await?;
    addresses.sort_by_key(|address| *address != dialled.ip());
    Ok(addresses)
}

impl State {
    /// Those of `found` that `name` may lead to on any of `ports`. If there is none, the reason for the last.
    pub(super) async fn vetted(&self, name: &Hostname, found: &[IpAddr], ports: &[u16]) -> Result<Vec<IpAddr>, Cause> {
        let (routes, mut vetted, mut objection) = (self.routes(), Vec::new(), Cause::NoRule);
        for &address in found {
            for &port in ports.iter().rev() {
                match routes.rules.vet(name, address, port, |it| self.names.is_own(it)) {
                    Ok(()) => {}
                    // Under a wildcard, with which a stranger's name could otherwise lead into a local network there.
                    Err(Cause::PrivateAddress(_)) if self.names.is_a_vpns_stand_in(address).await => {}
                    Err(cause) => {
                        objection = cause;
                        continue;
                    }
                }
                vetted.push(address);
                break;
            }
        }
        if vetted.is_empty() { Err(objection) } else { Ok(vetted) }
    }
}
