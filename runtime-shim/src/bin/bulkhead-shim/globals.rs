//! The flags that come before the command: where the records are, and where messages go.

use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use bulkhead_shim::lifecycle::is_privileged;
use bulkhead_shim::program::CannotRun;
use bulkhead_shim::record::{Record, SERVERS};
use serde_json::json;

#[derive(clap::Args)]
pub struct Globals {
    /// Where containers' records are kept [default: /run/bulkhead-shim for root, else beside the servers']
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Write messages to this file as well
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The form of messages
    #[arg(long, value_parser = ["text", "json"], default_value = "text")]
    log_format: String,
    /// Have systemd make the cgroup, which `cgroupsPath` names as SLICE:PREFIX:NAME
    #[arg(long)]
    pub systemd_cgroup: bool,
    /// Log each step of a container's life
    #[arg(long)]
    debug: bool,
    /// Accepted for runc's sake. A cgroup that cannot be written is an error only if a limit needs it
    #[arg(long, value_parser = ["auto", "true", "false"])]
    rootless: Option<String>,
}

fn servers_root() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")))?;
    Some(state.join("bulkhead").join(SERVERS))
}

impl Globals {
    /// The first is where new containers go.
    pub fn roots(&self) -> Vec<PathBuf> {
        match &self.root {
            Some(root) => vec![root.clone()],
            None if is_privileged() => ["/run/bulkhead-shim".into()].into_iter().chain(servers_root()).collect(),
            None => servers_root().into_iter().collect(),
        }
    }

    pub fn own_root(&self) -> Result<PathBuf> {
        self.roots().into_iter().next().context("there is no folder for the record\n  set HOME, or pass --root")
    }

    pub fn look_for(&self, id: &str) -> Result<Option<Record>> {
        self.roots().iter().find_map(|root| Record::load(root, id).transpose()).transpose()
    }

    pub fn find(&self, id: &str) -> Result<Record> {
        // containerd knows these words.
        self.look_for(id)?.context("container does not exist")
    }

    pub fn debug(&self, message: &str) {
        if self.debug {
            self.log("debug", message, self.log.is_none());
        }
    }

    pub fn warn(&self, error: anyhow::Error) {
        self.log("warning", &format!("{error:#}"), self.log.is_none());
    }

    pub fn log_failure(&self, error: &anyhow::Error) {
        // Docker tells 126 from 127 by these words.
        let kind = match error.downcast_ref() {
            Some(CannotRun::NotFound(_)) => "executable file not found: ",
            Some(CannotRun::NotExecutable(_)) => "permission denied: ",
            None => "",
        };
        self.log("error", &format!("{kind}{error:#}"), true);
    }

    /// An engine shows the last error in the file. Until a container starts, stderr is also that container's.
    fn log(&self, level: &str, message: &str, on_stderr: bool) {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let one_line = message.replace("\n  ", "; ");
        let line = match self.log_format.as_str() {
            "json" => format!("{}\n", json!({ "level": level, "msg": one_line, "time": time })),
            _ => format!("time={time:?} level={level} msg={}\n", json!(one_line)),
        };
        if let Some(path) = &self.log {
            let file = std::fs::File::options().append(true).create(true).open(path);
            let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
        }
        if on_stderr {
            let is_for_program = self.log.is_none() && self.log_format == "json";
            // Callers look for the word "error".
            let text = if is_for_program { line } else { format!("bulkhead-shim: {level}: {message}\n") };
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
}
