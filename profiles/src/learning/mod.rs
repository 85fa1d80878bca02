//! From what a server lacked to what a person is offered. The relay and `bulkhead learn` share this judgement.

mod finding;
mod judge;
mod lack;
mod page;
mod paths;
mod ports;
mod proposal;
#[cfg(test)]
mod tests;
mod ways_out;

pub use self::finding::{Finding, Offer, Weight};
pub use self::judge::findings;
pub use self::lack::{Circumstances, LostWrite, MissingPermission};
pub use self::page::Page;
pub use self::ports::PortTables;
pub use self::proposal::Proposal;
pub(crate) use self::ways_out::{ENGINE_PORT, ENGINE_SOCKET, SPECIAL_ADDRESS, is_engine_socket, is_metadata_service};
