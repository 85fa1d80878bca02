//! A user on the host, with a scratch HOME, an empty environment, and a cgroup that is delegated to them.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use bulkhead_shim::cgroup::{CONTROLLERS, DELEGATED, Membership, enable_controllers};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Outcome, Running, Shell, USERS, patience, quote, stage};

pub struct World {
    pub uid: u32,
    pub home: PathBuf,
    /// Run as root before each script, in a mount namespace that is the script's own.
    pub prelude: String,
    join_cgroups: String,
    cgroups: Vec<PathBuf>,
    _scratch: TempDir,
}

impl World {
    pub fn new(uid: u32) -> Self {
        let scratch = tempfile::tempdir_in(stage()).unwrap();
        std::fs::set_permissions(&scratch, std::fs::Permissions::from_mode(0o755)).unwrap();
        let home = scratch.path().join("home");
        let own = |path: &Path| chown(path, Some(uid), Some(uid)).unwrap();
        let make = |path: &Path| std::fs::create_dir(path).map(|()| own(path)).unwrap();
        make(&home);

        let name = scratch.path().file_name().unwrap();
        let all = Membership::of("self").unwrap();
        let v1 = all.iter().filter(|it| CONTROLLERS.iter().any(|controller| it.has(controller)));
        let mut cgroups: Vec<_> = v1.map(|it| it.directory.join(name)).collect();
        cgroups.iter().for_each(|cgroup| make(cgroup));
        let mut join_cgroups: String = cgroups.iter().map(|it| format!("echo 0 > {}/tasks\n", it.display())).collect();
        if cgroups.is_empty() {
            // On v2 a shell and its children share a cgroup, so the subtree is offered as the hook offers it.
            let subtree = Path::new("/sys/fs/cgroup").join(name);
            make(&subtree);
            own(&subtree.join("cgroup.procs"));
            make(&subtree.join("agent"));
            enable_controllers(&subtree).unwrap();
            join_cgroups =
                format!("echo 0 > {0}/agent/cgroup.procs; mount --mkdir --bind {0} {DELEGATED}\n", subtree.display());
            cgroups.push(subtree);
        }
        Self { uid, home, prelude: String::new(), join_cgroups, cgroups, _scratch: scratch }
    }

    /// Runs `test` as root, then as an ordinary user.
    pub fn each_user(test: impl Fn(&mut Self)) {
        USERS.into_iter().for_each(|uid| test(&mut Self::new(uid)));
    }

    /// A world for the ordinary user, in which `script` has been run.
    pub fn with(script: &str) -> Self {
        let world = Self::new(USERS[1]);
        world.sh(&format!("set -e\n{script}")).ok();
        world
    }

    /// Leaves the user in the test bed's own cgroup, which is root's.
    pub fn take_cgroup_away(&mut self) {
        self.join_cgroups.clear();
    }

    /// Gives the scripts an `/etc` of their own, with this file in it.
    pub fn put_in_etc(&mut self, file: &str, text: &str) {
        self.prelude += &format!(
            "if [ ! -d /run/layer ]; then
                 mount --mkdir -t tmpfs t /run/layer; mkdir /run/layer/upper /run/layer/work
                 mount -t overlay -o lowerdir=/etc,upperdir=/run/layer/upper,workdir=/run/layer/work etc /etc
             fi
             mkdir -p $(dirname /etc/{file}); rm -f /etc/{file}; printf %s {} > /etc/{file}\n",
            quote(text)
        );
    }

    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!("mkdir -p $(dirname {path}) && printf %s {} > {path}", quote(text))).ok();
    }

    pub fn write_policy(&self, text: &str) {
        self.write(".config/bulkhead/policy.toml", text);
    }

    /// Runs `script` as a sandboxed server. In `flags`, the shell expands `~`.
    pub fn run(&self, flags: &str, script: &str) -> Outcome {
        self.sh(&Self::launch(flags, script))
    }

    /// The script that becomes the launcher of `script`.
    pub fn launch(flags: &str, script: &str) -> String {
        format!("exec bulkhead run {flags} -- sh -c {}", quote(script))
    }

    /// Asserts that `probe` fails in a sandbox that did start, and then that it succeeds outside.
    #[track_caller]
    pub fn assert_wall(&self, flags: &str, probe: &str) {
        let verdict = format!("if ({probe}) > /dev/null; then echo open; else echo held; fi");
        assert_eq!(self.run(flags, &verdict).ok(), "held", "sandboxed: {probe}");
        let control = self.sh(&verdict);
        assert_eq!(control.ok(), "open", "the control failed: {probe}: {}", control.stderr);
    }

    pub fn audit_log(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.home.join(".local/state/bulkhead/audit.jsonl")).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The records of one kind of event.
    pub fn audited(&self, event: &str) -> Vec<Value> {
        self.audit_log().into_iter().filter(|record| record["event"] == event).collect()
    }

    /// A shell that stays, so that a test can ask it things. What Bulkhead says of it goes to the file `said`.
    pub fn server(&self, flags: &str) -> Running {
        let mut server = self.start(&format!("exec bulkhead run {flags} -- sh 2>> said"));
        assert_eq!(server.ask("echo started"), "started");
        server
    }

    pub fn said(&self) -> String {
        std::fs::read_to_string(self.home.join("said")).unwrap_or_default()
    }

    /// Returns all that has been said, once that has `phrase`.
    #[track_caller]
    pub fn await_saying(&self, phrase: &str) -> String {
        let start = std::time::Instant::now();
        while !self.said().contains(phrase) {
            assert!(start.elapsed() < patience(), "no {phrase:?} in:\n{}", self.said());
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        self.said()
    }

    /// Servers' cgroups and state files.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let running = self.home.join(".local/state/bulkhead/running");
        let entries = self.cgroups.iter().chain([&running]).flat_map(|folder| folder.read_dir().into_iter().flatten());
        let is_servers = |path: &PathBuf| path.starts_with(&running) || path.is_dir() && !path.ends_with("agent");
        entries.map(|entry| entry.unwrap().path()).filter(is_servers).collect()
    }

    /// Whether any process that a script started is still alive.
    pub fn has_processes(&self) -> bool {
        let occupied = |cgroup: &PathBuf| std::fs::read(cgroup.join("cgroup.procs")).is_ok_and(|pids| !pids.is_empty());
        let agents = self.cgroups.iter().flat_map(|cgroup| [cgroup.clone(), cgroup.join("agent")]);
        agents.chain(self.leftovers()).any(|cgroup| occupied(&cgroup))
    }
}

impl Shell for World {
    fn command(&self, script: &str) -> Command {
        let become_user = format!("exec setpriv --reuid {0} --regid {0} --clear-groups sh -c \"$0\"", self.uid);
        let set_up = format!(
            "mount -t tmpfs -o mode=755 run /run\n{}{}\ncd \"$PWD\"\n{become_user}",
            self.join_cgroups, self.prelude
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &set_up, script]).current_dir(&self.home).env_clear();
        let bin = stage().join("bin");
        command
            .env("HOME", &self.home)
            .env("BIN", &bin)
            .env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin", bin.display()));
        command
    }

    fn mcp(&self) -> String {
        stage().join("mcp").display().to_string()
    }
}
