//! What a caller chooses for a launch, beside the bundle.

use std::os::fd::OwnedFd;

use crate::cgroup::Cgroup;

#[derive(Default)]
pub struct LaunchOptions<'a> {
    /// What hooks are told that the container is called.
    pub id: &'a str,
    /// The cgroup made from the config's `linux.resources`. Required if it has any.
    pub cgroup: Option<&'a Cgroup>,
    /// Replaces the stderr that the process would inherit.
    pub stderr: Option<OwnedFd>,
    /// The program waits for a byte from here, and not for [`Container::start`](crate::Container::start).
    pub start_signal: Option<OwnedFd>,
    /// Lets it outlive the launcher, after [`Container::detach`](crate::Container::detach).
    pub detached: bool,
    /// How many descriptors after stderr the process keeps.
    pub preserved_descriptors: u32,
    /// Parts it from the launcher's session keyring.
    pub new_keyring: bool,
}
