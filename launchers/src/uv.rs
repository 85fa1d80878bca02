//! uvx, `uv tool run` and `uv run`.

use bulkhead_store::{Ecosystem, Source, Spec};

use crate::description::Launcher;
use crate::flags::Reader;
use crate::form::{Entrypoint, Form, Kind};

pub fn parse(launcher: &Launcher, program: &str, args: &[String]) -> Option<Form> {
    let mut reader = Reader::new(launcher, args);
    let subcommand = if program == "uvx" { "uvx" } else { reader.word()?.as_str() };
    let mut form = match subcommand {
        "uvx" => tool(reader),
        "tool" if ["run", "uvx"].contains(&reader.word()?.as_str()) => tool(reader),
        "run" => run(reader),
        _ => return None,
    };
    if let Some(request) = form.python.take() {
        match python_versions(&request) {
            Some(versions) => form.python = versions,
            None => form.unserved = Some("a --python that is not a version such as 3.12".into()),
        }
    }
    Some(form)
}

/// `3.12`, `>=3.12`, `>=3.10,<3.14`, or none for any. `None` if the request is of another kind.
pub fn python_versions(request: &str) -> Option<Option<String>> {
    let version =
        request.trim_start_matches("cpython").trim_start_matches("python").trim_start_matches(['@', '-', '=']);
    if ["", "3"].contains(&version) {
        return Some(None);
    }
    let is_bound = |bound: &str| {
        let number = [">=", "<"].iter().find_map(|sign| bound.strip_prefix(sign)).unwrap_or(bound);
        number.strip_prefix("3.").is_some_and(|minor| minor.parse::<u8>().is_ok()) || ["<4", "<4.0"].contains(&bound)
    };
    let version = version.replace(' ', "");
    if version.split(',').all(is_bound) { Some(Some(version)) } else { None }
}

fn tool(mut reader: Reader) -> Form {
    let (word, with) = (reader.word(), further_packages(&reader.with));
    let mut form = reader.finish(word);
    form.kind = Kind::Package;
    if let (Entrypoint::OfPackage, Some(word)) = (&form.entrypoint, word) {
        let name = word.split(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)).next().unwrap_or_default();
        let is_listed = matches!(Spec::parse(Ecosystem::Pypi, word).source, Source::Registry { .. });
        if name == "python" {
            form.packages.clear();
            form.python = word.strip_prefix("python@").map(str::to_owned).or(form.python);
        }
        // The program is named as typed, while PyPI's name for the package may have a dash for a dot.
        if is_listed && (name == "python" || name != bulkhead_store::python_name(name)) {
            form.entrypoint = Entrypoint::Named(name.to_owned());
        }
    }
    form.packages.extend(with);
    if form.packages.is_empty() {
        form.unserved.get_or_insert("a command with no package to run".into());
    }
    form
}

fn run(mut reader: Reader) -> Form {
    let word = reader.word().cloned();
    let mut form = Form { packages: further_packages(&reader.with), ..reader.form };
    if form.kind == Kind::Package {
        form.kind = Kind::Project(None);
    }
    let mut command: Vec<String> = match word {
        Some(module) if reader.is_module => vec!["python".into(), "-m".into(), module],
        Some(script) if script.ends_with(".py") => vec!["python".into(), script],
        Some(program) if !program.contains("://") => vec![program],
        _ => return Form { unserved: Some("a command with no program to run".into()), ..form },
    };
    form.entrypoint = Entrypoint::Named(command.remove(0));
    form.args = [&command, reader.rest].concat();
    form
}

/// `--with a,b` names two, but a comma also separates extras, and the bounds of a version.
fn further_packages(values: &[String]) -> Vec<String> {
    let mut packages: Vec<String> = Vec::new();
    for (index, part) in values.iter().flat_map(|value| value.split(',').enumerate()) {
        let goes_on = |last: &&mut String| {
            index > 0
                && (last.contains('[') && !last.contains(']')
                    || part.trim_start().starts_with(['<', '>', '=', '!', '~']))
        };
        match packages.last_mut().filter(goes_on) {
            Some(last) => *last += &format!(",{part}"),
            None => packages.push(part.to_owned()),
        }
    }
    packages
}
