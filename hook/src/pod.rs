//! What a container is in its Kubernetes pod: the pause container, an agent, or one that the pod says is no agent.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::{PATH, Policy};

/// The pod's annotation that names its agents, with commas between them.
pub const AGENTS: &str = "bulkhead/agents";
/// The end of the `runtime_root` that `install` gives CRI-O.
pub const CRI_O_ROOT: &str = "/bulkhead-cri-o";

/// How an engine calls the runtime, and which annotations it sets after any that the pod has.
struct Engine {
    /// The end of the runtime's `--root`. No pod chooses that, while Docker lets anyone set any annotation, and CRI-O lets a
    /// pod set containerd's.
    root: &'static str,
    kind: &'static str,
    container: &'static str,
    pod: &'static str,
    namespace: &'static str,
}

const ENGINES: [Engine; 2] = [
    Engine {
        root: "/k8s.io",
        kind: "io.kubernetes.cri.container-type",
        container: "io.kubernetes.cri.container-name",
        pod: "io.kubernetes.cri.sandbox-name",
        namespace: "io.kubernetes.cri.sandbox-namespace",
    },
    Engine {
        root: CRI_O_ROOT,
        kind: "io.kubernetes.cri-o.ContainerType",
        container: "io.kubernetes.container.name",
        pod: "io.kubernetes.pod.name",
        namespace: "io.kubernetes.pod.namespace",
    },
];

/// A container's place in a cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

#[derive(Debug, PartialEq)]
pub enum Role {
    /// With `None` it is in no pod.
    Agent(Option<Member>),
    /// It runs as it would under the real runtime.
    Other,
}

pub fn role(config: &Value, runtime_root: &str, policy: &Policy) -> Result<Role> {
    let annotation = |name: &str| config["annotations"][name].as_str();
    let Some(engine) = ENGINES.iter().find(|engine| runtime_root.ends_with(engine.root)) else {
        return Ok(Role::Agent(None));
    };
    match annotation(engine.kind) {
        Some("sandbox") => return Ok(Role::Other),
        Some(_) => {}
        // As from `ctr`.
        None => return Ok(Role::Agent(None)),
    }
    let required =
        |name: &str| annotation(name).map(str::to_owned).with_context(|| format!("the engine has not set {name}"));
    let member = Member {
        namespace: required(engine.namespace)?,
        pod: required(engine.pod)?,
        container: required(engine.container)?,
    };
    let Some(agents) = annotation(AGENTS) else { return Ok(Role::Agent(Some(member))) };
    ensure!(
        policy.pods_name_agents,
        "this node does not let a pod say which of its containers are agents\n  \
         remove the annotation {AGENTS}, or have the operator set `pods_name_agents = true` in {PATH}"
    );
    ensure!(!agents.trim().is_empty(), "the annotation {AGENTS} names no container\n  name one, or remove it");
    let is_agent = agents.split(',').any(|name| name.trim() == member.container);
    Ok(if is_agent { Role::Agent(Some(member)) } else { Role::Other })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CONTAINERD: &str = "/run/containerd/runc/k8s.io";
    const CRI_O: &str = "/run/bulkhead-cri-o";

    fn is_agent(annotations: &Value, root: &str) -> bool {
        let mut policy = Policy::default();
        policy.pods_name_agents = true;
        role(&json!({ "annotations": annotations }), root, &policy).unwrap() != Role::Other
    }

    #[test]
    fn only_the_engine_that_calls_can_say_that_a_container_is_the_pause_container() {
        let of_containerd = json!({ ENGINES[0].kind: "sandbox" });
        assert!(!is_agent(&of_containerd, CONTAINERD));
        assert!(is_agent(&of_containerd, "/var/run/docker/runtime-runc/moby"));
        assert!(is_agent(&of_containerd, CRI_O));
        assert!(!is_agent(&json!({ ENGINES[1].kind: "sandbox" }), CRI_O));
    }

    #[test]
    fn a_pod_names_its_agents_in_full() {
        for (engine, root) in ENGINES.iter().zip([CONTAINERD, CRI_O]) {
            let verdicts = ["a", "b", "ab"].map(|name| {
                let own = json!({ engine.kind: "container", engine.container: name, engine.pod: "p", engine.namespace: "n", AGENTS: "a, b" });
                is_agent(&own, root)
            });
            assert_eq!(verdicts, [true, true, false]);
        }
    }
}
