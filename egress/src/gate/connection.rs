//! One connection from the server: decides where it may go, connects there, and relays.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;

use super::bounds::{self, Slot};
use super::dial::{self, LOOPBACK};
use super::names::{FRESH, Failure};
use super::relay::{self, Onward};
use super::{DNS_PORT, State, dns, inspect, intercept, upstream};
use crate::injection::SecretInjector;
use crate::rules::{HTTP, HTTPS, Opening};
use crate::{Cause, Host, Hostname, Refusal};

/// Where a connection has been allowed to go.
enum Destination {
    Address(IpAddr),
    Localhost,
    /// To the name's own addresses, whichever the server dialled.
    Name(Hostname),
}

pub async fn handle(state: &State, stream: TcpStream, unsent: Slot) {
    // Every address is local in the sandbox, so this end of the connection has the one that was dialled.
    let Ok(local) = stream.local_addr() else { return };
    let dialled = SocketAddr::new(local.ip().to_canonical(), local.port());
    let refuse = |host, cause| {
        relay::reset(&stream);
        state.refuse(Refusal { host: Some(host), port: Some(dialled.port()), cause });
    };
    let destination = match decide(state, &stream, dialled).await {
        Ok(destination) => destination,
        Err(Some(_)) if dialled.port() == DNS_PORT => {
            drop(unsent);
            return dns::serve_tcp(state, stream).await.unwrap_or_default();
        }
        Err(Some((host, cause))) => return refuse(host, cause),
        Err(None) => return,
    };
    if let Destination::Name(name) = &destination
        && let Some(injector) = injector_for(state, name, dialled.port())
    {
        drop(unsent);
        return Box::pin(intercept::serve(state, injector, stream, name, dialled)).await;
    }
    let host = match &destination {
        Destination::Name(name) => Host::Name(name.clone()),
        Destination::Address(_) | Destination::Localhost => Host::Address(dialled.ip()),
    };
    // Boxed, so that a connection does not carry the room for it for the rest of its life.
    let connecting = Box::pin(connect(state, Some(&stream), &destination, dialled));
    match tokio::time::timeout(bounds::CONNECT_TIME, connecting).await.unwrap_or_else(|_| Err(silence())) {
        Ok(onward) => relay::run(state, &stream, onward, &state.traffic.of(&host), Some(unsent)).await,
        Err(cause) => refuse(host, cause),
    }
}

fn injector_for<'a>(state: &'a State, name: &Hostname, port: u16) -> Option<&'a SecretInjector> {
    state.injector.as_ref().filter(|injector| !injector.secrets_for(name, port).is_empty())
}

pub fn silence() -> Cause {
    Cause::Unreachable(format!("no answer within {} seconds", bounds::CONNECT_TIME.as_secs()))
}

pub async fn connect_to_name(state: &State, name: &Hostname, dialled: SocketAddr) -> Result<TcpStream, Cause> {
    Ok(connect(state, None, &Destination::Name(name.clone()), dialled).await?.stream)
}

/// An error with no cause means that the client has gone.
async fn decide(state: &State, stream: &TcpStream, dialled: SocketAddr) -> Result<Destination, Option<(Host, Cause)>> {
    let (address, port) = (dialled.ip(), dialled.port());
    let by_address = |cause| (Host::Address(address), cause);
    // A wider rule for its address must not take a host's secret away.
    let has_secret = state.injector.is_some()
        && state.names.behind(address, |name| injector_for(state, name, port).is_some()).is_some();
    let is_any_public = match state.rules.check_address(address, port, |it| state.names.is_own(it)) {
        Ok(Opening::Literal | Opening::Localhost) if has_secret => true,
        Ok(Opening::Literal) => return Ok(Destination::Address(address)),
        Ok(Opening::Localhost) => return Ok(Destination::Localhost),
        Ok(Opening::AnyPublic) => true,
        Err(Cause::NoRule) => false,
        Err(cause) => return Err(Some(by_address(cause))),
    };
    let remembered = state.names.behind(address, |name| state.rules.check_name(name, port).is_ok());
    if remembered.is_none() && !is_any_public {
        // The server may have meant a name that is allowed on another port.
        let by_name = |name: Hostname| state.rules.check_name(&name, port).err().map(|cause| (Host::Name(name), cause));
        return Err(state.names.behind(address, |_| true).and_then(by_name).or(Some(by_address(Cause::NoRule))));
    }
    let by_memory = remembered.map_or(Destination::Address(address), Destination::Name);
    if ![HTTP, HTTPS].contains(&port) && !has_secret {
        return Ok(by_memory);
    }
    // Many sites share an address, so here it does not say which of them is meant.
    match inspect::requested_host(state, stream, port).await.map_err(|cause| cause.map(by_address))? {
        Some(Host::Name(name)) => match state.rules.check_name(&name, port) {
            Ok(()) => Ok(Destination::Name(name)),
            Err(cause) => Err(Some((Host::Name(name), cause))),
        },
        // TLS to an address has no name. A request always has a host, and one that cannot be read might be a denied one.
        host if is_any_public && (host.is_some() || port == HTTPS) => Ok(by_memory),
        _ => Err(Some(by_address(Cause::NoName))),
    }
}

async fn connect(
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
    let proxy = state.proxies.for_host(&host, port);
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
    let is_allowed = |it: &IpAddr| state.rules.check_address(*it, dialled.port(), |_| true).is_ok();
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
    let found = match state.names.entry(name, &state.rules).look_up(max_age, is_proxied).await {
        Ok(found) => found,
        Err(Failure::Busy) => return Err(Cause::TooMany("lookups at once")),
        Err(Failure::NoSuchName | Failure::NoAnswer) => return Ok(Vec::new()),
    };
    let mut addresses = state.vetted(name, &found, &[dialled.port()])?;
    addresses.sort_by_key(|address| *address != dialled.ip());
    Ok(addresses)
}

impl State {
    /// Those of `found` that `name` may lead to on any of `ports`. If there is none, the reason for the last.
    pub(super) fn vetted(&self, name: &Hostname, found: &[IpAddr], ports: &[u16]) -> Result<Vec<IpAddr>, Cause> {
        let mut objection = Cause::NoRule;
        let mut passes = |address: &IpAddr| {
            let mut verdicts =
                ports.iter().rev().map(|port| self.rules.vet(name, *address, *port, |it| self.names.is_own(it)));
            verdicts.any(|verdict| verdict.map_err(|cause| objection = cause).is_ok())
        };
        let vetted: Vec<IpAddr> = found.iter().copied().filter(&mut passes).collect();
        if vetted.is_empty() { Err(objection) } else { Ok(vetted) }
    }
}
