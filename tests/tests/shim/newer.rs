//! What Podman and Kubernetes ask for, beside runc 1.4.

use bulkhead_tests::{Shell, stage};
use serde_json::{Value, json};

use crate::{Case, RUNC_1_4, bind};

/// The policy and the nice value.
const SCHEDULER: &str = "cut -d ' ' -f 19,41 /proc/$$/stat";

fn case(patch: Value) -> Case {
    let mut case = Case::root(patch);
    case.world.prelude = format!(
        "ln -sT {}/runc /run/conda 2> /dev/null; mkdir -p bin; ln -sf /run/conda/bin/runc bin/{RUNC_1_4}; PATH=$PATH:$HOME/bin\n",
        stage().display()
    );
    case
}

fn run(case: &mut Case, script: &str) -> String {
    case.script(script).same_as(RUNC_1_4, "r run -b b $C; echo status $?")
}

#[test]
fn the_scheduler_and_the_priority_for_io_hold_for_exec_too() {
    let scheduler = json!({ "policy": "SCHED_BATCH", "nice": 7 });
    let io = json!({ "class": "IOPRIO_CLASS_BE", "priority": 6 });
    let mut case = case(json!({ "process": { "scheduler": scheduler, "ioPriority": io } }));
    let script = format!("{SCHEDULER}; ionice -p $$");
    assert_eq!(run(&mut case, &script), "7 3\nbest-effort: prio 6\nstatus 0\n");

    case.patch(json!({ "process": { "args": ["sleep", "600"] } }));
    let own = json!({ "args": ["sh", "-c", script], "cwd": "/", "env": ["PATH=/bin"], "scheduler": { "policy": "SCHED_IDLE" } });
    case.world.write("own.json", &own.to_string());
    case.world.write("b/rootfs/script", &script);
    let added = case.same_as(RUNC_1_4, "idle; r exec $C sh /script; r exec --process own.json $C; r delete -f $C");
    assert_eq!(added, "7 3\nbest-effort: prio 6\n0 5\nbest-effort: prio 6\n");
}

#[test]
fn a_flag_of_the_scheduler_is_spelt_as_in_the_spec() {
    let scheduler = json!({ "policy": "SCHED_BATCH", "flags": ["SCHED_FLAG_RESET_ON_FORK"] });
    let case = case(json!({ "process": { "scheduler": scheduler, "args": ["sleep", "600"] } }));
    let script = "idle --pid-file pid; chrt -p $(cat pid) | grep -o 'SCHED_.*'; r exec $C true; r delete -f $C";
    assert_eq!(case.same_as(RUNC_1_4, script), "SCHED_BATCH|SCHED_RESET_ON_FORK\n");
}

#[test]
fn only_a_process_that_exec_adds_is_kept_to_its_processors() {
    let affinity = json!({ "initial": "0", "final": "1" });
    let case = case(json!({ "process": { "args": ["sleep", "600"], "execCPUAffinity": affinity } }));
    let script = "idle; r exec $C grep -h Cpus_allowed_list /proc/self/status /proc/1/status; r delete -f $C";
    let lists = case.same_as(RUNC_1_4, script);
    assert!(lists.starts_with("Cpus_allowed_list:\t1\nCpus_allowed_list:\t0-"), "{lists}");
}

#[test]
fn the_memory_policy() {
    let policy = json!({ "mode": "MPOL_INTERLEAVE", "nodes": "0", "flags": ["MPOL_F_STATIC_NODES"] });
    let mut case = case(json!({ "linux": { "memoryPolicy": policy } }));
    assert_eq!(run(&mut case, "head -1 /proc/self/numa_maps | cut -d ' ' -f 2"), "interleave=static:0\nstatus 0\n");
}

#[test]
fn a_tmpfs_starts_with_what_it_covers_and_follows_no_link() {
    let tmpfs = json!({ "destination": "/data", "type": "tmpfs", "source": "tmpfs", "options": ["tmpcopyup"] });
    let mut case = case(json!({ "mounts+": [tmpfs] }));
    case.world
        .sh("echo canary > outside; mkdir -p b/rootfs/data/sub; cd b/rootfs/data; echo kept > sub/file; ln -s ~/outside link
              chown 5:6 sub/file; chmod 4754 sub/file; chmod 711 sub; chmod 750 .")
        .ok();
    let script =
        "cd /data; stat -c '%n %F %a %u:%g' . link sub sub/file; cat sub/file link; echo new > made; stat -fc %T .";
    let listing = run(&mut case, script);
    assert!(listing.ends_with("sub/file regular file 4754 5:6\nkept\ntmpfs\nstatus 0\n"), "{listing}");
    case.world.sh("! test -e b/rootfs/data/made").ok();
}

fn with_volume(patch: Value) -> Case {
    let mut case = case(patch);
    case.world.sh("cd b/rootfs; mkdir proc dev sys v").ok();
    case.world.prelude += "mkdir -p v/below other; mount --bind other v/below; touch v/f v/below/f";
    case
}

#[test]
fn a_mount_has_its_own_mapping_of_ids_which_reaches_below_it_only_if_asked() {
    let map = json!([{ "containerID": 0, "hostID": 700, "size": 10 }]);
    for (options, owners) in
        [(&["rbind"][..], "700\n0"), (&["rbind", "idmap"], "700\n0"), (&["rbind", "ridmap"], "700\n700")]
    {
        let mut mount = bind("~/v", "/v", options);
        (mount["uidMappings"], mount["gidMappings"]) = (map.clone(), map.clone());
        let mut case = with_volume(json!({ "mounts+": [mount] }));
        assert_eq!(run(&mut case, "stat -c %u /v/f /v/below/f"), format!("{owners}\nstatus 0\n"));
    }
}

#[test]
fn a_mount_takes_the_containers_mapping_of_ids() {
    let map = json!([{ "containerID": 0, "hostID": 300_000, "size": 1000 }]);
    let linux = json!({ "uidMappings": map, "gidMappings": map, "namespaces+": [{ "type": "user" }] });
    for (options, owner) in [(&["rbind", "idmap"][..], 0), (&["rbind"], 65534)] {
        let mut case = with_volume(json!({ "linux": linux, "mounts+": [bind("~/v", "/v", options)] }));
        assert_eq!(run(&mut case, "stat -c %u /v/f"), format!("{owner}\nstatus 0\n"));
    }
}
