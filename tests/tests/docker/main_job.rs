use bulkhead_tests::docker::{self, Container, HOOKED, Host};
use bulkhead_tests::scenarios::{self, filesystem_client, write_file_call};
use bulkhead_tests::{Shell, USERS};

#[test]
fn the_real_filesystem_server_writes_a_file_with_no_flag_but_the_runtime() {
    assert_eq!(
        docker::run("", "command -v bulkhead bulkhead-hook; ls /etc/bulkhead /run/bulkhead 2> /dev/null; true").ok(),
        ""
    );
    let script =
        filesystem_client("/opt/mcp", &write_file_call("a.txt"), "~/notes") + " > /dev/null && cat ~/notes/a.txt";
    assert_eq!(docker::run(HOOKED, &script).ok(), "written");
    assert_eq!(docker::run(&format!("{HOOKED} --user 1000"), &script).ok(), "written");
}

#[test]
fn all_seven_attacks_succeed_bare_and_none_sandboxed() {
    for uid in USERS {
        scenarios::seven_attacks(&Container::new(&format!("{HOOKED} --init --user {uid}")));
    }
}

#[test]
fn limits_are_met_while_a_neighbour_answers() {
    for uid in USERS {
        scenarios::limits_spare_a_neighbour(&Container::new(&format!("{HOOKED} --user {uid} --memory 2G")));
    }
}

#[test]
fn everything_holds_after_a_restart_and_nothing_is_left_after_removal() {
    let container = Container::new(&format!("{HOOKED} --user 1000 --env ANTHROPIC_API_KEY=made-up"));
    let id = container.id.clone();
    Host.sh(&format!("docker restart --time 0 {id}")).ok();
    let script =
        "cat $ANTHROPIC_API_KEY_FILE; grep -l made-up /proc/1/environ; bulkhead run --memory 64M -- echo ' sandboxed'";
    assert_eq!(container.sh(script).ok(), "made-up sandboxed");
    let traces = format!("grep -rl {id} /run/bulkhead-hook; find /sys/fs/cgroup -name '*{id}*' 2> /dev/null; true");
    assert_ne!(Host.sh(&traces).ok(), "");
    drop(container);
    bulkhead_tests::eventually("nothing is left", || Host.sh(&traces).ok().is_empty());
}

#[test]
fn the_engines_own_commands_still_work() {
    let container = Container::new(&format!("{HOOKED} --memory 300M --cpus 1 --read-only --tmpfs /tmp --user 54321"));
    let docker = |command: &str| Host.sh(&command.replace("ID", &container.id)).ok().to_owned();
    assert!(docker("docker stats --no-stream --format '{{.MemUsage}}' ID").ends_with("/ 300MiB"));
    docker("docker update --memory 400M ID && docker pause ID && docker unpause ID");
    assert!(docker("docker stats --no-stream --format '{{.MemUsage}}' ID").ends_with("/ 400MiB"));
    for cpus in ["0", "1", "0-1"] {
        docker(&format!("docker update --cpuset-cpus {cpus} ID"));
        assert_eq!(container.sh("sed -n 's/^Cpus_allowed_list:.//p' /proc/1/status").ok(), cpus);
    }
    assert!(docker("docker top ID").contains("sleep 3600"));
    assert_eq!(
        container.sh("bulkhead run --cpus 2 -- echo ran").ok(),
        "ran",
        "a limit above the container's is no error"
    );
}

#[test]
fn a_server_is_always_under_the_containers_limit() {
    let outcome =
        docker::run(&format!("{HOOKED} --memory 128M --memory-swap 128M"), "bulkhead run --memory 1G -- probe hog 256");
    outcome.says(137, &["below its own memory limit of 1G", "raise the container's limit"]);
}
