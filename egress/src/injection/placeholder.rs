//! Makes a value that passes the checks which a server makes of its token's format.
//!
//! It shares the token's length, its punctuation, a prefix such as `ghp_`, and the alphabet of each word. Nothing else.

use anyhow::{Result, anyhow};
use ring::rand::{SystemRandom, generate};

const DIGITS: &str = "0123456789";
const LOWER: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPER: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// Those that no separator ends.
const BARE_PREFIXES: [&str; 5] = ["AIza", "BSA", "eyJ", "pat", "ya29"];
/// A prefix is kept only while this much stays secret.
const MIN_HIDDEN: usize = 16;
const MAX_PREFIX: usize = 16;

pub fn resembling(token: &str) -> Result<String> {
    let (prefix, rest) = token.split_at(prefix_length(token));
    let mut placeholder = prefix.to_owned();
    for part in rest.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let word = part.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        let alphabet = alphabet(word);
        for _ in 0..word.len() {
            let random = generate(&SystemRandom::new()).map_err(|_| anyhow!("the kernel gives no random bytes"))?;
            placeholder.push(alphabet[usize::from(u16::from_le_bytes(random.expose())) % alphabet.len()].into());
        }
        placeholder += &part[word.len()..];
    }
    // Only one that is mostly punctuation comes out the same.
    Some(placeholder)
        .filter(|it| it != token)
        .ok_or_else(|| anyhow!("it has too few letters and digits\n  pass it with `env`"))
}

fn prefix_length(token: &str) -> usize {
    let is_label = |word: &str| {
        word.len() <= 8
            && word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.ends_with(['_', '-'])
            && word.bytes().filter(|byte| !byte.is_ascii_lowercase()).count() <= 3
            && !word.contains(|c: char| c.is_ascii_uppercase())
    };
    let ends = token.split_inclusive(['_', '-']).take_while(|word| is_label(word)).scan(0, |end, word| {
        *end += word.len();
        Some(*end)
    });
    let bare = BARE_PREFIXES.iter().filter(|prefix| token.starts_with(**prefix)).map(|prefix| prefix.len());
    // A passphrase has no prefix: all of its words are secret.
    let is_random = |rest: &str| {
        rest.len() >= MIN_HIDDEN
            && rest.split(['_', '-']).any(|word| word.len() >= 12 && word.contains(|c: char| !c.is_ascii_lowercase()))
    };
    ends.chain(bare).filter(|end| *end <= MAX_PREFIX && is_random(&token[*end..])).max().unwrap_or(0)
}

fn alphabet(word: &str) -> Vec<u8> {
    let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let letters = |all: &'static str| if is_hex { &all[..6] } else { all };
    let used =
        [DIGITS, letters(LOWER), letters(UPPER)].into_iter().filter(|class| word.contains(|c| class.contains(c)));
    used.flat_map(str::bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In a shape, `9` is a digit, `#` a hex digit, and `*` a letter or digit.
    fn fits(placeholder: &str, shape: &str) -> bool {
        let fits = |(c, wanted): (char, char)| match wanted {
            '9' => c.is_ascii_digit(),
            '#' => c.is_ascii_hexdigit() && !c.is_ascii_uppercase(),
            '*' => c.is_ascii_alphanumeric(),
            _ => c == wanted,
        };
        placeholder.len() == shape.len() && placeholder.chars().zip(shape.chars()).all(fits)
    }

    #[test]
    fn the_format_stays_and_the_rest_is_new_each_time() {
        for (token, shape) in [
            ("ghp_MadeUp0123456789MadeUp", "ghp_**********************"),
            ("xoxb-1234567890-MadeUp0123456789", "xoxb-9999999999-****************"),
            ("sk-ant-api03-MadeUp0123456789_MadeUp", "sk-ant-api03-****************_******"),
            ("abcdefab-0123-4abc-8def-0123456789ab", "########-9999-####-####-############"),
            ("AIzaMadeUp0123456789MadeUp", "AIza**********************"),
        ] {
            let [first, second] = [(); 2].map(|()| resembling(token).unwrap());
            assert!(fits(&first, shape) && first != second && first != token, "{first}");
        }
        assert_eq!(
            ["abcdefab-0123-4abc-8def-0123456789ab", "correct-horse-battery-staple-zebra"].map(prefix_length),
            [0, 0]
        );
        assert!(resembling("!!!!----").is_err());
    }
}
