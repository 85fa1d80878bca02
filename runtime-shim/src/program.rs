//! Finding and starting a program, and saying why one cannot run.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, StatVfsMountFlags, access, accessat, statvfs};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The program is at fault, not the sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub enum CannotRun {
    NotFound(String),
    NotExecutable(String),
}

impl CannotRun {
    /// As in a shell.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable(_) => 126,
        }
    }

    pub fn not_on_path(name: &Path) -> Self {
        Self::NotFound(format!("{}: command not found\n  install it, or give its full path", name.display()))
    }

    pub fn missing_interpreter(program: &Path, interpreter: &Path) -> Self {
        let (program, interpreter) = (program.display(), interpreter.display());
        Self::NotFound(format!("{interpreter} is missing, and {program} needs it to start\n  install it"))
    }

    /// Explains a failed exec, whose own error blames the program even where its interpreter is the cause.
    pub fn after_exec(program: &Path, error: &io::Error) -> Self {
        let shown = program.display();
        match (error.kind(), Format::of(program)) {
            (
                ErrorKind::NotFound,
                Ok(Format::Elf { loader: Some(interpreter) } | Format::Script { interpreter, .. }),
            ) => Self::missing_interpreter(program, &interpreter),
            (ErrorKind::NotFound, _) => Self::NotFound(format!("{shown} does not exist\n  check the path")),
            (ErrorKind::PermissionDenied, _) if is_on_noexec_mount(program) => Self::NotExecutable(format!(
                "{shown} is on a file system that is mounted noexec\n  move it to one that is not"
            )),
            (_, Ok(Format::Unknown)) => Self::NotExecutable(format!(
                "{shown} is neither a binary nor a script with a #! line\n  name its interpreter before it"
            )),
            _ => {
                Self::NotExecutable(format!("cannot run {shown}: {error}\n  it must be an executable file (chmod +x)"))
            }
        }
    }
}

impl std::fmt::Display for CannotRun {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::NotFound(message) | Self::NotExecutable(message)) = self;
        formatter.write_str(message)
    }
}

impl std::error::Error for CannotRun {}

/// What an exec of `name` would run.
pub(crate) fn locate(name: &Path, search_path: &OsStr) -> Result<PathBuf, CannotRun> {
    if !name.as_os_str().as_bytes().contains(&b'/') {
        return on_path(name, search_path).next().ok_or_else(|| CannotRun::not_on_path(name));
    }
    let refusal = may_execute(name).err().or(name.is_dir().then_some(Errno::ACCESS));
    refusal.map_or(Ok(name.to_owned()), |errno| Err(CannotRun::after_exec(name, &errno.into())))
}

/// Every executable file called `name` in the directories of `search_path`, in order.
pub fn on_path<'a>(name: &'a Path, search_path: &'a OsStr) -> impl Iterator<Item = PathBuf> + 'a {
    std::env::split_paths(search_path).map(move |directory| directory.join(name)).filter(|path| is_executable(path))
}

/// The older call passes over an ordinary user's capabilities, and a seccomp profile may lack the newer.
fn may_execute(path: &Path) -> rustix::io::Result<()> {
    access(path, Access::EXEC_OK).or_else(|error| match error {
        Errno::ACCESS => accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS).or(Err(error)),
        _ => Err(error),
    })
}

pub fn is_executable(path: &Path) -> bool {
    may_execute(path).is_ok() && path.is_file()
}

/// What the kernel adds to the path of an open file once another file has taken its name.
const DELETED: &[u8] = b" (deleted)";

/// The path by which this program was started. It still serves after an upgrade has replaced the file.
pub fn own_path() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    let bytes = path.as_os_str().as_bytes();
    Ok(OsStr::from_bytes(bytes.strip_suffix(DELETED).unwrap_or(bytes)).into())
}

/// Whether `path` is a mount of a file that has been replaced since. It still runs, but cannot be mounted again.
pub fn is_replaced(path: &Path) -> io::Result<bool> {
    let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let name = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    Ok(name.as_os_str().as_bytes().ends_with(DELETED))
}

pub fn is_on_noexec_mount(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// What the kernel needs, besides a program's own file, to start it.
#[derive(Debug, PartialEq)]
pub enum Format {
    Elf { loader: Option<PathBuf> },
    Script { interpreter: PathBuf, argument: String },
    Unknown,
}

impl Format {
    pub fn of(program: &Path) -> io::Result<Self> {
        // Non-blocking, in case it is a FIFO.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(program, flags, Mode::empty())?);
        let mut head = [0; 256];
        let length = file.read_at(&mut head, 0)?;
        if let Some(rest) = head[..length].strip_prefix(b"#!") {
            let text = String::from_utf8_lossy(rest);
            let line = text.split('\n').next().unwrap_or_default().trim_matches([' ', '\t']);
            let (interpreter, argument) = line.split_once([' ', '\t']).unwrap_or((line, ""));
            return Ok(Self::Script { interpreter: interpreter.into(), argument: argument.trim_start().to_owned() });
        }
        let Ok(elf) = ElfStream::<AnyEndian, _>::open_stream(&file) else { return Ok(Self::Unknown) };
        let Some(segment) = elf.segments().iter().find(|segment| segment.p_type == elf::abi::PT_INTERP) else {
            return Ok(Self::Elf { loader: None });
        };
        let mut name = [0; libc::PATH_MAX as usize];
        file.read_at(&mut name, segment.p_offset)?;
        Ok(Self::Elf { loader: name.split(|&byte| byte == 0).next().map(|name| OsStr::from_bytes(name).into()) })
    }
}

/// Starts a child that has none of this process's blocked or ignored signals.
pub(crate) fn spawn(
    path: &CStr,
    streams: &PosixSpawnFileActions,
    args: &[CString],
    env: &[CString],
) -> nix::Result<Pid> {
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;
    posix_spawn(path, streams, &attributes, args, env)
}
