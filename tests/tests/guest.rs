//! What only the guest has: AppArmor, cgroup v2 and systemd. These tests change the guest's own settings.

use bulkhead_tests::docker::{self, Container, HOOKED, Host};
use bulkhead_tests::{Shell, quote, scenarios};

#[test]
fn the_guest_is_what_most_users_have() {
    let info = Host.sh("docker info --format '{{.CgroupVersion}} {{.CgroupDriver}} {{.SecurityOptions}}'");
    assert!(info.ok().starts_with("2 systemd [name=apparmor"), "{info:?}");
}

#[test]
fn the_apparmor_profile_is_on_every_process_and_allows_only_a_sandboxs_mounts() {
    let container = Container::new(HOOKED);
    assert_eq!(
        container.sh("cat /proc/1/attr/current /proc/self/attr/current | uniq").ok(),
        "bulkhead-container (enforce)"
    );
    let probe = "for t in tmpfs ramfs cgroup2; do unshare -UrCm mount -t $t x /mnt 2> /dev/null && echo $t; done; true";
    assert_eq!(container.sh(probe).ok(), "tmpfs");
    assert_eq!(
        docker::run(&format!("{HOOKED} --security-opt apparmor=unconfined"), probe).ok(),
        "tmpfs\nramfs\ncgroup2"
    );
}

#[test]
fn the_apparmor_profile_keeps_dockers_denials() {
    let unmasked = format!("{HOOKED} --security-opt systempaths=unconfined");
    // The file is only opened.
    let probe = "(true < /sys/firmware/memmap/0/type) 2> /dev/null && echo read; true";
    assert_eq!(docker::run(&unmasked, probe).ok(), "");
    assert_eq!(docker::run(&format!("{unmasked} --security-opt apparmor=unconfined"), probe).ok(), "read");
}

#[test]
fn dockers_own_profile_is_named_as_the_cause() {
    let flags = "-v $BIN/bulkhead:/usr/bin/bulkhead:ro --security-opt seccomp=unconfined";
    docker::run(flags, "bulkhead run -- echo ran").refused(125, &["the AppArmor profile docker-default forbids it"]);
}

#[test]
fn uninstall_unloads_the_profile_and_install_brings_it_back() {
    let state = "grep -c bulkhead-container /sys/kernel/security/apparmor/profiles; ls /etc/apparmor.d | grep -c bulkhead; true";
    Host.sh("$BIN/bulkhead-hook uninstall").ok();
    assert_eq!(Host.sh(state).ok(), "0\n0");
    docker::run(HOOKED, "echo ran").refused(125, &["is not loaded", "bulkhead-hook install"]);
    Host.sh("$BIN/bulkhead-hook install && systemctl reload docker").ok();
    assert_eq!(Host.sh(state).ok(), "1\n1");
    assert_eq!(docker::run(HOOKED, "bulkhead run -- echo ran").ok(), "ran");
}

#[test]
fn limits_survive_a_reload_of_systemd() {
    let container = Container::new(&format!("{HOOKED} --user 1000"));
    Host.sh("systemctl daemon-reload").ok();
    container.sh("bulkhead run --memory 32M --cpus 1 -- probe hog 64").says(137, &["memory limit of 32M"]);
}

#[test]
fn crun_can_be_the_real_runtime() {
    let container = Container::new("--runtime with-crun --user 1000 --init -e ANTHROPIC_API_KEY=made-up");
    assert_eq!(container.sh("cat $ANTHROPIC_API_KEY_FILE").ok(), "made-up");
    scenarios::seven_attacks(&container);
}

#[test]
fn a_users_login_gets_limits_through_a_delegated_scope() {
    let login = |script: &str| Host.sh(&format!("su --login agent --command {}", quote(script)));
    let bulkhead = "env -i HOME=$HOME /stage/bin/bulkhead run";
    login(&format!("{bulkhead} --memory 128M -- /stage/bin/probe hog 64; exit")).says(0, &[]);
    login(&format!("{bulkhead} --memory 32M --cpus 1 -- /stage/bin/probe hog 64; exit"))
        .says(137, &["memory limit of 32M"]);
    login("export HOME; /stage/bin/bulkhead doctor; exit").ok();
    Host.sh("$BIN/bulkhead run --memory 32M -- $BIN/probe hog 64; exit").says(137, &["memory limit of 32M"]);
    bulkhead_tests::eventually("no scope is left", || {
        Host.sh("find /sys/fs/cgroup -name 'bulkhead-*.scope'").stdout.is_empty()
    });
}

#[test]
fn dockers_figures_and_a_servers_stay_right_after_a_reload_of_systemd() {
    let container = Container::new(&format!("{HOOKED} --user 1000 --memory 400m"));
    let mut server = container.start("bulkhead run --name held --memory 300M -- probe load 200 0 0 0");
    server.line();
    Host.sh("systemctl daemon-reload").ok();
    let shown = Host.sh(&format!("docker stats --no-stream --format '{{{{.MemUsage}}}}' {}", container.id));
    let (used, limit) = shown.ok().split_once("MiB / ").unwrap();
    assert!((200.0..220.0).contains(&used.parse().unwrap_or(0.0)) && limit == "400MiB", "{shown:?}");
    assert!(Host.sh("$BIN/bulkhead-hook stats held").ok().contains(" 300M "));
    container.sh("bulkhead run -- probe hog 500").says(137, &["its container or the machine ran out"]);
}

#[test]
fn rootful_podman_runs_with_the_hook_and_crun() {
    let podman = "podman --cgroup-manager systemd --runtime $BIN/bulkhead-hook --runtime-flag host-policy=/etc/bulkhead/with-crun.toml";
    Host.sh("podman import /stage/image.tar agent").ok();
    Host.sh(&format!(
        "{podman} run -d --name p --network none --user 1000 -e ANTHROPIC_API_KEY=made-up agent sleep 3600"
    ))
    .ok();
    let inside = |script: &str| Host.sh(&format!("{podman} exec p sh -c {}", quote(format!("cd; {script}"))));
    assert_eq!(inside("cat $ANTHROPIC_API_KEY_FILE; env | grep -c made-up; true").ok(), "made-up0");
    inside("bulkhead doctor").ok();
    assert_eq!(inside("seven-attacks | grep -c 'succeeds  fails'").ok(), "7");
    inside("bulkhead run --memory 32M -- probe hog 64").says(137, &["memory limit of 32M"]);
    Host.sh(&format!("{podman} rm --force --time 0 p")).ok();
    assert_eq!(Host.sh("ls /run/bulkhead-hook").ok(), "");
}

/// Ubuntu moves a process that makes a user namespace into a profile of this name, which denies capabilities.
#[test]
fn doctor_names_a_restriction_like_ubuntus() {
    let profile = "profile unprivileged_userns flags=(attach_disconnected) { file, network, signal, ptrace, mount, deny capability, }";
    Host.sh(&format!("echo '{profile}' | apparmor_parser --replace")).ok();
    let as_user = "PATH=$PATH:$BIN HOME=/home/agent systemd-run --scope --quiet --property Delegate=yes --uid 1000";
    let (status, causes) = scenarios::doctor(&Host, &format!("{as_user} aa-exec --profile unprivileged_userns --"));
    assert!(status == 1 && causes.starts_with("apparmor_userns_restriction"), "{causes}");
    assert!(!scenarios::doctor(&Host, as_user).1.contains("apparmor"));
}

#[test]
fn a_server_at_its_memory_limit_does_not_make_the_container_oom_killed() {
    let container = Container::new(&format!("{HOOKED} --user 1000"));
    let is_oom_killed =
        || Host.sh(&format!("docker inspect --format '{{{{.State.OOMKilled}}}}' {}", container.id)).ok() == "true";
    let kills = format!("grep '^oom_kill ' /sys/fs/cgroup/system.slice/docker-{}.scope/memory.events", container.id);
    for work in
        ["probe hog 200", "sh -c 'head -c 200M /dev/zero > /dev/shm/a; head -c 200M /dev/zero > /tmp/a; probe hog 50'"]
    {
        container.sh(&format!("bulkhead run --memory 64M -- {work}")).says(137, &["memory limit of 64M"]);
    }
    // Cached files are given back, and end no server.
    container.sh("bulkhead run --memory 64M -- sh -c 'probe hog 40 && head -c 150M /dev/zero > ~/big && cat ~/big > /dev/null'").ok();
    assert_eq!((Host.sh(&kills).ok(), is_oom_killed()), ("oom_kill 0", false));

    // The control: the same limit, with nothing that slows the process down before it.
    let alone =
        "cd /run/bulkhead/cgroup; mkdir c; echo 64M > c/memory.max; echo 0 > c/cgroup.procs; exec probe hog 200";
    container.sh(alone).says(137, &[]);
    assert_eq!(Host.sh(&kills).ok(), "oom_kill 1");
}

#[test]
fn a_pod_runs_under_containerd_1_6_with_apparmor_and_systemds_cgroups() {
    let script = "echo profile $(cat /proc/self/attr/current); echo attacks $(seven-attacks | grep -c 'succeeds  fails')
                  bulkhead run --memory 32M -- probe hog 64; echo limit $?; echo secret $(cat $ANTHROPIC_API_KEY_FILE)$ANTHROPIC_API_KEY
                  echo listed $(grep -cx 1 /sys/fs/cgroup/cgroup.procs); echo done; exec sleep 9999";
    let mut pod = bulkhead_tests::kubernetes::pod("agent");
    (pod["spec"]["hostNetwork"], pod["spec"]["containers"][0]["command"]) = (true.into(), ["sh", "-c", script].into());
    std::fs::write("/run/pod.json", pod.to_string()).unwrap();
    Host.sh("/stage/bed/start-kubelet /run/pod.json").ok();
    let log = "cut -d ' ' -f 4- /var/log/pods/*/agent/0.log; journalctl --unit kubelet --lines 5 >&2";
    let printed = bulkhead_tests::kubernetes::await_output(&Host, log, "done");
    for line in ["profile bulkhead-container (enforce)", "attacks 7", "limit 137", "secret made-up-key", "listed 1"] {
        assert!(printed.lines().any(|it| it == line), "{line}: {printed}");
    }
    Host.sh("rm /etc/kubernetes/manifests/*").ok();
    bulkhead_tests::eventually("the pod has ended", || Host.sh("ls /run/bulkhead-hook").ok().is_empty());
    Host.sh("systemctl stop kubelet").ok();
}
