use std::mem::ManuallyDrop;

use anyhow::{Context, Result, ensure};
use bulkhead_profiles::{Dirs, InstallRequest, Plan, Request};
use bulkhead_settings::remote::is_remote;
use bulkhead_store::Versions;
use bulkhead_supervisor::audit::{self, Step};
use bulkhead_supervisor::link::{Link, RELAYED_FLAG, Report};
use bulkhead_supervisor::{Caller, Client, Mode, Replanner, bindings, install, stderr};

use crate::approvals::last_start;
use crate::detached_install;
use crate::relay::outline::{Outcome, Outline};
use crate::relay::{self, manifests};
use crate::server_flags::ServerFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Be the supervisor for a relay, whose helper is on stdin
    #[arg(long = RELAYED_FLAG, hide = true)]
    is_relayed: bool,
    /// Only install the package, for a supervisor that has the same arguments
    #[arg(long = detached_install::FLAG, hide = true)]
    only_installs: bool,
    #[command(flatten)]
    server: ServerFlags,
}

pub fn serve(Args { is_relayed, only_installs, server }: Args) -> Result<u8> {
    if only_installs {
        // It ends neither with the client nor with the signals that go to the client's process group.
        rustix::process::setsid()?;
        return ready_plan(server.request()?, &Dirs::find()?).map(|_| 0);
    }
    let link = if is_relayed { Some(Link::from_stdin()?) } else { None };
    let (client, dirs, mut request) = (Client::find()?, Dirs::find()?, server.request()?);
    if request.preview.is_some() {
        return preview(request, &dirs, client);
    }
    let replanner = Some(replanner(&dirs));
    if let Some(link) = &link {
        // It was started as /proc/self/exe.
        rustix::thread::set_name(c"bulkhead")?;
        request.for_session = link.greeting.for_session.clone();
    }
    if request.serves_mcp && link.is_none() {
        match Outline::find(&request, &dirs, || first_plan(&request, &dirs))? {
            Outcome::Relayed(outline) => {
                let name = outline.grantee.name.to_string();
                return relay::run(request, *outline, &dirs, client).context(name);
            }
            Outcome::Failed(status) => return Ok(status),
            Outcome::NoRelay => {}
        }
    }
    let mut plan = first_plan(&request, &dirs)?;
    if link.is_none() {
        check_needs_no_relay(&plan)?;
    }
    if link.is_some() && plan.install_request().is_some() {
        let status = detached_install::run()?;
        if status != 0 {
            return Ok(status);
        }
        plan = bulkhead_profiles::plan(&request, &dirs)?;
    }
    // The process ends after this, and freeing the plan would only make its caller wait.
    let plan = ManuallyDrop::new(installed(plan, &request, &dirs)?);
    if let Some(link) = &link {
        link.report(&Report::Planned { manifest: serde_json::to_value(manifests::of(&plan, &request, &dirs)?)? });
    }
    // It may hold a registry's login, and init is a copy of this process.
    drop(request);
    let run_id = link.as_ref().map(|link| link.greeting.run_id.clone());
    bulkhead_supervisor::run_confined(
        &plan,
        &dirs,
        Caller { client, link, replanner, afterwards: None },
        run_id,
        Mode::Serve,
    )
    .with_context(|| plan.name.to_string())
}

pub fn check_needs_no_relay(plan: &Plan) -> Result<()> {
    ensure!(
        !plan.relay.tools.need_relay(),
        "{}: it has rules for its tools, and only the relay can apply those\n  \
         start it with `bulkhead run --mcp`, and without `relay = false`; `bulkhead wrap` adds that flag",
        plan.name
    );
    Ok(())
}

/// For `update`, which talks to the server itself. It installs nothing, and binds no table.
fn preview(request: Request, dirs: &Dirs, client: Client) -> Result<u8> {
    let mut plan = bulkhead_profiles::plan(&request, dirs)?;
    drop(request);
    let is_installed = plan.package.as_ref().is_some_and(|package| package.installed.is_some());
    ensure!(is_installed, "its entry does not run this package from the store");
    bindings::check(&plan, dirs)?;
    plan.has_policy_entry = false;
    let remove_home = |_| {
        let id = plan.sandbox().and_then(|sandbox| sandbox.home.file_name());
        for folder in id.into_iter().flat_map(|id| dirs.folders_of_home(id)) {
            bulkhead_store::remove_tree(&folder)?;
        }
        Ok(())
    };
    let caller = Caller { afterwards: Some(&remove_home), ..client.into() };
    // A launch that fails before it is confined has not come to that.
    bulkhead_supervisor::run_confined(&plan, dirs, caller, None, Mode::Serve).inspect_err(|_| drop(remove_home(false)))
}

/// It reads the command line again, so that nothing of that has to be kept.
fn replanner(dirs: &Dirs) -> Replanner {
    let own_dirs = dirs.clone();
    Replanner::new(
        dirs,
        Box::new(move |for_session| {
            let mut arguments: Vec<_> = std::env::args_os().skip(1).skip_while(|word| word != "run").skip(1).collect();
            let command =
                arguments.split_off(arguments.iter().position(|word| word == "--").unwrap_or(arguments.len()));
            arguments.retain(|word| ![&format!("--{RELAYED_FLAG}"), "-v", "--verbose"].iter().any(|flag| word == flag));
            let request = ServerFlags::parse(arguments.into_iter().chain(command))?.request()?;
            bulkhead_profiles::plan(&Request { for_session: for_session.into(), ..request }, &own_dirs)
        }),
    )
}

/// For `try`, `learn` and `shell`.
pub fn execute(server: ServerFlags, run_id: Option<String>, mode: Mode) -> Result<u8> {
    let client = Client::find()?;
    launch(server.request()?, &Dirs::find()?, client, run_id, mode)
}

pub fn launch(request: Request, dirs: &Dirs, client: Client, run_id: Option<String>, mode: Mode) -> Result<u8> {
    let plan = ManuallyDrop::new(ready_plan(request, dirs)?);
    bulkhead_supervisor::run_confined(&plan, dirs, client.into(), run_id, mode).with_context(|| plan.name.to_string())
}

/// Installs the server's package if need be. The request may hold a registry's login, so it ends here.
pub fn ready_plan(request: Request, dirs: &Dirs) -> Result<Plan> {
    installed(first_plan(&request, dirs)?, &request, dirs)
}

fn first_plan(request: &Request, dirs: &Dirs) -> Result<Plan> {
    bulkhead_supervisor::prepare(dirs)?;
    if request.command.first().is_some_and(|word| is_remote(word)) {
        bulkhead_supervisor::mountable_program(&bulkhead_profiles::bridge()?, dirs)?;
    }
    let outcome = bulkhead_profiles::plan(request, dirs);
    match &outcome {
        Ok(plan) => last_start::remember(&plan.grantee, dirs),
        Err(_) => last_start::remember_unplanned(request, dirs),
    }
    outcome
}

fn installed(plan: Plan, request: &Request, dirs: &Dirs) -> Result<Plan> {
    let Some(install_request) = plan.install_request() else { return Ok(plan) };
    bindings::check(&plan, dirs).with_context(|| plan.name.to_string())?;
    say_warnings(install_request);
    install::install(install_request, Versions::Pinned, dirs)
        .inspect_err(|_| audit::record_failed_start(dirs, &plan.name, Step::Install))?;
    bulkhead_profiles::plan(request, dirs)
}

pub fn say_warnings(install_request: &InstallRequest) {
    for warning in &install_request.warnings {
        stderr::say(&format!("{}: {warning}", install_request.terms.server));
    }
}
