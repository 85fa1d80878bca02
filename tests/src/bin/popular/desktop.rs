//! A developer's desktop in a closed network, with what one case needs: its package, files, services and APIs.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Running, Shell, USERS, eventually, quote, stage};
use serde_json::{Value, json};

use crate::case::Case;

pub const CONFIG: &str = ".cursor/mcp.json";
const STORE: &str = ".local/share/bulkhead/store";
/// The user's browser, in which they are signed in everywhere.
const BROWSER: &str =
    "#!/bin/sh\ncurl --silent --location --max-time 20 --cacert ~/ca.pem --output /dev/null \"$1\" &\n";

pub struct Desktop {
    _services: Vec<Running>,
    pub net: Internet,
    /// Where npx and uvx keep what they install.
    caches: PathBuf,
}

impl Desktop {
    /// Installs go into `installs`, and so outlast it.
    pub fn new(case: &Case, installs: &Path) -> Self {
        let uid = USERS[1];
        let mut net = Internet::with_replies(uid, &case.reply);
        let (stage, home) = (stage().display().to_string(), net.world.home.display().to_string());
        for folder in ["store", "caches"].map(|name| installs.join(name)) {
            std::fs::create_dir_all(&folder).unwrap();
            chown(folder, Some(uid), Some(uid)).unwrap();
        }
        net.world.sh(&format!("mkdir -p {STORE}; ln -s {stage}/mirrors/{} hosts/published", case.short_name())).ok();
        net.world.put_in_etc("passwd", &format!("root:*:0:0::/root:/bin/sh\ndev:*:{uid}:{uid}::{home}:/bin/bash\n"));
        net.world.prelude += &format!(
            "mount --bind {}/store {STORE}; mkdir -m 755 -p /run/certs; cp ca.pem /run/certs/all.pem
             mount --bind /run/certs/all.pem /etc/ssl/certs/ca-certificates.crt
             mkdir -p /run/opt/google/chrome; ln -s /usr/bin/chromium /run/opt/google/chrome/chrome; mount --bind /run/opt /opt
             mkdir -p -m 1777 ../tmp; mount --bind ../tmp /tmp
             export PATH=$HOME/bin:{stage}/newer/node/bin:{stage}/newer/python/bin:$PATH
             export USER=dev LANG=C.UTF-8 SHELL=/bin/bash BROWSER=$HOME/bin/xdg-open AWS_CA_BUNDLE=$HOME/ca.pem\n",
            installs.display()
        );
        let mut desktop = Self { _services: Vec::new(), net, caches: installs.join("caches") };
        desktop.write_files(case);
        desktop._services = desktop.start_services(case);
        desktop
            .sh_in_project(&format!("set -e; PATH={stage}/services/bin:$PATH\n{}", desktop.fill_in(&case.setup)))
            .ok();
        desktop
    }

    pub fn fill_in(&self, text: &str) -> String {
        text.replace("{project}", "{home}/project").replace("{home}", self.net.world.home.to_str().unwrap())
    }

    pub fn sh_in_project(&self, script: &str) -> bulkhead_tests::Outcome {
        self.net.world.sh(&format!("cd project\n{script}"))
    }

    fn write_files(&self, case: &Case) {
        let world = &self.net.world;
        world.write("bin/xdg-open", BROWSER);
        world.write(".gitconfig", "[user]\nname = Dev\nemail = dev@example.test\n");
        world.write("project/README.md", "from-the-stand-in\n");
        for (path, text) in &case.files {
            world.write(path, &self.fill_in(text));
        }
        let (command, args) = (&case.command[0], &case.command[1..]);
        let config = json!({ "mcpServers": { "s": { "command": command, "args": args, "env": case.env } } });
        world.write(CONFIG, &self.fill_in(&config.to_string()));
        world.sh("chmod +x bin/*; cd project; git init -q; git add .; git commit -qm from-the-stand-in").ok();
    }

    fn start_services(&self, case: &Case) -> Vec<Running> {
        let mut running = Vec::new();
        for (port, script) in &case.services {
            let (programs, script) = (stage().join("services/bin"), self.fill_in(script));
            let script = format!("set -e; PATH={}:$PATH; exec >> service.log 2>&1\n{script}", programs.display());
            running.push(self.net.world.start(&script));
            let address = format!("127.0.0.1:{port}");
            eventually(&format!("something listens at {address}"), || std::net::TcpStream::connect(&address).is_ok());
        }
        running
    }

    /// With these, npx and uvx install once for all runs, and a browser needs no screen.
    pub fn plain_variables(&self) -> String {
        format!("npm_config_cache={0}/npm UV_CACHE_DIR={0}/uv CHROME_EXTRA_FLAGS=--headless", self.caches.display())
    }

    /// The entry as it now is in the config, as a shell takes it.
    pub fn entry(&self) -> String {
        let config = std::fs::read_to_string(self.net.world.home.join(CONFIG)).unwrap();
        let entry = &serde_json::from_str::<Value>(&config).unwrap()["mcpServers"]["s"];
        let variables = entry["env"].as_object().unwrap().iter();
        let mut words: Vec<String> = variables.map(|(name, it)| format!("{name}={}", it.as_str().unwrap())).collect();
        let command = std::iter::once(&entry["command"]).chain(entry["args"].as_array().unwrap());
        words.extend(command.map(|word| word.as_str().unwrap().to_owned()));
        words.iter().map(quote).collect::<Vec<_>>().join(" ")
    }

    /// What has reached the APIs.
    pub fn requests(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.net.world.home.join("hosts/requests.jsonl")).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
