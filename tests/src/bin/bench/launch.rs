//! What a launch costs in time, and an idle server in memory.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::{command, interleaved, output};

const ROUNDS: usize = 101;
/// Lets the kernel finish tearing one sandbox down before the next is timed.
const PAUSE: Duration = Duration::from_millis(30);

/// crun refuses a machine that mounts both. The mounts are the test bed's own.
pub fn leave_one_cgroup_version() {
    let _ = rustix::mount::unmount("/sys/fs/cgroup/unified", rustix::mount::UnmountFlags::DETACH);
}

/// From start to exit, in milliseconds.
pub fn time(home: &Path, line: &str) -> Result<f64> {
    std::thread::sleep(PAUSE);
    let (command, start) = (command(home, line), Instant::now());
    output(command)?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

/// From start to its first line, in milliseconds.
pub fn time_to_first_line(home: &Path, line: &str) -> Result<f64> {
    std::thread::sleep(PAUSE);
    let (mut command, start) = (command(home, line), Instant::now());
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    BufReader::new(child.stdout.as_mut().context("no stdout")?).read_line(&mut String::new())?;
    let milliseconds = start.elapsed().as_secs_f64() * 1000.0;
    ensure!(child.wait()?.success(), "{line} has failed");
    Ok(milliseconds)
}

pub fn report(home: &Path) -> Result<()> {
    leave_one_cgroup_version();
    output(command(home, "bulkhead bundle bundle -- /usr/bin/true"))?;
    let floor = crate::floor::prepare(home, &home.join("bundle"))?;
    let contenders = [
        ("bare", "/usr/bin/true"),
        // An explicit limit, so that the launch fails if it cannot have its cgroup.
        ("bulkhead run", "bulkhead run --memory 1G --allow example.com -- /usr/bin/true"),
        ("the floor: its kernel calls alone", &floor),
        (
            "bubblewrap, no seccomp or cgroup",
            "bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/lib /lib \
             --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp /usr/bin/true",
        ),
        ("crun, same bundle, no cgroup", "crun --cgroup-manager=disabled run --bundle bundle bench"),
        ("crun, same bundle", "crun run --bundle bundle bench"),
        ("runc, same bundle", "runc run --bundle bundle bench"),
    ];
    let medians = interleaved(&contenders, ROUNDS, |(_, line)| time(home, line))?;
    println!("Launch of `true`, start to exit: medians of {ROUNDS} interleaved rounds");
    for ((name, _), median) in contenders.iter().zip(&medians) {
        println!("  {name:<36}{median:>7.2} ms   bulkhead takes {:.2} times as long", medians[1] / median);
    }

    println!("Added memory (PSS of Bulkhead's own processes) for each idle server");
    std::fs::create_dir(home.join("granted"))?;
    std::fs::write(home.join("granted/.env"), "made-up")?;
    for count in [1, 5, 20] {
        let ([plain, after_use], [masked, _]) =
            (idle_memory(home, "", count)?, idle_memory(home, "--write granted", count)?);
        println!(
            "  with {count:>2} running{plain:>8.2} MiB, after another lookup {after_use:.2}, with a mask {masked:.2}"
        );
    }
    Ok(())
}

/// It ends when it is waited for.
pub fn idle_server(home: &Path, flags: &str) -> Result<Child> {
    let mut launch = command(home, &format!("bulkhead run {flags} -- sh -c"));
    // The lookup and the line wake the gate and the relay, as a real server would.
    launch.arg("getent hosts a.example.test; echo started >&2; while read -r name; do getent hosts $name > /dev/null; echo; done; true");
    let mut server = launch.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    writeln!(server.stdin.as_ref().context("no stdin")?, "localhost")?;
    BufReader::new(server.stdout.as_mut().context("no stdout")?).read_line(&mut String::new())?;
    Ok(server)
}

/// A second after the start, and a second after a further use of the gate.
fn idle_memory(home: &Path, flags: &str, count: u32) -> Result<[f64; 2]> {
    let servers = (0..count).map(|_| idle_server(home, flags)).collect::<Result<Vec<_>>>()?;
    let measure = || -> Result<f64> {
        std::thread::sleep(Duration::from_secs(1));
        let mut kibibytes = 0.0;
        for supervisor in servers.iter().map(|server| server.id().to_string()) {
            kibibytes += pss(&supervisor)?;
            for child in output(command(home, &format!("pgrep -P {supervisor}")))?.lines() {
                kibibytes += pss(child)?;
            }
        }
        Ok(kibibytes / 1024.0 / f64::from(count))
    };
    let at_first = measure()?;
    for server in &servers {
        writeln!(server.stdin.as_ref().context("no stdin")?, "b.example.test")?;
    }
    let after_use = measure()?;
    for mut server in servers {
        server.wait()?;
    }
    Ok([at_first, after_use])
}

/// In KiB.
pub fn pss(pid: &str) -> Result<f64> {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let pss = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).context("no Pss")?;
    Ok(pss.trim_end_matches("kB").trim().parse()?)
}
