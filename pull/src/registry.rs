//! Talks to a registry. The client crate checks every manifest and blob against the digest that it was asked for by.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bulkhead_store::image::{ARCHITECTURE, LOGIN_VARIABLES, is_digest};
use futures_util::StreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError, OciErrorCode};
use oci_client::manifest::{self, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

/// As downloaded.
pub const MAX_LAYER: u64 = 8 << 30;
pub const MAX_CONFIG: u64 = 4 << 20;
const MAX_LAYERS: usize = 512;
const KINDS_OF_MANIFEST: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];
const WRONG_DIGEST: &str = "a download does not have the digest that names it\n  find out why before you try again";

pub struct Repository {
    client: Client,
    reference: Reference,
    login: RegistryAuth,
    /// What the reference names: an image's manifest, or an index of them.
    raw_manifest: Vec<u8>,
}

fn login() -> RegistryAuth {
    match LOGIN_VARIABLES.map(std::env::var) {
        [Ok(user), Ok(password)] => RegistryAuth::Basic(user, password),
        _ => RegistryAuth::Anonymous,
    }
}

/// A registry can quote what it was sent.
pub fn redact(text: &str) -> String {
    match login() {
        RegistryAuth::Basic(_, password) if !password.is_empty() => text.replace(&password, "***"),
        _ => text.to_owned(),
    }
}

impl Repository {
    /// Also returns the digest of what `reference` names now. Credentials are used only if they are needed.
    pub async fn open(reference: &str) -> Result<(Self, String)> {
        match Self::open_as(reference, RegistryAuth::Anonymous).await {
            Err(_) if login() != RegistryAuth::Anonymous => Self::open_as(reference, login()).await,
            other => other,
        }
    }

    pub fn is_private(&self) -> bool {
        self.login != RegistryAuth::Anonymous
    }

    async fn open_as(reference: &str, login: RegistryAuth) -> Result<(Self, String)> {
        let reference: Reference = reference.parse().context("that is not an image's name")?;
        let attempt = async |protocol| {
            let (connect_timeout, read_timeout) = (Some(Duration::from_secs(15)), Some(Duration::from_secs(120)));
            let client =
                Client::try_from(ClientConfig { protocol, connect_timeout, read_timeout, ..Default::default() })?;
            let (raw_manifest, digest) = client.pull_manifest_raw(&reference, &login, &KINDS_OF_MANIFEST).await?;
            Ok((client, raw_manifest.to_vec(), digest))
        };
        // As with Docker, only a registry on this machine may do without TLS.
        let is_local = ["localhost", "127.0.0.1"].contains(&reference.registry().split(':').next().unwrap_or_default());
        let answer = match attempt(ClientProtocol::Https).await {
            Err(OciDistributionError::RequestError(_)) if is_local => attempt(ClientProtocol::Http).await,
            other => other,
        };
        let (client, raw_manifest, digest) = answer.map_err(|error| explain(error, &reference))?;
        ensure!(
            raw_manifest.len() as u64 <= MAX_CONFIG,
            "its manifest is larger than {} MiB\n  build the image anew",
            MAX_CONFIG >> 20
        );
        Ok((Self { client, reference, login, raw_manifest }, digest))
    }

    pub async fn manifest_for_this_machine(&self) -> Result<OciImageManifest> {
        let unknown = "the registry's answer is no manifest that is known here\n  build the image anew";
        let manifest = match serde_json::from_slice(&self.raw_manifest).context(unknown)? {
            OciManifest::Image(manifest) => manifest,
            OciManifest::ImageIndex(index) => {
                let fits = |entry: &&manifest::ImageIndexEntry| {
                    entry
                        .platform
                        .as_ref()
                        .is_some_and(|it| is_this_machine(&it.os.to_string(), &it.architecture.to_string()))
                };
                // Of several variants, the plainest runs on every processor.
                let entry =
                    index.manifests.iter().filter(fits).min_by_key(|it| it.platform.as_ref().map(|it| &it.variant));
                let reference = self.reference.clone_with_digest(entry.with_context(other_platform)?.digest.clone());
                let pulled = self.client.pull_manifest_raw(&reference, &self.login, &KINDS_OF_MANIFEST).await;
                serde_json::from_slice(&pulled.map_err(|error| explain(error, &reference))?.0).context(unknown)?
            }
        };
        ensure!(manifest.layers.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers\n  build it with fewer");
        Ok(manifest)
    }

    /// A file gets its name only once it is whole and has been checked, so one that has its name can be used.
    pub async fn download(&self, blob: &OciDescriptor, limit: u64, cache: &Path) -> Result<PathBuf> {
        ensure!(is_digest(&blob.digest), "its manifest has a digest that is not SHA-256\n  build the image anew");
        let size = u64::try_from(blob.size).ok().filter(|size| *size <= limit);
        let size =
            size.with_context(|| format!("a part of it is larger than {} MiB\n  make it smaller", limit >> 20))?;
        let path = cache.join(&blob.digest);
        if path.exists() {
            return Ok(path);
        }
        // By its digest alone, so that no other URL which the manifest gives for it is followed.
        let body = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await;
        let mut body = body.map_err(|error| explain(error, &self.reference))?;
        // An image can have one layer twice.
        let draft = cache.join(format!("draft-{:p}", blob));
        let (mut file, mut received) = (File::create(&draft)?, 0);
        while let Some(bytes) = body.next().await {
            let bytes = bytes.map_err(|error| {
                if error.get_ref().is_some_and(|inner| inner.is::<DigestError>()) {
                    anyhow!(error).context(WRONG_DIGEST)
                } else {
                    anyhow!(error).context("a download broke off\n  check the network, and try again")
                }
            })?;
            received += bytes.len() as u64;
            ensure!(
                received <= size,
                "a download is larger than its manifest says\n  find out why before you try again"
            );
            file.write_all(&bytes)?;
        }
        fs::rename(draft, &path)?;
        Ok(path)
    }
}

fn is_this_machine(os: &str, architecture: &str) -> bool {
    (os, architecture) == ("linux", ARCHITECTURE)
}

fn other_platform() -> String {
    format!("it has no build for linux/{ARCHITECTURE}\n  use an image that has")
}

pub fn check_platform(config: &[u8]) -> Result<()> {
    let config: serde_json::Value =
        serde_json::from_slice(config).context("its config is not JSON\n  build it anew")?;
    let [os, architecture] = ["os", "architecture"].map(|key| config[key].as_str().unwrap_or_default());
    if !is_this_machine(os, architecture) {
        bail!(other_platform());
    }
    Ok(())
}

fn explain(error: OciDistributionError, reference: &Reference) -> anyhow::Error {
    let registry = reference.registry();
    let only_local = "an image that only a local engine has must be pushed to a registry";
    let refuses = format!(
        "{registry} refuses the login, wants one, or has no such image\n  run `docker login {registry}`; {only_local}"
    );
    let cause = match &error {
        OciDistributionError::UnauthorizedError { .. } | OciDistributionError::AuthenticationFailure(_) => refuses,
        OciDistributionError::RegistryError { envelope, .. } => match envelope.errors.first().map(|it| &it.code) {
            Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => refuses,
            Some(OciErrorCode::Toomanyrequests) => format!("{registry} limits pulls\n  wait, or run `docker login`"),
            _ => format!("{registry} has no such image\n  check its name and tag; {only_local}"),
        },
        OciDistributionError::DigestError(_) => WRONG_DIGEST.into(),
        other if format!("{other:?}").to_lowercase().contains("certificate") => {
            format!(
                "the certificate of {registry} is not trusted\n  install ca-certificates, or name your CA in SSL_CERT_FILE"
            )
        }
        OciDistributionError::RequestError(_) => {
            format!("{registry} cannot be reached\n  check the network, and its address")
        }
        _ => format!("{registry} gave an answer that is not understood\n  check that it is a registry"),
    };
    anyhow!(error).context(cause)
}
