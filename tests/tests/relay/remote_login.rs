//! A remote server that wants an OAuth sign-in.

use std::time::Duration;

use bulkhead_tests::mcp::{Client, Era};
use bulkhead_tests::remote::Remote;
use bulkhead_tests::{Shell, eventually};
use serde_json::json;

use crate::json_of;
use crate::remote::echo;

const SERVICE: &str = "--allow other.example.test:8443";

/// Its user's browser signs in at once.
fn with_browser() -> Remote {
    let mut remote = Remote::new();
    remote.net.world.write("browser", "#!/bin/sh\ncurl -sL --cacert ~/ca.pem \"$1\" > ~/shown &\n");
    remote.net.world.sh("chmod +x browser").ok();
    remote.net.world.prelude += "export BROWSER=$HOME/browser\n";
    remote
}

/// As a user and a model would: says yes to all, and calls the tool that stands in until the server's own are there.
fn sign_in(remote: &Remote, flags: &str) -> Client {
    let mut client = remote.open(flags, "/oauth");
    client.decisions.extend(["always"; 2]);
    eventually("it has signed in", || {
        let tools = client.tools();
        tools[0] == "echo" || client.call(&tools[0], json!({})).text.is_empty()
    });
    client
}

#[test]
fn two_answers_sign_in_and_no_other_server_can_read_the_login() {
    let remote = with_browser();
    let mut client = sign_in(&remote, "");
    assert_eq!(echo(&mut client).ok(), "hello");
    let asked: Vec<&str> = client.questions.iter().map(|form| form["message"].as_str().unwrap()).collect();
    assert!(
        asked.len() == 2
            && asked[0].contains("reach \"other.example.test:8443\"")
            && asked[1].contains("open one page"),
        "{asked:?}"
    );
    client.process.finish().ok();

    let mut client = remote.open("", "/oauth");
    assert_eq!(echo(&mut client).ok(), "hello");
    assert_eq!([client.questions.len(), remote.count("GET /authorize")], [0, 1]);
    let world = &remote.net.world;
    let file = world.sh("grep -rl made-up- .local .config said").ok().to_owned();
    assert_eq!(world.sh(&format!("stat -c %a {file}")).ok(), "600");
    world.assert_wall("--read ~", &format!("grep -q made-up ~/{file}"));
}

#[test]
fn a_token_is_refreshed_ahead_and_two_sessions_share_one_login() {
    let remote = with_browser();
    remote.set("life", "4");
    let mut clients = [sign_in(&remote, SERVICE), remote.open(SERVICE, "/oauth")];
    for _ in 0..2 {
        for client in &mut clients {
            assert_eq!(echo(client).ok(), "hello");
        }
        std::thread::sleep(Duration::from_secs(4));
    }
    assert_eq!([remote.count("GET /authorize"), remote.count("tools/call")], [1, 4]);
    assert!(remote.count("refresh_token") >= 1);
}

#[test]
fn a_login_that_is_revoked_is_renewed_and_its_call_is_not_sent_again() {
    let remote = with_browser();
    let mut client = sign_in(&remote, SERVICE);
    for (fault, sign_ins) in [("revoke tokens", 1), ("revoke login", 2)] {
        let before = remote.count("tools/call");
        remote.set("fault", fault);
        echo(&mut client).has(true, &["has not run. Call again"]);
        assert_eq!(echo(&mut client).ok(), "hello");
        assert_eq!([remote.count("tools/call"), remote.count("GET /authorize")], [before + 2, sign_ins]);
    }
}

#[test]
fn with_no_forms_a_terminal_opens_the_page_and_a_forged_answer_is_passed_over() {
    let remote = with_browser();
    let world = &remote.net.world;
    world.write("browser", "#!/bin/sh\necho \"$1\" > ~/opened\n");
    let mut client = Client::open(world, &Remote::relayed(SERVICE, "/oauth"), Era::Initialize, false);
    let command = json_of(world, "bulkhead allow --json")["requests"][0]["command"].as_str().unwrap().to_owned();
    world.sh(&format!("{command} --yes")).ok();
    let port = command.rsplit('+').next().unwrap();
    let forged = world.sh(&format!("curl -sS 'http://localhost:{port}/callback?code=a&state=b'"));
    assert!(forged.ok().contains("waits for another sign-in"));
    assert!(world.sh("curl -sSL \"$(cat opened)\"").ok().contains("You can close this page"));
    client.await_other("tools/list_changed");
    assert_eq!(echo(&mut client).ok(), "hello");
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_sign_in_that_the_user_has_left_holds_no_call_up_and_is_offered_again() {
    let remote = with_browser();
    let mut client = sign_in(&remote, SERVICE);
    let world = &remote.net.world;
    world.sh("mv browser signs-in; ln -s /bin/true browser").ok();
    remote.set("fault", "revoke login");
    let first = client.send("tools/call", json!({ "name": "echo", "arguments": { "words": "first" } }));
    eventually("a page has been opened", || {
        client.ask("ping", json!({}));
        client.decisions.is_empty()
    });
    echo(&mut client).has(true, &["waits for the user to sign in"]);

    world.sh("mv signs-in browser").ok();
    client.decisions.push_back("session");
    std::thread::sleep(Duration::from_secs(20));
    eventually("the user has signed in", || !echo(&mut client).is_error);
    assert!(client.others.iter().any(|line| line.contains(&format!("\"id\":{first}")) && line.contains("Call again")));
}
