//! What git inside a grant gets of the user's settings.

use bulkhead_tests::{Shell, World, advice};

use crate::git::repository;

const COMMIT: &str = "git add . && git commit -qm x && git show --format='%an <%ae>' --name-only";

#[test]
fn git_has_the_users_settings_and_no_credential() {
    let world = World::with("git init -q work/a; git init -q b");
    world.write(".config/git/ignore", "*.private");
    world.write("dotfiles/work", "[user]\nemail = pat@work.test\n[github]\ntoken = made-up");
    world.write(
        ".gitconfig",
        "[user]\r\nname = Pat\r\nemail = pat@example.test\r\n[includeIf \"gitdir:~/work/\"]\npath = dotfiles/work
         [url \"https://made-up@a.example/\"]\ninsteadOf = a:\n[http]\nextraHeader = Authorization: made-up
         [filter \"crypt\"]\nclean = encrypt made-up",
    );
    world.sh("git -C b remote add origin https://me:made-up@a.example/b").ok();
    for (repository, address) in [("work/a", "pat@work.test"), ("b", "pat@example.test")] {
        let commit = world.run("--write work --write b", &format!("cd {repository}; touch new x.private; {COMMIT}"));
        assert_eq!(commit.ok(), format!("Pat <{address}>\n\nnew"));
    }
    for flags in ["--write b", "--read b", "--write ~ --write b"] {
        world.assert_wall(
            flags,
            "git -C b config --list | grep made-up || grep -rs made-up /etc/gitconfig* ~/.gitconfig b/.git/config",
        );
    }
    let remote = "git -C b remote get-url origin";
    let without = world.run("--write b", remote);
    assert_eq!(without.ok(), "https://a.example/b");
    let whole = format!("--write b {}", advice::flags(&without.stderr, "without the credential"));
    assert_eq!(world.run(&whole, remote).ok(), "https://me:made-up@a.example/b");
    world
        .run("--write b", "cd b; echo '*.key filter=crypt' > .gitattributes; echo plain > a.key; git add .")
        .says(128, &["crypt"]);
    assert_eq!(world.run("", "git config user.name; true").ok(), "");
}

#[test]
fn a_setting_cannot_bring_any_file_in() {
    let world = repository("");
    world.sh("mkdir .ssh; echo made-up | tee .ssh/ignore > notes").ok();
    for (file, is_offered) in [(".ssh/ignore", false), ("notes", true)] {
        world.sh(&format!("git config --global core.excludesFile '~/{file}'")).ok();
        world.assert_wall("--write p", "grep made-up $(git config --path core.excludesFile)");
        assert_eq!(world.run("--write p", "true").stderr.contains("core.excludesfile names"), is_offered);
    }
}

#[test]
fn what_a_setting_names_and_the_server_cannot_see_is_said_and_each_fix_works() {
    let world = repository("");
    world.write("hooks/pre-commit", "#!/bin/sh\ngit rm -q --cached refused");
    world.write("local-patterns", "local");
    world
        .sh("chmod +x hooks/*; git config --global core.hooksPath ~/hooks; git config --global commit.gpgSign true
             git -C p config core.excludesFile ~/local-patterns; cd p; touch new local refused")
        .ok();
    let first = world.run("--write p", &format!("cd p; {COMMIT}"));
    first.says(128, &["gpg"]);
    let fixes = ["core.hookspath", "core.excludesfile", "signs its commits"].map(|it| advice::flags(&first.stderr, it));
    let second =
        world.run(&format!("--name second --write p {}", fixes.join(" ")), &format!("cd p; git reset -q; {COMMIT}"));
    assert_eq!((second.ok(), second.stderr.as_str()), ("Pat <pat@example.test>\n\nnew", ""));
}

#[test]
fn a_condition_through_a_link_and_a_merge_driver_hold() {
    let world = repository("");
    world.write(
        "work",
        "[user]\nemail = pat@work.test\n[merge \"ours\"]\ndriver = true\n[merge \"own\"]\ndriver = tool made-up",
    );
    world
        .sh("set -e; ln -s p link; git config --global 'includeIf.gitdir:~/link/.path' '~/work'; cd p
             seq 9 > file; git commit -qam base; git checkout -qb other; sed -i 1d file; git commit -qam other
             git checkout -q main; sed -i 9d file; git commit -qam main; echo 'file merge=ours' > .git/info/attributes")
        .ok();
    let merge = "cd link; git merge -q --no-edit other > /dev/null && git log -1 --format=%ae && cat file; git reset -q --hard ORIG_HEAD";
    assert_eq!(world.run("--write p", &merge.replace("link", "p")).ok(), world.sh(merge).ok());
    world.sh("echo 'file merge=own' > p/.git/info/attributes").ok();
    assert!(world.run("--write p", "git -C p merge --no-edit other; true").ok().contains("CONFLICT"));
}
