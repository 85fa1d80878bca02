//! `bulkhead-remote`: what needs a whole HTTP client, in a program of its own so that no launch pays for its size.
//!
//! With a URL it is the bridge: a stdio server that passes each message on to that URL. `bulkhead` runs it in a sandbox like
//! any other server. With `advisories` it asks OSV about packages, for `bulkhead verify`.
#![forbid(unsafe_code)]

mod advisories;
mod bridge;
mod connection;
mod failure;
mod http;
mod login;
mod old_sse;
mod own_messages;
mod pending;
mod reply;
mod target;
mod verbatim;

use std::process::ExitCode;

use anyhow::{Result, bail};
use bulkhead_settings::remote::{RemoteCommand, is_url};

async fn run(args: &[String]) -> Result<()> {
    match args {
        [verb, service] if verb == "advisories" => advisories::report(service).await,
        [first, ..] if is_url(first) => bridge::serve(target::Target::new(RemoteCommand::parse(args)?)?).await,
        _ => {
            bail!("this program is for `bulkhead` to start\n  to use a remote server, run `bulkhead run --mcp -- URL`")
        }
    }
}

fn main() -> ExitCode {
    #[expect(deprecated, reason = "the other provider needs a C++ toolchain, and is much larger")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
        let outcome = runtime.block_on(run(&args));
        // A thread may still wait for stdin.
        runtime.shutdown_background();
        outcome
    });
    match outcome.unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
