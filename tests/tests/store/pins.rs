//! install, list, update, prune, and pin files.

use bulkhead_tests::Shell;
use serde_json::{Value, json};

use crate::{internet, run};

const VERSION: &str = "import importlib.metadata as m; print('tool', m.version('tool'))";

#[test]
fn a_pin_holds_until_an_update_and_a_failed_update_keeps_it() {
    let net = internet();
    net.publish_greeter("greet", "1.0.0");
    net.publish_wheel(("tool", "1.0"), VERSION, "");
    let both = || net.world.sh("bulkhead run -- npx -y greet@latest; bulkhead run -- uvx tool").ok().to_owned();
    assert_eq!(net.world.sh("bulkhead install -- npx -y greet").ok(), "greet 1.0.0 installed");
    assert_eq!(net.world.sh("bulkhead install -- npx -y greet").ok(), "greet 1.0.0 was installed already");
    assert_eq!(both(), "greet 1.0.0\ntool 1.0");
    let list = net.world.sh("bulkhead list | tr -s ' '");
    assert!(
        list.ok().contains("\ngreet npm greet 1.0.0 sha512-") && list.ok().contains("\ntool pypi tool 1.0 sha256:"),
        "{list:?}"
    );
    assert_eq!(net.world.sh("bulkhead update").ok(), "greet 1.0.0 is up to date\ntool 1.0 is up to date");

    net.publish_npm("greet", "2.0.0", "", json!({ "scripts": { "install": "echo it broke; exit 1" } }), "");
    net.publish_wheel(("tool", "2.0"), VERSION, "");
    assert_eq!(both(), "greet 1.0.0\ntool 1.0");
    let update = net.world.sh("bulkhead update");
    update.says(125, &["cannot install greet", "it broke", "1 could not be updated"]);
    assert_eq!(update.stdout, "greet 1.0.0 is kept\ntool 1.0 -> tool 2.0\n");
    assert_eq!(both(), "greet 1.0.0\ntool 2.0");

    net.publish_greeter("greet", "3.0.0");
    assert_eq!(net.world.sh("bulkhead update -- npx greet").ok(), "greet 1.0.0 -> greet 3.0.0");
    net.world.sh("bulkhead update nothing").refused(125, &["nothing called nothing is installed"]);
    let installs = net.world.audit_log().into_iter().filter(|record| record["event"] == "install");
    assert_eq!(
        installs.map(|record| record["packages"][0]["version"].clone()).collect::<Vec<_>>(),
        ["1.0.0", "1.0", "2.0", "3.0.0"]
    );
}

#[test]
fn prune_spares_what_is_pinned_and_what_is_running() {
    let net = internet();
    net.publish_npm("wait", "1.0.0", "echo started; read line; tail -1 $0", Value::Null, "echo '# whole' >> run.sh");
    let mut old = net.world.start("bulkhead run -- npx -y wait");
    old.line();
    net.publish_greeter("wait", "2.0.0");
    net.world.sh("bulkhead update wait").ok();
    assert_eq!(net.world.sh("bulkhead prune").ok(), "installs removed: 0; kept 1 in use");
    assert_eq!(old.finish().ok(), "# whole");
    assert_eq!(net.world.sh("bulkhead prune --unused 1d").ok(), "installs removed: 1");
    assert_eq!(net.shelved(), ["lock", "pin.json", "pin.json.previous", "tree"]);

    let age = "touch -d '3 days ago' .local/share/bulkhead/store/*/lock";
    net.world.sh(&format!("{age}; bulkhead run -- npx -y wait; bulkhead prune --unused 2d")).ok();
    assert_eq!(net.shelved().len(), 4);
    net.world.sh(&format!("{age}; bulkhead prune --unused 2d")).ok();
    assert_eq!(net.shelved(), [""; 0]);
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_pin_file_gives_the_same_code_behind_another_registry_or_none() {
    let net = internet();
    net.publish_greeter("dependency", "1.0.0");
    net.publish_npm("greet", "1.0.0", "dependency", json!({ "dependencies": { "dependency": "*" } }), "");
    net.publish_wheel(("tool", "1.0"), VERSION, "");
    let both = "bulkhead run -- npx -y greet; bulkhead run -- uvx tool";
    net.world.sh(&format!("{both}; bulkhead list --pins > pins.json")).ok();
    net.publish_greeter("dependency", "2.0.0");
    net.publish_wheel(("tool", "2.0"), VERSION, "");
    net.log_in();
    let on_machine =
        |name: &str, script: &str| net.world.sh(&format!("export XDG_DATA_HOME=~/{name}; set -e; {script}"));
    assert_eq!(on_machine("unpinned", both).ok(), "dependency 2.0.0\ntool 2.0");
    // As an editor on Windows saves it.
    net.world.sh(r"{ printf '\357\273\277'; sed 's/$/\r/' pins.json; } > saved.json").ok();
    let pinned = on_machine("pinned", &format!("bulkhead install --pins saved.json >&2; {both}"));
    assert_eq!(pinned.ok(), "dependency 1.0.0\ntool 1.0");

    net.publish_npm("dependency", "1.0.0", "echo swapped", Value::Null, "");
    net.publish_wheel(("tool", "1.0"), "print('swapped')", "");
    for name in ["greet", "tool"] {
        net.world.sh(&format!("rm -f .npmrc .config/uv/uv.toml; bulkhead list --pins {name} > one.json")).ok();
        on_machine("swapped", "bulkhead install --pins one.json")
            .refused(125, &["does not have the hash that is pinned"]);
    }
    for (edit, complaint) in [
        ("s/\"version\": 1,/\"version\": 2,/", "upgrade Bulkhead"),
        ("s/\"options\": \\[\\]/\"options\": [\"--git=x\"]/", "--git"),
        ("s/^ *\"greet\"$/\"another\"/", "locks other packages than it names"),
        ("s/seconds\": null/seconds\": 60/", "another `min_release_age`"),
    ] {
        on_machine("edited", &format!("sed '{edit}' pins.json > e.json; bulkhead install --pins e.json"))
            .refused(125, &[complaint]);
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_version_that_is_too_young_is_not_taken() {
    let net = internet();
    net.publish_greeter("greet", "1.0.0");
    net.publish_wheel(("tool", "1.0"), VERSION, "");
    net.world.sh("touch -d '5 days ago' hosts/published/*/*").ok();
    net.publish_greeter("greet", "2.0.0");
    net.publish_wheel(("tool", "2.0"), VERSION, "");
    let both = "bulkhead run -- npx -y greet@latest; bulkhead run -- uvx tool";
    assert_eq!(net.world.sh(both).ok(), "greet 2.0.0\ntool 2.0");
    net.world.write_policy("[defaults]\nmin_release_age = '3d'");
    assert_eq!(
        net.world.sh(&format!("{both}; bulkhead update >&2; {both}")).ok(),
        "greet 1.0.0\ntool 1.0\ngreet 1.0.0\ntool 1.0"
    );
    for command in ["npx -y greet@2", "uvx tool@2.0"] {
        run(&net, command).refused(125, &["as old as `min_release_age` asks"]);
    }
}

#[test]
fn long_work_shows_progress_only_on_a_terminal() {
    let net = internet();
    ["a", "b"].iter().for_each(|name| net.publish_greeter(name, "1.0.0"));
    let on_terminal = net.world.sh("script --quiet --return --command 'bulkhead install -- npx a' /dev/null");
    assert!(on_terminal.ok().contains("downloading (0 s)"), "{on_terminal:?}");
    assert_eq!(net.world.sh("bulkhead install -- npx b").stderr, "bulkhead: b: installing b\n");
}
