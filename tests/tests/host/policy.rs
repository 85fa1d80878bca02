//! Layers, ceilings, the hatch, and bad input.

use bulkhead_tests::{Shell, World};
use serde_json::json;

#[test]
fn lists_add_up_and_a_later_value_wins() {
    let world = World::with("mkdir a b c; touch a/1 b/2 c/3");
    world.write_policy(
        "[defaults]\nmemory = '300M'\npids = 50\nread = ['~/a']\nset = { A = 'defaults', B = 'defaults', C = 'defaults' }\n\
         [servers.s]\nmemory = '200M'\ncpus = 1.5\nread = ['~/b']\nset = { B = 'entry', C = 'entry', PORT = 80 }",
    );
    let seen = world.run("--name s --memory 100M --read c --set C=flag", "echo */* $A $B $C $PORT");
    assert_eq!(seen.ok(), "a/1 b/2 c/3 defaults entry flag 80");
    assert_eq!(world.audit_log()[0]["limits"], json!({ "memory_bytes": 100 << 20, "cpus": 1.5, "pids": 50 }));
    assert_eq!(world.run("--name other", "echo */* $B").ok(), "a/1 defaults");
}

#[test]
fn the_policy_is_found_by_xdg_and_never_in_the_working_directory() {
    let world = World::with("");
    for place in ["policy.toml", "bulkhead/policy.toml", "bulkhead.toml", "xdg/bulkhead/policy.toml"] {
        world.write(place, "[defaults]\nset = { SEEN = 'yes' }");
    }
    let seen = |before: &str| world.sh(&format!("{before} bulkhead run -- sh -c 'echo $SEEN'")).ok().to_owned();
    assert_eq!(["", "XDG_CONFIG_HOME=.", "XDG_CONFIG_HOME=", "XDG_CONFIG_HOME=~/xdg"].map(seen), ["", "", "", "yes"]);
}

#[test]
fn a_policy_that_cannot_be_read_is_an_error_and_never_the_defaults() {
    let world = World::with("touch closed.toml; chmod 0 closed.toml; mkdir -p .config/bulkhead");
    world.run("--policy gone.toml", "echo ran").refused(125, &["gone.toml does not exist"]);
    world.run("--policy closed.toml", "echo ran").refused(125, &["closed.toml", "Permission denied"]);
    world.sh("mkdir -m 0 .config/bulkhead/profiles").ok();
    world.run("", "echo ran").refused(125, &["cannot list the profiles"]);
    world.sh("rmdir .config/bulkhead/profiles; ln -s gone .config/bulkhead/policy.toml").ok();
    world.run("", "echo ran").refused(125, &["cannot read", "policy.toml"]);
}

#[test]
fn a_bad_policy_is_refused_with_its_line_and_the_fix() {
    let world = World::with("");
    let cases: [(&str, &[&str]); 10] = [
        ("[servers.s]\nmemroy = '1G'", &["line 2", "unknown key `memroy`", "did you mean `memory`?"]),
        ("[server.s]", &["line 1", "did you mean `servers`?"]),
        ("[defaults]\n\nmemory = 'lots'", &["line 3", "such as 512M"]),
        ("[defaults]\nmemory = 512", &["less than 4M", "512M"]),
        ("[defaults]\nread = '/srv'", &["line 2", "expected a sequence"]),
        ("[defaults]\nwrite = ['data']", &["`data` is a relative path", "~/"]),
        ("[defaults]\nenv = ['KEY=made-up']", &["name alone", "use `set`"]),
        ("[defaults]\nsandbox = false", &["not allowed under [defaults]", "[servers.NAME]"]),
        ("[servers.'../x']", &["a server's name"]),
        ("[defaults\n", &["line 1, column"]),
    ];
    for (policy, phrases) in cases {
        world.write_policy(policy);
        let outcome = world.run("", "echo ran");
        outcome.refused(125, &[phrases, &["policy.toml"]].concat());
        assert!(!outcome.stderr.contains("made-up"));
    }
}

#[test]
fn a_bad_flag_is_refused_with_the_fix() {
    let world = World::with("");
    let cases: [(&str, &[&str]); 11] = [
        ("--memory 12X", &["not a size", "512M"]),
        ("--cpus 0", &["0.01 to 4096"]),
        ("--pids -1", &["not a number of tasks"]),
        ("--raed /srv", &["--read"]),
        ("--read gone", &["cannot read gone", "does not exist", "create it"]),
        ("--write gone", &["cannot write gone"]),
        ("--hide gone", &["cannot hide gone"]),
        ("--env KEY=made-up", &["name alone"]),
        ("--set KEY", &["KEY=VALUE"]),
        ("--name ../x", &["a server's name"]),
        ("--profile ruby", &["no profile `ruby`", "base, bun, deno, docker, java, node"]),
    ];
    for (flags, phrases) in cases {
        let outcome = world.run(flags, "echo ran");
        outcome.refused(125, phrases);
        assert!(!outcome.stderr.contains("made-up"));
    }
    world.sh("bulkhead run echo ran").refused(125, &["-- <COMMAND>"]);
    assert!(world.audit_log().iter().all(|record| record["event"] == "not_started"));
}

#[test]
fn ceilings_lower_a_default_and_refuse_a_request() {
    let mut world = World::with("mkdir -p work/a docs private");
    let home = world.home.display().to_string();
    let ceilings =
        format!("[ceilings]\nmemory = '256M'\npids = 1000\ncpus = 1\nread = ['{home}/docs']\nwrite = ['{home}/work']");
    world.run("--memory 512M --read private --write docs", "true").ok();
    world.put_in_etc("bulkhead/policy.toml", &ceilings);
    world.run("--read docs --read work --write work/a", "true").ok();
    assert_eq!(world.audit_log()[2]["limits"], json!({ "memory_bytes": 256 << 20, "cpus": 1.0, "pids": 512 }));
    world
        .run("--memory 512M", "echo ran")
        .refused(125, &["memory = 512M is above the ceiling of 256M in /etc/bulkhead/policy.toml"]);
    world.run("--cpus 2", "echo ran").refused(125, &["above the ceiling of 1"]);
    world.run("--read private", "echo ran").refused(125, &["does not let a server read"]);
    world.run("--write docs", "echo ran").refused(125, &["does not let a server write"]);
}

#[test]
fn the_hatch_is_announced_and_recorded_at_each_start() {
    let mut world = World::with("echo outside > file");
    world.write_policy("[servers.legacy]\nsandbox = false\nset = { A = 'set' }");
    let script = "cat file; echo $A; exit 4";
    for start in 1..=2 {
        let outcome = world.run("--name legacy", script);
        outcome.says(4, &["legacy: NOT SANDBOXED"]);
        assert_eq!(outcome.stdout, "outside\nset\n");
        assert_eq!(world.audit_log().iter().filter(|record| record["event"] == "unsandboxed").count(), start);
    }
    world.run("--name legacy", "echo ran").refused(125, &["belongs to another command"]);
    assert_eq!(world.run("--name other", script).stdout, "\n");

    world.sh("chmod 400 .local/state/bulkhead/audit.jsonl").ok();
    world.run("--name legacy", script).refused(125, &["cannot write the audit log"]);
    world.put_in_etc("bulkhead/policy.toml", "[ceilings]\nunsandboxed = false");
    world.run("--name legacy", script).refused(125, &["forbids `sandbox = false`"]);
}

#[test]
fn explain_shows_the_plan_and_changes_nothing() {
    let world = World::with("mkdir -p p/.git/hooks; touch p/.env");
    world.write("policy.toml", "[servers.s]\nenv = ['TOKEN']\nmemory = '64M'");
    let outcome = world.sh("TOKEN=made-up bulkhead explain --policy policy.toml --name s --write p -- touch p/made-up");
    let text = outcome.ok().replace(world.home.to_str().unwrap(), "~");
    for line in [
        "not bound yet",
        "write       ~/p\n",
        "read-only   ~/p/.git/hooks\n",
        " ~/p/.env\n",
        "TOKEN (the caller's)",
        "64M of memory",
    ] {
        assert!(text.contains(line), "no {line:?} in\n{text}");
    }
    assert!(!text.contains("made-up"));
    assert_eq!(world.sh("ls -A . p | xargs").ok(), ".: p policy.toml p: .env .git");
}

#[test]
fn no_argument_or_value_reaches_the_state_and_the_log_is_bounded() {
    let world = World::with("");
    world.write_policy("[servers.db]\nenv = ['TOKEN', 'NODE_OPTIONS']");
    let launch = "TOKEN=made-up NODE_OPTIONS=--title=made-up bulkhead run --name db -- sh -c 'echo started; cat # made-up' postgres://u:made-up@db";
    let mut server = world.start(launch);
    server.line();
    assert_eq!(
        world.sh("grep -rl made-up .; grep -rl TOKEN .local | cut -d / -f 4 | sort").ok(),
        "audit.jsonl\nrunning"
    );
    server.finish().ok();

    world.sh("truncate -s 8M .local/state/bulkhead/audit.jsonl; bulkhead run -- true; test -s .local/state/bulkhead/audit.1.jsonl").ok();
    assert_eq!(world.audit_log().len(), 1);
}

#[test]
fn no_hint_names_a_limit_that_a_ceiling_would_refuse() {
    let mut world = World::with("");
    let hog = "bulkhead run --name s --memory 32M -- probe hog 64";
    world.sh(hog).says(137, &["run: bulkhead allow s --memory 64M"]);
    world.put_in_etc("bulkhead/policy.toml", "[ceilings]\nmemory = '32M'");
    world.sh(hog).says(137, &["ask the operator, since 64M is above the ceiling"]);
}
