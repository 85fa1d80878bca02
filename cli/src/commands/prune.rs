use anyhow::Result;
use bulkhead_profiles::Dirs;
use bulkhead_profiles::policy::Age;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Also remove these packages, or these servers' packages, with their pins
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also remove each package that no server has started from for this long, such as 90d
    #[arg(long, value_name = "AGE")]
    unused: Option<Age>,
}

pub fn execute(args: &Args) -> Result<()> {
    let store = Dirs::find()?.store();
    super::list::say_damaged_pins(&store)?;
    let named = if args.names.is_empty() { Vec::new() } else { store.pins(&args.names)? };
    let (mut removed, mut in_use) = (0, 0);
    for package_dir in store.package_dirs()? {
        let idle = package_dir.last_used().and_then(|time| time.elapsed().ok());
        let is_unused = args.unused.zip(idle).is_some_and(|(age, idle)| idle.as_secs() >= age.0);
        let pruned =
            package_dir.prune(is_unused || named.iter().any(|(other, _)| other.folder() == package_dir.folder()))?;
        removed += pruned.removed;
        in_use += pruned.in_use;
    }
    let kept = if in_use > 0 { format!("; kept {in_use} in use") } else { String::new() };
    output::print(&format!("installs removed: {removed}{kept}"))
}
