//! Images. The puller runs none of an image's code, so both steps may have the credentials.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use docker_credential::DockerCredential;

use super::{Job, Phase};
use crate::image::{DIGEST, DOCKER_HUB, LOGIN_VARIABLES, Reference, is_digest};
use crate::image_sources::{self, CERTIFICATES_VARIABLE, MIRRORS_VARIABLE};
use crate::{PackageRequest, Pin, Resolved, hostile};

/// The user that goes with an identity token.
const NOBODY: &str = "00000000-0000-0000-0000-000000000000";

fn reference(order: &PackageRequest) -> Result<Reference> {
    order.packages.first().and_then(|typed| Reference::parse(typed)).context("no image is named")
}

/// This may run the credential helper that the user's Docker settings name. If it has nothing, the pull is anonymous.
pub fn credentials(order: &PackageRequest) -> Result<BTreeMap<String, String>> {
    let registry = reference(order)?.registry;
    let key = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { &registry };
    let values =
        match docker_credential::get_credential(key).or_else(|_| docker_credential::get_podman_credential(&registry)) {
            Ok(DockerCredential::UsernamePassword(user, password)) => vec![user, password],
            Ok(DockerCredential::IdentityToken(token)) => vec![NOBODY.into(), token],
            Err(_) => Vec::new(),
        };
    Ok(LOGIN_VARIABLES.map(str::to_owned).into_iter().zip(values).collect())
}

/// The lock is the digest of the index where there is one, so that a pin serves every platform.
pub fn fetch(job: &mut Job, pin: Option<Pin>) -> Result<Pin> {
    if let Some(pin) = pin {
        return Ok(pin);
    }
    let order = job.want.order.clone();
    run_puller(job, "looking it up", "resolve", &reference(&order)?)?;
    let lock = hostile::read(&job.content(), DIGEST)?;
    Ok(Pin {
        server: job.want.server.clone(),
        packages: packages_in(&lock, &order)?,
        order,
        python: None,
        has_scripts: false,
        lock,
    })
}

pub fn packages_in(lock: &str, order: &PackageRequest) -> Result<Vec<Resolved>> {
    let reference = reference(order)?;
    ensure!(
        is_digest(lock) && reference.digest.as_ref().is_none_or(|asked| asked == lock),
        "its pin has no digest, or another than the one asked for\n  make the pin anew"
    );
    let version = lock.trim_start_matches("sha256:").chars().take(12).collect();
    Ok(vec![Resolved { name: reference.name(), version, integrity: vec![lock.into()], program: None }])
}

pub fn build(job: &mut Job, pin: &Pin) -> Result<()> {
    let pinned = Reference { tag: None, digest: Some(pin.lock.clone()), ..reference(&pin.order)? };
    run_puller(job, "downloading", "unpack", &pinned)
}

fn run_puller(job: &mut Job, doing: &str, verb: &str, reference: &Reference) -> Result<()> {
    let (mirrors, certificates) = (image_sources::mirrors(reference).join(" "), image_sources::certificates(reference));
    let set = [(MIRRORS_VARIABLE, mirrors.as_str()), (CERTIFICATES_VARIABLE, certificates.as_str())];
    job.run(doing, Phase::Fetching, vec![job.installer(), verb.into(), reference.to_string()], &set).map(drop)
}
