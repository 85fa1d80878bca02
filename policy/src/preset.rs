//! A layer that nobody asked for: a profile's, or the catalog's. It gives way to the user's layers and to the ceilings,
//! and what it names need not exist.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bulkhead_egress::Rule;
use bulkhead_egress::injection::Place;
use bulkhead_settings::Url;
use bulkhead_settings::quantities::{Memory, Port, Tasks};
use bulkhead_settings::variable_name::VariableName;
use serde::Deserialize;

use crate::binding::{Binding, OtherCredentials};
use crate::relay::{ProjectAccess, Start};
use crate::values::{anchored_paths, scalar_values};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Preset {
    /// The package's programs that an entry is for, beside the one of the package's name.
    pub commands: Vec<String>,
    pub env: Vec<VariableName>,
    /// A value may hold `{home}`, `{shared}` and `{code}`.
    #[serde(deserialize_with = "scalar_values")]
    pub set: BTreeMap<VariableName, String>,
    /// Each variable is set to the first of its paths that exists.
    pub find: BTreeMap<VariableName, Vec<PathBuf>>,
    #[serde(deserialize_with = "anchored_paths")]
    pub read: Vec<PathBuf>,
    #[serde(deserialize_with = "anchored_paths")]
    pub write: Vec<PathBuf>,
    /// As `write`, but one that is missing is made if the folder around it exists.
    #[serde(deserialize_with = "anchored_paths")]
    pub create_folder: Vec<PathBuf>,
    /// It counts only under `--mcp`.
    pub project: Option<ProjectAccess>,
    /// Flags that name the one folder that it works in, so that it needs no `project`.
    pub project_unless_named: Vec<String>,
    /// Secret files that the server does not get, but that a question may offer.
    #[serde(deserialize_with = "anchored_paths")]
    pub offer: Vec<PathBuf>,
    /// Whether it has to write what `offer` lists, and not only to read it.
    pub writes_offer: bool,
    pub start: Option<Start>,
    /// Whether its list of resources is the same at every start.
    pub fixed_resources: bool,
    pub allow: Vec<Rule>,
    /// For those of `env` that the server is proven to work without holding. Each host must be under `allow` too.
    pub secret: Vec<Binding>,
    pub secret_in: Vec<Place>,
    pub listen: Vec<Port>,
    pub memory: Option<Memory>,
    pub pids: Option<Tasks>,
    /// Where the command names a path or a URL: `*` for each argument, a flag, or `$VARIABLE`.
    pub read_named: Vec<String>,
    pub write_named: Vec<String>,
    /// This can also be a host with such a place in braces, as in `{$SITE}.example.com`.
    pub allow_named: Vec<String>,
    /// `KEY@PLACE`, with a place as in `allow_named`: the secret goes to the host that the command names there too.
    pub secret_named: Vec<String>,
    /// If the command has a value at one of these places, nothing is injected.
    pub hold_if_named: Vec<String>,
    /// Hosts that it does its job without. They stay blocked, and nobody is told.
    pub quiet: Vec<Rule>,
    /// Hosts whose pages it may ask to have opened in the user's browser, though it cannot reach them itself.
    pub sign_in: Vec<Rule>,
    /// Programs on the user's PATH that it runs.
    pub program: Vec<String>,
    /// Whether it drives a browser.
    pub browser: bool,
    /// Set for a server whose job is to run anything. It says what the server would need.
    pub runs_anything: Option<String>,
    /// What it cannot do in a sandbox, where no refusal would show that. The model and the user are told.
    pub caveat: Option<String>,
    /// Flags that take a secret, each with the variable of `secret` that the server reads if that flag is left out.
    pub secret_flags: BTreeMap<String, VariableName>,
    /// `allow` is for a server that exchanges its secret for another token at the same host.
    pub other_credentials: Option<OtherCredentials>,
    pub read_only: Option<ReadOnly>,
}

/// What `read_only = true` means for one server.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ReadOnly {
    /// Methods and a path, such as `GET,HEAD /api/*`, for each host that gets one of its secrets.
    pub only: Vec<String>,
    pub tools: Option<Vec<String>>,
    pub deny_tools: Vec<String>,
    /// The server's own switches. They take the place of what its entry says.
    #[serde(deserialize_with = "scalar_values")]
    pub set: BTreeMap<VariableName, String>,
    /// The same as flags.
    pub args: Vec<String>,
}

impl Preset {
    /// Its `env`. An entry that is not trusted gets no secret whose host is the entry's to name, since it could name none,
    /// and the server would then hold the secret.
    pub fn variables_for(&self, is_trusted: bool) -> Vec<String> {
        let has_only_named_host = |name: &String| {
            self.secret_named.iter().any(|it| it.split('@').next() == Some(name))
                && self.secret.iter().all(|it| it.variable.to_string() != *name)
        };
        self.env.iter().map(ToString::to_string).filter(|name| is_trusted || !has_only_named_host(name)).collect()
    }

    pub fn extend(&mut self, later: Self) {
        self.commands.extend(later.commands);
        self.env.extend(later.env);
        self.set.extend(later.set);
        self.find.extend(later.find);
        self.read.extend(later.read);
        self.write.extend(later.write);
        self.create_folder.extend(later.create_folder);
        self.caveat = later.caveat.or(self.caveat.take());
        self.project_unless_named.extend(later.project_unless_named);
        self.project = later.project.or(self.project);
        self.offer.extend(later.offer);
        self.writes_offer |= later.writes_offer;
        self.start = later.start.or(self.start);
        self.fixed_resources |= later.fixed_resources;
        self.allow.extend(later.allow);
        self.secret.extend(later.secret);
        self.secret_in.extend(later.secret_in);
        self.listen.extend(later.listen);
        self.memory = later.memory.or(self.memory);
        self.pids = later.pids.or(self.pids);
        self.read_named.extend(later.read_named);
        self.write_named.extend(later.write_named);
        self.allow_named.extend(later.allow_named);
        self.secret_named.extend(later.secret_named);
        self.hold_if_named.extend(later.hold_if_named);
        self.quiet.extend(later.quiet);
        self.sign_in.extend(later.sign_in);
        self.program.extend(later.program);
        self.browser |= later.browser;
        self.secret_flags.extend(later.secret_flags);
        self.other_credentials = later.other_credentials.or(self.other_credentials);
        self.read_only = later.read_only.or(self.read_only.take());
        self.runs_anything = later.runs_anything.or(self.runs_anything.take());
    }
}

/// The values that `place` points at. A final `/..` stands for the folder around each.
pub fn named_values(place: &str, args: &[String], variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
    if let Some(place) = place.strip_suffix("/..") {
        let folder = |value: String| Some(Path::new(&value).parent()?.to_str()?.to_owned());
        return named_values(place, args, variable)
            .into_iter()
            .filter_map(folder)
            .filter(|it| it.starts_with('/'))
            .collect();
    }
    if let Some(name) = place.strip_prefix('$') {
        return variable(name).into_iter().collect();
    }
    let value = |(index, arg): (usize, &String)| match arg.strip_prefix(place) {
        _ if place == "*" && arg.starts_with('-') => None,
        _ if place == "*" => Some(arg.clone()),
        Some("") => args.get(index + 1).cloned(),
        rest => rest?.strip_prefix('=').map(str::to_owned),
    };
    args.iter().enumerate().filter_map(value).filter(|value| !value.is_empty()).collect()
}

/// The rule for the host in a URL, which may be a database's, with credentials.
pub fn rule_for(text: &str) -> Option<Rule> {
    let url = Url::parse(&Url::redact_all(text)).ok()?;
    let port = url.port().or(usual_port(url.scheme()))?;
    Some(Rule::allowing(url.host()?.parse().ok()?, Some(port), false))
}

/// For a URL's scheme, or a word such as `mysql` in the name of a variable.
pub fn usual_port(service: &str) -> Option<u16> {
    Some(match service {
        "http" | "ws" => 80,
        "https" | "wss" => 443,
        "ssh" | "sftp" => 22,
        "ldap" => 389,
        "smtps" => 465,
        "ldaps" => 636,
        "imaps" => 993,
        "mssql" | "sqlserver" => 1433,
        "oracle" => 1521,
        "mqtt" => 1883,
        "mysql" | "mariadb" => 3306,
        "nats" => 4222,
        "postgres" | "postgresql" | "pg" => 5432,
        "amqps" => 5671,
        "amqp" => 5672,
        "redis" | "rediss" | "valkey" => 6379,
        "bolt" | "neo4j" => 7687,
        "mqtts" => 8883,
        "memcached" => 11211,
        "mongodb" | "mongo" => 27017,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_point_at_arguments_and_variables() {
        let args = ["a", "--repo", "b", "--repo=c", "--repository=d"].map(str::to_owned);
        let values = |place| named_values(place, &args, |_| Some("/x/y.json".into()));
        assert_eq!([values("*"), values("--repo")], [["a", "b"], ["b", "c"]]);
        assert_eq!([values("$V"), values("$V/..")], [["/x/y.json"], ["/x"]]);
    }

    #[test]
    fn a_url_gives_its_host_and_port_and_nothing_else() {
        let rule = |url| rule_for(url).map(|rule| rule.to_string()).unwrap_or_default();
        let urls =
            ["postgresql://me:pw@db.example/x", "https://a.example/p?k=v", "x://[::1]:99", "https://*", "a.example"];
        assert_eq!(urls.map(rule), ["db.example:5432", "a.example", "[::1]:99", "", ""]);
    }
}
