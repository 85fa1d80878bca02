//! Reads a launcher's flags by its profile's table.

use crate::description::{Launcher, Meaning};
use crate::form::{Entrypoint, Form, Kind};

pub struct Reader<'a> {
    launcher: &'a Launcher,
    pub rest: &'a [String],
    pub form: Form,
    pub with: Vec<String>,
    pub is_module: bool,
    /// Whether `--` has been read.
    pub is_past_flags: bool,
}

impl<'a> Reader<'a> {
    pub fn new(launcher: &'a Launcher, args: &'a [String]) -> Self {
        Self { launcher, rest: args, form: Form::default(), with: Vec::new(), is_module: false, is_past_flags: false }
    }

    /// Reads flags up to the next word, and returns that. After an unknown flag this is a guess.
    pub fn word(&mut self) -> Option<&'a String> {
        loop {
            let arg = self.rest.split_off_first()?;
            if self.is_past_flags || !arg.starts_with('-') {
                return Some(arg);
            }
            self.is_past_flags = arg == "--";
            if !self.is_past_flags && self.flag(arg).is_none() {
                let name: String = arg.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
                self.form.unserved.get_or_insert(format!("the flag {name}"));
                self.form.has_unknown_flag = true;
            }
        }
    }

    fn flag(&mut self, arg: &'a str) -> Option<()> {
        // As in `-p3.12`.
        let short =
            arg.split_at_checked(2).filter(|(name, rest)| !name.ends_with('-') && rest.starts_with(char::is_numeric));
        let (name, attached) = short.or(arg.split_once('=')).map_or((arg, None), |(name, value)| (name, Some(value)));
        let mut value = || attached.map(str::to_owned).or_else(|| self.rest.split_off_first().cloned());
        if let Some(variable) = self.launcher.registry_variable(name) {
            let (value, list) = (value()?, self.form.variables.entry(variable.clone()).or_default());
            let is_list = ["UV_INDEX", "UV_EXTRA_INDEX_URL"].contains(&variable.as_str()) && !list.is_empty();
            *list = if is_list { format!("{list} {value}") } else { value };
            return Some(());
        }
        let listed = self.launcher.flags.iter().flat_map(|(meaning, all)| all.iter().map(move |it| (*meaning, it)));
        let (meaning, spelling) = listed.into_iter().find(|(_, spelling)| spelling.trim_end_matches('=') == name)?;
        let value = match attached {
            _ if spelling.ends_with('=') => Some(value()?),
            None | Some("true") => None,
            Some(_) => return (meaning == Meaning::Ignored).then_some(()),
        };
        let form = &mut self.form;
        match meaning {
            Meaning::Ignored => {}
            Meaning::Installer => form.options.push(value.map_or(name.into(), |value| format!("{name}={value}"))),
            Meaning::Package => {
                form.packages.extend(value);
                form.has_package_flag = true;
            }
            Meaning::Isolated => form.is_isolated = true,
            Meaning::With => self.with.extend(value),
            Meaning::Call => form.entrypoint = Entrypoint::Call(value?),
            Meaning::Python => form.python = value,
            Meaning::Directory => form.directory = value,
            Meaning::Project => form.kind = Kind::Project(value),
            Meaning::NoProject => form.kind = Kind::NoProject,
            Meaning::NoInstall => form.forbids_install = true,
            Meaning::File => {
                form.files.extend(value);
                form.unserved.get_or_insert(format!("the flag {name}"));
            }
            Meaning::Prefix => {
                form.prefix = value;
                form.unserved.get_or_insert(format!("the flag {name}"));
            }
            Meaning::Settings => {
                form.settings_flag = Some(name.into());
                form.unserved.get_or_insert(format!("the flag {name}"));
            }
            Meaning::Module => self.is_module = true,
            Meaning::SystemCertificates => {
                form.variables.insert("UV_NATIVE_TLS".into(), "true".into());
            }
            Meaning::ForceRuntime => form.runtime_args = Some(vec!["--bun".into()]),
        }
        Some(())
    }

    /// `word` is the program if a flag has named the package, and otherwise the package.
    pub fn finish(mut self, word: Option<&String>) -> Form {
        let form = &mut self.form;
        match word.cloned() {
            Some(_) if form.entrypoint != Entrypoint::OfPackage => {
                form.unserved = Some("a command beside --call".into())
            }
            Some(package) if form.packages.is_empty() => form.packages.push(package),
            Some(program) => form.entrypoint = Entrypoint::Named(program),
            None if form.entrypoint != Entrypoint::OfPackage && !form.packages.is_empty() => {}
            None => {
                form.unserved.get_or_insert("a command with no package to run".into());
            }
        }
        form.args.extend_from_slice(self.rest);
        self.form
    }
}
