//! `KEY@HOST`: a secret that the gate injects, and a host that gets it.

use std::str::FromStr;

use bulkhead_egress::Rule;
use bulkhead_settings::variable_name::VariableName;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Binding {
    pub variable: VariableName,
    pub host: Rule,
}

impl FromStr for Binding {
    type Err = String;

    /// The error never repeats the part before the `@`, which may be a pasted secret.
    fn from_str(text: &str) -> Result<Self, String> {
        let advice = "a secret is a variable's name, @ and a host, such as GITHUB_TOKEN@api.github.com";
        let (variable, host) = text.trim().split_once('@').ok_or(advice)?;
        let host: Rule = host.parse()?;
        if host.domain().is_none() || host.allowed_port() == 80 {
            return Err(format!(
                "a secret goes only to a name, and only over TLS, which `{host}` is not\n  name its host"
            ));
        }
        if host.has_port_range() {
            return Err(format!("a secret goes to one port, and `{host}` has a range\n  name its port"));
        }
        Ok(Self { variable: variable.parse().map_err(|_| advice)?, host })
    }
}

impl TryFrom<String> for Binding {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// What becomes of a request that carries a credential which is not the user's, at a host that has a secret.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum OtherCredentials {
    Allow,
    Refuse,
}

impl FromStr for OtherCredentials {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "allow" => Ok(Self::Allow),
            "refuse" => Ok(Self::Refuse),
            _ => Err("other credentials are to `allow` or to `refuse`".into()),
        }
    }
}

impl TryFrom<String> for OtherCredentials {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
