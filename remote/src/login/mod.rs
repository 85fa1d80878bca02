//! The OAuth login: which token to send, and when to refresh it or to have the user sign in.

mod callback;
mod flow;
mod page;
mod saved;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use std::time::Instant;

use anyhow::{Result, bail};
use reqwest::{ClientBuilder, StatusCode};
use tokio::sync::Mutex;

use self::flow::Flow;
use self::page::Page;
use self::saved::Saved;
use crate::failure::{self, Failure, HAS_NOT_RUN};
use crate::target::Target;

pub struct Login {
    target: Arc<Target>,
    client_builder: fn() -> ClientBuilder,
    /// It is locked for the whole of a renewal, so that all requests wait for the same one.
    state: Mutex<State>,
    was_renewed: AtomicBool,
    pub page: Page,
}

#[derive(Default)]
struct State {
    saved: Option<Saved>,
    /// How the token was got, until the host has accepted it.
    untried: Option<Renewal>,
    /// When the last renewal has failed, and why.
    failure: Option<(Instant, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Renewal {
    Refresh,
    SignIn,
}

/// A host's demand for a login.
#[derive(Default)]
pub struct Challenge {
    header: Option<String>,
    /// If there are any, the token is good, and only lacks these.
    scopes: Vec<String>,
}

impl Challenge {
    pub fn of(failure: &Failure) -> Option<Self> {
        let (header, scopes) = (failure.auth_challenge().map(str::to_owned), Vec::new());
        match failure {
            Failure::InsufficientScope(error) => {
                let scopes = error.required_scope.as_ref()?.split_whitespace().map(str::to_owned).collect();
                Some(Self { header, scopes })
            }
            _ if failure::status_of(failure) == Some(StatusCode::UNAUTHORIZED) => Some(Self { header, scopes }),
            _ => None,
        }
    }
}

impl Login {
    pub fn load(target: Arc<Target>, client_builder: fn() -> ClientBuilder) -> Result<Self> {
        let saved = if target.token_variable.is_some() { None } else { Saved::read(&target.url)? };
        let state = Mutex::new(State { saved, ..State::default() });
        Ok(Self { target, client_builder, state, was_renewed: AtomicBool::new(false), page: Page::default() })
    }

    /// One that is about to expire is refreshed first. If that fails it is sent all the same, and the host decides.
    pub async fn token(self: &Arc<Self>) -> Result<Option<String>, Failure> {
        let state = self.state.lock().await;
        let token = state.saved.as_ref().and_then(Saved::token);
        if !state.saved.as_ref().is_some_and(Saved::should_be_refreshed) {
            return Ok(token);
        }
        drop(state);
        let login = self.clone();
        // The request may be cancelled, and a refresh token can be used only once.
        let refresh = tokio::spawn(async move {
            let mut state = login.state.lock().await;
            if state.saved.as_ref().is_some_and(Saved::should_be_refreshed) {
                let _ = login.refresh(&mut state, &Challenge::default()).await;
            }
            state.saved.as_ref().and_then(Saved::token)
        });
        Ok(refresh.await?)
    }

    pub fn was_accepted(&self) {
        if let Ok(mut state) = self.state.try_lock() {
            state.untried = None;
        }
    }

    /// Whether a renewal runs, or has run since this was last asked. The user may take minutes over one.
    pub fn has_been_busy(&self) -> bool {
        self.state.try_lock().is_err() | self.was_renewed.swap(false, Ordering::Relaxed)
    }

    /// It goes on if its request is cancelled, since the user may be signing in.
    pub async fn renew(self: &Arc<Self>, refused: Option<String>, challenge: Challenge) -> Result<(), Failure> {
        let login = self.clone();
        let asked_at = Instant::now();
        let renewal = tokio::spawn(async move {
            let mut state = login.state.lock().await;
            if state.saved.as_ref().and_then(Saved::token) != refused {
                return Ok(());
            }
            // It has waited for another request's renewal, and the user is not to be asked again for each.
            if let Some((_, why)) = state.failure.as_ref().filter(|(at, _)| *at > asked_at) {
                return Err(why.clone());
            }
            let outcome = login.renew_now(&mut state, &challenge).await.map_err(|error| login.describe(&error));
            login.was_renewed.store(true, Ordering::Relaxed);
            state.failure = outcome.clone().err().map(|why| (Instant::now(), why));
            outcome
        });
        renewal.await?.map_err(failure::told)
    }

    fn describe(&self, error: &anyhow::Error) -> String {
        let mut text = format!("{} asks for a login, and {error:#}. {HAS_NOT_RUN}", self.target.origin);
        if let Some(variable) = &self.target.key_variable {
            text += &format!(" It may have refused the key in {variable}.");
        }
        text
    }

    async fn renew_now(&self, state: &mut State, challenge: &Challenge) -> Result<()> {
        let granted = state.saved.as_ref().map(|saved| saved.credentials.granted_scopes.clone()).unwrap_or_default();
        let lacks_scopes = challenge.scopes.iter().any(|scope| !granted.contains(scope));
        if !challenge.scopes.is_empty() && !lacks_scopes {
            bail!("refuses the one that has the scopes which it names");
        }
        let untried = state.untried.take();
        if untried == Some(Renewal::SignIn) {
            bail!("refuses the one that the user has just given");
        }
        if untried.is_none() && !lacks_scopes && self.refresh(state, challenge).await? {
            return Ok(());
        }
        let scopes = if lacks_scopes { [granted, challenge.scopes.clone()].concat() } else { Vec::new() };
        let flow = Flow::discover(&self.target, (self.client_builder)(), challenge.header.clone()).await?;
        let saved = flow.sign_in(scopes, &self.page).await?;
        saved.write()?;
        (state.saved, state.untried) = (Some(saved), Some(Renewal::SignIn));
        Ok(())
    }

    /// Returns whether there is a new token. Another session of this server may have got one meanwhile.
    async fn refresh(&self, state: &mut State, challenge: &Challenge) -> Result<bool> {
        let _lock = tokio::task::spawn_blocking(saved::lock).await??;
        let Some(mut saved) = Saved::read(&self.target.url)? else { return Ok(false) };
        if saved.token() == state.saved.as_ref().and_then(Saved::token) || saved.should_be_refreshed() {
            if !saved.has_refresh_token() {
                return Ok(false);
            }
            let header = challenge.header.clone().or(saved.challenge.clone());
            let flow = Flow::discover(&self.target, (self.client_builder)(), header).await?;
            let Some(credentials) = flow.refresh(&saved).await? else {
                state.saved = None;
                return Ok(false);
            };
            saved.credentials = credentials;
            saved.write()?;
        }
        (state.saved, state.untried) = (Some(saved), Some(Renewal::Refresh));
        Ok(true)
    }
}
