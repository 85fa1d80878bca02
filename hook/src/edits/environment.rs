//! Edits to a process's variables.

use anyhow::Result;
use serde_json::Value;

use crate::json::list;
use crate::policy::SecretName;
use crate::secrets::{self, Secrets};

fn value_of<'a>(entry: &'a Value, name: &str) -> Option<&'a str> {
    entry.as_str()?.strip_prefix(name)?.strip_prefix('=')
}

/// Removes every entry of that name. Of several, the last is the one that counts.
fn take(env: &mut Vec<Value>, name: &str) -> Option<String> {
    let value = env.iter().rev().find_map(|entry| value_of(entry, name)).map(str::to_owned);
    env.retain(|entry| value_of(entry, name).is_none());
    value
}

pub fn take_secrets(process: &mut Value, names: &[SecretName]) -> Result<Secrets> {
    let mut taken = Secrets::default();
    for SecretName(name) in names {
        match take(list(process, "env")?, name) {
            // Programs read an empty variable as "not set", and might not read an empty file so.
            Some(value) if value.is_empty() => list(process, "env")?.push(format!("{name}=").into()),
            Some(value) => {
                point_to(process, name, name)?;
                taken.insert(name, value);
            }
            None => {}
        }
    }
    Ok(taken)
}

/// Sets `NAME_FILE` to `file` on the tmpfs.
pub fn point_to(process: &mut Value, name: &str, file: &str) -> Result<()> {
    let (env, pointer) = (list(process, "env")?, format!("{name}_FILE"));
    take(env, &pointer);
    env.push(format!("{pointer}={}/{file}", secrets::FOLDER).into());
    Ok(())
}

/// At the end, so that it changes the meaning of no other command.
pub fn extend_path(process: &mut Value, folder: &str) -> Result<()> {
    for entry in list(process, "env")? {
        if let Some(path) = value_of(entry, "PATH").filter(|path| !path.split(':').any(|it| it == folder)) {
            *entry = format!("PATH={path}:{folder}").into();
        }
    }
    Ok(())
}

pub fn lead_path(process: &mut Value, folder: &str) -> Result<()> {
    for entry in list(process, "env")? {
        if let Some(path) = value_of(entry, "PATH").filter(|path| path.split(':').next() != Some(folder)) {
            *entry = format!("PATH={folder}:{path}").into();
        }
    }
    Ok(())
}
