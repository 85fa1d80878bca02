use anyhow::{Result, bail};
use bulkhead_profiles::Dirs;
use bulkhead_profiles::advice::word;
use bulkhead_stats::bytes;
use bulkhead_supervisor::homes::{self, Home};
use serde_json::json;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Servers, or homes [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Delete this home, with its server's shared files and volumes
    #[arg(long, value_name = "NAME", conflicts_with_all = ["names", "json"])]
    remove: Option<String>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    if let Some(name) = &args.remove {
        return remove(name, &dirs);
    }
    let homes = homes::list(&args.names, &dirs)?;
    let mut rows = vec![["SERVER", "SIZE", "LAST WRITTEN", "HOME"].map(str::to_owned)];
    let mut objects = Vec::new();
    for home in &homes {
        let (usage, Home { id, server, path, .. }) = (home.usage(&dirs), home);
        // A server chooses its files' times, and not every time can be printed.
        let time = usage.last_written.map(|time| time.clamp(std::time::UNIX_EPOCH, std::time::SystemTime::now()));
        let time = time.map(|time| humantime::format_rfc3339_seconds(time).to_string());
        let day = time.as_ref().map_or("-".into(), |time| time.chars().take(10).collect());
        rows.push([server.clone(), bytes(usage.bytes), day, id.clone()]);
        let path = path.to_string_lossy();
        objects.push(json!({ "id": id, "server": server, "path": path, "bytes": usage.bytes, "last_written": time }));
    }
    if args.json {
        output::print(&json!({ "version": 1, "homes": objects }).to_string())
    } else if homes.is_empty() {
        output::print("No server has a home yet.")
    } else {
        output::print(&format!("{}\nThey are in {}", output::table(&rows), dirs.homes().display()))
    }
}

fn remove(name: &str, dirs: &Dirs) -> Result<()> {
    let homes = homes::list(&[name.to_owned()], dirs)?;
    let [home] = &homes[..] else {
        let command = |home: &Home| format!("\n  bulkhead homes --remove {}", word(home.id.as_ref()));
        bail!(
            "{name} has {} homes, so run one of these:{}",
            homes.len(),
            homes.iter().map(command).collect::<String>()
        );
    };
    let usage = home.usage(dirs);
    home.remove(dirs)?;
    output::print(&format!("removed {}, which had {}", home.path.display(), bytes(usage.bytes)))
}
