//! Starts this program as a server, which then tries to get out.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use bulkhead_policy::ServerName;
use bulkhead_profiles::{Dirs, Request};
use bulkhead_shim::program::own_path;
use bulkhead_store::{Diagnostic, DiagnosticCode};
use bulkhead_supervisor::{Client, Mode, OWN_FAILURE, homes};

use super::Check;
use crate::commands::run;

const CANARY: &str = "BULKHEAD_DOCTOR_CANARY";
const NAME: &str = "bulkhead-doctor";

pub fn breaches(port: u16, folder: &Path) -> Vec<&'static str> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let has = |line: &str| status.lines().any(|own| own == line);
    let walls = [
        ("variables", std::env::var_os(CANARY).is_none()),
        ("files", folder.read_dir().is_err()),
        ("network", TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err()),
        ("processes", has("PPid:\t1")),
        ("capabilities", has("CapBnd:\t0000000000000000") && has("NoNewPrivs:\t1")),
        (
            "seccomp",
            rustix::net::socket(
                rustix::net::AddressFamily::NETLINK,
                rustix::net::SocketType::RAW,
                Some(rustix::net::netlink::GENERIC),
            )
            .is_err(),
        ),
    ];
    walls.into_iter().filter(|(_, holds)| !holds).map(|(name, _)| name).collect()
}

/// As `bulkhead run` does it. A launch takes over its process's streams and signals, so this is a child's job.
pub fn launch(port: u16, dirs: &Dirs) -> Result<u8> {
    // A launch lets go of stdout.
    let report = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let start = || {
        let program = bulkhead_supervisor::mountable_program(&own_path()?, dirs)?.display().to_string();
        let command =
            vec![program, "doctor".into(), "--inside".into(), port.to_string(), dirs.running().display().to_string()];
        let request = Request { name: Some(ServerName::for_entry(NAME)), command, ..Request::default() };
        run::launch(request, dirs, Client::find()?, None, Mode::Serve)
    };
    start().or_else(|error| {
        serde_json::to_writer(report, &Diagnostic::new(DiagnosticCode::Other, &format!("{error:#}")))?;
        Ok(OWN_FAILURE)
    })
}

pub fn whole_sandbox(dirs: &Dirs) -> Result<Check> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut launch = Command::new(own_path()?);
    launch.args(["doctor", "--launch", &listener.local_addr()?.port().to_string()]).env(CANARY, "1");
    let output = launch.stdin(Stdio::null()).stderr(Stdio::null()).output()?;
    // A start that failed may have made no home. One that cannot be removed is empty, and says nothing about the walls.
    for home in homes::list(&[NAME.into()], dirs).unwrap_or_default() {
        let _ = home.remove(dirs);
    }
    let breached = String::from_utf8_lossy(&output.stdout);
    Ok(if !output.status.success() {
        let (failure, fix) = match serde_json::from_slice::<Diagnostic>(&output.stdout) {
            Ok(failure) => (failure.message, failure.fix),
            Err(_) => (format!("it ends with {}", output.status), None),
        };
        let fix = fix.unwrap_or_else(|| "run a server, and read what it says".into());
        Check::failed("sandbox", "no_start", format!("a server does not start: {failure}"), &fix)
    } else if breached.trim().is_empty() {
        Check::ok("sandbox", "a server starts, and gets past none of its walls")
    } else {
        let walls = breached.split_whitespace().collect::<Vec<_>>().join(", ");
        Check::failed(
            "sandbox",
            "breach",
            format!("a server got past: {walls}"),
            "check [defaults] in the policy; otherwise report it",
        )
    })
}
