//! uvx and uv, as people write them.

use bulkhead_tests::{Outcome, Shell};

use crate::{identity, internet, run};

const GREET: &str =
    "import importlib.metadata as m; print(sorted(f'{d.name} {d.version}' for d in m.distributions()), sys.argv[1:])";

#[test]
#[ignore = "slow: --full runs it"]
fn each_form_does_what_the_real_launcher_does() {
    let net = internet();
    for version in ["1.0", "2.0"] {
        net.publish_wheel(("greet", version), GREET, "Provides-Extra: more\nRequires-Dist: other; extra == 'more'\n");
    }
    net.publish_wheel(("other", "1.0"), GREET, "");
    net.publish_source(("unbuilt", "1.0"), GREET, "");
    for command in [
        "uvx greet --from 'a b'",
        "uvx -q greet@latest",
        "uvx greet@1.0",
        "uvx --from 'greet<2' greet",
        "uvx --from 'greet[more]' other",
        "uvx 'greet[more]==1.0'",
        "uv tool run --with other --python 3.11 greet",
        "uvx --index-url https://open.corp.test/simple other",
        "uvx -p3.11 unbuilt",
        "uvx --python '>=3.10' other",
        "uvx --python '>=3.10,<3.14' other",
        "uv run --with other,greet python -c 'import greet; print(greet.__name__)'",
    ] {
        let outcome = run(&net, command);
        assert_eq!(outcome.ok(), net.world.sh(command).ok(), "{command}");
        assert!(!outcome.stderr.contains("real launcher"), "{outcome:?}");
    }
    run(&net, "uvx --python 3.99 greet").refused(127, &["Python 3.99 is missing", "uv python install 3.99"]);
    let seen = net.seen();
    run(&net, "uvx greet").ok();
    assert_eq!(net.seen(), seen);
}

#[test]
fn bytecode_is_made_by_the_first_start_unless_uv_is_told_to_compile() {
    let net = internet();
    let places = |name: &str| net.world.sh(&format!("find .local -name '{name}.*.pyc'")).ok().to_owned();
    for (name, variable, place) in
        [("lazy", "", "/.cache/python-bytecode/"), ("eager", "UV_COMPILE_BYTECODE=1", "/store/")]
    {
        net.publish_wheel((name, "1.0"), "pass", "");
        net.world.sh(&format!("{variable} bulkhead install -- uvx {name}")).ok();
        assert_eq!(places(name).is_empty(), name == "lazy");
        run(&net, &format!("uvx {name}")).ok();
        assert!(places(name).contains(place) && places(name).lines().count() == 1, "{}", places(name));
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_private_repository_is_fetched_with_gits_login_which_its_code_never_sees() {
    let net = internet();
    let look = "env; cat /proc/*/environ /proc/*/cmdline; grep -r made-up /.package ~; echo built";
    net.python_project("r", ("from-git", "1.0"), "print(REPORT)", &look.replace("made-up", "made.up"), "");
    let scripts = serde_json::json!({ "prepare": "sh on_build.sh > report 2>&1" });
    let manifest = serde_json::json!({ "name": "from-git", "version": "1.0.0", "bin": "run.sh", "scripts": scripts });
    net.world.write("r/package.json", &manifest.to_string());
    net.world.write("r/run.sh", "#!/bin/sh\ncat $(dirname $(realpath $0))/report");
    net.world
        .sh("cd r; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a
         git clone -q --bare . ../hosts/private.git")
        .ok();
    let commands = ["uvx", "npx -y"].map(|it| format!("{it} git+https://api.example.test/private.git"));
    for command in &commands {
        run(&net, command).refused(125, &["its git source wants a login"]);
    }
    net.world.write(".git-credentials", "https://me:made-up-git-login@api.example.test\n");
    net.world.sh("git config --global credential.helper store").ok();
    for command in &commands {
        net.world
            .sh(&format!("bulkhead run --name s --untrusted -- {command}"))
            .refused(125, &["its git source wants a login"]);
        let outcome = run(&net, command);
        assert!(outcome.ok().ends_with("built") && !outcome.stdout.contains("made-up-git"), "{outcome:?}");
        net.world
            .sh(&format!("bulkhead run --name s --untrusted -- {command}"))
            .refused(125, &["a repository that is not public"]);
    }
    net.world.sh("! grep -rl made-up-git .local && ! find .local -name .repositories | grep .").ok();
    net.world.sh("bulkhead update").ok();
}

#[test]
fn the_store_serves_a_project_that_is_no_package_at_its_locked_versions() {
    let net = internet();
    net.publish_wheel(("other", "1.0"), "pass", "");
    net.publish_wheel(("greet", "1.0"), "pass", "Requires-Dist: other\n");
    net.world.write(
        "p/pyproject.toml",
        "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['greet']",
    );
    net.world.write("p/words.py", "import importlib.metadata as m\nversion = m.version('other')");
    net.world.write("p/server.py", "import greet, words; print(words.version)");
    net.world.sh("cd p; uv lock -q").ok();
    net.publish_wheel(("other", "2.0"), "pass", "");
    let command = "uv --directory p run server.py";
    let (outcome, first) = (run(&net, command), identity(&net, &format!("-- {command}")));
    assert!(outcome.ok() == "1.0" && !outcome.stderr.contains("real launcher"), "{outcome:?}");
    net.world.sh("cd p; test ! -e .venv && uv lock -q --upgrade --refresh").ok();
    assert_eq!(run(&net, command).ok(), "2.0");
    // It is the same server under the real launcher.
    net.world.sh("echo '\n[tool.uv]' >> p/pyproject.toml").ok();
    run(&net, command).says(0, &["cannot serve a project that has no .venv"]);
    assert_eq!(identity(&net, &format!("-- {command}")), first);
}

#[test]
fn the_store_serves_a_project_that_is_a_package_and_runs_its_code_as_it_is_now() {
    let net = internet();
    net.publish_wheel(("other", "1.0"), "pass", "");
    let project = |program: &str| {
        format!(
            "[project]\nname = 'own'\nversion = '7'\ndependencies = ['other']\nscripts.{program} = 'own:main'
             [build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'"
        )
    };
    let code =
        |word: &str| format!("import other, importlib.metadata as m\ndef main(): print('{word}', m.version('own'))");
    net.world.write("p/pyproject.toml", &project("serve"));
    net.world.write("p/src/own/__init__.py", &code("first"));
    net.world.sh("cd p; uv lock -q").ok();
    let outcome = run(&net, "uv --directory ~/p run serve");
    assert!(outcome.ok() == "first 7" && !outcome.stderr.contains("real launcher"), "{outcome:?}");

    net.world.write("p/src/own/__init__.py", &code("edited"));
    assert_eq!((run(&net, "uv --directory ~/p run serve").ok(), net.world.audited("install").len()), ("edited 7", 1));
    net.world.write("p/pyproject.toml", &project("renamed"));
    assert_eq!(run(&net, "uv --directory ~/p run renamed").ok(), "edited 7");
    net.world.sh("test ! -e p/.venv").ok();
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_git_source_over_ssh_is_fetched_with_a_key_that_its_build_never_sees() {
    let net = internet();
    net.python_project(
        "r",
        ("from-git", "1.0"),
        "print(REPORT)",
        "cat ~/.ssh/id_ed25519 ~/key; ssh-add -L; echo built",
        "",
    );
    net.world
        .sh("set -e; mkdir .ssh; ssh-keygen -q -N '' -t ed25519 -f key; cd r
             git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a")
        .ok();
    let (_server, _sshd) = net.start_sshd(&net.world.home.join("key.pub"));
    let spec = |folder: &str| format!("uvx --from git+ssh://root@api.example.test$HOME/{folder} from-git");
    let is_built = |outcome: Outcome| {
        assert!(
            outcome.ok().ends_with("built") && !outcome.stdout.contains("AAAA") && !outcome.stdout.contains("PRIVATE"),
            "{outcome:?}"
        );
    };
    run(&net, &spec("r")).refused(125, &["its git source wants a login"]);
    is_built(net.world.sh(&format!("ssh-agent sh -c 'ssh-add -q key; bulkhead run --name s -- {}'", spec("r"))));
    net.world.sh("cp key .ssh/id_ed25519; cp -r r r2").ok();
    net.world.sh(&format!("bulkhead run --name s --untrusted -- {}", spec("r2"))).refused(125, &["wants a login"]);
    is_built(run(&net, &spec("r2")));
}

#[test]
fn exclude_newer_can_be_turned_off_for_all_or_for_one_index() {
    let net = internet();
    let cutoff = "exclude-newer = '2001-01-01'\n";
    let index = "[[index]]\nurl = 'https://open.corp.test/simple'\nexclude-newer = false";
    net.world.write("system/uv/uv.toml", cutoff);
    for (name, own) in [("a", ""), ("b", "exclude-newer = false"), ("c", index)] {
        net.publish_wheel((name, "1.0"), "print('ran')", "");
        net.world.write(".config/uv/uv.toml", own);
        for start in ["", "bulkhead run --"] {
            let outcome = net.world.sh(&format!("XDG_CONFIG_DIRS=~/system {start} uvx {name}"));
            assert_eq!(outcome.stdout == "ran\n", name != "a", "{start} {name}: {outcome:?}");
        }
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_git_source_is_built_and_pinned_by_its_commit() {
    let net = internet();
    net.python_project("r", ("from-git", "1.0"), "print(REPORT)", "echo built", "");
    let commit = net.world.sh("cd r; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a
         git clone -q --bare . ../hosts/repo.git; git rev-parse HEAD");
    for command in
        ["uvx --from git+https://api.example.test/repo.git from-git", "uvx git+https://api.example.test/repo.git"]
    {
        assert_eq!(run(&net, command).ok(), "built");
    }
    assert!(net.world.sh("bulkhead list").ok().contains(commit.ok()));
}

#[test]
fn uv_run_uses_a_projects_own_environment_or_else_the_real_launcher() {
    let net = internet();
    net.publish_wheel(("other", "1.0"), "pass", "");
    net.python_project(
        "p",
        ("own", "1.0"),
        "import other; print(os.path.basename(os.getcwd()))",
        "",
        "Requires-Dist: other\n",
    );
    net.world.write("p/server.py", "import own; own.main(); print(open('.env').read() or 'masked')");
    net.world.write("p/.env", "secret");
    let commands = [("uv --directory p run server.py", "p\nmasked"), ("uv run --directory ~/p own", "p")];
    for has_venv in [false, true] {
        for (command, expected) in commands {
            let outcome = run(&net, command);
            assert_eq!(outcome.ok(), expected);
            assert_eq!(outcome.stderr.contains("cannot serve a project that has no .venv"), !has_venv, "{outcome:?}");
        }
        assert_eq!(net.world.sh("test -e p/.venv -o -e p/uv.lock").status == 0, has_venv);
        assert_eq!(net.world.sh(commands[0].0).ok(), "p\nsecret");
    }
}

#[test]
fn uv_run_serves_a_loose_script() {
    let net = internet();
    net.publish_wheel(("other", "1.0"), "pass", "");
    net.world.write("plain.py", "print('plain')");
    net.world.write("with.py", "import other; print('with')");
    net.world.write("inline.py", "# /// script\n# dependencies = ['other']\n# ///\nimport other; print('inline')");
    assert_eq!(run(&net, "uv run plain.py").ok(), "plain");
    assert_eq!(run(&net, "uv run --with other with.py").ok(), "with");
    net.world
        .sh("mkdir v; cd v; uv venv -q; uv pip install -q other; cp ../with.py .; echo other > ../requirements.txt")
        .ok();
    assert_eq!(run(&net, "uv --directory v run with.py").ok(), "with");
    assert_eq!(run(&net, "uv run --with-requirements requirements.txt with.py").ok(), "with");
    let inline = run(&net, "uv run inline.py");
    assert_eq!(inline.ok(), "inline");
    assert!(!inline.stderr.contains("real launcher"), "{inline:?}");
}
