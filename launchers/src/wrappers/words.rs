//! Splits a shell's line or script into statements and words. It gives up at anything that could run a further program,
//! or that only a shell can judge: a pipe, a substitution, a redirection, a pattern.

use std::ops::Range;

/// As scripts usually spell the folder that they are in.
const OWN_FOLDER: [&str; 3] = [r#"$(dirname "$0")"#, "$(dirname $0)", r#"$(dirname -- "$0")"#];
/// These lose nothing that a client reads, unless they are in the last statement.
const QUIET: [&str; 6] = ["2>/dev/null", "2> /dev/null", "2>&1", ">/dev/null", "> /dev/null", "&>/dev/null"];

#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    Text(String),
    /// Its name may be a digit, or `@`. `default` is what follows `:-`.
    Variable {
        name: String,
        default: Option<String>,
        is_quoted: bool,
    },
    OwnFolder,
}

#[derive(Debug, Default, Clone)]
pub struct Word {
    /// If the word is `NAME=value`, with no quote in its name. The parts are then the value's.
    pub assigns: Option<String>,
    pub parts: Vec<Part>,
    pub span: Range<usize>,
}

impl Word {
    fn push(&mut self, letter: char) {
        match self.parts.last_mut() {
            Some(Part::Text(text)) => text.push(letter),
            _ => self.parts.push(Part::Text(letter.into())),
        }
    }
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn statements(text: &str) -> Option<Vec<Vec<Word>>> {
    let mut reader = Reader { text, rest: text };
    let (mut statements, mut words) = (Vec::new(), Vec::new());
    let mut hides_stdout = false;
    loop {
        reader.rest = reader.rest.trim_start_matches([' ', '\t']);
        if reader.skip("\\\n") {
            continue;
        }
        if reader.rest.starts_with('#') {
            reader.rest = reader.rest.trim_start_matches(|c| c != '\n');
        }
        let is_at_end = reader.rest.is_empty();
        if is_at_end || reader.skip("\n") || reader.skip(";") || reader.skip("&&") {
            if !words.is_empty() {
                statements.push((std::mem::take(&mut words), std::mem::take(&mut hides_stdout)));
            }
            if is_at_end {
                break;
            }
        } else if let Some(redirection) = QUIET.iter().find(|redirection| reader.skip(redirection)) {
            hides_stdout |= !redirection.starts_with("2>") || redirection.ends_with("&1");
        } else {
            words.push(reader.word()?);
        }
    }
    let (_, last_hides_stdout) = statements.last()?;
    if *last_hides_stdout { None } else { Some(statements.into_iter().map(|(words, _)| words).collect()) }
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Reader<'_> {
    fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn skip(&mut self, start: &str) -> bool {
        let rest = self.rest.strip_prefix(start);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn is_at_end_of_word(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with([' ', '\t', '\n', ';']) || self.rest.starts_with("&&")
    }

    fn word(&mut self) -> Option<Word> {
        let (mut word, start) = (Word::default(), self.position());
        if let Some((name, value)) = self.rest.split_once('=').filter(|(name, _)| is_name(name)) {
            (word.assigns, self.rest) = (Some(name.to_owned()), value);
        }
        if self.skip("~") {
            if !self.is_at_end_of_word() && !self.rest.starts_with('/') {
                return None;
            }
            word.parts.push(Part::Variable { name: "HOME".into(), default: None, is_quoted: true });
        }
        // A test such as `[ -s FILE ]` has these as words of their own.
        if self.rest.starts_with("[ ") {
            word.push(self.next()?);
        }
        while !self.is_at_end_of_word() {
            match self.next()? {
                '\'' => {
                    let (text, rest) = self.rest.split_once('\'')?;
                    word.parts.push(Part::Text(text.to_owned()));
                    self.rest = rest;
                }
                '"' => self.double_quoted(&mut word)?,
                '\\' if self.skip("\n") => {}
                '\\' => word.push(self.next()?),
                '$' => word.parts.push(self.expansion(word.assigns.is_some())?),
                '|' | '&' | '<' | '>' | '(' | ')' | '`' | '*' | '?' | '[' | '{' | '!' | '\r' => return None,
                letter => word.push(letter),
            }
        }
        Some(Word { span: start..self.position(), ..word })
    }

    fn double_quoted(&mut self, word: &mut Word) -> Option<()> {
        if self.rest.starts_with('"') {
            word.parts.push(Part::Text(String::new()));
        }
        loop {
            match self.next()? {
                '"' => return Some(()),
                '`' => return None,
                '$' => word.parts.push(self.expansion(true)?),
                '\\' if self.skip("\n") => {}
                '\\' if self.rest.starts_with(['"', '\\', '$', '`']) => word.push(self.next()?),
                letter => word.push(letter),
            }
        }
    }

    /// What follows a `$`.
    fn expansion(&mut self, is_quoted: bool) -> Option<Part> {
        if OWN_FOLDER.iter().any(|spelling| self.skip(&spelling[1..])) {
            return Some(Part::OwnFolder);
        }
        let (name, default) = if self.skip("{") {
            let (inside, rest) = self.rest.split_once('}')?;
            self.rest = rest;
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default.to_owned())))
        } else {
            let is_positional = self.rest.starts_with(|c: char| c == '@' || c.is_ascii_digit());
            let after_name = self.rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            let name;
            (name, self.rest) = self.rest.split_at(if is_positional { 1 } else { self.rest.len() - after_name.len() });
            (name, None)
        };
        let is_plain = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@,=+".contains(c));
        let is_understood =
            (is_name(name) || name == "@" || name.parse::<u8>().is_ok()) && default.iter().all(is_plain);
        is_understood.then(|| Part::Variable { name: name.to_owned(), default, is_quoted })
    }
}
