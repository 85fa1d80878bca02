//! Launchers that do what npx or uvx does, under another name and with other flags.

use std::path::Path;

use bulkhead_store::{Ecosystem, Source, Spec};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Original {
    Pnpm,
    Yarn,
    Pipx,
}

/// The command for npx or uvx. `None` if it is no such launcher's, or has a flag that is not known.
pub fn translate(command: &[String]) -> Option<(Original, Vec<String>)> {
    let (program, args) = command.split_first()?;
    let at = args.iter().position(|word| !["-s", "--silent", "-q", "--quiet"].contains(&word.as_str()))?;
    match (Path::new(program).file_name()?.to_str()?, args[at].as_str()) {
        ("pnpx", _) => Some((Original::Pnpm, for_npx(args)?)),
        ("pnpm", "dlx") => Some((Original::Pnpm, for_npx(&args[at + 1..])?)),
        ("yarn", "dlx") => Some((Original::Yarn, for_npx(&args[at + 1..])?)),
        ("pipx", "run") => Some((Original::Pipx, for_uvx(&args[at + 1..])?)),
        _ => None,
    }
}

/// Takes a flag off `args`, with its value if it is one of `valued`.
fn next_flag<'a>(args: &mut &'a [String], valued: &[&str]) -> Option<(&'a str, Option<&'a str>)> {
    let word = args.first().filter(|word| word.starts_with('-'))?;
    *args = &args[1..];
    match word.split_once('=') {
        Some((flag, value)) => Some((flag, Some(value))),
        None if valued.contains(&word.as_str()) => Some((word, args.split_off_first().map(String::as_str))),
        None => Some((word, None)),
    }
}

fn for_npx(mut args: &[String]) -> Option<Vec<String>> {
    let mut command = vec!["npx".to_owned(), "-y".to_owned()];
    let mut has_package = false;
    while let Some(flag) = next_flag(&mut args, &["-p", "--package", "--allow-build", "--reporter"]) {
        match flag {
            ("-p" | "--package", Some(package)) => {
                command.push(format!("--package={}", from_registry(package)));
                has_package = true;
            }
            ("-s" | "--silent" | "-q" | "--quiet" | "-y" | "--allow-build" | "--reporter", _) => {}
            _ => return None,
        }
    }
    let (first, rest) = args.split_first()?;
    command.push(if has_package { first.clone() } else { from_registry(first) });
    Some([&command, rest].concat())
}

/// Unlike npx, `dlx` never takes a copy that is installed already.
fn from_registry(package: &str) -> String {
    match Spec::parse(Ecosystem::Npm, package).source {
        Source::Registry { name } if name == package => format!("{name}@latest"),
        _ => package.to_owned(),
    }
}

fn for_uvx(mut args: &[String]) -> Option<Vec<String>> {
    let mut command = vec!["uvx".to_owned(), "--isolated".to_owned()];
    while let Some(flag) = next_flag(&mut args, &["--spec", "--python", "-i", "--index-url", "--with"]) {
        match flag {
            ("--spec", Some(package)) => command.push(format!("--from={package}")),
            ("--python" | "--with", Some(value)) => command.push(format!("{}={value}", flag.0)),
            ("-i" | "--index-url", Some(url)) => command.push(format!("--default-index={url}")),
            ("--no-cache" | "-q" | "--quiet" | "-v" | "--verbose", None) => {}
            ("--", None) => break,
            _ => return None,
        }
    }
    // pipx runs a script too.
    (!args.first()?.ends_with(".py")).then(|| [&command, args].concat())
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_form_has_its_equal_or_none() {
        for (typed, expected) in [
            ("pnpm --silent dlx @a/b --port 1", "npx -y @a/b@latest --port 1"),
            ("pnpx a@2", "npx -y a@2"),
            ("yarn dlx -q -p a b c", "npx -y --package=a@latest b c"),
            ("pipx run --no-cache --spec a==1 b --c", "uvx --isolated --from=a==1 b --c"),
            ("pipx run --pip-args=--pre a", ""),
            ("pnpm dlx -c a", ""),
            ("pnpm start", ""),
        ] {
            let words: Vec<String> = typed.split(' ').map(str::to_owned).collect();
            assert_eq!(super::translate(&words).map(|(_, it)| it.join(" ")).unwrap_or_default(), expected);
        }
    }
}
