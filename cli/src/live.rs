//! What `allow` and `revoke` share: their flags, and how a change reaches the servers that run.

use anyhow::{Result, bail};
use bulkhead_egress::Rule;
use bulkhead_policy::advice::word;
use bulkhead_policy::{Permission, ServerName};
use bulkhead_profiles::{Dirs, stored_form};
use bulkhead_supervisor::{running, stderr};
use serde::Serialize;

use crate::key_flags::KeyFlags;
use crate::output;
use crate::relay::control;

#[derive(clap::Args)]
#[command(mut_arg("allow", |flag| flag.hide(true)))]
pub struct Permissions {
    /// A host: api.github.com, db.example.com:5432, *.example.com, localhost:8080
    #[arg(value_name = "RULE")]
    rules: Vec<String>,
    #[command(flatten)]
    keys: KeyFlags<true>,
}

impl Permissions {
    /// In the form in which they are stored.
    pub fn all(&self, dirs: &Dirs) -> Result<Vec<Permission>> {
        let mut all = Vec::new();
        // Parsed here because clap would repeat a bad one, which may be a URL with a password.
        for text in &self.rules {
            if text.starts_with(['/', '~']) || text.starts_with("./") || text.starts_with("../") {
                let path = word(&dirs.expand(text.as_ref()));
                bail!("{path} is a path, not a host\n  write --read {path}, or --write {path}");
            }
            let rule: Rule = text.parse().map_err(anyhow::Error::msg)?;
            all.push(stored_form(&Permission::new("allow", rule), dirs)?);
        }
        for permission in self.keys.permissions()? {
            all.push(stored_form(&permission, dirs)?);
        }
        Ok(all)
    }

    /// Those that are for a path, with its links as they are.
    pub fn as_typed(&self, dirs: &Dirs) -> Result<Vec<Permission>> {
        let mut typed = Vec::new();
        for permission in self.keys.permissions()? {
            if let Some(path) = permission.path() {
                typed.push(Permission::new(&permission.key, std::path::absolute(dirs.expand(path))?.display()));
            }
        }
        Ok(typed)
    }
}

/// How many of the servers of one name have taken a change, and how.
#[derive(Default, Serialize)]
pub struct Effect {
    /// Those that have it now, or sleep and will start with it.
    pub applied: usize,
    /// Those that their relays start again for it.
    pub restarted: usize,
    /// Those that have no relay. They take hosts at once, and all else at their next start.
    pub without_relay: usize,
    pub not_answering: usize,
    #[serde(skip)]
    pub taken_from_sessions: Vec<Permission>,
}

/// With `revoked`, the relays also forget what was allowed for their sessions.
pub fn apply(name: &ServerName, revoked: Option<Vec<Permission>>, dirs: &Dirs) -> Result<Effect> {
    let (relays, silent) = control::relays(dirs);
    for socket in &silent {
        control::leave(socket, &control::Command::Reload { name: name.clone(), revoked: revoked.clone() });
    }
    let mut effect = Effect { not_answering: silent.len(), ..Effect::default() };
    let records = running::servers(dirs)?.filter(|record| record.summary.server == Some(name.to_string()));
    for record in records.filter(|record| relays.iter().all(|relay| relay.id() != running::run_of(record))) {
        if running::apply_approvals(&record) {
            effect.without_relay += 1;
        } else {
            effect.not_answering += 1;
        }
    }
    for relay in relays.iter().filter(|relay| relay.status.grantee.name == *name) {
        let Ok(reloaded) = relay.reload(revoked.clone()) else {
            effect.not_answering += 1;
            continue;
        };
        if reloaded.restarts {
            effect.restarted += 1;
        } else {
            effect.applied += 1;
        }
        effect.taken_from_sessions.extend(reloaded.taken_from_session);
    }
    Ok(effect)
}

impl Effect {
    pub fn tell(&self, name: &ServerName, changed: &[Permission], is_json: bool) -> Result<()> {
        let stop = format!("bulkhead stop {}", word(name.to_string().as_ref()));
        if self.restarted > 0 && !is_json {
            output::print("It is started again for that, and loses what it had only in its memory.")?;
        }
        if self.without_relay > 0 && changed.iter().any(|permission| permission.host().is_none()) {
            stderr::say(&format!(
                "{name} runs with no relay, so only hosts change before its next start\n  to end it now, run: {stop}"
            ));
        }
        if self.not_answering > 0 {
            stderr::say(&format!(
                "a server or a relay does not answer, and may not have this change yet\n  to end {name}, run: {stop}"
            ));
        }
        Ok(())
    }
}
