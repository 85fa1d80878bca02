//! The real Claude Code, against the stand-in API.

use serde::Deserialize;
use serde_json::Value;

use crate::internet::Internet;
use crate::{Outcome, quote, stage};

pub const VARIABLES: &str = "ANTHROPIC_BASE_URL=https://api.example.test CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 \
                             ENABLE_TOOL_SEARCH=false CLAUDE_CODE_MAX_RETRIES=0";

/// What the stand-in model says at the end of a turn.
#[derive(Debug, Deserialize)]
pub struct Turn {
    /// Those that were running.
    pub servers: Vec<String>,
    /// What the servers answered, and Bulkhead's note on each, which may be empty.
    pub results: Vec<String>,
    #[serde(default)]
    pub notes: Vec<String>,
}

impl Turn {
    #[track_caller]
    pub fn of(outcome: &Outcome) -> Self {
        let mut turn: Self = serde_json::from_str(outcome.ok()).unwrap_or_else(|_| panic!("{outcome:#?}"));
        for result in &mut turn.results {
            turn.notes.push(result.split_off(result.find("Bulkhead: ").unwrap_or(result.len())));
            result.truncate(result.trim_end().len());
        }
        turn
    }
}

/// A prompt that makes the model call these tools, each named as `SERVER__TOOL`.
pub fn prompt(calls: &[(&str, Value)]) -> String {
    let calls: Vec<(String, &Value)> = calls.iter().map(|(tool, input)| (format!("mcp__{tool}"), input)).collect();
    format!("CALLS={}", serde_json::to_string(&calls).unwrap())
}

/// The arguments for one such turn.
pub fn arguments(calls: &[(&str, Value)]) -> String {
    let allowed: String = calls.iter().map(|(tool, _)| format!(" --allowedTools=mcp__{tool}")).collect();
    format!("--print {}{allowed} < /dev/null", quote(prompt(calls)))
}

impl Internet {
    /// With `claude` on PATH, and a made-up token in the environment.
    pub fn with_claude(uid: u32) -> Self {
        let mut net = Self::with_registries(uid);
        net.world.prelude += &format!(
            "export {VARIABLES} CLAUDE_CODE_OAUTH_TOKEN=made-up-oauth-token PATH=$PATH:{}/claude\n",
            stage().display()
        );
        net
    }
}
