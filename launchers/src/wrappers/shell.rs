//! Follows a line or a script that only prepares the way for one command.

use std::path::Path;

use super::words::{self, Part, Word};
use super::{Deferred, Manager, Surroundings, Tool, Unwrapped, may_hold_secret};

/// `arguments` begin with `$0`. Returns `None` unless every statement is understood.
pub fn follow(text: &str, arguments: &[String], is_script: bool, surroundings: &Surroundings) -> Option<Unwrapped> {
    let mut statements = words::statements(text)?;
    let last = statements.pop()?;
    let mut shell =
        Shell { text, arguments, is_script, surroundings, deferred_names: Vec::new(), found: Unwrapped::default() };
    for statement in &statements {
        shell.prepare(statement)?;
    }
    shell.run(&last)?;
    Some(shell.found)
}

struct Shell<'a> {
    text: &'a str,
    arguments: &'a [String],
    is_script: bool,
    surroundings: &'a Surroundings<'a>,
    /// The variables that only the shell in the sandbox will know.
    deferred_names: Vec<String>,
    found: Unwrapped,
}

/// For a shell, as one word.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Shell<'_> {
    fn prepare(&mut self, statement: &[Word]) -> Option<()> {
        let exported = if self.value(&statement[0]).as_deref() == Some("export") { &statement[1..] } else { statement };
        if exported.iter().all(|word| word.assigns.is_some()) {
            return exported.iter().try_for_each(|word| self.assign(word));
        }
        let words: Vec<String> = statement.iter().map(|word| self.argument(word)).collect::<Option<_>>()?;
        let nvm = |version: Option<&str>| Tool { manager: Manager::Nvm, choice: version.map(str::to_owned) };
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["set", "-e" | "-u" | "-eu" | "-ue"] | ["set", "-euo" | "-eo" | "-o", "pipefail"] => {}
            ["cd", folder] if !folder.starts_with('-') => self.found.enter(folder),
            ["[", "-s" | "-f", file, "]"] if file.ends_with("/nvm.sh") || file.ends_with("/bash_completion") => {}
            ["." | "source", file] if file.ends_with("/bash_completion") => {}
            ["." | "source", file] if file.ends_with("/nvm.sh") => self.found.tools.push(nvm(Some("default"))),
            ["nvm", "use"] | ["nvm", "use", "--silent"] => self.found.tools.push(nvm(None)),
            ["nvm", "use", version] | ["nvm", "use", "--silent", version] | ["nvm", "use", version, "--silent"] => {
                self.found.tools.push(nvm(Some(version)));
            }
            ["." | "source", file] if file.ends_with("/bin/activate") => {
                let venv = Path::new(&self.variable("PWD")?).join(file.trim_end_matches("/bin/activate"));
                let search_path = format!("{}/bin:{}", venv.to_str()?, self.variable("PATH")?);
                self.found
                    .variables
                    .extend([("VIRTUAL_ENV".into(), venv.to_str()?.into()), ("PATH".into(), search_path)]);
            }
            _ => return None,
        }
        Some(())
    }

    fn run(&mut self, statement: &[Word]) -> Option<()> {
        let (assignments, mut command) = statement.split_at(statement.iter().position(|word| word.assigns.is_none())?);
        match self.value(&command[0])?.as_str() {
            "exec" => command = &command[1..],
            "export" => return None,
            _ => {}
        }
        // A shell expands the arguments before it makes those assignments.
        for word in command {
            self.add_argument(word)?;
        }
        let is_used =
            |name: &String| self.found.deferred.arguments.iter().any(|text| text.contains(&format!("${{{name}")));
        if assignments.iter().flat_map(|word| &word.assigns).any(is_used) {
            return None;
        }
        assignments.iter().try_for_each(|word| self.assign(word))?;
        (self.found.command.len() > self.found.deferred.arguments.len()).then_some(())
    }

    fn add_argument(&mut self, word: &Word) -> Option<()> {
        let values = match &word.parts[..] {
            [Part::Variable { name, is_quoted, .. }] if name == "@" && word.assigns.is_none() => {
                let arguments = self.arguments.get(1..).unwrap_or_default();
                (*is_quoted || arguments.iter().all(|it| stays_one_word(it))).then(|| arguments.to_vec())?
            }
            _ if self.is_script && self.may_be_secret(word) => {
                let name = word.assigns.iter().map(|name| format!("{name}=")).collect::<String>();
                let text = name + &self.read_from_script(word)?;
                self.found.command.push(text.clone());
                self.found.deferred.arguments.push(text);
                return Some(());
            }
            _ => match self.argument(word) {
                Some(value) => vec![value],
                None => {
                    let text = word.assigns.iter().map(|name| format!("{name}=")).collect::<String>()
                        + &self.for_shell(&word.parts)?;
                    self.found.command.push(text.clone());
                    self.found.deferred.arguments.push(text);
                    return Some(());
                }
            },
        };
        if !self.found.deferred.arguments.is_empty() {
            self.found.deferred.arguments.extend(values.iter().map(|value| quote(value)));
        }
        self.found.command.extend(values);
        Some(())
    }

    /// For an argument. A flag before it may be what says so.
    fn may_be_secret(&self, word: &Word) -> bool {
        let text = &self.text[word.span.clone()];
        let before = self.text[..word.span.start].split_whitespace().rfind(|it| *it != "\\").unwrap_or_default();
        let is_flags_value = before.starts_with('-') && may_hold_secret(before);
        is_flags_value || text.contains(['=', ':']) && may_hold_secret(text)
    }

    fn assign(&mut self, word: &Word) -> Option<()> {
        let name = word.assigns.clone()?;
        // A script is where people keep a token, and a plan must hold none.
        let is_needed = !self.is_script || (self.surroundings.chooses_code)(&name) || name == "NVM_DIR";
        if is_needed && let Some(value) = self.value(word) {
            if self.deferred_names.contains(&name) {
                return None;
            }
            self.found.variables.push((name, value));
            return Some(());
        }
        if (self.surroundings.chooses_code)(&name) {
            return None;
        }
        let value = if self.is_script { self.read_from_script(word)? } else { self.for_shell(&word.parts)? };
        self.found.deferred.statements.push(format!("export {name}={value}"));
        self.deferred_names.push(name);
        Some(())
    }

    /// `None` if only the sandbox may know it.
    fn variable(&self, name: &str) -> Option<String> {
        if let Ok(number) = name.parse::<usize>() {
            return Some(self.arguments.get(number).cloned().unwrap_or_default());
        }
        if self.deferred_names.iter().any(|deferred| deferred == name) {
            return None;
        }
        self.found.value_of(name, self.surroundings)
    }

    fn part(&self, part: &Part) -> Option<String> {
        match part {
            Part::Text(text) => Some(text.clone()),
            Part::OwnFolder => {
                Some(Path::new(self.arguments.first().filter(|_| self.is_script)?).parent()?.to_str()?.into())
            }
            Part::Variable { name, default, is_quoted } => {
                let value = self.variable(name)?;
                let value = if value.is_empty() { default.clone().unwrap_or(value) } else { value };
                (*is_quoted || stays_one_word(&value)).then_some(value)
            }
        }
    }

    fn value(&self, word: &Word) -> Option<String> {
        word.parts.iter().map(|part| self.part(part)).collect()
    }

    /// After a command's name, `A=b` is a word like any other.
    fn argument(&self, word: &Word) -> Option<String> {
        Some(word.assigns.iter().map(|name| format!("{name}=")).collect::<String>() + &self.value(word)?)
    }

    /// As [`Self::for_shell`], but each text is cut from the script, which is that shell's `$0`. It is never evaluated, so
    /// a script that has changed by then can give only another value.
    fn read_from_script(&self, word: &Word) -> Option<String> {
        let mut value = String::new();
        for part in &word.parts {
            value += &match part {
                Part::Text(text) if !text.ends_with('\n') => {
                    let start = word.span.start + self.text[word.span.clone()].find(text)?;
                    format!(r#""$(tail -c +{} "$0" | head -c {})""#, start + 1, text.len())
                }
                Part::Text(_) => return None,
                other => self.for_shell(std::slice::from_ref(other))?,
            };
        }
        Some(value)
    }

    /// A word's value, written so that the shell in the sandbox can finish it.
    fn for_shell(&self, parts: &[Part]) -> Option<String> {
        let mut text = String::new();
        for part in parts {
            text += &match (self.part(part), part) {
                (Some(value), _) => quote(&value),
                (None, Part::Variable { name, default, is_quoted }) if words::is_name(name) => {
                    let expansion = default.as_ref().map_or(format!("${{{name}}}"), |it| format!("${{{name}:-{it}}}"));
                    if *is_quoted { format!("\"{expansion}\"") } else { expansion }
                }
                (None, _) => return None,
            };
        }
        Some(text)
    }
}

fn stays_one_word(value: &str) -> bool {
    !value.is_empty() && !value.contains([' ', '\t', '\n', '*', '?', '['])
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty() && self.arguments.is_empty()
    }

    /// `command` is what the unwrapped command has become. It must end as that does. `script` is the one that was read.
    pub fn around(&self, command: &[String], script: Option<&str>) -> Vec<String> {
        let mut statements = self.statements.clone();
        statements.push(format!("exec \"$@\" {}", self.arguments.join(" ")));
        let start = ["/bin/sh", "-c", &statements.join("; "), script.unwrap_or("sh")].map(str::to_owned);
        [&start, &command[..command.len().saturating_sub(self.arguments.len())]].concat()
    }
}
