//! Grants and masks.

use bulkhead_tests::{Shell, World};

#[test]
fn grants_give_what_they_say_at_the_same_path() {
    World::each_user(|world| {
        world.sh("mkdir -p 'read me' out/frozen other; echo a > 'read me/a'; echo b | tee single other/b").ok();
        let flags = "--read 'read me' --write '~/out' --read out/frozen --write single";
        assert_eq!(world.run(flags, "cat 'read me/a' && echo c > out/c && echo d >> single").ok(), "a");
        assert_eq!(world.sh("cat out/c single").ok(), "c\nb\nd");
        for probe in ["touch 'read me/new'", "chmod 600 'read me/a'", "touch out/frozen/new", "cat other/b"] {
            world.assert_wall(flags, probe);
        }
    });
}

#[test]
fn the_system_is_read_only_and_etc_is_curated() {
    let world = World::new(0);
    for probe in [
        "test -w /usr/bin",
        "test -w /etc/ld.so.cache",
        "test -w /etc",
        "test -r /etc/shadow",
        "test -d /var/lib",
        "test -d /sys/kernel",
    ] {
        world.assert_wall("", probe);
    }
    // Setting the mode that it already has shows the right without changing anything.
    world.assert_wall("", "chmod --reference /dev/full /dev/full");
}

#[test]
fn projects_under_usr_are_concealed() {
    let mut world = World::with("");
    world.prelude = "mount -t tmpfs src /usr/src; cd /usr/src; mkdir app other; echo made-up | tee app/.env > other/x
                     echo {} > app/package.json; echo 'console.log(1)' > app/main.js; cd ~"
        .into();
    world.assert_wall("", "cat /usr/src/other/x");
    assert_eq!(world.sh("cd /usr/src/app; bulkhead run -- node main.js").ok(), "1");
}

#[test]
fn home_is_private_and_persistent_and_tmp_is_neither_shared_nor_kept() {
    let world = World::with("mkdir project; touch project/file");
    let script = "echo x >> ~/count; echo x >> /tmp/count; cat ~/count /tmp/count | wc -l";
    let counts = ["a", "a", "b"].map(|name| world.run(&format!("--name {name}"), script).ok().to_owned());
    assert_eq!(counts, ["2", "3", "2"]);
    world.sh("test ! -e count").ok();
    let seen = world.sh("cd project; bulkhead run -- sh -c 'pwd; ls -A'");
    assert_eq!(seen.ok(), world.home.join("project").to_str().unwrap());
}

#[test]
fn secrets_at_the_top_of_a_grant_are_masked_unless_granted_by_name() {
    let world = World::with(
        "mkdir -p p/.ssh p/.config/gh p/docs; cd p; echo made-up | tee .env .env.local .mcp.json .npmrc .ssh/key .ssh/known_hosts .config/gh/hosts.yml docs/x",
    );
    for file in [".env", ".env.local", ".mcp.json", ".npmrc", ".ssh/key", ".config/gh/hosts.yml"] {
        world.assert_wall("--read ~/p", &format!("grep made-up p/{file}"));
    }
    world.assert_wall("--read ~/p/.config", "grep made-up p/.config/gh/hosts.yml");
    world
        .run(
            "--read ~/p --read ~/p/.env --read ~/p/.ssh/known_hosts",
            "grep made-up p/.env && grep made-up p/.ssh/known_hosts",
        )
        .ok();
    world.assert_wall("--read ~/p --read ~/p/.ssh/known_hosts", "grep made-up p/.ssh/key");
    world.assert_wall("--read ~/p --hide ~/p/docs", "grep made-up p/docs/x");
    world.assert_wall("--read ~/p --read ~/p/.env --hide ~/p/.env", "grep made-up p/.env");
}

#[test]
fn files_that_run_later_are_read_only_but_git_still_commits() {
    let world = World::with("git init -q p; mkdir p/.claude; touch p/.zshrc p/file");
    let commit = "cd p && git add file && git -c user.name=a -c user.email=a@example.com commit -qm first";
    assert_eq!(world.run("--write ~/p", commit).stderr, "");
    assert_eq!(world.sh("git -C p log --format=%s").ok(), "first");
    world.run("--write ~/p --write ~/p/.git/hooks", "touch p/.git/hooks/mine").ok();
    for file in [".git/hooks/pre-commit", ".git/config", ".claude/settings.json", ".zshrc"] {
        world.assert_wall("--write ~/p", &format!("echo >> p/{file}"));
    }
}

#[test]
fn dotfiles_that_are_links_or_dangle_start_and_stay_masked() {
    let world = World::with(
        "mkdir -p p/config; cd p; echo made-up | tee config/prod ../outside; ln -s config/prod .env; ln -s ../outside .npmrc
         ln -s nowhere .mcp.json; ln -s .netrc .netrc; ln -s /usr .env.usr; ln -s . .env.here; mkfifo .git",
    );
    for file in [".env", "config/prod", ".npmrc"] {
        world.assert_wall("--write ~/p", &format!("grep made-up p/{file}"));
    }
}

#[test]
fn no_wider_grant_reaches_what_is_never_granted() {
    World::each_user(|world| {
        world.write_policy("# made-up");
        world.write("elsewhere/policy.toml", "# made-up");
        world.write(".ssh/key", "made-up");
        world.write("runtime/token", "made-up");
        world.prelude =
            "mkdir /run/secrets; echo made-up | tee /run/secrets/KEY > /run/docker.sock; touch /run/ordinary
                         mount --mkdir -t proc proc /run/chroot/proc; export XDG_RUNTIME_DIR=$HOME/runtime"
                .into();
        for flags in ["--read /", "--write ~ --read /run"] {
            let flags = format!("{flags} --policy elsewhere/policy.toml");
            world.run(&flags, "test -e /run/ordinary && test -d ~/elsewhere && touch $XDG_CACHE_HOME").ok();
            for path in [
                "/run/secrets/KEY",
                "/run/docker.sock",
                "runtime/token",
                ".config/bulkhead/policy.toml",
                "elsewhere/policy.toml",
                ".ssh/key",
            ] {
                world.assert_wall(&flags, &format!("grep made-up {path}"));
            }
            for path in ["/run/chroot/proc/1", ".local/state/bulkhead/audit.jsonl", ".local/share/bulkhead/homes"] {
                world.assert_wall(&flags, &format!("test -e {path}"));
            }
        }
        for path in
            ["/run/secrets/KEY", "/proc", "/sys/fs", "/dev/shm", "~/.config/bulkhead", "~/runtime", "/run/chroot/proc"]
        {
            world.run(&format!("--read {path}"), "echo ran").refused(125, &["cannot be given to a server"]);
        }
        world.assert_wall("--write ~", "mv .config moved");
    });
}

#[test]
fn a_protected_name_that_appears_is_reported_but_not_without_end() {
    let world = World::with("mkdir p");
    let flood = "cd p; mkdir .git; seq -f .env%g 100 | xargs touch; seq -f plain%g 3000 | xargs touch; : > .bashrc";
    let outcome = world.run("--write ~/p", flood);
    outcome.says(0, &["p/.git has appeared", "p/.env1 has appeared", "p/.bashrc has appeared"]);
    assert_eq!(outcome.stderr.matches("has appeared").count(), 5);
}

#[test]
fn a_narrower_grant_exposes_no_more_than_a_wider_one() {
    let world = World::with("");
    world.write(".local/share/keyrings/login", "made-up");
    for grant in ["~", "~/.local", "~/.local/share"] {
        world.assert_wall(&format!("--read {grant}"), "grep made-up .local/share/keyrings/login");
    }
}
