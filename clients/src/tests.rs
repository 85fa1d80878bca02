//! The round trip, on configs of every client's shape with layouts chosen at random.

use fastrand::Rng;

use crate::document::Format;
use crate::fuzz::check_as;

const WORDS: [&str; 12] =
    ["npx", "-y", "--", "run", "a b", "${TOKEN}", "/usr", "ü\u{1f600}", "q\"\\", "// no comment", "[ ", "# none"];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn shuffled(random: &mut Rng, mut parts: Vec<String>) -> Vec<String> {
    random.shuffle(&mut parts);
    parts
}

struct Writer {
    random: Rng,
    format: Format,
}

impl Writer {
    fn gap(&mut self) -> &'static str {
        match self.format {
            Format::Json => pick(&mut self.random, &["", "", " ", "  ", "\n\t", " /* a, \"b\": ] */ ", " // c\n"]),
            Format::Toml => pick(&mut self.random, &["", "", " ", "\n  ", " # c, ]\n"]),
        }
    }

    fn word(&mut self) -> String {
        match (pick(&mut self.random, &WORDS), self.random.bool()) {
            (word, true) if self.format == Format::Toml => format!("'{word}'"),
            (word, true) => Format::quote(word).replace('n', "\\u006e"),
            (word, false) => Format::quote(word),
        }
    }

    fn group(&mut self, brackets: [char; 2], items: Vec<String>) -> String {
        let trailing = if !items.is_empty() && self.random.bool() { "," } else { "" };
        let items: Vec<String> = items.into_iter().map(|item| format!("{}{item}{}", self.gap(), self.gap())).collect();
        format!("{}{}{trailing}{}{}", brackets[0], items.join(","), self.gap(), brackets[1])
    }

    fn list(&mut self, least: usize) -> String {
        let words = (0..self.random.usize(least..4)).map(|_| self.word()).collect();
        self.group(['[', ']'], words)
    }

    /// Keys and values.
    fn fields(&mut self, command_key: &'static str) -> Vec<(&'static str, String)> {
        let mut fields = vec![(command_key, self.word())];
        if self.random.bool() {
            fields.push(("args", self.list(0)));
        }
        let variables = if self.format == Format::Json { "{\"KEY\": \"${KEY}\"}" } else { "{ KEY = 'v' }" };
        if self.random.bool() {
            fields.push(("env", variables.to_owned()));
        }
        self.random.shuffle(&mut fields);
        fields
    }

    fn object(&mut self, fields: Vec<(&str, String)>) -> String {
        let fields =
            fields.into_iter().map(|(key, value)| format!("\"{key}\"{}:{}{value}", self.gap(), self.gap())).collect();
        self.group(['{', '}'], fields)
    }

    fn json(&mut self) -> String {
        let key = pick(&mut self.random, &["mcpServers", "servers", "context_servers", "mcp"]);
        let mut entries =
            vec![("remote", self.object(vec![("type", "\"http\"".into()), ("url", "\"https://a\"".into())]))];
        for name in ["a", "b/c", "${d}"] {
            let fields = match key {
                "mcp" => vec![("type", "\"local\"".into()), ("command", self.list(1))],
                "context_servers" if self.random.bool() => {
                    let nested = self.fields("path");
                    vec![("command", self.object(nested))]
                }
                _ => self.fields("command"),
            };
            entries.push((name, self.object(fields)));
        }
        let entries = self.object(entries);
        self.object(vec![("other", "[1, {}]".into()), (key, entries)])
    }

    fn toml(&mut self) -> String {
        let mut lines = |prefix: &str, end: &str| -> Vec<String> {
            self.fields("command").iter().map(|(key, value)| format!("{prefix}{key} = {value}{end}")).collect()
        };
        let dotted = lines("  a.", " # c\n").concat();
        let inline = format!("b = {{ {} }}\n", lines("", "").join(", "));
        let table = lines("", "\n").concat();
        format!(
            "[mcp_servers]\n{}[mcp_servers.'c.d']\n{table}",
            shuffled(&mut self.random, vec![dotted, inline]).concat()
        )
    }
}

#[test]
fn wrapping_keeps_each_command_is_idempotent_and_is_undone_to_the_byte() {
    for seed in 0..3000 {
        let format = if seed % 3 == 0 { Format::Toml } else { Format::Json };
        let mut writer = Writer { random: Rng::with_seed(seed), format };
        let clean = if format == Format::Json { writer.json() } else { writer.toml() };
        let text = match writer.random.u8(..4) {
            0 => format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            1 => clean.trim_end().to_owned(),
            _ => clean,
        };
        assert_eq!(check_as(&text, format), 3, "seed {seed}\n{text}");
    }
}
