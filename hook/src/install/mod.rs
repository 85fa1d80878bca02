//! Registers the wrapper with an engine, and takes it out again.

mod docker;
mod handler;
mod node;

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_settings::input;
use bulkhead_shim::program::own_path;

use crate::apparmor;
use crate::check::check_host_policy;
use crate::files::{self, Lifetime};
use crate::pod::Member;
use crate::store::Store;
use crate::wrapper::lasting_path;

const RUNTIME: &str = "bulkhead";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Engine {
    Docker,
    Containerd,
    K3s,
    CriO,
}

#[derive(clap::Args)]
pub struct Args {
    /// Docker, or the engine of a Kubernetes node
    #[arg(long, default_value = "docker")]
    engine: Engine,
    /// The engine's settings [default: its usual file]
    #[arg(long, value_name = "FILE", visible_alias = "daemon-json")]
    config: Option<PathBuf>,
    /// Restart a node's engine, and undo the change if it does not come back
    #[arg(long)]
    restart: bool,
    /// Register this program by the path that it was called by, so that a link there can be turned to a later version
    #[arg(long)]
    keep_link: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

struct Steps {
    is_dry_run: bool,
}

impl Steps {
    fn take(&self, what: &str, act: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.is_dry_run {
            ensure!(rustix::process::geteuid().is_root(), "only root can {what}\n  use sudo");
            act()?;
        }
        println!("{}: {what}", if self.is_dry_run { "would do" } else { "done" });
        Ok(())
    }
}

enum Change<'a> {
    Docker(docker::Change<'a>),
    Node(node::Change),
}

impl Args {
    fn plan(&self, hook: Option<&Path>) -> Result<Change<'_>> {
        if self.engine != Engine::Docker {
            return Ok(Change::Node(node::Change::plan(self.engine, self.config.as_deref(), hook)?));
        }
        ensure!(!self.restart, "Docker needs no restart, which would stop its containers\n  leave out --restart");
        Ok(Change::Docker(docker::Change::plan(self.config.as_deref().unwrap_or(docker::FILE.as_ref()), hook)?))
    }

    fn steps(&self) -> Steps {
        Steps { is_dry_run: self.dry_run }
    }

    fn apply(&self, change: Change) -> Result<()> {
        match change {
            Change::Docker(change) => change.apply(&self.steps()),
            Change::Node(change) => change.apply(&self.steps(), self.restart),
        }
    }
}

fn read_or_empty(file: &Path) -> Result<String> {
    match input::file(file, input::LARGE) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        other => other.with_context(|| format!("cannot read {}", file.display())),
    }
}

pub fn install(args: &Args) -> Result<()> {
    // Whatever would stop every container later is found now, before anything has changed.
    check_host_policy(None)?;
    let hook = if args.keep_link { lasting_path()? } else { own_path()? };
    let change = args.plan(Some(&hook))?;

    warn_if_replaceable(&hook);
    if apparmor::is_enabled() {
        args.steps().take(&format!("write and load {}", apparmor::FILE), || {
            files::replace(Path::new(apparmor::FILE), apparmor::TEXT.as_bytes(), Lifetime::Lasting)?;
            apparmor::tell_kernel("--replace")
        })?;
    }
    args.apply(change)
}

pub fn uninstall(args: &Args) -> Result<()> {
    if args.engine != Engine::Docker {
        check_no_pod_runs()?;
    }
    args.apply(args.plan(None)?)?;

    if Path::new(apparmor::FILE).exists() {
        // Unloading a profile leaves its processes unconfined.
        if Store::any_container_exists() {
            println!(
                "containers still use the AppArmor profile {}, so it stays loaded until the next boot",
                apparmor::NAME
            );
        } else if apparmor::is_loaded() == Some(true) {
            args.steps().take(&format!("unload {}", apparmor::NAME), || apparmor::tell_kernel("--remove"))?;
        }
        args.steps().take(&format!("remove {}", apparmor::FILE), || Ok(std::fs::remove_file(apparmor::FILE)?))?;
    }
    Ok(())
}

/// containerd runs no `exec`, and so no probe, in a pod whose runtime it no longer knows.
fn check_no_pod_runs() -> Result<()> {
    let records = if Store::any_container_exists() { Store::all()? } else { Vec::new() };
    let Some(Member { namespace, pod, .. }) = records.into_iter().find_map(|record| record.member) else {
        return Ok(());
    };
    bail!("the pod {namespace}/{pod} still runs under the hook, and would fail its probes\n  drain the node first")
}

fn warn_if_replaceable(hook: &Path) {
    const STICKY: u32 = 0o1000;
    let is_open = |path: &&Path| {
        path.metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & 0o022 != 0 && it.mode() & STICKY == 0)
    };
    if let Some(path) = hook.ancestors().find(is_open) {
        eprintln!(
            "bulkhead-hook: the engine will run this program as root, and a user other than root can write {}\n  \
             copy the binaries to /usr/local/bin, and install from there",
            path.display()
        );
    }
}
