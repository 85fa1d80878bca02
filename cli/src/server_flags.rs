//! The flags that describe a server, shared by every command that plans one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_policy::{ServerName, Untrusted, VariableName};
use bulkhead_profiles::{Preview, Request};
use clap::{Args, Command, FromArgMatches};

use crate::key_flags::KeyFlags;

#[derive(Clone, clap::Args)]
pub struct ServerFlags {
    /// The server's name, which selects its table in the policy and its home [default: the package's or script's]
    #[arg(long)]
    name: Option<ServerName>,
    /// The policy [default: $XDG_CONFIG_HOME/bulkhead/policy.toml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The server speaks MCP on stdio, so a relay can start it late, and tell the agent what it was refused
    #[arg(long)]
    mcp: bool,
    #[command(flatten)]
    keys: KeyFlags,
    /// The program is given as a line, such as "npx -y pkg", which some clients split into words
    #[arg(long)]
    split: bool,
    /// The entry serves every project, so it never runs a project's copy of its package; `wrap` and `agent` pass this
    #[arg(long)]
    user_level: bool,
    /// Has no effect on a start: `wrap` notes here what it has granted once, so as not to grant it again
    #[arg(long = "seen", value_name = "DIGESTS", hide = true)]
    _seen: Option<String>,
    /// Has no effect on a start: `wrap --remote` notes here which keys the entry had, for `unwrap`
    #[arg(long = "was", value_name = "KEYS", hide = true)]
    _was: Option<String>,
    /// The command is that of an entry whose author is not trusted; `agent` and `wrap -` pass this
    #[arg(long, requires = "name")]
    untrusted: bool,
    /// Pass on such an entry's own variable, which is in BULKHEAD_ENTRY_KEY
    #[arg(long, value_name = "KEY", requires = "untrusted")]
    entry_env: Vec<VariableName>,
    /// Refuse to start unless the policy or the catalog gives the server this variable
    #[arg(long, value_name = "KEY", requires = "untrusted")]
    uses: Vec<VariableName>,
    /// Start this version only to list its tools, for `update`
    #[arg(long, hide = true, value_parser = ["pinned", "candidate"], conflicts_with = "untrusted")]
    preview: Option<String>,
    /// The server's program and its arguments, or a remote server's URL and its flags
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl ServerFlags {
    /// For what follows `bulkhead run`.
    pub fn parse<T: Into<OsString> + Clone>(arguments: impl IntoIterator<Item = T>) -> Result<Self> {
        let command = Self::augment_args(Command::new("run").no_binary_name(true));
        Ok(Self::from_arg_matches(&command.try_get_matches_from(arguments)?)?)
    }

    pub fn name(&self) -> Option<&ServerName> {
        self.name.as_ref()
    }

    pub fn policy(&self) -> Option<&Path> {
        self.policy.as_deref()
    }

    pub fn named(self, name: ServerName) -> Self {
        Self { name: Some(name), ..self }
    }

    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn request(self) -> Result<Request> {
        let flags = self.keys.layer()?;
        let mut command = self.command;
        if let Some(line) = command.first().filter(|line| self.split && !Path::new(line).exists()) {
            let words = shlex::split(line)
                .context("the command has a quote that is not closed\n  put its arguments in `args`")?;
            command.splice(..1, words);
        }
        let untrusted = self.untrusted.then_some(Untrusted { variables: self.entry_env, uses: self.uses });
        Ok(Request {
            name: self.name,
            policy: self.policy,
            flags,
            untrusted,
            is_user_level: self.user_level,
            serves_mcp: self.mcp,
            for_session: Vec::new(),
            preview: self.preview.map(|it| if it == "pinned" { Preview::Pinned } else { Preview::Candidate }),
            command,
        })
    }
}
