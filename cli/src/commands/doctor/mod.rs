mod exposure;
mod inside;
mod machine;

use anyhow::Result;
use bulkhead_profiles::Dirs;
use serde::Serialize;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Be the server, and try to reach this port of the caller's and this folder
    #[arg(long, hide = true, num_args = 2)]
    inside: Option<Vec<String>>,
    /// Start that server, with this port, and print a failure as JSON
    #[arg(long, hide = true)]
    launch: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Something is exposed, though every wall can be built.
    Warning,
    Failed,
    /// It depends on a check that has failed.
    Skipped,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    /// A word for programs.
    cause: Option<&'static str>,
    message: String,
    fix: Option<String>,
}

impl Check {
    fn ok(name: &'static str, message: &str) -> Self {
        Self { name, status: Status::Ok, cause: None, message: message.into(), fix: None }
    }

    fn skipped(name: &'static str) -> Self {
        Self { status: Status::Skipped, ..Self::ok(name, "not tried") }
    }

    fn failed(name: &'static str, cause: &'static str, message: String, fix: &str) -> Self {
        Self { name, status: Status::Failed, cause: Some(cause), message, fix: Some(fix.into()) }
    }

    fn warning(name: &'static str, cause: &'static str, message: String, fix: &str) -> Self {
        Self { status: Status::Warning, ..Self::failed(name, cause, message, fix) }
    }

    fn lines(&self) -> String {
        let status = ["ok", "warning", "FAILED", "skipped"][self.status as usize];
        let further = self.message.lines().skip(1).chain(self.fix.iter().flat_map(|fix| fix.lines()));
        let further: String =
            further.map(|line| format!("{:21}{}\n", "", line.strip_prefix("  ").unwrap_or(line))).collect();
        format!("{status:<9}{:<12}{}\n{further}", self.name, self.message.lines().next().unwrap_or_default())
    }
}

/// The status is 1 if a check has failed.
pub fn execute(args: &Args) -> Result<u8> {
    if let Some([port, folder]) = args.inside.as_deref() {
        return output::print(&inside::breaches(port.parse()?, folder.as_ref()).join("\n")).map(|()| 0);
    }
    let dirs = Dirs::find()?;
    if let Some(port) = args.launch {
        return inside::launch(port, &dirs);
    }
    let mut checks = machine::stages()?;
    checks.push(if checks.iter().all(|it| it.status == Status::Ok) {
        inside::whole_sandbox(&dirs)?
    } else {
        Check::skipped("sandbox")
    });
    checks.extend([machine::cgroup(), machine::landlock(), exposure::first_process(), exposure::entries(&dirs)?]);
    checks.extend(exposure::tables(&dirs)?);

    let has_failure = checks.iter().any(|check| check.status == Status::Failed);
    output::print(&match args.json {
        true => format!("{:#}", serde_json::json!({ "version": 1, "ok": !has_failure, "checks": checks })),
        false => checks.iter().map(Check::lines).collect(),
    })?;
    Ok(has_failure.into())
}
