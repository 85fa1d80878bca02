//! Tries again after a failure that may pass.

use std::time::Duration;

use anyhow::{Error, Result};
use oci_client::errors::{OciDistributionError, OciErrorCode};

const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
pub const BROKEN_OFF: &str = "a download broke off\n  check the network, and try again";

pub async fn with_retries<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for pause in PAUSES {
        match attempt().await {
            Err(error) if may_pass(&error) => tokio::time::sleep(pause).await,
            other => return other,
        }
    }
    attempt().await
}

fn may_pass(error: &Error) -> bool {
    let is_busy = |status: u16| status == 429 || status >= 500;
    match error.downcast_ref() {
        Some(OciDistributionError::ServerError { code, .. }) => is_busy(*code),
        Some(OciDistributionError::RegistryError { envelope, .. }) => {
            envelope.errors.iter().any(|it| it.code == OciErrorCode::Toomanyrequests)
        }
        Some(OciDistributionError::RequestError(error)) => match error.status() {
            Some(status) => is_busy(status.as_u16()),
            None => !error.is_connect() && !error.is_timeout(),
        },
        Some(_) => false,
        None => error.downcast_ref::<&str>() == Some(&BROKEN_OFF),
    }
}
