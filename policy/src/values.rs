//! The kinds of value that a policy key can have. Each knows how a flag spells it, and what a schema says of it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use bulkhead_egress::Rule;
use bulkhead_egress::injection::{Only, Place};
use bulkhead_settings::quantities::{Age, Cpus, Disk, Memory, Port, Scalar, Tasks};
use bulkhead_settings::variable_name::VariableName;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value as Json, json};

use crate::binding::{Binding, OtherCredentials};
use crate::relay::{ProjectAccess, Start};

/// A key's whole value.
pub trait Value {
    fn schema() -> Json;

    /// Takes one use of the key's flag.
    fn take(&mut self, text: &OsStr) -> Result<(), String>;
}

/// What one use of a flag gives. No error repeats a text that may be a secret.
pub trait Item: Sized {
    fn schema() -> Json;

    fn parse(text: &OsStr) -> Result<Self, String>;
}

fn utf8(text: &OsStr) -> Result<&str, String> {
    text.to_str().ok_or_else(|| "its value is not valid UTF-8".into())
}

macro_rules! items {
    ($($($kind:ty),+ => $schema:tt;)+) => {$($(
        impl Item for $kind {
            fn schema() -> Json {
                json!($schema)
            }

            fn parse(text: &OsStr) -> Result<Self, String> {
                utf8(text)?.parse::<Self>().map_err(|error| error.to_string())
            }
        }
    )+)+};
}

items! {
    String, Rule, Place, Only => { "type": "string" };
    Binding => { "type": "string", "pattern": "@" };
    VariableName => { "type": "string", "pattern": "^[^=\\s]+$" };
    Memory, Disk, Cpus, Tasks, Age => { "type": ["string", "number"] };
    Port => { "type": ["integer", "string"], "minimum": 1024, "maximum": 65535 };
    ProjectAccess => { "enum": ["read", "write"] };
    Start => { "enum": ["lazy", "eager"] };
    OtherCredentials => { "enum": ["allow", "refuse"] };
    bool => { "type": "boolean" };
}

impl Item for PathBuf {
    fn schema() -> Json {
        json!({ "type": "string", "pattern": "^(/|~$|~/)" })
    }

    fn parse(text: &OsStr) -> Result<Self, String> {
        if text.is_empty() {
            return Err("its path is empty\n  name a file or a folder".into());
        }
        Ok(text.into())
    }
}

impl<T: Item> Value for Option<T> {
    fn schema() -> Json {
        T::schema()
    }

    fn take(&mut self, text: &OsStr) -> Result<(), String> {
        *self = Some(T::parse(text)?);
        Ok(())
    }
}

impl<T: Item> Value for Vec<T> {
    fn schema() -> Json {
        json!({ "type": "array", "items": T::schema() })
    }

    fn take(&mut self, text: &OsStr) -> Result<(), String> {
        self.push(T::parse(text)?);
        Ok(())
    }
}

/// For `tools`, where an empty list is not the same as none.
impl Value for Option<Vec<String>> {
    fn schema() -> Json {
        <Vec<String>>::schema()
    }

    fn take(&mut self, text: &OsStr) -> Result<(), String> {
        Value::take(self.get_or_insert_default(), text)
    }
}

fn table_of(values: Json) -> Json {
    json!({ "type": "object", "propertyNames": <VariableName as Item>::schema(), "additionalProperties": values })
}

/// For `set`.
impl Value for BTreeMap<VariableName, String> {
    fn schema() -> Json {
        table_of(json!({ "type": ["string", "number", "boolean"] }))
    }

    fn take(&mut self, text: &OsStr) -> Result<(), String> {
        let advice = "it takes KEY=VALUE\n  to pass on the caller's value, use --env KEY";
        let (name, value) = utf8(text)?.split_once('=').ok_or(advice)?;
        self.insert(name.parse()?, value.to_owned());
        Ok(())
    }
}

/// For `secret_command`.
impl Value for BTreeMap<VariableName, Vec<String>> {
    fn schema() -> Json {
        table_of(<Vec<String>>::schema())
    }

    fn take(&mut self, _: &OsStr) -> Result<(), String> {
        Err("only a policy can give a command".into())
    }
}

/// A relative path would grant something else in each directory that a client is started from.
pub fn anchored_paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    let paths = Vec::<PathBuf>::deserialize(deserializer)?;
    match paths.iter().find(|path| !path.is_absolute() && !path.starts_with("~")) {
        Some(path) => {
            Err(D::Error::custom(format!("`{}` is a relative path\n  start it with / or ~/", path.display())))
        }
        None => Ok(paths),
    }
}

/// `PORT = 8000` means what `PORT = "8000"` does.
pub fn scalar_values<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<VariableName, String>, D::Error> {
    let values = BTreeMap::<VariableName, Scalar>::deserialize(deserializer)?;
    Ok(values.into_iter().map(|(name, Scalar(value))| (name, value)).collect())
}
