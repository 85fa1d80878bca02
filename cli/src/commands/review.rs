use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use bulkhead_policy::advice::word;
use bulkhead_policy::{Grantee, ServerName};
use bulkhead_profiles::Dirs;
use bulkhead_relay::{Change, Pins, diff};
use bulkhead_settings::inert;
use bulkhead_supervisor::stderr;
use serde_json::{Value, json};

use crate::relay::pins;
use crate::{live, output, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Only this server's changes
    #[arg(value_name = "NAME")]
    name: Option<ServerName>,
    /// Approve the changes that are shown
    #[arg(long)]
    accept: bool,
    /// Keep the approved definitions, and do not be asked about these changes again
    #[arg(long, conflicts_with = "accept")]
    deny: bool,
    /// Accept without being asked, as is needed with no terminal
    #[arg(long, requires = "accept")]
    yes: bool,
    /// Print JSON
    #[arg(long, conflicts_with_all = ["accept", "deny"])]
    json: bool,
}

struct Changed {
    name: ServerName,
    is_trusted: bool,
    file: PathBuf,
    pins: Pins,
}

pub fn execute(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let mut files = pins::files(&dirs);
    if let Some(name) = &args.name {
        files.retain(|(own, _)| own == name);
        ensure!(
            !files.is_empty(),
            "no definitions are pinned for {name}\n  `bulkhead explain` shows whether they will be"
        );
    }
    let mut changed = Vec::new();
    for (name, file) in files {
        match Pins::read(&file) {
            Ok(pins) if pins.changes.is_empty() => {}
            Ok(pins) => changed.push(Changed { name, is_trusted: pins::is_of_trusted_entry(&file, &dirs), file, pins }),
            Err(why) => stderr::say(&format!("{name}: {why}")),
        }
    }
    if args.json {
        return output::print_json(
            &json!({ "version": 1, "servers": changed.iter().map(Changed::as_json).collect::<Vec<_>>() }),
        );
    }
    if changed.is_empty() {
        return output::print("No definition has changed.");
    }
    for server in &changed {
        output::print(&server.as_text())?;
        let name = word(server.name.to_string().as_ref());
        if args.deny || args.accept && is_confirmed(args)? {
            server.decide(args.accept, &dirs)?;
        } else if !args.accept {
            output::print(&format!(
                "To accept that, run: bulkhead review {name} --accept\n\
                 If it changes by design, run: bulkhead allow {name} --no-pin-tools\n"
            ))?;
        }
    }
    Ok(())
}

fn is_confirmed(args: &Args) -> Result<bool> {
    if args.yes {
        return Ok(true);
    }
    ensure!(terminal::is_at_hand(), "a change has to be accepted by a person\n  run this in a terminal");
    terminal::confirm("Let the model see these definitions?")
}

impl Changed {
    fn lines(&self, Change { definition, is_denied }: &Change) -> Vec<String> {
        let mut lines = diff(self.pins.last_approved(definition), Some(definition), inert::visible);
        if *is_denied {
            lines[0] += ", which you have denied";
        }
        lines
    }

    fn as_text(&self) -> String {
        let lines: Vec<String> = self.pins.changes.iter().flat_map(|change| self.lines(change)).collect();
        let trust = Grantee::remark_on_trust(self.is_trusted);
        format!(
            "{} ({}{trust}) has changed what it tells the model:\n{}",
            self.name,
            self.pins.server,
            lines.join("\n")
        )
    }

    fn as_json(&self) -> Value {
        let as_json = |Change { definition, is_denied }: &Change| {
            let approved = self.pins.last_approved(definition).map(|approved| &approved.value);
            json!({ "kind": definition.kind, "name": definition.name, "approved": approved, "now": definition.value, "denied": is_denied })
        };
        json!({ "name": self.name, "trusted": self.is_trusted, "code": self.pins.server, "changes": self.pins.changes.iter().map(as_json).collect::<Vec<_>>() })
    }

    /// Only for what has been shown. The server may have changed again since.
    fn decide(&self, accepts: bool, dirs: &Dirs) -> Result<()> {
        let apply = if accepts { Pins::approve } else { Pins::deny };
        let edit = |pins: &mut Pins| self.pins.changes.iter().for_each(|change| apply(pins, &change.definition));
        if let ((), Some(failure)) = Pins::edit(&self.file, edit).map_err(|why| anyhow!(why))? {
            bail!(failure);
        }
        live::apply(&self.name, None, dirs)?.tell(&self.name, &[], false)?;
        output::print(if accepts { "Accepted." } else { "Denied." })
    }
}
