//! One run of an installer, for the caller to put in a sandbox.

use std::collections::BTreeMap;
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

pub struct Output {
    pub succeeded: bool,
    /// The end of what the installer printed. For a question that has succeeded, the answer.
    pub text: String,
}

pub trait Runner {
    /// An error means that the installer did not get to run to its end.
    fn run(&mut self, step: &Step) -> Result<Output>;

    /// For what the user should know of an install that goes on.
    fn notice(&mut self, _message: String) {}

    /// Called again and again while another process installs the same package.
    fn wait(&mut self);
}
