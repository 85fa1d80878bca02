//! The variables that an entry declares.

use std::collections::HashSet;

use bulkhead_policy::VariableName;
use bulkhead_settings::input;

use super::Site;
use crate::document::{Kind, Node};
use crate::entry::Stdio;
use crate::env_file;

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    /// `None` if the client takes it from its own environment, or it has several lines.
    pub value: Option<String>,
}

/// Each name once.
pub fn declared(stdio: &Stdio, site: &Site, warnings: &mut Vec<String>) -> Vec<Variable> {
    let mut declared = Vec::new();
    for field in ["env", "environment"].into_iter().filter_map(|key| stdio.table.get(key)).flat_map(Node::fields) {
        let value = match &field.value.kind {
            // To VS Code, null unsets a variable.
            Kind::Null => continue,
            Kind::Text(text) | Kind::Number(text) => Some(text.clone()),
            Kind::List(_) | Kind::Table(_) | Kind::Switch(_) | Kind::Other => None,
        };
        declared.push(Variable { name: field.key.clone(), value });
    }
    for item in stdio.table.get("env_vars").and_then(Node::items).unwrap_or_default() {
        let name = item.get("name").unwrap_or(item).text();
        declared.extend(name.map(|name| Variable { name: name.to_owned(), value: None }));
    }
    if let Some(typed) = stdio.table.get("envFile").and_then(Node::text) {
        let path = site.resolve(typed, None).or_else(|| site.resolve(&format!("./{typed}"), None)).and_then(Result::ok);
        match path.and_then(|path| input::lossy_text(crate::file::open(&path).ok()?, input::SMALL).ok()) {
            Some(text) => {
                declared.extend(env_file::variables(&text).into_iter().map(|(name, value)| Variable { name, value }))
            }
            None => warnings.push(format!(
                "{typed} cannot be read here, or is over 1 MiB: name its variables under `env` in the policy"
            )),
        }
    }
    let (mut variables, mut names) = (Vec::new(), HashSet::new());
    for variable in declared {
        if variable.name.parse::<VariableName>().is_err() {
            warnings.push(format!("{:?} is not a variable's name, so the server does not get it", variable.name));
        } else if names.insert(variable.name.clone()) {
            variables.push(variable);
        }
    }
    variables
}
