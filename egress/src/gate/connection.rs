//! One connection from the server: decides where it may go, connects there, and passes its bytes on.

use std::net::SocketAddr;

use tokio::net::TcpStream;

use super::bounds::{self, Slot};
use super::destination::{Destination, connect, silence};
use super::{DNS_PORT, State, dns, inspect, intercept, transfer, update};
use crate::injection::SecretInjector;
use crate::rules::{HTTP, HTTPS, Opening};
use crate::{Cause, Host, Hostname, Refusal, Rules};

pub async fn handle(state: &State, stream: TcpStream, unsent: Slot) {
    // Every address is local in the sandbox, so this end of the connection has the one that was dialled.
    let Ok(local) = stream.local_addr() else { return };
    let dialled = SocketAddr::new(local.ip().to_canonical(), local.port());
    let routes = state.routes();
    let destination = match decide(state, &routes.rules, &stream, dialled).await {
        Ok(destination) => destination,
        Err(Some(_)) if dialled.port() == DNS_PORT => {
            drop(unsent);
            return dns::serve_tcp(state, stream).await.unwrap_or_default();
        }
        Err(Some((host, cause))) => return refuse(state, &stream, host, dialled.port(), cause),
        Err(None) => return,
    };
    tokio::select! {
        () = serve(state, stream, &destination, dialled, unsent) => {}
        () = update::revocation(state, routes, &destination, dialled) => {}
    }
}

fn refuse(state: &State, stream: &TcpStream, host: Host, port: u16, cause: Cause) {
    transfer::reset(stream);
    state.refuse(Refusal { host: Some(host), port: Some(port), cause });
}

async fn serve(state: &State, stream: TcpStream, destination: &Destination, dialled: SocketAddr, unsent: Slot) {
    if let Destination::Name(name) = destination
        && let Some(injector) = injector_for(state, name, dialled.port())
    {
        drop(unsent);
        return Box::pin(intercept::serve(state, injector, stream, name, dialled)).await;
    }
    let host = match destination {
        Destination::Name(name) => Host::Name(name.clone()),
        Destination::Address(_) | Destination::Localhost => Host::Address(dialled.ip()),
    };
    // Boxed, so that a connection does not carry the room for it for the rest of its life.
    let connecting = Box::pin(connect(state, Some(&stream), destination, dialled));
    match tokio::time::timeout(bounds::CONNECT_TIME, connecting).await.unwrap_or_else(|_| Err(silence())) {
        Ok(onward) => transfer::run(state, &stream, onward, &state.traffic.of(&host), Some(unsent)).await,
        Err(cause) => refuse(state, &stream, host, dialled.port(), cause),
    }
}

fn injector_for<'a>(state: &'a State, name: &Hostname, port: u16) -> Option<&'a SecretInjector> {
    state.injector.as_ref().filter(|injector| !injector.secrets_for(name, port).is_empty())
}

/// An error with no cause means that the client has gone.
async fn decide(
    state: &State,
    rules: &Rules,
    stream: &TcpStream,
    dialled: SocketAddr,
) -> Result<Destination, Option<(Host, Cause)>> {
    let (address, port) = (dialled.ip(), dialled.port());
    let by_address = |cause| (Host::Address(address), cause);
    // A wider rule for its address must not take a host's secret away.
    let has_secret = state.injector.is_some()
        && state.names.behind(address, |name| injector_for(state, name, port).is_some()).is_some();
    let is_any_public = match rules.check_address(address, port, |it| state.names.is_own(it)) {
        Ok(Opening::Literal | Opening::Localhost) if has_secret => true,
        Ok(Opening::Literal) => return Ok(Destination::Address(address)),
        Ok(Opening::Localhost) => return Ok(Destination::Localhost),
        Ok(Opening::AnyPublic) => true,
        Err(Cause::NoRule) => false,
        Err(cause) => return Err(Some(by_address(cause))),
    };
    let remembered = state.names.behind(address, |name| rules.check_name(name, port).is_ok());
    if remembered.is_none() && !is_any_public {
        // The server may have meant a name that is allowed on another port.
        let by_name = |name: Hostname| rules.check_name(&name, port).err().map(|cause| (Host::Name(name), cause));
        return Err(state.names.behind(address, |_| true).and_then(by_name).or(Some(by_address(Cause::NoRule))));
    }
    let by_memory = remembered.map_or(Destination::Address(address), Destination::Name);
    if ![HTTP, HTTPS].contains(&port) && !has_secret {
        return Ok(by_memory);
    }
    // Many sites share an address, so here it does not say which of them is meant.
    match inspect::requested_host(state, stream, port).await.map_err(|cause| cause.map(by_address))? {
        Some(Host::Name(name)) => match rules.check_name(&name, port) {
            Ok(()) => Ok(Destination::Name(name)),
            Err(cause) => Err(Some((Host::Name(name), cause))),
        },
        // TLS to an address has no name. A request always has a host, and one that cannot be read might be a denied one.
        host if is_any_public && (host.is_some() || port == HTTPS) => Ok(by_memory),
        _ => Err(Some(by_address(Cause::NoName))),
    }
}
