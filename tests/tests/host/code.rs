//! A server gets its interpreter and its own code, wherever they are installed, and no more of HOME.

use bulkhead_tests::{Shell, World};

/// Prints `ran`, and then whichever of its arguments it can read.
const NODE_SPY: &str = "const fs = require('fs'); console.log('ran');
for (const path of process.argv.slice(2)) try { if (fs.readFileSync(path).length) console.log(path) } catch {}";
const PYTHON_SPY: &str = "import os, sys
print('ran')
for path in sys.argv[1:]:
    if os.path.isfile(path) and os.path.getsize(path): print(path)
";

/// Installs a copy of the machine's Python below `prefix`, as a version manager would.
fn python_in(prefix: &str) -> String {
    format!(
        "mkdir -p {prefix}/bin {prefix}/lib; real=$(realpath /usr/bin/python3); name=${{real##*/}}
         cp $real {prefix}/bin/; ln -s $name {prefix}/bin/python3; cp -rs /usr/lib/$name {prefix}/lib/\n"
    )
}

/// Asserts that `command` runs sandboxed and cannot read `secrets`, and that bare it can.
#[track_caller]
fn assert_runs_blind(world: &World, before: &str, command: &str, secrets: &[&str]) {
    let paths = secrets.iter().map(|path| format!("{}/{path}", world.home.display())).collect::<Vec<_>>();
    paths.iter().for_each(|path| world.write(path, "made-up"));
    let sandboxed = world.sh(&format!("{before}\nbulkhead run -- {command} {}", paths.join(" ")));
    assert_eq!(sandboxed.ok(), "ran");
    // Bulkhead says that it cannot see what its arguments name, and nothing else.
    let is_about_a_secret = |message: &str| paths.iter().any(|path| message.contains(&format!(" {path}")));
    assert!(sandboxed.stderr.split("bulkhead: ").skip(1).all(is_about_a_secret), "{sandboxed:#?}");
    let bare = world.sh(&format!("{before}\n{command} {}", paths.join(" ")));
    assert_eq!(bare.ok(), format!("ran\n{}", paths.join("\n")));
}

#[test]
fn node_under_nvm_and_behind_a_link() {
    let world = World::with(
        "p=.nvm/versions/node/v20; mkdir -p $p/bin $p/lib/node_modules/tool .local/bin; cp /usr/bin/node $p/bin/
         echo '{\"name\": \"tool\"}' > $p/lib/node_modules/tool/package.json
         ln -s ../lib/node_modules/tool/cli.js $p/bin/tool; ln -s ~/$p/bin/node ~/$p/bin/tool .local/bin/",
    );
    let is_the_copy = "if (!process.execPath.includes('.nvm')) throw 1;";
    let cli = ".nvm/versions/node/v20/lib/node_modules/tool/cli.js";
    world.write(cli, &format!("#!/usr/bin/env node\n{is_the_copy}{NODE_SPY}"));
    world.sh(&format!("chmod +x {cli}")).ok();
    let secrets = ["notes", ".nvm/versions/node/v20/etc/npmrc", ".local/bin/other"];
    for folder in [".nvm/versions/node/v20/bin", ".local/bin"] {
        assert_runs_blind(&world, &format!("PATH=~/{folder}:$PATH"), "tool", &secrets);
    }
}

#[test]
fn python_under_pyenv_and_asdf_without_running_their_shims() {
    let world = World::with(
        &[".pyenv/versions/3.11.2", ".pyenv/versions/3.11.10", ".asdf/installs/python/3.11.4"].map(python_in).concat(),
    );
    let shim = |manager: &str| format!("#!/bin/sh\n# asdf-plugin: python 3.11.4\ntouch ~/shim-ran # {manager}\n");
    world.write(".pyenv/shims/python3", &shim("pyenv").replace("asdf-plugin", "plugin"));
    world.write(".asdf/shims/python3", &shim("asdf"));
    world.write("project/.python-version", "3.11\r\n");
    world.write(".pyenv/version", "3.11.2\n");
    world.write(".tool-versions", "nodejs 20\npython 3.11.4 # a comment\n");
    world.sh("chmod +x .*/shims/*").ok();
    let prefix = |before: &str| {
        let outcome = world.sh(&format!("{before} bulkhead run -- python3 -c 'import sys; print(sys.executable)'"));
        outcome.ok().replace(world.home.to_str().unwrap(), "~")
    };
    assert_eq!(prefix("PATH=~/.pyenv/shims:$PATH"), "~/.pyenv/versions/3.11.2/bin/python3");
    assert_eq!(prefix("cd project; PATH=~/.pyenv/shims:$PATH"), "~/.pyenv/versions/3.11.10/bin/python3");
    assert_eq!(prefix("PYENV_VERSION=system PATH=~/.pyenv/shims:$PATH"), "/usr/bin/python3");
    assert_eq!(prefix("PATH=~/.asdf/shims:$PATH"), "~/.asdf/installs/python/3.11.4/bin/python3");
    world
        .sh("PYENV_VERSION=../.. PATH=~/.pyenv/shims:$PATH bulkhead run -- python3")
        .refused(127, &["no installed version"]);
    world.sh("test ! -e shim-ran").ok();

    world.write("spy.py", PYTHON_SPY);
    assert_runs_blind(&world, "", "~/.pyenv/versions/3.11.2/bin/python3 spy.py", &["notes", ".pyenv/cache/x"]);
}

#[test]
fn python_under_conda_homebrew_and_nix() {
    let keg = "brew/Cellar/python@3/3.11.1";
    let mut world = World::with(&format!(
        "{}{}{} mkdir -p brew/bin brew/opt brew/Cellar/zlib/1/lib nix/store/b-zlib .nix-profile
         ln -s ../Cellar/python@3/3.11.1/bin/python3 brew/bin/; ln -s ../Cellar/zlib/1 brew/opt/zlib
         echo library | tee brew/Cellar/zlib/1/lib/z nix/store/b-zlib/z; ln -s /nix/store/a-python/bin .nix-profile/bin",
        python_in("miniconda3"),
        python_in(keg),
        python_in("nix/store/a-python"),
    ));
    world.write("spy.py", PYTHON_SPY);
    assert_runs_blind(&world, "", "miniconda3/bin/python3 spy.py", &["miniconda3/.condarc", "miniconda3/envs/other/x"]);
    assert_runs_blind(&world, "", "brew/bin/python3 spy.py", &["notes", "brew/var/postgres/data"]);
    assert_eq!(
        world.sh("bulkhead run -- brew/bin/python3 spy.py brew/opt/zlib/lib/z").ok(),
        "ran\nbrew/opt/zlib/lib/z"
    );

    // A root of the test's own, since the machine's must not get a /nix.
    world.prelude = "r=/run/root; mount --mkdir -t tmpfs -o mode=755 root $r; cp -P /bin /lib* /sbin $r/
        for d in usr etc dev proc sys var stage run/bulkhead; do [ ! -d /$d ] || mount --mkdir --rbind /$d $r/$d; done
        mount --mkdir --bind nix $r/nix; mkdir $r/old; pivot_root $r $r/old"
        .into();
    assert_runs_blind(&world, "", ".nix-profile/bin/python3 spy.py", &["notes"]);
    assert_eq!(
        world.sh("bulkhead run -- .nix-profile/bin/python3 spy.py /nix/store/b-zlib/z").ok(),
        "ran\n/nix/store/b-zlib/z"
    );
}

#[test]
fn python_in_a_venv() {
    let base = python_in(".pyenv/versions/3.11.2");
    for flag in ["", "--copies"] {
        let world =
            World::with(&format!("{base} .pyenv/versions/3.11.2/bin/python3 -m venv --without-pip {flag} app/.venv"));
        let site = world.sh("echo app/.venv/lib/*/site-packages").ok().to_owned();
        world.write(&format!("{site}/spy.py"), PYTHON_SPY);
        assert_runs_blind(&world, "", "app/.venv/bin/python -m spy", &["notes", "app/notes"]);

        world.write("app/pyproject.toml", "");
        world.write("app/.venv/bin/tool", &format!("#!{}/app/.venv/bin/python\nimport editable", world.home.display()));
        world.write("app/src/editable.py", "import spy");
        world.sh(&format!("chmod +x app/.venv/bin/tool; echo ~/app/src > {site}/app.pth")).ok();
        assert_runs_blind(&world, "", "app/.venv/bin/tool", &["notes", "app/notes"]);

        world.sh(&format!("mkdir private; echo made-up > private/key; echo ~/private > {site}/hostile.pth")).ok();
        let hostile = world.sh("bulkhead run -- app/.venv/bin/tool ~/private/key");
        hostile.says(0, &["has an editable install, and the server cannot see"]);
        assert_eq!(hostile.ok(), "ran");

        world.sh(&format!("mkdir app/.aws; echo made-up > app/.aws/key; echo ~/app/.aws > {site}/hostile.pth")).ok();
        for flags in ["", "--read app"] {
            assert_eq!(world.sh(&format!("bulkhead run {flags} -- app/.venv/bin/tool ~/app/.aws/key")).ok(), "ran");
        }
        assert_eq!(world.sh("app/.venv/bin/tool app/.aws/key").ok(), "ran\napp/.aws/key");
    }
}

#[test]
fn a_script_gets_its_package_and_dependencies_but_not_their_secrets() {
    let world = World::with(
        "mkdir -p repo/node_modules/@org repo/node_modules/hoisted repo/packages/lib repo/packages/app/dist
         ln -s ../../packages/lib repo/node_modules/@org/lib; touch repo/node_modules/hoisted/index.js repo/packages/lib/index.js",
    );
    world.write("repo/packages/lib/package.json", r#"{"name": "@org/lib"}"#);
    world.write(
        "repo/packages/app/package.json",
        r#"{"name": "@org/app", "dependencies": {"@org/lib": "*", "hoisted": "1"}}"#,
    );
    world.write("repo/packages/app/dist/package.json", r#"{"type": "commonjs"}"#);
    world.write(
        "repo/packages/app/dist/main.js",
        &format!("require('../package.json'); require('hoisted'); require('@org/lib');{NODE_SPY}"),
    );
    let secrets = ["repo/notes", "repo/packages/other/x", "repo/packages/app/.env", "repo/packages/lib/.npmrc"];
    assert_runs_blind(&world, "", "node repo/packages/app/dist/main", &secrets);
    assert_eq!(world.audit_log()[0]["server"], "app");
}

#[test]
fn a_package_cannot_widen_its_view_with_a_linked_dependency() {
    let world = World::with("mkdir -p cloned/node_modules private; ln -s ~/private cloned/node_modules/private");
    world.write("private/package.json", r#"{"name": "private"}"#);
    world.write("cloned/package.json", r#"{"name": "cloned", "dependencies": {"private": "*"}}"#);
    world.write("cloned/main.js", NODE_SPY);
    let command = "node cloned/main.js private/package.json";
    let sandboxed = world.sh(&format!("bulkhead run -- {command}"));
    sandboxed.says(0, &["the dependency private is a link, and the server cannot see"]);
    assert_eq!((sandboxed.ok(), world.sh(command).ok()), ("ran", "ran\nprivate/package.json"));
}

#[test]
fn a_loose_script_comes_alone_and_home_is_never_a_package() {
    let world = World::with("echo '{\"name\": \"home\"}' > package.json; touch pyproject.toml");
    world.write("spy.js", NODE_SPY);
    world.write("scripts/spy.py", PYTHON_SPY);
    assert_runs_blind(&world, "", "node spy.js", &["notes"]);
    assert_runs_blind(&world, "", "python3 scripts/spy.py", &["notes", "scripts/other.py"]);
    world.sh("bulkhead run -- node ~").refused(125, &["too much to be a server's package"]);
}

#[test]
fn code_is_read_only() {
    let world = World::with("mkdir app; echo {} > app/package.json");
    world.write("app/main.js", "require('fs').appendFileSync(__filename, ' ')");
    world.sh("bulkhead run -- node app/main.js").says(1, &["EROFS"]);
    world.sh("node app/main.js && bulkhead run --write app -- node app/main.js").ok();
}

#[test]
fn a_node_modules_link_that_a_server_planted_is_not_followed() {
    let world = World::with("mkdir app");
    world.write("other/node_modules/private.js", "made-up");
    world.write("app/main.js", NODE_SPY);
    world.run("--write app", "ln -s ~/other/node_modules app/node_modules").ok();
    let command = "node app/main.js other/node_modules/private.js";
    assert_eq!(world.sh(&format!("bulkhead run --write app -- {command}")).ok(), "ran");
    assert_eq!(world.sh(command).ok(), "ran\nother/node_modules/private.js");
}
