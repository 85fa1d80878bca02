//! The syntax of an `.npmrc`.

use super::Variables;

/// `variable` gives the value for a `${NAME}`. As in npm, one that has none stays as it is written.
pub fn parse(text: &str, variable: &mut dyn FnMut(&str) -> Option<String>) -> Variables {
    let mut keys = Variables::new();
    for line in text.split(['\r', '\n']).take_while(|line| !line.starts_with('[')).map(str::trim) {
        if line.starts_with(['#', ';']) {
            continue;
        }
        let Some((key, value)) = line.split_once('=') else { continue };
        let (key, value) = (expand(&unquoted(key.trim()), variable), expand(&unquoted(value.trim()), variable));
        match key.strip_suffix("[]") {
            // In a variable, an empty line separates the items of a list.
            Some(list) => *keys.entry(list.to_owned()).or_default() += &format!("{value}\n\n"),
            None if value.is_empty() => {}
            None => {
                keys.insert(key, value);
            }
        }
    }
    keys
}

fn unquoted(text: &str) -> String {
    let quoted = || text.strip_prefix('\'')?.strip_suffix('\'').map(str::to_owned);
    let bare = || text.split(['#', ';']).next().unwrap_or_default().trim().to_owned();
    serde_json::from_str(text).ok().or_else(quoted).unwrap_or_else(bare)
}

fn expand(mut rest: &str, variable: &mut dyn FnMut(&str) -> Option<String>) -> String {
    let mut text = String::new();
    while let Some((before, (name, after))) = rest.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?))) {
        let if_unset = if name.ends_with('?') { String::new() } else { format!("${{{name}}}") };
        text += before;
        text += &variable(name.trim_end_matches('?')).unwrap_or(if_unset);
        rest = after;
    }
    text + rest
}

pub fn is_unexpanded(text: &str) -> bool {
    text.contains("${")
}
