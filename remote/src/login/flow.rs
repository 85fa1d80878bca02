//! The steps of OAuth, which the SDK takes. An error reads on from "the host asks for a login, and".

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bulkhead_settings::inert;
use reqwest::{ClientBuilder, Url};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession,
    CredentialStore, InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
};

use super::callback::Callback;
use super::page::Page;
use super::saved::Saved;
use crate::failure::root_cause;
use crate::target::Target;

const TIME_FOR_A_STEP: Duration = Duration::from_secs(20);
const GIVE_A_TOKEN: &str = "The user can give it a token with `--bearer`, or the client that they have registered there with \
                            `--client-id`, after the URL in its entry";

pub struct Flow<'a> {
    target: &'a Target,
    manager: AuthorizationManager,
    metadata: AuthorizationMetadata,
    /// Without that, the SDK has guessed the addresses.
    is_discovered: bool,
    store: InMemoryCredentialStore,
    challenge: Option<String>,
}

fn failed(step: &str, error: &AuthError, target: &Target) -> anyhow::Error {
    let (words, cause) = (error.to_string(), root_cause(error));
    let words = if words.contains(&cause) { words } else { format!("{words}: {cause}") };
    anyhow!("{step} has failed: {}", inert::escaped(&target.redact(&words).chars().take(400).collect::<String>()))
}

impl<'a> Flow<'a> {
    pub async fn discover(target: &'a Target, client: ClientBuilder, challenge: Option<String>) -> Result<Self> {
        // The gate decides which addresses can be reached. Those that the sandbox sees are all private.
        let mut manager = AuthorizationManager::new_allowing_private_addresses(target.resource()).await?;
        manager.with_client(client.timeout(TIME_FOR_A_STEP).build()?)?;
        // As with the other SDKs. Many services have their page on another host, and do not send `iss`.
        manager.set_allow_missing_response_issuer(true);
        let store = InMemoryCredentialStore::new();
        manager.set_credential_store(store.clone());
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await;
        let found = found.map_err(|error| failed("finding its sign-in", &error, target))?;
        manager.set_metadata(found.metadata.clone());
        let (metadata, is_discovered) = (found.metadata, found.source.is_discovered());
        Ok(Self { target, manager, metadata, is_discovered, store, challenge })
    }

    /// `None` if the user has to sign in again.
    pub async fn refresh(mut self, saved: &Saved) -> Result<Option<StoredCredentials>> {
        self.store.save(saved.credentials.clone()).await?;
        // The host may name another service now, which must not get this one's token.
        if !self.manager.initialize_from_store().await? {
            return Ok(None);
        }
        let mut client = OAuthClientConfig::new(&saved.credentials.client_id, self.target.resource());
        client.client_secret = saved.client_secret.clone().or(self.target.client_secret.clone());
        self.manager.configure_client(client)?;
        match self.manager.refresh_token().await {
            Ok(_) => Ok(self.store.load().await?),
            Err(AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) => Ok(None),
            Err(AuthError::TokenRefreshFailed(why)) if why.contains("_client") => Ok(None),
            Err(error) => Err(failed("refreshing it", &error, self.target)),
        }
    }

    /// With no `scopes`, it asks for those that the entry or the host names.
    pub async fn sign_in(mut self, mut scopes: Vec<String>, page: &Page) -> Result<Saved> {
        let (target, oauth) = (self.target, &self.target.oauth);
        scopes.extend_from_slice(&oauth.scopes);
        if scopes.is_empty() {
            scopes = self.manager.select_initial_scopes(&[]).await;
        }
        scopes.sort();
        scopes.dedup();
        let callback = Callback::listen(oauth.callback_port).await?;
        let mut request = AuthorizationRequest::new(&callback.url).with_initial_scope_selection();
        let takes_metadata =
            self.metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&true.into());
        let mut client_secret = None;
        if oauth.client_id.is_some() {
            (request.client_id, request.client_secret) = (oauth.client_id.clone(), target.client_secret.clone());
        } else if oauth.client_metadata.is_some() && takes_metadata {
            request.client_metadata_url = oauth.client_metadata.clone();
        } else {
            let client = self.register(&callback.url, &scopes).await?;
            client_secret = client.client_secret.clone();
            (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
        }
        let session = AuthorizationSession::new(self.manager, request.with_scopes(scopes)).await;
        let session = session.map_err(|(_, error)| failed("starting the sign-in", &error, target))?;
        let answer = callback.open_and_wait(Url::parse(session.get_authorization_url())?, page).await?;
        session.handle_callback_url(answer.as_str()).await.map_err(|error| failed("the sign-in", &error, target))?;
        let credentials = self.store.load().await?.context("the sign-in has given no token")?;
        Ok(Saved { url: target.url.to_string(), credentials, client_secret, challenge: self.challenge })
    }

    /// It registers at each sign-in, since a service may have forgotten a client, and would tell only the browser.
    async fn register(&mut self, callback: &str, scopes: &[String]) -> Result<OAuthClientConfig> {
        if self.metadata.registration_endpoint.is_none() {
            bail!("lets no new client register. {GIVE_A_TOKEN}");
        }
        let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
        match self.manager.register_client("Bulkhead", callback, &scopes).await {
            Ok(client) => Ok(client),
            Err(_) if !self.is_discovered => bail!("offers no sign-in with its 401 Unauthorized. {GIVE_A_TOKEN}"),
            Err(error) => bail!("{}. {GIVE_A_TOKEN}", failed("registering there", &error, self.target)),
        }
    }
}
