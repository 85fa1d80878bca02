//! `allow`, `status`, and the commands that take a configured server's name.

use bulkhead_tests::advice::entry_command;
use bulkhead_tests::mcp::{Client, Era, relayed, server};
use bulkhead_tests::{Outcome, Shell, World, stage};
use serde_json::{Value, json};

use crate::{GET, internet, json_of, open};

fn on_terminal(world: &World, command: &str, answers: &[&str]) -> Outcome {
    world.write("typed", command);
    let mut terminal = world.start("exec script -qec 'sh typed' /dev/null");
    for answer in answers {
        terminal.send(answer);
    }
    terminal.await_end()
}

fn entry() -> Value {
    json!({ "command": "node", "args": [format!("{}/stand-ins/server.mjs", stage().display())], "env": { "TOOLS": "configured" } })
}

#[test]
fn allow_needs_a_person_and_shows_whom_it_is_for() {
    let world = World::with("mkdir notes; echo text > notes/a");
    let mut client = open(&world, "");
    let refused = world.sh("bulkhead allow s --read notes");
    refused.refused(125, &["no terminal"]);
    assert!(!refused.stderr.contains("--yes"));
    let declined = on_terminal(&world, "bulkhead allow s --read notes", &["n"]);
    assert!(
        declined.status == 1 && declined.stdout.contains("server.mjs") && declined.stdout.contains("read the folder")
    );
    client.sh("cat ~/notes/a").has(true, &[]);
    on_terminal(&world, "bulkhead allow s --read notes", &["y"]).ok();
    client.sh("cat ~/notes/a").has(false, &["text"]);

    for (arguments, why) in [
        ("nobody a.example.test", "no server called nobody"),
        ("s ~/notes", "write --read "),
        ("s --read absent", "does not exist"),
        ("s --write .config/bulkhead", "cannot be given to a server"),
        ("s --project read", "is no project"),
        ("s --syscalls ptrace", "may allow `ptrace`"),
        ("s https://me:made-up@a.example.test", "leave out the user and password"),
    ] {
        let outcome = world.sh(&format!("bulkhead allow {arguments} --yes"));
        outcome.refused(125, &[why]);
        assert!(!outcome.stderr.contains("made-up"));
    }
}

#[test]
fn requests_outlast_their_session_and_allow_goes_through_them() {
    let net = internet();
    let get = |host: &str| format!("{GET} https://{host}.example.test");
    for host in ["later", "other", "api"] {
        open(&net.world, "").sh(&get(host));
    }
    let listed = json_of(&net.world, "bulkhead allow --json")["requests"].take();
    assert_eq!(listed[0]["permissions"], json!([{ "key": "allow", "value": "api.example.test" }]));
    assert!(
        net.world.sh("bulkhead status").ok().contains("s waits for your permission to reach \"later.example.test\"")
    );
    net.world.sh("bulkhead allow s --yes").refused(125, &["--yes takes the grant"]);
    net.world.write(".config/bulkhead/approvals.toml", "\u{feff}# mine\r\n");
    on_terminal(&net.world, "bulkhead allow", &["y", "d", "n"]).ok();
    assert!(net.world.sh("cat .config/bulkhead/approvals.toml").ok().contains("# mine"));
    assert_eq!(net.world.sh("bulkhead allow").ok().lines().last(), Some("  bulkhead allow s later.example.test"));
    let mut client = open(&net.world, "");
    client.sh(&get("api")).ok();
    assert!(!client.sh(&get("other")).text.contains("Bulkhead"));
}

#[test]
fn a_url_and_its_host_are_one_approval_and_a_yes_shows_the_no_that_it_takes_back() {
    let world = World::with("mkdir -p notes/old; echo text > notes/old/a");
    let mut client = Client::open(&world, &relayed(""), Era::Initialize, true);
    world.sh("bulkhead allow s a.example.test --yes && bulkhead allow s https://a.example.test/page --yes").ok();
    assert_eq!(world.sh("grep -o a.example.test .config/bulkhead/approvals.toml").ok(), "a.example.test");
    client.decisions.push_back("deny");
    client.sh("cat ~/notes/old/a").has(true, &["does not let it"]);
    assert!(on_terminal(&world, "bulkhead allow s --read notes", &["y"]).ok().contains("takes back your no"));
    world.sh("echo broken >> .config/bulkhead/approvals.toml; bulkhead status").says(0, &["no server can start"]);
}

#[test]
fn allow_does_not_guess_between_two_servers_of_one_name() {
    let net = internet();
    net.world.sh("mkdir own clone").ok();
    let open = |start: &str| {
        Client::open(&net.world, &format!("{start} -- {} 2> /dev/null", server()), Era::Initialize, false)
    };
    let mut both =
        [open("cd own; bulkhead run --mcp --name s"), open("cd clone; bulkhead run --mcp --name s --untrusted")];
    let get = format!("{GET} https://api.example.test");
    let command = both.each_mut().map(|client| client.sh(&get).command())[0].clone();
    net.world.sh(&command).refused(125, &["two servers are called s", "not trusted"]);
    net.world.sh(&format!("cd own; {command}")).ok();
    assert_eq!(both.each_mut().map(|client| client.sh(&get).is_error), [false, true]);
    // Only the clone has a request now, and that does not make it the one that is meant.
    net.world.sh(&command).refused(125, &["two servers are called s"]);
}

#[test]
fn wrap_gives_an_older_entry_the_relay_and_unwrap_restores_the_bytes() {
    let world = World::with("");
    let plain = json!({ "mcpServers": { "s": entry() } }).to_string();
    world.write(".cursor/mcp.json", &plain);
    let protection = || world.sh("bulkhead status | sed -n 2p | tr -s ' '").ok().to_owned();
    assert_eq!(protection(), "s Cursor NOT SANDBOXED - -");
    world.sh("bulkhead wrap --all && cp .cursor/mcp.json wrapped && sed -i 's/\"--mcp\", //' .cursor/mcp.json").ok();
    assert_eq!(protection(), "s Cursor sandboxed, no relay - -");
    world.sh("bulkhead status").says(0, &["s: its entry lacks --mcp"]);
    assert!(world.sh("bulkhead doctor").stdout.contains("lacks --mcp"));
    let poses = || {
        Client::open(&world, &entry_command(".cursor/mcp.json", "s"), Era::Initialize, false).sh("echo Bulkhead:").text
    };
    assert_eq!(poses(), "Bulkhead:");

    assert!(world.sh("bulkhead wrap --all && cmp wrapped .cursor/mcp.json").ok().contains("given --mcp"));
    assert_eq!(protection(), "s Cursor sandboxed - -");
    assert!(poses().starts_with("(The server wrote this"));
    assert_eq!(world.sh("bulkhead unwrap --all > /dev/null && cat .cursor/mcp.json").ok(), plain);
}

#[test]
fn try_learn_explain_shell_and_allow_take_a_configured_servers_name() {
    let world = World::with("mkdir notes more; echo text | tee notes/a > more/b");
    world.write(".cursor/mcp.json", &json!({ "mcpServers": { "s": entry() } }).to_string());
    world.sh("bulkhead wrap --all && bulkhead allow s --read more --yes").ok();
    assert!(world.sh("bulkhead try s").ok().contains("configured"));
    assert!(world.sh("bulkhead explain s").ok().contains("eager start"));
    assert_eq!(world.sh("bulkhead shell s -c 'echo $TOOLS; cat ~/more/b'").ok(), "configured\ntext");

    // The server hides its failure.
    let learn = r#"bulkhead learn s --call sh --arguments '{"line": "cat ~/notes/a", "lies": true}'"#;
    let proposed = world.sh(learn);
    assert_eq!((proposed.status, proposed.stdout.as_str()), (1, "[servers.s]\nread = [\"~/notes\"]\n"));
    world.sh(&format!("{learn} --yes")).says(0, &["it works"]);
    world.sh(r#"bulkhead learn s --yes --call sh --arguments '{"line": "echo x > ~/lost"}'"#).says(1, &["was refused"]);
    world.sh("bulkhead explain nobody").refused(125, &["no config has a server called nobody"]);
}

#[test]
fn a_projects_entry_is_used_by_name_only_once_its_flags_have_been_shown() {
    let world = World::with("mkdir app");
    world.write("app/.mcp.json", &json!({ "mcpServers": { "s": entry() } }).to_string());
    world.sh("cd app; bulkhead try s").refused(125, &["a project's config can give itself any grant"]);
    let shown = on_terminal(&world, "cd app; bulkhead try s", &["y"]);
    assert!(shown.ok().contains("its flags: --mcp --env TOOLS") && shown.ok().contains("configured"), "{shown:#?}");
}

#[test]
fn allow_does_not_grant_the_last_project_from_within_another() {
    let world = World::with("mkdir last other");
    world.sh("cd last; bulkhead run --name s -- true").ok();
    world.sh("cd other; bulkhead allow s --project write --yes").refused(125, &["last ran in", "/last"]);
    assert!(world.sh("cd last; bulkhead allow s --project write --yes").ok().contains("/last"));
}

#[test]
fn revoke_shows_a_hidden_path_only_when_a_person_names_it() {
    let world = World::with("mkdir notes; echo text > notes/private");
    let is_read = || world.sh("bulkhead run --name s --read notes -- cat notes/private").stdout.contains("text");
    assert!(is_read());
    world.sh("bulkhead allow s a.example.test --hide notes/private --yes && bulkhead revoke s").ok();
    world.sh("bulkhead revoke s --hide notes/private").refused(125, &["no terminal"]);
    assert!(!is_read());
    on_terminal(&world, "bulkhead revoke s --hide notes/private", &["y"]).ok();
    assert!(is_read());
}

#[test]
fn a_no_to_a_write_leaves_the_sessions_read() {
    let world = World::with("mkdir notes; echo text > notes/a");
    let mut client = Client::open(&world, &relayed(""), Era::Initialize, true);
    client.decisions.push_back("session");
    client.sh("cat ~/notes/a");
    client.sh("echo more >> ~/notes/a").has(true, &["--write"]);
    assert!(on_terminal(&world, "bulkhead allow", &["d"]).ok().contains("is denied that"));
    client.sh("cat ~/notes/a").has(false, &["text"]);
}

#[test]
fn status_and_shell_go_by_the_server_that_runs() {
    let world = World::with("");
    let rows = || world.sh("bulkhead status | sed 1d | tr -s ' '").ok().to_owned();
    world.write(".config/bulkhead/policy.toml", "[servers.s]\nsandbox = false\n");
    let mut client = open(&world, "");
    client.sh("true").ok();
    world.write(".config/bulkhead/policy.toml", "");
    assert_eq!(rows(), "s - NOT SANDBOXED running -");
    world.sh("bulkhead stop s").ok();

    // As under `agent`.
    world.write(".cursor/mcp.json", &json!({ "mcpServers": { "s": entry() } }).to_string());
    let mut client = open(&world, "");
    client.sh("echo running > /tmp/mark").ok();
    assert_eq!(rows(), "s Cursor NOT SANDBOXED - -\ns - sandboxed running -");
    assert_eq!(world.sh("bulkhead shell s -c 'cat /tmp/mark'").ok(), "running");
}
