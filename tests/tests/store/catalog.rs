//! The catalog's grants, users' own entries and profiles, and `try`.

use bulkhead_tests::catalog::case;
use bulkhead_tests::{Shell, stage};
use serde_json::Value;

use crate::{internet, run};

const GITHUB: &str = "@modelcontextprotocol/server-github";

#[test]
fn only_the_server_itself_gets_its_grants() {
    let net = internet();
    let gets_them = |flags: &str, command: &str| {
        let plan = net
            .world
            .sh(&format!("GITHUB_PERSONAL_ACCESS_TOKEN=t bulkhead explain --name github {flags} -- {command}"));
        let grants = ["allow api.github.com", "GITHUB_PERSONAL_ACCESS_TOKEN"].map(|it| plan.ok().contains(it));
        assert_eq!(grants[0], grants[1]);
        grants[0]
    };
    for command in
        [format!("npx -y {GITHUB}@1"), format!("npx -p {GITHUB} mcp-server-github"), format!("bunx {GITHUB}")]
    {
        assert!(gets_them("", &command), "{command}");
    }
    for command in [
        format!("npx {GITHUB}@npm:evil"),
        format!("npx {GITHUB}@github:a/evil"),
        format!("npx -p {GITHUB} -p evil mcp-server-github"),
        format!("npx -p {GITHUB} env"),
        format!("npx -p {GITHUB} -c env"),
        format!("npx --registry https://open.corp.test {GITHUB}"),
        format!("npx --@modelcontextprotocol:registry=https://open.corp.test {GITHUB}"),
        format!("npx --node-options=-r/evil {GITHUB}"),
        format!("deno run -A --import-map=evil npm:{GITHUB}"),
    ] {
        assert!(!gets_them("", &command), "{command}");
    }
    for flags in ["--no-catalog", "--set NODE_OPTIONS=-r/evil", "--set NPM_CONFIG_REGISTRY=https://open.corp.test"] {
        assert!(!gets_them(flags, &format!("npx {GITHUB}")), "{flags}");
    }
    net.log_in();
    assert!(gets_them("", &format!("npx {GITHUB}")), "the user's own mirror is no other identity's");
}

#[test]
fn a_catalog_entry_gives_way_to_the_user_and_to_the_ceilings() {
    let mut net = internet();
    net.world.sh("mkdir notes").ok();
    let grants = |net: &crate::Internet, flags: &str, path: &str| {
        let explain = format!("bulkhead explain {flags} -- npx @modelcontextprotocol/server-filesystem {path}");
        net.world
            .sh(&format!("{explain} | grep -E '^(read|write|warnings) ' | tr -s ' ' | sed \"s,$HOME,~,\""))
            .ok()
            .to_owned()
    };
    assert_eq!(grants(&net, "", "~/notes"), "write ~/notes");
    assert_eq!(grants(&net, "--read notes", "~/notes"), "read ~/notes");
    assert!(grants(&net, "", "~").starts_with("warnings the server cannot see ~, which is never granted unasked"));

    net.world
        .put_in_etc("bulkhead/policy.toml", "[ceilings]\nwrite = ['/srv']\nallow = ['*.corp.test']\nmemory = '1500M'");
    assert_eq!(grants(&net, "", "~/notes"), "warnings the operator's ceilings keep ~/notes from the server");
    let browser = net.world.sh("bulkhead explain -- npx @playwright/mcp");
    assert!(browser.ok().contains("1500M of memory") && !browser.ok().contains("allow *"), "{browser:?}");
    net.publish_greeter("greet", "1.0.0");
    run(&net, "npx greet").refused(125, &["blocked registry.npmjs.org"]);
}

#[test]
fn try_lists_tools_calls_one_and_sums_up_denials() {
    let net = internet();
    let slack = case("server-slack");
    let trial = |flags: &str| net.world.sh(&format!("{} bulkhead try {flags} -- {}", slack.variables, slack.command));
    let good = trial("--call slack_list_channels --arguments '{\"limit\": 3}'");
    for phrase in
        ["Slack MCP Server 1.0.0, tools: 8", "  slack_post_message  ", "from-the-stand-in", "No connection was denied"]
    {
        assert!(good.ok().contains(phrase), "{phrase}: {good:?}");
    }
    assert!(net.seen().contains("limit=3"));
    assert!(
        trial("--deny slack.com --call slack_list_channels").stdout.ends_with("Denied:\n  slack.com (deny rule)\n")
    );
    trial("--call x --arguments [").refused(125, &["--arguments takes a JSON object"]);
    net.world.sh("bulkhead try -- false").says(1, &["ended before it answered initialize"]);
    net.world.sh("bulkhead try --timeout 1 -- sleep 100").says(1, &["did not answer initialize in 1 seconds"]);
    assert!(net.world.leftovers().is_empty());
}

/// The manual shows these two files.
#[test]
fn the_examples_add_a_server_and_extend_a_profile() {
    let net = internet();
    let program =
        "echo $WEATHER_API_KEY $NODE_NO_WARNINGS; cat ~/.config/company/settings; curl -sS https://api.example.test";
    net.publish_npm("@example/weather-mcp", "1.0.0", program, Value::Null, "");
    net.world.write(".config/company/settings", "ours\n");
    let launch = || net.world.sh("WEATHER_API_KEY=key bulkhead run -- npx -y @example/weather-mcp");
    assert_eq!(launch().stdout, "\n");
    net.world
        .sh(&format!("cp -r {0}/examples/profiles {0}/examples/catalog.toml .config/bulkhead", stage().display()))
        .ok();
    assert_eq!(launch().ok(), "key 1\nours\nhello from 44.128.200.1 over HTTP/2.0");
}

#[test]
fn a_users_profile_claims_a_program_and_changes_its_system_calls() {
    let net = internet();
    net.world.sh("mkdir b; cp $(realpath /usr/bin/python3) b/snake").ok();
    let probe =
        "b/snake -c 'import ctypes; c = ctypes.CDLL(None); print(c.msgget(0, 0o600) >= 0, c.shmget(0, 1, 0o600) >= 0)'";
    assert_eq!(run(&net, probe).ok(), "False True");
    let profile = |text: &str| net.world.write(".config/bulkhead/profiles/snake.toml", text);
    profile("programs = ['snake']\nextends = 'python'\nsyscalls = { allow = ['msgget'], deny = ['shmget'] }");
    assert_eq!(run(&net, probe).ok(), "True False");
    for (text, complaint) in [
        ("syscalls.allow = ['ptrace']", "no profile may allow `ptrace`"),
        ("syscalls.deny = ['shmgte']", "no system call `shmgte`"),
        ("extends = 'snake'", "extends itself"),
        ("\nprogrms = []", "snake.toml, line 2"),
    ] {
        profile(text);
        run(&net, probe).refused(125, &[complaint]);
    }
}

#[test]
fn the_catalog_builds_hosts_from_what_a_trusted_entry_names() {
    let net = internet();
    net.publish_greeter("tracker", "1.0.0");
    net.world.write(".aws/config", "[default]\nregion = eu-north-1\n");
    net.world.write(
        ".config/bulkhead/catalog.toml",
        "[npm.tracker]
         env = ['TOKEN', 'SITE', 'URL', 'DB', 'DB_PORT']
         allow_named = ['{$SITE}.example.test', '$URL', '$DB port $DB_PORT or 5432', 'logs.{aws_region}.example.test']
         secret_named = ['TOKEN@$URL']
         hold_if_named = ['--insecure']",
    );
    let grants = |variables: &str, flags: &str, args: &str| {
        let explain =
            format!("TOKEN=made-up-token {variables} bulkhead explain --json --name s {flags} -- npx tracker {args}");
        let pick = r#"jq -r '[.sandbox.grants[] | select(.kind == "allow" or .kind == "secret").value] | join(" ")'"#;
        net.world.sh(&format!("{explain} | {pick}")).ok().replace("private:", "").replace(".example.test", "")
    };
    assert_eq!(grants("SITE=team DB=db.example.test", "", ""), "team db:5432 logs.eu-north-1");
    assert_eq!(grants("SITE=evil.test/ DB=db.example.test DB_PORT=7", "", ""), "db:7 logs.eu-north-1");
    assert_eq!(grants("URL=https://api.example.test/v1", "", ""), "api logs.eu-north-1 TOKEN@api");
    assert_eq!(grants("URL=http://api.example.test", "", ""), "api:80 logs.eu-north-1");
    assert_eq!(grants("URL=https://api.example.test", "", "--insecure"), "api logs.eu-north-1");
    assert_eq!(grants("URL=https://api.example.test SITE=team", "--untrusted", ""), "");
    assert_eq!(grants("URL=https://api.example.test", "--untrusted --allow api.example.test", ""), "api");
    net.world.sh("! TOKEN=made-up-token bulkhead explain --name s --untrusted -- npx tracker | grep TOKEN").ok();
    net.world.write_policy("[servers.s]\nenv = ['TOKEN']\nallow = ['api.example.test']");
    assert_eq!(grants("URL=https://api.example.test", "--untrusted", ""), "api TOKEN@api");
}
