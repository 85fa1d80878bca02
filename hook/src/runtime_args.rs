//! runc's command line, as far as the wrapper has to understand it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

const OWN_FLAG: &str = "host-policy";

/// The flags that one part of the command line may have. An unknown one could hide the verb or the id in its value.
struct Grammar {
    valued: &'static [&'static str],
    switches: &'static [&'static str],
}

const GLOBAL: Grammar = Grammar {
    valued: &["root", "log", "log-format", "log-level", "criu", "rootless", "cgroup-manager", OWN_FLAG],
    switches: &["debug", "systemd-cgroup", "version", "v"],
};
const CREATE: Grammar = Grammar {
    valued: &["bundle", "b", "console-socket", "pid-file", "pidfd-socket", "preserve-fds"],
    switches: &["no-pivot", "no-new-keyring", "no-subreaper", "detach", "d", "keep"],
};
const EXEC: Grammar = Grammar {
    valued: &["process", "p", "console-socket", "pid-file", "pidfd-socket", "preserve-fds"],
    switches: &["detach", "d", "tty", "t", "ignore-paused"],
};

#[derive(Debug, PartialEq)]
pub enum Verb {
    /// `starts` is set for `run`, which no `start` follows.
    Create {
        id: String,
        bundle: PathBuf,
        starts: bool,
    },
    Start {
        id: String,
    },
    Exec {
        id: String,
        process: PathBuf,
    },
    Other,
}

/// The part before the verb.
#[derive(Default)]
pub struct Globals {
    pub root: String,
    pub log: Option<PathBuf>,
    pub log_is_json: bool,
    pub host_policy: Option<PathBuf>,
    /// All but the wrapper's own flag.
    pub passed_on: Vec<String>,
}

struct Flag<'a> {
    name: &'a str,
    value: &'a str,
    words: &'a [String],
}

/// Reads flags up to the first word that is none, and returns what is left.
fn flags<'a>(grammar: &Grammar, mut rest: &'a [String]) -> Result<(Vec<Flag<'a>>, &'a [String])> {
    let mut flags = Vec::new();
    while let Some(word) = rest.first().filter(|word| word.starts_with('-')) {
        let bare = word.trim_start_matches('-');
        let (name, attached) = bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value)));
        let (value, length) = match attached {
            _ if grammar.switches.contains(&name) => ("", 1),
            _ if !grammar.valued.contains(&name) => bail!("the flag --{name} is not supported\n  leave it out"),
            Some(value) => (value, 1),
            None => (rest.get(1).with_context(|| format!("--{name} needs a value"))?.as_str(), 2),
        };
        flags.push(Flag { name, value, words: &rest[..length] });
        rest = &rest[length..];
    }
    Ok((flags, rest))
}

fn last<'a>(flags: &[Flag<'a>], names: &[&str]) -> Option<&'a str> {
    flags.iter().rfind(|flag| names.contains(&flag.name)).map(|flag| flag.value)
}

impl Globals {
    /// Also returns the verb and its arguments.
    pub fn parse(args: &[String]) -> Result<(Self, &[String])> {
        let (flags, rest) = flags(&GLOBAL, args)?;
        let globals = Self {
            root: last(&flags, &["root"]).unwrap_or_default().to_owned(),
            log: last(&flags, &["log"]).map(PathBuf::from),
            log_is_json: last(&flags, &["log-format"]) == Some("json"),
            host_policy: last(&flags, &[OWN_FLAG]).map(PathBuf::from),
            passed_on: flags.iter().filter(|flag| flag.name != OWN_FLAG).flat_map(|flag| flag.words.to_vec()).collect(),
        };
        Ok((globals, rest))
    }
}

impl Verb {
    pub fn parse(words: &[String]) -> Result<Self> {
        let Some((verb, rest)) = words.split_first() else { return Ok(Self::Other) };
        let with_id = |grammar| -> Result<_> {
            let (mut found, rest) = flags(grammar, rest)?;
            let (id, rest) = rest.split_first().with_context(|| format!("`{verb}` needs a container's id"))?;
            let (later, rest) = flags(grammar, rest)?;
            ensure!(rest.is_empty(), "`{verb}` takes one id, and a process only as --process FILE");
            found.extend(later);
            Ok((found, id.clone()))
        };
        Ok(match verb.as_str() {
            "create" | "run" => {
                let (flags, id) = with_id(&CREATE)?;
                Self::Create { id, bundle: last(&flags, &["bundle", "b"]).unwrap_or(".").into(), starts: verb == "run" }
            }
            "start" => Self::Start { id: with_id(&Grammar { valued: &[], switches: &[] })?.1 },
            "exec" => {
                let (flags, id) = with_id(&EXEC)?;
                Self::Exec {
                    id,
                    process: last(&flags, &["process", "p"]).context("`exec` needs --process FILE")?.into(),
                }
            }
            "restore" => {
                bail!("a checkpoint cannot be restored, as its processes would escape the edits\n  start it anew")
            }
            _ => Self::Other,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<(Globals, Verb)> {
        let args: Vec<String> = line.split(' ').map(str::to_owned).collect();
        let (globals, rest) = Globals::parse(&args)?;
        Ok((globals, Verb::parse(rest)?))
    }

    #[test]
    fn a_value_or_an_id_is_never_taken_for_the_verb() {
        assert_eq!(parse("--root create delete create").unwrap().1, Verb::Other);
        assert_eq!(parse("--log=exec start create").unwrap().1, Verb::Start { id: "create".into() });
        let expected = Verb::Create { id: "create".into(), bundle: "run".into(), starts: false };
        assert_eq!(parse("--systemd-cgroup create --pid-file x create -b run").unwrap().1, expected);
    }

    #[test]
    fn only_the_wrappers_own_flag_is_withheld() {
        let (globals, _) = parse("--host-policy /p --root=/r --debug state x").unwrap();
        assert_eq!(globals.passed_on, ["--root=/r", "--debug"]);
        assert_eq!((globals.host_policy, globals.root), (Some("/p".into()), "/r".into()));
    }

    #[test]
    fn what_could_start_an_unedited_process_is_refused() {
        for line in
            ["--new x create id", "create --config other.json id", "exec id sh", "exec --cap X -p f id", "restore id"]
        {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
