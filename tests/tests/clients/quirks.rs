//! What single clients do that the others do not.

use bulkhead_tests::{Shell, World};

#[test]
fn check_finds_every_way_in_which_a_command_can_start() {
    for (file, text, phrase) in [
        ("p/.codex/config.toml", "[mcp_servers.s]\nenv = { PATH = '.' }", "to another file's command"),
        (".gemini/settings.json", r#"{"mcp": {"serverCommand": "x y"}}"#, "mcp.serverCommand"),
        ("p/opencode.json", r#"{"mcp": {"s": {"type": "local", "command": ["x"]}}}"#, "s: NOT SANDBOXED"),
        ("p/below/.vscode/mcp.json", r#"{"servers": {"s": {"command": "x", "sandboxEnabled": true}}}"#, "own sandbox"),
    ] {
        let world = World::with("mkdir -p p/below");
        world.write(file, text);
        let outcome = world.sh("cd p/below; bulkhead wrap --check");
        assert!(outcome.status == 1 && outcome.stdout.contains(phrase), "{file}: {outcome:#?}");
    }
}

#[test]
fn codex_is_told_where_a_moved_policy_is() {
    let world = World::with("mkdir -p .config/moved/bulkhead");
    let wrap = "XDG_CONFIG_HOME=~/.config/moved bulkhead wrap config.toml";
    world.write("config.toml", "[mcp_servers.s]\ncommand = 'x'\n");
    assert!(!world.sh(wrap).ok().contains("--policy"));
    world.write(".config/moved/bulkhead/policy.toml", "");
    for script in [wrap.to_owned(), format!("bulkhead unwrap config.toml; {wrap}")] {
        let outcome = world.sh(&script);
        assert!(outcome.ok().ends_with("moved/bulkhead/policy.toml"), "{outcome:#?}");
    }
    assert_eq!(world.sh(&format!("{wrap} > /dev/null; grep -o -- --policy config.toml")).ok(), "--policy");
}

#[test]
fn each_spelling_of_a_path_or_a_variable_is_granted_or_warned_of() {
    let world = World::with("mkdir p; echo 'KEY: a=b' > p/vars");
    let entry = r#"{"command": "x", "args": ["-a", "${CLAUDE_PROJECT_DIR:-.}", "$DATA/x"], "envFile": "vars"}"#;
    world.write("p/.mcp.json", &format!(r#"{{"mcpServers": {{"s": {entry}}}}}"#));
    let outcome = world.sh("bulkhead wrap p/.mcp.json");
    for phrase in ["--env KEY --write ${CLAUDE_PROJECT_DIR:-.}", "$DATA/x is not granted"] {
        assert!(outcome.ok().contains(phrase), "{phrase}: {outcome:#?}");
    }
}

#[test]
fn an_entry_with_a_path_of_its_own_names_bulkhead_in_full() {
    let mut world = World::with("");
    world.prelude += "mount -t tmpfs -o mode=755 t /usr/local/bin; cp $BIN/bulkhead /usr/local/bin";
    world.write("a.json", r#"{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x", "env": {"PATH": "/bin"}}}}"#);
    let commands = world.sh("/usr/local/bin/bulkhead wrap a.json >&2; jq -r '.mcpServers[].command' a.json");
    assert_eq!(commands.ok(), "bulkhead\n/usr/local/bin/bulkhead");
}

#[test]
fn a_server_cannot_add_an_entry_to_a_projects_config() {
    let world =
        World::with("mkdir -p p/.zed p/.opencode p/.devin; echo {} | tee p/opencode.json > p/.zed/settings.json");
    for file in ["opencode.json", ".zed/settings.json", ".opencode/opencode.json", ".devin/mcp_config.json"] {
        world.assert_wall("--write p", &format!("echo >> p/{file}"));
    }
}

#[test]
fn an_env_file_is_read_as_the_client_reads_it() {
    let world = World::with("mkdir p");
    world.write("p/vars", "# saved with CR\rA=1\rEMPTY=\rB=2\r");
    world.write("p/.mcp.json", r#"{"mcpServers": {"s": {"command": "env", "envFile": "vars"}}}"#);
    assert!(world.sh("bulkhead wrap p/.mcp.json").ok().contains("with --env A --env EMPTY --env B"));
    let start = "A=1 EMPTY= B=2 $(jq -r '.mcpServers.s | [.command] + .args | join(\" \")' p/.mcp.json)";
    assert!(world.sh(start).ok().lines().any(|line| line == "EMPTY="));
}

#[test]
fn a_dry_run_prints_no_token_from_an_argument() {
    let world = World::with("");
    let entries = serde_json::json!({ "mcpServers": {
        "flag": { "command": "npx", "args": ["-y", "some-server", "--api-key=made-up", "--token", "made-up"] },
        "image": { "command": "docker", "args": ["run", "-i", "--rm", "-e", "KEY=made-up", "some/image"] },
        "remote": { "url": "https://a.example/mcp?key=made-up" },
    }});
    world.write("a.json", &entries.to_string());
    for command in ["wrap --dry-run a.json", "wrap a.json > /dev/null; bulkhead unwrap --dry-run a.json"] {
        let outcome = world.sh(&format!("bulkhead {command} 2>&1"));
        assert!(
            outcome.ok().contains(r#""some-server","--api-key=...""#) && !outcome.ok().contains("made-up"),
            "{outcome:#?}"
        );
    }
}

#[test]
fn an_interrupted_wrap_leaves_no_copy_of_the_config() {
    let world = World::with("mkdir p");
    let config = r#"{"mcpServers": {"s": {"command": "cat", "env": {"KEY": "made-up"}}}}"#;
    for (signal, call) in
        [("KILL", "fsync"), ("INT", "fsync"), ("INT", "linkat"), ("TERM", "renameat2"), ("HUP", "renameat2")]
    {
        world.write("p/mcp.json", config);
        let interrupted =
            world.sh(&format!("strace -o /dev/null -e inject={call}:signal={signal} bulkhead wrap p/mcp.json"));
        assert!(interrupted.status > 128, "{interrupted:#?}");
        assert_eq!(
            world.sh("ls -A p; jq -r .mcpServers.s.env.KEY p/mcp.json").ok(),
            "mcp.json\nmade-up",
            "{signal} {call}"
        );
    }
    // Nothing can hold up SIGKILL. What it leaves is masked, and a later `wrap` removes it.
    world.write("p/mcp.json", config);
    let _ = world.sh("strace -o /dev/null -e inject=renameat2:signal=KILL bulkhead wrap p/mcp.json");
    world.assert_wall("--read p", "grep made-up p/.bulkhead-*");
    assert_eq!(
        world.sh("touch -d '2 minutes ago' p/.bulkhead-*; bulkhead wrap p/mcp.json > /dev/null; ls -A p").ok(),
        "mcp.json"
    );
}
