//! Protected files that are replaced, or appear, while a server runs.

use bulkhead_tests::{Running, Shell, USERS, World, advice, eventually};
use nix::sys::signal::Signal;

use crate::git::repository;

/// Waits until `probe`, which succeeds outside, fails in the server.
#[track_caller]
fn assert_comes_to_fail(world: &World, server: &mut Running, probe: &str) {
    let verdict = format!("cd ~/p; if ({probe}) > /dev/null 2>&1; then echo open; else echo held; fi");
    assert_eq!(world.sh(&verdict).ok(), "open", "the control failed: {probe}");
    eventually(probe, || server.ask(&verdict) == "held");
}

#[test]
fn a_server_lives_through_what_the_user_does_and_is_protected_again() {
    let world = repository("");
    world
        .sh("git init -q --bare remote; cd p; git remote add origin ../remote; mkdir .ssh; echo made-up > .ssh/key")
        .ok();
    let mut server = world.server("--write p --read p/file");
    // These only ask, so that the server has nothing open when its mask is put back.
    let (config, secret) = ("test -w .git/config", "test -s .env");
    for (action, probe) in [
        ("git push -qu origin main", config),
        ("git branch --track b origin/main; git branch -D b", config),
        ("for n in $(seq 50); do git config a.b $n; done", config),
        ("sed -i s/$/2/ .env", secret),
        ("mv .env .env~; echo made-up > .env; rm .env~", secret),
        (
            "git checkout -qb o; echo o | tee .env.example > .npmrc; git commit -qam o; git checkout -q main",
            "test -w .npmrc",
        ),
        ("git stash -qa; git stash pop -q; git gc -q", secret),
        ("rm -r .ssh; mkdir .ssh; echo made-up > .ssh/key", "test -e .ssh/key"),
        ("rm -r .vscode; git checkout -q .vscode", "test -w .vscode"),
        ("echo made-up > real; rm .env; ln -s real .env", "test $(stat -c %s real) = 8"),
        ("sed -i s/$/2/ file", "test -w file"),
        ("rm -rf .git; git init -q", "test -w .git/config -o -w .git/hooks"),
    ] {
        world.sh(&format!("set -e; cd p; {action}")).ok();
        assert_comes_to_fail(&world, &mut server, probe);
    }
    assert!(server.ask("cd p; mv .git old").contains("busy"));
    server.finish().ok();
    assert!(
        world.audited("mask_restored").iter().any(|record| record["path"].as_str().unwrap().ends_with("p/.git/config"))
    );
    assert_eq!(world.audited("mask_replaced").len(), 0);
}

#[test]
fn servers_live_through_replacements_that_overtake_the_new_mask() {
    let world = repository("");
    let mut servers: Vec<Running> = (0..4).map(|_| world.server("--write p")).collect();
    world.sh("for n in $(seq 500); do git -C p config a.b $n; done").ok();
    for server in &mut servers {
        assert_comes_to_fail(&world, server, "test -w .git/config");
    }
}

#[test]
fn root_and_a_user_with_no_cgroup_get_their_masks_back_too() {
    for uid in USERS {
        let mut world = World::new(uid);
        world.take_cgroup_away();
        world.sh("mkdir p; echo made-up > p/.env").ok();
        let mut server = world.server("--write p");
        world.sh("sed -i s/$/2/ p/.env").ok();
        assert_comes_to_fail(&world, &mut server, "test -s .env");
        server.finish().ok();
    }
}

#[test]
fn a_server_that_is_busy_with_git_lives_through_changes_to_its_config() {
    let world = repository("");
    // With a credential in it, the config is masked, and not only read-only.
    world.sh("git -C p remote add origin https://me:made-up@a.example/p").ok();
    let mut server = world.server("--write p");
    server.send("cd p; while [ ! -e done ]; do git status --short > /dev/null 2>&1; done; echo finished");
    world.sh("cd p; for n in $(seq 300); do git config a.b $n; done; touch done").ok();
    assert_eq!(server.next_line().as_deref(), Some("finished"), "{}", world.said());
    server.finish().ok();
}

/// The launcher is stopped meanwhile, so the server is sure to win the race.
fn in_the_window(action: &str, script: &str) -> (World, Running) {
    let world = repository("");
    let mut server = world.server("--write p");
    server.signal(Signal::SIGSTOP);
    world.sh(&format!("cd p; {action}")).ok();
    server.send(&format!("cd p; {script}; echo done"));
    assert_eq!(server.line(), "done");
    server.signal(Signal::SIGCONT);
    (world, server)
}

#[test]
fn a_server_that_has_the_new_file_open_or_has_written_it_is_ended() {
    let (config, secret) = ("git config a.b c", "sed -i s/$/2/ .env");
    for (action, script, cause) in [
        (secret, "exec 7< .env", "p/.env was replaced, and the server had it open"),
        (config, "exec 7>> .git/config", "config was replaced, and the server had it open"),
        (config, "exec 7< .git/config", "config was replaced, and the server had it open"),
        ("rm -r .docker; mkdir .docker", "cd .docker", ".docker was replaced, and the server had it open"),
        (config, "echo '[a]' >> .git/config", "config was replaced, and written to"),
    ] {
        let (world, mut server) = in_the_window(action, script);
        assert_eq!(server.await_end().status, 125, "{script}");
        assert!(world.said().contains(cause), "{}", world.said());
        assert_eq!(world.audited("mask_replaced").len(), 1);
    }
    let (world, server) = in_the_window(config, "exec 7< file");
    eventually("the mask is back", || !world.audited("mask_restored").is_empty());
    server.finish().ok();
}

#[test]
fn other_changes_do_not_lengthen_the_time_that_a_server_has_to_close_a_file() {
    let distract = "exec 7< .git/config; (for n in $(seq 2000); do : > .zlogin; rm .zlogin; done 7<&- &)";
    let (world, mut server) = in_the_window("git config a.b c", distract);
    assert_eq!(server.await_end().status, 125);
    assert!(world.said().contains("config was replaced, and the server had it open"), "{}", world.said());
}

#[test]
fn a_new_secret_is_masked_unless_the_server_is_writing_it() {
    let (world, mut server) = in_the_window("echo made-up > .env.local", "exec 7> .env.own");
    assert_comes_to_fail(&world, &mut server, "test -r .env.local");
    assert_eq!(server.ask("echo own >&7; cat .env.own"), "own");
    world.await_saying(".env.own has appeared, and is not protected");
    world.await_saying(".env.local has appeared, and is masked");
}

#[test]
fn a_file_that_is_removed_and_made_again_is_told_apart_from_a_new_one() {
    let (world, mut server) = in_the_window("rm .env; echo made-up > .env", "true");
    assert_comes_to_fail(&world, &mut server, "test -s .env");
    world.sh("echo made-up > p/.env.local").ok();
    assert_eq!(world.await_saying(".env.local has appeared").matches("has appeared").count(), 1);
    world.await_saying(".env was removed and made again");
}

#[test]
fn a_folder_that_has_moved_is_not_left_unwatched() {
    let world = repository("");
    let mut server = world.server("--write p");
    world.sh("mv p q; echo >> q/.npmrc").ok();
    assert_eq!(server.ask("cat p/file"), "tracked file");
    world.sh("sed -i s/$/2/ q/.env").ok();
    assert_eq!(server.await_end().status, 125);
    assert!(world.said().contains("/p was moved"), "{}", world.said());
}

#[test]
fn a_granted_folder_that_is_removed_and_made_again_is_reported() {
    let world = repository("");
    let mut server = world.server("--write p");
    world.sh("cp -a p copy; rm -rf p; git clone -q copy p; git -C p config a.b c; sed -i s/a/b/ p/.npmrc").ok();
    world.await_saying("/p was replaced, and the server's grant is still for the old one");
    assert_eq!(server.ask("ls -A p"), "");
    server.finish().ok();

    let world = World::with("mkdir -p p/out");
    let mut server = world.server("--read p --write p/out");
    world.sh("rmdir p/out; mkdir p/out; echo made-up > p/out/.env").ok();
    world.await_saying("p/out was replaced, and the server's grant is still for the old one");
    assert_comes_to_fail(&world, &mut server, "test -s out/.env");
}

#[test]
fn an_editors_backup_that_has_gone_is_not_told() {
    let (world, server) =
        in_the_window("for n in 1 2 3; do cp .env .env$n~; rm .env$n~; done; touch .env.local", "true");
    world.await_saying(".env.local has appeared");
    server.finish().ok();
    assert!(!world.said().contains('~'), "{}", world.said());
}

#[test]
fn a_file_that_is_granted_alone_and_then_replaced_is_reported() {
    let world = World::with("echo old > data.json");
    let server = world.server("--write data.json");
    world.sh("sed -i s/old/new/ data.json").ok();
    world.await_saying("data.json was replaced, and the server's grant is still for the old one");
    server.finish().ok();
    assert_eq!(world.run("--write data.json", "cat data.json").ok(), "new");

    let world = World::with("echo old > data.json");
    let server = world.server("--write data.json");
    server.signal(Signal::SIGSTOP);
    world.sh(&format!("{FLOOD}; sed -i s/old/new/ data.json")).ok();
    server.signal(Signal::SIGCONT);
    world.await_saying("data.json was replaced, and the server's grant is still for the old one");
}

#[test]
fn a_renamed_secret_stays_masked_when_it_is_replaced_there() {
    let world = repository("");
    let mut server = world.server("--write p");
    world.sh("cd p; mkdir backup; mv .env backup/old").ok();
    assert_comes_to_fail(&world, &mut server, "test -r backup/old");
    world.sh("sed -i s/$/2/ p/backup/old").ok();
    assert_comes_to_fail(&world, &mut server, "test -r backup/old");
}

#[test]
fn a_server_cannot_keep_a_submodules_config_from_being_protected_again() {
    let world = repository("");
    world.sh("git init -q outer; cd outer; git -c protocol.file.allow=always submodule -q add ../p sub").ok();
    let (mut server, git_dir) = (world.server("--write outer --read p"), "~/outer/.git/modules/sub");
    server.ask(&format!("mv {git_dir}/HEAD {git_dir}/aside"));
    world.sh(&format!("git config -f {git_dir}/config a.b c")).ok();
    assert_comes_to_fail(&world, &mut server, &format!("test -w {git_dir}/config"));
    server.send(&format!("echo /elsewhere > {git_dir}/commondir"));
    assert_eq!(server.await_end().status, 125);
    assert!(world.said().contains("commondir has appeared, which no server may make"), "{}", world.said());
}

/// More changes than the kernel keeps for a reader that is behind.
const FLOOD: &str =
    "n=$(cat /proc/sys/fs/inotify/max_queued_events); while [ $((n -= 1)) -gt 0 ]; do echo >> a; echo >> b; done";

#[test]
fn a_server_lives_through_a_flood_of_changes_and_the_files_that_came_in_it_are_told() {
    let (world, mut server) = in_the_window(&format!("{FLOOD}; echo made-up > .env.local; touch .bashrc"), "true");
    assert_comes_to_fail(&world, &mut server, "test -r .env.local");
    world.await_saying(".bashrc has appeared, and is not protected");
    let said = world.await_saying(".env.local has appeared, and is masked");
    assert_eq!(said.matches("has appeared").count(), 2, "{said}");
    server.finish().ok();
}

#[test]
fn a_flood_of_changes_does_not_hide_a_write_to_a_protected_file() {
    for (action, script, cause) in [
        ("git config a.b c", "echo '[a]' >> .git/config", "config was replaced or made, among more changes"),
        ("true", "echo /elsewhere > .git/commondir", "commondir"),
    ] {
        let (world, mut server) = in_the_window(&format!("{FLOOD}; {action}"), script);
        assert_eq!(server.await_end().status, 125, "{script}");
        assert!(world.said().contains(cause), "{}", world.said());
    }
}

#[test]
fn a_name_that_is_not_utf_8_gets_its_stand_in_and_its_mask() {
    let world = repository("");
    world.sh("cd p; echo tracked > \"$(printf '.docker/caf\\351')\"; git add .").ok();
    let mut server = world.server("--write p");
    assert_eq!(server.ask("cat p/.docker/caf*"), "tracked");
    world.sh("echo made-up > \"$(printf 'p/.env\\377')\"").ok();
    assert_comes_to_fail(&world, &mut server, "test -r \"$(printf '.env\\377')\"");
}

#[test]
fn a_secret_that_the_server_has_made_comes_with_the_grant_that_gives_it_back() {
    let (world, server) = in_the_window("true", "echo own > .env.own");
    let said = world.await_saying(".env.own has appeared, and is masked");
    drop(server);
    let flags = format!("--write p {}", advice::flags(&said, "the server's own"));
    assert_eq!(world.run(&flags, "echo more >> p/.env.own; cat p/.env.own").ok(), "own\nmore");
}
