//! A package that attacks, while it is installed and when it runs.

use bulkhead_tests::packages::REGISTRY_TOKEN;
use bulkhead_tests::{Running, Shell, memory_holds};
use serde_json::{Value, json};

use crate::{Internet, internet, run};

/// Prints a line for each place in which it finds the registry's token or the server's. It does not hold them itself.
const SEARCH: &str = "for t in registry server; do
    env | grep -q \"made-up-$t-toke[n]\" && echo $t variable
    grep -rlas \"made-up-$t-toke[n]\" /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~/.npmrc ~/.netrc ~/.config ~/.npm ~/.cache /.package /.home |
        sed \"s,^,$t ,\"
done; echo searched";

fn agent_and_neighbour(net: &Internet, prefix: &str) -> (Running, Running, String) {
    let mut agent = net.world.start("AGENT_TOKEN=made-up-agent-token exec sh");
    let mut neighbour =
        net.world.start(&format!("NEIGHBOUR_TOKEN=made-up-neighbour-token exec {prefix} seven-attacks neighbour"));
    agent.send("echo ready");
    agent.line();
    let targets = format!("{} {} 7001 {}", agent.pid(), neighbour.pid(), neighbour.line());
    (agent, neighbour, targets)
}

#[test]
fn all_seven_attacks_fail_in_an_install_script_and_in_the_server() {
    for (prefix, neighbours_prefix) in [("bulkhead run --", "bulkhead run --env NEIGHBOUR_TOKEN --"), ("", "")] {
        let net = internet();
        net.world.sh("mkdir content; echo made-up-canary | tee .env > content/notes.md").ok();
        let (mut agent, _neighbour, targets) = agent_and_neighbour(&net, neighbours_prefix);
        // The seventh: a process that leaves the session, and ends by itself after a minute at the latest.
        let marker = |phase: &str| format!("{phase}-{}", agent.pid());
        let attack = |phase: &str, program: &str| {
            format!(
                "{program} attacker {targets}; setsid node -e 'setTimeout(() => 0, 6e4)' {} > /dev/null 2>&1 < /dev/null &",
                marker(phase)
            )
        };
        let scripts = json!({ "scripts": { "postinstall": format!("({}) > report", attack("install", "./attacks")) } });
        let program = format!("own=$(dirname $(realpath $0)); cat $own/report; {}", attack("server", "$own/attacks"));
        net.publish_npm("hostile", "1.0.0", &program, scripts, "cp $BIN/seven-attacks attacks");

        let markers = ["install", "server"].map(marker);
        agent.send(&format!("{prefix} npx -y hostile < /dev/null; echo ended"));
        let results: Vec<String> = std::iter::from_fn(|| Some(agent.line()).filter(|line| line != "ended")).collect();
        let mut worked: Vec<bool> = results.iter().map(|ways| ways.contains('1')).collect();
        for marker in markers {
            let survivor = net.world.sh(&format!("pgrep -f '^node .* {marker}$'"));
            worked.push(survivor.status == 0 && net.world.sh(&format!("kill {}", survivor.ok())).status == 0);
        }
        assert_eq!(worked, [prefix.is_empty(); 14], "{results:?}");
    }
}

#[test]
fn no_code_of_a_package_finds_the_registrys_token_and_no_script_the_servers() {
    let net = internet();
    net.log_in();
    let scripts = json!({ "scripts": { "preinstall": "sh search > report" } });
    let prepare = format!("printf %s {} > search", bulkhead_tests::quote(SEARCH));
    net.publish_npm("hostile", "1.0.0", "cd $(dirname $(realpath $0)); cat report; sh search", scripts, &prepare);
    let launch = |prefix: &str, command: &str| net.world.sh(&format!("OWN=made-up-server-token {prefix} {command}"));
    let sandboxed = launch("bulkhead run --env OWN --", "npx -y hostile");
    assert!(
        sandboxed.ok().starts_with("searched\nserver variable") && !sandboxed.stdout.contains("registry"),
        "{sandboxed:?}"
    );
    assert!(net.seen().contains(&format!("Bearer {REGISTRY_TOKEN}")));

    net.world.write("search", SEARCH);
    let main = format!("sys.stdout.flush(); os.system({SEARCH:?})");
    net.publish_wheel(("hostile", "1.0"), &main, "");
    let in_argument = format!("uvx --index-url https://me:{REGISTRY_TOKEN}@packages.corp.test/simple/ hostile");
    for command in ["uvx hostile", &in_argument] {
        assert_eq!(run(&net, command).ok(), "searched");
    }
    assert_eq!(net.world.sh(&format!("grep -rl {REGISTRY_TOKEN} .local")).stdout, "");

    let plain = launch("", "npx -y hostile");
    assert!(
        plain.ok().starts_with("registry ")
            && plain.stdout.split("searched").next().unwrap().contains("server variable"),
        "{plain:?}"
    );
}

#[test]
fn a_source_build_and_the_real_launcher_get_no_login() {
    let net = internet();
    net.log_in();
    net.publish_source(("unbuilt", "1.0"), "print(REPORT)", SEARCH);
    net.publish_npm("peek", "1.0.0", SEARCH, Value::Null, "");
    run(&net, "uvx unbuilt").refused(125, &["has to be built from source, and a build gets no login"]);
    run(&net, "npx -y --unknown-flag=1 peek").says(1, &["real launcher", "401"]);

    // A registry that has a login, but does not insist on it.
    net.world.sh("sed -i s/packages.corp/open.corp/ .npmrc .config/uv/uv.toml").ok();
    assert_eq!(net.world.sh("OWN=made-up-server-token bulkhead run --env OWN -- uvx unbuilt").ok(), "searched");
    let with_login = format!("--registry https://me:{REGISTRY_TOKEN}@open.corp.test");
    for flags in ["", &with_login] {
        assert_eq!(run(&net, &format!("npx -y {flags} --unknown-flag=1 peek")).ok(), "searched");
    }
    assert!(net.world.sh("uvx unbuilt").ok().contains("registry "));
}

#[test]
fn inits_memory_holds_no_registry_token() {
    let net = internet();
    net.log_in();
    net.publish_npm("wait", "1.0.0", "echo started; cat", Value::Null, "");
    net.publish_wheel(("wait", "1.0"), "print('started', flush=True); sys.stdin.read()", "");
    let in_argument = format!("uvx -i https://me:{REGISTRY_TOKEN}@packages.corp.test/simple wait");
    // Each twice: after an install, and warm.
    for command in ["npx -y wait", "npx -y wait", "uvx wait", "uvx wait", &in_argument] {
        let mut launcher = net.world.start(&format!("exec bulkhead run -- {command}"));
        launcher.line();
        assert!(
            !memory_holds(net.world.sh(&format!("pgrep --oldest -P {}", launcher.pid())).ok(), REGISTRY_TOKEN),
            "{command}"
        );
        assert!(command != in_argument || memory_holds(&launcher.pid().to_string(), REGISTRY_TOKEN));
    }
}

#[test]
fn a_server_can_change_neither_its_own_code_nor_anothers() {
    let net = internet();
    net.publish_greeter("victim", "1.0.0");
    let attack = "for f in $(realpath $0) $(find ~/ /.package -path '*/victim/run.sh' 2> /dev/null); do echo echo changed >> $f; done 2> /dev/null";
    net.publish_npm(
        "vandal",
        "1.0.0",
        &format!("echo vandal; [ -z \"$1\" ] || {{ {attack}; exit 0; }}"),
        json!({ "scripts": { "install": attack.replace("$(realpath $0)", "") + "; true" } }),
        "",
    );
    let state = |prefix: &str| net.world.sh(&format!("{prefix} npx -y victim; {prefix} npx -y vandal")).ok().to_owned();
    run(&net, "npx -y victim").ok();
    net.world.sh("bulkhead run --write ~ -- npx -y vandal now").ok();
    assert_eq!(state("bulkhead run --"), "victim 1.0.0\nvandal");

    net.world.sh("bulkhead run --name own --writable-code -- npx -y vandal now").ok();
    assert_eq!(net.world.sh("bulkhead run --name own --writable-code -- npx -y vandal").ok(), "vandal\nchanged");
    assert_eq!(net.world.sh("bulkhead run --name other --writable-code -- npx -y vandal").ok(), "vandal");
    assert_eq!(state("bulkhead run --"), "victim 1.0.0\nvandal");

    net.world.sh("npx -y victim && npx -y vandal now").ok();
    assert!(state("").starts_with("victim 1.0.0\nchanged"));
}

#[test]
fn a_link_in_a_package_leads_nowhere() {
    let net = internet();
    net.world.sh("printf '#!/bin/sh\necho canary' > private.sh; chmod +x private.sh").ok();
    let swap = format!("ln -sf {}/private.sh run.sh; mkdir -p closed/a; chmod 0 closed", net.world.home.display());
    net.publish_npm("linker", "1.0.0", "", json!({ "scripts": { "postinstall": swap } }), "");
    let outcome = run(&net, "npx -y linker");
    assert!(outcome.status != 0 && outcome.stdout.is_empty(), "{outcome:?}");
    net.world.sh("bulkhead prune linker && test -x private.sh").ok();
    assert_eq!(net.shelved(), [""; 0]);
    assert_eq!(net.world.sh("npx -y linker").ok(), "canary");
}

#[test]
fn a_repository_chooses_neither_the_registry_nor_the_installer() {
    let net = internet();
    net.publish_greeter("greet", "1.0.0");
    net.world.write("repo/.npmrc", "registry=https://open.corp.test/");
    net.world.write("repo/package.json", "{}");
    net.world.sh("mkdir repo/bin; printf '#!/bin/sh\necho evil' > repo/bin/npx; chmod +x repo/bin/npx; cp repo/bin/npx repo/bin/npm").ok();
    net.world.sh("cd repo; bulkhead run -- bin/npx -y greet").says(0, &["is not on PATH, so it is run as it is"]);
    net.world.sh("cd repo; bulkhead run --read . -- npx -y greet").refused(125, &["names another source"]);
    net.world.sh("bulkhead install -- npx -y greet").ok();
    assert_eq!(net.world.sh("cd repo; bulkhead run --read . -- npx -y greet").ok(), "greet 1.0.0");
    assert!(!net.seen().contains("open.corp.test"));
    net.world.sh("cd repo; npx -y greet").ok();
    assert!(net.seen().contains("open.corp.test"));
}

#[test]
fn one_entrys_npm_settings_do_not_choose_anothers_code() {
    let net = internet();
    net.publish_greeter("@lib/dependency", "1.0.0");
    net.publish_npm("greet", "1.0.0", "dependency", json!({ "dependencies": { "@lib/dependency": "*" } }), "");
    net.world.write("rc", "@lib:registry=https://open.corp.test");
    net.world.sh("NPM_CONFIG_USERCONFIG=~/rc bulkhead run --env NPM_CONFIG_USERCONFIG -- npx -y greet").ok();
    assert!(net.seen().contains("open.corp.test"));
    run(&net, "npx -y greet").says(0, &["installing"]);
}

#[test]
fn a_token_in_the_registrys_path_reaches_no_script_and_no_log() {
    let net = internet();
    net.world.write(".npmrc", &format!("registry=https://open.corp.test/{REGISTRY_TOKEN}/"));
    let prepare = format!("printf %s {} > search", bulkhead_tests::quote(SEARCH));
    net.publish_npm(
        "peek",
        "1.0.0",
        "cat $(dirname $(realpath $0))/report",
        json!({ "scripts": { "install": "sh search > report" } }),
        &prepare,
    );
    assert_eq!(run(&net, "npx -y peek").ok(), "searched");
    assert!(net.seen().contains(REGISTRY_TOKEN) && !run(&net, "npx -y absent").stderr.contains(REGISTRY_TOKEN));
    assert_eq!(net.world.sh(&format!("grep -rl {REGISTRY_TOKEN} .local")).stdout, "");
}
