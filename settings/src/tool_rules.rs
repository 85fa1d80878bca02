//! Which of a server's tools may be listed and called.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolRules {
    /// A tool has to be in each of these lists.
    pub allow: Vec<Vec<String>>,
    pub deny: Vec<String>,
}

impl ToolRules {
    pub fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.deny.is_empty()
    }

    pub fn admit(&self, name: &str) -> bool {
        // Some servers take `Delete-File` for `delete_file`.
        let loosely = |text: &str| text.trim().to_lowercase().replace('-', "_");
        let loose_name = loosely(name);
        self.allow.iter().all(|list| list.iter().any(|pattern| matches(pattern, name)))
            && !self.deny.iter().any(|pattern| matches(&loosely(pattern), &loose_name))
    }
}

/// Each `*` in `pattern` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut left) = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) else { return false };
    for part in middle.split('*') {
        match left.split_once(part) {
            Some((_, after)) => left = after,
            None => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name) in [("get_*", "get_"), ("*", ""), ("*_file*", "read_files"), ("a*b*c*d", "abxcd")] {
            assert!(matches(pattern, name), "{pattern}");
        }
        for (pattern, name) in [("get", "get_x"), ("ab*ba", "aba"), ("a*c*b*d", "abcd")] {
            assert!(!matches(pattern, name), "{pattern}");
        }
    }

    #[test]
    fn a_tool_has_to_be_in_each_list_and_is_denied_in_any_spelling() {
        let list = |text: &str| text.split(' ').map(str::to_owned).collect();
        let rules = ToolRules { allow: vec![list("get_* drop_all"), list("*_a drop*")], deny: list("Drop-All") };
        assert_eq!(["get_a", "get_b", "GET_a", "drop_all"].map(|name| rules.admit(name)), [true, false, false, false]);
    }
}
