//! Talks to a registry. The client crate checks every manifest and blob against the digest that it was asked for by.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bulkhead_store::image::{ARCHITECTURE, LOGIN_VARIABLES, is_digest};
use bulkhead_store::image_sources::{CERTIFICATES_VARIABLE, MIRRORS_VARIABLE};
use futures_util::StreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError, OciErrorCode};
use oci_client::manifest::{self, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use crate::retry::{BROKEN_OFF, with_retries};

/// As downloaded.
pub const MAX_LAYER: u64 = 8 << 30;
const MAX_CONFIG: u64 = 4 << 20;
const MAX_LAYERS: usize = 512;
/// That are read in the search for this machine's.
const MAX_MANIFESTS: usize = 16;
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
    /// Also returns the digest of what `reference` names now. A mirror comes first, and gets no credentials. The
    /// registry gets them only if they are needed.
    pub async fn open(reference: &str) -> Result<(Self, String)> {
        let reference: Reference = reference.parse().context("that is not an image's name")?;
        for mirror in std::env::var(MIRRORS_VARIABLE).unwrap_or_default().split_whitespace() {
            let Some((scheme, host)) = mirror.split_once("://") else { continue };
            let mut mirrored = reference.clone();
            mirrored.set_mirror_registry(host.to_owned());
            match Self::open_as(&mirrored, RegistryAuth::Anonymous, scheme == "http").await {
                Ok(opened) => return Ok(opened),
                Err(error) => eprintln!("the mirror {host} is passed over: {}", error.root_cause()),
            }
        }
        // As with Docker, a registry on this machine may do without TLS.
        let is_local = ["localhost", "127.0.0.1"].contains(&reference.registry().split(':').next().unwrap_or_default());
        let open_as = async |login: RegistryAuth| {
            with_retries(async || Self::open_as(&reference, login.clone(), is_local).await).await
        };
        match open_as(RegistryAuth::Anonymous).await {
            Err(_) if login() != RegistryAuth::Anonymous => open_as(login()).await,
            other => other,
        }
    }

    pub fn is_private(&self) -> bool {
        self.login != RegistryAuth::Anonymous
    }

    async fn open_as(reference: &Reference, login: RegistryAuth, may_be_plain: bool) -> Result<(Self, String)> {
        let attempt = async |protocol| {
            let (connect_timeout, read_timeout) = (Some(Duration::from_secs(15)), Some(Duration::from_secs(120)));
            let extra_root_certificates = registrys_certificates();
            let config =
                ClientConfig { protocol, connect_timeout, read_timeout, extra_root_certificates, ..Default::default() };
            let client = Client::try_from(config)?;
            let (raw_manifest, digest) = client.pull_manifest_raw(reference, &login, &KINDS_OF_MANIFEST).await?;
            Ok((client, raw_manifest.to_vec(), digest))
        };
        let answer = match attempt(ClientProtocol::Https).await {
            Err(OciDistributionError::RequestError(_)) if may_be_plain => attempt(ClientProtocol::Http).await,
            other => other,
        };
        let (client, raw_manifest, digest) = answer.map_err(|error| explain(error, reference))?;
        Ok((Self { client, reference: reference.clone(), login, raw_manifest }, digest))
    }

    /// Also returns its config. An index may list further indexes, and need not say which platform an entry is for.
    pub async fn manifest_for_this_machine(&self, cache: &Path) -> Result<(OciImageManifest, Vec<u8>)> {
        let unknown = "the registry's answer is no manifest that is known here\n  build the image anew";
        let (mut raw_manifest, mut pending) = (self.raw_manifest.clone(), Vec::new());
        for _ in 0..MAX_MANIFESTS {
            ensure!(
                raw_manifest.len() as u64 <= MAX_CONFIG,
                "its manifest is larger than {} MiB\n  build the image anew",
                MAX_CONFIG >> 20
            );
            match serde_json::from_slice(&raw_manifest).context(unknown)? {
                OciManifest::Image(manifest) => {
                    ensure!(
                        manifest.layers.len() <= MAX_LAYERS,
                        "it has more than {MAX_LAYERS} layers\n  build it with fewer"
                    );
                    let config = fs::read(self.download(&manifest.config, MAX_CONFIG, cache).await?)?;
                    if is_for_this_machine(&config)? {
                        return Ok((manifest, config));
                    }
                }
                OciManifest::ImageIndex(index) => pending.extend(candidates(index.manifests).into_iter().rev()),
            }
            let Some(digest) = pending.pop() else { break };
            let reference = self.reference.clone_with_digest(digest);
            let pull = async || {
                let pulled = self.client.pull_manifest_raw(&reference, &self.login, &KINDS_OF_MANIFEST).await;
                pulled.map_err(|error| explain(error, &reference))
            };
            raw_manifest = with_retries(pull).await?.0.to_vec();
        }
        bail!("it has no build for linux/{ARCHITECTURE}\n  use an image that has")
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
        with_retries(async || self.fetch(blob, size, &path).await).await?;
        Ok(path)
    }

    async fn fetch(&self, blob: &OciDescriptor, size: u64, path: &Path) -> Result<()> {
        // By its digest alone, so that no other URL which the manifest gives for it is followed.
        let body = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await;
        let mut body = body.map_err(|error| explain(error, &self.reference))?;
        // An image can have one layer twice.
        let draft = path.with_file_name(format!("draft-{:p}", blob));
        let (mut file, mut received) = (File::create(&draft)?, 0);
        while let Some(bytes) = body.next().await {
            let bytes = bytes.map_err(|error| {
                if error.get_ref().is_some_and(|inner| inner.is::<DigestError>()) {
                    anyhow!(error).context(WRONG_DIGEST)
                } else {
                    anyhow!(error).context(BROKEN_OFF)
                }
            })?;
            received += bytes.len() as u64;
            ensure!(
                received <= size,
                "a download is larger than its manifest says\n  find out why before you try again"
            );
            file.write_all(&bytes)?;
        }
        Ok(fs::rename(draft, path)?)
    }
}

fn is_this_machine(os: &str, architecture: &str) -> bool {
    (os, architecture) == ("linux", ARCHITECTURE)
}

/// The digests of those that may be for this machine, the best first.
fn candidates(mut entries: Vec<manifest::ImageIndexEntry>) -> Vec<String> {
    let fits =
        |platform: &manifest::Platform| is_this_machine(&platform.os.to_string(), &platform.architecture.to_string());
    entries.retain(|entry| entry.platform.as_ref().is_none_or(fits));
    // Of several variants, the plainest runs on every processor.
    entries.sort_by_key(|entry| (entry.platform.is_none(), entry.platform.as_ref().and_then(|it| it.variant.clone())));
    entries.into_iter().map(|entry| entry.digest).collect()
}

fn is_for_this_machine(config: &[u8]) -> Result<bool> {
    let config: serde_json::Value =
        serde_json::from_slice(config).context("its config is not JSON\n  build it anew")?;
    let [os, architecture] = ["os", "architecture"].map(|key| config[key].as_str().unwrap_or_default());
    Ok(is_this_machine(os, architecture))
}

fn registrys_certificates() -> Vec<Certificate> {
    let text = std::env::var(CERTIFICATES_VARIABLE).unwrap_or_default();
    let pieces = text.split_inclusive("-----END CERTIFICATE-----").filter(|piece| piece.contains("-----BEGIN"));
    pieces.map(|piece| Certificate { encoding: CertificateEncoding::Pem, data: piece.into() }).collect()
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
