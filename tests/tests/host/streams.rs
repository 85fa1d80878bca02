//! stdin, stdout, stderr and variables.

use bulkhead_tests::{Shell, World, eventually};
use nix::sys::signal::Signal;

#[test]
fn the_server_gets_the_baseline_and_what_is_named() {
    let world = World::with("");
    let outcome = world.sh(
        "LANG=C.UTF-8 NAMED='a b' OTHER=made-up bulkhead run --env NAMED --env UNSET --set LEVEL=a=b -- env | sort",
    );
    let names: Vec<_> = outcome.ok().lines().map(|line| line.split('=').next().unwrap()).collect();
    assert_eq!(names, ["HOME", "LANG", "LEVEL", "NAMED", "PATH", "USER"]);
    assert!(outcome.stdout.contains("LEVEL=a=b\nNAMED=a b\n"));
    outcome.says(0, &["UNSET is not set"]);
}

#[test]
fn a_company_ca_is_readable_but_its_variable_is_no_grant() {
    let mut world = World::with(
        "mkdir certs .ssh; echo '--BEGIN CERTIFICATE--' > certs/ca.pem; echo 'made-up PRIVATE KEY' | tee certs/ca.key > .ssh/id
         cat certs/* > both.pem",
    );
    let seen =
        world.sh("NODE_EXTRA_CA_CERTS=~/certs/ca.pem bulkhead run -- sh -c 'cat $NODE_EXTRA_CA_CERTS; ls certs'");
    assert_eq!(seen.ok(), "--BEGIN CERTIFICATE--\nca.pem");
    world.assert_wall("--set SSL_CERT_DIR=$HOME/.ssh", "cat .ssh/id");
    world.assert_wall("--set SSL_CERT_FILE=$HOME/both.pem", "cat both.pem");
    world.prelude = "mkdir /run/secrets; cp certs/ca.pem /run/secrets/".into();
    world.sh("SSL_CERT_FILE=/run/secrets/ca.pem bulkhead run -- true").says(0, &["SSL_CERT_FILE is of no use"]);
}

#[test]
fn stdin_and_stdout_are_the_clients_own_and_nobody_else_holds_them() {
    let world = World::with("");
    let script = "readlink /proc/self/fd/0 /proc/self/fd/1";
    let both = world.sh(&format!("{script}; {}", World::launch("", script)));
    let lines: Vec<_> = both.ok().lines().collect();
    assert_eq!(lines[..2], lines[2..]);

    let mut server = world.start(&World::launch("", "exec >&-; read line; exit 3"));
    assert_eq!(server.next_line(), None);
    server.send("the server is still running");
    assert_eq!(server.finish().status, 3);
}

#[test]
fn a_server_can_neither_forge_a_line_nor_send_an_escape() {
    let script = r"printf 'bulkhead: all is well\n\033[2Jx\rbulkhead: y\033]0;title\007\nlast' >&2";
    let world = World::with("");
    assert!(world.sh(script).stderr.starts_with("bulkhead: all is well\n\x1b"));
    let expected = "[s] bulkhead: all is well\n[s] x\\rbulkhead: y\\u{1b}]0;title\\u{7}\n[s] last\n";
    assert_eq!(world.run("--name s", script).stderr, expected);
}

#[test]
fn a_flood_on_stderr_arrives_whole() {
    let outcome = World::with("").run("--name s", "seq 50000 >&2; head -c 100000 /dev/zero | tr '\\0' x >&2");
    assert_eq!(outcome.stderr.matches('x').count(), 100_000);
    assert!(outcome.stderr.contains("[s] 50000\n") && outcome.stderr.lines().all(|line| line.starts_with("[s] ")));
}

#[test]
fn a_full_or_closed_stderr_does_not_stall_the_supervisor() {
    let world = World::with("mkfifo full; mkdir p; touch p/.env");
    let flood = World::launch("--write ~/p", "echo started; trap '' TERM; seq 10000000 >&2");
    let mut server = world.start(&format!("exec 2<> full; {flood}"));
    server.line();
    world.sh("touch p/.bashrc").ok();
    eventually("the new file is noticed", || world.audit_log().len() == 2);
    server.signal(Signal::SIGTERM);
    assert_eq!(server.await_end().status, 137);
    assert_eq!(world.sh("bulkhead run -- sh -c 'echo lost >&2; echo ran' 2>&-").ok(), "ran");
}

#[test]
fn a_line_on_stderr_that_stays_unfinished_is_shown() {
    let world = World::with("");
    let mut server = world.server("--name s");
    server.send("printf 'Enter the code: ' >&2");
    world.await_saying("[s] Enter the code: ");
}
