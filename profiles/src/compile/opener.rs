//! The `xdg-open` of a relayed server. It opens nothing: it passes the address to the relay, which asks the user.

use std::path::{Path, PathBuf};

use bulkhead_shim::extension::NodeKind;

use crate::facts::Facts;

pub const FOLDER: &str = "/.desktop";
pub const PROGRAM: &str = "/.desktop/xdg-open";
/// The supervisor mounts a pipe here, whose other end the relay has.
pub const PAGES: &str = "/.desktop/pages";
const OTHER_NAMES: [&str; 2] = ["x-www-browser", "sensible-browser"];

/// An image may have no shell, and finds no browser under Docker either.
pub fn is_given(facts: &Facts) -> bool {
    facts.decision.relay.is_on && facts.image.is_none()
}

pub fn nodes() -> Vec<(PathBuf, NodeKind)> {
    let script = format!("#!/bin/sh\nprintf '%s\\n' \"$1\" > {PAGES}\n");
    let mut nodes = vec![(PROGRAM.into(), NodeKind::File(script)), (PAGES.into(), NodeKind::MountPoint)];
    nodes.extend(OTHER_NAMES.map(|name| (Path::new(FOLDER).join(name), NodeKind::Link(PROGRAM.into()))));
    nodes
}
