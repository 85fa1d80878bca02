mod entry;

use std::path::PathBuf;

use anyhow::{Result, bail};
use bulkhead_policy::ServerName;
use bulkhead_profiles::{Circumstances, Confinement, Dirs, Plan, Proposal, Request};
use bulkhead_supervisor::{Mode, audit, bindings, stderr};
use serde_json::Value;

use self::entry::Entry;
use super::run;
use crate::server_flags::ServerFlags;
use crate::trial::{Outcome, Trial};
use crate::{configured, output, terminal};

/// Each grant can take a server to the next thing that it lacks.
const MAX_ROUNDS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A server that one of your configs has, or the name of the one whose command follows
    #[arg(value_name = "NAME", id = "server_name", conflicts_with = "name")]
    name: Option<ServerName>,
    #[command(flatten)]
    trial: Trial,
    /// Add each proposal to the policy without asking. The server decides what is in it
    #[arg(long)]
    yes: bool,
    /// Propose files that look like secrets too
    #[arg(long)]
    secret_files: bool,
    /// Serve a real client as `run` does, and propose at the end, on stderr
    #[arg(long, conflicts_with_all = ["call", "yes"])]
    stdio: bool,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn execute(mut args: Args) -> Result<u8> {
    args.server = configured::resolve(args.name.take(), args.server)?;
    if args.trial.run_id.is_some() {
        return run::execute(args.server, args.trial.run_id, Mode::Learn);
    }
    let dirs = Dirs::find()?;
    if args.stdio {
        // The command line is not held while the sandbox is made, since init is a copy of this process.
        let (run_id, client) = (audit::new_run_id(), bulkhead_supervisor::Client::find()?);
        let named = named_paths(&args.server.clone().request()?, &Value::Null);
        let plan = sandboxed_plan(args.server, &dirs)?;
        run::check_needs_no_relay(&plan)?;
        let say_proposal = |has_served: bool| {
            if !has_served {
                return Ok(());
            }
            let entry = propose(&plan, &run_id, false, &named, args.secret_files, &dirs)?;
            let text = if entry.is_empty() { "it lacked nothing that is proposed" } else { "add this to the policy" };
            stderr::say(format!("{}: {text}\n{entry}", plan.name).trim_end());
            Ok(())
        };
        let caller = bulkhead_supervisor::Caller { afterwards: Some(&say_proposal), ..client.into() };
        return bulkhead_supervisor::run_confined(&plan, &dirs, caller, Some(run_id.clone()), Mode::Learn);
    }
    let named = named_paths(&args.server.clone().request()?, &args.trial.arguments()?.into());
    for _ in 0..MAX_ROUNDS {
        let plan = sandboxed_plan(args.server.clone(), &dirs)?;
        let outcome = args.trial.run(&plan)?;
        if !outcome.answer.is_empty() {
            stderr::say(&format!("{}: {}", plan.name, outcome.answer));
        }
        let entry = propose(&plan, &outcome.run_id, outcome.worked, &named, args.secret_files, &dirs)?;
        output::print(&entry.to_string())?;
        if entry.is_empty() {
            stderr::say(&format!("{}: {}", plan.name, verdict(&outcome, &args.trial, &entry)));
            return Ok(u8::from(!outcome.worked || entry.has_remarks()));
        }
        if !args.yes && !is_accepted(&plan)? || !entry.add_to(&plan.policy, &dirs)? {
            return Ok(1);
        }
        stderr::say(&format!("{}: added to {}; trying again", plan.name, plan.policy.display()));
    }
    bail!("it still asks for more after {MAX_ROUNDS} rounds\n  read what it has been given before you go on")
}

fn sandboxed_plan(server: ServerFlags, dirs: &Dirs) -> Result<Plan> {
    let plan = run::ready_plan(server.request()?, dirs)?;
    bindings::check(&plan, dirs)?;
    if matches!(plan.confinement, Confinement::None { .. }) {
        bail!("{} says `sandbox = false`, so the server lacks nothing\n  remove that line", plan.name.table());
    }
    Ok(plan)
}

fn propose(
    plan: &Plan,
    run_id: &str,
    worked: bool,
    named: &[PathBuf],
    with_secrets: bool,
    dirs: &Dirs,
) -> Result<Entry> {
    let Confinement::Sandbox(sandbox) = &plan.confinement else { bail!("the server has no sandbox") };
    let circumstances = Circumstances { sandbox, worked, named, with_secrets };
    Ok(Entry::new(&plan.name, &Proposal::new(&audit::lacks(dirs, run_id)?, &circumstances, dirs)?, dirs))
}

fn verdict(Outcome { worked, tools, .. }: &Outcome, trial: &Trial, entry: &Entry) -> String {
    match (worked, trial.has_call()) {
        (true, _) if entry.has_remarks() => "it reports no error, but it was refused what is left out above".into(),
        (true, true) => "it works, and needs nothing more".into(),
        (true, false) => {
            format!("it starts. Most servers need more once a tool is called: pass --call TOOL\n{}", tools.trim_end())
        }
        (false, _) => "it fails, and lacks nothing that is proposed\n  \
                       if it needs a variable, pass --env NAME; to look around, use `bulkhead shell`"
            .into(),
    }
}

/// The paths among the server's arguments and the tool's.
fn named_paths(request: &Request, arguments: &Value) -> Vec<PathBuf> {
    let values = arguments.as_object().into_iter().flatten().map(|(_, value)| value);
    let texts = values
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
        .filter_map(Value::as_str);
    let words = request.command.iter().skip(1).map(|word| word.rsplit('=').next().unwrap_or(word));
    let real = |text: &str| std::fs::canonicalize(text).ok().or_else(|| text.starts_with('/').then(|| text.into()));
    words.chain(texts).filter_map(real).collect()
}

fn is_accepted(plan: &Plan) -> Result<bool> {
    if !terminal::is_at_hand() {
        stderr::say(&format!(
            "{}: if it should have that, add it to {}, or pass --yes",
            plan.name,
            plan.policy.display()
        ));
        return Ok(false);
    }
    terminal::confirm(&format!("Add that to {}, and try again?", plan.policy.display()))
}
