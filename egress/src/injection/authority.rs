//! The CA that one launch's sandbox trusts, and the roots against which the gate verifies the real hosts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::Engine;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::Terms;
use crate::Hostname;

/// HTTP/2 is not offered, so that a client which also speaks HTTP/2 uses this.
const HTTP_1: &[u8] = b"http/1.1";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Its key exists only in this process's memory.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but the other provider is several times its size")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn params(name: &str, alternative_names: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(alternative_names)?;
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((SystemTime::now() - DAY).into(), (SystemTime::now() + DAY * days).into());
    Ok(params)
}

impl Authority {
    /// It can vouch for the bound names, and for no other name or address.
    pub fn new(terms: &Terms) -> Result<Self> {
        let mut params = params("Bulkhead, for one launch", Vec::new(), 3650)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let domains = terms.bindings.iter().filter_map(|(_, rule)| rule.domain());
        let every_address = [CidrSubnet::from_v4_prefix([0; 4], 0), CidrSubnet::from_v6_prefix([0; 16], 0)];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: domains.map(|domain| GeneralSubtree::DnsName(domain.to_string())).collect(),
            excluded_subtrees: every_address.map(GeneralSubtree::IpAddress).into(),
        });
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub fn certificate(&self) -> String {
        pem(self.0.der())
    }

    pub(crate) fn issue_certificate(&self, name: &Hostname) -> Result<Arc<ServerConfig>> {
        let (mut params, key) = (params("Bulkhead gate", vec![name.to_string()], 1)?, KeyPair::generate()?);
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.0)?.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        (config.alpn_protocols, config.send_tls13_tickets) = (vec![HTTP_1.into(), b"http/1.0".into()], 0);
        Ok(Arc::new(config))
    }
}

fn pem(certificate: &CertificateDer) -> String {
    let lines = certificate.chunks(48).map(|line| base64::engine::general_purpose::STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", lines.collect::<String>())
}

pub struct Roots(pub(crate) Arc<ClientConfig>);

impl Roots {
    /// The system's, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, and those in `files`. Also returns them as PEM: all
    /// of them, and those of `files` alone.
    pub fn load(files: &[PathBuf]) -> Result<(Self, [String; 2])> {
        let mut added = Vec::new();
        for file in files {
            let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            added.extend(certificates.with_context(|| format!("cannot read the certificates in {}", file.display()))?);
        }
        let mut all = rustls_native_certs::load_native_certs().certs;
        added.sort_by(|a: &CertificateDer, b| a[..].cmp(b));
        added.dedup();
        let new: Vec<_> = added.iter().filter(|certificate| !all.contains(certificate)).cloned().collect();
        all.extend(new);
        let texts = [&all, &added].map(|certificates| certificates.iter().map(pem).collect());
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(all);
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1.into()];
        Ok((Self(Arc::new(config)), texts))
    }
}
