//! The engine of a Kubernetes node: its file, the check of that, and its restart.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::{Engine, Steps, handler, read_or_empty};
use crate::files::{self, Lifetime};
use crate::policy::find_program;

const K3S_FOLDER: &str = "/var/lib/rancher/k3s/agent/etc/containerd";
/// So that an install which was ended between its change and the restart is finished by the next.
const RESTART_IS_DUE: &str = "/run/bulkhead-restart-is-due";
const TIME_TO_COME_BACK: Duration = Duration::from_secs(60);

/// What the file is to become. It is worked out and checked before anything is changed.
pub struct Change {
    engine: Engine,
    file: PathBuf,
    old: String,
    new: String,
}

/// Returns its stdout.
fn run(words: &[&str]) -> Result<String> {
    let program = find_program(Path::new(words[0])).with_context(|| format!("cannot find {}", words[0]))?;
    let output = Command::new(program).args(&words[1..]).output()?;
    ensure!(
        output.status.success(),
        "`{}` has failed: {}",
        words.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn parse(text: &str, file: &Path) -> Result<Value> {
    bulkhead_settings::parse(&handler::without_own_lines(text)?, &file.display().to_string())
}

/// k3s writes containerd's file anew at each start, from a template whose name depends on the format.
fn written_by_k3s(folder: &Path) -> Result<(Value, PathBuf)> {
    let file = folder.join("config.toml");
    let config = parse(&read_or_empty(&file)?, &file)?;
    let version = config["version"]
        .as_u64()
        .with_context(|| format!("k3s has not written {}\n  start it once", file.display()))?;
    Ok((config, folder.join(if version < 3 { "config.toml.tmpl" } else { "config-v3.toml.tmpl" })))
}

impl Change {
    /// With no `hook`, the runtime is taken out.
    pub fn plan(engine: Engine, chosen: Option<&Path>, hook: Option<&Path>) -> Result<Self> {
        let file = match (chosen, engine) {
            (Some(file), _) => file.to_owned(),
            (None, Engine::K3s) => written_by_k3s(Path::new(K3S_FOLDER))?.1,
            (None, Engine::CriO) => "/etc/crio/crio.conf.d/90-bulkhead.conf".into(),
            (None, _) => "/etc/containerd/config.toml".into(),
        };
        let old = read_or_empty(&file)?;
        let mut change = Self { engine, new: handler::without_own_lines(&old)?, file, old };
        if let Some(hook) = hook {
            change.add(hook).with_context(|| format!("cannot register the runtime in {}", change.file.display()))?;
        }
        Ok(change)
    }

    fn add(&mut self, hook: &Path) -> Result<()> {
        let lines = match self.engine {
            Engine::CriO => handler::for_cri_o(hook, find_program(Path::new("conmon")).as_deref()),
            Engine::K3s => {
                let (config, _) = written_by_k3s(self.file.parent().unwrap_or(&self.file))?;
                let base = if self.new.trim().is_empty() { "{{ template \"base\" . }}\n" } else { "" };
                // The base must stand before Bulkhead's lines, which are left out when that file is read.
                self.new += base;
                handler::for_containerd(&config, hook, handler::uses_systemd(&config))?
            }
            _ => {
                let config = parse(&self.old, &self.file)?;
                let whole = bulkhead_settings::parse(&self.with_imports(&self.new)?, "containerd's whole config")?;
                handler::for_containerd(&config, hook, handler::uses_systemd(&whole))?
            }
        };
        let start = if self.old.trim().is_empty() { &self.new } else { &self.old };
        self.new = handler::with_own_lines(start, &lines)?;
        if self.engine != Engine::K3s {
            let by_hand = "it has that runtime already, or its `runtimes` cannot be added to\n  remove your own lines for bulkhead";
            bulkhead_settings::parse::<Value>(&self.new, "").map_err(|_| anyhow!(by_hand))?;
        }
        if self.engine == Engine::Containerd {
            ensure!(
                self.with_imports(&self.new)?.contains(&*hook.to_string_lossy()),
                "a file in its `imports` takes the place of its runtimes\n  pass that one with --config"
            );
        }
        Ok(())
    }

    /// What containerd makes of `text`. The draft lies beside the file, since `imports` may be relative.
    fn with_imports(&self, text: &str) -> Result<String> {
        let beside = self.file.parent().and_then(|folder| tempfile::NamedTempFile::new_in(folder).ok());
        let mut draft = beside.map_or_else(tempfile::NamedTempFile::new, Ok)?;
        draft.write_all(text.as_bytes())?;
        run(&["containerd", "--config", &draft.path().to_string_lossy(), "config", "dump"])
    }

    /// A file that has nothing else in it was made by `install`.
    fn write(&self, text: &str) -> Result<()> {
        if text.is_empty() {
            return std::fs::remove_file(&self.file).with_context(|| format!("cannot remove {}", self.file.display()));
        }
        files::replace(&self.file, text.as_bytes(), Lifetime::Lasting)
    }

    pub fn apply(self, steps: &Steps, restarts: bool) -> Result<()> {
        let (shown, service) = (self.file.display(), self.service());
        if self.new == self.old && !Path::new(RESTART_IS_DUE).exists() {
            println!("{shown} needs no change");
            return Ok(());
        }
        steps.take(&format!("change Bulkhead's lines in {shown}"), || {
            if restarts {
                std::fs::write(RESTART_IS_DUE, "")?;
            }
            self.write(&self.new)
        })?;
        if !restarts {
            println!("to make the engine see it, which stops no pod: sudo systemctl restart {service}");
            return Ok(());
        }
        steps.take(&format!("restart {service}"), || {
            let Err(error) = self.restart() else { return Ok(()) };
            self.write(&self.old)?;
            let outcome = self.restart().map_or("does not run with that either", |()| "runs again");
            Err(anyhow!(
                "{service} has not come back: {error:#}\n  {shown} is as it was before, and {service} {outcome}"
            ))
        })
    }

    fn service(&self) -> &'static str {
        match self.engine {
            Engine::K3s if run(&["systemctl", "is-enabled", "k3s-agent"]).is_ok() => "k3s-agent",
            Engine::K3s => "k3s",
            Engine::CriO => "crio",
            _ => "containerd",
        }
    }

    fn restart(&self) -> Result<()> {
        run(&["systemctl", "restart", self.service()])?;
        let _ = std::fs::remove_file(RESTART_IS_DUE);
        let deadline = Instant::now() + TIME_TO_COME_BACK;
        loop {
            match self.check_is_serving() {
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(500)),
                outcome => return outcome,
            }
        }
    }

    /// containerd runs on if its plugin for Kubernetes has failed.
    fn check_is_serving(&self) -> Result<()> {
        let plugins = match self.engine {
            Engine::CriO => return run(&["systemctl", "is-active", "crio"]).map(drop),
            Engine::K3s => run(&["k3s", "ctr", "plugins", "ls"])?,
            _ => run(&["ctr", "plugins", "ls"])?,
        };
        let is_serving = |line: &str| {
            matches!(line.split_whitespace().collect::<Vec<_>>()[..], ["io.containerd.grpc.v1", "cri", .., "ok"])
        };
        ensure!(plugins.lines().any(is_serving), "its plugin for Kubernetes has failed");
        Ok(())
    }
}
