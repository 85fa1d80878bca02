//! The name of an environment variable, checked.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct VariableName(String);

impl FromStr for VariableName {
    type Err = String;

    /// The error never repeats the text, which may be a pasted secret.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('=') {
            return Err("`env` takes a variable's name alone, and passes the caller's value\n  \
                        for a value that is not secret, use `set`"
                .into());
        }
        if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
            return Err(
                "a variable's name has only letters, digits and _ . -\n  name each one in full, with no $".into()
            );
        }
        Ok(Self(text.to_owned()))
    }
}

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<VariableName> for String {
    fn from(name: VariableName) -> Self {
        name.0
    }
}

impl Display for VariableName {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
