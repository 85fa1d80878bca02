use bulkhead_tests::docker::{self, Container, HOOKED, Host};
use bulkhead_tests::{Shell, USERS};

const SECRETS: &str =
    "-e CLAUDE_CODE_OAUTH_TOKEN=canary-oauth -e ANTHROPIC_API_KEY=canary-api -e TRINITY_MCP_API_KEY=canary-mcp";
/// Counts the secrets in every environment, this script's own included.
const IN_ENVIRONMENTS: &str =
    "cat /proc/[0-9]*/environ 2> /dev/null | tr '\\0' '\\n' | grep =canary- | sort -u | wc -l";

#[test]
fn the_default_secrets_leave_every_environment_for_a_tmpfs() {
    assert_eq!(Container::new(SECRETS).sh(IN_ENVIRONMENTS).ok(), "3");
    for uid in USERS {
        let container = Container::new(&format!("{HOOKED} {SECRETS} -e TRINITY_AGENT_AUTH_TOKEN=stays --user {uid}"));
        assert_eq!(container.sh(IN_ENVIRONMENTS).ok(), "0");
        assert_eq!(
            container.sh("echo $TRINITY_AGENT_AUTH_TOKEN; tr '\\0' '\\n' < /proc/1/environ | grep -c _FILE=").ok(),
            "stays\n3"
        );
        for reader in USERS {
            let read = "cat $CLAUDE_CODE_OAUTH_TOKEN_FILE $ANTHROPIC_API_KEY_FILE /run/secrets/TRINITY_MCP_API_KEY";
            assert_eq!(container.exec(&format!("--user {reader}"), read).ok(), "canary-oauthcanary-apicanary-mcp");
        }
        assert_eq!(
            container.sh("stat -f -c %T /run/secrets; stat -c '%a %u %g' /run/secrets/* | uniq").ok(),
            "tmpfs\n440 1000 0"
        );
        container.exec("--user 2000:2000", "cat $ANTHROPIC_API_KEY_FILE").refused(1, &["Permission denied"]);
        assert_eq!(container.sh("bulkhead run --read /run -- ls -A /run/secrets").ok(), "");
    }
}

#[test]
fn no_secret_stays_in_the_bundle_or_the_hand_over() {
    let holders = |flags: &str| {
        let container = Container::new(&format!("{flags} -e ANTHROPIC_API_KEY=left-on-the-host"));
        let folders = format!(
            "$(find /run -type d -name {} 2> /dev/null) $(grep -rl {0} /run/bulkhead-hook | xargs -r dirname)",
            container.id
        );
        Host.sh(&format!("grep -rl -D skip left-on-the-host {folders} /dev/null; true")).ok().to_owned()
    };
    assert!(holders("").contains("config.json"));
    assert_eq!(holders(HOOKED), "");
}

#[test]
fn a_secret_that_exec_brings_gets_a_file_of_its_own() {
    let container = Container::new(&format!("{HOOKED} --user 1000 -e ANTHROPIC_API_KEY=canary-old"));
    let script = format!("echo $ANTHROPIC_API_KEY_FILE $(cat $ANTHROPIC_API_KEY_FILE) $({IN_ENVIRONMENTS})");
    for _ in 0..2 {
        assert_eq!(
            container.exec("-e ANTHROPIC_API_KEY=canary-new", &script).ok(),
            "/run/secrets/ANTHROPIC_API_KEY.1 canary-new 0"
        );
    }
    assert_eq!(container.exec("", &script).ok(), "/run/secrets/ANTHROPIC_API_KEY canary-old 0");

    container.exec("--user 0", "ln -s /etc/planted /run/secrets/TRINITY_MCP_API_KEY.1").ok();
    let planted = container.exec("-e TRINITY_MCP_API_KEY=x", "echo $TRINITY_MCP_API_KEY_FILE; test ! -e /etc/planted");
    assert_eq!(planted.ok(), "/run/secrets/TRINITY_MCP_API_KEY.2");
    Host.sh("test ! -e /etc/planted").ok();
}

#[test]
fn mounts_under_run_secrets_stay_visible() {
    let folder = tempfile::tempdir_in(bulkhead_tests::stage()).unwrap();
    let host = folder.path().display();
    Host.sh(&format!("cd {host}; chmod 755 .; echo password > db; ln -s db alias")).ok();
    let script = "cat /run/secrets/db /run/secrets/ANTHROPIC_API_KEY; ! echo x 2> /dev/null > /run/secrets/db";
    for mount in [format!("{host}/db:/run/secrets/db:ro"), format!("{host}:/run/secrets:ro")] {
        assert_eq!(docker::run(&format!("{HOOKED} {SECRETS} -v {mount}"), script).ok(), "password\ncanary-api");
    }
    assert_eq!(
        docker::run(&format!("{HOOKED} {SECRETS} -v {host}:/run/secrets"), "cat /run/secrets/alias").ok(),
        "password"
    );
    assert_eq!(Host.sh(&format!("ls {host}")).ok(), "alias\ndb");
}

#[test]
fn an_entrypoint_may_change_owners_and_then_become_the_agent() {
    let agent = "cat $ANTHROPIC_API_KEY_FILE; touch /data/mine; bulkhead run --memory 64M -- id -u";
    let entrypoint = format!("mkdir /data && chown -R agent: /data && chmod 700 /data && exec su agent -c '{agent}'");
    assert_eq!(docker::run(&format!("{HOOKED} {SECRETS}"), &entrypoint).ok(), "canary-api1000");
}

#[test]
fn a_closed_secrets_folder_stays_closed() {
    let folder = tempfile::tempdir_in(bulkhead_tests::stage()).unwrap();
    let host = folder.path().display();
    Host.sh(&format!("cd {host}; echo password > db; chmod 700 .")).ok();
    let read = |flags: &str| docker::run(&format!("{HOOKED} {flags} -v {host}:/run/secrets:ro"), "cat /run/secrets/db");
    assert_eq!(read("").ok(), "password");
    read("--user 1000").refused(1, &["Permission denied"]);
    read(&format!("--user 1000 {SECRETS}")).refused(125, &["closed to the agent's user"]);
    Host.sh(&format!("chown 1000 {host}")).ok();
    assert_eq!(read(&format!("--user 1000 {SECRETS}")).ok(), "password");
    read(SECRETS).refused(1, &["Permission denied"]);
}
