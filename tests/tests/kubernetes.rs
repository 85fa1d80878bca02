//! Pods under the hook, on a real cluster of one node. `tests/bed/with-cluster` starts that.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::process::Command;
use std::time::{Duration, Instant};

use bulkhead_tests::docker::Host;
use bulkhead_tests::{Shell, quote, scenarios};
use serde_json::{Value, json};

const NET_ADMIN: u64 = 1 << 12;
const NET_RAW: u64 = 1 << 13;

struct Container {
    pod: &'static str,
    name: &'static str,
}

impl Shell for Container {
    fn command(&self, script: &str) -> Command {
        Host.command(&format!("exec kubectl exec -i {} --container {} -- sh -c {}", self.pod, self.name, quote(script)))
    }

    fn mcp(&self) -> String {
        "/opt/mcp".into()
    }
}

impl Container {
    fn has_capability(&self, bit: u64) -> bool {
        u64::from_str_radix(self.sh("sed -n 's/^CapBnd:.//p' /proc/1/status").ok(), 16).unwrap() & bit != 0
    }

    /// The seven attacks fail, a server's limit holds, and the secret has left the environment for its file.
    fn assert_is_agent(&self) {
        scenarios::seven_attacks(self);
        let allocate = |limit| {
            self.sh(&format!("bulkhead run --name big --memory {limit} -- node -e 'Buffer.alloc(2e8, 1)'")).status
        };
        assert_eq!([allocate("400M"), allocate("64M")], [0, 137]);
        assert_eq!(
            self.sh("! grep -q made-up /proc/1/environ /proc/self/environ && cat $ANTHROPIC_API_KEY_FILE").ok(),
            "made-up-key"
        );
        self.sh("test -s /var/run/secrets/kubernetes.io/serviceaccount/token").ok();
        self.sh("bulkhead run --name looks -- sh -c '! test -e /run/secrets && ! test -e /var/run/secrets'").ok();
        assert!(!self.has_capability(NET_RAW));
    }
}

fn apply(object: &Value) {
    Host.sh(&format!("echo {} | kubectl apply --filename -", quote(object.to_string()))).ok();
}

fn container(name: &str) -> Value {
    json!({ "name": name, "image": "bed.test/agent:1", "env": [{ "name": "ANTHROPIC_API_KEY", "value": "made-up-key" }] })
}

fn pod(name: &str) -> Value {
    let context = json!({ "seccompProfile": { "type": "RuntimeDefault" } });
    let spec = json!({ "runtimeClassName": "bulkhead", "terminationGracePeriodSeconds": 0, "securityContext": context, "containers": [container("agent")] });
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })
}

#[track_caller]
fn start(name: &'static str, pod: &Value) -> Container {
    apply(pod);
    Host.sh(&format!(
        "kubectl wait --for condition=Ready pod/{name} --timeout 100s || {{ kubectl describe pod {name}; false; }}"
    ))
    .ok();
    Container { pod: name, name: "agent" }
}

/// The kubelet takes longer than `eventually` waits.
#[track_caller]
fn await_output(shell: &impl Shell, script: &str, phrase: &str) {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let outcome = shell.sh(script);
        if outcome.stdout.contains(phrase) {
            return;
        }
        assert!(Instant::now() < deadline, "no {phrase:?} in {outcome:#?}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

#[test]
fn an_agent_is_hardened_its_probe_works_and_its_pause_container_is_left_alone() {
    let mut spec = pod("usual");
    let probe = ["sh", "-c", "test -z \"$ANTHROPIC_API_KEY\" && bulkhead run --name probe -- true"];
    spec["spec"]["containers"][0]["readinessProbe"] =
        json!({ "exec": { "command": probe }, "periodSeconds": 5, "timeoutSeconds": 20 });
    start("usual", &spec).assert_is_agent();
    let configs = "jq -r 'select(.annotations[\"io.kubernetes.cri.sandbox-name\"] == \"usual\") | \"\\(.annotations[\"io.kubernetes.cri.container-type\"]) \\(.hooks != null)\"' \
                   /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json | sort";
    assert_eq!(Host.sh(configs).ok(), "container true\nsandbox false");

    let records = "grep -ls usual /run/bulkhead-hook/*/record | wc -l";
    assert_eq!(Host.sh(records).ok(), "1");
    Host.sh("kubectl delete pod usual").ok();
    await_output(&Host, records, "0");

    let mut plain = pod("plain");
    plain["spec"]["runtimeClassName"] = Value::Null;
    let control = start("plain", &plain);
    assert!(control.has_capability(NET_RAW) && control.sh("echo $ANTHROPIC_API_KEY").ok() == "made-up-key");
}

#[test]
fn a_pod_names_its_agents_only_where_the_operator_allows_that() {
    let mut spec = pod("mesh");
    spec["metadata"]["annotations"] = json!({ "bulkhead/agents": "agent" });
    let mut sidecar = container("sidecar");
    sidecar["securityContext"] = json!({ "capabilities": { "add": ["NET_ADMIN"] } });
    let mut init = sidecar.clone();
    (init["name"], init["command"]) = (json!("init"), json!(["sh", "-c", "test $ANTHROPIC_API_KEY = made-up-key"]));
    spec["spec"]["initContainers"] = json!([init]);
    spec["spec"]["containers"][0]["securityContext"] = sidecar["securityContext"].clone();
    spec["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    apply(&spec);
    await_output(&Host, "kubectl describe pod mesh", "set `pods_name_agents = true`");

    Host.sh("kubectl delete pod mesh; echo 'pods_name_agents = true' > /etc/bulkhead/new && bulkhead-hook check /etc/bulkhead/new && mv /etc/bulkhead/new /etc/bulkhead/host.toml").ok();
    let (agent, sidecar) = (start("mesh", &spec), Container { pod: "mesh", name: "sidecar" });
    agent.assert_is_agent();
    assert_eq!([agent.has_capability(NET_ADMIN), sidecar.has_capability(NET_ADMIN)], [false, true]);
    assert_eq!(sidecar.sh("! test -e /run/bulkhead && echo $ANTHROPIC_API_KEY").ok(), "made-up-key");
}

#[test]
fn an_agent_works_in_a_user_namespace() {
    let mut spec = pod("remapped");
    spec["spec"]["hostUsers"] = json!(false);
    let agent = start("remapped", &spec);
    assert_ne!(agent.sh("awk '{ print $2 }' /proc/self/uid_map").ok(), "0");
    agent.assert_is_agent();
}

#[test]
fn an_agent_works_under_the_restricted_standard() {
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "strict", "labels": labels } }));
    await_output(&Host, "kubectl get serviceaccounts --namespace strict", "default");
    let mut spec = pod("restricted");
    spec["metadata"]["namespace"] = json!("strict");
    spec["spec"]["containers"][0]["securityContext"] =
        json!({ "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
    start("restricted --namespace strict", &spec).assert_is_agent();
}

#[test]
fn a_secret_volume_beside_a_moved_secret_follows_its_rotation_and_stays_read_only() {
    let secret = |value| json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "tokens" }, "stringData": { "TRACKER_TOKEN": value } });
    apply(&secret("made-up-first"));
    let mut spec = pod("rotated");
    spec["spec"]["automountServiceAccountToken"] = json!(false);
    spec["spec"]["volumes"] = json!([{ "name": "tokens", "secret": { "secretName": "tokens" } }]);
    spec["spec"]["containers"][0]["volumeMounts"] =
        json!([{ "name": "tokens", "mountPath": "/run/secrets", "readOnly": true }]);
    let agent = start("rotated", &spec);
    assert_eq!(agent.sh("cat /run/secrets/TRACKER_TOKEN $ANTHROPIC_API_KEY_FILE").ok(), "made-up-firstmade-up-key");
    agent.sh("! test -w /run/secrets").ok();

    apply(&secret("made-up-second"));
    await_output(&agent, "cat /run/secrets/TRACKER_TOKEN", "made-up-second");
    let held = agent.sh("bulkhead run --name s --env TRACKER_TOKEN -- printenv TRACKER_TOKEN");
    assert_eq!(held.ok(), "made-up-second");
}

#[test]
fn a_privileged_agent_is_refused_in_the_pods_own_words() {
    let mut spec = pod("privileged");
    spec["spec"]["containers"][0]["securityContext"] = json!({ "privileged": true });
    apply(&spec);
    await_output(&Host, "kubectl describe pod privileged", "remove `securityContext.privileged`");
}

#[test]
fn the_operators_files_reach_an_agent_read_only_and_differ_by_namespace() {
    Host.sh("mkdir -p /etc/bulkhead/agents/default /etc/bulkhead/agents/namespaces/small; cd /etc/bulkhead/agents
             printf '[ceilings]\nmemory = \"500M\"' > default/policy.toml
             printf '[servers.s]\nset = { FROM = \"the operator\" }' > default/servers.toml
             printf '[ceilings]\nmemory = \"100M\"' > namespaces/small/policy.toml; kubectl create namespace small")
        .ok();
    await_output(&Host, "kubectl get serviceaccounts --namespace small", "default");
    let mut spec = pod("bounded");
    let usual = start("bounded", &spec);
    spec["metadata"]["namespace"] = json!("small");
    let small = start("bounded --namespace small", &spec);
    let run = "bulkhead run --name s --memory 300M -- printenv FROM";
    assert_eq!(usual.sh(run).ok(), "the operator");
    small.sh(run).says(125, &["above the ceiling of 100M"]);
    usual.sh("sudo test -w /etc && ! sudo test -w /etc/bulkhead/policy.toml").ok();

    Host.sh(
        "cd /etc/bulkhead/agents; cp namespaces/small/policy.toml default/new && mv default/new default/policy.toml",
    )
    .ok();
    usual.sh(run).says(125, &["above the ceiling of 100M"]);
    Host.sh("rm -r /etc/bulkhead/agents").ok();
}

#[test]
fn an_agent_outlives_an_upgrade_and_one_that_fails_is_undone() {
    let agent = start("lasting", &pod("lasting"));
    agent.sh("setsid sh -c 'sleep 999 | bulkhead run --name kept -- cat' > /dev/null 2>&1 < /dev/null &").ok();
    let hook = |folder: &str, verb: &str| {
        let copy =
            format!("mkdir -p /usr/local/bin/{folder}; cd /usr/local/bin/{folder}; cp -ln /usr/local/bin/bulkhead* .");
        Host.sh(&format!("{copy}; ./bulkhead-hook {verb} --engine containerd --restart"))
    };
    let config = || Host.sh("cat /etc/containerd/config.toml").stdout;
    let installed = config();
    assert!(hook(".", "install").ok().contains("needs no change"));

    hook("broken", "install").says(1, &["has not come back", "containerd runs again"]);
    assert_eq!(config(), installed);
    hook("next", "install").ok();
    assert_eq!(config(), installed.replace("bin/bulkhead-hook", "bin/next/bulkhead-hook"));
    await_output(&agent, "bulkhead stats", "kept");
    agent.assert_is_agent();

    hook(".", "uninstall").says(1, &["drain the node first"]);
    Host.sh("kubectl delete pods --all --all-namespaces --timeout 60s").ok();
    await_output(&Host, "grep -ls namespace /run/bulkhead-hook/*/record || echo none", "none");
    hook(".", "uninstall").ok();
    assert!(installed.starts_with(&config()) && !config().contains("bulkhead-hook"));
    hook(".", "install").ok();
    assert_eq!(config(), installed);
}
