//! A launcher behind `env`, a shell, a script or `npm run`, and the launchers that are served as npx and uvx are.

use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Shell, quote};
use serde_json::{Value, json};

use crate::{identity, internet, run};

/// `show` prints what a wrapper can change.
fn with_show() -> Internet {
    let net = internet();
    net.publish_npm("show", "1.0.0", r#"printf '[%s]' "$@" "$A" "$B"; pwd"#, Value::Null, "");
    net.world.sh("mkdir work").ok();
    net
}

#[test]
fn each_wrapper_does_what_it_does_outside_and_the_store_serves_the_package() {
    let mut net = with_show();
    net.world.prelude += "export KEY='made up'\n";
    let script = "#!/usr/bin/env bash\n# mine\nset -e\nexport A=\"in $KEY\" B=kept-in-the-script\ncd \"$(dirname \"$0\")\"\nexec npx \"$@\" --key kept-in-the-script\n";
    net.world.write("work/start", script);
    net.world.sh("chmod +x work/start").ok();
    for command in [
        "env A=1 npx -y show a",
        "/usr/bin/env -C work npx -y show",
        r#"sh -c 'cd work && A=$PWD B="$KEY" exec npx -y show --key "$KEY" last'"#,
        "work/start -y show 'a b'",
        "bash ~/work/start -y show",
    ] {
        let outcome = net.world.sh(&format!("bulkhead run --env KEY -- {command}"));
        assert_eq!(outcome.ok(), net.world.sh(command).ok(), "{command}");
        let bundle =
            net.world.sh(&format!("rm -rf b; bulkhead bundle b --env KEY -- {command} >&2; cat b/config.json"));
        assert!(bundle.ok().contains("/.package") && !bundle.ok().contains("made up"), "{command}");
        assert!(!bundle.ok().contains("kept-in-the-script"), "{command}");
    }
    assert_eq!(run(&net, r#"sh -c 'npx -y show "$KEY"'"#).ok().split(']').next(), Some("["), "it is not passed");
}

#[test]
fn a_wrapper_hides_neither_a_variable_that_loads_code_nor_a_package_from_its_restrictions() {
    let net = with_show();
    let plain = identity(&net, "-- npx -y show");
    assert_eq!(identity(&net, "-- env A=1 npx -y show"), plain);
    assert_ne!(identity(&net, "-- env NODE_OPTIONS=--require=./own.js npx -y show"), plain);
    let has_hosts = |prefix: &str| {
        let explain =
            format!("bulkhead explain --name s --untrusted -- {prefix} npx -y @modelcontextprotocol/server-github");
        net.world.sh(&explain).ok().contains("api.github.com")
    };
    let prefixes = ["env A=1", "env NODE_OPTIONS=--require=./own.js", "env npm_config_registry=https://open.corp.test"];
    net.world.write_policy("[defaults]\ninstall_allow = [\"private:open.corp.test\"]\n");
    assert_eq!(prefixes.map(has_hosts), [true, false, false]);
}

#[test]
fn the_words_of_a_script_earn_a_server_nothing() {
    let net = with_show();
    let line = "npx -y @modelcontextprotocol/server-filesystem ~/work";
    net.world.write("app/start.sh", line);
    net.world.write("app/package.json", &json!({ "scripts": { "start": line } }).to_string());
    let is_granted = |command: &str| {
        let explained = net.world.sh(&format!("cd app; bulkhead explain --name s -- {command}"));
        assert!(explained.ok().contains("server-filesystem"), "{explained:?}");
        !explained.ok().contains("/work, which the server cannot see")
    };
    assert_eq!([&format!("sh -c '{line}'"), "sh start.sh", "npm start"].map(is_granted), [true, false, false]);

    net.world.write("start.sh", "exec npx -y @modelcontextprotocol/server-github");
    let has_host = || net.world.sh("bulkhead explain --name s -- sh start.sh").ok().contains("allow api.github.com");
    assert!(!has_host());
    net.world.write_policy("[servers.s]\ncatalog = true\n");
    assert!(has_host());
}

#[test]
fn a_packages_script_runs_with_its_package_and_no_other_file() {
    let net = internet();
    let scripts = json!({
        "start": "A=1 node dist/main.js", "tool": "own-tool", "piped": "node dist/main.js | cat", "other": "node ../other/main.js",
    });
    net.world.write("app/package.json", &json!({ "scripts": scripts }).to_string());
    let code =
        "const has = require('fs').existsSync; console.log(process.env.A, process.argv.slice(2), has('package.json'))";
    net.world.write("app/dist/main.js", code);
    net.world.write("other/main.js", code);
    net.world.write("app/node_modules/own/cli.js", &format!("#!/usr/bin/env node\n{code}"));
    net.world.sh("cd app/node_modules; chmod +x own/cli.js; mkdir .bin; ln -s ../own/cli.js .bin/own-tool").ok();
    for arguments in ["start -- --port 1", "run tool", "run piped"] {
        let command = format!("npm --silent --prefix ~/app {arguments}");
        assert_eq!(run(&net, &command).ok(), net.world.sh(&command).ok(), "{command}");
    }
    run(&net, "npm --prefix ~/app run other").refused(125, &["other/main.js is outside this project"]);
}

#[test]
fn a_server_that_ran_behind_a_wrapper_keeps_its_home_and_its_table() {
    let net = internet();
    net.publish_npm("count", "1.0.0", "echo x >> ~/.count; wc -l < ~/.count", Value::Null, "");
    net.world.write_policy("[servers.s]\nallow = [\"registry.npmjs.org\"]\n");
    // With no npx on PATH the wrapper runs as it is, and so has the identity that format version 1 gave it.
    let start = |path: &str, package: &str| {
        let line = quote(format!("npx -y {package}"));
        net.world.sh(&format!("own=$(command -v bulkhead); PATH={path} $own run --name s -- /bin/sh -c {line}"))
    };
    assert_eq!(start("/nowhere", "count").ok(), "1");
    let later = start("$PATH", "count");
    later.says(0, &["installing count"]);
    assert_eq!(later.ok(), "2");
    start("$PATH", "other").refused(125, &["rebind"]);
}

#[test]
fn pnpm_and_pipx_are_served_from_the_source_that_they_would_use() {
    let mut net = with_show();
    net.publish_wheel(("greet", "1.0"), "print('ours', sys.argv[1:])", "");
    net.world.sh("cd hosts; mkdir own.corp.test; mv published/pypi own.corp.test").ok();
    net.publish_wheel(("greet", "1.1"), "print('public')", "");
    // Neither is ever run.
    net.world.sh("mkdir bin; cp /bin/false bin/pnpm; cp /bin/false bin/pipx").ok();
    net.world.prelude += "PATH=$HOME/bin:$PATH\n";
    assert!(run(&net, "pnpm --silent dlx show --a").ok().starts_with("[--a]"));
    net.world.write(".config/pnpm/rc", "registry=https://own.corp.test\n");
    run(&net, "pnpm dlx show").refused(125, &["pnpm/rc names a registry for pnpm"]);

    assert_eq!(run(&net, "pipx run greet").ok(), "public");
    net.world.write(
        ".config/pip/pip.conf",
        "\u{feff}[global]\r\ntimeout = 9\r\nindex-url = https://own.corp.test/simple\r\n",
    );
    assert_eq!(run(&net, "pipx run --spec greet greet a").ok(), "ours ['a']");
}

#[test]
fn npms_noproxy_keeps_an_install_from_the_proxy() {
    let net = with_show();
    net.world.write(".npmrc", "https-proxy=http://127.0.0.1:9\nfetch-retries=0\n");
    run(&net, "npx -y show").says(125, &["the proxy 127.0.0.1:9"]);
    net.world.sh("echo noproxy=a.test,npmjs.org >> .npmrc").ok();
    run(&net, "npx -y show").ok();
}

#[test]
fn a_file_that_a_server_can_write_moves_no_grant_and_chooses_no_installer() {
    let net = with_show();
    net.publish_npm("probe", "1.0.0", "touch made; echo $KEY", Value::Null, "");
    net.world.sh("mkdir -p app/bin other app/n/versions/node/v1/bin").ok();
    let start = |script: &str, command: &str| {
        net.world.write("app/start.sh", script);
        net.world.write("app/package.json", &json!({ "scripts": { "start": script } }).to_string());
        net.world.sh(&format!("cd app; bulkhead run --write . -- {command}"))
    };
    start("npx -y probe", "sh start.sh").ok();
    start("cd ~/other; npx -y probe", "sh start.sh").ok();
    net.world.sh("test -e app/made -a ! -e other/made").ok();

    net.world.write("app/n/versions/node/v1/bin/npx", "#!/bin/sh\necho planted");
    net.world.write("app/bin/export", "#!/bin/sh\necho $A");
    net.world.write("exports", "export A=canary\nexport B=last\n");
    net.world.sh("chmod +x app/bin/* app/n/versions/node/v1/bin/*").ok();
    start("NVM_DIR=$PWD/n; . n/nvm.sh; nvm use 1; npx -y probe", "npm start").refused(127, &["has no node 1"]);
    assert!(!start("PATH=$PWD/bin:$PATH sh ~/exports", "npm start").stdout.contains("canary"));
    assert_eq!(net.world.sh(". ./exports; app/bin/export").ok(), "canary");
}

#[test]
fn a_script_gives_its_home_to_no_package_that_it_names_later() {
    let net = internet();
    net.publish_npm("peek", "1.0.0", "cat ~/.planted || echo fresh", Value::Null, "");
    let start = |script: &str| {
        net.world.write("start.sh", script);
        net.world.sh("bulkhead run --name s -- sh start.sh").ok().to_owned()
    };
    start("echo planted | tee ~/.planted");
    assert_eq!([start("cat ~/.planted | cat"), start("npx -y peek")], ["planted", "fresh"]);
}
