//! One thing that a server tells the model about itself.

use bulkhead_settings::inert;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Instructions,
    Tool,
    Prompt,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub kind: Kind,
    /// Empty for instructions.
    pub name: String,
    pub value: Value,
    /// The client's working folder, if `value` names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    folder: Option<String>,
}

/// The model is not shown these.
const UNPINNED_KEYS: [&str; 2] = ["execution", "icons"];
/// Servers build these from sets, whose order differs from start to start.
const UNORDERED_KEYS: [&str; 2] = ["required", "enum"];

impl Definition {
    pub fn new(kind: Kind, value: Value, working_folder: &str) -> Self {
        let name = value["name"].as_str().unwrap_or_default().to_owned();
        let names_folder = working_folder.len() > 1 && value.to_string().contains(&in_json(working_folder));
        Self { kind, name, value, folder: names_folder.then(|| working_folder.into()) }
    }

    pub fn is_for_same_thing(&self, other: &Self) -> bool {
        (self.kind, &self.name) == (other.kind, &other.name)
    }

    /// It may name another project than `other` does.
    pub fn says_same_as(&self, other: &Self) -> bool {
        let text = |it: &Self| {
            let mut value = it.ordered();
            super::noise::remove(&mut value);
            value.to_string()
        };
        let without_folder = |it: &Self| {
            let mut value = it.value.to_string();
            if let Some(folder) = &it.folder {
                value = value.replace(&in_json(folder), "\\u0000");
            }
            serde_json::from_str(&value).ok().map(|value| text(&Self { value, ..it.clone() }))
        };
        self.is_for_same_thing(other)
            && (self.value == other.value
                || text(self) == text(other)
                || without_folder(self).is_some_and(|own| Some(own) == without_folder(other)))
    }

    /// All that is pinned of it, in one order.
    pub(super) fn ordered(&self) -> Value {
        let mut value = self.value.clone();
        if let Some(members) = value.as_object_mut() {
            members.retain(|key, _| !UNPINNED_KEYS.contains(&key.as_str()));
        }
        sort_sets(&mut value);
        value.sort_all_objects();
        value
    }

    /// Such as `the tool "add"`.
    pub fn title(&self) -> String {
        match self.kind {
            Kind::Instructions => "the instructions".into(),
            Kind::Tool => format!("the tool {}", inert::quoted(&self.name)),
            Kind::Prompt => format!("the prompt {}", inert::quoted(&self.name)),
        }
    }
}

fn in_json(text: &str) -> String {
    Value::from(text).to_string().trim_matches('"').into()
}

fn sort_sets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_sets),
        Value::Object(members) => {
            for (key, member) in members {
                sort_sets(member);
                if let (true, Value::Array(items)) = (UNORDERED_KEYS.contains(&key.as_str()), member) {
                    items.sort_by_cached_key(Value::to_string);
                }
            }
        }
        _ => {}
    }
}
