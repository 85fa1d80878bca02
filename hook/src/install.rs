//! Registers the wrapper with Docker, and takes it out again.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_settings::input;
use bulkhead_shim::program::own_path;
use serde_json::{Value, json};

use crate::apparmor;
use crate::files::{self, Lifetime};
use crate::json::object;
use crate::policy::Policy;
use crate::store::Store;

const RUNTIME: &str = "bulkhead";

#[derive(clap::Args)]
pub struct Args {
    /// Docker's settings
    #[arg(long, value_name = "FILE", default_value = "/etc/docker/daemon.json")]
    daemon_json: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    fn step(&self, what: &str, act: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.dry_run {
            ensure!(rustix::process::geteuid().is_root(), "only root can {what}\n  use sudo");
            act()?;
        }
        println!("{}: {what}", if self.dry_run { "would do" } else { "done" });
        Ok(())
    }

    fn read_settings(&self) -> Result<Value> {
        let text = match input::file(&self.daemon_json, input::LARGE) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            other => other.with_context(|| format!("cannot read {}", self.daemon_json.display()))?,
        };
        match text.trim_start_matches('\u{feff}') {
            blank if blank.trim().is_empty() => Ok(json!({})),
            text => files::parse_object(text, &self.daemon_json),
        }
    }

    fn write_settings(&self, what: &str, old: &Value, new: &Value) -> Result<()> {
        let file = self.daemon_json.display();
        if old == new {
            println!("{file} needs no change");
            return Ok(());
        }
        let text = serde_json::to_string_pretty(new)? + "\n";
        self.step(&format!("{what} {file}"), || files::replace(&self.daemon_json, text.as_bytes(), Lifetime::Lasting))?;
        if !self.dry_run {
            println!("to make Docker see it: sudo systemctl reload docker");
        }
        Ok(())
    }
}

pub fn check(file: Option<&Path>) -> Result<()> {
    let policy = Policy::load(file)?;
    policy.runtime()?;
    policy.programs().map(drop)
}

pub fn install(args: &Args) -> Result<()> {
    // Whatever would stop every container later is found now, before anything has changed.
    check(None)?;
    let hook = own_path()?;
    let old = args.read_settings()?;
    let mut new = old.clone();
    let entry = object(&mut new, "runtimes").and_then(|runtimes| object(runtimes, RUNTIME));
    entry.with_context(|| args.daemon_json.display().to_string())?["path"] = json!(hook);

    warn_if_replaceable(&hook);
    if apparmor::is_enabled() {
        args.step(&format!("write and load {}", apparmor::FILE), || {
            files::replace(Path::new(apparmor::FILE), apparmor::TEXT.as_bytes(), Lifetime::Lasting)?;
            apparmor::tell_kernel("--replace")
        })?;
    }
    args.write_settings(&format!("set runtimes.{RUNTIME}.path to {} in", hook.display()), &old, &new)
}

pub fn uninstall(args: &Args) -> Result<()> {
    let old = args.read_settings()?;
    ensure!(
        old["default-runtime"] != RUNTIME,
        "{} makes {RUNTIME} the default runtime, and Docker would not start without it\n  remove `default-runtime` first",
        args.daemon_json.display()
    );
    let mut new = old.clone();
    let runtimes = new.get_mut("runtimes").and_then(Value::as_object_mut);
    if runtimes.is_some_and(|runtimes| runtimes.shift_remove(RUNTIME).is_some() && runtimes.is_empty()) {
        new.as_object_mut().map(|settings| settings.shift_remove("runtimes"));
    }
    args.write_settings(&format!("remove runtimes.{RUNTIME} from"), &old, &new)?;

    if Path::new(apparmor::FILE).exists() {
        // Unloading a profile leaves its processes unconfined.
        if Store::any_container_exists() {
            println!(
                "containers still use the AppArmor profile {}, so it stays loaded until the next boot",
                apparmor::NAME
            );
        } else if apparmor::is_loaded() == Some(true) {
            args.step(&format!("unload {}", apparmor::NAME), || apparmor::tell_kernel("--remove"))?;
        }
        args.step(&format!("remove {}", apparmor::FILE), || Ok(std::fs::remove_file(apparmor::FILE)?))?;
    }
    Ok(())
}

fn warn_if_replaceable(hook: &Path) {
    const STICKY: u32 = 0o1000;
    let is_open = |path: &&Path| {
        path.metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & 0o022 != 0 && it.mode() & STICKY == 0)
    };
    if let Some(path) = hook.ancestors().find(is_open) {
        eprintln!(
            "bulkhead-hook: Docker will run this program as root, and a user other than root can write {}\n  \
             copy the binaries to /usr/local/bin, and install from there",
            path.display()
        );
    }
}
