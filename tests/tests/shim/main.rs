//! `bulkhead-shim`, beside runc, on bundles that hold BusyBox.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod advisories;
mod compare;
mod lifecycle;
mod newer;
mod servers;

use bulkhead_tests::{Outcome, Running, Shell, World, stage};
use serde_json::{Value, json};

const SHIM: &str = "bulkhead-shim";
const RUNC: &str = "runc";
/// It has what Debian's is too old for.
const RUNC_1_4: &str = "runc-1.4";

/// The bundle `~/b`, from the shim's example config.
struct Case {
    world: World,
    config: Value,
}

/// Objects merge, `null` removes, and a key that ends with `+` adds to a list.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    for (key, value) in patch {
        match (key.strip_suffix('+'), value) {
            (Some(key), Value::Array(more)) => {
                target[key] = target[key].as_array().into_iter().flatten().cloned().chain(more).collect();
            }
            (_, Value::Null) => drop(target.as_object_mut().map(|object| object.remove(&key))),
            (_, value) => merge(&mut target[&key], value),
        }
    }
}

impl Case {
    fn new(uid: u32) -> Self {
        let world = World::new(uid);
        world
            .sh(&format!(
                "set -e; mkdir -p b/rootfs/bin b/rootfs/etc b/rootfs/tmp; cd b; bulkhead-shim spec {}; cd rootfs
                 cp {}/busybox $BIN/probe bin; bin/busybox --install bin; chmod 1777 tmp
                 printf 'root:x:0:0::/root:/bin/sh\\nsomeone:x:1:1::/home/someone:/bin/sh\\n' > etc/passwd",
                if uid == 0 { "" } else { "--rootless" },
                stage().display()
            ))
            .ok();
        let config = serde_json::from_slice(&std::fs::read(world.home.join("b/config.json")).unwrap()).unwrap();
        let cgroup = (uid == 0).then(|| format!("/shim-{:x}", fastrand::u64(..)));
        let mut case = Self { world, config };
        case.patch(json!({ "process": { "terminal": false }, "linux": { "cgroupsPath": cgroup } }));
        case
    }

    fn root(patch: Value) -> Self {
        let mut case = Self::new(0);
        case.patch(patch);
        case
    }

    /// In the patch, `~/` stands for the user's home.
    fn patch(&mut self, patch: Value) -> &mut Self {
        let patch = patch.to_string().replace("~/", &format!("{}/", self.world.home.display()));
        merge(&mut self.config, serde_json::from_str(&patch).unwrap());
        std::fs::write(self.world.home.join("b/config.json"), self.config.to_string()).unwrap();
        self
    }

    fn script(&mut self, script: &str) -> &mut Self {
        self.patch(json!({ "process": { "args": ["sh", "-c", script] } }))
    }

    /// In `script`, `r` is the runtime, `$C` is the container's id, and `idle` starts it in the background.
    fn start(&self, runtime: &str, script: &str) -> Running {
        let id = self.world.home.parent().unwrap().file_name().unwrap().to_str().unwrap().trim_start_matches('.');
        self.world.start(&format!(
            "C={id}; R=\"{runtime} --root $HOME/{runtime}\"; r() {{ $R \"$@\"; }}
             idle() {{ r run -d -b b \"$@\" $C < /dev/null > out 2>&1 || cat out >&2; }}
             await() {{ for _ in $(seq 300); do eval \"$1\" && return; sleep 0.05; done; echo never: $1; }}
             status() {{ r state $C | sed -n 's/.*\"status\": \"\\(.*\\)\".*/\\1/p'; }}
             {script}"
        ))
    }

    fn sh(&self, runtime: &str, script: &str) -> Outcome {
        self.start(runtime, script).finish()
    }

    fn run(&self, runtime: &str) -> Outcome {
        self.sh(runtime, "r run -b b $C")
    }

    /// Asserts that `script` prints the same and ends the same under both runtimes, and returns what it prints.
    #[track_caller]
    fn same(&self, script: &str) -> String {
        self.same_as(RUNC, script)
    }

    #[track_caller]
    fn same_as(&self, peer: &str, script: &str) -> String {
        let [theirs, ours] = [peer, SHIM].map(|runtime| self.sh(runtime, script));
        assert!((&ours.stdout, ours.status) == (&theirs.stdout, theirs.status), "{ours:#?}\n{theirs:#?}");
        assert!(!ours.stdout.is_empty() && !ours.stdout.contains("never: "), "{ours:#?}");
        ours.stdout
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        for runtime in [SHIM, RUNC, RUNC_1_4] {
            let _ = self.sh(runtime, &format!("[ -d {runtime} ] && for id in $(r list -q); do r delete -f $id; done"));
        }
    }
}

fn is_v2() -> bool {
    std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

fn capabilities(names: &[&str]) -> Value {
    json!({ "bounding": names, "effective": names, "permitted": names })
}

fn bind(source: &str, destination: &str, options: &[&str]) -> Value {
    json!({ "destination": destination, "type": "bind", "source": source, "options": options })
}
