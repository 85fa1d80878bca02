//! `bulkhead-pull`: the installer of images. `bulkhead` runs it in a sandbox, as it does npm and uv, and it is a program
//! of its own so that no launch pays for its size. It writes to the working directory, and keeps downloads in HOME.
#![forbid(unsafe_code)]

#[cfg(test)]
mod fuzz;
mod layer;
mod registry;
mod retry;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use bulkhead_store::image::{CONFIG, DIGEST, PRIVATE, ROOTFS};
use bulkhead_store::{Diagnostic, DiagnosticCode};
use futures_util::{StreamExt, stream};

use self::registry::Repository;

const DOWNLOADS_AT_ONCE: usize = 3;

async fn resolve(reference: &str) -> Result<()> {
    let (_, digest) = Repository::open(reference).await?;
    Ok(fs::write(DIGEST, digest)?)
}

async fn unpack(reference: &str) -> Result<()> {
    let cache = PathBuf::from(std::env::var_os("HOME").context("HOME is not set")?);
    let (repository, _) = Repository::open(reference).await?;
    let (manifest, config) = repository.manifest_for_this_machine(&cache).await?;
    fs::write(CONFIG, config)?;
    if repository.is_private() {
        fs::write(PRIVATE, "")?;
    }

    fs::create_dir(ROOTFS)?;
    let mut tree = layer::Tree::new(Path::new(ROOTFS))?;
    let downloads = manifest.layers.iter().map(|layer| repository.download(layer, registry::MAX_LAYER, &cache));
    let mut downloads = stream::iter(downloads).buffered(DOWNLOADS_AT_ONCE).zip(stream::iter(&manifest.layers));
    while let Some((file, layer)) = downloads.next().await {
        tree.apply(File::open(file?)?, &layer.media_type)?;
    }
    Ok(())
}

fn run(work: impl Future<Output = Result<()>>) -> Result<()> {
    #[expect(deprecated, reason = "the other provider needs a C++ toolchain, and is much larger")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// The failure goes to stdout, for `bulkhead` to act on. What lies behind it goes to stderr, which is only shown.
fn report(error: &anyhow::Error) {
    for detail in error.chain().skip(1) {
        eprintln!("{}", registry::redact(&detail.to_string()));
    }
    let code = if layer::is_disk_full(error) { DiagnosticCode::DiskFull } else { DiagnosticCode::Other };
    let mut text = registry::redact(&error.to_string());
    // Only the last line is the fix. An earlier break comes from a name that the image has chosen.
    if let Some((message, fix)) = text.rsplit_once("\n  ") {
        text = format!("{}\n  {fix}", message.replace('\n', "\\n"));
    }
    let failure = Diagnostic::new(code, &text);
    println!("{}", serde_json::json!(failure));
}

fn main() -> ExitCode {
    let outcome = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [verb, reference] if verb == "resolve" => run(resolve(reference)),
        [verb, reference] if verb == "unpack" => run(unpack(reference)),
        _ => {
            eprintln!(
                "this program is for `bulkhead` to start\n  to pull an image, run `bulkhead install -- docker run IMAGE`"
            );
            return ExitCode::FAILURE;
        }
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    report(&error);
    ExitCode::FAILURE
}
