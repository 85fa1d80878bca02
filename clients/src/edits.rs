//! Changes to a config's text that leave all else in it as it is.

use std::ops::Range;

use crate::document::{Field, Format, Node};

pub type Edit = (Range<usize>, String);

pub fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let (mut result, mut done) = (String::new(), 0);
    for (span, replacement) in edits {
        result += &text[done..span.start];
        result += &replacement;
        done = span.end;
    }
    result + &text[done..]
}

/// Each is followed by a comma.
pub fn listed(words: &[String]) -> String {
    words.iter().map(|word| Format::quote(word) + ", ").collect()
}

/// Whether it is written in braces, as every table of JSON is.
pub fn is_inline(text: &str, table: &Node) -> bool {
    text[table.span.start..].starts_with('{')
}

/// What stands before a key on its line: the indent, and the start of a dotted key.
pub fn lead<'a>(text: &'a str, field: &Field) -> &'a str {
    text[..field.key_start].rsplit('\n').next().unwrap_or_default()
}

/// What goes between the value of `field` and a further key of its table.
pub fn separator(text: &str, table: &Node, field: &Field) -> String {
    if is_inline(text, table) {
        return ", ".into();
    }
    format!("{}\n{}", if text.contains("\r\n") { "\r" } else { "" }, lead(text, field))
}

/// A key with all that goes before its value.
pub fn key(format: Format, name: &str) -> String {
    if format == Format::Json { format!("\"{name}\": ") } else { format!("{name} = ") }
}

/// The key keeps its quotes. `None` if it is spelled with an escape.
pub fn rename(text: &str, field: &Field, name: &str) -> Option<Edit> {
    let start = field.key_start + usize::from(text[field.key_start..].starts_with(['"', '\'']));
    text[start..].starts_with(&field.key).then(|| (start..start + field.key.len(), name.into()))
}

/// With the separator that goes with it.
pub fn remove(text: &str, table: &Node, field: &Field) -> Edit {
    let previous = table.fields().iter().rfind(|other| other.key_start < field.key_start);
    let next = table.fields().iter().find(|other| other.key_start > field.key_start);
    let span = match (previous, next) {
        (Some(previous), _) => previous.value.span.end..field.value.span.end,
        (None, Some(next)) => field.key_start..next.key_start,
        (None, None) => field.key_start..after_comma(text, field.value.span.end),
    };
    (span, String::new())
}

/// A formatter may have put one after the last item, where it cannot stay alone.
pub fn after_comma(text: &str, at: usize) -> usize {
    text[at..].trim_start().strip_prefix(',').map_or(at, |rest| text.len() - rest.len())
}
