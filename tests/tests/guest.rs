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
    Host.sh("$BIN/bulkhead run --memory 32M -- $BIN/probe hog 64; exit").says(137, &["memory limit of 32M"]);
    bulkhead_tests::eventually("no scope is left", || {
        Host.sh("find /sys/fs/cgroup -name 'bulkhead-*.scope'").stdout.is_empty()
    });
}
