//! A small OCI runtime, as a library. It knows nothing of MCP or policy.
//!
//! [`Bundle`] is what to run, a [`Container`] runs it, and `setup::build_walls` names every step between the two.
//! A [`record::Record`] is how a later command finds it. What a bundle asks for and this runtime lacks is refused by
//! name, never ignored.

pub mod accounts;
pub mod cgroup;
pub mod confinement;
pub mod console;
pub mod extension;
pub mod features;
pub mod helper;
pub mod idle;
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
mod json;
mod landlock;
mod launch_options;
mod limits;
mod namespaces;
mod network;
mod outer_proc;
mod privileges;
mod root;
mod rootfs;
mod scheduling;
mod setup;
mod spawn;
mod standard_devices;
mod sys;
mod terminal;
mod unsupported;

pub use self::additions::Additions;
pub use self::bundle::Bundle;
pub use self::container::Container;
pub use self::diagnosis::{Obstacle, is_in_pod};
pub use self::handshake::send_descriptors;
pub use self::hooks::Stage;
pub use self::init::FORWARDED_SIGNALS;
pub use self::json::parse_process;
pub use self::launch_options::LaunchOptions;
pub use self::network::{Intercepted, SocketMaker};
pub use self::root::{Root, file_type};
pub use self::rootfs::tree::DetachedTree;

/// The newest version of the runtime spec that this runtime follows.
pub const OCI_VERSION: &str = "1.2.1";
