//! The commands, with runc's output and exit codes.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use bulkhead_tests::{Shell, USERS};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde_json::{Value, json};

use crate::{Case, RUNC, SHIM, is_v2};

const UNTIL_TERM: &str = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done";

#[test]
fn each_state_allows_and_refuses_what_it_does_under_runc() {
    for uid in USERS {
        let script = "try() { r \"$@\" > /dev/null; echo $1 $? $(status); }
            r create -b b --pid-file pid $C < /dev/null > out 2>&1; status; cat out; r state $C | grep -c \"pid.: $(cat pid),\"
            try create -b b $C; try start $C; await 'grep -q ready out'; try start $C; try delete $C; try kill $C NOPE
            r kill $C 15; await '[ $(status) = stopped ]'; r state $C | grep pid; try kill $C; try exec $C true; try start $C
            try delete $C; try delete $C; try delete -f $C; try kill $C; try state ../x; r list -f json";
        let output = Case::new(uid).script(UNTIL_TERM).same(script);
        assert!(output.starts_with("created\n1\ncreate 1 created\nstart 0 running\n"), "{output}");
    }
}

#[test]
fn state_list_and_ps_have_runcs_form() {
    let case = Case::root(json!({ "annotations": { "a": "b" }, "process": { "args": ["sleep", "600"] } }));
    let script = "idle --pid-file pid; (printf '%s\\n' \"$(r state $C)\"; r list -f json; r list -q; r ps -f json $C; r list | tr -s ' '; r ps $C -o pid,comm |
                  tr -d ' ') | sed -E \"s/1[.][0-9.]+(-dev)?.,/V/; s/[0-9-]{10}T[0-9:.]+Z/TIME/; s/(^|[ :[])$(cat pid)/\\1N/\"; r delete -f $C";
    assert!(case.same(script).contains("\"status\":\"running\""));
}

#[test]
fn pause_resume_update_and_events() {
    let mut case =
        Case::root(json!({ "linux": { "resources": { "memory": { "limit": 64 << 20, "swap": 64 << 20 } } } }));
    let limits = if is_v2() {
        "memory.max pids.max cpu.max"
    } else {
        "memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us"
    };
    let script = format!(
        "idle; r pause $C; status; r exec $C true; echo $?; r resume $C; status; r resume $C; echo $?
         r update --memory 128M --memory-swap 128M --pids-limit 30 --cpu-quota 20000 --cpu-period 100000 $C
         r exec --cwd /sys/fs/cgroup $C cat {limits}
         echo '{{\"memory\": {{\"limit\": 33554432, \"swap\": 33554432}}}}' | r update -r - $C
         r exec --cwd /sys/fs/cgroup $C cat {limits}; r pause $C; r delete -f $C; r list -q"
    );
    assert!(case.script("exec sleep 600").same(&script).starts_with("paused\n255\nrunning\n1\n134217728\n30\n20000"));

    let figures = [RUNC, SHIM].map(|runtime| {
        let printed = case.sh(runtime, "idle; r events --stats $C; r delete -f $C");
        serde_json::from_str::<Value>(printed.ok()).unwrap()
    });
    for same in ["/type", "/id", "/data/memory/usage/limit", "/data/pids/current"] {
        assert_eq!(figures[0].pointer(same), figures[1].pointer(same), "{same}");
    }
    for counted in ["/data/cpu/usage/total", "/data/memory/usage/usage"] {
        assert!(figures.iter().all(|it| it.pointer(counted).unwrap().as_u64() > Some(0)), "{counted}");
    }
    let script = "idle; r events --interval 100ms $C > seen & await 'grep -q stats seen'; r exec $C probe hog 200
                  await 'grep -q \"^{.type.:.oom\" seen'; r delete -f $C; wait; echo ended";
    assert_eq!(case.sh(SHIM, script).ok(), "ended");
}

#[test]
fn exec_has_the_containers_walls_and_its_own_flags() {
    let seccomp =
        json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{ "names": ["sync"], "action": "SCMP_ACT_ERRNO" }] });
    let look = "id -u; id -G; pwd; echo $A $TERM $HOME; ulimit -n; grep -E '^(Cap[PEBI]|NoNew|Seccomp:)' /proc/self/status; \
                cmp /proc/1/cgroup /proc/self/cgroup; hostname; exit 4";
    let case = Case::root(json!({ "linux": { "seccomp": seccomp }, "process": { "args": ["sleep", "600"] } }));
    let process = json!({ "args": ["sh", "-c", look], "cwd": "/etc", "user": { "uid": 1, "gid": 1 }, "env": ["PATH=/bin", "A=file"] });
    case.world.write("process.json", &process.to_string());
    case.world.write("look", look);
    let script = "idle; r exec $C sh -c \"$(cat look)\"; echo $?; r exec -p process.json $C | grep -vE 'NoNew|^[0-9]{4}'
                  r exec -u 1:2 -g 7 --cwd /tmp -e A=flag $C sh -c \"$(cat look)\"; r exec -c CAP_CHOWN $C grep CapEff /proc/self/status
                  r exec $C absent; echo $?; r exec $C sh -c 'kill -9 $$'; echo $?
                  r exec -d --pid-file added $C sleep 500 > /dev/null 2>&1; await 'grep -q 500 /proc/$(cat added)/cmdline'; r delete -f $C";
    let output = case.same(script);
    assert!(
        ["Seccomp:\t2", "file /home/someone", "2 7\n/tmp\nflag xterm", "421\n255\n137"]
            .iter()
            .all(|it| output.contains(it)),
        "{output}"
    );
}

#[test]
fn signals_reach_a_foreground_process_and_nothing_outlives_it() {
    let mut case = Case::new(0);
    let script =
        ": > out; $R run -b b $C > out & await 'grep -q ready out'; kill -TERM $!; wait $!; echo $?; r list -q";
    assert_eq!(case.script(UNTIL_TERM).same(script), "9\n");
    // With no pid namespace, only the cgroup knows of the rest.
    case.config["linux"]["namespaces"].as_array_mut().unwrap().retain(|namespace| namespace["type"] != "pid");
    case.script("sleep 600 > /dev/null 2>&1 & echo $!");
    assert_eq!(
        case.sh(SHIM, "left=$(r run -b b $C); await '! grep -q sleep /proc/$left/cmdline'; ls bulkhead-shim").ok(),
        ""
    );
}

fn receive(listener: &UnixListener) -> (String, OwnedFd) {
    let (socket, mut bytes) = (listener.accept().unwrap().0, [0; 4096]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length =
        recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC).unwrap().bytes;
    let Some(RecvAncillaryMessage::ScmRights(mut received)) = control.drain().next() else { panic!("no descriptor") };
    (String::from_utf8_lossy(&bytes[..length]).into(), received.next().unwrap())
}

#[test]
fn a_console_socket_gets_the_terminal_and_an_agent_the_seccomp_listener() {
    let mut case = Case::root(json!({ "process": { "terminal": true } }));
    let socket = UnixListener::bind(case.world.home.join("socket")).unwrap();
    case.script("tty").sh(SHIM, "r create -b b $C").refused(1, &["pass --console-socket"]);
    case.sh(SHIM, "idle --console-socket socket").ok();
    let mut line = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(std::fs::File::from(receive(&socket).1)), &mut line)
        .unwrap();
    assert_eq!(line, "/dev/pts/0\r\n");

    let rule = json!({ "names": ["sync"], "action": "SCMP_ACT_NOTIFY" });
    let seccomp = json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule], "listenerPath": "~/socket", "listenerMetadata": "m" });
    case.patch(json!({ "process": { "terminal": false }, "linux": { "seccomp": seccomp } }));
    let running =
        case.script(&format!("probe syscall {}", libc::SYS_sync)).start(SHIM, "r delete -f $C; r run -b b $C");
    let (message, listener) = receive(&socket);
    assert!(message.contains(r#""fds":["seccompFd"]"#) && message.contains(r#""metadata":"m""#), "{message}");
    drop(listener);
    assert_eq!(running.finish().ok(), libc::ENOSYS.to_string());
}

#[test]
fn what_is_left_out_is_refused_by_name_and_leaves_nothing() {
    let mount = |options| json!({ "mounts+": [{ "destination": "/tmp", "type": "tmpfs", "options": options }] });
    let cases = [
        (json!({ "process": { "selinuxLabel": "x" } }), "`process.selinuxLabel`"),
        (json!({ "process": { "scheduler": { "policy": "SCHED_IDLE", "priority": 1 } } }), "only for SCHED_FIFO"),
        (json!({ "process": { "ioPriority": { "class": "IOPRIO_CLASS_BE", "priority": 8 } } }), "from 0 to 7"),
        (json!({ "linux": { "memoryPolicy": { "mode": "MPOL_BIND", "nodes": "1-0" } } }), "no list of numbers"),
        (json!({ "process": { "args": [] } }), "`process.args` is empty"),
        (json!({ "process": { "args": ["absent"] } }), "executable file not found"),
        (json!({ "process": { "args": ["/etc/passwd"] } }), "permission denied"),
        (json!({ "process": { "cwd": 7 } }), "is not a valid OCI config"),
        (json!({ "process": { "apparmorProfile": "not-loaded" } }), "AppArmor profile not-loaded"),
        (json!({ "linux": { "intelRdt": { "closID": "x" } } }), "`linux.intelRdt`"),
        (json!({ "linux": { "namespaces": [{ "type": "pid" }] } }), "needs a mount namespace"),
        (json!({ "linux": { "namespaces+": [{ "type": "user" }] } }), "uid 0 is not mapped"),
        (json!({ "linux": { "namespaces+": [{ "type": "time", "path": "/dev/null" }] } }), "is not a namespace"),
        (json!({ "linux": { "seccomp": { "defaultAction": "SCMP_ACT_NOTIFY" } } }), "`listenerPath`"),
        (json!({ "linux": { "resources": { "memory": { "kernel": 1 } } } }), "`memory.kernel`"),
        (json!({ "linux": { "resources": { "cpu": { "cpus": "4000" } } } }), "cpuset.cpus"),
        (mount(json!(["remount"])), "`remount`"),
        (mount(json!(["idmap"])), "only a bind mount"),
        (mount(json!(["no-such-option"])), "/tmp: cannot mount there"),
    ];
    for (patch, phrase) in cases {
        let case = Case::root(patch);
        let left = format!(
            "ls bulkhead-shim 2> /dev/null; find /sys/fs/cgroup -path '*{}' 2> /dev/null",
            case.config["linux"]["cgroupsPath"].as_str().unwrap()
        );
        case.sh(SHIM, &format!("r --log log --log-format json run -b b $C; s=$?; {left}; exit $s"))
            .refused(1, &["bulkhead-shim: error: ", phrase]);
        let logged: Value = serde_json::from_str(case.world.sh("cat log").ok()).unwrap();
        assert!(logged["level"] == "error" && logged["msg"].as_str().unwrap().contains(phrase), "{logged}");
    }
    let case = Case::new(0);
    case.sh(SHIM, "r checkpoint --leave-running x").refused(1, &["does not support checkpoint"]);
    let features: Value = serde_json::from_str(case.sh(SHIM, "r features").ok()).unwrap();
    let has = |option: &str| features["mountOptions"].as_array().unwrap().contains(&option.into());
    assert_eq!([has("rro"), has("remount"), features["linux"]["selinux"]["enabled"] == true], [true, false, false]);
}

#[test]
fn a_reused_pid_and_another_pid_namespace_are_not_taken_for_the_container() {
    let mut case = Case::new(0);
    let script = "idle --pid-file pid; unshare -pf --mount-proc sh -c \"$R state $C | grep status; $R kill $C KILL\"; status
                  sleep 0.1; sleep 600 & sed -i \"2s/pid.:$(cat pid),/pid\\\":$!,/\" bulkhead-shim/$C; status; r kill $C KILL; kill $! && echo spared";
    let outcome = case.script("exec sleep 600").sh(SHIM, script);
    assert_eq!(outcome.ok(), "  \"status\": \"running\",\nrunning\nstopped\nspared");
    outcome.says(0, &["another pid namespace", "container not running"]);
}

#[test]
fn a_new_period_keeps_the_quota() {
    let mut case = Case::root(json!({ "linux": { "resources": { "cpu": { "quota": 20000, "period": 100_000 } } } }));
    let file = if is_v2() { "cpu.max" } else { "cpu/cpu.cfs_quota_us" };
    let script = format!("idle; r update --cpu-period 50000 $C; r exec $C cat /sys/fs/cgroup/{file}; r delete -f $C");
    assert!(case.script("exec sleep 600").sh(SHIM, &script).ok().starts_with("20000"));
}

#[test]
fn a_mount_may_take_a_devices_place_and_a_hook_inside_is_told_the_pid_there() {
    let hook = json!({ "path": "/bin/sh", "args": ["sh", "-c", "/bin/grep -o '\"pid\":[0-9]*' > /tmp/pid"] });
    let mount = crate::bind("/dev/zero", "/dev/random", &["bind"]);
    let scratch = json!({ "destination": "/tmp", "type": "tmpfs", "source": "tmpfs" });
    let mut case = Case::root(json!({ "hooks": { "startContainer": [hook] }, "mounts+": [mount, scratch] }));
    assert_eq!(case.script("stat -c %T /dev/random; cat /tmp/pid").same("r run -b b $C"), "5\n\"pid\":1\n");
}
