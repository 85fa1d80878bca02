use anyhow::{Context, Result};
use bulkhead_profiles::Dirs;
use bulkhead_supervisor::Client;

pub use crate::server_flags::ServerFlags as Args;

pub fn execute(server: Args) -> Result<u8> {
    let client = Client::find()?;
    let dirs = Dirs::find()?;
    bulkhead_supervisor::prepare(&dirs)?;
    let plan = server.plan(&dirs)?;
    bulkhead_supervisor::run(&plan, &dirs, client).with_context(|| plan.name.to_string())
}
