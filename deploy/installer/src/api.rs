//! The few calls to the API server that the installer makes, with its pod's token.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bulkhead_settings::input;
use reqwest::{Certificate, Client, Method, StatusCode};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::settings::variable;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Under k3s, a restart of the engine is one of the API server too.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(180);
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(20);

pub struct Api {
    runtime: Runtime,
    client: Client,
    origin: String,
    /// The release's.
    pub namespace: String,
}

fn account_file(name: &str) -> Result<String> {
    input::secret(format!("{ACCOUNT}/{name}")).with_context(|| format!("cannot read {ACCOUNT}/{name}"))
}

impl Api {
    pub fn connect() -> Result<Self> {
        #[expect(deprecated, reason = "the other provider needs a C++ toolchain, and is much larger")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let authorities = Certificate::from_pem_bundle(account_file("ca.crt")?.as_bytes())?;
        // Nothing drives a kept connection between two calls.
        let client = Client::builder().tls_certs_only(authorities).no_proxy().pool_max_idle_per_host(0);
        Ok(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            client: client.timeout(TIME_FOR_A_REQUEST).build()?,
            origin: if host.contains(':') {
                format!("https://[{host}]:{port}")
            } else {
                format!("https://{host}:{port}")
            },
            namespace: account_file("namespace")?,
        })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None)?.context("the API server reports a conflict")
    }

    /// Returns `None` if `patch` states a `resourceVersion`, and the object has changed since.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Option<Value>> {
        self.call(Method::PATCH, path, Some(patch))
    }

    /// One that is gone already is no error.
    pub fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, None).map(drop)
    }

    fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Option<Value>> {
        let deadline = Instant::now() + TIME_TO_COME_BACK;
        loop {
            let failure = match self.runtime.block_on(self.send(method.clone(), path, body)) {
                Ok((status, answer)) if status.is_success() => return Ok(Some(answer)),
                Ok((StatusCode::CONFLICT, _)) => return Ok(None),
                Ok((StatusCode::NOT_FOUND, _)) if method == Method::DELETE => return Ok(None),
                Ok((status, _)) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    status.to_string()
                }
                Ok((status, answer)) => {
                    bail!("the API server refuses {method} {path} with {status}: {}", answer["message"])
                }
                Err(error) => format!("{error:#}"),
            };
            if Instant::now() > deadline {
                bail!(
                    "the API server does not answer {method} {path}: {failure}\n  let this pod reach {}",
                    self.origin
                );
            }
            eprintln!("trying again, since the API server has not answered: {failure}");
            std::thread::sleep(Duration::from_secs(3));
        }
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(StatusCode, Value)> {
        // The kubelet replaces the token from time to time.
        let mut request =
            self.client.request(method, format!("{}{path}", self.origin)).bearer_auth(account_file("token")?);
        if let Some(body) = body {
            request = request.header("Content-Type", "application/strategic-merge-patch+json").body(body.to_string());
        }
        let response = request.send().await?;
        Ok((response.status(), serde_json::from_slice(&response.bytes().await?).unwrap_or_default()))
    }
}
