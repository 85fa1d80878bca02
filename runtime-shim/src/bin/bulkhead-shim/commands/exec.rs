//! `exec`.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_settings::input;
use bulkhead_shim::cgroup::Membership;
use bulkhead_shim::record::{Record, Status};
use bulkhead_shim::{Bundle, LaunchOptions};
use oci_spec::runtime::{Capability, LinuxCapabilities, Process, Spec};

use crate::attach::{self, Attachment};
use crate::globals::Globals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    attach: attach::Args,
    /// Return once it has started
    #[arg(short, long)]
    detach: bool,
    /// A file that describes the process, as `process` in config.json does
    #[arg(short, long, value_name = "FILE")]
    process: Option<PathBuf>,
    /// A cgroup below the container's. On v1, CONTROLLERS: in front limits it to those
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<String>,
    /// Go ahead if the container is paused
    #[arg(long)]
    ignore_paused: bool,
    #[command(flatten)]
    changes: Changes,
    /// The container, then the command unless --process is given
    #[arg(value_name = "ID COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<String>,
}

/// How the process differs from the container's first.
#[derive(clap::Args)]
struct Changes {
    /// The working directory
    #[arg(long)]
    cwd: Option<PathBuf>,
    /// A further variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Give it a terminal
    #[arg(short, long)]
    tty: bool,
    /// The user, by number
    #[arg(short, long, value_name = "UID[:GID]")]
    user: Option<String>,
    /// A further group
    #[arg(short = 'g', long, value_name = "GID")]
    additional_gids: Vec<u32>,
    /// A further capability, such as CAP_KILL
    #[arg(short, long, value_name = "NAME")]
    cap: Vec<String>,
    /// The AppArmor profile
    #[arg(long, value_name = "PROFILE")]
    apparmor: Option<String>,
    /// Set no_new_privs
    #[arg(long)]
    no_new_privs: bool,
    #[arg(long, hide = true)]
    process_label: Option<String>,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let attachment = Attachment::new(args.attach, args.detach)?;
    let (id, command) = args.words.split_first().context("no container is named")?;
    let record = globals.find(id)?;
    match record.status()?.0 {
        Status::Stopped => bail!("cannot exec in a stopped container"),
        Status::Paused if !args.ignore_paused => bail!("cannot exec in a paused container\n  pass --ignore-paused"),
        _ => {}
    }
    let spec = record.spec()?;
    let process = match &args.process {
        Some(path) => described(path, &spec)?,
        None => args.changes.applied_to(first_process(&record, &spec)?, command)?,
    };
    let places = args.cgroup.iter().map(|text| place(text)).collect::<Result<Vec<_>>>()?;
    let place = |own: &Membership| {
        let applies = |controllers: &str| controllers.is_empty() || controllers.split(',').any(|it| own.has(it));
        places.iter().rfind(|(controllers, _)| applies(controllers)).map(|(_, below)| own.directory.join(below))
    };
    let options = LaunchOptions { new_keyring: true, ..attachment.options(id, Some(&process))? };
    let mut added = record.exec(&process, &spec, place, options)?;
    added.await_walls()?;
    attachment.announce(&mut added)?;
    added.await_program()?;
    globals.debug(&format!("added pid {} to {id}", added.pid()));
    attachment.finish(added)
}

fn place(text: &str) -> Result<(&str, &Path)> {
    let (controllers, path) = text.split_once(':').unwrap_or(("", text));
    let path = Path::new(path.trim_start_matches('/'));
    ensure!(path.components().all(|part| part != Component::ParentDir), "--cgroup must stay below the container's");
    Ok((controllers, path))
}

/// What the file leaves unsaid of the walls is as for the container's first process.
fn described(path: &Path, spec: &Spec) -> Result<Process> {
    let text = input::file(path, input::LARGE).with_context(|| format!("cannot read {}", path.display()))?;
    let mut process = bulkhead_shim::parse_process(text.as_bytes())
        .with_context(|| format!("{} is not a valid OCI process", path.display()))?;
    let first = spec.process().as_ref().context("the config has no `process`")?;
    let profile = process.apparmor_profile().clone().filter(|name| !name.is_empty());
    let rlimits = process.rlimits().clone().filter(|limits| !limits.is_empty());
    process.set_capabilities(process.capabilities().clone().or(first.capabilities().clone()));
    process.set_apparmor_profile(profile.or(first.apparmor_profile().clone()));
    process.set_rlimits(rlimits.or(first.rlimits().clone()));
    process.set_oom_score_adj(process.oom_score_adj().or(first.oom_score_adj()));
    process.set_no_new_privileges(process.no_new_privileges().or(first.no_new_privileges()));
    Ok(process)
}

/// The record holds next to no variables, so a container's come from its bundle. A server has none.
fn first_process(record: &Record, spec: &Spec) -> Result<Process> {
    let mut process = spec.process().clone().context("the config has no `process`")?;
    if record.summary.server.is_none() {
        let in_bundle = Bundle::load(&record.summary.bundle)?.spec.process().as_ref().map(|it| it.env().clone());
        process.set_env(in_bundle.flatten());
    }
    Ok(process)
}

impl Changes {
    fn applied_to(self, mut process: Process, command: &[String]) -> Result<Process> {
        let command = command.strip_prefix(&["--".to_owned()]).unwrap_or(command);
        process.set_args(Some(command.to_vec())).set_terminal(Some(self.tty)).set_selinux_label(self.process_label);
        process.env_mut().get_or_insert_default().extend(self.env);
        if let Some(cwd) = self.cwd {
            process.set_cwd(cwd);
        }
        if let Some(profile) = self.apparmor {
            process.set_apparmor_profile(Some(profile));
        }
        if self.no_new_privs {
            process.set_no_new_privileges(Some(true));
        }

        let user = process.user_mut();
        if let Some(ids) = self.user {
            let number = |text: &str| text.parse().with_context(|| format!("--user takes numbers, and not {text:?}"));
            let (uid, gid) = ids.split_once(':').map_or((ids.as_str(), None), |(uid, gid)| (uid, Some(gid)));
            let gid = gid.map_or(Ok(user.gid()), number)?;
            user.set_uid(number(uid)?).set_gid(gid);
        }
        user.additional_gids_mut().get_or_insert_default().extend(self.additional_gids);

        let parse = |name: &String| serde_json::from_value::<Capability>(name.as_str().into());
        let added = self.cap.iter().map(parse).collect::<Result<Vec<_>, _>>().context("--cap")?;
        // The crate's default grants some.
        let none = || serde_json::from_slice::<LinuxCapabilities>(b"{}");
        let mut sets = process.capabilities().clone().map_or_else(none, Ok)?;
        let with = |set: &Option<_>| Some(set.iter().flatten().chain(&added).copied().collect());
        let [bounding, effective, permitted, ambient] =
            [sets.bounding(), sets.effective(), sets.permitted(), sets.ambient()].map(with);
        // Never the inheritable set, through which a file's own capabilities would come into force.
        sets.set_bounding(bounding).set_effective(effective).set_permitted(permitted).set_ambient(ambient);
        process.set_capabilities(Some(sets));
        Ok(process)
    }
}
