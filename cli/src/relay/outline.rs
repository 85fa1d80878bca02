//! The little that the relay needs of a server's plan.

use std::time::Duration;

use anyhow::{Context, Result};
use bulkhead_policy::{Grantee, Start};
use bulkhead_profiles::{Confinement, Dirs, Plan, Request};
use bulkhead_relay::{Manifest, ToolTerms};
use bulkhead_settings::inert;
use bulkhead_supervisor::{bindings, stderr};
use serde::{Deserialize, Serialize};

use super::{manifests, pins, preinstalled};
use crate::output;

#[derive(Serialize, Deserialize)]
pub struct Outline {
    pub grantee: Grantee,
    pub is_sandboxed: bool,
    pub is_lazy: bool,
    pub idle_stop: Option<Duration>,
    pub may_ask: bool,
    pub caveats: Vec<String>,
    pub tools: ToolTerms,
    /// `None` for a server that does not sleep, and before an install, which decides what runs.
    pub manifest: Option<Manifest>,
}

pub enum Outcome {
    Relayed(Box<Outline>),
    /// The policy has turned the relay off.
    NoRelay,
    /// With this exit status. The error has been printed.
    Failed(u8),
}

impl Outline {
    /// Plans in a child process, because the memory that planning leaves behind would be a fifth of what a sleeping
    /// server costs. This process must have no other thread.
    pub fn find(request: &Request, dirs: &Dirs, plan: impl FnOnce() -> Result<Plan>) -> Result<Outcome> {
        let (child, channel) = bulkhead_shim::helper::start(|channel| {
            let send = |plan: Plan| {
                let outline = Self::of(&plan, request, dirs).with_context(|| plan.name.to_string())?;
                channel.send(&outline, Vec::new())
            };
            plan().and_then(send).map_or_else(|error| output::report_failure(&error), |()| 0)
        })?;
        let (answer, status) = (channel.receive()?, child.reap()?);
        Ok(match answer {
            Some((Some(outline), _)) => Outcome::Relayed(Box::new(outline)),
            Some((None, _)) => Outcome::NoRelay,
            None => Outcome::Failed(status),
        })
    }

    fn of(plan: &Plan, request: &Request, dirs: &Dirs) -> Result<Option<Self>> {
        if !plan.relay.is_on {
            return Ok(None);
        }
        bindings::check(plan, dirs)?;
        let is_lazy = plan.relay.start == Start::Lazy;
        let can_sleep = is_lazy && plan.install_request().is_none();
        let mut caveats = plan.relay.caveats.clone();
        // It would answer from a database of its own, and nothing would be refused.
        for database in plan.sandbox().iter().flat_map(|it| &it.unseen_paths).filter(|it| it.has_to_move) {
            caveats.push(format!(
                "This server cannot see the user's database {}, and answers from a separate one of its own. Tell the user \
                 that the database needs a folder of its own, and that `bulkhead wrap` shows how to move it.",
                inert::quoted(&database.path.to_string_lossy())
            ));
        }
        let manifest = if can_sleep { Some(manifests::of(plan, request, dirs)?) } else { None };
        if let Some(manifest) = &manifest
            && let Err(error) = preinstalled::adopt(manifest, &plan.grantee)
        {
            stderr::say(&format!(
                "{}: is started, since its preinstalled manifest cannot be used: {error:#}",
                plan.name
            ));
        }
        Ok(Some(Self {
            grantee: plan.grantee.clone(),
            is_sandboxed: matches!(plan.confinement, Confinement::Sandbox(_)),
            is_lazy,
            idle_stop: plan.relay.idle_stop,
            may_ask: plan.relay.may_ask,
            caveats,
            tools: pins::terms(plan),
            manifest,
        }))
    }
}
