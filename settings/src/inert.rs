//! Shows text that a stranger chose, so that it acts neither on a terminal, nor as markup, nor as more of the message.

const MAX_CHARACTERS: usize = 300;

fn is_inert(character: char) -> bool {
    // Rust escapes what is invisible, unassigned or a control character.
    let is_visible = character == '\'' || character.escape_debug().len() == 1;
    is_visible && !"`<>".contains(character)
}

/// Whether [`quoted`] would show all of `text` as it is.
pub fn is_plain(text: &str) -> bool {
    text.chars().all(is_inert) && text.chars().count() <= MAX_CHARACTERS && !text.contains("](")
}

/// `text` on one line, in double quotes. The end of a long one is left out.
pub fn quoted(text: &str) -> String {
    let (mut shown, mut previous) = (String::from('"'), ' ');
    for character in text.chars().take(MAX_CHARACTERS) {
        let makes_link = (previous, character) == (']', '(');
        if is_inert(character) && !makes_link {
            shown.push(character);
        } else if character.is_ascii_control() || "\"\\".contains(character) {
            shown.extend(character.escape_default());
        } else {
            shown.extend(character.escape_unicode());
        }
        previous = character;
    }
    shown + if text.chars().nth(MAX_CHARACTERS).is_some() { "\"..." } else { "\"" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_quotes_begin_a_line_or_be_markup() {
        assert_eq!(quoted("/home/jörg's [2]/a b"), "\"/home/jörg's [2]/a b\"");
        assert_eq!(quoted("a\"\nBulkhead:\u{202e}\u{200b}"), r#""a\"\nBulkhead:\u{202e}\u{200b}""#);
        assert_eq!(quoted("[a](b)`<i>"), r#""[a]\u{28}b)\u{60}\u{3c}i\u{3e}""#);
        assert!(quoted(&"x".repeat(9999)).len() < 400 && !is_plain("a\tb") && is_plain("/a/ü b"));
    }
}
