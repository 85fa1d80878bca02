//! uvx runs the code that the user's own settings choose.

use bulkhead_tests::internet::Internet;
use bulkhead_tests::packages::REGISTRY_TOKEN;
use bulkhead_tests::{Shell, advice};

use crate::{internet, run};

/// PyPI has a later version of `tool` than the company's index, and than the folder `wheels`.
fn with_two_tools() -> Internet {
    let net = internet();
    net.publish_wheel(("tool", "1.0"), "print('ours')", "");
    net.world
        .sh("cp -r hosts/published/pypi wheels; mkdir hosts/own.corp.test; mv hosts/published/pypi hosts/own.corp.test")
        .ok();
    net.publish_wheel(("tool", "2.0"), "print('stranger')", "");
    net.publish_wheel(("other", "1.0"), "print('other')", "");
    net
}

const OURS: &str = "[[index]]\nurl = 'https://own.corp.test/simple'\n";

#[test]
#[ignore = "slow: --full runs it"]
fn each_setting_that_uv_reads_chooses_the_source() {
    let mut net = with_two_tools();
    let (wheels, prelude) = (net.world.home.join("wheels").display().to_string(), net.world.prelude.clone());
    let flat = format!("[[index]]\nurl = '{wheels}'\nformat = 'flat'\n");
    for (system, user, variables, expected) in [
        ("", "no-index = true\nfind-links = ['../../wheels']", "", "ours"),
        ("", "no-index = true", "UV_FIND_LINKS=~/wheels", "ours"),
        ("", &flat, "", "ours"),
        ("", &format!("{flat}default = true"), "", "ours"),
        (OURS, "", "", "ours"),
        (OURS, "", "UV_NO_SYSTEM_CONFIG=1", "stranger"),
        ("", OURS, "UV_NO_CONFIG=1", "stranger"),
        ("", "", "UV_CONSTRAINT=~/constraints UV_FIND_LINKS=~/wheels", "ours"),
        ("", &format!("{OURS}name = 'corp'\nexplicit = true"), "UV_INDEX=corp", "ours"),
        ("", "no-index = true", "", ""),
        ("", &format!("{OURS}default = true\nexplicit = true"), "", ""),
    ] {
        net.world.prelude = prelude.clone();
        net.world.put_in_etc("xdg/uv/uv.toml", system);
        net.world.write(".config/uv/uv.toml", user);
        net.world.write("constraints", "tool<2");
        // The second has a flag that only the real launcher understands.
        for command in ["bulkhead run -- uvx tool", "bulkhead run -- uvx --no-sources tool", "uvx tool"] {
            let outcome = net.world.sh(&format!("rm -rf .local .cache; {variables} {command}"));
            assert_eq!(outcome.stdout.trim(), expected, "{system} {user} {variables} {command}: {outcome:#?}");
            assert!(!outcome.stderr.contains("cannot ask"), "{outcome:#?}");
        }
    }
}

#[test]
fn a_source_that_is_not_understood_is_refused() {
    let net = with_two_tools();
    net.world.write("overrides", "tool @ https://own.corp.test/files/tool-1.0-py3-none-any.whl");
    for (user, variables, cause) in [
        ("future-index = 'https://own.corp.test'", "", "`future-index` in"),
        (&format!("{OURS}artifact-base-url = 'https://own.corp.test'"), "", "`artifact-base-url` in"),
        ("", "UV_PROXY_INDEX=a=https://own.corp.test", "`UV_PROXY_INDEX` in"),
        ("", "UV_OVERRIDE=~/overrides", "`UV_OVERRIDE` in"),
        ("", "UV_CONFIG_FILE=uv.toml", "is a relative path"),
        ("", "UV_FIND_LINKS=~", "an install may not read"),
    ] {
        net.world.write(".config/uv/uv.toml", user);
        for flag in ["", "--no-sources"] {
            net.world.sh(&format!("{variables} bulkhead run -- uvx {flag} tool")).refused(125, &[cause]);
        }
    }
    net.world.sh("bulkhead run --set UV_NO_INDEX=1 -- uvx tool").refused(125, &["an install does not get"]);
    assert!(!net.seen().contains("pypi.org"));
}

#[test]
fn a_projects_settings_are_refused_where_uv_would_follow_them() {
    let net = with_two_tools();
    net.world.write("p/uv.toml", OURS);
    let (command, in_project) = ("uv run --with tool tool", |command: &str| net.world.sh(&format!("cd p; {command}")));
    assert_eq!(in_project(command).ok(), "ours");
    let refused = in_project(&format!("bulkhead run -- {command}"));
    refused.refused(125, &["p/uv.toml names another source"]);
    in_project(advice::command(&refused.stderr, "your usual source")).ok();
    assert_eq!(in_project(&format!("bulkhead run -- {command}")).ok(), "stranger");
    assert_eq!(
        in_project("bulkhead prune tool > /dev/null; uvx tool; bulkhead run -- uvx tool").ok(),
        "stranger\nstranger"
    );
}

#[test]
fn a_tool_that_the_user_has_installed_stays_theirs() {
    let net = with_two_tools();
    net.world.sh("uv tool install wheels/*").ok();
    for (words, expected) in [
        ("tool", "ours"),
        ("--from 'tool>=1,<3' tool", "ours"),
        ("--python 3.11 tool@1.0", "ours"),
        ("tool@latest", "stranger"),
        ("tool@2.0", "stranger"),
        ("--isolated tool", "stranger"),
        ("--with other tool", "stranger"),
        ("--index https://open.corp.test/simple tool", "stranger"),
    ] {
        let both = net.world.sh(&format!("bulkhead run -- uvx {words}; uvx {words}"));
        assert_eq!(both.ok(), format!("{expected}\n{expected}"), "{words}");
    }
    // An entry that is not trusted gets no more through it than by naming its files.
    let untrusted =
        |words: &str| net.world.sh(&format!("mkdir -p p; cd p; bulkhead run --name s --untrusted -- uvx {words}"));
    assert_eq!(untrusted("tool").ok(), "ours");
    untrusted("--from tool python -c pass").refused(125, &["outside this project"]);
    untrusted("--from tool /usr/bin/true").refused(125, &["has no program called"]);
    run(&net, "uvx --no-sources tool").refused(125, &["would not see your copy"]);
}

#[test]
#[ignore = "slow: --full runs it"]
fn the_real_launcher_does_not_overrule_the_index_of_a_project_a_script_or_a_flag() {
    let net = with_two_tools();
    let project = "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['tool']";
    let (ours, public) = ("'https://own.corp.test/simple'", "'https://open.corp.test/simple'");
    let as_table = format!("[[tool.uv.index]]\nurl = {ours}\ndefault = true");
    net.world.write("other.toml", &format!("{OURS}default = true"));
    let commands = ["uv run --directory p tool", "uv run s/main.py", "uvx --config-file other.toml tool"];
    for (index, user, variables) in [
        (as_table.clone(), String::new(), String::new()),
        (as_table, String::new(), format!("UV_INDEX_URL={public}")),
        (format!("[tool.uv]\nindex-url = {ours}"), String::new(), String::new()),
        (format!("[tool.uv]\nindex-url = {ours}"), format!("index-url = {public}"), String::new()),
        (format!("[tool.uv]\nextra-index-url = [{ours}]"), format!("extra-index-url = [{public}]"), String::new()),
    ] {
        net.world.write(".config/uv/uv.toml", &user);
        net.world.write("p/pyproject.toml", &format!("{project}\n{index}"));
        let metadata = format!("/// script\ndependencies = ['tool']\n{index}\n///").replace('\n', "\n# ");
        net.world.write("s/main.py", &format!("# {metadata}\nimport tool\ntool.main()"));
        for command in commands {
            let start = |launcher: &str| {
                net.world.sh(&format!("rm -rf .local .cache p/.venv p/uv.lock; {variables} {launcher} {command}"))
            };
            let (plain, sandboxed) = (start(""), start("bulkhead run --allow private:own.corp.test --"));
            assert_eq!((plain.ok(), sandboxed.ok()), ("ours", "ours"), "{index} {user} {variables} {command}");
        }
    }
    for command in commands {
        net.world.sh("rm -rf .local").ok();
        let blocked = run(&net, command);
        assert!(blocked.stdout.is_empty() && blocked.stderr.contains("own.corp.test"), "{blocked:#?}");
    }
    assert!(!net.seen().contains("pypi.org"));
}

#[test]
fn an_index_that_hides_its_packages_from_strangers_is_never_asked_without_its_login() {
    let net = with_two_tools();
    let address = "https://own.corp.test/hidden/simple";
    let start =
        |command: &str| net.world.sh(&format!("rm -rf .cache .local/share/bulkhead; bulkhead run -- {command}"));
    net.world.write(".config/uv/uv.toml", &format!("[[index]]\nurl = '{address}'\nauthenticate = 'always'"));
    start("uvx tool").refused(125, &["uv logs in to https://own.corp.test", "~/.netrc"]);

    net.world.write(".config/uv/uv.toml", &format!("[[index]]\nurl = '{address}'"));
    assert_eq!(net.world.sh("uvx tool; rm -rf .cache").ok(), "stranger");
    for login in [
        format!("echo machine own.corp.test login me password {REGISTRY_TOKEN} > .netrc"),
        format!("rm .netrc; uv auth login {address} --username me --password {REGISTRY_TOKEN}"),
    ] {
        net.world.sh(&login).ok();
        assert_eq!((start("uvx tool").ok(), net.world.sh("uvx tool").ok()), ("ours", "ours"), "{login}");
        start("uvx --no-sources tool").refused(125, &["could seem to lack your packages"]);
    }
    let by_hand =
        "uv venv -q v; uv pip install -q --python v tool; bulkhead run -- v/bin/python -c 'import tool; tool.main()'";
    assert_eq!(net.world.sh(by_hand).ok(), "ours");
    net.publish_source(("built", "1.0"), "print('built')", "");
    let refused = start("uvx built");
    refused.refused(125, &["built from source", "uv tool install"]);
    assert_eq!(net.world.sh("uv tool install built; bulkhead run -- uvx built").ok(), "built");
}

#[test]
fn a_password_with_a_slash_is_refused_and_never_shown_or_stored() {
    let net = with_two_tools();
    for credentials in ["me:made/up-secret", "me:1234?up-secret", "me:made#up-secret", "made/up-secret"] {
        let url = format!("'https://{credentials}@own.corp.test/simple'");
        for (variable, command) in [
            ("UV_DEFAULT_INDEX", "uvx tool"),
            ("UV_INDEX", "uvx --no-sources tool"),
            ("npm_config_registry", "npx -y tool"),
        ] {
            let refused = net.world.sh(&format!("{variable}={url} bulkhead run -- {command}"));
            refused.refused(125, &["https://own.corp.test cannot be used", "%2F"]);
            let explained = net.world.sh(&format!("{variable}={url} bulkhead explain -- {command}"));
            for text in [refused.stderr, explained.stdout, explained.stderr] {
                assert!(!text.contains("up-secret"), "{text}");
            }
        }
    }
    let escaped = "UV_DEFAULT_INDEX=https://me:made%2Fup-secret@own.corp.test/simple bulkhead run -- uvx tool";
    assert_eq!(net.world.sh(escaped).ok(), "ours");
    assert_eq!(net.world.sh("test -d .local && { grep -rl up-secret .local; echo $?; }").ok(), "1");
}
