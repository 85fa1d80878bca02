//! What differs in a server's texts from start to start, and cannot tell the model to do anything new.

use serde_json::Value;

const DATE: &[u8] = b"0000-00-00";
/// Around a list, or around one of its items.
const BRACKETS: &[char] = &['[', ']', '{', '}', '(', ')', '.', ','];

pub fn remove(value: &mut Value) {
    match value {
        Value::String(text) if is_unix_time(text) => *value = Value::Null,
        Value::Number(number) if is_unix_time(&number.to_string()) => *value = Value::Null,
        Value::String(text) => {
            *text = without_dates(text).split('\n').map(with_sorted_lists).collect::<Vec<_>>().join("\n")
        }
        Value::Array(items) => items.iter_mut().for_each(remove),
        Value::Object(members) => members.values_mut().for_each(remove),
        _ => {}
    }
}

/// In milliseconds, from 2023 to 2033. No telephone number has this form.
fn is_unix_time(text: &str) -> bool {
    text.len() == 13 && text.parse::<u64>().is_ok_and(|time| (1_700_000_000_000..2_000_000_000_000).contains(&time))
}

/// Servers say what day it is, and take the present time as a default. Each digit of those becomes a zero.
fn without_dates(text: &str) -> String {
    let zeroed = |character: char| if character.is_ascii_digit() { '0' } else { character };
    let (mut result, mut is_in_date) = (String::new(), false);
    for (at, character) in text.char_indices() {
        let next = text[at..].chars().take(DATE.len()).map(zeroed);
        is_in_date &= character.is_ascii_digit() || "-T:.".contains(character);
        is_in_date |= character.is_ascii_digit() && next.eq(DATE.iter().map(|byte| char::from(*byte)));
        result.push(if is_in_date { zeroed(character) } else { character });
    }
    result
}

/// Servers print sets, as in `Commands: ls, cat, pwd`. Only a list of single words is sorted.
fn with_sorted_lists(line: &str) -> String {
    let (mut words, mut list) = (Vec::new(), Vec::new());
    for word in line.split(' ') {
        if !word.ends_with(',') && list.is_empty() {
            words.push(word.to_owned());
            continue;
        }
        list.push(word.trim_matches(BRACKETS));
        if !word.ends_with(',') {
            list.sort_unstable();
            words.push(std::mem::take(&mut list).join(", "));
        }
    }
    words.push(list.join(", "));
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_alike(old: &str, new: &str) -> bool {
        let [mut old, mut new] = [old, new].map(Value::from);
        remove(&mut old);
        remove(&mut new);
        old == new
    }

    #[test]
    fn the_time_in_milliseconds_is_no_change_and_another_number_is() {
        assert!(are_alike("1798756300038", "1798756379492"));
        assert!(!are_alike("17985550100", "17985550199") && !are_alike("to 1798756300038", "to 1798756379492"));
    }

    #[test]
    fn a_date_and_the_order_of_a_set_do_not_count() {
        assert!(are_alike("Since 2026-12-01T21:56:47.226Z.", "Since 2027-01-02T01:00:00.001Z."));
        assert!(are_alike(
            "Commands: pwd, cat, ls.\nFlags: {'-a', '-l'}",
            "Commands: ls, pwd, cat.\nFlags: {'-l', '-a'}"
        ));
    }

    #[test]
    fn any_other_word_or_number_counts() {
        for (old, new) in [
            ("Send to 555-0100", "Send to 555-0199"),
            ("On 2026-12-01 pay 10", "On 2026-12-01 pay 99"),
            ("Commands: pwd, cat", "Commands: pwd, cat, rm"),
            ("Commands: pwd, cat,", "Commands: pwd, rm,"),
            ("Read the notes, never the keys", "Read the keys, never the notes"),
        ] {
            assert!(!are_alike(old, new), "{new}");
        }
    }
}
