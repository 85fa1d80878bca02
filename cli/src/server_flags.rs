//! The flags that describe a server, shared by every command that plans one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_egress::Rule;
use bulkhead_egress::lending::{Only, Place};
use bulkhead_profiles::policy::{Age, Cpus, Disk, Entry, Memory, Port, ServerName, Tasks, VariableName};
use bulkhead_profiles::{Request, Untrusted};

#[derive(Clone, clap::Args)]
pub struct ServerFlags {
    /// The server's name, which selects its policy entry and its home [default: the package's or script's]
    #[arg(long)]
    name: Option<ServerName>,
    /// The policy [default: $XDG_CONFIG_HOME/bulkhead/policy.toml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// base, node, python, npx, uvx, bun, deno, docker, or one of your own [default: by the program's name]
    #[arg(long)]
    profile: Option<String>,
    /// Pass on one of the caller's variables
    #[arg(long, value_name = "KEY")]
    env: Vec<String>,
    /// Set a variable to a value that is not secret
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Give the server a placeholder for this variable, and put the real value into its requests to that host
    #[arg(long, value_name = "KEY@HOST")]
    secret: Vec<String>,
    /// A further place for such a value: header:NAME or query:NAME
    #[arg(long, value_name = "PLACE")]
    secret_in: Vec<Place>,
    /// Let the server hold the secrets that the catalog would only lend it
    #[arg(long)]
    hold_secrets: bool,
    /// Allow only such requests to a host that has a secret: "GET,HEAD api.github.com/repos/me/*"
    #[arg(long, value_name = "REQUESTS")]
    only: Vec<Only>,
    /// Let the server read a file or folder
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the server read and write a file or folder
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Mask a path that the server could otherwise see
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Let the server reach a host: api.github.com, db.example.com:5432, *.example.com, localhost:8080, *
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// Take a host or range out of what is allowed, on every port unless one is given
    #[arg(long, value_name = "RULE")]
    deny: Vec<String>,
    /// Forward this port of the caller's 127.0.0.1 to the server's
    #[arg(long, value_name = "PORT")]
    listen: Vec<Port>,
    /// Limit memory, swap included [default: 1G]
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true)]
    memory: Option<Memory>,
    /// Limit CPU time to that of this many CPUs [default: no limit]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    cpus: Option<Cpus>,
    /// Limit processes and threads [default: 512]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    pids: Option<Tasks>,
    /// Limit the size of the server's private home [default: 10G]
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true, overrides_with = "disk")]
    disk: Option<Disk>,
    /// Allow one of the few further system calls that a server may have
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    syscalls: Vec<String>,
    /// Let the package's install reach a host beside the registry
    #[arg(long, value_name = "RULE")]
    install_allow: Vec<String>,
    /// Install only versions that were published at least this long ago, such as 3d
    #[arg(long, value_name = "AGE")]
    min_release_age: Option<Age>,
    /// Give the server a copy of its package that it can change
    #[arg(long)]
    writable_code: bool,
    /// Take no grant from the catalog of well-known servers
    #[arg(long)]
    no_catalog: bool,
    /// The program is given as a line, such as "npx -y pkg", which some clients split into words
    #[arg(long)]
    split: bool,
    /// The command is that of an entry whose author is not trusted; `agent` and `wrap -` pass this
    #[arg(long, requires = "name")]
    untrusted: bool,
    /// Pass on such an entry's own variable, which is in BULKHEAD_ENTRY_KEY
    #[arg(long, value_name = "KEY", requires = "untrusted")]
    entry_env: Vec<VariableName>,
    /// Refuse to start unless the policy or the catalog gives the server this variable
    #[arg(long, value_name = "KEY", requires = "untrusted")]
    uses: Vec<VariableName>,
    /// The server's program and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl ServerFlags {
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
        // Parsed here because clap would repeat a bad value, which may be a secret.
        let variable =
            |flag: &'static str, name: &str| name.parse::<VariableName>().map_err(anyhow::Error::msg).context(flag);
        let assignment = |text: &String| {
            let (name, value) = text
                .split_once('=')
                .context("--set takes KEY=VALUE\n  to pass on the caller's value, use --env KEY")?;
            Ok((variable("--set", name)?, value.to_owned()))
        };
        let rules = |flag: &'static str, texts: &[String]| -> Result<Vec<Rule>> {
            texts.iter().map(|text| text.parse().map_err(anyhow::Error::msg).context(flag)).collect()
        };
        let flags = Entry {
            profile: self.profile,
            env: self.env.iter().map(|name| variable("--env", name)).collect::<Result<_>>()?,
            set: self.set.iter().map(assignment).collect::<Result<_>>()?,
            secret: self
                .secret
                .iter()
                .map(|text| text.parse().map_err(anyhow::Error::msg).context("--secret"))
                .collect::<Result<_>>()?,
            secret_in: self.secret_in,
            secret_command: Default::default(),
            hold_secrets: self.hold_secrets.then_some(true),
            only: self.only,
            read: self.read,
            write: self.write,
            hide: self.hide,
            allow: rules("--allow", &self.allow)?,
            deny: rules("--deny", &self.deny)?,
            listen: self.listen,
            memory: self.memory,
            cpus: self.cpus,
            pids: self.pids,
            disk: self.disk,
            syscalls: self.syscalls,
            install_allow: rules("--install-allow", &self.install_allow)?,
            min_release_age: self.min_release_age,
            writable_code: self.writable_code.then_some(true),
            catalog: self.no_catalog.then_some(false),
            sandbox: None,
        };
        let mut command = self.command;
        if let Some(line) = command.first().filter(|line| self.split && !Path::new(line).exists()) {
            let words = shlex::split(line)
                .context("the command has a quote that is not closed\n  put its arguments in `args`")?;
            command.splice(..1, words);
        }
        let untrusted = self.untrusted.then_some(Untrusted { variables: self.entry_env, uses: self.uses });
        Ok(Request { name: self.name, policy: self.policy, flags, untrusted, command })
    }
}
