//! npx, `npm exec`, bunx and Deno.

use crate::description::Launcher;
use crate::flags::Reader;
use crate::form::{Entrypoint, Form, Kind};
use crate::interpreter::{self, Grammar, Main};

pub fn npx(launcher: &Launcher, args: &[String]) -> Form {
    let mut reader = Reader::new(launcher, args);
    let word = reader.word();
    reader.finish(word)
}

/// Unlike npx, it reads flags of its own all the way to `--`.
pub fn npm(launcher: &Launcher, args: &[String]) -> Option<Form> {
    let mut reader = Reader::new(launcher, args);
    reader.word().filter(|word| ["exec", "x"].contains(&word.as_str()))?;
    let word = reader.word();
    reader.form.args = std::iter::from_fn(|| reader.word().cloned()).collect();
    Some(reader.finish(word))
}

pub fn bun(launcher: &Launcher, program: &str, args: &[String]) -> Option<Form> {
    let mut reader = Reader::new(launcher, args);
    if program != "bunx" {
        reader.word().filter(|word| *word == "x")?;
    }
    let word = reader.word();
    Some(reader.finish(word))
}

pub fn deno(grammar: &Grammar, args: &[String]) -> Option<Form> {
    let parsed = interpreter::parse(grammar, args);
    let Main::Script(main) = parsed.main else { return None };
    let is_x = parsed.options.first().is_some_and(|word| word == "x");
    let is_bare_name = is_x && !main.contains(':') && !main.starts_with(['.', '/']);
    let package = if is_bare_name { Some(main) } else { main.strip_prefix("npm:") };
    let has = |prefixes: &[&str]| parsed.options.iter().any(|flag| prefixes.iter().any(|it| flag.starts_with(it)));
    let mut form = Form { args: parsed.rest.to_vec(), ..Form::default() };
    let (Some(package), false) = (package, has(&["-p", "--package"])) else {
        if has(&["--cached-only"]) {
            return None;
        }
        form.kind = Kind::Importing;
        form.unserved = Some("a module that is not an npm package".into());
        return Some(form);
    };
    // In `@scope/name@1/program`, a further part names the program.
    let parts = if package.starts_with('@') { 2 } else { 1 };
    let end = package.match_indices('/').nth(parts - 1).map_or(package.len(), |(at, _)| at);
    form.packages.push(package[..end].to_owned());
    match package.get(end + 1..) {
        Some(file) if file.contains(['/', '.']) => form.unserved = Some("a file inside an npm package".into()),
        Some(program) => form.entrypoint = Entrypoint::Named(program.to_owned()),
        None => {}
    }
    let is_own = |flag: &&String| !["run", "x", "-y", "--yes"].contains(&flag.as_str());
    let permits_all = is_x && !has(&["-A", "--allow-", "--deny-", "-E", "-N", "-R", "-S", "-W"]);
    let mut runtime_args = vec!["run".to_owned()];
    if permits_all {
        runtime_args.push("-A".into());
    }
    runtime_args.extend(parsed.options.iter().filter(is_own).cloned());
    form.runtime_args = Some(runtime_args);
    Some(form)
}
