//! `create` and `run`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bulkhead_shim::record::Record;
use bulkhead_shim::{Bundle, Container, LaunchOptions, Stage, lifecycle};
use oci_spec::runtime::Spec;

use crate::attach::{self, Attachment};
use crate::globals::Globals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    attach: attach::Args,
    #[command(flatten)]
    what: What,
}

#[derive(clap::Args)]
struct What {
    /// The folder that has config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Keep the caller's session keyring
    #[arg(long)]
    no_new_keyring: bool,
    #[arg(long, hide = true)]
    no_pivot: bool,
    id: String,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// Return once it has started
    #[arg(short, long)]
    detach: bool,
    /// Do not delete it when it ends
    #[arg(long)]
    keep: bool,
    /// This runtime never adopts orphans.
    #[arg(long, hide = true)]
    no_subreaper: bool,
    #[command(flatten)]
    create: Args,
}

/// The config comes back only if it has hooks.
fn make(what: &What, attachment: &Attachment, globals: &Globals) -> Result<(Record, Container, Option<Spec>)> {
    ensure!(!what.no_pivot, "this runtime does not support --no-pivot, which leaves a way out\n  use runc");
    let bundle = Bundle::load(&what.bundle)?;
    let options = attachment.options(&what.id, bundle.spec.process().as_ref())?;
    let options = LaunchOptions { new_keyring: !what.no_new_keyring, ..options };
    let with_hooks = bundle.spec.hooks().is_some().then(|| bundle.spec.clone());
    let (record, container) = lifecycle::create(&globals.own_root()?, bundle, globals.systemd_cgroup, options)?;
    globals.debug(&format!("created {}, with pid {}", what.id, container.pid()));
    Ok((record, container, with_hooks))
}

pub fn create(Args { attach, what }: Args, globals: &Globals) -> Result<()> {
    let attachment = Attachment::new(attach, true)?;
    let (record, mut container, _) = make(&what, &attachment, globals)?;
    if let Err(error) = attachment.announce(&mut container) {
        let _ = record.delete(true, |error| globals.warn(error));
        return Err(error);
    }
    attachment.finish(container).map(drop)
}

pub fn run(RunArgs { detach, keep, create: Args { attach, what }, .. }: RunArgs, globals: &Globals) -> Result<u8> {
    let attachment = Attachment::new(attach, detach)?;
    let (record, mut container, with_hooks) = make(&what, &attachment, globals)?;
    let stays = keep || attachment.is_detached();
    let outcome = (|| {
        attachment.announce(&mut container)?;
        record.start()?;
        container.await_program()?;
        globals.debug(&format!("started {}", what.id));
        let warn = |error| globals.warn(error);
        if let Some(spec) = &with_hooks {
            record.run_hooks(spec, Stage::Poststart, container.pid(), warn)?;
        }
        attachment.finish(container)
    })();
    if !stays || outcome.is_err() && !keep {
        record.delete(true, |error| globals.warn(error)).unwrap_or_else(|error| globals.warn(error));
    }
    outcome
}
