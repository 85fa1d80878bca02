//! One conversation with a server, for `try` and `learn`. The launcher is a second copy of this command.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bulkhead_profiles::Plan;
use bulkhead_settings::tool_rules::ToolRules;
use bulkhead_shim::program::own_path;
use bulkhead_supervisor::{audit, stderr};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};

use crate::mcp::Session;
use crate::output;

#[derive(clap::Args)]
pub struct Trial {
    /// Call this tool
    #[arg(long, value_name = "TOOL")]
    call: Option<String>,
    /// The tool's arguments, as a JSON object
    #[arg(long, value_name = "JSON", requires = "call", default_value = "{}")]
    arguments: String,
    /// How long to wait for each answer
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
    /// Be the launcher, and put this on the audit records
    #[arg(long, hide = true)]
    pub run_id: Option<String>,
}

pub struct Outcome {
    pub run_id: String,
    /// Whether the server answered, and its tool reported no error.
    pub worked: bool,
    /// For people.
    pub tools: String,
    pub answer: String,
}

impl Trial {
    pub fn arguments(&self) -> Result<Map<String, Value>> {
        serde_json::from_str(&self.arguments)
            .ok()
            .context("--arguments takes a JSON object\n  such as '{\"path\": \"a.txt\"}'")
    }

    pub fn has_call(&self) -> bool {
        self.call.is_some()
    }

    pub fn run(&self, plan: &Plan) -> Result<Outcome> {
        let (arguments, mut own) = (self.arguments()?, std::env::args_os().skip(1));
        let rules = plan.relay.tools.rules();
        if let Some(tool) = self.call.as_ref().filter(|tool| !rules.admit(tool)) {
            bail!(
                "{}: `tools`, `deny_tools` or `read_only` rules out {tool}\n  `bulkhead explain` shows where that is set",
                plan.name
            );
        }
        let mut outcome =
            Outcome { run_id: audit::new_run_id(), worked: false, tools: String::new(), answer: String::new() };
        let mut launcher = Command::new(own_path()?);
        launcher.args(own.next()).args(["--run-id", &outcome.run_id]).args(own);
        let mut launcher = launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (requests, replies) =
            launcher.stdin.take().zip(launcher.stdout.take()).context("the launcher has no pipes")?;
        let mut session = Session::new(requests, replies, Duration::from_secs(self.timeout.into()));
        let call = self.call.as_ref().map(|tool| json!({ "name": tool, "arguments": arguments }));
        let conversation = converse(&mut session, call, &rules, &mut outcome);
        kill_process(Pid::from_child(&launcher), Signal::TERM)?;
        drop(session);
        launcher.wait()?;
        if let Err(error) = conversation {
            stderr::say(&format!("{}: {error:#}", plan.name));
        }
        Ok(outcome)
    }
}

fn converse(session: &mut Session, call: Option<Value>, rules: &ToolRules, outcome: &mut Outcome) -> Result<()> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let answer = session.initialize()?;
    let mut tools = session.list("tools", &answer)?;
    tools.retain(|tool| rules.admit(&text(&tool["name"])));
    let server = [text(&answer["serverInfo"]["name"]), text(&answer["serverInfo"]["version"])].join(" ");
    let gist =
        |value: &Value| text(value).trim().lines().next().unwrap_or_default().chars().take(80).collect::<String>();
    let rows: Vec<_> =
        tools.iter().map(|tool| [String::new(), gist(&tool["name"]), gist(&tool["description"])]).collect();
    outcome.tools = format!("{}, tools: {}\n{}", stderr::printable(server.trim()), tools.len(), output::table(&rows));

    let Some(call) = call else {
        outcome.worked = true;
        return Ok(());
    };
    let result = session.ask("tools/call", call.clone())?;
    outcome.worked = result["isError"] != true;
    let parts = result["content"].as_array().into_iter().flatten();
    let parts =
        parts.map(|part| part["text"].as_str().map_or_else(|| format!("({})", text(&part["type"])), str::to_owned));
    // Indented, so that a server cannot write a summary of its own.
    let body = parts.collect::<Vec<_>>().join("\n").replace('\n', "\n  ");
    outcome.answer =
        format!("{} {}:\n  {body}", text(&call["name"]), if outcome.worked { "answered" } else { "failed" });
    Ok(())
}
