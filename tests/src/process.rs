//! Running shell scripts, and checking what came of them.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{eventually, patience};

/// `text` as one word of a shell script.
pub fn quote(text: impl AsRef<str>) -> String {
    format!("'{}'", text.as_ref().replace('\'', r"'\''"))
}

/// Somewhere that a script can run, with `bulkhead` and the probes on PATH.
pub trait Shell {
    fn command(&self, script: &str) -> Command;

    /// The folder with the SDK's client and the real server.
    fn mcp(&self) -> String;

    fn start(&self, script: &str) -> Running {
        Running::start(self.command(script))
    }

    fn sh(&self, script: &str) -> Outcome {
        self.start(script).finish()
    }
}

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    /// As a shell would give it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success, and returns stdout without its last line break.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.trim_end()
    }

    /// Asserts the status, and that stderr has each of `phrases`.
    #[track_caller]
    pub fn says(&self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, status, "{self:#?}");
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in {self:#?}");
        }
    }

    /// As [`Self::says`], and that no server printed anything.
    #[track_caller]
    pub fn refused(&self, status: i32, phrases: &[&str]) {
        self.says(status, phrases);
        assert_eq!(self.stdout, "", "{self:#?}");
    }
}

/// Killed if it is dropped.
pub struct Running {
    child: Child,
    lines: Receiver<String>,
    stderr: Option<JoinHandle<String>>,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, mut stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        std::thread::spawn(move || {
            BufReader::new(stdout).split(b'\n').try_for_each(|line| sender.send(text(line.unwrap())))
        });
        let stderr = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            stderr.read_to_end(&mut bytes).unwrap();
            text(bytes)
        });
        Self { child, lines, stderr: Some(stderr) }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// For a process that is a shell: runs `script` in it, and returns its stdout and stderr.
    #[track_caller]
    pub fn ask(&mut self, script: &str) -> String {
        const END: &str = "-- the end of the answer";
        self.send(&format!("({script}) 2>&1; printf '\\n%s\\n' '{END}'"));
        let lines: Vec<String> = std::iter::repeat_with(|| self.line()).take_while(|line| line != END).collect();
        lines.join("\n").trim_end().to_owned()
    }

    /// `None` once every process that holds stdout has closed it, or is gone.
    #[track_caller]
    pub fn next_line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(patience()) {
            Err(RecvTimeoutError::Timeout) => panic!("stdout is still open, and silent"),
            other => other.ok(),
        }
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.next_line() {
            Some(line) => line,
            None => panic!("stdout ended early: {:#?}", self.await_end()),
        }
    }

    /// Closes stdin, and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        self.await_end()
    }

    #[track_caller]
    pub fn await_exit(&mut self) {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
    }

    /// Waits for the process, and for all that share its stdout, with stdin left open.
    #[track_caller]
    pub fn await_end(&mut self) -> Outcome {
        let mut stdout = String::new();
        while let Some(line) = self.next_line() {
            stdout += &(line + "\n");
        }
        let stderr = self.stderr.take().unwrap();
        eventually("the process ends", || stderr.is_finished() && self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        Outcome {
            status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout,
            stderr: stderr.join().unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn memory_holds(pid: &str, text: &str) -> bool {
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().filter(|line| line.contains(" rw")).any(
        |line| {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
            let mut bytes = vec![0; usize::try_from(end - start).unwrap()];
            memory.read_exact_at(&mut bytes, start).unwrap();
            bytes.windows(text.len()).any(|window| window == text.as_bytes())
        },
    )
}

/// The oldest first.
pub fn children(pid: u32) -> Vec<u32> {
    let listed =
        Command::new("ps").args(["-o", "pid=", "--sort", "start_time,pid", "--ppid", &pid.to_string()]).output();
    String::from_utf8(listed.unwrap().stdout).unwrap().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}
