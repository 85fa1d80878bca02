//! Turns a token in a reply back into its placeholder. Each form of the one is as long as that of the other, so lengths
//! and frames stay right.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Secret;

/// A shorter one, such as a workspace's number in a Slack token, could be in a reply for other reasons.
const MIN_WORD: usize = 14;

#[derive(Clone)]
pub struct Scrubber {
    forms: Vec<(Vec<u8>, Vec<u8>)>,
    /// What a form can hold beside letters and digits. The placeholder shows that too.
    punctuation: Vec<u8>,
    held: Vec<u8>,
}

fn forms_of(text: &str) -> Vec<String> {
    let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
    let hex = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    // Encoders differ in which punctuation they escape, and how. A long word is found alone, whatever they do.
    let words =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.len() >= MIN_WORD).map(str::to_owned);
    let escaped =
        |kept: &str, escape: fn(u8) -> String| -> String {
            text.bytes()
                .map(|it| {
                    if it.is_ascii_alphanumeric() || kept.contains(it as char) {
                        (it as char).into()
                    } else {
                        escape(it)
                    }
                })
                .collect()
        };
    let mut forms: Vec<String> = words.collect();
    forms.extend([escaped("-._~/", |it| format!("%{it:02X}")), escaped("-._~", |it| format!("%{it:02x}"))]);
    forms.extend([escaped("-._~/+", |it| format!("\\u{it:04x}")), escaped("-._~/=", |it| format!("\\u{it:04X}"))]);
    forms.extend([text.to_owned(), percent_encoded(text), quoted.replace('/', "\\/"), quoted, hex]);
    for shift in 0..3 {
        // In longer base64, the digits that do not depend on what comes before or after.
        let (bytes, own) =
            ([&[0; 2][..shift], text.as_bytes()].concat(), (shift * 8).div_ceil(6)..(shift + text.len()) * 8 / 6);
        forms.extend([STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|engine| engine.encode(&bytes)[own.clone()].to_owned()));
    }
    forms
}

pub(super) fn percent_encoded(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Scrubber {
    pub fn new(secrets: &[&Secret]) -> Self {
        let mut scrubber = Self { forms: Vec::new(), punctuation: b"+/-_=%\\".into(), held: Vec::new() };
        for secret in secrets {
            scrubber.add_secret(secret);
        }
        scrubber
    }

    pub(super) fn add_secret(&mut self, Secret { real, placeholder, .. }: &Secret) {
        for (real, placeholder) in forms_of(real).iter().zip(forms_of(placeholder)) {
            self.add(real, &placeholder);
        }
        self.punctuation.extend(real.bytes().filter(|byte| !byte.is_ascii_alphanumeric()));
    }

    pub fn add(&mut self, real: &str, placeholder: &str) {
        if real.len() == placeholder.len() && !self.forms.iter().any(|(known, _)| known == real.as_bytes()) {
            // A later form may hold an earlier one, and has to be found whole.
            self.forms.insert(0, (real.into(), placeholder.into()));
        }
    }

    /// For bytes that stand alone. Says whether it found anything.
    pub fn scrub(&self, bytes: &mut [u8]) -> bool {
        let mut has_found = false;
        for (real, placeholder) in &self.forms {
            for at in memmem::find_iter(bytes, real).collect::<Vec<_>>() {
                bytes[at..at + real.len()].copy_from_slice(placeholder);
                has_found = true;
            }
        }
        has_found
    }

    /// Returns what can be passed on by now.
    ///
    /// What is held back depends only on its alphabet. If it depended on a match, a server could have its guesses
    /// echoed, and learn the token letter by letter from what comes late.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut ready = [std::mem::take(&mut self.held).as_slice(), bytes].concat();
        self.scrub(&mut ready);
        let longest = self.forms.iter().map(|(real, _)| real.len()).max().unwrap_or_default();
        let may_be_part = |byte: &&u8| byte.is_ascii_alphanumeric() || self.punctuation.contains(byte);
        let run = ready.iter().rev().take(longest).take_while(may_be_part).count();
        self.held = ready.split_off(ready.len() - run);
        ready
    }

    pub fn flush(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "tok_Made/Up+0123456789abcdefXYZ";

    #[test]
    fn every_form_is_found_wherever_a_stream_is_cut() {
        let secret = Secret::new(TOKEN.into()).unwrap();
        let reply = |token: &str| {
            let escapes =
                [("/", "\\/"), ("+", "%2B"), ("+", "\\u002B")].map(|(plain, escaped)| token.replace(plain, escaped));
            format!("a {token}{token} {}\n{}\"", percent_encoded(token), escapes.join(","))
        };
        let (sent, expected) = (reply(TOKEN), reply(&secret.placeholder));
        for size in 1..sent.len() {
            let mut scrubber = Scrubber::new(&[&secret]);
            let mut passed: Vec<u8> = sent.as_bytes().chunks(size).flat_map(|chunk| scrubber.push(chunk)).collect();
            passed.extend(scrubber.flush());
            assert_eq!(String::from_utf8(passed).unwrap(), expected, "{size}");
        }
        for before in ["", "a", "ab", "abc"] {
            let mut encoded = STANDARD_NO_PAD.encode(format!("{before}{TOKEN}!")).into_bytes();
            assert!(Scrubber::new(&[&secret]).scrub(&mut encoded));
            assert!(!String::from_utf8_lossy(&STANDARD_NO_PAD.decode(encoded).unwrap()).contains("0123456789"));
        }
    }

    #[test]
    fn a_right_guess_is_held_back_just_as_a_wrong_one() {
        let scrubber = Scrubber::new(&[&Secret::new(TOKEN.into()).unwrap()]);
        let passed = ["say tok_M", "say tok_X", "say tok_M\n"].map(|text| scrubber.clone().push(text.as_bytes()).len());
        assert_eq!(passed, [4, 4, 10]);
    }
}
