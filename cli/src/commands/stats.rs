use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_stats::Server;
use bulkhead_supervisor::running;

use crate::relay::control;

pub fn execute(args: &bulkhead_stats::Args) -> Result<()> {
    let dirs = Dirs::find()?;
    bulkhead_stats::show(args, || {
        let mut servers = running::metrics(&dirs)?;
        for relay in control::relays(&dirs).0 {
            let (name, run, tools) = (relay.status.grantee.name.to_string(), relay.id(), Some(relay.status.calls));
            if relay.status.run_id.is_none() {
                let usage = Default::default();
                servers.push(Server {
                    name,
                    run,
                    container: None,
                    asleep: true,
                    uptime_seconds: None,
                    usage,
                    hosts: None,
                    tools,
                });
            } else if let Some(server) = servers.iter_mut().find(|server| server.run == run) {
                server.tools = tools;
            }
        }
        Ok(servers)
    })
}
