//! Shows text that a stranger chose, so that it acts neither on a terminal, nor as markup, nor as more of the message.

const MAX_CHARACTERS: usize = 300;

fn is_visible(character: char) -> bool {
    // Rust escapes what is invisible, unassigned or a control character.
    character == '\'' || character.escape_debug().len() == 1
}

fn is_inert(character: char) -> bool {
    is_visible(character) && !"`<>".contains(character)
}

/// Whether [`quoted`] would show all of `text` as it is.
pub fn is_plain(text: &str) -> bool {
    text.chars().all(is_inert) && text.chars().count() <= MAX_CHARACTERS && !text.contains("](")
}

/// `text` on one line, in double quotes. The end of a long one is left out.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_CHARACTERS).collect();
    format!("\"{}\"{}", escaped(&start), if start.len() < text.len() { "..." } else { "" })
}

/// For a terminal, which knows no markup: all of `text` on one line, with what is invisible spelled out.
pub fn visible(text: &str) -> String {
    let spelled = |it: char| if is_visible(it) || it == '"' { it.into() } else { it.escape_default().to_string() };
    text.chars().map(spelled).collect()
}

/// All of `text`, as [`quoted`] shows it.
pub fn escaped(text: &str) -> String {
    let (mut shown, mut previous) = (String::new(), ' ');
    for character in text.chars() {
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
    shown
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
