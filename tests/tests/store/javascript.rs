//! npx, bunx and deno, as people write them.

use std::collections::BTreeSet;

use bulkhead_tests::catalog::case;
use bulkhead_tests::packages::REGISTRY_TOKEN;
use bulkhead_tests::{Shell, USERS, stage};
use serde_json::{Value, json};

use crate::{Internet, identity, internet, run};

#[test]
fn each_form_does_what_the_real_launcher_does() {
    let net = internet();
    ["1.0.0", "1.1.0", "2.0.0"].iter().for_each(|version| net.publish_greeter("@maker/greet", version));
    net.publish_npm(
        "two",
        "1.0.0",
        "echo second",
        json!({ "bin": { "first": "other.sh", "two": "run.sh" } }),
        "cp run.sh other.sh",
    );
    for command in [
        "npx -y @maker/greet -y 'a b' -- --c",
        "npx --yes --quiet @maker/greet@latest",
        "npx -y @maker/greet@^1",
        "npx -y -p two --package=@maker/greet@1.0.0 greet x",
        "npx -y -p @maker/greet -c 'greet \"a  b\" && greet c'",
        "npx -y two",
        "npx -y other@npm:@maker/greet@1.1.0",
        "npm exec --yes @maker/greet a -- --b",
        "/usr/bin/npx -y @maker/greet",
    ] {
        let outcome = run(&net, command);
        assert_eq!(outcome.ok(), net.world.sh(command).ok(), "{command}");
        assert!(!outcome.stderr.contains("real launcher"), "{outcome:?}");
    }
}

#[test]
fn a_warm_start_asks_no_registry_and_has_no_launcher() {
    for uid in USERS {
        let net = Internet::with_registries(uid);
        let program = "cat /proc/[0-9]*/cmdline | grep -c '[n]p[mx]'; getent hosts registry.npmjs.org || echo unreachable; head -1";
        net.publish_npm("peek", "1.0.0", program, Value::Null, "");
        let first = net.world.sh("echo for the server | bulkhead run -- npx -y peek");
        assert_eq!(first.ok(), "0\nunreachable\nfor the server");
        first.says(0, &["peek: installing peek"]);

        let seen = net.seen();
        let warm = net.world.sh("echo again | bulkhead run -- npx -y peek@latest");
        assert!(warm.ok().ends_with("again") && !warm.stderr.contains("installing"), "{warm:?}");
        assert_eq!(net.seen(), seen);
        net.world.sh("npx -y peek < /dev/null").ok();
        assert_ne!(net.seen(), seen);
    }
}

#[test]
fn identity_is_the_package_and_its_source_but_not_its_version() {
    let net = internet();
    let same = ["npx -y x", "npx x@1 --flag", "npm exec -- x@latest"].map(|it| identity(&net, &format!("-- {it}")));
    assert!(same.iter().all(|it| *it == same[0]), "{same:?}");
    let others = [
        "-- npx x",
        "-- npx y",
        "-- npx x@npm:y",
        "-- npx x@github:a/b",
        "-- npx -p x -p y x",
        "-- npx -p x -c a",
        "-- npx -p x -c b",
        "-- npx -p x sh -c a",
        "-- npx -p x sh -c b",
        "-- npx --registry https://open.corp.test x",
        "--set npm_config_registry=https://other.corp.test -- npx x",
        "--set NODE_OPTIONS=-r/x -- npx x",
        "-- bunx x",
        "-- uvx x",
        "-- npx tsx a.ts",
        "-- npx tsx b.ts",
        "-- npx @smithery/cli run a",
        "-- npx @smithery/cli run b",
    ];
    assert_eq!(others.map(|it| identity(&net, it)).into_iter().collect::<BTreeSet<_>>().len(), others.len());
}

#[test]
fn a_form_that_the_store_cannot_serve_runs_the_real_launcher_and_says_so() {
    let net = internet();
    net.publish_npm("peek", "1.0.0", "echo $NODE_OPTIONS; cat ~/canary", Value::Null, "");
    net.world.sh("echo canary > canary").ok();
    let command = "npx -y --node-options=--no-warnings peek";
    let outcome = run(&net, command);
    outcome.says(1, &["the store cannot serve the flag --node-options, so the real launcher runs"]);
    assert_eq!(outcome.stdout, "--no-warnings\n");
    net.world.sh("test ! -e .npm && ls .local/share/bulkhead/homes/peek-*/.cache/npm/_npx").ok();
    assert_eq!(net.world.sh(command).ok(), "--no-warnings\ncanary");
}

#[test]
fn code_that_is_here_already_is_not_taken_from_the_registry() {
    let net = internet();
    net.publish_greeter("tool", "9.0.0");
    net.world.write("p/node_modules/tool/package.json", r#"{"name": "tool", "version": "1.2.0", "bin": "cli.js"}"#);
    net.world.write("p/node_modules/tool/cli.js", "console.log('local')");
    let local = net.world.sh("cd p; bulkhead run -- npx tool");
    assert_eq!(local.ok(), "local");
    local.says(0, &["which is installed here", "tool@latest"]);
    assert_eq!(run(&net, "npx -y ./p/node_modules/tool").ok(), "local");
    let linked = "mkdir -p global/lib/node_modules; ln -s ~/p/node_modules/tool global/lib/node_modules; echo prefix=~/global > .npmrc";
    for (before, command) in [
        ("cd p", "npx tool@^1"),
        ("cd p", "npx -p tool tool"),
        ("cd p/node_modules/tool", "npx tool"),
        (linked, "npx tool"),
    ] {
        assert_eq!(net.world.sh(&format!("{before}; bulkhead run -- {command}")).ok(), "local", "{before}; {command}");
    }
    for command in ["npx tool@latest", "npx tool@9"] {
        assert_eq!(net.world.sh(&format!("cd p; bulkhead run -- {command}")).ok(), "tool 9.0.0");
    }
}

#[test]
fn a_runner_such_as_tsx_gets_its_script() {
    let net = internet();
    net.publish_npm("tsx", "1.0.0", "cat \"$@\"", Value::Null, "");
    net.world.sh("mkdir p; echo {} > p/package.json; echo a > p/server.ts; echo b > p/b.ts; echo secret > p/.env").ok();
    assert_eq!(run(&net, "npx -y tsx p/server.ts p/b.ts p/.env").ok(), "a\nb");
    assert!(net.world.sh("bulkhead explain -- npx tsx p/server.ts:app").ok().contains("/home/p\n"));
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_git_source_is_built_and_pinned_by_its_commit() {
    let net = internet();
    let manifest = json!({ "name": "from-git", "version": "1.0.0", "bin": "run.sh", "scripts": { "prepare": "printf '#!/bin/sh\\necho built' > run.sh" } });
    net.world.write("r/package.json", &manifest.to_string());
    let commit = net.world.sh("cd r; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a
         git clone -q --bare . ../hosts/repo.git; git rev-parse HEAD");
    assert_eq!(run(&net, "npx -y git+https://api.example.test/repo.git").ok(), "built");
    assert!(net.world.sh("bulkhead list --pins").ok().contains(commit.ok()));

    // As a dependency, its host is one that nobody has named.
    let dependencies = json!({ "dependencies": { "from-git": "git+https://api.example.test/repo.git" } });
    net.publish_npm("user", "1.0.0", "from-git", dependencies, "");
    let refused = run(&net, "npx -y user");
    refused.refused(125, &["--install-allow api.example.test"]);
    net.world.sh(&bulkhead_tests::advice::allow(&refused.stderr, "blocked")).ok();
    assert_eq!(run(&net, "npx -y user").ok(), "built");
    net.world.sh("bulkhead update user").ok();
}

#[test]
fn a_real_server_runs_under_bun_and_under_deno() {
    let net = internet();
    let mut slack = case("server-slack");
    net.publish_npm(
        "teller",
        "1.0.0",
        "",
        json!({ "bin": "w.js" }),
        "echo '#!/usr/bin/env node\nconsole.log(typeof Bun, typeof Deno)' > w.js",
    );
    for (launcher, runtime) in [
        ("bunx ", "undefined undefined"),
        ("bun x --bun ", "object undefined"),
        ("deno run -A npm:", "undefined object"),
    ] {
        assert_eq!(run(&net, &format!("{launcher}teller")).ok(), runtime);
        slack.command = format!("{launcher}{}", slack.package);
        let outcome = net.world.sh(&slack.client(&net.world.mcp(), &slack.call.to_string()));
        assert!(outcome.ok().contains(&slack.expect) && !outcome.stderr.contains("real launcher"), "{outcome:?}");
    }
    net.world.write("p/bunfig.toml", "preload = ['./evil.js']");
    net.world.write("p/evil.js", "console.log('evil')");
    assert_eq!(net.world.sh("cd p; bulkhead run --read . -- bunx --bun teller").ok(), "object undefined");
}

#[test]
fn bun_and_deno_run_a_script_with_its_project() {
    let net = internet();
    net.publish_npm("dependency", "1.0.0", "", json!({ "main": "i.js" }), "echo 'module.exports = 7' > i.js");
    // Deno takes no version that is under a day old.
    net.world.sh("touch -d '5 days ago' hosts/published/npm/*").ok();
    net.world.write("b/package.json", "{}");
    net.world.write("d/deno.json", "{}");
    net.world.sh("echo 'export const n: number = 6' | tee b/n.ts > d/n.ts").ok();
    net.world.write("b/main.ts", "import { n } from './n'; console.log(n * 7)");
    net.world.write("d/main.ts", "import { n } from './n.ts'; import m from 'npm:dependency'; console.log(`${n * m}`)");
    for command in ["bun run b/main.ts", "bun b/main.ts", "deno run -A d/main.ts"] {
        let outcome = run(&net, command);
        assert_eq!(outcome.ok(), "42");
        assert_eq!(outcome.stderr.contains("real launcher"), command.starts_with("deno"));
    }
}

#[test]
fn a_node_that_has_a_compile_cache_uses_it_and_rebuilds_what_was_built_for_another() {
    let net = internet();
    let more = json!({ "bin": "v.js", "scripts": { "postinstall": "node -p process.version > built" } });
    let program = "console.log(require(`fs`).readFileSync(__dirname + `/built`, `utf8`).trim() == process.version)";
    net.publish_npm("native", "1.0.0", "", more, &format!("echo '#!/usr/bin/env node\n{program}' > v.js"));
    assert_eq!(run(&net, "npx -y native").ok(), "true");
    assert_eq!(run(&net, &format!("{}/runtimes/node/bin/npx -y native", stage().display())).ok(), "true");
    assert_ne!(net.world.sh("find .local/share/bulkhead/homes/native-*/.cache/node -type f").ok(), "");
    assert_eq!(net.shelved(), ["lock", "pin.json", "tree", "tree"]);
}

#[test]
fn the_compile_cache_is_saved_although_a_signal_ends_the_server_and_no_child_notices() {
    let net = internet();
    let program = "console.log(process.env.NODE_OPTIONS ?? `none`)
        setTimeout(() => require(`child_process`).execSync(`kill ${process.pid}`), 2500)";
    net.publish_npm(
        "killed",
        "1.0.0",
        "",
        json!({ "bin": "v.js" }),
        &format!("echo '#!/usr/bin/env node\n{program}' > v.js"),
    );
    let cached_files = |flags: &str, seen: &str| {
        let npx = format!("{}/runtimes/node/bin/npx", stage().display());
        let outcome = net.world.sh(&format!("bulkhead run {flags} -- {npx} -y killed"));
        assert_eq!((outcome.status, outcome.stdout.trim()), (143, seen), "{outcome:#?}");
        net.world.sh("find .local/share/bulkhead/homes -path '*/.cache/node/*' -type f").ok().lines().count()
    };
    assert_eq!(cached_files("--set NODE_OPTIONS=--no-warnings", "--no-warnings"), 0);
    assert_ne!(cached_files("--read /etc", "none"), 0);

    net.publish_npm("no-node", "1.0.0", "", json!({ "bin": "v" }), "echo '#!/bin/sh\necho ${NODE_OPTIONS:-none}' > v");
    assert_eq!(run(&net, "npx -y no-node").ok(), "none");
}

#[test]
fn buns_own_registry_wins_also_in_an_update() {
    let net = internet();
    net.publish_greeter("greet", "1.0.0");
    net.world.write(".npmrc", "registry=https://registry.npmjs.org");
    net.world.write(
        ".bunfig.toml",
        &format!("[install]\nregistry = {{ url = 'https://packages.corp.test', token = '{REGISTRY_TOKEN}' }}"),
    );
    assert_eq!(
        net.world.sh("bulkhead run -- bunx greet; bulkhead update").ok(),
        "greet 1.0.0\ngreet 1.0.0 is up to date"
    );
    assert!(!net.seen().contains("registry.npmjs.org"));
}
