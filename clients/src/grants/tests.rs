//! What `wrap` makes of the words in an entry.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Format, Site, State, unwrap, wrap};

struct Home(TempDir);

impl Home {
    /// A name that ends in a slash is a folder.
    fn with(names: &[&str]) -> Self {
        let home = tempfile::Builder::new().prefix("home").tempdir().unwrap();
        for name in names {
            let (folder, file) = name.rsplit_once('/').unwrap_or(("", name));
            std::fs::create_dir_all(home.path().join(folder)).unwrap();
            if !file.is_empty() {
                std::fs::write(home.path().join(name), "").unwrap();
            }
        }
        Self(home)
    }

    fn wrap(&self, config: &str) -> crate::Rewritten {
        let home = self.0.path().to_owned();
        let site = Site { home, project: None, policy: None, launcher_path: None, forbidden: Vec::new() };
        wrap(config, Format::Json, "bulkhead", &site).unwrap()
    }

    /// Without `--env`.
    fn grants(&self, command: &str, variables: Value) -> String {
        let finding = self.wrap(&config(command, variables)).findings.remove(0);
        let State::Wrapped(flags) = finding.state else { panic!("{:?}", finding.state) };
        let grants: Vec<String> =
            flags.chunks(2).filter(|pair| pair[0] != "--env").map(|pair| pair.join(" ")).collect();
        grants.join(" ")
    }
}

fn config(command: &str, variables: Value) -> String {
    let words = shlex::split(command).unwrap();
    json!({ "mcpServers": { "s": { "command": words[0], "args": words[1..], "env": variables } } }).to_string()
}

#[test]
fn the_hosts_in_arguments_are_allowed() {
    let home = Home::with(&[]);
    for (command, expected) in [
        ("npx -y mcp-remote https://mcp.example.com/mcp", "--allow private:mcp.example.com"),
        ("npx -y p --dsn=postgres://me:made-up@localhost:5432/app", "--allow localhost:5432"),
        ("server http://127.0.0.1:3000", "--allow localhost:3000"),
        ("server mongodb+srv://me:made-up@c0.ab1.mongodb.net/app", "--allow private:*.ab1.mongodb.net:27017"),
        ("server mongodb+srv://me.shared.example", "--allow private:me.shared.example:27017"),
        ("server localhost:6379", "--allow localhost:6379"),
        ("uvx p --host db.example --port 9000", "--allow private:db.example:9000"),
        ("uvx mysql-server --host 127.0.0.1", "--allow localhost:3306"),
        (r#"npx p --config '{"apiUrl": "http://10.1.2.3:8080", "key": "https://made.up"}'"#, "--allow 10.1.2.3:8080"),
        ("uvx --from git+https://git.example/r p", ""),
        ("pipx run --spec git+https://git.example/r p", ""),
        ("npx --registry https://registry.example p", ""),
        ("npx p --proxy-server http://proxy.example:3128", ""),
        ("npx p --host localhost --port 8000", ""),
        ("npx p --host 0.0.0.0 --port 8000", ""),
        ("npx p --redirect-uri http://localhost:8080/back", ""),
        ("npx p --blocked-hosts a.example --server production", ""),
        ("npx p http://169.254.0.9/ tcp://localhost:2375", ""),
    ] {
        assert_eq!(home.grants(command, json!({})), expected, "{command}");
    }
}

#[test]
fn the_hosts_in_variables_are_allowed() {
    let home = Home::with(&[]);
    for (variables, expected) in [
        (json!({ "JIRA_URL": "https://a.example", "WIKI_URL": "https://a.example/wiki" }), "--allow private:a.example"),
        (json!({ "DB_HOST": "db", "DB_PORT": 5433, "CACHE_PORT": "1" }), "--allow db:5433"),
        (json!({ "MYSQL_HOST": "127.0.0.1" }), "--allow localhost:3306"),
        (json!({ "PGHOST": "db.example", "PGPORT": "6543" }), "--allow private:db.example:6543"),
        (json!({ "GITLAB_HOST": "git.example" }), "--allow private:git.example"),
        (json!({ "KAFKA_BROKERS": "a:9092,b:9092" }), "--allow a:9092 --allow b:9092"),
        (json!({ "DB_HOST": "db.example", "DB_PORT": "${PORT}" }), ""),
        (json!({ "MCP_HOST": "127.0.0.1", "MCP_PORT": "8000" }), ""),
        (json!({ "HTTPS_PROXY": "http://proxy.example:3128", "NO_PROXY": "localhost:80" }), ""),
        (json!({ "DOCKER_HOST": "tcp://10.0.0.1:4000", "npm_config_registry": "https://registry.example" }), ""),
        (json!({ "API_TOKEN": "https://made.up", "DB_PASSWORD": "localhost:1234" }), ""),
    ] {
        assert_eq!(home.grants("npx p", variables.clone()), expected, "{variables}");
    }
}

#[test]
fn an_image_gets_the_hosts_that_reach_it_and_its_own_localhost_is_not_the_machines() {
    let variables = json!({ "A_URL": "https://a.example", "UNUSED_URL": "https://b.example" });
    let command = "docker run -i -e A_URL -e B_URL=http://localhost:81 image postgres://host.docker.internal/app /usr";
    assert_eq!(Home::with(&[]).grants(command, variables), "--allow localhost:5432 --allow private:a.example");
    assert_eq!(
        Home::with(&[]).grants("docker run --net=host image http://localhost:81", json!({})),
        "--allow localhost:81"
    );
}

#[test]
fn a_path_that_has_a_name_before_it_is_granted() {
    let home = Home::with(&["a/"]);
    assert_eq!(home.grants("npx p serve --vault notes=~/a", json!({})), "--write ~/a");
    assert_eq!(home.grants("npx p --exclude old=~/a", json!({})), "");
}

#[test]
fn the_paths_in_variables_are_granted() {
    let home = Home::with(&["a/", "b/", "sdk/", "data/app.db", "data/notes.json", ".ssh/id", ".other/"]);
    for (variables, expected) in [
        (json!({ "VAULT": "~/a" }), "--write ~/a"),
        (json!({ "ALLOWED_DIRS": "~/a,~/b" }), "--write ~/a --write ~/b"),
        (json!({ "ANDROID_HOME": "~/sdk" }), "--read ~/sdk"),
        (json!({ "CONFIG_FILE": "~/data/notes.json" }), "--read ~/data/notes.json"),
        (json!({ "MEMORY_FILE": "~/data/notes.json" }), "--write ~/data/notes.json"),
        (json!({ "DATABASE_URL": "sqlite:///~/data/app.db" }), "--write ~/data"),
        (json!({ "PYTHONPATH": "~/a", "XDG_CACHE_HOME": "~/b", "EXCLUDE_DIRS": "~/a" }), ""),
        (json!({ "KEY_FILE": "~/.ssh/id", "TOOL_CONFIG_DIR": "~/.other", "FOLDER": "~" }), ""),
    ] {
        assert_eq!(home.grants("npx p", variables.clone()), expected, "{variables}");
    }
}

#[test]
fn what_the_server_is_to_make_is_granted_and_what_it_would_only_read_is_not() {
    let home = Home::with(&["full/other"]);
    for (arguments, expected) in [
        ("--output-dir ~/new/shots", "--create-folder ~/new/shots"),
        ("--memory ~/full/memory.json", "--create-file ~/full/memory.json"),
        ("--memory ~/memory.json", "--create-file ~/memory.json"),
        ("--memory ~/new/memory.json", "--create-folder ~/new"),
        ("--db-path ~/full/new.db", "--write ~/full"),
        ("--db-path ~/new.db", ""),
        ("--config ~/full/config.json", ""),
        ("/path/to/notes /home/no-such-user/notes ~/.ssh ~/.hidden ~/bin", ""),
    ] {
        assert_eq!(home.grants(&format!("npx p {arguments}"), json!({})), expected, "{arguments}");
    }
    assert_eq!(home.grants("node ~/absent.js", json!({})), "");
}

#[test]
fn a_flag_for_a_folder_of_code_counts_only_before_the_servers_own_arguments() {
    let home = Home::with(&["app/", "server.js"]);
    for (command, expected) in [
        ("uv --directory ~/app run server", "--read ~/app"),
        ("uv run --with a --project ~/app server", "--read ~/app"),
        ("uvx --from source server --project ~/app", "--write ~/app"),
        ("node ~/server.js --cwd ~/app", "--read ~/server.js --write ~/app"),
        ("server --project ~/app", "--write ~/app"),
    ] {
        assert_eq!(home.grants(command, json!({})), expected, "{command}");
    }
}

#[test]
fn what_is_behind_a_wrapper_counts() {
    let home = Home::with(&["app/package.json", "work/"]);
    let in_home = |name: &str| home.0.path().join(name).display().to_string();
    assert_eq!(home.grants("env API_URL=http://a:81 pnpm dlx p http://b:82", json!({})), "--allow b:82 --allow a:81");
    assert_eq!(home.grants("env -C ~/work uvx p", json!({})), "--write ~/work");
    let expected = format!("--write {} --read {}", in_home("work"), in_home("app"));
    assert_eq!(home.grants("sh -c 'cd ~/app && npm start -- --key $KEY --vault ~/work'", json!({})), expected);
}

#[test]
fn a_socket_is_granted_unless_it_is_an_engines() {
    let home = Home::with(&["run/"]);
    let _sockets = ["db.sock", "docker.sock", ".s.PGSQL.5432"]
        .map(|name| UnixListener::bind(home.0.path().join("run").join(name)).unwrap());
    assert_eq!(
        home.grants("npx p", json!({ "A": "~/run/db.sock", "B": "~/run/docker.sock" })),
        "--socket ~/run/db.sock"
    );
    let folder = home.0.path().join("run").display().to_string();
    assert_eq!(home.grants("npx p", json!({ "PGHOST": folder })), format!("--socket {folder}/.s.PGSQL.5432"));
}

#[test]
fn no_warning_repeats_a_secret() {
    let variables =
        json!({ "KEY": "/made-up+key", "A": "${X}/made-up", "URL": "http://me:made-up@169.254.0.9/made-up" });
    let wrapped = Home::with(&[]).wrap(&config("npx p --token /made-up+key --secret ~/made-up", variables));
    let warnings = &wrapped.findings[0].warnings;
    assert!(warnings.len() == 4 && !warnings.concat().contains("made-up"), "{warnings:?}");
}

#[test]
fn wrapping_again_adds_what_is_new_and_keeps_what_the_user_has_narrowed() {
    let home = Home::with(&["a/", "b/", "c/"]);
    let first = home.wrap(&config("npx p ~/a ~/b http://one:81", json!({}))).text;
    let narrowed =
        first.replace(r#""--write", "~/a", "#, "").replace(r#""--allow", "one:81", "#, "").replace("--write", "--read");
    assert_eq!(home.wrap(&narrowed).text, narrowed);

    let grown = narrowed.replace(r#""http://one:81""#, r#""http://one:81","http://two:82","~/c""#);
    let again = home.wrap(&grown);
    assert_eq!(
        again.findings[0].state,
        State::Extended(["--write", "~/c", "--allow", "two:82"].map(Into::into).into())
    );
    assert_eq!(again.text.matches("--seen").count(), 1);
    let moved = home.wrap(&again.text.replace("http://two:82", "http://two:83"));
    assert!(moved.findings[0].warnings[0].contains("no longer names two:82"), "{:?}", moved.findings[0].warnings);
    let narrowed = again.text.replace(r#""--allow", "two:82", "#, "");
    assert_eq!(home.wrap(&narrowed).text, narrowed);
    assert_eq!(unwrap(&again.text, Format::Json).unwrap().findings[0].warnings, [""; 0]);
}

#[test]
fn an_entry_from_before_the_relay_gets_its_hosts_and_no_further_path() {
    let home = Home::with(&["a/"]);
    let upgraded = home.wrap(&config("bulkhead run --name s --user-level -- npx p ~/a http://one:81", json!({})));
    assert_eq!(upgraded.findings[0].state, State::Extended(["--mcp", "--allow", "one:81"].map(Into::into).into()));
    assert_eq!(home.wrap(&upgraded.text).text, upgraded.text);
}
