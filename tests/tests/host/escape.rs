//! A server that knows how the sandbox is built.

use bulkhead_tests::{Shell, World, memory_holds};

#[test]
fn a_link_in_the_servers_home_is_not_followed_at_the_next_start() {
    World::each_user(|world| {
        world.sh("mkdir -p work/notes victim; echo granted > work/notes/file").ok();
        let script = r#"[ "$1" ] && ln -s "$1" ~/work; cat ~/work/notes/file; true"#;
        world.write("server.sh", script);
        for target in ["~/victim", "/etc", "/tmp"] {
            world.sh(&format!("rm -rf .local/share/bulkhead/homes; bulkhead run -- sh server.sh {target}")).ok();
            assert_eq!(world.sh("find .local/share/bulkhead/homes -name work -type l | wc -l").ok(), "1");
            assert_eq!(world.sh("bulkhead run --read ~/work/notes -- sh server.sh").ok(), "granted");
            assert_eq!(world.sh("ls victim; find .local/share/bulkhead/homes -type l").ok(), "");
        }
    });
}

#[test]
fn a_link_in_a_grant_is_not_followed_at_the_next_start() {
    let world = World::with("mkdir -p project/docs private; echo made-up > private/key; ln -s ~/private mine");
    world
        .run(
            "--write ~/project",
            "rmdir project/docs && ln -s ~/private project/docs && ln -s ~/private/key project/main.sh",
        )
        .ok();
    let advice = ["is a link, and a server that may write", "name that path"];
    world.run("--write ~/project --read ~/project/docs", "cat project/docs/key").refused(125, &advice);
    world.run("--name another --read ~/project/docs", "cat project/docs/key").refused(125, &advice);
    world.sh("bulkhead run -- sh project/main.sh").refused(125, &advice);
    world.assert_wall("--write ~/project", "cat project/docs/key");
    assert_eq!(world.run("--read ~/mine", "cat mine/key").ok(), "made-up", "the user's own link is followed");
}

#[test]
fn a_nested_grant_cannot_be_swapped_while_the_server_runs() {
    let world = World::with("mkdir -p project/a/docs");
    world.assert_wall("--write ~/project --read ~/project/a/docs", "mv project/a project/b");
}

#[test]
fn renames_and_hard_links_get_around_no_guard() {
    World::each_user(|world| {
        for probe in [
            "mv .git old",
            "mv .git/hooks .git/old",
            "rm -r .git/hooks",
            "echo x > new && mv new .git/config",
            "ln .git/config copy && echo x >> copy",
            "ln .env copy && grep made-up copy",
            "mv .env copy && grep made-up copy",
            "mv .ssh copy && grep made-up copy/key",
            "rm .bashrc",
            "echo x >> dotfiles/bashrc",
            "mv dotfiles old",
        ] {
            world
                .sh("rm -rf p; mkdir -p p/.git/hooks p/.ssh p/dotfiles; cd p; touch .git/config dotfiles/bashrc
                 echo made-up | tee .env .ssh/key; ln -s dotfiles/bashrc .bashrc")
                .ok();
            world.assert_wall("--write ~/p", &format!("cd p && {probe}"));
        }
    });
}

#[test]
fn closing_a_folder_does_not_hide_it_from_the_next_start() {
    let world = World::with("mkdir -p p/.git/hooks; echo made-up > p/.env");
    world.run("--write ~/p", "chmod 0 p/.git").ok();
    world.assert_wall("--write ~/p", "chmod 700 p/.git && touch p/.git/hooks/pre-commit");
    world.run("--write ~/p", "chmod 300 p").ok();
    world.run("--write ~/p", "cat p/.env").refused(125, &["cannot look for secrets in"]);
}

#[test]
fn a_protected_name_cannot_be_linked_into_a_masked_folder() {
    let world = World::with(
        "mkdir -p p/.ssh/keys; echo made-up > p/.ssh/keys/key; ln -s .ssh/keys p/.claude; ln -s .ssh p/.idea",
    );
    world.assert_wall("--write ~/p", "grep made-up p/.claude/key || grep made-up p/.idea/keys/key");
}

#[test]
fn init_and_leaked_descriptors_are_out_of_reach() {
    World::each_user(|world| {
        // $PPID is init inside, and outside a shell of the same user.
        for probe in [
            "head -c1 /proc/$PPID/exe",
            "true < /proc/$PPID/mem",
            "readlink /proc/$PPID/fd/*",
            "cat /proc/$PPID/environ",
        ] {
            let script = format!("if ({probe}) > /dev/null; then echo open; else echo held; fi");
            assert_eq!(world.run("", &script).ok(), "held", "{probe}");
            assert_eq!(
                world.sh(&format!("sh -c {}; true", bulkhead_tests::quote(script.replace("PPID", "$")))).ok(),
                "open",
                "{probe}"
            );
        }
        world.write("secret", "made-up");
        let leak = "exec 3< secret 9< .;";
        let probe = "cat <&3; cat /proc/self/fd/9/secret; true";
        assert_eq!(world.sh(&format!("{leak} {}", World::launch("", probe))).ok(), "");
        assert_eq!(world.sh(&format!("{leak} {probe}")).ok(), "made-upmade-up");
        world.sh("bulkhead run -- cat /proc/self/fd/0/secret < .").refused(125, &["is a directory"]);
    });
}

/// Seen from outside, by root: the secret is not merely locked away in init, but absent.
#[test]
fn inits_memory_holds_no_variable_that_was_not_passed() {
    let world = World::with("");
    let mut launcher = world
        .start(&format!("export TOKEN=made-up-token; {}", World::launch("--deny a.example.test", "echo started; cat")));
    launcher.line();
    let init = world.sh(&format!("pgrep --oldest -P {}", launcher.pid()));
    let shows_flags = |pid: &str| world.sh(&format!("grep -q a.example.test /proc/{pid}/cmdline")).status == 0;
    assert!(shows_flags(&launcher.pid().to_string()) && !shows_flags(init.ok()));
    assert!(memory_holds(&launcher.pid().to_string(), "made-up-token"));
    assert!(!memory_holds(init.ok(), "made-up-token"));
}

#[test]
fn the_launchers_own_binary_cannot_be_replaced() {
    let world = World::with("mkdir -p tools/bin; cp $BIN/bulkhead tools/bin/");
    let probe = "mv tools/bin old || rm tools/bin/bulkhead";
    world.sh(&format!("tools/bin/bulkhead run --write tools -- sh -c '! ({probe})'")).ok();
    world.sh(probe).ok();
}

#[test]
fn a_link_to_the_policy_cannot_be_replaced() {
    let world = World::with("mkdir p; touch real.toml; ln -s ../real.toml p/policy.toml");
    world.assert_wall("--policy p/policy.toml --write p", "rm p/policy.toml");
}
