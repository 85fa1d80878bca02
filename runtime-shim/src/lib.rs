//! A small OCI runtime, as a library. It knows nothing of MCP or policy.
//!
//! [`Bundle`] is what to run, a [`Container`] runs it, and `setup::build_walls` names every step between the two.
//! A [`record::Record`] is how a later command finds it. What a bundle asks for and this runtime lacks is refused by
//! name, never ignored.

pub mod accounts;
pub mod cgroup;
pub mod console;
pub mod extension;
pub mod features;
pub mod lifecycle;
pub mod mount_helper;
pub mod mountinfo;
pub mod process;
pub mod program;
pub mod record;
pub mod seccomp;
pub mod trial;

mod additions;
mod bundle;
mod config;
mod container;
mod deprecated;
mod diagnosis;
mod handshake;
mod hooks;
mod id_maps;
mod init;
mod landlock;
mod limits;
mod network;
mod outer_proc;
mod privileges;
mod rootfs;
mod setup;
mod spawn;
mod sys;
mod terminal;

pub use additions::Additions;
pub use bundle::Bundle;
pub use config::parse_process;
pub use container::{Container, FORWARDED_SIGNALS, LaunchOptions};
pub use diagnosis::Obstacle;
pub use handshake::send_descriptors;
pub use hooks::Stage;
pub use network::{Intercepted, SocketMaker};
pub use rootfs::root::Root;
pub use rootfs::tree::DetachedTree;

/// The newest version of the runtime spec that this runtime follows.
pub const OCI_VERSION: &str = "1.2.1";
