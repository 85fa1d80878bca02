//! What is left to an attacker who has taken over the relay or a supervisor. The control is always its helper.

use bulkhead_tests::hijack::{ALL, powers};
use bulkhead_tests::mcp::Client;
use bulkhead_tests::{Shell, World, children};

use crate::open;

const NOTHING: [&str; 0] = [];

/// By then each thread of the relay and of the supervisor has been started.
fn after_some_work(world: &World) -> Client {
    world.sh("mkdir -p own p; echo secret | tee own/canary p/.env > p/file").ok();
    // A server can leave such a file, which must not widen its next supervisor's walls.
    world.sh("mkdir p/clone; echo 'gitdir: /' > p/clone/.git").ok();
    let mut client = open(world, "--write p --allow a.test");
    client.sh("echo said >&2; getent hosts other.test; sleep 0.3; cat p/file");
    client
}

fn can_be_inspected(world: &World, pid: u32) -> bool {
    world.sh(&format!("cat /proc/{pid}/environ")).status == 0
}

#[test]
fn no_thread_of_the_relay_can_reach_your_files_or_start_a_program() {
    World::each_user(|world| {
        let (mut client, canary) = (after_some_work(world), world.home.join("own/canary"));
        let relay = client.process.pid();
        assert_eq!(powers(relay, &canary), NOTHING);
        assert_eq!(powers(relay, &world.home.join(".local/state/bulkhead/audit.jsonl")), NOTHING);
        assert_eq!(powers(children(relay)[0], &canary), ALL);
        assert_eq!(client.sh("cat p/file").ok(), "secret");
    });
}

#[test]
fn the_relay_of_an_untrusted_entry_cannot_change_what_is_approved_for_a_trusted_one_of_its_name() {
    let world = World::with("");
    world.write_policy("[defaults]\npin_tools = true");
    let (mut trusted, untrusted) = (open(&world, ""), open(&world, "--untrusted"));
    trusted.tools();
    let approved = world.sh("ls ~/.local/state/bulkhead/definitions/s/*.json").ok().to_owned();
    assert!(powers(trusted.process.pid(), approved.as_ref()).contains(&"write"));
    assert_eq!(powers(untrusted.process.pid(), approved.as_ref()), NOTHING);
}

#[test]
fn no_thread_of_a_supervisor_can_reach_other_files_or_start_a_program() {
    World::each_user(|world| {
        let (mut client, canary) = (after_some_work(world), world.home.join("own/canary"));
        let supervisor = children(children(client.process.pid())[0])[0];
        let names = world.sh(&format!("cat /proc/{supervisor}/task/*/comm"));
        assert!(names.ok().contains("observer") && names.ok().contains("gate"), "{names:?}");
        assert_eq!(powers(supervisor, &canary), NOTHING);
        assert_eq!(powers(supervisor, &world.home.join(".local/state/bulkhead/audit.jsonl")), NOTHING);
        // It has to compare that with git's index.
        assert_eq!(powers(supervisor, &world.home.join("p/.env")), ["read"]);
        assert_eq!(powers(*children(supervisor).last().unwrap(), &canary), ALL);
        assert_eq!(client.sh("cat p/file").ok(), "secret");
    });
}

#[test]
fn no_other_program_of_yours_can_read_the_memory_of_the_relay_or_a_supervisor() {
    let world = World::with("");
    let (client, mut plain, mut control) = (after_some_work(&world), world.server(""), world.start("exec sh"));
    assert_eq!(control.ask("echo started"), "started");
    assert!(can_be_inspected(&world, control.pid()));
    assert!(!can_be_inspected(&world, client.process.pid()) && !can_be_inspected(&world, plain.pid()));
    assert_eq!(plain.ask("echo alive"), "alive");
}
