//! `bulkhead-hook` as the engine and the operator call it. Here its real runtime only prints its arguments.

use bulkhead_tests::{Shell, World};
use serde_json::{Value, json};

const HOOK: &str = "bulkhead-hook --host-policy host.toml --log log.json --log-format json";

fn config() -> Value {
    json!({
        "ociVersion": "1.0.2",
        "futureField": { "nested": [1, 2.5, null] },
        "root": { "path": "rootfs" },
        "process": {
            "user": { "uid": 0, "gid": 0 },
            "env": ["ANTHROPIC_API_KEY=made-up"],
            "rlimits": [{ "type": "RLIMIT_MEMLOCK", "hard": u64::MAX, "soft": u64::MAX }],
        },
        "linux": {
            "namespaces": [{ "type": "mount" }, { "type": "time" }],
            "resources": { "memory": { "limit": i64::MAX, "swap": -1 } },
            "seccomp": {
                "defaultAction": "SCMP_ACT_ERRNO",
                "defaultErrnoRet": 38,
                "syscalls": [{ "names": ["acct"], "action": "SCMP_ACT_ERRNO", "errnoRet": 13, "comment": "ours" }],
            },
        },
    })
}

fn world_with(config: &str) -> World {
    let world = World::new(0);
    world.write("host.toml", "runtime = '/bin/echo'");
    world.write("b/config.json", config);
    world
}

#[test]
fn unknown_fields_and_wide_numbers_survive_and_an_id_may_be_create() {
    let (original, world) = (config(), world_with(&config().to_string()));
    let calls = world.sh(&format!(
        "{HOOK} create --bundle b create && {HOOK} kill create 9 && {HOOK} delete create && ls /run/bulkhead-hook"
    ));
    let passed: Vec<_> =
        calls.ok().lines().map(|line| line.trim_start_matches("--log log.json --log-format json ")).collect();
    assert_eq!(passed, ["create --bundle b create", "kill create 9", "delete create"]);

    let text = std::fs::read_to_string(world.home.join("b/config.json")).unwrap();
    assert!(!text.contains("made-up"));
    let edited: Value = serde_json::from_str(&text).unwrap();
    let kept = [
        "/futureField",
        "/process/rlimits",
        "/linux/resources",
        "/linux/namespaces",
        "/linux/seccomp/defaultErrnoRet",
        "/linux/seccomp/syscalls/0",
    ];
    for pointer in kept {
        assert_eq!(edited.pointer(pointer), Some(original.pointer(pointer).unwrap()), "{pointer}");
    }
}

#[test]
fn a_bad_config_or_host_policy_starts_nothing_and_reaches_the_engines_log() {
    let with = |pointer: &str, value: Value| {
        let mut config = config();
        *config.pointer_mut(pointer).unwrap() = value;
        config.to_string()
    };
    let configs = [
        ("{\n  \"root\": ,".to_owned(), "line 2 column"),
        ("[]".to_owned(), "not a valid JSON object"),
        (with("/process", json!(3)), "needs `linux` and `process`"),
        (with("/process/env", json!("x")), "`env` must be a JSON list"),
        (with("/linux/seccomp", json!([])), "`seccomp` must be a JSON object"),
        (with("/linux/resources", json!({ "devices": [{ "allow": true }] })), "remove --privileged"),
    ];
    for (config, phrase) in configs {
        let world = world_with(&config);
        world.sh(&format!("{HOOK} create --bundle b id")).refused(1, &[phrase]);
        let logged: Value = serde_json::from_str(world.sh("cat log.json").ok()).unwrap();
        assert!(logged["level"] == "error" && logged["msg"].as_str().unwrap().contains(phrase), "{logged}");
        assert_eq!(world.sh("cat b/config.json").ok(), config);
    }
    let policies = [
        ("secret = []", "did you mean `secrets`?"),
        ("keep_capabilities = ['DAC_OVERIDE']", "did you mean `CAP_DAC_OVERRIDE`?"),
        ("secrets = ['*_TOKEN']", "name each variable in full"),
        ("capabilities = 'none'", "`default` or `strict`"),
        ("runtime = 'gone'", "cannot find gone"),
        ("runtime = 'bulkhead-hook'", "`runtime` is this program"),
        ("binaries = '/gone'", "/gone/bulkhead is missing"),
    ];
    for (policy, phrase) in policies {
        let world = world_with(&config().to_string());
        world.write("host.toml", policy);
        world.sh(&format!("{HOOK} create --bundle b id")).refused(1, &[phrase]);
    }
}

/// The guest suite covers AppArmor. Here it is hidden, so that the machine's own profiles stay as they are.
fn operator() -> World {
    let mut world = World::new(0);
    world.put_in_etc("docker/unused", "");
    world.prelude += "rm -f /etc/apparmor.d/bulkhead-container; mount -t tmpfs none /sys/module";
    world
}

#[test]
fn install_keeps_other_keys_and_uninstall_undoes_it() {
    let world = operator();
    let original = "{\n  \"log-driver\": \"local\",\n  \"runtimes\": {\n    \"other\": {\n      \"path\": \"/x\"\n    }\n  },\n  \"mtu\": 1400\n}";
    world.write("real.json", original);
    world.sh("chmod 600 real.json; ln -s real.json daemon.json").ok();
    let hook = |args: &str| world.sh(&format!("bulkhead-hook {args} --daemon-json daemon.json")).ok().to_owned();
    let content = || world.sh("cat daemon.json").ok().to_owned();

    assert!(hook("install --dry-run").starts_with("would do: set runtimes.bulkhead.path"));
    assert_eq!(content(), original);
    assert!(hook("install").contains("systemctl reload docker"));
    let mut expected: Value = serde_json::from_str(original).unwrap();
    expected["runtimes"]["bulkhead"] = json!({ "path": bulkhead_tests::stage().join("bin/bulkhead-hook") });
    assert_eq!(serde_json::from_str::<Value>(&content()).unwrap(), expected);
    assert!(hook("install").contains("needs no change"));
    assert_eq!(world.sh("stat -c %a real.json; readlink daemon.json; ls -A | wc -l").ok(), "600\nreal.json\n2");

    hook("uninstall --dry-run");
    assert_ne!(content(), original);
    hook("uninstall");
    assert_eq!(content(), original);
}

#[test]
fn install_takes_an_absent_or_empty_file_and_leaves_a_broken_one() {
    let world = operator();
    for prepare in ["true", "mkdir new; touch new/d.json", "mkdir new; printf '\\357\\273\\277{}\\r\\n' > new/d.json"] {
        let script = format!(
            "rm -rf new; {prepare}; for verb in install uninstall; do bulkhead-hook $verb --daemon-json new/d.json >&2; grep -c bulkhead new/d.json; done; cat new/d.json"
        );
        assert_eq!(world.sh(&script).ok(), "2\n0\n{}");
    }
    for (text, verb, phrase) in [
        ("{\"a\": 1,}", "install", "line 1 column 9"),
        ("{\"runtimes\": []}", "install", "`runtimes` must be a JSON object"),
        ("{\"default-runtime\": \"bulkhead\"}", "uninstall", "remove `default-runtime` first"),
    ] {
        world.write("d.json", text);
        world.sh(&format!("bulkhead-hook {verb} --daemon-json d.json")).refused(1, &[phrase]);
        assert_eq!(world.sh("cat d.json").ok(), text);
    }
}

#[test]
fn crun_survives_the_hooks_two_hundred_times() {
    let mut world = World::new(0);
    // crun refuses a machine that mounts both versions of cgroups.
    world.prelude = "if [ -d /sys/fs/cgroup/unified ]; then umount /sys/fs/cgroup/unified; fi".into();
    world.write("host.toml", "runtime = 'crun'\nnesting = false");
    let script = r#"set -e; mkdir -p b/rootfs; cp $BIN/probe b/rootfs; (cd b; crun spec)
        jq '.process.terminal = false | .process.args = ["/probe", "forks", "0"]' b/config.json > plain.json
        for n in $(seq 200); do
            cp plain.json b/config.json
            bulkhead-hook --host-policy host.toml create --bundle b hooked-$n > /dev/null
            bulkhead-hook --host-policy host.toml delete --force hooked-$n
        done
        crun list --quiet; ls /run/bulkhead-hook; jq '.hooks.poststop | length' b/config.json"#;
    assert_eq!(world.sh(script).ok(), "1");
    // More than a pipe holds, so the writer fails unless the hook reads it all.
    let state = "head -c 1M /dev/zero | tr '\\0' ' '";
    for hook in ["poststop", "prestart"] {
        let piped =
            world.sh(&format!("({state}; echo $? >&2) | bulkhead-hook {hook} /run/bulkhead-hook/absent 2> /dev/null"));
        assert_eq!(piped.stderr, "0\n", "{hook}");
    }
}
