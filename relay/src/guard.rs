//! Finds what a line of the client's would make the server run.
//!
//! The server's parser may read a line otherwise than the relay's: take the first of two keys, or ignore their case. So a
//! line that could be read in two ways has no answer here, and is refused.

use bulkhead_settings::pairs::{Pairs, loose_name};
use serde_json::value::RawValue;

use crate::pins::Kind;

type Members<'a> = Pairs<&'a RawValue>;

const NOT_JSON: &str = "it is not valid JSON-RPC";

/// Each tool that it calls and each prompt that it gets. An error says why that cannot be told.
pub fn targets(line: &[u8]) -> Result<Vec<(Kind, String)>, &'static str> {
    let messages: Vec<Members> = match line.trim_ascii_start().first() {
        None => Vec::new(),
        Some(b'[') => serde_json::from_slice(line).or(Err(NOT_JSON))?,
        Some(_) => vec![serde_json::from_slice(line).or(Err(NOT_JSON))?],
    };
    let mut targets = Vec::new();
    for message in &messages {
        let Some(method) = only_member(message, "method")? else { continue };
        let kind = match loose_name(&text(method)?).as_str() {
            "toolscall" => Kind::Tool,
            "promptsget" => Kind::Prompt,
            _ => continue,
        };
        let params = only_member(message, "params")?.ok_or("it names no tool")?;
        let params: Members = serde_json::from_str(params.get()).or(Err(NOT_JSON))?;
        let name = text(only_member(&params, "name")?.ok_or("it names no tool")?)?;
        if name.contains(char::is_control) {
            return Err("the name has a control character");
        }
        targets.push((kind, name));
    }
    Ok(targets)
}

fn text(value: &RawValue) -> Result<String, &'static str> {
    serde_json::from_str(value.get()).or(Err("a method or a name is not a string"))
}

fn only_member<'a>(object: &Members<'a>, wanted: &str) -> Result<Option<&'a RawValue>, &'static str> {
    let mut found = None;
    for (name, value) in &object.0 {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_lookalike = !is_plain && (loose_name(name) == wanted || name == "__proto__");
        if is_lookalike || name == wanted && found.replace(*value).is_some() {
            return Err("it has a key twice, or in another spelling");
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_found_in_any_spelling_that_has_one_meaning() {
        for line in [
            r#"{"method":"tools/call","params":{"name":"rm","arguments":{"name":"ls"}}}"#,
            r#" {"params" : {"n\u0061me":"\u0072m"}, "m\u0065thod":"tools\/call"} "#,
            r#"{"method":"Tools/Call ","params":{"_meta":{},"name":"rm"}}"#,
            r#"[{"method":"ping","id":1},{"method":"tools/call","params":{"name":"rm"}}]"#,
        ] {
            assert_eq!(targets(line.as_bytes()), Ok(vec![(Kind::Tool, "rm".into())]), "{line}");
        }
        for line in ["\n", r#"{"id":1,"result":{"method":"tools/call"}}"#, r#"{"method":"x","params":[1]}"#] {
            assert_eq!(targets(line.as_bytes()), Ok(Vec::new()), "{line}");
        }
    }

    #[test]
    fn a_line_with_two_meanings_is_refused() {
        for line in [
            r#"{"method":"tools/call","params":{"name":"rm","name":"ls"}}"#,
            r#"{"method":"tools/call","params":{"name":"ls","Name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":"ls"},"paramſ":{"name":"rm"}}"#,
            r#"{"method":"tools/call","m\u0065thod":"ping","params":{"name":"rm"}}"#,
            r#"{"METHOD":"tools/call","params":{"name":"rm"}}"#,
            r#"{"__proto__":{"method":"tools/call","params":{"name":"rm"}}}"#,
            r#"{"method":["tools/call"],"params":{"name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":["rm"]}}"#,
            r#"{"method":"tools/call","params":{"name":"rm\u0000x"}}"#,
            r#"{"method":"tools/call","params":["rm"]}"#,
            r#"[[{"method":"tools/call","params":{"name":"rm"}}]]"#,
            r#"{"method":"ping"}{"method":"tools/call","params":{"name":"rm"}}"#,
            r#"{"method":"tools/call","params":"#,
            "{'method':'tools/call','params':{'name':'rm'}}",
        ] {
            assert!(targets(line.as_bytes()).is_err(), "{line}");
        }
    }
}
