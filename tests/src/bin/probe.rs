//! The tests' payload, for what a shell cannot do. Everything that it does is bounded.

use std::hint::black_box;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bulkhead_shim::seccomp::Filter;
use serde_json::json;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["syscall", ref numbers @ ..] => {
            let numbers = numbers.iter().map(|number| number.parse()).collect::<Result<Vec<i64>, _>>()?;
            println!("{}", raw::errno_of(&numbers));
        }
        #[cfg(target_arch = "x86_64")]
        ["i386"] => anyhow::ensure!(raw::i386_getpid() > 0, "the 32-bit ABI is closed"),
        ["send", path, times, message] => {
            let socket =
                rustix::net::socket(rustix::net::AddressFamily::UNIX, rustix::net::SocketType::SEQPACKET, None)?;
            rustix::net::connect(&socket, &rustix::net::SocketAddrUnix::new(path)?)?;
            for _ in 0..times.parse()? {
                rustix::io::write(&socket, message.as_bytes())?;
            }
        }
        ["swap", a, b, seconds] => {
            let (start, flags) = (Instant::now(), rustix::fs::RenameFlags::EXCHANGE);
            println!("swapping");
            while start.elapsed().as_secs() < seconds.parse()? {
                rustix::fs::renameat_with(rustix::fs::CWD, a, rustix::fs::CWD, b, flags)?;
            }
        }
        ["storm", count, program, ref args @ ..] => storm(count.parse()?, Command::new(program).args(args))?,
        ["sink"] => sink()?,
        ["load", memory, seconds, port, sent] => load(memory.parse()?, seconds.parse()?, port.parse()?, sent.parse()?)?,
        ["hog", mebibytes] => drop(black_box(vec![1_u8; mebibytes.parse::<usize>()? << 20])),
        ["forks", most] => forks(most.parse()?)?,
        ["spin", seconds] => spin(Duration::from_secs(seconds.parse()?))?,
        ["without", call, program, ref args @ ..] => {
            let rule = json!({ "names": [call], "action": "SCMP_ACT_ERRNO" });
            rustix::thread::set_no_new_privs(true)?;
            Filter::compile(&serde_json::from_value(
                json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule] }),
            )?)?
            .load()?;
            bail!(Command::new(program).args(args).exec());
        }
        _ => bail!(
            "usage: probe syscall NUMBER [ARG]... | i386 | swap A B SECONDS | storm N COMMAND... | sink | load MIB SECONDS PORT MIB | hog MIB | forks N | spin SECONDS | without CALL COMMAND..."
        ),
    }
    Ok(())
}

/// Runs `command` again and again, and kills every third at a random moment. Prints how many that ended.
fn storm(count: u32, command: &mut Command) -> Result<()> {
    let (mut usual, mut killed) = (Duration::ZERO, 0);
    for number in 1..=count {
        let (start, mut child) = (Instant::now(), command.stdin(Stdio::null()).spawn()?);
        if number % 3 == 0 {
            std::thread::sleep(usual.mul_f64(fastrand::f64()));
            child.kill()?;
            killed += u32::from(!child.wait()?.success());
        } else {
            anyhow::ensure!(child.wait()?.success(), "launch {number} has failed");
            usual = start.elapsed();
        }
    }
    println!("{killed}");
    Ok(())
}

/// Prints its port, and answers each connection with half as many bytes as it was sent.
fn sink() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    for mut stream in listener.incoming().flatten() {
        let received = std::io::copy(&mut stream, &mut std::io::sink())?;
        std::io::copy(&mut std::io::repeat(0).take(received / 2), &mut stream)?;
    }
    Ok(())
}

/// Holds memory, sends to a sink, and burns until it has had `seconds` of CPU in all. Then it waits for stdin's end.
fn load(mebibytes: usize, seconds: u64, port: u16, sent: u64) -> Result<()> {
    let held = black_box(vec![1_u8; mebibytes << 20]);
    if sent > 0 {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        std::io::copy(&mut std::io::repeat(0).take(sent << 20), &mut stream)?;
        stream.shutdown(std::net::Shutdown::Write)?;
        std::io::copy(&mut stream, &mut std::io::sink())?;
    }
    while cpu_time()? < Duration::from_secs(seconds) {}
    println!("done");
    std::io::stdin().read_line(&mut String::new())?;
    drop(held);
    Ok(())
}

fn cpu_time() -> Result<Duration> {
    Ok(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into()?)
}

/// Prints how many children it could have at once, and keeps them until stdin ends.
fn forks(most: usize) -> Result<()> {
    let start = |_| Command::new("sleep").arg("600").stdin(Stdio::null()).stdout(Stdio::null()).spawn().ok();
    let children: Vec<_> = (0..most).map_while(start).collect();
    println!("{}", children.len());
    std::io::stdin().read_line(&mut String::new())?;
    for mut child in children {
        child.kill()?;
        child.wait()?;
    }
    Ok(())
}

/// Prints a line when it starts, and at the end the percentage of a CPU that it got.
fn spin(duration: Duration) -> Result<()> {
    println!("spinning");
    let (start, before) = (Instant::now(), cpu_time()?);
    while start.elapsed() < duration {}
    println!("{}", (cpu_time()? - before).as_millis() * 100 / start.elapsed().as_millis());
    Ok(())
}

#[expect(unsafe_code, reason = "a probe of the seccomp filter has to make raw calls")]
mod raw {
    /// 0 if the call succeeded.
    pub fn errno_of(numbers: &[i64]) -> i32 {
        let at = |index: usize| numbers.get(index).copied().unwrap_or(0);
        // SAFETY: the tests pass no valid pointer, and the process only prints and exits afterwards.
        let result = unsafe { libc::syscall(at(0), at(1), at(2), at(3), at(4), at(5), at(6)) };
        if result < 0 { nix::errno::Errno::last_raw() } else { 0 }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn i386_getpid() -> i32 {
        let mut result = 20;
        // SAFETY: getpid touches no memory, and the registers that this entry may clobber are declared.
        unsafe {
            std::arch::asm!("int 0x80", inout("eax") result, out("r8") _, out("r9") _, out("r10") _, out("r11") _)
        };
        result
    }
}
