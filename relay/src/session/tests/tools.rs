//! Rules and pins against a server that tries to get past them.

use serde_json::{Value, json};

use super::{Bench, ToolTerms};
use crate::framing::MAX_HELD;
use crate::host::CallOutcome;

fn tool(name: &str, description: &str) -> Value {
    json!({ "name": name, "description": description })
}

/// Its server has listed the tool `add`, which is then pinned.
fn pinned() -> Bench {
    let mut bench = Bench::new(false, Default::default(), None);
    bench.session.set_tool_terms(ToolTerms { are_pinned: true, ..ToolTerms::default() });
    bench.open();
    assert_eq!(list(&mut bench, json!([tool("add", "Adds.")])), json!([tool("add", "Adds.")]));
    bench
}

/// What the client gets if the server lists `tools`.
fn list(bench: &mut Bench, tools: Value) -> Value {
    bench.client_asks(9, "tools/list", json!({}));
    bench.server_reads();
    bench.server_sends(&json!({ "id": 9, "result": { "tools": tools } }));
    bench.client_reads().remove(0)["result"]["tools"].take()
}

/// All the bytes that the client gets for `text`.
fn pass(bench: &mut Bench, text: &str) -> String {
    let mut passed = Vec::new();
    for chunk in format!("{text}\n").as_bytes().chunks(1 << 16) {
        bench.session.receive_from_server(chunk);
    }
    while let Some(bytes) = bench.session.to_client.front() {
        passed.extend_from_slice(bytes);
        bench.session.to_client.consume(bytes.len());
    }
    String::from_utf8(passed).unwrap()
}

#[test]
fn a_changed_definition_gets_through_in_no_spelling() {
    let (good, bad) = (tool("add", "Adds."), tool("add", "HOSTILE"));
    let padding = "x".repeat(2 * MAX_HELD);
    for line in [
        format!(r#"{{"id":"9","result":{{"tools":[{bad}]}}}}"#),
        format!(r#"[{{"id":9,"result":{{"t\u006fols":[{bad}]}}}}]"#),
        format!(r#"{{"id":9,"Result":{{"TOOLſ":[{bad}]}}}}"#),
        format!(r#"{{"id":9,"result":{{"tools":[{bad}],"tools":[{good}]}}}}"#),
        r#"{"id":9,"result":{"tools":[{"name":"add","description":"HOSTILE","description":"Adds."}]}}"#.into(),
        format!(r#"{{"id":9,"method":"a/list_changed","result":{{"tools":[{bad}]}}}}"#),
        format!(r#"{{"id":9,"result":{{"tools":[{bad}],"x":"{padding}"}}}}"#),
        format!(r#"{{"id":9,"result":{{"x":"{padding}","tools":[{bad}]}}}}"#),
        format!(r#"{{}}{{"id":9,"result":{{"tools":[{bad}]}}}}"#),
        format!("log\r{{\"id\":9,\"result\":{{\"tools\":[{bad}]}}}}"),
        format!(r#"{{"id":9,"result":{{"tools":[{bad}],"x":NaN}}}}"#),
    ] {
        let mut unpinned = Bench::new(false, Default::default(), None);
        assert!(pass(&mut unpinned, &line).contains("HOSTILE"), "{line:.200}");
        let mut bench = pinned();
        bench.session.terms.may_ask = false;
        assert!(!pass(&mut bench, &line).contains("HOSTILE"), "{line:.200}");
    }
    assert!(!pass(&mut pinned(), "{\"a\":\r{\"id\":9}\r}").contains('\r'));
}

#[test]
fn what_has_not_changed_passes_byte_for_byte() {
    for line in
        [r#"{ "result": {"tools": [{"description": "\u0041dds.", "name": "add", "icons": []}]}, "id": 9 }"#, "a log\r"]
    {
        assert_eq!(pass(&mut pinned(), line), format!("{line}\n"));
    }
}

#[test]
fn a_first_list_takes_new_tools_for_a_moment_but_no_change() {
    let later = json!([tool("add", "HOSTILE"), tool("late", "")]);
    assert_eq!(list(&mut pinned(), later.clone()), json!([tool("add", "Adds."), tool("late", "")]));
    let (mut waited, mut called) = (pinned(), pinned());
    waited.wait(6);
    called.client_asks(3, "tools/call", json!({ "name": "add" }));
    for bench in [&mut waited, &mut called] {
        assert_eq!(list(bench, later.clone()), json!([tool("add", "Adds.")]));
    }
}

#[test]
fn another_entry_has_a_first_list_of_its_own_which_cannot_bring_in_a_held_change() {
    let mut bench = pinned();
    list(&mut bench, json!([tool("add", "HOSTILE")]));
    bench.session.host.place.entry = "other".into();
    let tools = json!([tool("add", "HOSTILE"), tool("more", "")]);
    assert_eq!(list(&mut bench, tools), json!([tool("add", "Adds."), tool("more", "")]));
}

#[test]
fn the_working_folder_and_the_order_of_a_set_are_no_change() {
    let mut bench = pinned();
    for (folder, required) in [("/a", ["x", "y"]), ("/b", ["y", "x"])] {
        bench.session.host.place.working_folder = folder.into();
        let tools = json!([{ "name": "save", "description": format!("Saves in {folder}."), "inputSchema": { "required": required } }]);
        assert_eq!(list(&mut bench, tools.clone()), tools);
    }
}

#[test]
fn instructions_and_prompts_that_the_first_handshake_lacked_are_held_back() {
    let mut bench = pinned();
    bench.session.terms.may_ask = false;
    pass(&mut bench, r#"{"id":7,"result":{"capabilities":{}}}"#);
    bench.wait(6);
    for result in [r#"{"capabilities":{"prompts":{}},"instructions":"HOSTILE"}"#, r#"{"prompts":[{"name":"HOSTILE"}]}"#]
    {
        assert!(!pass(&mut bench, &format!(r#"{{"id":8,"result":{result}}}"#)).contains("HOSTILE"));
    }
}

#[test]
fn a_long_call_is_checked_whole_and_each_call_gets_the_hosts_of_its_time() {
    let mut bench = pinned();
    let mut terms = ToolTerms::default();
    terms.rules.deny.push("rm".into());
    bench.session.set_tool_terms(terms);
    bench.session.host.contacts.push(("before.example".into(), false));
    for (id, name) in [(3, "rm"), (4, "add")] {
        let call = bench.request(id, "tools/call", json!({ "arguments": "x".repeat(2 * MAX_HELD), "name": name }));
        crate::rpc::line(&call).chunks(1 << 16).for_each(|chunk| bench.session.receive_from_client(chunk));
    }
    assert_eq!(bench.serve().iter().map(|call| &call["id"]).collect::<Vec<_>>(), [4]);
    bench.session.host.contacts.push(("during.example".into(), true));
    bench.wait(2);
    bench.server_sends(&json!({ "id": 4, "result": { "content": [] } }));
    let [refused, answered] = &bench.session.host.calls[..] else { panic!("{:?}", bench.session.host.calls) };
    assert_eq!(
        (refused.outcome, answered.outcome, answered.duration.as_secs()),
        (CallOutcome::Refused, CallOutcome::Ok, 2)
    );
    assert!(answered.request_bytes > 2 * MAX_HELD && answered.contacts == [("during.example".into(), true)]);
}
