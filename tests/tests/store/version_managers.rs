//! Node from Volta, mise, fnm and nvm, as each lays its files out.

use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Shell, stage};
use serde_json::Value;

use crate::{identity, internet, run};

/// Puts Node 24 at `installation`. The system's is older.
fn with_node_at(installation: &str) -> Internet {
    let net = internet();
    net.publish_npm("version", "1.0.0", "node --version", Value::Null, "");
    net.world.write("main.js", "console.log(process.version)");
    let node = stage().join("runtimes/node");
    net.world.sh(&format!("mkdir -p $(dirname {installation}); ln -s {} {installation}", node.display())).ok();
    net
}

fn has_node_24(net: &Internet, prefix: &str) -> [bool; 2] {
    ["npx -y version", "node main.js"].map(|command| run(net, &format!("{prefix} {command}")).ok().starts_with("v24."))
}

#[test]
fn volta() {
    let mut net = with_node_at(".volta/tools/image/node/24.1.0");
    net.world.sh("mkdir .volta/bin; cd .volta/bin; cp /bin/false volta; cp volta volta-shim; for it in node npm npx; do ln -s volta-shim $it; done").ok();
    net.world.prelude += "PATH=$HOME/.volta/bin:$PATH\n";
    assert_eq!(has_node_24(&net, ""), [false; 2]);
    assert_eq!(has_node_24(&net, "volta run --node 24"), [true; 2]);
    net.world.write(".volta/tools/user/platform.json", r#"{"node": {"runtime": "24.1.0", "npm": null}}"#);
    assert_eq!(has_node_24(&net, ""), [true; 2]);
    net.world.write("app/package.json", r#"{"volta": {"node": "../../../../app"}}"#);
    net.world.sh("cd app; bulkhead run -- node -v").refused(127, &["the version manager has no node"]);
}

#[test]
fn mise() {
    let mut net = with_node_at(".local/share/mise/installs/node/24.1.0");
    net.world.sh("mkdir bin .local/share/mise/shims; cp /bin/false bin/mise; for it in node npm npx; do ln -s ~/bin/mise .local/share/mise/shims/$it; done").ok();
    assert_eq!(has_node_24(&net, "~/bin/mise exec --"), [false; 2]);
    assert_eq!(has_node_24(&net, "~/bin/mise x node@24 --"), [true; 2]);
    net.world.write(".config/mise/config.toml", "[tools]\nnode = { version = \"24\" }\nother = [\"1\"]\n");
    assert_eq!(has_node_24(&net, "~/bin/mise exec --"), [true; 2]);
    net.world.prelude += "PATH=$HOME/.local/share/mise/shims:$PATH\n";
    assert_eq!(has_node_24(&net, ""), [true; 2]);
}

#[test]
fn fnm_whose_path_is_another_in_each_shell() {
    let mut net = with_node_at(".local/share/fnm/node-versions/v24.1.0/installation");
    net.world.prelude += "link=$HOME/run/fnm_multishells/$$$(date +%N); mkdir -p ${link%/*}; PATH=$link/bin:$PATH
                          ln -s $HOME/.local/share/fnm/node-versions/v24.1.0/installation $link\n";
    assert_eq!(has_node_24(&net, ""), [true; 2]);
    assert_eq!(identity(&net, "-- npm --version"), identity(&net, "-- npm --version"));
}

#[test]
fn nvm_in_a_script() {
    let net = with_node_at(".nvm/versions/node/v24.1.0");
    let script = "export NVM_DIR=\"$HOME/.nvm\"\n[ -s \"$NVM_DIR/nvm.sh\" ] && \\. \"$NVM_DIR/nvm.sh\"\nexec \"$@\"\n";
    net.world.write("with-nvm", script);
    assert_eq!(has_node_24(&net, "bash with-nvm"), [false; 2]);
    net.world.write(".nvm/alias/default", "lts/*\n");
    net.world.write(".nvm/alias/lts/*", "v24.1.0\n");
    assert_eq!(has_node_24(&net, "bash with-nvm"), [true; 2]);
}
