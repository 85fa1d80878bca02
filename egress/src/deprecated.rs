//! Released names that have since been replaced.

use std::os::fd::BorrowedFd;

use crate::gate::Gate;

/// Now [`crate::injection`].
pub mod lending {
    pub use crate::injection::{Authority, Only, Place, Roots, Secret, Terms};

    #[deprecated = "use `injection::SecretInjector`"]
    pub type Lender = crate::injection::SecretInjector;
}

impl Gate {
    #[deprecated = "use `wake_fd`"]
    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        self.wake_fd()
    }
}
