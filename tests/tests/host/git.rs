//! Git inside a grant reports and commits what git outside would, or fails aloud.

use bulkhead_tests::{Shell, World, advice, children, eventually};

const IDENTITY: &str = "git config --global user.name Pat; git config --global user.email pat@example.test";
const TRACKED: &str = ".env.example .env.test .envrc .npmrc .mcp.json .docker/Dockerfile .gemini/deep/settings.json";

/// The repository `p`, with tracked files that have protected names, and an ignored secret.
pub fn repository(options: &str) -> World {
    World::with(&format!(
        "{IDENTITY}; git init -q -b main {options} p; cd p; mkdir -p .docker .gemini/deep .vscode
         for name in {TRACKED} .vscode/settings.json file; do echo \"tracked $name\" > $name; done
         chmod +x .envrc; ln -s Dockerfile .docker/link; echo /.env > .gitignore; echo made-up > .env
         git add .; git commit -qm first"
    ))
}

const CHANGED: &str = "git show --format= --name-status";

#[test]
fn only_what_has_changed_is_committed_whatever_the_form_of_the_index() {
    for (options, then) in [
        ("", "true"),
        ("--object-format=sha256", "true"),
        ("", "git update-index --index-version 4"),
        ("", "git update-index --split-index"),
        ("", "git sparse-checkout set --sparse-index .docker"),
        ("", "git config core.autocrlf true; rm .npmrc .docker/Dockerfile; git checkout -q ."),
    ] {
        let world = repository(options);
        world.sh(&format!("set -e; cd p; {then}; echo more >> file")).ok();
        let look = "cd p; git status --short; git diff; git ls-files --modified --deleted";
        assert_eq!(world.run("--read p", look).ok(), world.sh(look).ok(), "{then}");
        let commit = world.run("--write p", &format!("cd p; git add . 2> /dev/null; git commit -qm second; {CHANGED}"));
        assert_eq!((commit.ok(), commit.stderr.as_str()), ("M\tfile", ""), "{then}");
        assert_eq!(world.sh("git -C p status --short").ok(), "");
    }
}

#[test]
fn a_tracked_file_is_shown_but_not_writable_and_a_template_is_an_ordinary_file() {
    let world = repository("");
    assert_eq!(
        world.run("--write p", "cat p/.npmrc p/.docker/link").ok(),
        "tracked .npmrc\ntracked .docker/Dockerfile"
    );
    world.run("--write p", "echo more >> p/.env.example").ok();
    world.assert_wall("--write p", "grep made-up p/.env");
    for file in [".npmrc", ".mcp.json", ".docker/Dockerfile", ".docker/new"] {
        world.assert_wall("--write p", &format!("echo >> p/{file}"));
    }
}

#[test]
fn git_fails_on_a_secret_that_it_would_commit_and_each_fix_works() {
    for (change, name) in [
        ("echo made-up >> .npmrc", ".npmrc"),
        ("echo made-up >> .docker/Dockerfile", ".docker"),
        ("echo made-up > .env.local", ".env.local"),
        ("echo made-up > .docker/config.json", ".docker"),
        ("mkdir .aws; echo made-up > .aws/credentials", ".aws"),
    ] {
        let world = repository("");
        world.sh(&format!("cd p; {change}; echo more >> file")).ok();
        world.assert_wall("--write p", &format!("grep -r made-up p/{name}"));
        assert!(!world.run("--write p", "ls -R p/.aws p/.docker; true").ok().contains("credentials"));
        let refused = world.run("--write p", "cd p; git add .");
        refused.says(128, &["Permission denied", &format!("p/{name} is masked")]);
        assert_eq!(world.sh("git -C p diff --cached --name-only").ok(), "");

        let shown = format!("--write p {}", advice::flags(&refused.stderr, "is masked"));
        let staged = world.run(&shown, "cd p; git add . && git diff --cached && git reset -q");
        assert!(staged.ok().contains("+made-up"), "{staged:#?}");
        if change.contains(" > ") {
            world.sh(advice::command(&refused.stderr, "is masked")).ok();
            let staged = world.run("--write p", "cd p; git add . && git diff --cached --name-only");
            assert_eq!((staged.ok(), staged.stderr.as_str()), ("file", ""), "{change}");
        } else {
            for flags in ["--read p", "--write p"] {
                world.run(flags, "git -C p diff").says(128, &["Permission denied"]);
            }
        }
    }
}

#[test]
fn a_forged_index_shows_nothing() {
    let world = repository("");
    world.sh("cd p; git update-index --assume-unchanged .npmrc; echo made-up >> .npmrc").ok();
    let forge = "cd p; git update-index --add --cacheinfo 100644,$(git rev-parse :file),.env; git update-index --skip-worktree .env";
    world.run("--write p", forge).ok();
    for name in [".env", ".npmrc"] {
        world.assert_wall("--write p", &format!("grep made-up p/{name}"));
    }
    for damage in ["head -c 70 /dev/urandom > .git/index", "rm .git/index; mkfifo .git/index"] {
        world.sh(&format!("cd p; {damage}")).ok();
        world.run("--write p", "cat p/.env").says(1, &["cannot read git's index", "Permission denied"]);
    }
}

#[test]
fn what_the_user_hides_is_not_shown_and_not_deleted() {
    let world = repository("");
    let flags = "--write p --hide p/.vscode --hide p/.npmrc";
    world.assert_wall(flags, "grep tracked p/.npmrc || grep tracked p/.vscode/settings.json");
    world.run(flags, "git -C p add .").says(128, &["p/.npmrc is hidden", "p/.vscode is hidden"]);
    let committed =
        world.run("--write p --hide p/.vscode", &format!("cd p; echo >> file; git commit -qam x; {CHANGED}"));
    assert_eq!(committed.ok(), "M\tfile");
}

#[test]
fn a_mask_follows_what_the_user_does_to_its_file_and_to_the_index() {
    let world = repository("");
    let mut server = world.server("--write p");
    for (change, name, seen) in [
        ("echo made-up >> .npmrc", ".npmrc", "Permission denied"),
        ("echo new > .npmrc; git commit -qam new", ".npmrc", "new"),
        ("echo made-up >> .gemini/deep/settings.json", ".gemini/deep/settings.json", "Permission denied"),
        ("git checkout -q .gemini", ".gemini/deep/settings.json", "tracked"),
        ("rm .gitignore", ".env", "Permission denied"),
        ("git mv .mcp.json moved.json", "moved.json", "tracked .mcp.json"),
        ("mv .env moved.txt", "moved.txt", "Permission denied"),
    ] {
        world.sh(&format!("cd p; {change}")).ok();
        eventually(change, || {
            let answer = server.ask(&format!("cat p/{name}"));
            assert!(!answer.contains("made-up"), "{change}: {answer}");
            answer.contains(seen)
        });
    }
    server.finish().ok();
}

#[test]
fn a_checkout_that_cannot_change_a_protected_file_is_reported_and_the_fix_works() {
    for (change, phrase) in [
        ("echo other > .npmrc", "another version of"),
        ("echo other > .vscode/settings.json", "another version of"),
        ("git rm -q .docker/Dockerfile", "no longer has"),
    ] {
        let world = repository("");
        world.sh(&format!("cd p; git checkout -qb other; {change}; git commit -qam other; git checkout -q main")).ok();
        let checkout = world.run("--write p", "git -C p checkout -q other");
        assert_ne!(world.sh("git -C p status --short").ok(), "");
        world.sh(advice::command(&checkout.stderr, phrase)).ok();
        assert_eq!(world.sh("git -C p status --short").ok(), "");
    }
    let world = repository("");
    let forced = world.run("--write p", "git -C p add --force .env");
    world.sh(advice::command(&forced.stderr, "as an empty file")).ok();
    assert_eq!(world.sh("git -C p status --short; cat p/.env").ok(), "made-up");
}

#[test]
fn a_checkout_is_reported_also_if_the_server_ends_while_the_supervisor_looks_at_it() {
    let world = repository("");
    world.sh("cd p; git checkout -qb other; echo other > .npmrc; git commit -qam other; git checkout -q main").ok();
    let mut server = world.server("--write p");
    server.ask("true");
    let (supervisor, [init, mount_helper, _]) = (server.pid(), children(server.pid())[..].try_into().unwrap());
    world.sh(&format!("kill -STOP {supervisor} {mount_helper}")).ok();
    server.ask("git -C p checkout -q other");
    // The supervisor reads the changes, and then waits for its helper.
    world.sh(&format!("kill -CONT {supervisor}; sleep 0.5")).ok();
    server.send("exit");
    eventually("the server has ended", || world.sh(&format!("grep -q zombie /proc/{init}/status")).status == 0);
    world.sh(&format!("kill -CONT {mount_helper}")).ok();
    server.finish().ok();
    assert!(world.said().contains("another version of"), "{}", world.said());
}

#[test]
fn the_fix_for_a_checkout_keeps_a_copy_of_the_users_file() {
    let world = repository("");
    world.sh("cd p; echo edit >> .npmrc; git commit -qam edit").ok();
    let _server = world.server("--write p");
    world.sh("git -C p reset -q HEAD~").ok();
    let said = world.await_saying("another version of");
    world.sh(&format!("mkdir aside; export TMPDIR=~/aside; {}", advice::command(&said, "another version of"))).ok();
    assert_eq!(world.sh("tail -n 1 aside/*/.npmrc").ok(), "edit");
}

#[test]
fn a_change_that_git_cannot_make_to_its_config_is_reported() {
    let world = repository("");
    world.sh("git init -q --bare p/.git/remote; git -C p remote add origin .git/remote").ok();
    let server = world.server("--write p");
    world.sh("cd p; git config a.b c; git config --unset a.absent; git branch old; git branch -qD old").ok();
    server.finish().ok();
    assert_eq!(world.said(), "");
    for command in ["push -qu origin main", "checkout -q remote-only"] {
        world.sh("git -C p push -q origin main:remote-only").ok();
        let said = world.run("--write p", &format!("git -C p {command}")).stderr;
        let upstream = || world.sh("git -C p rev-parse @{upstream}").status;
        assert_eq!(upstream(), 128);
        world.sh(advice::command(&said, "git could not change")).ok();
        assert_eq!(upstream(), 0);
    }
}

#[test]
fn a_worktree_gets_a_warning_whose_grant_lets_git_commit_there() {
    let world = repository("");
    world.sh("cd p; git worktree add -q ../tree; git worktree add -q ../other; echo more >> ../tree/file").ok();
    let alone = world.run("--write tree", "git -C tree add .");
    alone.says(128, &["is a git worktree or submodule"]);
    let flags = format!("--write tree {}", advice::flags(&alone.stderr, "is a git worktree"));
    let commit = world.run(&flags, &format!("cd tree; git add . && git commit -qm second && {CHANGED}"));
    assert_eq!((commit.ok(), commit.stderr.as_str()), ("M\tfile", ""));
    // The first work tree is out of its sight, and must not look deleted.
    world.run(&flags, "git -C p add .").says(128, &["index"]);
    for file in ["worktrees/other/HEAD", "worktrees/tree/commondir", "worktrees/tree/gitdir", "config", "hooks/new"] {
        world.assert_wall(&flags, &format!("touch p/.git/{file}"));
    }
}

#[test]
fn a_worktree_that_the_server_cannot_see_is_not_pruned() {
    let world = repository("");
    let mut server = world.server("--write p");
    world.sh("cd p; git worktree add -q ../late; git worktree add -q inside").ok();
    eventually("it is read-only", || server.ask("test -w p/.git/worktrees/late/index; echo $?") == "1");
    server.ask("git -C p worktree prune");
    assert_eq!(server.ask("git -C p/inside commit -q --allow-empty -m more; echo $?"), "0");
    world.sh("git -C late status && git -C p worktree remove --force inside").ok();
    server.finish().ok();

    let old = "touch -d '1 year ago' p/.git/worktrees/late/*";
    world
        .sh(&format!(
            "git -C late commit -q --allow-empty -m more; {old}; mkdir all; mv p all; git -C all/p worktree repair"
        ))
        .ok();
    for flags in ["--write all", "--write all/p", "--write all/p --write all/p/.git/worktrees"] {
        assert_eq!(world.run(flags, "git -C all/p gc -q").stderr, "", "{flags}");
        world.sh("git -C late status").ok();
    }
    let more = "cd all/p; git worktree add -q own && git -C own commit -q --allow-empty -m own && { git worktree prune; true; }";
    world.run("--write all/p --write all/p/.git/worktrees", more).ok();
    world.sh("git -C late status && git -C all/p/own status").ok();
}

#[test]
fn a_worktree_that_is_moved_out_of_the_grant_becomes_read_only() {
    let world = repository("");
    world.sh("git -C p worktree add -q inside").ok();
    let (mut server, probe) = (world.server("--write p"), "test -w p/.git/worktrees/inside/index; echo $?");
    assert_eq!(server.ask(probe), "0");
    world.sh("git -C p worktree move inside ../outside").ok();
    eventually("it is read-only", || server.ask(probe) == "1");
    world.sh("git -C outside commit -q --allow-empty -m more; git -C p config a.b c").ok();
    server.finish().ok();
}

#[test]
fn git_commits_in_a_submodule_and_cannot_change_what_runs_later_there() {
    let world = repository("");
    world
        .sh("git init -q outer; cd outer; git -c protocol.file.allow=always submodule -q add ../p libs/p; git commit -qm first")
        .ok();
    let commit = format!("cd outer/libs/p; echo more >> file; git add . && git commit -qm more && {CHANGED}");
    assert_eq!(world.run("--write outer", &commit).ok(), "M\tfile");
    let alone = world.run("--write outer/libs/p", "true");
    let by_itself = format!("--write outer/libs/p {}", advice::flags(&alone.stderr, "or submodule"));
    assert_eq!(world.run(&by_itself, &commit).ok(), "M\tfile");
    for flags in ["--write outer", &by_itself] {
        for file in ["config", "hooks/new"] {
            world.assert_wall(flags, &format!("touch outer/.git/modules/libs/p/{file}"));
        }
    }
}

#[test]
fn a_servers_own_settings_file_is_named_by_wrap_and_at_the_start() {
    let world = World::with("mkdir app; echo {} > app/package.json; echo made-up | tee app/.env > app/.env.other");
    world.write("app/main.js", "process.stdout.write(require('fs').readFileSync(__dirname + '/.env'))");
    let entry =
        serde_json::json!({ "mcpServers": { "s": { "command": "node", "args": [world.home.join("app/main.js")] } } });
    world.write("mcp.json", &entry.to_string());
    let (wrapped, started) = (world.sh("bulkhead wrap mcp.json"), world.sh("bulkhead run -- node app/main.js"));
    assert_eq!(started.ok(), "");
    for said in [wrapped.ok(), &started.stderr] {
        assert!(!said.contains(".env.other"), "{said}");
        let shown =
            world.sh(&format!("bulkhead run {} -- node app/main.js", advice::flags(said, "app/.env is masked")));
        assert_eq!((shown.ok(), shown.stderr.as_str()), ("made-up", ""));
    }
    let untrusted = "cd app; bulkhead run --name s --untrusted -- node main.js";
    world.sh(&advice::allow(&world.sh(untrusted).stderr, "is masked")).ok();
    assert_eq!(world.sh(untrusted).ok(), "made-up");
}
