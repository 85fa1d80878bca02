//! The policy's keys. Each is declared once, here. Its flag, its help and its part of the schema come from that.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use bulkhead_egress::Rule;
use bulkhead_egress::injection::{Only, Place};
use bulkhead_settings::quantities::{Age, Cpus, Disk, Memory, Port, Tasks};
use bulkhead_settings::variable_name::VariableName;
use serde::Deserialize;

use self::Flag::{NoFlag, TurnsOff, TurnsOn, With, WithList};
use crate::binding::{Binding, OtherCredentials};
use crate::relay::{ProjectAccess, Start};
use crate::values::{Value, anchored_paths, scalar_values};

#[non_exhaustive]
pub struct Key {
    pub name: &'static str,
    pub help: &'static str,
    pub flag: Flag,
    /// Adds one use of the flag to a layer.
    pub take: fn(&mut Layer, &OsStr) -> Result<(), String>,
    pub(crate) schema: fn() -> serde_json::Value,
}

/// A flag has its key's name, with `-` for `_`.
#[derive(Clone, Copy, PartialEq)]
pub enum Flag {
    /// It takes a value, which the help calls this.
    With(&'static str),
    /// The same, and commas separate several values.
    WithList(&'static str),
    TurnsOn,
    /// Its name starts with `no-`.
    TurnsOff,
    NoFlag,
}

impl Key {
    pub fn flag_name(&self) -> String {
        let prefix = if self.flag == TurnsOff { "no-" } else { "" };
        format!("{prefix}{}", self.name.replace('_', "-"))
    }
}

macro_rules! keys {
    ($(#[doc = $help:literal] $(#[serde($option:meta)])? $name:ident: $kind:ty = $flag:expr,)+) => {
        /// One layer: a table of the policy, or the flags.
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Layer {
            $(#[doc = $help] $(#[serde($option)])? pub $name: $kind,)+
        }

        pub const KEYS: &[Key] = &[$(Key {
            name: stringify!($name),
            help: $help.trim_ascii(),
            flag: $flag,
            take: |entry, text| Value::take(&mut entry.$name, text),
            schema: <$kind as Value>::schema,
        }),+];
    };
}

keys! {
    /// base, node, python, npx, uvx, bun, deno, docker, or one of your own [default: by the program's name]
    profile: Option<String> = With("PROFILE"),
    /// Pass on one of the caller's variables
    env: Vec<VariableName> = With("KEY"),
    /// Set a variable to a value that is not secret
    #[serde(deserialize_with = "scalar_values")]
    set: BTreeMap<VariableName, String> = With("KEY=VALUE"),
    /// Let the server read a file or folder
    #[serde(deserialize_with = "anchored_paths")]
    read: Vec<PathBuf> = With("PATH"),
    /// Let the server read and write a file or folder
    #[serde(deserialize_with = "anchored_paths")]
    write: Vec<PathBuf> = With("PATH"),
    /// Let the server read and write a folder, which is made at its start if it is missing
    #[serde(deserialize_with = "anchored_paths")]
    create_folder: Vec<PathBuf> = With("PATH"),
    /// Let the server read and write a file, which is made empty at its start if it is missing
    #[serde(deserialize_with = "anchored_paths")]
    create_file: Vec<PathBuf> = With("PATH"),
    /// Grant the client's working folder, in whichever project the client is
    project: Option<ProjectAccess> = With("read|write"),
    /// Let the server connect to a Unix socket
    #[serde(deserialize_with = "anchored_paths")]
    socket: Vec<PathBuf> = With("PATH"),
    /// Let the server run a program that is on your PATH, such as kubectl
    program: Vec<String> = With("NAME"),
    /// Let the server drive the Chrome or Chromium that you have installed, with no window and a profile of its own
    browser: Option<bool> = TurnsOn,
    /// Mask a path that the server could otherwise see
    #[serde(deserialize_with = "anchored_paths")]
    hide: Vec<PathBuf> = With("PATH"),
    /// Let the server reach a host: api.github.com, db.example.com:5432, *.example.com, localhost:8080, *
    allow: Vec<Rule> = With("RULE"),
    /// Take a host or range out of what the server and its install may reach, on every port unless one is given
    deny: Vec<Rule> = With("RULE"),
    /// Forward this port of the caller's 127.0.0.1 to the server's
    listen: Vec<Port> = With("PORT"),
    /// Limit memory, swap included [default: 1G]
    memory: Option<Memory> = With("SIZE"),
    /// Limit CPU time to that of this many CPUs [default: no limit]
    cpus: Option<Cpus> = With("NUMBER"),
    /// Limit processes and threads [default: 512]
    pids: Option<Tasks> = With("NUMBER"),
    /// Limit the size of the server's private home [default: 10G]
    disk: Option<Disk> = With("SIZE"),
    /// Allow one of the few further system calls that a server may have
    syscalls: Vec<String> = WithList("NAME"),
    /// Let the package's install reach a host beside the registry
    install_allow: Vec<Rule> = With("RULE"),
    /// Give the server a placeholder for this variable, and put the real value into its requests to that host
    secret: Vec<Binding> = With("KEY@HOST"),
    /// A further place for such a value: header:NAME or query:NAME
    secret_in: Vec<Place> = With("PLACE"),
    /// For each such variable, the command that prints its value
    secret_command: BTreeMap<VariableName, Vec<String>> = NoFlag,
    /// Let the server hold the secrets that the catalog would have the gate inject
    hold_secrets: Option<bool> = TurnsOn,
    /// Allow only such requests to a host that has a secret: "GET,HEAD api.github.com/repos/me/*"
    only: Vec<Only> = With("REQUESTS"),
    /// Whether a request to a host that has a secret may carry another credential [default: refuse, for the catalog's under --mcp]
    other_credentials: Option<OtherCredentials> = With("allow|refuse"),
    /// List and call only these tools; a * stands for any text
    tools: Option<Vec<String>> = WithList("NAME"),
    /// Neither list nor call these tools; a * stands for any text
    deny_tools: Vec<String> = WithList("NAME"),
    /// Hold back a change of its tools' definitions until you have accepted it
    pin_tools: Option<bool> = TurnsOff,
    /// Let a server of the catalog's only read, by that entry's rules for its tools and requests
    read_only: Option<bool> = TurnsOn,
    /// Put each call's arguments and result into the call log
    log_content: Option<bool> = TurnsOn,
    /// Install only versions that were published at least this long ago, such as 3d
    min_release_age: Option<Age> = With("AGE"),
    /// Give the server a copy of its package that it can change
    writable_code: Option<bool> = TurnsOn,
    /// Take grants from the catalog of well-known servers
    catalog: Option<bool> = TurnsOff,
    /// Run the server in a sandbox; only one server's table may turn that off
    sandbox: Option<bool> = NoFlag,
    /// Run the project's own copy of a package, even of one that gets a secret from the catalog
    project_code: Option<bool> = TurnsOn,
    /// Let the real npx or uv run where the store cannot serve the command, in spite of a pin or `min_release_age`
    real_launcher: Option<bool> = TurnsOn,
    /// Apply the restrictions of other tables that are for the same package
    inherit: Option<bool> = TurnsOff,
    /// Relay the messages of a server that is started with --mcp
    relay: Option<bool> = TurnsOff,
    /// Under the relay, start the server at its first call, or at once [default: lazy for packages and images]
    start: Option<Start> = With("lazy|eager"),
    /// Under the relay, stop a server that has had no call for this long, such as 10m; it loses its state
    idle_stop: Option<Age> = With("AGE"),
    /// Observe which files, sockets and ports a relayed server is refused
    observe: Option<bool> = TurnsOff,
    /// Ask the user about what a relayed server is refused
    ask: Option<bool> = TurnsOff,
}

impl Layer {
    pub(crate) fn restricts_tools(&self) -> bool {
        self.tools.is_some() || !self.deny_tools.is_empty() || self.read_only == Some(true)
    }
}
