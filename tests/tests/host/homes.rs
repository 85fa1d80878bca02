//! The private home: what lands in it, what it keeps from a server, and how large it may grow.

use bulkhead_tests::{Outcome, Shell, World, advice, quote};
use serde_json::Value;

/// `start` has the grant that was advised. It names what the server had saved before, until that is put aside.
#[track_caller]
fn assert_old_files_are_named(world: &World, start: impl Fn() -> Outcome) {
    let put_aside = advice::command(&start().stderr, "no longer what it has saved").to_owned();
    world.sh(&format!("export TMPDIR=~; {put_aside}")).ok();
    assert_ne!(world.sh("find tmp.* -type f -size +0").ok(), "");
    assert_eq!(start().stderr, "");
}

#[test]
fn a_file_that_the_user_would_look_for_outside_is_reported_and_the_fix_keeps_it() {
    for (folder, name) in [
        ("project", "project/deep/new.txt"),
        ("project", "project/.hidden"),
        ("", "notes/new.txt"),
        ("", "a new folder/new.txt"),
        ("", "new.txt"),
    ] {
        let world = World::with("mkdir project notes");
        let path = world.home.join(name).display().to_string();
        let write = format!("mkdir -p \"$(dirname {0})\"; echo text > {0}", quote(&path));
        let run = |flags: &str| world.sh(&format!("cd ./{folder}; {}", World::launch(flags, &write)));
        let lost = run("");
        // On a slow machine, a folder may be reported too, before its file is there.
        let mut records = world.audited("private_write");
        records.retain(|it| !std::path::Path::new(it["real_path"].as_str().unwrap()).is_dir());
        let [record] = &records[..] else { panic!("{lost:#?}") };
        let real_path = record["real_path"].as_str().unwrap();
        lost.says(0, &[&format!("wrote {path}, but in its private home: the file is at {real_path}\n")]);
        assert_eq!(
            (&record["path"], std::fs::read_to_string(real_path).unwrap().as_str()),
            (&Value::from(&*path), "text\n")
        );
        assert_eq!(record["grant"], advice::flags(&lost.stderr, "wrote"));
        // A file that it has from before counts again.
        run("").says(0, &["wrote"]);

        world.sh(advice::preparation(&lost.stderr, "wrote")).ok();
        let granted = || run(advice::flags(&lost.stderr, "wrote"));
        // With its working folder in sight, a line for the shell is another command.
        if folder == "project" {
            world.sh(advice::command(&granted().stderr, "it gets a new home")).ok();
        }
        assert_old_files_are_named(&world, granted);
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "text\n");
    }
}

#[test]
fn a_write_is_reported_while_the_server_runs_and_its_own_state_is_not() {
    let world = World::with("mkdir -p project granted/deep; touch single");
    let mut server = world.server("--read granted/deep --read single");
    server.ask("mkdir -p .state .cache/a .config/new; echo own | tee .state/a .cache/a/b .config/new/c /tmp/d");
    server.ask("mkdir -p project/a/b; echo text > project/a/b/c");
    world.await_saying("project/a/b/c");
    server.ask("seq -f project/%g 1200 | xargs touch");
    world.await_saying("only the first 1000 are recorded");
    server.finish().ok();
    assert_eq!(world.audited("private_write").len(), 1000);
    assert!(world.audited("private_write").iter().all(|it| it["path"].as_str().unwrap().contains("/project")));
    assert_eq!(world.sh(advice::command(&world.said(), "more such files")).ok().lines().count(), 1000);
}

#[test]
fn a_write_is_reported_when_a_grant_has_lost_its_place_in_the_private_home() {
    let world = World::with("mkdir notes");
    let mut server = world.server("--write notes");
    world.sh("mv .local/share/bulkhead/homes/*/notes aside").ok();
    server.ask("mkdir -p notes; echo text > notes/new");
    world.await_saying("notes/new, but in its private home");
}

#[test]
fn a_new_tree_gets_one_grant_which_is_told_once() {
    let world = World::with("");
    let said = world.run("", "mkdir -p new/a/b new/c; echo text | tee new/a/b/one new/c/two").stderr;
    assert_eq!((said.matches("the file is at").count(), said.matches("--write").count()), (2, 1), "{said}");
    assert!(advice::flags(&said, "wrote").ends_with("/new"), "{said}");
}

#[test]
fn an_empty_folder_is_reported_with_the_grant_that_also_keeps_its_later_files() {
    let world = World::with("");
    let mut server = world.server("");
    server.ask("mkdir new");
    world.await_saying("/new, but in its private home: the folder is at");
    server.ask("echo text > new/one");
    server.finish().ok();
    let records = world.audited("private_write");
    let [folder, file] = &records[..] else { panic!("{records:#?}") };
    assert_eq!(folder["grant"], format!("--write {}/new", world.home.display()));
    assert_eq!(file["grant"], folder["grant"]);
}

#[test]
fn an_empty_file_in_place_of_the_users_is_reported_at_each_start() {
    let world = World::with("mkdir p; echo rows > p/data.db; echo text > p/granted");
    let open = |flags: &str| {
        let script = "test -e data.db || touch data.db; echo text > data.db-journal; cat data.db";
        world.sh(&format!("cd p; {}", World::launch(&format!("--read granted {flags}"), script)))
    };
    let (first, second) = (open(""), open(""));
    first.says(0, &["p/data.db, but in its private home", "your own file of that name is unchanged"]);
    second.says(0, &["p/data.db, but a file of its own"]);
    for outcome in [first, second] {
        assert!(!outcome.stderr.contains("granted") && !outcome.stderr.contains("anew"), "{outcome:#?}");
        assert_eq!((outcome.ok(), open(advice::flags(&outcome.stderr, "data.db")).ok()), ("", "rows"));
    }
}

#[test]
fn a_database_that_the_server_has_made_in_its_home_is_taken_along_by_the_fix() {
    let world = World::with("");
    let said = world.run("", "echo rows > new.db").stderr;
    world.sh(advice::command(&said, "wrote")).ok();
    let fixed = world.run(advice::flags(&said, "wrote"), "cat new-data/new.db");
    assert_eq!(fixed.ok(), "rows");
}

#[test]
fn a_write_to_a_working_folder_in_tmp_is_reported() {
    let mut world = World::with("");
    world.prelude = "mount -t tmpfs t /tmp".into();
    let run = |flags: &str| {
        world.sh(&format!("mkdir /tmp/p; cd /tmp/p; bulkhead run {flags} -- sh -c 'echo text > new'; ls"))
    };
    let lost = run("");
    lost.says(0, &["wrote /tmp/p/new, but in its private /tmp"]);
    assert_eq!((lost.ok(), run(advice::flags(&lost.stderr, "wrote")).ok()), ("", "new"));
}

#[test]
fn a_path_that_the_entry_names_and_the_server_cannot_see_is_reported_and_the_fix_works() {
    let world = World::with("mkdir .data; echo old > .data/old.txt");
    world.write("add.sh", "path=${DATA:-${1##*[=:]}}; echo new >> $path");
    for (flags, argument, name) in [
        ("", "~/.data/old.txt", ".data/old.txt"),
        ("", "--db=$HOME/.data/new.db", ".data/new.db"),
        ("", "sqlite:///$HOME/.more/new.db", ".more/new.db"),
        ("--set DATA=$HOME/.data/set.db", "", ".data/set.db"),
    ] {
        let run = |more: &str| world.sh(&format!("bulkhead run {flags} {more} -- sh add.sh {argument} /api/v1 word"));
        let said = run("").stderr;
        let record = world.audited("unseen_path").pop().unwrap();
        assert_eq!(said.matches("its entry names").count(), 1, "{said}");
        assert!(
            record["path"].as_str().unwrap().ends_with(name) && said.contains(record["real_path"].as_str().unwrap())
        );
        world.sh(&advice::allow(&said, "to let it write")).ok();
        run("").ok();
        world.sh("rm .config/bulkhead/approvals.toml").ok();
        assert!(world.sh(&format!("cat {name}")).ok().ends_with("new"));
    }
    let cat = |flags: &str| world.sh(&format!("bulkhead run {flags} -- cat ~/.data/old.txt"));
    assert_eq!(cat(advice::flags(&cat("").stderr, "to let it read")).ok(), "old\nnew");
}

#[test]
fn a_new_name_without_a_suffix_is_made_as_a_folder() {
    let world = World::with("");
    let run = |flags: &str| {
        world.run(&format!("--set DATA_DIR=$HOME/tasks {flags}"), "mkdir -p $DATA_DIR; echo one > $DATA_DIR/all")
    };
    let said = run("").stderr;
    world.sh(&advice::allow(&said, "to let it write")).ok();
    assert_old_files_are_named(&world, || run(""));
    assert_eq!(world.sh("cat tasks/all").ok(), "one");
}

#[test]
fn a_database_in_home_is_never_granted_without_a_folder() {
    const ADD: &str = "import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript('pragma journal_mode=wal; create table if not exists t(a); insert into t values (1)')
print(db.execute('select count(*) from t').fetchone()[0])";
    for (flags, phrase) in [("", "to let it write"), ("--write notes.db", "is granted without its folder")] {
        let world = World::with("");
        world.write("add.py", ADD);
        let rows = |database: &str| world.sh(&format!("python3 add.py {database}")).ok().parse::<u32>().unwrap();
        rows("notes.db");
        let said = world.sh(&format!("bulkhead run {flags} -- python3 add.py ~/notes.db")).stderr;
        assert!(!said.contains("notes.db-") && !said.contains("touch"), "{said}");
        let before = rows("notes.db");

        world.sh(advice::command(&said, phrase)).ok();
        let moved = said.split_once("has the old one: ").unwrap().1.lines().next().unwrap();
        let fixed = world.sh(&format!(
            "bulkhead run {} {} -- python3 add.py {moved}",
            flags.replace("notes.db", moved),
            advice::flags(&said, phrase)
        ));
        assert_eq!((fixed.stderr.as_str(), rows(moved)), ("", before + 2));
    }
}

#[test]
fn data_from_before_the_sandbox_is_named_and_the_fix_brings_it_back() {
    let world =
        World::with("mkdir -p .config/notes-mcp .unguessable; echo old | tee .config/notes-mcp/all > .unguessable/all");
    world.write("mcp.json", r#"{"mcpServers": {"notes-mcp": {"command": "cat"}}}"#);
    let wrapped = world.sh("bulkhead wrap mcp.json");
    let first = world.run("--name notes-mcp", "true");
    for said in [wrapped.ok(), &first.stderr] {
        assert_eq!(world.run(advice::flags(said, "does not see your"), "cat .config/notes-mcp/all").ok(), "old");
    }
    let add = "mkdir -p .unguessable; echo new >> .unguessable/all; cat .unguessable/all";
    let anew = world.run("--name other", add);
    assert_eq!(world.run(advice::flags(&anew.stderr, "has begun anew"), add).ok(), "old\nnew");

    let changed = world.run("--name other", "cat .unguessable/all");
    changed.says(1, &["it gets a new home"]);
    world.sh(advice::command(&changed.stderr, "it gets a new home")).ok();
    assert_eq!(world.run("--name other", "cat .unguessable/all").ok(), "new");
}

#[test]
fn homes_are_listed_with_their_sizes_and_removed_on_request() {
    World::each_user(|world| {
        assert_eq!(world.sh("bulkhead homes").ok(), "No server has a home yet.");
        world.sh("mkdir outside; echo kept > outside/file").ok();
        world
            .run(
                "--name a",
                "mkdir .d; head -c 3M /dev/zero > .d/f; ln .d/f .d/twin; ln -s ~/outside .link; chmod 500 .d",
            )
            .ok();
        ["true", "false; true"].iter().for_each(|script| assert_eq!(world.run("--name b", script).status, 0));
        let listed: Value = serde_json::from_str(world.sh("bulkhead homes --json").ok()).unwrap();
        assert_eq!(listed["homes"].as_array().unwrap().len(), 3);
        assert_eq!(listed["homes"][0]["bytes"].as_u64().unwrap() >> 20, 3);
        assert!(world.sh("bulkhead homes a").ok().contains("3.0M"));

        let ambiguous = world.sh("bulkhead homes --remove b");
        ambiguous.refused(125, &["b has 2 homes"]);
        world.sh(ambiguous.stderr.lines().last().unwrap()).ok();
        let _running = world.server("--name c");
        let in_use = world.sh("bulkhead homes --remove c");
        world.sh(advice::command(&in_use.stderr, "is running")).ok();
        world.sh("bulkhead homes --remove c && bulkhead homes --remove a").ok();
        world.sh("bulkhead homes a").refused(125, &["there is no home called a"]);
        assert_eq!(world.sh("cat outside/file").ok(), "kept");
    });
}

#[test]
fn a_home_that_outgrows_its_limit_ends_its_server_and_loses_nothing() {
    // A closed folder is measured by the disk's free space, to which other tests add, so its file is much larger.
    for grow in ["mkdir -p .a/b; head -c 9M /dev/zero > .a/b/f", "mkdir .a; cd .a; fallocate -l 200M f; chmod 0 ."] {
        let world = World::with("");
        let mut server = world.server("--disk 4M");
        assert_eq!(server.ask("head -c 2M /dev/zero > .small; echo kept > .kept; sleep 0.3; echo alive"), "alive");
        server.send(grow);
        assert_eq!(server.await_end().status, 137);
        let said = world.said();
        assert!(said.contains("ended, because its home has") && said.contains("its disk limit is 4M"), "{said}");
        assert_eq!(world.audited("out_of_disk").len(), 1);
        assert_eq!(
            world.server(&format!("--disk 4M {}", advice::flags(&said, "to raise it"))).ask("cat .kept"),
            "kept"
        );
        world
            .sh("chmod -R u+rwX .local/share/bulkhead/homes; bulkhead run --disk 4M -- sh")
            .refused(125, &["not started"]);
        world.sh(advice::command(&said, "to delete that home")).ok();
        assert_eq!(world.server("--disk 4M").ask("ls -A"), "");
    }
}

#[test]
fn a_server_that_fills_the_disk_is_ended_and_the_others_start() {
    for (disk, fill) in
        [("size=32m", "cat /dev/zero > .f"), ("size=32m,nr_inodes=1000", "seq -f .%g 2000 | xargs touch")]
    {
        let mut world = World::with("mkdir .local");
        world.prelude = format!("mount -t tmpfs -o {disk},uid=1000 t .local");
        let filler = format!("bulkhead run --name filler -- sh -c '{fill} 2> /dev/null; exec sleep 100'; echo $?");
        let outcome = world
            .sh(&format!("{filler}; bulkhead run --name other -- echo started; {filler}; bulkhead run -- echo again"));
        assert_eq!(outcome.ok(), "137\nstarted\n125\nagain");
        outcome.says(0, &["ended, because", "has nearly filled the disk", "bulkhead homes --remove filler-"]);
    }
}
