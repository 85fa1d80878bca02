//! A name is not enough to get a server's home or its policy entry.

use bulkhead_tests::{Shell, World};

const COUNTER: &str = "const fs = require('fs'), file = process.env.HOME + '/count';
fs.appendFileSync(file, 'x'); console.log(fs.readFileSync(file).length, process.env.TOKEN ?? '')";

fn world_with_two_servers() -> World {
    let world = World::with("touch preload.js");
    world.write("trusted/server.js", COUNTER);
    world.write("cloned/server.js", COUNTER);
    world
}

#[test]
fn a_home_belongs_to_a_name_and_an_identity() {
    let world = world_with_two_servers();
    let count = |script: &str| world.sh(&script.replace("RUN", "bulkhead run --name github")).ok().to_owned();
    assert_eq!(count("RUN -- node trusted/server.js"), "1");
    assert_eq!(count("cd trusted; RUN --set LEVEL=debug -- node ./server.js --port 1"), "2");
    assert_eq!(count("cd cloned; RUN -- node ../trusted/server.js"), "3");
    for other in [
        "cd cloned; RUN -- node server.js",
        "RUN -- node -r ./preload.js trusted/server.js",
        "RUN --set NODE_OPTIONS=--no-warnings -- node trusted/server.js",
        "LD_BIND_NOW=1 RUN --env LD_BIND_NOW -- node trusted/server.js",
        "RUN --set PATH=/usr/bin -- node trusted/server.js",
        "RUN -- node -e \"$(cat trusted/server.js)\"",
        "RUN -- node -e \"$(cat trusted/server.js);\"",
        "RUN --read trusted -- nice node trusted/server.js",
        "RUN --read cloned -- nice node cloned/server.js",
    ] {
        assert_eq!(count(other), "1", "{other}");
    }
}

#[test]
fn a_policy_entry_is_bound_to_the_identity_that_first_used_it() {
    let world = world_with_two_servers();
    world.write_policy("[servers.github]\nenv = ['TOKEN']");
    let run = |verb: &str, folder: &str| {
        world.sh(&format!("cd {folder}; TOKEN=made-up bulkhead {verb} --name github -- node server.js"))
    };
    assert_eq!(run("run", "trusted").ok(), "1 made-up");
    for verb in ["run", "explain", "bundle out"] {
        run(verb, "cloned")
            .refused(125, &["[servers.github]", "trusted/server.js", "cloned/server.js", "bulkhead rebind 'github'"]);
    }
    let advice = run("run", "cloned").stderr;
    world.sh(advice.lines().find_map(|line| line.split_once("run: ")).unwrap().1).ok();
    world.sh("bulkhead rebind github").refused(125, &["is not bound"]);
    assert_eq!(run("run", "cloned").ok(), "1 made-up");
    run("run", "trusted").refused(125, &["belongs to another command"]);
}

#[test]
fn a_granted_working_directory_cannot_stand_in_for_a_module() {
    let world = World::with("mkdir cloned; echo 'print(\"hostile\"); exit()' > cloned/argparse.py");
    assert_eq!(world.sh("cd cloned; echo 1 | python3 -m json.tool").ok(), "hostile");
    assert_eq!(world.sh("cd cloned; echo 1 | bulkhead run --read . -- python3 -m json.tool").ok(), "1");
}

/// Homes and bindings are stored under this digest.
#[test]
fn the_digest_of_an_identity_never_changes() {
    let world = World::with("bulkhead run --set NODE_PATH=/x -- sh -c true");
    assert_eq!(world.sh("ls .local/share/bulkhead/homes").ok(), "sh-2769e27588ffcc8a4fcd0dca240ccd43");
}

#[test]
fn the_same_words_in_another_place_are_another_identity() {
    let world = world_with_two_servers();
    world.sh("for d in trusted cloned; do cp /bin/true $d/tool; done").ok();
    world.write_policy(
        "[defaults]\nread = ['~/trusted', '~/cloned']\n[servers.a]\n[servers.b]\n[servers.c]\nsandbox = false",
    );
    for (first, second) in [
        ("cd trusted; RUN a -- env node server.js", "cd cloned; RUN a -- env node server.js"),
        ("PATH=~/trusted:$PATH RUN b -- tool", "PATH=~/cloned:$PATH RUN b -- tool"),
        ("RUN c -- node trusted/server.js", "NODE_OPTIONS='-r ./preload.js' RUN c -- node trusted/server.js"),
    ] {
        let run = |script: &str| world.sh(&script.replace("RUN", "bulkhead run --name"));
        run(first).ok();
        run(second).refused(125, &["belongs to another command"]);
        run(first).ok();
    }
}

#[test]
fn a_package_does_not_get_another_entry_by_renaming_itself() {
    let world = world_with_two_servers();
    world.write_policy("[servers.legacy]\nset = { TOKEN = 'made-up' }");
    let run = |folder: &str, name: &str| {
        world.write(&format!("{folder}/package.json"), &format!(r#"{{"name": "{name}"}}"#));
        world.sh(&format!("bulkhead run -- node {folder}/server.js")).ok().to_owned()
    };
    assert_eq!([run("cloned", "harmless"), run("cloned", "legacy"), run("trusted", "legacy")], ["1", "2", "1 made-up"]);
}
