use bulkhead_tests::Shell;
use bulkhead_tests::docker::{self, Container, HOOKED};

const BOUNDING: &str = "setpriv --dump | sed -n 's/^Capability bounding set: //p'";
const KEPT: &str = "chown,fowner,kill,setgid,setuid,net_bind_service,sys_chroot,audit_write";

#[test]
fn dropped_capabilities_stay_out_even_after_cap_add() {
    let added = "--cap-add DAC_OVERRIDE --cap-add SYS_PTRACE --cap-add SYS_ADMIN";
    let control = docker::run(added, BOUNDING);
    assert!(["dac_override", "sys_ptrace", "sys_admin"].iter().all(|name| control.ok().contains(name)));
    assert_eq!(docker::run(&format!("{HOOKED} {added}"), BOUNDING).ok(), format!("{KEPT},setfcap"));

    let container = Container::new(&format!("{HOOKED} {added} --user 1000"));
    for flags in ["", "--privileged"] {
        assert_eq!(container.exec(flags, BOUNDING).ok(), KEPT);
    }
    assert_eq!(container.sh(&format!("sudo sh -c \"{BOUNDING}\"")).ok(), KEPT);
    assert_eq!(docker::run(&format!("{HOOKED} --cap-drop ALL --cap-add CHOWN"), BOUNDING).ok(), "chown");
}

#[test]
fn calls_that_came_with_a_dropped_capability_go_with_it() {
    let calls = [libc::SYS_bpf, libc::SYS_pidfd_getfd, libc::SYS_fanotify_init]
        .map(|call| format!("probe syscall {call} -1 -1;"))
        .concat();
    let added = "--cap-add SYS_ADMIN --cap-add SYS_PTRACE";
    assert!(docker::run(added, &calls).ok().lines().all(|errno| errno != "1"));
    assert_eq!(docker::run(&format!("{HOOKED} {added}"), &calls).ok(), "1\n1\n1");
    assert_eq!(
        docker::run(&format!("--runtime no-nesting {added}"), "node -p 1; unshare -U true || echo closed").ok(),
        "1\nclosed"
    );
}

#[test]
fn file_operations_sudo_sshd_and_terminals_still_work() {
    let container = Container::new(&format!("{HOOKED} --user 1000"));
    let files = "mkdir d && echo x > d/f && cp -a d e && mv e/f e/g && ln e/g h && chmod 600 h && tar cf t d e && rm -r d e \
                 && sudo tar xf t -C /opt && sudo chown root: h && sudo chmod 644 h && cat /opt/e/g";
    assert_eq!(container.sh(files).ok(), "x");
    let ssh = "ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/id_ed25519 && cp .ssh/id_ed25519.pub .ssh/authorized_keys \
               && sudo mkdir -p /run/sshd && sudo /usr/sbin/sshd -o ListenAddress=127.0.0.1 \
               && ssh -tt -o ConnectionAttempts=20 -o StrictHostKeyChecking=no 127.0.0.1 'tty; sudo id -u; bulkhead run --pids 9 -- id -u' < /dev/null";
    assert_eq!(container.sh(ssh).ok().split_whitespace().collect::<Vec<_>>(), ["/dev/pts/0", "0", "1000"]);
    assert!(container.exec("--tty", "tty && bulkhead run -- test -t 1").ok().starts_with("/dev/pts/"));
}

#[test]
fn root_cannot_write_a_users_files_unless_the_host_keeps_dac_override() {
    let script = "touch /home/agent/file";
    docker::run("", script).ok();
    docker::run(HOOKED, script).says(1, &["Permission denied"]);
    docker::run("--runtime keep-dac", script).ok();
}

#[test]
fn strict_keeps_nothing_and_sandboxes_still_start() {
    let container = Container::new("--runtime strict --user 1000");
    assert_eq!(container.sh(&format!("{BOUNDING}; bulkhead run --memory 64M -- echo ran")).ok(), "[none]\nran");
    container.sh("sudo true").says(1, &["no new privileges"]);
    container.exec("--user 0", "bulkhead run -- echo ran").refused(125, &["CAP_SETFCAP", "keep_capabilities"]);
}

#[test]
fn the_engine_shows_why_a_container_is_refused() {
    docker::run(&format!("{HOOKED} --privileged"), "echo ran")
        .refused(125, &["a privileged container", "remove --privileged"]);
    let misspelt = docker::run("--runtime misspelt", "echo ran");
    misspelt.refused(125, &["line 1", "did you mean `nesting`?"]);
}
