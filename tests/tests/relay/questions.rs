//! A client with elicitation asks its user.

use bulkhead_tests::mcp::{Client, ERAS, Era, relayed};
use bulkhead_tests::{Shell, World};
use serde_json::json;

use crate::{GET, HELLO, internet, json_of, starts};

#[test]
fn each_decision_lasts_as_long_as_it_says() {
    for era in ERAS {
        let net = internet();
        net.point("third.example.test", &["44.128.200.1"]);
        let open = || Client::open(&net.world, &relayed("--allow known.example.test"), era, true);
        let get = |host: &str| format!("echo ran >> ~/.{host}; {GET} https://{host}.example.test");
        let mut client = open();
        client.decisions.extend(["session", "always", "deny"]);
        for host in ["api", "other"] {
            client.sh(&get(host)).has(true, &["curl: (", "The user now lets it reach", "Call again."]);
            assert_eq!(client.sh(&format!("cat ~/.{host}")).ok(), "ran");
            assert!(client.sh(&get(host)).ok().starts_with(HELLO));
        }
        client.sh(&get("third")).has(true, &["The user does not let it"]);
        let form = &client.questions[0];
        assert_eq!(form["requestedSchema"]["required"], json!(["decision"]));
        assert_eq!(form["requestedSchema"]["properties"]["decision"]["enum"], json!(["deny", "session", "always"]));
        for part in
            ["server \"s\"", "server.mjs", "- reach \"api.example.test\"", "already\n- reach \"known.example.test\""]
        {
            assert!(form["message"].as_str().unwrap().contains(part), "{form:#}");
        }
        assert_eq!((client.questions.len(), starts(&net.world)), (3, 1));

        let mut next = open();
        next.sh(&get("other")).ok();
        assert!(!next.sh(&get("third")).has(true, &[]).text.contains("Bulkhead") && next.questions.is_empty());
        // A cancel is not the user's word, so it is asked again, and the request stays open.
        for count in [1, 2] {
            next.sh(&get("api")).has(true, &["bulkhead allow s api.example.test"]);
            assert_eq!(next.questions.len(), count);
        }
        assert_eq!(json_of(&net.world, "bulkhead allow --json")["requests"].as_array().unwrap().len(), 1);
        net.world.sh("bulkhead allow s third.example.test --yes").ok();
        next.sh(&get("third")).ok();
    }
}

#[test]
fn a_path_takes_a_new_sandbox_that_the_client_does_not_see() {
    for era in ERAS {
        let world = World::with("mkdir app other; echo text | tee app/file > other/file; echo secret > app/.env");
        let open = |folder: &str| Client::open(&world, &format!("cd {folder}; {}", relayed("")), era, true);
        let mut client = open("app");
        client.decisions.push_back("always");
        client.sh("cat file").has(true, &["read the project", "the server is started again"]);
        assert_eq!(client.sh("cat file").ok(), "text");
        assert!(client.others.is_empty() && starts(&world) == 2);
        client.sh("grep secret .env").has(true, &["may hold a secret", "does not offer"]);
        assert_eq!(client.questions.len(), 1);

        assert_eq!(open("app").sh("cat file").ok(), "text");
        open("other").sh("cat file").has(true, &["--project read"]);
        world.sh("bulkhead allow s --project read --everywhere --yes").ok();
        assert_eq!(open("other").sh("cat file").ok(), "text");
    }
}

#[test]
fn the_project_is_the_folder_that_claude_code_names() {
    let world = World::with("mkdir app elsewhere .ssh; echo text > app/file; echo canary > .ssh/key");
    let read = |project: &str, file: &str| {
        world.sh(&format!("cd elsewhere; CLAUDE_PROJECT_DIR=~/{project} bulkhead run --project read -- cat ~/{file}"))
    };
    assert_eq!(read("app", "app/file").ok(), "text");
    read("", "app/file").refused(1, &["grants nothing here"]);
    read(".ssh", ".ssh/key").refused(1, &["holds secrets or settings"]);
}

#[test]
fn a_calls_refusals_make_one_question_and_a_flood_makes_five() {
    let net = internet();
    let mut client = Client::open(&net.world, &relayed(""), Era::Initialize, true);
    client.decisions.push_back("session");
    let both = format!("{GET} https://api.example.test; {GET} https://other.example.test");
    client.sh(&both).has(true, &[]);
    assert_eq!(client.sh(&both).ok().matches(HELLO).count(), 2);
    for number in 0..12 {
        client.sh(&format!("{GET} https://{number}.example.test")).has(true, &["bulkhead allow s"]);
    }
    // A slow machine may take a minute.
    assert!((5..=6).contains(&client.questions.len()), "{}", client.questions.len());
}

#[test]
fn ask_false_leaves_only_notes() {
    for (policy, ceilings) in [("[servers.s]\nask = false", ""), ("[servers.s]\nask = true", "[ceilings]\nask = false")]
    {
        let mut net = internet();
        net.world.write_policy(policy);
        net.world.put_in_etc("bulkhead/policy.toml", ceilings);
        let mut client = Client::open(&net.world, &relayed(""), Era::Initialize, true);
        client.sh(&format!("{GET} https://api.example.test")).has(true, &["bulkhead allow s api.example.test"]);
        assert!(client.questions.is_empty());
    }
}

#[test]
fn a_desktop_is_told_of_a_request_that_no_client_could_ask_about() {
    let net = internet();
    let desktop = format!(
        "exec dbus-run-session -- /usr/bin/python3 -u {}/stand-ins/desktop.py",
        bulkhead_tests::stage().display()
    );
    let mut desktop = net.world.start(&desktop);
    let script = format!("export DBUS_SESSION_BUS_ADDRESS='{}'; {}", desktop.line(), relayed(""));
    let mut asking = Client::open(&net.world, &script, Era::Initialize, true);
    asking.decisions.push_back("deny");
    asking.sh(&format!("{GET} https://other.example.test"));
    let mut client = Client::open(&net.world, &script, Era::Initialize, false);
    for host in ["api", "api", "last"] {
        client.sh(&format!("{GET} https://{host}.example.test"));
    }
    for host in ["api", "last"] {
        let expected = format!(
            "The MCP server s asks for more: It wants to reach \"{host}.example.test\". To decide, run in a terminal: bulkhead allow"
        );
        assert_eq!(desktop.line(), expected);
    }
}

#[test]
fn a_no_holds_for_all_in_its_folder_and_no_wider_offer_undoes_it() {
    let world = World::with("mkdir -p app docs/private/deep; touch docs/open docs/private/a docs/private/deep/b");
    let mut client = Client::open(&world, &format!("cd app; {}", relayed("")), Era::Initialize, true);
    client.decisions.push_back("deny");
    client.sh("cat ~/docs/private/a");
    assert!(!client.sh("cat ~/docs/private/deep/b").text.contains("Bulkhead"));
    assert!(client.sh("cat ~/docs/open").command().contains("docs/open"));
}

#[test]
fn a_grant_of_a_folder_keeps_a_secret_file_that_was_granted_before() {
    let world = World::with("mkdir app docs; echo canary | tee docs/token.json docs/other-token > docs/a");
    let start = format!("cd app; {}", relayed("--read ~/docs/token.json"));
    let mut client = Client::open(&world, &start, Era::Initialize, true);
    client.decisions.push_back("always");
    client.sh("cat ~/docs/a");
    assert_eq!(client.sh("cat ~/docs/a ~/docs/token.json ~/docs/other-token").text.matches("canary").count(), 2);
    world.sh("bulkhead allow s --read docs/other-token --yes").ok();
    assert!(client.sh("cat ~/docs/other-token").ok().contains("canary"));
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_call_that_keeps_trying_is_asked_about_while_it_runs() {
    let net = crate::internet();
    let mut client = Client::open(&net.world, &relayed(""), Era::Initialize, true);
    client.decisions.push_back("session");
    let reply = client.sh("until curl -s https://api.example.test; do sleep 1; done");
    assert!(reply.ok().starts_with(crate::HELLO) && client.questions.len() == 1, "{reply:#?}");
}
