//! `bulkhead doctor`, `learn` and `shell`, and the line after a failed start.

use bulkhead_tests::scenarios::doctor;
use bulkhead_tests::{Shell, World, quote};
use serde_json::json;

/// The test's own first process, whose environment it can set.
const FIRST: &str = "unshare -Ucpf --mount-proc";

#[test]
fn doctor_is_content_where_all_is_well_and_leaves_nothing() {
    World::each_user(|world| {
        assert_eq!(doctor(world, FIRST), (0, String::new()));
        assert_eq!(world.sh(&format!("{FIRST} bulkhead doctor | cut -c 1-9 | uniq -c | xargs")).ok(), "9 ok");
        assert!(world.leftovers().is_empty());
        assert_eq!(world.sh("ls .local/share/bulkhead/homes").ok(), "");
    });
    // The control: what it tries in a sandbox succeeds outside one.
    let world = World::with("");
    let mut sink = world.start("exec probe sink");
    let breaches = world.sh(&format!("BULKHEAD_DOCTOR_CANARY=1 bulkhead doctor --inside {} . | xargs", sink.line()));
    assert_eq!(breaches.ok(), "variables files network processes capabilities seccomp");
}

#[test]
fn doctor_tells_the_causes_apart() {
    let mut world = World::with("");
    let says = |world: &World, prefix: &str, cause: &str| assert_eq!(doctor(world, prefix), (1, cause.into()));
    // The limit is that of the test's own user namespace.
    says(
        &world,
        "unshare -Urpf --mount-proc sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; \"$@\"' -",
        "user_namespaces_off",
    );
    let is_in_container =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|sign| world.sh(&format!("test -e {sign}")).status == 0);
    says(
        &world,
        &format!("{FIRST} probe without clone3"),
        if is_in_container { "container_without_hook" } else { "seccomp" },
    );
    says(&world, &format!("{FIRST} probe without landlock_create_ruleset"), "no_landlock");
    says(&world, &format!("{FIRST} probe without pivot_root"), "no_start");
    world.take_cgroup_away();
    says(&world, FIRST, "no_cgroup");

    let mut masked = World::with("");
    masked.prelude = "mount --bind /dev/null /proc/uptime".into();
    says(&masked, "", "masked_proc");
}

#[test]
fn doctor_names_what_is_exposed_and_shows_no_value() {
    let world = World::with("");
    world.write(".cursor/mcp.json", &json!({ "mcpServers": { "loose": { "command": "x" } } }).to_string());
    let prefix = format!("env SOME_TOKEN=made-up EMPTY_KEY= {FIRST}");
    assert_eq!(doctor(&world, &prefix), (0, "secrets_in_pid_1 unwrapped_entries".into()));
    let text = world.sh(&format!("{prefix} bulkhead doctor")).ok().to_owned();
    assert!(
        text.contains("environ: SOME_TOKEN\n") && text.contains("\"loose\" in ") && !text.contains("made-up"),
        "{text}"
    );
}

#[test]
fn a_failed_start_gets_one_line_with_the_likely_wall() {
    let world = World::with("mkdir p; touch p/file");
    for (flags, script, likely) in [
        (
            "",
            "cat ~/p/file",
            "a file that it cannot see; to find out, give the same flags and command to `bulkhead learn`",
        ),
        ("--read p", "touch ~/p/file", "a path that it may not write"),
        ("", "getent hosts a.example.test || exit 1", "a host that it may not reach"),
        (
            "",
            "echo Set the API_KEY environment variable >&2; exit 1",
            "a variable that it was not given; to pass one on, run this with its name: bulkhead allow sh --env NAME",
        ),
        ("--pids 4 --read $BIN", "probe forks 9 < /dev/null; exit 1", "its limit on tasks"),
        ("", "echo Cannot access directory >&2; exit 1", "a file that it cannot see"),
        ("", "python3 -c 'import absent'", "a file that it cannot see"),
        ("", "exit 1", "no sign of a wall"),
    ] {
        let outcome = world.run(flags, script);
        let last = outcome.stderr.lines().last().unwrap();
        assert!(
            last.starts_with("bulkhead: sh: failed at its start with status 1") && last.contains(likely),
            "{outcome:?}"
        );
    }
    assert_eq!(world.run("", "cat ~/p/file 2>&1; true").stderr, "");
    world
        .run("--pids 4 --read $BIN", "probe forks 9 < /dev/null; true")
        .says(0, &["met its limit of 4 tasks", "--pids"]);
}

fn learned(world: &World, flags: &str, script: &str) -> String {
    let outcome = world.sh(&format!("bulkhead learn --stdio --name s {flags} -- sh -c {}", quote(script)));
    outcome
        .stderr
        .rsplit("bulkhead: s: ")
        .next()
        .unwrap()
        .replace(world.home.to_str().unwrap(), "~")
        .replace("\n  ", "\n")
}

#[test]
fn learn_gathers_paths_ports_and_calls_with_every_wall_up() {
    let world = World::with("mkdir -p data/in out; echo canary > data/in/file; echo canary > data/other");
    let mut sink = world.start("exec probe sink");
    let (port, queue) = (sink.line(), libc::SYS_msgget);
    let script = format!(
        "exec >&2; cat ~/data/in/file ~/absent; echo x > ~/out/made; echo x > ~/.private; echo x > /tmp/private
         probe syscall {queue}; probe syscall {} 0; probe load 1 0 {port} 1 < /dev/null; bash -c ': < /dev/tcp/db.example.test/5432'
         getent hosts only.example.test",
        libc::SYS_unshare
    )
    ;
    let entry = learned(&world, "--read $BIN", &script);
    let expected = format!(
        "add this to the policy\n[servers.s]\nallow = [\"db.example.test:5432\", \"localhost:{port}\", \"only.example.test\"]\n\
         read = [\"~/data/in\"]\nwrite = [\"~/out\"]\nsyscalls = [\"msgget\"]\n\
         # left out: it tried to make the system call \"unshare\", and that is a call that no server may make in this way\n"
    );
    assert_eq!(entry, expected);
    assert_eq!(world.sh("ls out").ok(), "");

    let calls = format!("probe syscall {queue} 0 0; cat ~/data/in/file");
    let seen = |flags: &str| world.sh(&format!("bulkhead {flags} --read $BIN -- sh -c '{calls}'")).stdout;
    assert_eq!(
        [seen("run"), seen("learn --stdio"), seen("run --syscalls msgget --read data")],
        ["1\n", "1\n", "0\ncanary\n"]
    );
    world.run("--syscalls ptrace", "true").refused(125, &["may allow `ptrace`"]);
}

#[test]
fn learn_proposes_no_secret_file_unasked() {
    let world = World::with(
        "mkdir .ssh p; echo canary | tee .ssh/id p/.env my-token.txt closed > /dev/null; chmod 600 closed; ln -s .ssh/id innocent",
    );
    let script = "cat ~/.ssh/id ~/p/.env ~/my-token.txt ~/closed ~/innocent ~/.local/state/bulkhead/audit.jsonl; ls ~/";
    let entry = learned(&world, "--read p", script);
    assert!(
        entry.starts_with("it lacked nothing that is proposed") && entry.matches("may hold a secret").count() == 4,
        "{entry}"
    );
    let asked = learned(&world, "--read p --secret-files", script);
    assert!(asked.contains(r#"read = ["~/.ssh/id", "~/closed", "~/my-token.txt", "~/p/.env"]"#), "{asked}");
    assert!(asked.contains("audit.jsonl\", and that can be given to no server"));
}

#[test]
fn learn_keeps_secrets_out_of_a_folder_and_widens_nothing_for_a_detail() {
    let world = World::with(
        "mkdir -p app/deep .secrets code documents; echo canary | tee app/plain app/deep/Token.json app/closed > .secrets/openai
         chmod 600 app/closed; echo 'import helper' > code/main.py; touch code/helper.py code/pyproject.toml",
    );
    let entry = learned(&world, "", "ls ~/app/; cat ~/.secrets/openai; mkdir -p ~/documents/new");
    assert!(entry.contains("read = [\"~/app\"]\nhide = [\"~/app/closed\", \"~/app/deep/Token.json\"]\n#"), "{entry}");
    assert!(entry.contains("~/.secrets/openai\", and that may hold a secret") && !entry.contains("write ="), "{entry}");
    assert!(learned(&world, "--hide app", "ls ~/app/").contains("is under `hide`"));
    world.sh("bulkhead learn --stdio -- python3 code/main.py").says(0, &["it lacked nothing"]);
}

#[test]
fn a_shell_sees_what_its_server_sees() {
    let world = World::with("mkdir p; echo granted > p/file; echo canary > outside");
    let look = "-c 'cat ~/p/file ~/outside; echo $KEY; cat /tmp/live; true'";
    assert_eq!(world.sh(&format!("KEY=k bulkhead shell s {look} --read p --env KEY -- true")).ok(), "granted\nk");
    world.sh("bulkhead shell s").refused(125, &["no server called s", "bulkhead shell s -- COMMAND"]);

    let mut server = world.start(&World::launch("--name s --read p", "echo live > /tmp/live; echo ready; cat"));
    server.line();
    assert_eq!(world.sh(&format!("bulkhead shell s {look}")).ok(), "granted\n\nlive");
    world.sh("bulkhead shell s --hide p").refused(125, &["cannot be changed"]);
    server.finish().ok();

    let entry = json!({ "command": "bulkhead", "args": ["run", "--name", "s", "--env", "KEY", "--read", "p", "--", "true"], "env": { "KEY": "e" } });
    world.write(".cursor/mcp.json", &json!({ "mcpServers": { "s": entry } }).to_string());
    assert_eq!(world.sh(&format!("bulkhead shell s {look}")).ok(), "granted\ne");
    let mut terminal = world.start("exec script -qec 'stty rows 31 cols 97; bulkhead shell s' /dev/null");
    terminal.send("echo; stty size; tty; cat ~/p/file; exit 3");
    let seen = terminal.await_end();
    assert!(seen.status == 3 && seen.stdout.contains("31 97\r\n/dev/pts/0\r\ngranted"), "{seen:?}");
}

#[test]
fn a_shell_starts_where_the_client_starts_its_server() {
    let world = World::with("mkdir p q; echo in-p > p/file; echo in-q > q/file; echo canary > outside");
    let servers = json!({ "mcpServers": { "s": { "command": "bulkhead", "args": ["run", "--name", "s", "--read", ".", "--", "true"] } } });
    let [p, q] = ["p", "q"].map(|name| world.home.join(name).display().to_string());
    world.write(".claude.json", &json!({ "projects": { p: servers, q: servers } }).to_string());
    let look = "bulkhead shell s -c 'cat file ~/outside; true'";
    assert_eq!(world.sh(&format!("{look}; cd q; {look}")).ok(), "in-p\nin-q");
    assert_eq!(world.sh(&format!("{look} --read . -- true")).ok(), "canary", "the control");
}

#[test]
fn a_slip_on_the_command_line_gets_its_fix() {
    let world = World::with("");
    world.sh("bulkhead run node server.js").refused(125, &["unexpected argument 'node'", "goes after --"]);
    world.sh("bulkhead audit --since yesterday").refused(125, &["such as 2h"]);
    assert_eq!(world.sh("bulkhead stats absent").ok(), "No server of that name is running.");
}
