use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_stats::Server;
use bulkhead_supervisor::running;

use crate::relay::control;

pub fn execute(args: &bulkhead_stats::Args) -> Result<()> {
    let dirs = Dirs::find()?;
    bulkhead_stats::show(args, || {
        let mut servers = running::metrics(&dirs)?;
        for relay in control::relays(&dirs).0.iter().filter(|relay| relay.status.run_id.is_none()) {
            let (name, run, usage) = (relay.status.grantee.name.to_string(), relay.id(), Default::default());
            servers.push(Server { name, run, container: None, asleep: true, uptime_seconds: None, usage, hosts: None });
        }
        Ok(servers)
    })
}
