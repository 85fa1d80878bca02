//! Looks into an unpacked image, which is hostile: no link in it is followed but within it.
//!
//! The sandbox's root is not the image's own folder, in which nothing may be made. It has a mount for each of the
//! image's top entries. A folder that needs a further mount point is opened up in the same way.

mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_launchers::docker::DockerRun;
use bulkhead_policy::Variables;
use bulkhead_shim::accounts;
use bulkhead_store::image::{Defaults, ROOTFS};
use oci_spec::runtime::PosixRlimit;

pub use self::volumes::{Content, Volume};
use super::docker::WantedImage;
use super::ulimits;
use crate::dirs::Dirs;
use crate::paths::{Kind, read_small, resolve, resolve_within};

const MAX_DECLARED: usize = 100;
const USER_SWITCHERS: [&str; 7] = ["gosu", "su-exec", "setpriv", "runuser", "su", "sudo", "s6-setuidgid"];
const DOCKERS_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The sandbox's own.
const RESERVED: [&str; 4] = ["/dev", "/proc", "/.home", "/.trust"];

/// Paths inside have been resolved in the image.
#[derive(Clone, Default)]
pub struct Image {
    pub rootfs: PathBuf,
    pub args: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub user: (u32, u32),
    pub start_in: PathBuf,
    /// Where the private home goes, if the user's has room for it.
    pub home: Option<PathBuf>,
    pub volumes: Vec<Volume>,
    /// The image's folders that are rebuilt from their entries.
    pub opened: BTreeSet<PathBuf>,
    pub entries: BTreeMap<PathBuf, Entry>,
    pub rlimits: Vec<PosixRlimit>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub enum Entry {
    Folder,
    File,
    Link(PathBuf),
}

impl Image {
    /// With nothing `installed`, it is only good for being shown.
    pub fn find(wanted: &WantedImage, installed: Option<&Path>, variables: &Variables, dirs: &Dirs) -> Result<Self> {
        let defaults = installed.map(Defaults::of).transpose()?.unwrap_or_default();
        let rootfs = resolve(&installed.map_or_else(|| dirs.staging(), |folder| folder.join(ROOTFS)))?.path;
        let mut image = Self { rootfs, ..Self::default() };
        let run = &wanted.run;
        let user = if installed.is_some() { run.user.as_ref().or(defaults.user.as_ref()) } else { None };
        let home = image.choose_user(user.map_or("", String::as_str))?;

        image.variables.extend([("PATH".into(), DOCKERS_PATH.into()), ("HOME".into(), home)]);
        let stated = defaults.env.iter().flatten().filter_map(|entry| entry.split_once('='));
        image.variables.extend(stated.map(|(name, value)| (name.into(), value.into())));
        let home = variables.value("HOME").map_or_else(|| image.variables["HOME"].clone().into(), PathBuf::from);
        image.home = Some(image.locate(&home)?).filter(|home| is_free(home) && !home.starts_with("/tmp"));
        image.start_in =
            image.locate(run.workdir.as_ref().or(defaults.working_dir.as_ref()).map_or("", String::as_str))?;

        ensure!(
            defaults.volumes.as_ref().is_none_or(|all| all.len() <= MAX_DECLARED),
            "the image declares more than {MAX_DECLARED} volumes\n  build it with fewer"
        );
        // Entrypoints write pid files there.
        for declared in defaults.volumes.iter().flat_map(BTreeMap::keys).map(String::as_str).chain(["/run"]) {
            let at = image.locate(declared)?;
            if is_free(&at) && image.home.as_ref() != Some(&at) {
                image.volumes.push(Volume { at, content: Content::Scratch });
            }
        }
        image.rlimits = ulimits::within_callers(&run.ulimits, &mut image.warnings)?;
        image.args = command(run, defaults);
        ensure!(installed.is_none() || !image.args.is_empty(), "the image has no command\n  give one after its name");
        image.check_user_switch()?;
        Ok(image)
    }

    pub fn outside(&self, inside: &Path) -> PathBuf {
        self.rootfs.join(inside.strip_prefix("/").unwrap_or(inside))
    }

    fn locate(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        Ok(resolve_within(&self.rootfs, path.as_ref())?.path)
    }

    /// `None` if a link is on the way.
    fn kind_of(&self, path: &Path) -> Option<Kind> {
        resolve_within(&self.rootfs, path).ok().filter(|found| found.links.is_empty()).map(|found| found.kind)
    }

    fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        // After `..` behind a name that is absent, the rest of a path has not been looked at.
        let path = self.locate(path).ok().filter(|path| self.kind_of(path) == Some(Kind::File))?;
        read_small(&self.outside(&path))
    }

    /// Returns that user's home. A number is a number, even if the image has a user of that name.
    fn choose_user(&mut self, typed: &str) -> Result<String> {
        let (user, group) = typed.split_once(':').unwrap_or((typed, ""));
        let [users, groups] = ["/etc/passwd", "/etc/group"].map(|file| self.read(file).unwrap_or_default());
        let id_of = |name: &str, table: &str| {
            let id = name.parse().ok().or_else(|| Some(accounts::parse(table).find(|it| it.name == name)?.id));
            id.or(["", "root"].contains(&name).then_some(0))
                .with_context(|| format!("the image has no user or group `{name}`\n  give a number"))
        };
        let uid = id_of(user, &users)?;
        let account = accounts::parse(&users).find(|account| account.id == uid);
        let own_group = account.as_ref().and_then(|account| account.gid).unwrap_or(0);
        self.user = (uid, if group.is_empty() { own_group } else { id_of(group, &groups)? });
        Ok(account.and_then(|account| account.home).unwrap_or("/").into())
    }

    /// The sandbox has one user, so there is no other to switch to.
    fn check_user_switch(&mut self) -> Result<()> {
        let (Some(program), 0) = (self.args.first(), self.user.0) else { return Ok(()) };
        let fix = "name the user that it ends up as with `docker run --user`, or start its program with --entrypoint";
        if let Some(name) = USER_SWITCHERS.iter().find(|name| Path::new(program).ends_with(name)) {
            bail!("the image's entrypoint switches users with {name}, and a sandbox has only one\n  {fix}");
        }
        let mut folders = Vec::new();
        if !program.contains('/') {
            folders.extend(std::env::split_paths(&self.variables["PATH"]));
        }
        folders.push(self.start_in.clone());
        let script = folders.iter().find_map(|folder| self.read(folder.join(program)));
        let script = script.filter(|text| text.starts_with("#!")).unwrap_or_default();
        let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
        if let Some(name) = lines.flat_map(str::split_whitespace).find(|word| USER_SWITCHERS.contains(word)) {
            self.warnings.push(format!(
                "the image's entrypoint switches users with {name}, and a sandbox has only one\n  if it fails, {fix}"
            ));
        }
        Ok(())
    }
}

fn is_free(path: &Path) -> bool {
    path.parent().is_some() && !RESERVED.iter().any(|reserved| path.starts_with(reserved))
}

/// Another entrypoint also drops the image's command.
fn command(run: &DockerRun, defaults: Defaults) -> Vec<String> {
    let (entrypoint, usual) = match &run.entrypoint {
        Some(program) => ([program.clone()].into_iter().filter(|it| !it.is_empty()).collect(), Vec::new()),
        None => (defaults.entrypoint.unwrap_or_default(), defaults.cmd.unwrap_or_default()),
    };
    [entrypoint, if run.args.is_empty() { usual } else { run.args.clone() }].concat()
}
