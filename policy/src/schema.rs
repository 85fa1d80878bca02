//! The JSON schema of a policy, for editors.

use bulkhead_settings::variable_name::VariableName;
use serde_json::{Map, Value as Json, json};

use crate::keys::KEYS;
use crate::values::Value;

fn described(description: &str, mut schema: Json) -> Json {
    schema["description"] = description.into();
    schema
}

fn table(description: &str, properties: Json) -> Json {
    json!({ "description": description, "type": "object", "properties": properties, "additionalProperties": false })
}

/// The text of `packaging/policy.schema.json`.
pub fn text() -> String {
    let keys: Map<_, _> = KEYS.iter().map(|key| (key.name.into(), described(key.help, (key.schema)()))).collect();
    let variables = described("Variables that may be sent there", <Vec<VariableName>>::schema());
    let expand = described("Let them use any variable but a moved secret", <Option<bool>>::schema());
    let properties = json!({
        "defaults": { "$ref": "#/$defs/entry", "properties": { "sandbox": { "const": true } } },
        "servers": {
            "description": "A table for each server, by its name",
            "type": "object",
            "additionalProperties": { "$ref": "#/$defs/entry" },
        },
        "origins": {
            "description": "For each remote server's origin, what an entry that is not trusted may send there",
            "type": "object",
            "additionalProperties": table("One origin, such as https://mcp.example.com", json!({ "env": variables })),
        },
        "entries": table("About entries that are not trusted", json!({ "expand_any_variable": expand })),
    });
    let mut schema = table("~/.config/bulkhead/policy.toml", properties);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "Bulkhead policy".into();
    schema["$defs"] = json!({ "entry": table("What one server gets", keys.into()) });
    format!("{schema:#}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packaged_schema_is_the_one_that_the_keys_give() {
        let advice = "run: cargo run -p bulkhead-policy --example schema > packaging/policy.schema.json";
        assert!(text() == include_str!("../../packaging/policy.schema.json"), "{advice}");
    }

    #[test]
    fn the_manual_has_every_key() {
        let manual = include_str!("../../docs/policy.md");
        for key in KEYS {
            assert!(manual.contains(&format!("`{}`", key.name)), "{}", key.name);
        }
    }
}
