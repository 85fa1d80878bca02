//! Gathers what a server has lacked from all that can tell: the observer, the gate, its home and its cgroup.

use bulkhead_profiles::MissingPermission;
use bulkhead_shim::cgroup::Cgroup;

use crate::gate::OpenGate;
use crate::homes::HomeWatch;
use crate::observer::Observer;

pub struct Evidence {
    pub observer: Observer,
    /// Whether the refusals that the gate has not seen are said and logged too.
    is_reported: bool,
    tasks_refused: u64,
}

impl Evidence {
    pub fn new(observer: Observer, is_reported: bool) -> Self {
        Self { observer, is_reported, tasks_refused: 0 }
    }

    /// What it has lacked since the last call.
    pub fn take(
        &mut self,
        gate: &mut OpenGate,
        home: Option<&mut HomeWatch>,
        cgroup: Option<&Cgroup>,
    ) -> Vec<MissingPermission> {
        let (mut lacks, unseen_by_gate) = self.observer.take();
        lacks.retain(|lack| !matches!(lack, MissingPermission::Host(rule) if gate.is_own_callback(rule)));
        if self.is_reported {
            gate.report_unseen(unseen_by_gate);
        }
        if let Some(home) = home {
            lacks.extend(home.recent_writes().into_iter().map(MissingPermission::Lost));
        }
        let tasks_refused = cgroup.and_then(|cgroup| cgroup.usage().tasks_refused).unwrap_or(0);
        if std::mem::replace(&mut self.tasks_refused, tasks_refused) < tasks_refused {
            lacks.push(MissingPermission::Tasks);
        }
        lacks
    }
}
