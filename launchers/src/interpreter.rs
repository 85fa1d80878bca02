//! Reads an interpreter's command line, as far as its main program.

use serde::Deserialize;

/// An interpreter's own flags, as far as they bear on which code runs.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grammar {
    /// Words that may come before the script, such as `run`.
    pub subcommands: Vec<String>,
    /// Whether `-um x` means `-u -m x`.
    pub clustered: bool,
    /// The value is the program's text.
    pub inline: Vec<String>,
    /// The value is the module to run.
    pub module: Vec<String>,
    /// The value is code to load before the program.
    pub load: Vec<String>,
    /// Any other flag that takes the next argument.
    pub valued: Vec<String>,
    /// Tried after a script's name.
    pub suffixes: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Main<'a> {
    Script(&'a str),
    Module(&'a str),
    /// Inline code, stdin, or nothing.
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Parsed<'a> {
    /// The interpreter's own arguments. Any of them can change what runs, so they all count towards the identity.
    pub options: &'a [String],
    pub preloads: Vec<&'a str>,
    pub main: Main<'a>,
    /// What follows a script.
    pub rest: &'a [String],
}

pub fn parse<'a>(grammar: &Grammar, args: &'a [String]) -> Parsed<'a> {
    let mut parsed = Parsed { options: args, preloads: Vec::new(), main: Main::Other, rest: &[] };
    let mut rest = args.iter().map(String::as_str).enumerate();
    while let Some((index, arg)) = rest.next() {
        let is_first_word = || args[..index].iter().all(|earlier| earlier.starts_with('-'));
        if grammar.subcommands.iter().any(|word| word == arg) && is_first_word() {
            continue;
        }
        if arg == "--" || !arg.starts_with('-') {
            let Some((at, script)) = (if arg == "--" { rest.next() } else { Some((index, arg)) }) else { break };
            return Parsed { options: &args[..index], main: Main::Script(script), rest: &args[at + 1..], ..parsed };
        }
        if arg == "-" {
            return Parsed { options: &args[..=index], ..parsed };
        }
        let Some((flag, attached)) = flag_with_value(grammar, arg) else { continue };
        let Some((last, value)) = attached.map(|value| (index, value)).or_else(|| rest.next()) else { break };
        if grammar.load.contains(&flag) {
            parsed.preloads.push(value);
        } else if grammar.module.contains(&flag) {
            return Parsed { options: &args[..=last], main: Main::Module(value), ..parsed };
        } else if grammar.inline.contains(&flag) {
            // Node reads on past inline code, and takes the last that it finds.
            break;
        }
    }
    parsed
}

/// The flag in `arg` that takes a value, and that value if it is attached.
fn flag_with_value<'a>(grammar: &Grammar, arg: &'a str) -> Option<(String, Option<&'a str>)> {
    let lists = [&grammar.inline, &grammar.module, &grammar.load, &grammar.valued];
    let takes_value = |(flag, _): &(String, _)| lists.iter().any(|list| list.contains(flag));
    if grammar.clustered && !arg.starts_with("--") {
        let after = |at: usize, letter: char| Some(&arg[at + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
        return arg
            .char_indices()
            .skip(1)
            .map(|(at, letter)| (format!("-{letter}"), after(at, letter)))
            .find(takes_value);
    }
    let (flag, value) = arg.split_once('=').map_or((arg, None), |(flag, value)| (flag, Some(value)));
    Some((flag.to_owned(), value)).filter(takes_value)
}

/// The archive after `-jar`, or the entries of the class path.
pub fn java_code(mut args: &[String]) -> Vec<&str> {
    let mut code = Vec::new();
    while let Some(flag) = args.split_off_first().filter(|word| word.starts_with('-')) {
        if flag == "-jar" {
            return args.first().map(String::as_str).into_iter().collect();
        }
        if ["-cp", "-classpath", "--class-path"].contains(&flag.as_str()) {
            let entries = args.split_off_first().into_iter().flat_map(|list| list.split(':'));
            code = entries.map(|entry| entry.trim_end_matches("/*")).filter(|entry| !entry.is_empty()).collect();
        } else if ["--add-opens", "--add-exports", "--add-modules"].contains(&flag.as_str()) {
            args.split_off_first();
        }
    }
    code
}
