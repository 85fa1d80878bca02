//! What the name of a flag or a variable says about its value.

use bulkhead_policy::{VARIABLES, name_matches, usual_port};

/// What these name is no place that the server works on. Where it is a secret, no message may repeat it.
const SECRET: &str = "token key apikey secret password passwd pwd pass header headers cookie";
const EXCLUSION: &str = "no not exclude excluded excludes exclusions ignore ignored deny denied block blocked blocklist \
                         blacklist denylist disallow disallowed forbidden skip bypass";
const PROXY: &str = "proxy proxies socks";
/// Where others reach the server, or send a browser.
const INBOUND: &str = "listen bind cors origin origins redirect callback referer referrer";
/// The install has these, under rules of its own.
const INSTALLER_VARIABLES: [&str; 8] =
    ["npm_config_*", "uv_*", "pip_*", "pipx_*", "yarn_*", "pnpm_*", "bun_config_*", "corepack_*"];
const ENGINE_VARIABLES: [&str; 6] =
    ["docker_host", "container_host", "buildkit_host", "ssh_auth_sock", "dbus_*", "wayland_display"];
/// Search paths, and the folders of which a server has its own.
const SYSTEM_VARIABLES: [&str; 14] = [
    "xdg_*",
    "tmpdir",
    "tmp",
    "temp",
    "pwd",
    "shell",
    "manpath",
    "gopath",
    "gem_path",
    "pkg_config_path",
    "userprofile",
    "appdata",
    "virtual_env",
    "xauthority",
];

const HOST: &str = "host hosts hostname server servers addr address endpoint endpoints broker brokers domain url";
const PROGRAMS: &str = "home sdk bin binary browsers executable exe command cmd lib jdk";
const INPUT: &str = "config conf cfg settings cert certs certificate ca cacert key credentials creds spec schema \
                     script template templates rules env account";
const DATA: &str = "data db database memory output out cache store storage state log logs download downloads \
                    history session sessions index";
/// What a server may work on, and not where it keeps its own data.
const SCOPE: [&str; 4] = ["allow", "root", "mount", "volume"];

#[derive(Clone, Default)]
pub struct Label {
    /// In lower case.
    words: Vec<String>,
    /// As it is written, such as `--db-path` or `DB_PATH`. An argument that follows no flag has none.
    pub typed: String,
}

impl Label {
    pub fn new(typed: &str) -> Self {
        let mut spaced = String::new();
        let mut follows_lower_case = false;
        for letter in typed.chars() {
            if follows_lower_case && letter.is_ascii_uppercase() {
                spaced.push(' ');
            }
            follows_lower_case = letter.is_ascii_lowercase();
            spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        }
        // PostgreSQL's own variables have no separator.
        if let Some(rest @ ("host" | "port" | "password")) = spaced.strip_prefix("pg") {
            spaced = format!("pg {rest}");
        }
        Self { words: spaced.split_whitespace().map(str::to_owned).collect(), typed: typed.to_owned() }
    }

    fn has(&self, list: &str) -> bool {
        list.split_whitespace().any(|listed| self.words.iter().any(|word| word == listed))
    }

    fn ends_with(&self, list: &str) -> bool {
        self.words.last().is_some_and(|last| list.split_whitespace().any(|listed| listed == last))
    }

    fn is_one_of(&self, variables: &[&str]) -> bool {
        variables.iter().any(|pattern| name_matches(pattern, &self.typed.to_lowercase()))
    }

    pub fn grants_nothing(&self) -> bool {
        // `--no-sandbox` is a switch, and what follows it is an argument like any other.
        let is_switch = self.typed.starts_with("--no-") && !self.has(PROXY);
        !is_switch && self.has(EXCLUSION)
            || self.has(PROXY)
            || VARIABLES.loads_code(&self.typed)
            || VARIABLES.certificates.contains(&self.typed)
            || self.is_one_of(&INSTALLER_VARIABLES)
            || self.is_one_of(&ENGINE_VARIABLES)
            || self.is_one_of(&SYSTEM_VARIABLES)
    }

    pub fn is_for_a_secret(&self) -> bool {
        self.ends_with(SECRET)
    }

    pub fn is_inbound(&self) -> bool {
        self.has(INBOUND) || self.has("allowed") && self.ends_with("hosts")
    }

    /// The words before its last, if that one says that the value is a host.
    pub fn before_host(&self) -> Option<&[String]> {
        if self.ends_with(HOST) { self.words.split_last().map(|(_, before)| before) } else { None }
    }

    pub fn before_port(&self) -> Option<&[String]> {
        if self.ends_with("port") { self.words.split_last().map(|(_, before)| before) } else { None }
    }

    /// That of a service that it names, as `MYSQL_HOST` does.
    pub fn usual_port(&self) -> Option<u16> {
        self.words.iter().filter(|word| !word.starts_with("http")).find_map(|word| usual_port(word))
    }

    pub fn is_for_a_socket(&self) -> bool {
        self.has("socket sock")
    }

    pub fn is_for_programs(&self) -> bool {
        self.has(PROGRAMS)
    }

    /// Whether the server only reads it, so that an empty one would not help.
    pub fn is_for_input(&self) -> bool {
        self.is_for_programs() || self.is_for_a_secret() || self.has(INPUT) && !self.is_for_a_folder()
    }

    pub fn is_for_data(&self) -> bool {
        self.has(DATA) && !self.is_for_input()
    }

    pub fn is_for_a_file(&self) -> bool {
        self.has("file filename")
    }

    pub fn is_for_a_folder(&self) -> bool {
        self.has("dir directory folder")
    }

    pub fn is_for_several_paths(&self) -> bool {
        self.has("dirs directories folders paths roots") || self.says_scope()
    }

    pub fn says_scope(&self) -> bool {
        self.typed == "-v" || SCOPE.iter().any(|word| self.typed.to_lowercase().contains(word))
    }
}
