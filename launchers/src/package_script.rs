//! `npm run`, and its like in pnpm and Yarn.

use std::path::Path;

const FOLDER_FLAGS: [&str; 4] = ["--prefix", "-C", "--dir", "--cwd"];
const QUIET_FLAGS: [&str; 4] = ["-s", "--silent", "-q", "--quiet"];

#[derive(Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PackageScript {
    /// Where to start looking for `package.json`.
    pub folder: Option<String>,
    pub name: String,
    pub arguments: Vec<String>,
}

pub fn parse(command: &[String]) -> Option<PackageScript> {
    let (program, mut args) = command.split_first()?;
    let is_npm = Path::new(program).ends_with("npm");
    if !is_npm && !["pnpm", "yarn"].iter().any(|name| Path::new(program).ends_with(name)) {
        return None;
    }
    let (mut script, mut has_verb) = (PackageScript::default(), false);
    // npm reads flags of its own all the way to `--`.
    while is_npm || script.name.is_empty() {
        let Some(word) = args.split_off_first().filter(|word| *word != "--") else { break };
        let (flag, attached) = word.split_once('=').map_or((word.as_str(), None), |(flag, it)| (flag, Some(it)));
        if FOLDER_FLAGS.contains(&flag) {
            script.folder = Some(attached.or_else(|| args.split_off_first().map(String::as_str))?.to_owned());
        } else if QUIET_FLAGS.contains(&flag) || flag == "--loglevel" && attached.is_some() {
        } else if word.starts_with('-') {
            return None;
        } else if !script.name.is_empty() {
            script.arguments.push(word.clone());
        } else if !has_verb && ["run", "run-script"].contains(&flag) {
            has_verb = true;
        } else if has_verb || word == "start" || !is_npm && !["exec", "dlx", "install", "node"].contains(&flag) {
            script.name = word.clone();
        } else {
            return None;
        }
    }
    script.arguments.extend_from_slice(args);
    (!script.name.is_empty()).then_some(script)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_folder_the_name_and_the_arguments_are_found() {
        for (typed, expected) in [
            ("npm run --silent serve --prefix /a b -- --c", "/a serve b --c"),
            ("npm start", " start "),
            ("pnpm --dir=/a serve --silent", "/a serve --silent"),
            ("npm exec a", ""),
            ("npm run a --workspace b", ""),
        ] {
            let script = super::parse(&typed.split(' ').map(str::to_owned).collect::<Vec<_>>());
            let shown =
                script.map(|it| format!("{} {} {}", it.folder.unwrap_or_default(), it.name, it.arguments.join(" ")));
            assert_eq!(shown.unwrap_or_default(), expected);
        }
    }
}
