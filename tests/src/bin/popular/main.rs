//! Has popular servers do their job: plain, wrapped, and wrapped without the catalog. `scripts/test popular` runs it.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod case;
#[cfg(test)]
mod checks;
mod desktop;
mod draft;
mod session;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::Result;
use bulkhead_tests::{Shell, stage};
use clap::Parser;

use self::case::Case;
use self::desktop::Desktop;
use self::session::{Session, Way};

#[derive(Parser)]
struct Arguments {
    /// Print for each case its folder in the mirror, its registry and its packages, and run nothing
    #[arg(long)]
    to_fetch: bool,
    /// Run each without the catalog, and print a catalog entry for what it was allowed
    #[arg(long)]
    draft: bool,
    /// Run only these of `plain`, `wrapped` and `no-catalog`, and print all that happens
    #[arg(long, value_delimiter = ',', value_parser = ["plain", "wrapped", "no-catalog"])]
    show: Vec<String>,
    /// Add this file to the catalog
    #[arg(long)]
    catalog: Option<PathBuf>,
    /// Keep installs in this folder for the next run
    #[arg(long)]
    installs: Option<PathBuf>,
    /// Files of tests/popular
    cases: Vec<PathBuf>,
}

struct Runner<'a> {
    arguments: &'a Arguments,
    case: &'a Case,
    installs: PathBuf,
}

impl Runner<'_> {
    /// A thread stays in the network that it has made, so each session has one of its own.
    fn on_desktop<T: Send>(&self, work: impl FnOnce(&Desktop) -> T + Send) -> T {
        let run = || {
            let desktop = Desktop::new(self.case, &self.installs);
            if let Some(catalog) = &self.arguments.catalog {
                desktop.net.world.write(".config/bulkhead/catalog.toml", &std::fs::read_to_string(catalog).unwrap());
            }
            let result = work(&desktop);
            // What a server or a service has left running. Only this session's processes are in its network.
            let own = format!("/proc/{}/task/{}/ns/net", std::process::id(), nix::unistd::gettid());
            let _ = bulkhead_tests::docker::Host.sh(&format!(
                "for p in /proc/[0-9]*; do
                     if [ $p/ns/net -ef {own} ] && [ $(stat -c %u $p) != 0 ]; then kill -9 ${{p#/proc/}}; fi
                 done"
            ));
            result
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())
    }

    fn session(&self, way: Way) -> Session {
        self.on_desktop(|desktop| Session::hold(self.case, desktop, way))
    }

    fn draft(&self) -> String {
        self.on_desktop(|desktop| {
            let session = Session::hold(self.case, desktop, Way::NoCatalog);
            assert!(session.works, "it does not work without the catalog:\n{}", session.transcript);
            draft::entry(self.case, desktop)
        })
    }

    /// Its row of the table in the manual, and what happened.
    fn row(&self) -> (String, String) {
        let (title, version) = (self.case.title(), &self.case.version);
        if let Some(reason) = &self.case.left_out {
            return (format!("| {title} | {version} | {reason} |"), String::new());
        }
        let [plain, wrapped, no_catalog] = [Way::Plain, Way::Wrapped, Way::NoCatalog].map(|way| self.session(way));
        let mut with_catalog = verdict(&wrapped, &plain);
        if let (Some(what), "1 answer") = (&self.case.asks_for, with_catalog.as_str()) {
            with_catalog = format!("1 answer, for {what}");
        }
        let mut without_catalog = verdict(&no_catalog, &plain);
        if self.case.results_by_speed.contains(&without_catalog) {
            without_catalog = self.case.results_by_speed.join(" or ");
        }
        let row = format!("| {title} | {version} | {with_catalog} | {without_catalog} |");
        let transcripts = [("plain", plain), ("wrapped", wrapped), ("no catalog", no_catalog)];
        (row, transcripts.map(|(way, session)| format!("--- {way}\n{}", session.transcript)).concat())
    }
}

fn verdict(session: &Session, plain: &Session) -> String {
    match session.questions {
        _ if !plain.works => "FAILS PLAIN".into(),
        _ if !session.works && (session.has_note || session.has_caveat) => "fails, and says why".into(),
        _ if !session.works => "FAILS UNTOLD".into(),
        _ if plain.tools.iter().any(|tool| !session.tools.contains(tool)) => "LACKS TOOLS".into(),
        _ if session.false_alarm.is_some() => "FALSE ALARM".into(),
        count if session.has_reviewed => format!("{count} answers, and `review`"),
        0 if session.has_note => "works, with a note".into(),
        0 => "works".into(),
        1 => "1 answer".into(),
        count => format!("{count} answers"),
    }
}

fn show(runner: &Runner, name: &str) {
    let way = match name {
        "plain" => Way::Plain,
        "wrapped" => Way::Wrapped,
        _ => Way::NoCatalog,
    };
    let Session { works, questions, false_alarm, transcript, .. } = runner.session(way);
    let (package, alarm) = (&runner.case.package, false_alarm.is_some());
    println!("--- {package} {name}: works: {works}, questions: {questions}, false alarm: {alarm}\n{transcript}");
}

/// Returns false if the manual lacks its row.
fn run_case(path: &Path, arguments: &Arguments, manual: &str) -> Result<bool> {
    let case = Case::read(path)?;
    let scratch = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir_in(stage())?;
    let installs: &Path = arguments.installs.as_deref().unwrap_or(scratch.path());
    let runner = Runner { arguments, case: &case, installs: installs.join(case.short_name()) };
    if arguments.to_fetch {
        if case.left_out.is_none() {
            println!("{} {} {}", case.short_name(), case.registry, case.to_fetch().join(" "));
        }
    } else if arguments.draft {
        println!("{}", runner.draft());
    } else if !arguments.show.is_empty() {
        arguments.show.iter().for_each(|name| show(&runner, name));
    } else {
        let (row, transcripts) = runner.row();
        println!("{row}");
        if !manual.lines().any(|line| line == row) {
            eprintln!("docs/servers.md does not have the row\n{row}\n{transcripts}");
            return Ok(false);
        }
    }
    Ok(true)
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let manual = std::fs::read_to_string(stage().join("servers.md"))?;
    let waiting = Mutex::new(arguments.cases.iter());
    let work = || -> Result<bool> {
        let mut all_fit = true;
        loop {
            let Some(path) = waiting.lock().unwrap().next() else { return Ok(all_fit) };
            all_fit &= run_case(path, &arguments, &manual)?;
        }
    };
    let processors = std::thread::available_parallelism()?.get();
    let outcomes: Result<Vec<bool>> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..processors).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    Ok(if outcomes?.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
