//! One run of an installer, for the caller to put in a sandbox.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub struct Tools {
    /// npm or uv.
    pub installer: PathBuf,
    /// Node, or each Python that would do, the preferred one first.
    pub runtimes: Vec<Runtime>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Runtime {
    pub program: PathBuf,
    /// What compiled code depends on: `3.12` for Python, and the version of Node's interface to it.
    pub abi: String,
}

/// All that its sandbox gets, apart from the network and the system's files.
#[derive(Serialize, Deserialize)]
pub struct Step {
    /// For people, such as "downloading".
    pub doing: String,
    pub command: Vec<String>,
    pub runtime: PathBuf,
    /// To be writable at [`crate::PACKAGE`], which is also the working directory.
    pub package: PathBuf,
    /// To be HOME.
    pub cache: PathBuf,
    pub set: BTreeMap<String, String>,
    pub read: Vec<PathBuf>,
    /// For its `/etc`, by their paths.
    #[serde(default)]
    pub files: BTreeMap<PathBuf, String>,
    /// It only asks the installer something. It has no network, and its stdout is the answer.
    #[serde(default)]
    pub is_question: bool,
    /// Only ever for a step that runs no code of any package.
    #[serde(skip)]
    pub logins: BTreeMap<String, String>,
    /// For the gate, not for the installer.
    #[serde(skip)]
    pub proxy: Option<String>,
}

pub(crate) const NO_PROXY: &str = "no_proxy";

impl Step {
    /// The hosts that the installer's settings keep from the proxy, with commas between them.
    pub fn hosts_without_proxy(&self) -> Option<&str> {
        self.set.get(NO_PROXY).map(String::as_str)
    }

    /// Whether the puller runs. If it fails, its stdout is a [`Diagnostic`] in JSON.
    pub fn is_pull(&self) -> bool {
        self.runtime.ends_with(crate::image::PULLER)
    }
}

/// A failure or a notice, as one of Bulkhead's processes reports it to another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    pub code: DiagnosticCode,
    pub message: String,
    pub fix: Option<String>,
}

/// What the receiver acts on. Those that best explain a failed install come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DiagnosticCode {
    DiskFull,
    /// The gate has refused a host that a rule could allow.
    HostBlocked,
    /// The gate has allowed a host, and could not connect to it.
    HostUnreachable,
    /// It is only shown to the user.
    Other,
}

impl Diagnostic {
    /// `text` is worded as all of Bulkhead's messages are: the fix, if there is one, starts on an indented line.
    pub fn new(code: DiagnosticCode, text: &str) -> Self {
        match text.split_once("\n  ") {
            Some((message, fix)) => Self { code, message: message.into(), fix: Some(fix.into()) },
            None => Self { code, message: text.into(), fix: None },
        }
    }
}

impl Display for Diagnostic {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(formatter, "{}\n  {fix}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

impl std::error::Error for Diagnostic {}

#[derive(Default)]
pub struct Output {
    pub succeeded: bool,
    /// The end of what the installer printed. For a question that has succeeded, the answer.
    pub text: String,
    /// What the step's supervisor and its gate have reported. Unlike `text`, no package can forge these.
    pub notices: Vec<Diagnostic>,
    /// The puller's own account of its failure.
    pub puller_failure: Option<Diagnostic>,
}

pub trait Runner {
    /// An error means that the installer did not get to run to its end.
    fn run(&mut self, step: &Step) -> Result<Output>;

    /// For what the user should know of an install that goes on.
    fn notice(&mut self, _message: String) {}

    /// Called again and again while another process installs the same package.
    fn wait(&mut self);
}
