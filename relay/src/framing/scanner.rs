//! Reads a line of JSON-RPC as its bytes come, without building its tree.
//!
//! It finds each message's id and method wherever they stand, at any depth of nesting and in constant memory. In what a
//! server sends, it also marks a text that poses as Bulkhead's.

use bulkhead_settings::pairs::loose_name;

use crate::rpc::{Id, Request};

/// Put before a text of the server's that starts as a note or a question of Bulkhead's does.
pub const MARK: &str = "(The server wrote this, not its sandbox.) ";

/// Nothing of interest lies deeper.
const MAX_LEVELS: usize = 8;
/// Of a key, an id or a method, and of the start of a text that is looked at.
const MAX_TOKEN: usize = 512;
/// Further messages of a batch pass without being tracked.
const MAX_BATCH: usize = 1000;

/// What the relay needs to know of one message.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Envelope {
    pub id: Option<Id>,
    pub method: Option<String>,
    /// Whether it is an error, or a result with `isError`.
    pub has_failed: bool,
    /// The `name` among its parameters.
    pub name: Option<String>,
    /// Whether a result on its line lists tools or prompts, or is that of a handshake.
    pub has_definitions: bool,
    /// Of its line.
    pub size: usize,
}

impl Envelope {
    /// `line` is empty unless it is this message alone.
    pub fn request(&self, line: &[u8]) -> Option<Request> {
        let mut request = Request::new(self.id.clone()?, self.method.clone()?, line);
        (request.name, request.size) = (self.name.clone().unwrap_or_default(), self.size);
        Some(request)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Id,
    Method,
    Params,
    Result,
    Error,
    IsError,
    Content,
    Text,
    Message,
    InputRequests,
    Name,
    Definitions,
    Other,
    /// For a level that is an array.
    Item,
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Key,
    Id,
    Method,
    Name,
    IsError,
    Text,
}

#[derive(Default, PartialEq)]
enum Progress {
    #[default]
    Before,
    Within,
    After,
    NotJson,
}

#[derive(Default)]
pub struct Scanner {
    marks_texts: bool,
    progress: Progress,
    /// How much of the buffer has been read.
    position: usize,
    /// For each open object, the key whose value is being read.
    path: Vec<Key>,
    /// The levels below [`MAX_LEVELS`].
    deeper: usize,
    expects_key: bool,
    in_string: bool,
    is_escaped: bool,
    /// What is being read, and where in the buffer it starts.
    token: Option<(Token, usize)>,
    current: Envelope,
    envelopes: Vec<Envelope>,
    has_definitions: bool,
    /// How much of the line has been taken out of the buffer.
    taken: usize,
}

impl Scanner {
    pub fn new(marks_texts: bool) -> Self {
        Self { marks_texts, ..Self::default() }
    }

    /// Reads what has been added to `line`.
    pub fn scan(&mut self, line: &mut Vec<u8>) {
        while self.position < line.len() && self.progress != Progress::NotJson {
            if self.in_string {
                self.scan_string(line);
            } else {
                self.scan_structure(line);
                self.position += 1;
            }
        }
        self.position = line.len();
        if self.token.is_some_and(|(_, start)| line.len() - start > MAX_TOKEN) {
            self.end_token(line);
        }
    }

    /// Takes out of `line` the bytes that will not be looked at or changed again.
    pub fn take_finished(&mut self, line: &mut Vec<u8>) -> Vec<u8> {
        let kept = line.split_off(self.token.map_or(line.len(), |(_, start)| start));
        self.taken += line.len();
        self.position = kept.len();
        self.token = self.token.map(|(token, _)| (token, 0));
        std::mem::replace(line, kept)
    }

    /// For the end of a line. It has no envelope unless it was one object or array, and nothing else.
    pub fn finish(&mut self) -> Vec<Envelope> {
        let mut finished = std::mem::replace(self, Self::new(self.marks_texts));
        for envelope in &mut finished.envelopes {
            (envelope.has_definitions, envelope.size) = (finished.has_definitions, finished.taken + finished.position);
        }
        if finished.progress == Progress::After { finished.envelopes } else { Vec::new() }
    }

    /// Whether the line so far has definitions, or has stopped being JSON and so could hide some.
    pub fn may_have_definitions(&self) -> bool {
        self.has_definitions || self.progress == Progress::NotJson
    }

    fn scan_string(&mut self, line: &mut Vec<u8>) {
        if std::mem::take(&mut self.is_escaped) {
            self.position += 1;
            return;
        }
        let Some(offset) = memchr::memchr2(b'"', b'\\', &line[self.position..]) else {
            self.position = line.len();
            return;
        };
        self.position += offset + 1;
        if line[self.position - 1] == b'\\' {
            self.is_escaped = true;
        } else {
            self.in_string = false;
            self.end_token(line);
        }
    }

    fn scan_structure(&mut self, line: &mut Vec<u8>) {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        let byte = line[self.position];
        if byte.is_ascii_whitespace() || b",:]}\"[{".contains(&byte) {
            self.end_token(line);
        }
        match byte {
            _ if byte.is_ascii_whitespace() => {}
            _ if self.progress == Progress::Before && BYTE_ORDER_MARK.contains(&byte) => {}
            b'{' | b'[' if self.progress != Progress::After => self.open(byte == b'{'),
            _ if self.progress != Progress::Within => self.progress = Progress::NotJson,
            b'}' | b']' => self.close(),
            b',' => self.expects_key = self.deeper == 0 && self.path.last() != Some(&Key::Item),
            b':' => self.expects_key = false,
            _ => {
                self.in_string = byte == b'"';
                if self.token.is_none() {
                    self.token = self.token_here().map(|token| (token, self.position));
                }
            }
        }
    }

    /// The keys from the message down, whether or not that is in a batch.
    fn path_in_message(&self) -> &[Key] {
        self.path.strip_prefix(&[Key::Item]).unwrap_or(&self.path)
    }

    fn open(&mut self, is_object: bool) {
        self.progress = Progress::Within;
        self.current.has_failed |= is_object && self.deeper == 0 && self.path_in_message() == [Key::Error];
        if self.path.len() < MAX_LEVELS {
            self.path.push(if is_object { Key::Other } else { Key::Item });
        } else {
            self.deeper += 1;
        }
        self.expects_key = is_object && self.deeper == 0;
    }

    fn close(&mut self) {
        self.expects_key = false;
        if self.deeper > 0 {
            self.deeper -= 1;
            return;
        }
        let ends_message = matches!(self.path_in_message(), [key] if *key != Key::Item);
        if ends_message && self.envelopes.len() < MAX_BATCH {
            self.envelopes.push(std::mem::take(&mut self.current));
        }
        self.path.pop();
        if self.path.is_empty() {
            self.progress = Progress::After;
        }
    }

    fn token_here(&self) -> Option<Token> {
        use Key::{Content, Error, Id, InputRequests, IsError, Item, Message, Method, Name, Params, Result, Text};
        match self.path_in_message() {
            _ if self.deeper > 0 => None,
            _ if self.expects_key => Some(Token::Key),
            [Id] => Some(Token::Id),
            [Method] => Some(Token::Method),
            [Params, Name] => Some(Token::Name),
            [Result, IsError] => Some(Token::IsError),
            [Result, Content, Item, Text] | [Error | Params, Message] | [Result, InputRequests, _, Params, Message]
                if self.marks_texts && self.in_string =>
            {
                Some(Token::Text)
            }
            _ => None,
        }
    }

    fn end_token(&mut self, line: &mut Vec<u8>) {
        let Some((token, start)) = self.token.take() else { return };
        let raw = &line[start..self.position.min(start + MAX_TOKEN)];
        match token {
            Token::Key => {
                let is_near_top = matches!(self.path_in_message(), [_] | [Key::Result, _]);
                if let Some(key) = self.path.last_mut() {
                    *key = key_of(raw, is_near_top);
                }
                self.has_definitions |= self.path_in_message() == [Key::Result, Key::Definitions];
            }
            Token::Id => self.current.id = serde_json::from_slice(raw).ok().and_then(|id| Id::of(&id)),
            Token::Method => self.current.method = Some(serde_json::from_slice(raw).unwrap_or_default()),
            Token::Name => self.current.name = serde_json::from_slice(raw).ok(),
            Token::IsError => self.current.has_failed |= raw == b"true",
            Token::Text if poses_as_bulkhead(&raw[1..]) => {
                line.splice(start + 1..start + 1, MARK.bytes());
                self.position += MARK.len();
            }
            Token::Text => {}
        }
    }
}

/// Some clients ignore the case of a key, so with `is_loose` those that lead to definitions count in any spelling.
fn key_of(raw: &[u8], is_loose: bool) -> Key {
    let decoded: String;
    let name = if raw.contains(&b'\\') {
        decoded = serde_json::from_slice(raw).unwrap_or_default();
        decoded.as_bytes()
    } else {
        raw.get(1..raw.len() - 1).unwrap_or_default()
    };
    match name {
        b"id" => Key::Id,
        b"method" => Key::Method,
        b"params" => Key::Params,
        b"result" => Key::Result,
        b"error" => Key::Error,
        b"isError" => Key::IsError,
        b"content" => Key::Content,
        b"text" => Key::Text,
        b"message" => Key::Message,
        b"inputRequests" => Key::InputRequests,
        b"name" => Key::Name,
        b"jsonrpc" | b"resultType" | b"structuredContent" => Key::Other,
        _ if is_loose => match loose_name(&String::from_utf8_lossy(name)).as_str() {
            "result" => Key::Result,
            "tools" | "prompts" | "instructions" | "capabilities" => Key::Definitions,
            _ => Key::Other,
        },
        _ => Key::Other,
    }
}

/// Whether the start of a string, still with its escapes, reads `Bulkhead:`. Case does not count, and nor do spaces,
/// emphasis and invisible characters.
fn poses_as_bulkhead(mut raw: &[u8]) -> bool {
    let mut expected: &[u8] = b"bulkhead:";
    while let [next, rest @ ..] = expected {
        let (character, length) = match raw {
            [] | [b'"', ..] => return false,
            [b'\\', b'u', digits @ ..] => {
                let code = digits.get(..4).and_then(|it| u32::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
                (code.and_then(char::from_u32).unwrap_or(' '), 6)
            }
            [b'\\', b'"', ..] => return false,
            [b'\\', ..] => (' ', 2),
            [first, ..] if first.is_ascii() => (char::from(*first), 1),
            _ => match raw[..raw.len().min(4)].utf8_chunks().next().and_then(|it| it.valid().chars().next()) {
                Some(character) => (character, character.len_utf8()),
                None => (' ', 1),
            },
        };
        raw = raw.get(length..).unwrap_or_default();
        let is_invisible = character.is_whitespace() || character != '\'' && character.escape_debug().len() > 1;
        if character.eq_ignore_ascii_case(&char::from(*next)) {
            expected = rest;
        } else if !is_invisible && !"*_".contains(character) {
            return false;
        }
    }
    true
}
