//! The flags that stand for keys of the policy. They come from the keys' own declarations.

use std::ffi::OsString;

use anyhow::{Error, Result};
use bulkhead_policy::keys::{Flag, KEYS, Key};
use bulkhead_policy::{APPROVABLE_KEYS, Layer, Permission};
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

/// Each use of such a flag, with its value as it was typed. With `FOR_APPROVALS`, only the keys that an approval can hold.
#[derive(Clone, Default)]
pub struct KeyFlags<const FOR_APPROVALS: bool = false>(Vec<(&'static Key, OsString)>);

impl<const FOR_APPROVALS: bool> KeyFlags<FOR_APPROVALS> {
    fn keys() -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(|key| !FOR_APPROVALS || APPROVABLE_KEYS.contains(&key.name))
    }

    pub fn permissions(&self) -> Result<Vec<Permission>> {
        self.layer()?;
        Ok(self.0.iter().map(|(key, text)| Permission::new(key.name, text.display())).collect())
    }

    /// The values are parsed here because clap would repeat a bad one, which may be a secret.
    pub fn layer(&self) -> Result<Layer> {
        let mut layer = Layer::default();
        for (key, text) in &self.0 {
            (key.take)(&mut layer, text).map_err(|why| Error::msg(why).context(format!("--{}", key.flag_name())))?;
        }
        Ok(layer)
    }
}

fn argument(key: &Key) -> Option<Arg> {
    let argument = Arg::new(key.name).long(key.flag_name()).help(key.help);
    let with_value = |argument: Arg, name: &'static str| {
        let hint = if name == "PATH" { ValueHint::AnyPath } else { ValueHint::Unknown };
        let argument = argument.value_name(name).value_hint(hint).value_parser(value_parser!(OsString));
        argument.action(ArgAction::Append).allow_negative_numbers(true)
    };
    Some(match key.flag {
        Flag::With(name) => with_value(argument, name),
        Flag::WithList(name) => with_value(argument, name).value_delimiter(','),
        Flag::TurnsOn => argument.action(ArgAction::SetTrue),
        Flag::TurnsOff => {
            let (first, rest) = key.help.split_at(1);
            argument.action(ArgAction::SetTrue).help(format!("Do not {}{rest}", first.to_lowercase()))
        }
        Flag::NoFlag => return None,
    })
}

impl<const FOR_APPROVALS: bool> clap::Args for KeyFlags<FOR_APPROVALS> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::keys().filter_map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const FOR_APPROVALS: bool> clap::FromArgMatches for KeyFlags<FOR_APPROVALS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for key in Self::keys() {
            match key.flag {
                Flag::With(_) | Flag::WithList(_) => {
                    let values = matches.get_many::<OsString>(key.name).into_iter().flatten();
                    self.0.extend(values.map(|value| (key, value.clone())));
                }
                Flag::TurnsOn if matches.get_flag(key.name) => self.0.push((key, "true".into())),
                Flag::TurnsOff if matches.get_flag(key.name) => self.0.push((key, "false".into())),
                Flag::TurnsOn | Flag::TurnsOff | Flag::NoFlag => {}
            }
        }
        Ok(())
    }
}
