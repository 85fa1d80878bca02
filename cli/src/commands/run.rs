use std::mem::ManuallyDrop;

use anyhow::{Context, Result};
use bulkhead_profiles::{Dirs, Plan, Request};
use bulkhead_store::Versions;
use bulkhead_supervisor::{Client, Mode, bindings, install};

pub use crate::server_flags::ServerFlags as Args;

pub fn execute(server: Args, run_id: Option<String>, mode: Mode) -> Result<u8> {
    let client = Client::find()?;
    launch(server.request()?, &Dirs::find()?, client, run_id, mode)
}

pub fn launch(request: Request, dirs: &Dirs, client: Client, run_id: Option<String>, mode: Mode) -> Result<u8> {
    // The process ends after this, and freeing the plan would only make its caller wait.
    let plan = ManuallyDrop::new(ready_plan(request, dirs)?);
    bulkhead_supervisor::run(&plan, dirs, client, run_id, mode).with_context(|| plan.name.to_string())
}

/// Installs the server's package if need be. The request may hold a registry's login, so it ends here.
pub fn ready_plan(request: Request, dirs: &Dirs) -> Result<Plan> {
    bulkhead_supervisor::prepare(dirs)?;
    let plan = bulkhead_profiles::plan(&request, dirs)?;
    let Some(install_request) = plan.install_request() else { return Ok(plan) };
    bindings::check(&plan, dirs).with_context(|| plan.name.to_string())?;
    super::install::say_warnings(install_request);
    install::install(install_request, Versions::Pinned, dirs)?;
    bulkhead_profiles::plan(&request, dirs)
}
