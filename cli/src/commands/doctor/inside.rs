//! Starts this program as a server, which then tries to get out.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_shim::program::own_path;

use super::Check;

const CANARY: &str = "BULKHEAD_DOCTOR_CANARY";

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

pub fn whole_sandbox(dirs: &Dirs) -> Result<Check> {
    let (own, listener) = (own_path()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let mut launch = Command::new(&own);
    launch.args(["run", "--name", "bulkhead-doctor", "--"]);
    launch.arg(bulkhead_supervisor::mountable_program(&own, dirs)?).args(["doctor", "--inside"]);
    let output = launch
        .arg(listener.local_addr()?.port().to_string())
        .arg(dirs.running())
        .env(CANARY, "1")
        .stdin(Stdio::null())
        .output()?;
    let (breached, said) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    Ok(if !output.status.success() {
        let last = said.rsplit("bulkhead: ").next().unwrap_or_default().trim_end();
        let (failure, fix) = last.split_once("\n  ").unwrap_or((last, "run a server, and read what it says"));
        Check::failed("sandbox", "no_start", format!("a server does not start: {failure}"), fix)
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
