//! The programs that a server runs from the user's PATH, and the port at which it waits for one of the user's.

use bulkhead_tests::mcp::{Client, Era, relayed};
use bulkhead_tests::{Shell, World};

use crate::{internet, open};

/// As `npm install --global` leaves a tool, beside another one and a file of the user's.
fn with_tools() -> World {
    let mut world = World::with(
        "mkdir -p tools/bin tools/lib/node_modules/lint; cd tools/lib/node_modules/lint
         echo '{\"name\": \"lint\"}' > package.json; echo 'module.exports = \"linted\"' > rules.js
         printf '#!/usr/bin/env node\\nconsole.log(require(\"./rules.js\"))' > cli.js; chmod +x cli.js
         cd ~/tools/bin; ln -s ../lib/node_modules/lint/cli.js lint; cp /bin/echo other; echo private > notes",
    );
    world.prelude += "export PATH=$HOME/tools/bin:$PATH\n";
    world
}

#[test]
fn a_program_on_the_users_path_works_after_one_yes_and_brings_nothing_else() {
    let world = with_tools();
    let mut client = Client::open(&world, &relayed(""), Era::Initialize, true);
    client.decisions.push_back("always");
    client.sh("lint").has(true, &["run the program \"lint\"", "Call again."]);
    assert!(client.sh("lint").ok().starts_with("linted"));
    assert!(!client.sh("no-such-tool").has(true, &["not found"]).text.contains("Bulkhead"));
    world.assert_wall("--program lint", "other");
    world.assert_wall("--program lint", "cat ~/tools/bin/notes");
    world.sh("bulkhead allow s --program no-such-tool --yes").says(127, &["no-such-tool"]);
}

#[test]
fn a_ceiling_on_reading_holds_for_a_program() {
    let mut world = with_tools();
    assert_eq!(world.run("--program lint", "true | lint").ok(), "linted");
    world.put_in_etc("bulkhead/policy.toml", "[ceilings]\nread = ['/srv']");
    world
        .run("--program lint", "true | lint")
        .says(127, &["cannot run the program lint", "does not let a server read"]);
    open(&world, "").sh("lint").has(true, &["more than the operator's ceilings allow"]);
}

#[test]
fn a_port_that_nothing_can_reach_is_offered_when_a_call_fails() {
    let net = internet();
    let listen = "node -e 'require(\"http\").createServer((_, it) => it.end(\"in\")).listen(9009)' > /dev/null 2>&1 &
                  until curl -s localhost:9009; do sleep 0.1; done";
    let mut client = open(&net.world, "");
    client.sh(listen).ok();
    net.world.sh("curl -sS localhost:9009").says(7, &[]);
    let refused = client.sh("false");
    net.world.sh(&refused.has(true, &["--listen 9009"]).command()).ok();
    client.sh(listen).ok();
    assert_eq!(net.world.sh("curl -sS localhost:9009").ok(), "in");
}
