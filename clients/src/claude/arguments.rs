//! Claude Code's command line, as far as it bears on which servers start.

use super::json::json_or_file;

const CONFIG: &str = "--mcp-config";
/// Claude Code knows these only as its first argument.
const SESSION_VERBS: [&str; 5] = ["attach", "kill", "logs", "rm", "stop"];
const STARTING_VERBS: [&str; 4] = ["agents", "daemon", "remote-control", "respawn"];

pub struct Arguments {
    /// The values of `--mcp-config`: files, or JSON.
    pub configs: Vec<String>,
    pub rest: Vec<String>,
}

impl Arguments {
    pub fn parse(args: &[String]) -> Self {
        let (mut configs, mut rest, mut args) = (Vec::new(), Vec::new(), args.iter().cloned().peekable());
        while let Some(arg) = args.next() {
            match arg.strip_prefix(CONFIG) {
                // It takes every word up to the next flag.
                Some("") => configs.extend(std::iter::from_fn(|| args.next_if(|next| !next.starts_with('-')))),
                Some(attached) if attached.starts_with('=') => configs.push(attached[1..].to_owned()),
                _ if arg == "--" => rest.extend([arg].into_iter().chain(args.by_ref())),
                _ => rest.push(arg),
            }
        }
        Self { configs, rest }
    }

    fn flags(&self) -> &[String] {
        self.rest.split(|arg| arg == "--").next().unwrap_or_default()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags().iter().any(|arg| arg == flag)
    }

    pub fn values(&self, flag: &str) -> Vec<&str> {
        let value = |(index, arg)| match String::as_str(arg).strip_prefix(flag)? {
            "" => self.flags().get(index + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        };
        self.flags().iter().enumerate().filter_map(value).collect()
    }

    /// The first two words from `mcp` on.
    pub fn subcommand(&self) -> [&str; 2] {
        let from = self.flags().iter().skip_while(|arg| *arg != "mcp");
        let mut words = from.map(String::as_str).filter(|arg| !arg.starts_with('-'));
        [(); 2].map(|()| words.next().unwrap_or_default())
    }

    /// Whether Claude Code reads the scope `user`, `project` or `local`.
    pub fn reads_settings_of(&self, scope: &str) -> bool {
        self.values("--setting-sources").last().is_none_or(|list| list.split(',').any(|it| it.trim() == scope))
    }

    pub fn reads_entries_on_disk(&self) -> bool {
        !["--strict-mcp-config", "--bare", "--restricted", "--safe-mode"].iter().any(|flag| self.has(flag))
    }

    /// The gaps of a command that is no session itself, and so is passed on as it is. `None` for any other.
    pub fn without_a_session(&self) -> Option<Vec<String>> {
        let first = self.rest.first()?.as_str();
        let only_tells = ["-v", "--version"].contains(&first) && self.rest.len() == 1
            || self.rest.len() <= 3
                && self.rest.iter().rev().skip(1).all(|arg| !arg.starts_with('-'))
                && (self.has("-h") || self.has("--help"));
        if only_tells || SESSION_VERBS.contains(&first) {
            return Some(Vec::new());
        }
        let gap = format!(
            "the sessions that `claude {first}` starts have their servers without a sandbox\n  start each with `bulkhead agent`"
        );
        STARTING_VERBS.contains(&first).then(|| vec![gap])
    }

    pub fn gaps(&self) -> Vec<String> {
        let has_servers = |value: &&str| {
            let agents = json_or_file("--agents", value).ok();
            agents.is_none_or(|agents| agents.to_string().contains("\"mcpServers\""))
        };
        let mut gaps = Vec::new();
        if self.values("--agents").iter().any(has_servers) {
            gaps.push("a server that --agents defines starts without a sandbox\n  define it with --mcp-config".into());
        }
        if self.values("--input-format").contains(&"stream-json") {
            gaps.push("a server that is added over stdin while it runs starts without a sandbox\n  pass such entries through `bulkhead wrap -`".into());
        }
        gaps
    }
}
