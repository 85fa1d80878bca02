use anyhow::{Context, Result, bail, ensure};
use bulkhead_policy::ServerName;
use bulkhead_policy::advice::word;
use bulkhead_profiles::Dirs;
use bulkhead_supervisor::stderr;
use serde_json::json;

use crate::approvals::{file, last_start};
use crate::live::{self, Permissions};
use crate::{configured, output, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The server. With nothing after it, all that you have allowed it is taken back
    #[arg(value_name = "NAME")]
    name: ServerName,
    #[command(flatten)]
    permissions: Permissions,
    /// Do not ask for confirmation, which only --hide needs
    #[arg(long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// It applies to every server of that name. Only to take back a `hide` gives a server more.
pub fn execute(Args { name, permissions, yes, json }: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let asked = permissions.all(&dirs)?;
    for hidden in asked.iter().filter(|permission| permission.key == "hide" && !yes) {
        ensure!(
            terminal::is_at_hand(),
            "only the user may stop hiding a path, and there is no terminal to ask at\n  run this same command in a terminal"
        );
        let question = format!("Let {name} see {}, if a grant covers it?", word(hidden.value.as_ref()));
        ensure!(terminal::confirm(&question)?, "nothing is revoked");
    }
    // The path may have become a link since it was allowed.
    let meant = [asked.clone(), permissions.as_typed(&dirs)?].concat();
    let mut revoked = file::revoke(name, |permission| permission.is_revoked_by(&meant), &dirs)?;
    let effect = live::apply(name, Some(meant), &dirs)?;
    revoked.extend_from_slice(&effect.taken_from_sessions);
    revoked.sort();
    revoked.dedup();
    let elsewhere = format!(
        "a grant from the policy, a flag or the catalog is changed there; to see each one's source, run: bulkhead explain {}",
        word(name.to_string().as_ref())
    );
    if revoked.is_empty() && configured::find(name, &dirs)?.is_none() {
        let known = last_start::of(name, &dirs);
        let known =
            known.with_context(|| format!("no server is called {name}\n  to list them, run: bulkhead status"))?;
        bail!("{known} has no such approval\n  a grant from the policy, a flag or the catalog is changed there");
    }
    ensure!(!revoked.is_empty(), "{name} has no such approval\n  {elsewhere}");
    for unmatched in asked.iter().filter(|it| !revoked.iter().any(|own| own.is_revoked_by(std::slice::from_ref(it)))) {
        stderr::say(&format!("{name} has no approval of `{unmatched}`\n  {elsewhere}"));
    }
    if *json {
        output::print_json(&json!({ "version": 1, "server": name, "revoked": revoked, "running": effect }))?;
    } else {
        for permission in &revoked {
            output::print(&format!("{name}: revoked {permission}"))?;
        }
    }
    effect.tell(name, &revoked, *json)
}
