//! Released names that have since been replaced.

use anyhow::Result;

use crate::package_dir::{InstallTarget, PackageDir, Store};
use crate::request::PackageRequest;

#[deprecated = "use `PackageRequest`"]
pub type Order = PackageRequest;

#[deprecated = "use `InstallTarget`"]
pub type Want = InstallTarget;

#[deprecated = "use `PackageDir`"]
pub type Shelf = PackageDir;

impl Store {
    #[deprecated = "use `package_dir`"]
    pub fn shelf(&self, target: &InstallTarget) -> PackageDir {
        self.package_dir(target)
    }

    #[deprecated = "use `package_dirs`"]
    pub fn shelves(&self) -> Result<Vec<PackageDir>> {
        self.package_dirs()
    }
}
