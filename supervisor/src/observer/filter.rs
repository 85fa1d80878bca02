//! Chooses what is observed, and changes the seccomp filter so that it asks where it would have answered.

use anyhow::{Context, Result};
use bulkhead_profiles::Plan;
use bulkhead_shim::seccomp::listener::{self, Support};
use oci_spec::runtime::{LinuxSeccompAction, LinuxSeccompFilterFlag, LinuxSyscall, Spec};

use super::calls;
use crate::link::Greeting;

/// What is observed, beside what the gate refuses.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Nothing,
    /// A server makes few, so this costs next to nothing.
    Connections,
    /// Also each call that names a file, and each that the filter would refuse.
    Everything,
}

impl Scope {
    /// `greeting` is `None` for `learn`.
    pub fn choose(plan: &Plan, greeting: Option<&Greeting>) -> Result<(Self, Support)> {
        if greeting.is_some() && plan.relay.observe == Some(false) {
            return Ok((Self::Nothing, Support::Absent));
        }
        let support = listener::support()?;
        let is_in_catalog = plan.sandbox().is_some_and(|sandbox| sandbox.decision.uses_catalog);
        let scope = match greeting {
            None => Self::Everything,
            Some(_) if support == Support::Absent => Self::Nothing,
            Some(greeting) if greeting.has_failed_unobserved || plan.relay.observe == Some(true) => Self::Everything,
            Some(_) if plan.sandbox().is_some_and(|sandbox| sandbox.login_to_ask_for.is_some()) => Self::Everything,
            Some(_) if is_in_catalog || support == Support::Slow => Self::Connections,
            Some(_) => Self::Everything,
        };
        Ok((scope, support))
    }

    /// Returns the calls that the filter allows, and that are shown only to be looked at.
    pub fn change_filter(self, spec: &mut Spec, support: Support) -> Result<Vec<String>> {
        if self == Self::Nothing {
            return Ok(Vec::new());
        }
        let filter = spec.linux_mut().as_mut().and_then(|linux| linux.seccomp_mut().as_mut());
        let filter = filter.context("the plan has no seccomp filter")?;
        let is_watched = |name: &String| name == "connect" || self == Self::Everything && calls::names_a_file(name);
        let (mut rules, mut watched) = (filter.syscalls().clone().unwrap_or_default(), Vec::new());
        for rule in rules.iter_mut().filter(|it| it.action() == LinuxSeccompAction::ScmpActAllow && it.args().is_none())
        {
            let (taken, rest): (Vec<_>, _) = rule.names().iter().cloned().partition(is_watched);
            watched.extend(taken);
            rule.set_names(rest);
        }
        let mut asking = LinuxSyscall::default();
        asking.set_names(watched.clone()).set_action(LinuxSeccompAction::ScmpActNotify);
        rules.push(asking);
        filter.set_syscalls(Some(rules));
        if self == Self::Everything {
            filter.set_default_action(LinuxSeccompAction::ScmpActNotify);
        }
        if support == Support::Fast {
            // Or a signal could make a call such as `stat` fail with EINTR while it is being looked at.
            filter.set_flags(Some(vec![LinuxSeccompFilterFlag::SeccompFilterFlagWaitKillableRecv]));
        }
        Ok(watched)
    }
}
