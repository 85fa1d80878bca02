//! Released names that have since been replaced.

use anyhow::Result;
pub use bulkhead_policy::Layer as Entry;

use crate::dirs::Dirs;
use crate::install::InstallRequest;
use crate::plan::{InjectedSecrets, Plan};
// An alias could not stand for an enum in `use Lack::*`.
pub use crate::learning::MissingPermission as Lack;
use crate::request::Request;

#[deprecated = "use `InstallRequest`"]
pub type Errand = InstallRequest;

#[deprecated = "use `InjectedSecrets`"]
pub type Borrowing = InjectedSecrets;

#[deprecated = "use `install_request`"]
pub fn errand(request: &Request, dirs: &Dirs) -> Result<InstallRequest> {
    crate::planning::install_request(request, dirs)
}

impl Plan {
    #[deprecated = "use `install_request`"]
    pub fn errand(&self) -> Option<&InstallRequest> {
        self.install_request()
    }
}
