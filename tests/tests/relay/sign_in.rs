//! A server's wish to open a page in the user's browser.

use bulkhead_tests::internet::Internet;
use bulkhead_tests::mcp::{Client, ERAS, Era, relayed};
use bulkhead_tests::{Shell, eventually};
use serde_json::json;

use crate::{internet, json_of, starts};

const FLAGS: &str = "--allow api.example.test --read ~/sign-in.mjs";
const SIGN_IN: &str = "node ~/sign-in.mjs";
const CALLBACK: &str = "curl -sS --max-time 60 http://localhost:8976/code";
const QUESTION: &str =
    "open one page of \"https://api.example.test\" in your browser, and be reached at \"localhost:8976\"";

/// The user's browser notes each address in `opened`.
fn desktop() -> Internet {
    let mut net = internet();
    net.world.write("browser", "#!/bin/sh\necho \"$1\" >> ~/opened\n");
    net.world.write(
        "sign-in.mjs",
        r#"import { execFile } from "node:child_process";
           import http from "node:http";
           const server = http.createServer((request, response) => response.end("welcome", () => (console.log(request.url), process.exit())));
           server.listen(8976, "127.0.0.1", () => execFile("xdg-open", ["https://api.example.test/login?redirect_uri=http%3A%2F%2Flocalhost%3A8976%2Fcode"]));"#,
    );
    net.world.sh("chmod +x browser; touch opened").ok();
    net.world.prelude += "export BROWSER=$HOME/browser\n";
    net
}

fn opened(net: &Internet) -> Vec<String> {
    net.world.sh("cat opened").ok().lines().map(str::to_owned).collect()
}

fn await_request(net: &Internet) -> String {
    let command = || json_of(&net.world, "bulkhead allow --json")["requests"][0]["command"].as_str().map(str::to_owned);
    eventually("a request is open", || command().is_some());
    command().unwrap()
}

#[test]
fn each_page_takes_a_yes_and_its_callback_reaches_the_call_that_waits() {
    let net = desktop();
    net.world.write("browser", &format!("#!/bin/sh\necho \"$1\" >> ~/opened; env > ~/variables; {CALLBACK} &\n"));
    let script = format!("export TOKEN=made-up PATH=$PATH:~/made-up; {}", relayed(FLAGS));
    let mut client = Client::open(&net.world, &script, Era::Initialize, true);
    client.decisions.extend(["always", "always"]);
    for count in [1, 2] {
        assert_eq!(client.sh(SIGN_IN).ok(), "/code");
        assert_eq!([client.questions.len(), opened(&net).len()], [count; 2]);
    }
    assert!(client.questions[0]["message"].as_str().unwrap().contains(QUESTION));
    assert_eq!(starts(&net.world), 1);
    assert!(!net.world.sh("cat variables").ok().contains("made-up"));
    net.world.sh("! grep -rs open .config/bulkhead/approvals.toml && ! ls .local/state/bulkhead/pages-*").ok();
}

#[test]
fn with_no_form_a_terminal_opens_it_and_no_callback_arrives_before_that() {
    for era in ERAS {
        let net = desktop();
        let mut client = Client::open(&net.world, &relayed(FLAGS), era, false);
        let call = client.send("tools/call", json!({ "name": "sh", "arguments": { "line": SIGN_IN } }));
        let command = await_request(&net);
        assert_eq!(command, "bulkhead allow s --open https://api.example.test+8976");
        net.world.await_saying(&command);
        net.world.sh(CALLBACK).says(7, &["connect"]);
        net.world.sh(&command).says(125, &["only the user may allow this"]);
        assert!(opened(&net).is_empty());

        net.world.sh(&format!("{command} --yes")).ok();
        assert!(opened(&net)[0].starts_with("https://api.example.test/login?"));
        assert_eq!(net.world.sh(CALLBACK).ok(), "welcome");
        assert_eq!(client.await_answer(call)["result"]["content"], json!([{ "type": "text", "text": "/code" }]));
        net.world.sh(&format!("{command} --yes")).says(125, &["waits for no such page"]);
    }
}

#[test]
fn a_start_that_waits_for_a_sign_in_is_not_begun_anew() {
    let net = desktop();
    let script = relayed(&format!("{FLAGS} --start lazy --set 'START={SIGN_IN}'"));
    // The second session sleeps until its call.
    for count in [1, 2] {
        let mut client = Client::open(&net.world, &script, Era::Initialize, true);
        client.decisions.push_back("session");
        client.sh("true").has(true, &["the page is open in their browser", "Call again once"]);
        assert_eq!(net.world.sh(CALLBACK).ok(), "welcome");
        assert_eq!(client.sh("echo in").ok(), "in");
        assert_eq!(client.tools().len(), 4);
        assert_eq!([starts(&net.world), opened(&net).len()], [count; 2]);
        client.process.finish().ok();
    }
}

#[test]
fn no_page_is_offered_that_could_carry_data_elsewhere() {
    let net = desktop();
    let mut client =
        Client::open(&net.world, &relayed(&format!("{FLAGS} --deny other.example.test")), Era::Initialize, false);
    let mut wish = |address: &str| client.sh(&format!("xdg-open '{address}'; sleep 0.3"));
    wish("https://api.example.test/").has(false, &["--open https://api.example.test"]);
    for (address, phrase) in [
        ("https://stranger.example.test/?data", "bulkhead allow s stranger.example.test"),
        (r"https://stranger.example.test\@api.example.test/", "bulkhead allow s stranger.example.test"),
        ("https://api.example.test:8443/", "bulkhead allow s api.example.test:8443"),
        ("https://other.example.test/", "the policy denies it"),
        ("https://api.example.test@stranger.example.test/", "is no web page"),
        ("file:///etc/passwd", "is no web page"),
        ("--help", "is no web page"),
    ] {
        let reply = wish(address);
        assert!(!reply.has(false, &[phrase]).text.contains("--open"), "{reply:#?}");
    }
    net.world.sh("bulkhead allow s --open https://stranger.example.test --yes").says(125, &["waits for no such page"]);
    assert!(opened(&net).is_empty());
}

#[test]
fn its_own_page_is_not_opened_at_another_programs_port() {
    let net = desktop();
    let mut client = Client::open(&net.world, &relayed(""), Era::Initialize, false);
    let command = client.sh("xdg-open http://localhost:8976/delete-all; sleep 0.3").command();
    let other = std::net::TcpListener::bind("[::1]:8976").unwrap();
    net.world.sh(&command).says(125, &["could not come back to port 8976"]);
    assert!(opened(&net).is_empty());
    drop(other);
    net.world.sh(&command).ok();
    assert_eq!(opened(&net), ["http://localhost:8976/delete-all"]);
}

#[test]
fn a_no_holds_for_the_session() {
    let net = desktop();
    let mut client = Client::open(&net.world, &relayed(FLAGS), Era::Initialize, true);
    client.decisions.push_back("deny");
    for _ in 0..2 {
        client.sh("xdg-open https://api.example.test/; sleep 1").ok();
    }
    assert_eq!([client.questions.len(), opened(&net).len()], [1, 0]);
}

#[test]
fn a_server_that_does_not_wait_for_its_page_starts_all_the_same() {
    let net = desktop();
    let script = relayed("--start lazy --set 'START=xdg-open https://other.example.test/welcome; sleep 3'");
    for _ in 0..2 {
        let mut client = Client::open(&net.world, &script, Era::Initialize, false);
        client.sh("echo running").has(false, &["running", "since it may not reach that host"]);
    }
}

#[test]
fn a_yes_to_a_pages_host_leads_on_to_the_page() {
    let net = desktop();
    net.world.write("browser", &format!("#!/bin/sh\n{CALLBACK} &\n"));
    let mut client = Client::open(&net.world, &relayed("--read ~/sign-in.mjs"), Era::Initialize, true);
    client.decisions.extend(["session", "session"]);
    assert_eq!(client.sh(SIGN_IN).ok(), "/code");
    let asked: Vec<&str> = client.questions.iter().map(|form| form["message"].as_str().unwrap()).collect();
    assert!(asked[0].contains("Let it\n- reach \"api.example.test\"") && asked[1].contains(QUESTION), "{asked:?}");
}
