//! What depends on time, or on an order of events that a real server cannot be made to keep.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Bench, refusal};
use crate::host::{Standing, Weight};
use crate::rpc::{CALL, CANCELLED, LISTEN, SUBSCRIPTION_KEY};

/// Makes a call that meets `thing`, and returns what the client then gets.
fn refused_call(bench: &mut Bench, id: u64, thing: &str, result: Value) -> Vec<Value> {
    bench.client_asks(id, CALL, json!({}));
    assert_eq!(bench.serve().len(), 1);
    bench.session.host.refusals.push(refusal(thing));
    bench.server_sends(&json!({ "id": id, "result": result }));
    bench.client_reads()
}

fn failure() -> Value {
    json!({ "content": [], "isError": true })
}

#[test]
fn a_server_cannot_answer_a_call_that_is_held_for_a_question() {
    let mut bench = Bench::asleep(false, None);
    let question = refused_call(&mut bench, 3, "host", failure()).remove(0);
    bench.server_sends(&json!({ "id": 3, "result": { "content": [] } }));
    let accepted = json!({ "action": "accept", "content": { "decision": "always" } });
    bench.server_sends(&json!({ "id": question["id"], "result": accepted }));
    assert!(bench.client_reads().iter().all(|message| message["id"] != 3));
    assert!(bench.session.host.decisions.is_empty());
}

#[test]
fn a_question_that_nobody_answers_is_withdrawn_and_the_note_has_the_command() {
    let mut bench = Bench::asleep(false, None);
    let question = refused_call(&mut bench, 3, "host", failure()).remove(0);
    bench.wait(299);
    assert!(bench.client_reads().is_empty());
    bench.wait(1);
    let [cancel, answer] = &bench.client_reads()[..] else { panic!() };
    assert_eq!((&cancel["method"], &cancel["params"]["requestId"]), (&json!(CANCELLED), &question["id"]));
    assert!(answer.to_string().contains("allow host") && bench.session.deadline().is_none());
}

#[test]
fn an_answer_in_a_terminal_ends_the_question() {
    let mut bench = Bench::asleep(false, None);
    refused_call(&mut bench, 3, "host", failure());
    bench.session.host.standings.insert("allow host".into(), Standing::Allowed);
    bench.session.approvals_have_changed(false, false);
    assert!(bench.client_reads()[1].to_string().contains("The user now lets it have host.\\nCall again."));
}

#[test]
fn a_restart_waits_for_running_calls_but_does_not_hold_new_ones_for_ever() {
    let mut bench = Bench::asleep(false, None);
    bench.client_asks(3, CALL, json!({}));
    bench.serve();
    bench.session.approvals_have_changed(true, false);
    bench.client_asks(4, CALL, json!({}));
    assert!(bench.serve().is_empty());
    bench.wait(10);
    assert!(bench.serve().len() == 1 && !bench.session.host.is_asked_to_stop);
    for id in [3, 4] {
        bench.server_sends(&json!({ "id": id, "result": { "content": [] } }));
    }
    assert!(bench.session.host.is_asked_to_stop);
}

#[test]
fn a_server_that_a_grant_makes_eager_is_started_with_no_call() {
    for is_eager in [false, true] {
        let mut sleeping = Bench::asleep(false, None);
        sleeping.session.host.is_eager = is_eager;
        sleeping.session.approvals_have_changed(false, false);
        assert_eq!(sleeping.session.host.is_running, is_eager);

        let mut running = Bench::asleep(false, None);
        running.session.host.is_eager = is_eager;
        let [question] = &refused_call(&mut running, 3, "/port", failure())[..] else { panic!() };
        let answer = json!({ "action": "accept", "content": { "decision": "always" } });
        running.client_sends(&json!({ "id": question["id"], "result": answer }));
        assert!(running.session.host.is_asked_to_stop);
        running.server_ends(0);
        assert_eq!(running.session.host.is_running, is_eager);
    }
}

#[test]
fn an_idle_server_is_stopped_and_the_next_one_gets_all_that_the_client_has_set_up() {
    let mut bench = Bench::asleep(false, Some(Duration::from_secs(600)));
    bench.client_asks(3, "logging/setLevel", json!({ "level": "debug" }));
    bench.serve();
    bench.wait(600);
    assert!(bench.session.host.is_asked_to_stop);
    bench.server_ends(143);
    assert!(bench.session.deadline().is_none());
    bench.client_asks(4, CALL, json!({}));
    let initialize = bench.server_reads().remove(0);
    bench.server_sends(&json!({ "id": initialize["id"], "result": {} }));
    bench.wait(2);
    let methods: Vec<Value> = bench.server_reads().iter().map(|message| message["method"].clone()).collect();
    assert_eq!(methods, ["notifications/initialized", "ping", "logging/setLevel", "tools/list", CALL]);
}

#[test]
fn the_first_call_waits_until_a_new_server_has_the_roots_that_it_asks_for() {
    let mut bench = Bench::asleep(false, None);
    bench.client_asks(3, CALL, json!({}));
    let initialize = bench.server_reads().remove(0);
    bench.server_sends(&json!({ "id": initialize["id"], "result": {} }));
    bench.server_sends(&json!({ "id": 0, "method": "roots/list" }));
    assert!(bench.serve().is_empty());
    bench.client_sends(&json!({ "id": 0, "result": { "roots": [] } }));
    assert!(bench.serve().is_empty());
    bench.wait(1);
    assert_eq!(bench.serve().len(), 1);
}

#[test]
fn a_subscription_is_held_for_a_sleeping_server_and_hears_of_other_tools() {
    let listen =
        |bench: &mut Bench| bench.client_asks(7, LISTEN, json!({ "notifications": { "toolsListChanged": true } }));
    let params = json!({ "_meta": { SUBSCRIPTION_KEY: 7 }, "notifications": { "toolsListChanged": true } });
    let acknowledgement =
        json!({ "jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params });
    let mut first = Bench::new(true, BTreeMap::new(), None);
    first.open();
    listen(&mut first);
    first.server_sends(&acknowledgement);

    let mut bench = Bench::new(true, first.session.host.manifest, None);
    bench.open();
    listen(&mut bench);
    assert_eq!((bench.client_reads(), bench.session.host.starts), (vec![acknowledgement.clone()], 0));
    bench.client_asks(8, CALL, json!({}));
    let discover = bench.server_reads().remove(0);
    bench.server_sends(&json!({ "id": discover["id"], "result": {} }));
    let [again, list, _] = &bench.server_reads()[..] else { panic!() };
    assert_eq!((&again["id"], &again["method"]), (&json!(7), &json!(LISTEN)));
    bench.server_sends(&acknowledgement);
    bench.server_sends(&json!({ "id": list["id"], "result": { "tools": [{ "name": "new" }] } }));
    let [changed] = &bench.client_reads()[..] else { panic!() };
    assert_eq!(
        (&changed["method"], &changed["params"]["_meta"][SUBSCRIPTION_KEY]),
        (&json!("notifications/tools/list_changed"), &json!(7))
    );
}

#[test]
fn a_first_start_that_was_only_slow_takes_over_from_the_stand_in() {
    let mut bench = Bench::new(false, BTreeMap::new(), None);
    bench.client_asks(1, "initialize", json!({}));
    bench.server_reads();
    bench.session.host.refusals.push(refusal("host"));
    bench.wait(6);
    bench.client_sends(&json!({ "method": "notifications/initialized" }));
    bench.client_asks(2, "tools/list", json!({}));
    assert!(bench.client_reads()[1].to_string().contains("bulkhead_why_not_running"));
    bench.server_sends(&json!({ "id": 1, "result": {} }));
    bench.serve();
    let [changed] = &bench.client_reads()[..] else { panic!() };
    assert_eq!((&changed["method"], bench.session.host.starts), (&json!("notifications/tools/list_changed"), 1));
}

#[test]
fn a_probe_is_told_only_if_a_call_fails_and_nothing_else_explains_that() {
    let mut bench = Bench::asleep(true, None);
    bench.session.terms.may_ask = false;
    let mut told = |id, other: Option<&str>, result: Value| {
        bench.client_asks(id, CALL, json!({}));
        bench.serve();
        let probe = crate::host::Refusal { weight: Weight::Probe, ..refusal("probed") };
        bench.session.host.refusals.extend(other.map(refusal).into_iter().chain([probe]));
        bench.server_sends(&json!({ "id": id, "result": result }));
        bench.client_reads()[0].to_string().contains("use probed")
    };
    assert_eq!(
        [told(3, None, json!({ "content": [] })), told(4, Some("host"), failure()), told(5, None, failure())],
        [false, false, true]
    );
    assert_eq!(bench.session.host.announcements, 0);
}

#[test]
fn a_list_that_changes_soon_after_a_late_start_is_recorded_anew_by_the_next_session() {
    let mut bench = Bench::asleep(true, None);
    let has_list = |bench: &Bench| bench.session.host.manifest.keys().any(|it| it.method == "tools/list");
    bench.client_asks(3, CALL, json!({}));
    let discover = bench.server_reads().remove(0);
    bench.server_sends(&json!({ "id": discover["id"], "result": {} }));
    let list = bench.server_reads().remove(0);
    bench.server_sends(&json!({ "id": list["id"], "result": { "tools": [{ "name": "early" }] } }));
    assert!(has_list(&bench));
    bench.server_sends(&json!({ "method": "notifications/tools/list_changed" }));
    assert!(!has_list(&bench));
}

#[test]
fn a_call_that_fails_on_a_grant_which_waits_for_a_restart_is_told_so_and_not_asked_again() {
    let mut bench = Bench::asleep(false, None);
    bench.client_asks(3, CALL, json!({}));
    bench.serve();
    bench.session.host.standings.insert("allow /notes".into(), Standing::Allowed);
    bench.session.approvals_have_changed(true, false);
    bench.wait(10);
    let [answer] = &refused_call(&mut bench, 4, "/notes", failure())[..] else { panic!() };
    assert!(answer["id"] == 4 && answer.to_string().contains("applies only once the server's other calls have ended"));
}

#[test]
fn a_refusal_that_has_failed_a_list_is_told_with_the_next_call_too() {
    let mut bench = Bench::asleep(false, None);
    bench.session.terms.may_ask = false;
    bench.client_asks(3, CALL, json!({}));
    bench.serve();
    bench.server_sends(&json!({ "id": 3, "result": { "content": [] } }));
    bench.client_asks(4, "resources/list", json!({}));
    bench.server_reads();
    bench.session.host.refusals.push(refusal("host"));
    bench.server_sends(&json!({ "id": 4, "error": { "code": -32603, "message": "fetch failed" } }));
    bench.client_asks(5, CALL, json!({}));
    bench.server_sends(&json!({ "id": 5, "result": { "content": [] } }));
    let has_note: Vec<bool> = bench.client_reads().iter().map(|it| it.to_string().contains("use host")).collect();
    assert_eq!(has_note, [false, true, true]);
}

#[test]
fn a_refusal_that_a_success_hides_is_told_again_after_a_revocation() {
    let mut bench = Bench::asleep(false, None);
    bench.session.terms.may_ask = false;
    let is_told = |bench: &mut Bench, id| {
        refused_call(bench, id, "host", json!({ "content": [] }))[0].to_string().contains("use host")
    };
    assert!(is_told(&mut bench, 3) && !is_told(&mut bench, 4));
    bench.session.approvals_have_changed(false, true);
    assert!(is_told(&mut bench, 5));
}
