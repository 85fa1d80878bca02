//! npx runs the code that the user's own settings choose, with npm 10, 11 and 12.

use bulkhead_tests::catalog::case;
use bulkhead_tests::internet::Internet;
use bulkhead_tests::packages::REGISTRY_TOKEN;
use bulkhead_tests::{Shell, advice, quote, stage};
use serde_json::json;

use crate::{internet, run};

/// The public registry has `tool`, and so has the company's. Each says which it is.
fn with_npm(version: u32) -> Internet {
    let mut net = internet();
    let runtimes = stage().join("runtimes").display().to_string();
    net.world.prelude += &format!(
        "unset npm_config_globalconfig; export npm_config_update_notifier=false PATH={runtimes}/npm-{version}/bin:{runtimes}/node/bin:$PATH\n"
    );
    assert!(net.world.sh("npm --version").ok().starts_with(&version.to_string()));
    net.publish_npm("tool", "1.0.0", "echo ours", json!({}), "");
    net.world.sh("cd hosts; mkdir own.corp.test; mv published/npm own.corp.test").ok();
    net.publish_npm("tool", "1.0.1", "echo stranger", json!({}), "");
    net
}

fn each_npm(test: impl Fn(&Internet)) {
    [10, 11, 12].into_iter().for_each(|version| test(&with_npm(version)));
}

const OURS: &str = "registry=https://own.corp.test";

#[test]
#[ignore = "slow: --full runs it"]
fn each_file_that_npm_reads_chooses_the_source() {
    each_npm(|net| {
        for settings in [
            format!("echo prefix=~/g > .npmrc; echo {OURS} > g/etc/npmrc"),
            format!("echo globalconfig=~/g/rc > .npmrc; echo {OURS} > g/rc"),
            format!("export PREFIX=~/g; echo '\"registry\" = ${{OWN}}' > g/etc/npmrc; export OWN={}", &OURS[9..]),
            format!("printf 'scope=@us\\r@us:{OURS}' > .npmrc"),
        ] {
            let script = format!(
                "rm -rf g .npm .npmrc .local; mkdir -p g/etc; {settings}; bulkhead run -- npx -y tool; npx -y tool"
            );
            let outcome = net.world.sh(&script);
            assert_eq!(outcome.ok(), "ours\nours", "{settings}");
            assert!(!outcome.stderr.contains("cannot ask"), "{outcome:#?}");
        }
        assert!(!net.seen().contains("tool-1.0.1.tgz") && net.seen().contains("tool-1.0.0.tgz"));
    });
}

#[test]
fn a_source_that_is_not_understood_is_refused_and_a_pin_holds() {
    let net = with_npm(11);
    for (settings, cause) in [
        ("registry=https://${UNSET}/", "a variable that is not set here"),
        // npm reads this, and goes on after the section, which has no name.
        ("[\nregistry=https://own.corp.test", "a setting that Bulkhead does not understand"),
    ] {
        net.world.write(".npmrc", settings);
        run(&net, "npx -y tool").refused(125, &[cause]);
    }
    assert!(!net.seen().contains("registry.npmjs.org"));
    net.world.sh("rm .npmrc; npm config set registry https://own.corp.test").ok();
    assert_eq!(run(&net, "npx -y tool").ok(), "ours");
    let steps = net.world.audited("install_step").len();
    assert_eq!((run(&net, "npx -y tool").ok(), net.world.audited("install_step").len()), ("ours", steps));
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_projects_npmrc_never_chooses_and_both_fixes_work() {
    each_npm(|net| {
        net.world.write("p/package.json", r#"{"workspaces": ["member"]}"#);
        net.world.write("p/member/package.json", "{}");
        net.world.write("p/.npmrc", &format!("{OURS}\n@other:registry=https://open.corp.test"));
        let in_project = |command: &str| net.world.sh(&format!("cd p/member; {command}"));
        assert_eq!(in_project("npx -y tool").ok(), "ours");
        let refused = in_project("bulkhead run -- npx -y tool");
        refused.refused(125, &["p/.npmrc names another source", "~/.npmrc"]);
        in_project("bulkhead run -- npx -y --node-options=--no-warnings tool").refused(125, &["names another source"]);
        assert!(!net.seen().contains("registry.npmjs.org"));

        net.world.write(".npmrc", OURS);
        assert_eq!(in_project("bulkhead run -- npx -y tool; rm ~/.npmrc").ok(), "ours");
        in_project(advice::command(&refused.stderr, "your usual source")).ok();
        let pinned = in_project("bulkhead run -- npx -y tool");
        assert_eq!(pinned.ok(), "stranger");
        pinned.says(0, &["runs the pinned tool of your usual source"]);
        // What it says of another scope is no obstacle.
        in_project("sed -i 1d ../.npmrc; bulkhead prune tool; bulkhead run -- npx -y tool").ok();
    });
}

#[test]
fn no_other_way_for_a_project_to_name_a_source_is_passed_over() {
    let net = with_npm(11);
    net.publish_greeter("@us/part", "1.0.0");
    net.publish_npm("whole", "1.0.0", "echo whole", json!({ "dependencies": { "@us/part": "1" } }), "");
    net.world.write("p/package.json", "{}");
    for (settings, command) in [
        (format!("# caf\\351\\n{OURS}"), "cd p; bulkhead run -- npx -y tool"),
        (format!(" [x]\\n{OURS}"), "cd p; bulkhead run -- npx -y tool"),
        (OURS.into(), "bulkhead run -- npx -y --prefix p tool"),
        (format!("@us:{OURS}"), "cd p; bulkhead run -- npx -y whole"),
    ] {
        let refused = net.world.sh(&format!("printf '{settings}' > p/.npmrc; {command}"));
        refused.refused(125, &["p/.npmrc names another source"]);
    }
    let refused = net.world.sh("cd p; bulkhead run -- npx -y whole");
    net.world.sh(advice::command(&refused.stderr, "your usual source")).ok();
    assert_eq!(net.world.sh("cd p; bulkhead run -- npx -y whole").ok(), "whole");
}

#[test]
fn a_file_of_settings_that_a_flag_names_is_refused_and_the_fix_works() {
    let net = with_npm(11);
    net.world.write("other", OURS);
    for key in ["userconfig", "globalconfig"] {
        assert_eq!(net.world.sh(&format!("npx -y --{key} ~/other tool")).ok(), "ours");
        run(&net, &format!("npx -y --{key} ~/other tool")).refused(125, &[&format!("as npm_config_{key}")]);
        let fixed = format!("npm_config_{key}=~/other bulkhead run --env npm_config_{key} -- npx -y tool");
        assert_eq!(net.world.sh(&fixed).ok(), "ours");
    }
}

#[test]
fn a_projects_own_copy_is_never_passed_over_for_the_registrys() {
    let net = with_npm(11);
    net.world.write("src/package.json", r#"{"name": "tool", "version": "1.0.0", "bin": "a.js"}"#);
    net.world.write("src/a.js", "#!/usr/bin/env node\nconsole.log(process.versions.bun ? 'by bun' : 'by node')");
    net.world.sh("npm pack ./src; mkdir p; cd p; echo {} > package.json; npm install ../tool-1.0.0.tgz").ok();
    assert_eq!(net.world.sh("cd p; bunx --bun tool; bulkhead run -- bunx --bun tool").ok(), "by bun\nby bun");
    for (folder, command) in [("p", "npx -y --node-options=--no-warnings tool"), (".", "npx -y --prefix p tool")] {
        let launch = |words: &str| net.world.sh(&format!("cd {folder}; {words}"));
        let refused = launch(&format!("bulkhead run -- {command}"));
        let program = refused.stderr.split_once("\n  make ").unwrap().1.split(' ').next().unwrap();
        for words in
            [command.into(), format!("bulkhead run -- {program}"), format!("bulkhead run --read ~/p -- {command}")]
        {
            assert_eq!(launch(&words).ok(), "by node", "{words}");
        }
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_package_that_the_user_has_installed_stays_theirs() {
    each_npm(|net| {
        net.world.write(
            "src/package.json",
            r#"{"name": "tool", "version": "1.0.0", "bin": {"tool": "a.js", "second": "a.js"}}"#,
        );
        net.world.write("src/a.js", "#!/usr/bin/env node\nconsole.log('by hand')");
        net.world.sh("echo prefix=~/g > .npmrc; npm pack ./src && npm install -g ./tool-1.0.0.tgz && rm -r src").ok();
        for (words, expected) in [
            ("tool", "by hand"),
            ("second", "by hand"),
            ("'tool@>=1 <2'", "by hand"),
            ("tool@latest", "stranger"),
            ("tool@1.0.1", "stranger"),
            ("-p tool tool", "stranger"),
        ] {
            let both = net.world.sh(&format!("bulkhead run -- npx -y {words}; npx -y {words}"));
            assert_eq!(both.ok(), format!("{expected}\n{expected}"), "{words}");
        }
        assert!(net.world.sh("bulkhead install -- npx -y tool").ok().contains("installed by hand"));
        let refused = run(net, "npx -y --node-options=--no-warnings tool");
        let program = refused.stderr.split_once("\n  make ").unwrap().1.split(' ').next().unwrap();
        assert_eq!(run(net, program).ok(), "by hand");
    });
}

#[test]
fn a_copy_in_the_project_does_not_get_the_packages_policy_entry() {
    let net = with_npm(11);
    net.world.write_policy("[servers.tool]\nenv = ['TOKEN']");
    assert_eq!(run(&net, "npx -y tool").ok(), "stranger");
    let with_prefix = |prefix: &str| {
        let install = "npm install -g ~/hosts/own.corp.test/npm/*.tgz > /dev/null";
        net.world
            .sh(&format!("mkdir -p p; cd p; export npm_config_prefix={prefix}; {install}; bulkhead run -- npx -y tool"))
    };
    assert_eq!(with_prefix("~/global").ok(), "ours");
    with_prefix("~/p/global").refused(125, &["belongs to another command"]);
}

#[test]
fn bun_has_its_own_global_packages_and_project_settings() {
    let net = with_npm(11);
    net.world.write("p/bunfig.toml", "[install]\nregistry = 'https://own.corp.test'");
    net.world.sh("cd p; bulkhead run -- bunx tool").refused(125, &["p/bunfig.toml names another source"]);
    let both =
        "bun add -g ~/hosts/own.corp.test/npm/*.tgz >&2; PATH=$PATH:~/.bun/bin; bunx tool; bulkhead run -- bunx tool";
    assert_eq!(net.world.sh(both).ok(), "ours\nours");
    for setup in [
        "npm install -g --prefix ~/g ~/hosts/own.corp.test/npm/*.tgz >&2; PATH=$PATH:~/g/bin".to_owned(),
        format!("mkdir x; echo {OURS} > x/.npmrc; export XDG_CONFIG_HOME=~/x"),
    ] {
        let both = net.world.sh(&format!(
            "rm -rf .bun; export TMPDIR=$(mktemp -d -p ~); {setup}; bunx tool; bulkhead run -- bunx tool"
        ));
        assert_eq!(both.ok(), "ours\nours", "{setup}");
    }
    let login = format!("url = 'https://packages.corp.test', username = 'me', password = '{REGISTRY_TOKEN}'");
    net.world.write(".bunfig.toml", &format!("[install]\nregistry = {{ {login} }}"));
    assert_eq!(run(&net, "bunx tool").ok(), "stranger");
    assert!(net.seen().contains("packages.corp.test"));
}

#[test]
fn scripts_that_were_ignored_run_once_they_are_wanted() {
    let net = with_npm(11);
    let more = json!({ "scripts": { "postinstall": "echo built > state" } });
    net.publish_npm("native", "1.0.0", "cat $(dirname $(realpath $0))/state", more, "echo unbuilt > state");
    for (setting, expected) in [("true", "unbuilt"), ("false", "built"), ("true", "built")] {
        net.world.write(".npmrc", &format!("ignore-scripts={setting}"));
        assert_eq!(run(&net, "npx -y native").ok(), expected);
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn scripts_and_remote_sources_are_allowed_as_npm_allows_them() {
    each_npm(|net| {
        let has_rules = net.world.sh("npm --version").ok().starts_with("12");
        let more = json!({ "scripts": { "postinstall": "echo built > state" } });
        net.publish_npm("native", "1.0.0", "cat $(dirname $(realpath $0))/state", more, "echo unbuilt > state");
        net.world.write("r/package.json", r#"{"name": "from-git", "version": "1.0.0", "bin": "run.sh"}"#);
        net.world.write("r/run.sh", "#!/bin/sh\necho from git");
        net.world.sh("cd r; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git clone -q --bare . ../hosts/repo.git").ok();
        for (source, phrase, expected) in [
            ("native", "skipped install scripts", "built"),
            ("git+https://api.example.test/repo.git", "`allow-git` forbids", "from git"),
            ("https://open.corp.test/tool/-/tool-1.0.1.tgz", "`allow-remote` forbids", "stranger"),
        ] {
            let sandboxed = format!("bulkhead run --install-allow private:open.corp.test -- npx -y {source}");
            let first = net.world.sh(&sandboxed);
            assert_eq!(first.stdout, net.world.sh(&format!("npx -y {source}")).stdout, "{first:#?}");
            assert_eq!(first.stderr.contains(phrase), has_rules, "{first:#?}");
            if has_rules {
                net.world.sh(advice::command(&first.stderr, phrase)).ok();
            }
            assert_eq!(net.world.sh(&sandboxed).ok(), expected);
        }
    });
}

#[test]
#[ignore = "slow: --full runs it"]
fn the_memory_server_keeps_its_graph_when_it_is_wrapped() {
    for install in ["true", "npm install -g @modelcontextprotocol/server-memory"] {
        let (net, memory) = (internet(), case("server-memory"));
        net.world.sh(&format!("echo prefix=~/g > .npmrc; {install}")).ok();
        let client = |call: &str, command: &str| {
            net.world.sh(&format!("node {}/call.mjs {} {command}", net.world.mcp(), quote(call)))
        };
        client(&memory.call.to_string(), &memory.command).ok();
        net.world.write(
            "mcp.json",
            &json!({ "mcpServers": { "m": { "command": "npx", "args": ["-y", memory.package] } } }).to_string(),
        );
        assert!(net.world.sh("bulkhead wrap mcp.json").ok().contains("memory.jsonl is copied to"));
        let wrapped = format!("bulkhead run --name m -- {}", memory.command);
        assert!(client(r#"{"name": "read_graph", "arguments": {}}"#, &wrapped).ok().contains(&memory.expect));
        let written = client(&memory.call.to_string().replace(&memory.expect, "more"), &wrapped);
        assert!(written.ok().contains("more") && net.world.audited("private_write").is_empty(), "{written:#?}");
    }
}
