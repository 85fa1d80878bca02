//! Has a package's compiled code kept in its private home, since the package itself is read-only.

use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::Result;
use bulkhead_policy::proposals::PresetProposal;
use bulkhead_policy::{Decision, Preset, Source, Variable};
use bulkhead_shim::program::Format;
use bulkhead_shim::{Root, file_type};
use bulkhead_store::{Installed, PACKAGE};
use rustix::fs::{FileType, ResolveFlags};

pub const NODE_SCRIPT_PATH: &str = "/.save-compile-cache.cjs";
pub const NODE_SCRIPT: &str = include_str!("save-compile-cache.cjs");
const NODE_OPTIONS: &str = "NODE_OPTIONS";

fn options_for_node_script() -> String {
    format!("--require {NODE_SCRIPT_PATH}")
}

/// `program` is what the sandbox runs.
pub fn propose(installed: &Installed, program: &Path) -> Result<Option<PresetProposal>> {
    let (name, value) = if installed.lacks_bytecode() {
        ("PYTHONPYCACHEPREFIX", "{home}/.cache/python-bytecode/{code}".to_owned())
    } else if is_node_script(installed, program).unwrap_or(false) {
        (NODE_OPTIONS, options_for_node_script())
    } else {
        return Ok(None);
    };
    let mut preset = Preset::default();
    preset.set.insert(name.parse().map_err(anyhow::Error::msg)?, value);
    Ok(Some(PresetProposal::new(preset, Source::BuiltIn)))
}

/// It does not if the user has given the server options of their own.
pub fn loads_node_script(decision: &Decision) -> bool {
    let options = decision.variables.get(NODE_OPTIONS).map(|variable| &variable.value);
    matches!(options, Some(Variable::Set(text) | Variable::Template(text)) if *text == options_for_node_script())
}

/// A package's program may be a binary that has Node built in, and fails with these options.
fn is_node_script(installed: &Installed, program: &Path) -> Result<bool> {
    // The package has made the links on the way, so none may lead out of it.
    let package = Root::new(std::fs::File::open(&installed.folder)?.into(), ResolveFlags::empty());
    let file = package.open(program.strip_prefix(PACKAGE)?)?;
    if file_type(&file)? != FileType::RegularFile {
        return Ok(false);
    }
    let format = Format::of(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
    Ok(matches!(format, Format::Script { interpreter, argument } if interpreter.ends_with("env") && argument == "node"))
}
