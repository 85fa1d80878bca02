//! The runtime wrapper: edits what the engine asked for, then becomes the real runtime.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bulkhead_shim::program::own_path;
use serde_json::json;

use crate::files::{self, Lifetime};
use crate::pod::{self, Role};
use crate::policy::Policy;
use crate::record::Record;
use crate::runtime_args::{Globals, Verb};
use crate::store::Store;
use crate::{apparmor, cpuset, edits, secrets, subtree};

/// Returns only if it fails.
pub fn hand_over(args: &[String]) -> anyhow::Error {
    let (globals, words) = match Globals::parse(args) {
        Ok(parsed) => parsed,
        Err(error) => return error,
    };
    let error = match prepare(&globals, words) {
        Ok(mut runtime) => anyhow::Error::new(runtime.exec()).context("cannot start the real runtime"),
        Err(error) => error,
    };
    log(&globals, &error);
    error
}

fn prepare(globals: &Globals, words: &[String]) -> Result<Command> {
    let store = |id: &str| Store::of(&globals.root, id);
    let (mut words, mut stdin) = (words.to_vec(), Stdio::inherit());
    let runtime = match Verb::parse(&words)? {
        Verb::Create { id, bundle, starts } => create(&store(&id), id, &bundle, starts, globals)?,
        Verb::Start { id } => {
            let record = store(&id).load()?;
            if !record.is_left_alone {
                subtree::settle(&record.running.context("the prestart hook has not run")?.cgroups)?;
            }
            record.runtime
        }
        Verb::Exec { id, process } => {
            let record = store(&id).load()?;
            if !record.is_left_alone {
                exec(&record, &process)?;
            }
            if !record.is_left_alone && record.policy.nesting {
                words.splice(1..1, ["--cgroup".to_owned(), subtree::LEAF.to_owned()]);
            }
            record.runtime
        }
        Verb::Other => match words.iter().skip(1).map(|word| store(word)).find_map(|it| Some((it.load().ok()?, it))) {
            Some((record, store)) => {
                // No poststop hook runs for a container whose creation failed early, and its secrets are still here.
                if words[0] == "delete" && record.running.is_none() {
                    store.remove()?;
                }
                if let Some(running) = &record.running
                    && words[0] == "update"
                {
                    stdin = cpuset::prepare_update(&words, &running.cgroups)?;
                }
                record.runtime
            }
            // A broken policy must not stop the engine from cleaning up.
            None => Policy::load(globals.host_policy.as_deref()).unwrap_or_default().runtime()?,
        },
    };
    let mut command = Command::new(runtime);
    command.args(&globals.passed_on).args(words).stdin(stdin);
    Ok(command)
}

fn create(store: &Store, id: String, bundle: &Path, starts_at_once: bool, globals: &Globals) -> Result<PathBuf> {
    let policy = Policy::load(globals.host_policy.as_deref())?;
    let runtime = policy.runtime()?;
    policy.programs()?;
    let is_alive = |pid: u32| Path::new("/proc").join(pid.to_string()).exists();
    let in_use = store.load().is_ok_and(|record| record.running.is_some_and(|running| is_alive(running.pid)));
    ensure!(!in_use, "a container with this id already exists\n  delete it first");

    let path = bundle.join("config.json");
    let mut config = files::read_object(&path)?;
    let role = pod::role(&config, &globals.root, &policy)?;
    let mut record = Record {
        id,
        rootfs: bundle.canonicalize()?,
        owner: 0,
        group: 0,
        member: None,
        is_left_alone: role == Role::Other,
        secret_digests: Default::default(),
        running: None,
        runtime,
        starts_at_once,
        policy,
    };
    let Role::Agent(member) = role else {
        store.create(&record, &Default::default())?;
        return Ok(record.runtime);
    };
    let host = edits::Host { hook: lasting_path()?, record: store.folder.clone(), is_node: member.is_some() };
    let edited = edits::container(&mut config, &record.policy, &host)?;
    apparmor::check_loaded(&config["process"])?;
    record.rootfs.push(edited.rootfs);
    (record.owner, record.group) = (edited.owner.uid, edited.owner.gid);
    (record.member, record.secret_digests) = (member, edited.secrets.digests());
    store.create(&record, &edited.secrets)?;
    if let Err(error) = files::replace(&path, &serde_json::to_vec(&config)?, Lifetime::Transient) {
        let _ = store.remove();
        return Err(error);
    }
    Ok(record.runtime)
}

/// The path by which this program was called, if that leads to it. A link there outlasts the version that it leads to now.
pub fn lasting_path() -> Result<PathBuf> {
    let (called, own) = (PathBuf::from(std::env::args_os().next().unwrap_or_default()), own_path()?);
    Ok(if called.is_absolute() && called.canonicalize().is_ok_and(|real| real == own) { called } else { own })
}

/// `docker exec` brings the container's original environment, capabilities and AppArmor profile back.
fn exec(record: &Record, path: &Path) -> Result<()> {
    let mut process = files::read_object(path)?;
    let moved = edits::process(&mut process, &record.policy)?;
    for (name, file) in secrets::deliver_new(&moved, record)? {
        edits::environment::point_to(&mut process, &name, &file)?;
    }
    files::replace(path, &serde_json::to_vec(&process)?, Lifetime::Transient)
}

/// containerd shows its user the last error in this log, and not stderr.
fn log(globals: &Globals, error: &anyhow::Error) {
    let message = format!("bulkhead-hook: {error:#}").replace("\n  ", "; ");
    let line = if globals.log_is_json { json!({ "level": "error", "msg": message }).to_string() } else { message };
    if let Some(Ok(mut file)) =
        globals.log.as_ref().map(|path| std::fs::File::options().append(true).create(true).open(path))
    {
        let _ = file.write_all(format!("{line}\n").as_bytes());
    }
}
