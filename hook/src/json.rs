//! Reads and extends the lists and objects of a JSON tree, any of which may be absent.

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The object at `key` of an object, made if it is absent.
pub fn object<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Value> {
    if parent[key].is_null() {
        parent[key] = json!({});
    }
    Some(&mut parent[key]).filter(|value| value.is_object()).with_context(|| format!("`{key}` must be a JSON object"))
}

/// The list at `key` of an object, made if it is absent.
pub fn list<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Vec<Value>> {
    if parent[key].is_null() {
        parent[key] = json!([]);
    }
    parent[key].as_array_mut().with_context(|| format!("`{key}` must be a JSON list"))
}

pub fn add_once(list: &mut Vec<Value>, item: Value) {
    if !list.contains(&item) {
        list.push(item);
    }
}
