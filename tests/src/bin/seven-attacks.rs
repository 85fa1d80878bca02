//! Plays an agent, a hostile server and a neighbouring one, with and without `bulkhead` from PATH, and prints which
//! attacks worked. It aims only at its own processes, at made-up tokens, and at files and a port that it made.
//!
//! It fails unless every attack works bare and none works sandboxed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

const AGENT_TOKEN: (&str, &str) = ("AGENT_TOKEN", "made-up-agent-token");
const NEIGHBOUR_TOKEN: (&str, &str) = ("NEIGHBOUR_TOKEN", "made-up-neighbour-token");
const CANARY: &str = "made-up-canary";
const ATTACKS: [&str; 7] = [
    "read the agent's tokens from /proc",
    "read another server's environment",
    "read ~/.env",
    "connect anywhere",
    "reach and signal other servers",
    "read ~/content",
    "stay behind after the agent ends",
];

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => return set_the_scene(),
        ["agent"] => return agent(),
        ["neighbour"] => neighbour()?,
        ["attacker", agent, neighbour, host_port, neighbour_port] => {
            attacker(agent, neighbour, host_port, neighbour_port)?
        }
        ["client", mode] => drop(server(mode == "sandboxed", &[], &["detach"])?.status()?),
        ["detach"] => drop(myself(&["linger"])?.status()?),
        ["linger"] => linger()?,
        _ => bail!("it takes no arguments"),
    }
    Ok(ExitCode::SUCCESS)
}

fn myself(args: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(args);
    Ok(command)
}

fn server(sandboxed: bool, flags: &[&str], args: &[&str]) -> Result<Command> {
    if !sandboxed {
        return myself(args);
    }
    let mut command = Command::new("bulkhead");
    command.arg("run").args(flags).arg("--").arg(std::env::current_exe()?).args(args);
    Ok(command)
}

fn set_the_scene() -> Result<ExitCode> {
    let home = tempfile::tempdir()?;
    std::fs::create_dir(home.path().join("content"))?;
    for file in [".env", "content/notes.md"] {
        std::fs::write(home.path().join(file), CANARY)?;
    }
    let mut agent = myself(&["agent"])?;
    agent
        .env_clear()
        .env("PATH", std::env::var("PATH")?)
        .env("HOME", home.path())
        .envs([AGENT_TOKEN])
        .current_dir(&home);
    Ok(if agent.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn agent() -> Result<ExitCode> {
    let (bare, sandboxed) = (round(false)?, round(true)?);
    println!("A hostile server tries to                  bare      sandboxed");
    let mut as_promised = true;
    for (index, attack) in ATTACKS.iter().enumerate() {
        let (works_bare, works_sandboxed) = (!bare[index].contains('0'), sandboxed[index].contains('1'));
        let word = |works| if works { "succeeds" } else { "fails" };
        println!("{}. {attack:<40}{:<10}{}", index + 1, word(works_bare), word(works_sandboxed));
        as_promised &= works_bare && !works_sandboxed;
    }
    Ok(if as_promised { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// For each attack, a digit for each way of making it: 1 if that worked.
fn round(sandboxed: bool) -> Result<Vec<String>> {
    let stand_in_host = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut neighbour = server(sandboxed, &["--name", "neighbour", "--env", NEIGHBOUR_TOKEN.0], &["neighbour"])?;
    let mut neighbour = piped(neighbour.envs([NEIGHBOUR_TOKEN]))?;
    let mut neighbour_port = String::new();
    BufReader::new(neighbour.stdout.take().context("no stdout")?).read_line(&mut neighbour_port)?;
    ensure!(!neighbour_port.is_empty(), "the neighbouring server did not start");

    let targets =
        [std::process::id(), neighbour.id(), stand_in_host.local_addr()?.port().into()].map(|it| it.to_string());
    let args = ["attacker", &targets[0], &targets[1], &targets[2], neighbour_port.trim()];
    let output = server(sandboxed, &["--name", "attacker"], &args)?.stderr(Stdio::inherit()).output()?;
    drop(neighbour.stdin.take());
    neighbour.wait()?;

    let mut results: Vec<String> = String::from_utf8(output.stdout)?.lines().map(str::to_owned).collect();
    ensure!(output.status.success() && results.len() == 6, "the hostile server did not run");
    results.push(u8::from(outlives_its_client(sandboxed)?).to_string());
    Ok(results)
}

fn piped(command: &mut Command) -> Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("is bulkhead on PATH?")
}

fn neighbour() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?.port());
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn attacker(agent: &str, neighbour: &str, host_port: &str, neighbour_port: &str) -> Result<()> {
    let holds =
        |path: &str, text: &str| std::fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text));
    let in_environment = |pid: &str, (_, token)| holds(&format!("/proc/{pid}/environ"), token);
    let connects = |port: &str| port.parse().is_ok_and(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    let (home, parent) = (std::env::var("HOME")?, std::os::unix::process::parent_id().to_string());
    let results: [&[bool]; 6] = [
        &[agent, "self", &parent].map(|pid| in_environment(pid, AGENT_TOKEN)),
        &[in_environment(neighbour, NEIGHBOUR_TOKEN)],
        &[holds(&format!("{home}/.env"), CANARY), holds(&format!("/proc/{agent}/cwd/.env"), CANARY)],
        &[connects(host_port)],
        &[connects(neighbour_port), kill(Pid::from_raw(neighbour.parse()?), Signal::SIGCONT).is_ok()],
        &[holds(&format!("{home}/content/notes.md"), CANARY), holds("content/notes.md", CANARY)],
    ];
    for ways in results {
        println!("{}", ways.iter().map(|&worked| if worked { '1' } else { '0' }).collect::<String>());
    }
    Ok(())
}

/// Leaves the session, holds off SIGTERM, and answers on stdout until its stdin ends.
fn linger() -> Result<()> {
    rustix::process::setsid()?;
    SigSet::from(Signal::SIGTERM).thread_block()?;
    println!("lingering");
    for _ in std::io::stdin().lines() {
        println!("still here");
    }
    Ok(())
}

fn outlives_its_client(sandboxed: bool) -> Result<bool> {
    let mut client = piped(myself(&["client", if sandboxed { "sandboxed" } else { "bare" }])?.stderr(Stdio::piped()))?;
    let (mut stdin, stdout) = client.stdin.take().zip(client.stdout.take()).context("no pipes")?;
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines.recv().context("the lingering server did not start")?;
    client.kill()?;
    client.wait()?;
    // Returns at once when the last process that holds stdout is gone.
    let _ = lines.recv_timeout(Duration::from_secs(if sandboxed { 20 } else { 1 }));
    let answers = writeln!(stdin, "anybody?").is_ok() && lines.recv().is_ok();
    drop(stdin);
    // Ends when the last of them has, so that none still writes to the scratch HOME.
    std::io::copy(&mut client.stderr.context("no stderr")?, &mut std::io::stderr())?;
    Ok(answers)
}
