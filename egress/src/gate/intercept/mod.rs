//! A connection to a host that a secret is bound to. This is the only place where the gate decrypts.
//!
//! Each request is parsed and written anew, so the host reads no other request than the one that was checked.

mod body;
mod counted;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod reply;
mod request;
mod websocket;

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;

use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::body::Outgoing;
use self::counted::Counted;
use self::reply::Reply;
use super::inspect::MAX_HEADERS;
use super::{State, bounds, destination};
use crate::injection::{self, BODY_CANNOT_BE_SEARCHED, HAS_OTHER_CREDENTIAL, Scrubber, Secret, SecretInjector};
use crate::{Cause, Host, Hostname, Refusal};

struct Session<'a> {
    state: &'a State,
    injector: &'a SecretInjector,
    name: &'a Hostname,
    dialled: SocketAddr,
    secrets: Vec<&'a Secret>,
    scrubber: Scrubber,
    /// Made for the first request, and again when the host has closed it.
    upstream: RefCell<Option<SendRequest<Outgoing>>>,
    /// What forwards a WebSocket, once HTTP has ended.
    upgrade: RefCell<Option<websocket::Upgrade>>,
}

pub async fn serve(state: &State, injector: &SecretInjector, stream: TcpStream, name: &Hostname, dialled: SocketAddr) {
    let secrets = injector.secrets_for(name, dialled.port());
    let scrubber = Scrubber::new(&secrets);
    let session =
        Session { state, injector, name, dialled, secrets, scrubber, upstream: None.into(), upgrade: None.into() };
    if let Err(cause) = session.run(stream).await {
        session.report(cause);
    }
}

impl Session<'_> {
    async fn run(&self, stream: TcpStream) -> Result<(), Cause> {
        let _slot = self.state.decrypted.take()?;
        let config = self
            .injector
            .authority
            .issue_certificate(self.name)
            .map_err(|error| Cause::Unreachable(error.to_string()))?;
        let mut inner = match timeout(bounds::HANDSHAKE_TIME, TlsAcceptor::from(config).accept(stream)).await {
            Ok(Ok(inner)) => inner,
            // The server has ended, or given the request up. One that rejects the certificate says so.
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::ConnectionReset => return Ok(()),
            Ok(Err(error)) => return Err(Cause::NoHandshake(error.to_string())),
            Err(_) => return Ok(()),
        };
        inner.get_mut().1.set_buffer_limit(Some(bounds::HTTP_BUFFER));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.max_buf_size(bounds::HTTP_BUFFER).max_headers(MAX_HEADERS).auto_date_header(false);
        // An error here is the server's own bad request or early end, which it knows of.
        let _ = builder.serve_connection(TokioIo::new(inner), service_fn(|it| self.answer(it))).with_upgrades().await;
        if let Some(upgrade) = self.upgrade.take() {
            let _ = upgrade.forward().await;
        }
        Ok(())
    }

    fn report(&self, cause: Cause) {
        self.state.refuse(Refusal {
            host: Some(Host::Name(self.name.clone())),
            port: Some(self.dialled.port()),
            cause,
        });
    }

    /// An error closes the connection, as the host's own failure would have.
    async fn answer(&self, mut request: Request<Incoming>) -> hyper::Result<Response<Reply>> {
        let refuse = |status, cause: Cause| {
            let response = reply::refusal(status, self.name, &cause);
            self.report(cause);
            Ok(response)
        };
        let inner_upgrade = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        if let Err(cause) = request::check(&head, self.name, self.dialled.port(), &self.injector.terms.only) {
            return refuse(StatusCode::FORBIDDEN, cause);
        }
        let manner = request::clean(&mut head, &body);
        let (own, places) = (&self.injector.own_credentials, &self.injector.terms.places);
        let is_guarded = self.injector.terms.guarded.iter().any(|rule| rule.is_for(self.name, self.dialled.port()));
        let forbid = |why| refuse(StatusCode::FORBIDDEN, request::refused(&head.method, head.uri.path(), why));
        if is_guarded && !own.admit_head(&head, places) {
            return forbid(HAS_OTHER_CREDENTIAL);
        }
        let kind = if is_guarded && !body.is_end_stream() { body::type_with_fields(&head) } else { None };
        let (body, _turn) = match kind {
            None => (Outgoing::Streamed(body), None),
            Some(kind) => match body::read_whole(&head, body, &self.state.large_body).await? {
                None => return forbid(BODY_CANNOT_BE_SEARCHED),
                Some((bytes, _)) if !own.admit_body(&bytes, &kind, places) => return forbid(HAS_OTHER_CREDENTIAL),
                Some((bytes, turn)) => (Outgoing::Held(Some(bytes.into())), turn),
            },
        };
        let mut scrubber = self.scrubber.clone();
        let secrets: Result<Vec<_>, _> = self.secrets.iter().map(|it| it.as_it_is_now(&mut scrubber)).collect();
        let Ok(secrets) = secrets else {
            let why = "the file of its secret no longer holds a token, so it was sent nothing";
            return refuse(StatusCode::BAD_GATEWAY, Cause::Unreachable(why.into()));
        };
        if injection::insert(&mut head, &secrets, places, &mut scrubber).is_err() {
            return refuse(
                StatusCode::FORBIDDEN,
                request::refused(&head.method, "", "its credentials cannot be written"),
            );
        }
        let mut response = match self.send(Request::from_parts(head, body), manner.may_be_followed).await? {
            Ok(response) => response,
            Err(cause) => return refuse(StatusCode::BAD_GATEWAY, cause),
        };
        if let Some(why) = reply::objection(&response, manner.is_websocket) {
            return refuse(StatusCode::BAD_GATEWAY, Cause::Unreachable(why.into()));
        }
        if is_guarded {
            own.note_cookies(response.headers());
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let outer = hyper::upgrade::on(&mut response);
            self.upgrade.replace(Some(websocket::Upgrade { inner: inner_upgrade, outer, scrubber: scrubber.clone() }));
        }
        Ok(reply::scrubbed(response, scrubber))
    }

    /// The outer error is for a kept connection that the host closed just then, which clients know to try again.
    async fn send(
        &self,
        mut request: Request<Outgoing>,
        keep: bool,
    ) -> hyper::Result<Result<Response<Incoming>, Cause>> {
        if let Some(mut upstream) = self.upstream.take()
            && upstream.ready().await.is_ok()
        {
            match upstream.try_send_request(request).await {
                Ok(response) => {
                    self.upstream.replace(keep.then_some(upstream));
                    return Ok(Ok(response));
                }
                Err(mut failure) => request = failure.take_message().ok_or_else(|| failure.into_error())?,
            }
        }
        // Boxed, so that a request does not carry the room for it.
        let mut upstream = match timeout(bounds::CONNECT_TIME, Box::pin(self.connect())).await {
            Ok(Ok(upstream)) => upstream,
            Ok(Err(cause)) => return Ok(Err(cause)),
            Err(_) => return Ok(Err(destination::silence())),
        };
        let response = upstream.send_request(request).await;
        self.upstream.replace(keep.then_some(upstream));
        Ok(response.map_err(|error| {
            Cause::Unreachable(format!("it was sent the request, and gave no usable answer: {error}"))
        }))
    }

    async fn connect(&self) -> Result<SendRequest<Outgoing>, Cause> {
        let failed =
            |error: io::Error| Cause::Unreachable(format!("its TLS handshake failed, so it was sent nothing: {error}"));
        let stream = destination::connect_to_name(self.state, self.name, self.dialled).await?;
        let stream = Counted::new(stream, self.state.traffic.of(&Host::Name(self.name.clone())));
        let name = ServerName::try_from(self.name.to_string()).map_err(io::Error::other).map_err(failed)?;
        let mut outer =
            TlsConnector::from(self.injector.roots.0.clone()).connect(name, stream).await.map_err(failed)?;
        outer.get_mut().1.set_buffer_limit(Some(bounds::HTTP_BUFFER));
        let mut builder = hyper::client::conn::http1::Builder::new();
        let handshake =
            builder.max_buf_size(bounds::HTTP_BUFFER).max_headers(MAX_HEADERS).handshake(TokioIo::new(outer));
        let (upstream, driver) = handshake.await.map_err(io::Error::other).map_err(failed)?;
        spawn_local(driver.with_upgrades());
        Ok(upstream)
    }
}
