//! MCP between a client and a server that may be asleep, refused something, or started again.
//!
//! A [`Session`] takes the bytes of both and fills an outbox for each. It does no I/O and reads no clock. All else that
//! it needs, it asks of a [`Host`]. This crate knows nothing of namespaces or OCI.
#![forbid(unsafe_code)]

#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(test, fuzzing))]
pub mod manifest_fuzz;

mod framing;
mod guard;
mod host;
mod manifest;
mod note;
mod pins;
mod question;
mod rpc;
mod session;

pub use self::framing::Outbox;
pub use self::host::{
    CallOutcome, CallRecord, Decision, Description, Host, Occasion, Offer, Refusal, Standing, Weight,
};
pub use self::manifest::{Manifest, SHARED_NAME_FILE, Signature};
pub use self::pins::{Change, Definition, Kind, PinPlace, Pins, diff};
pub use self::question::Allowance;
pub use self::session::{Ending, Session, Terms, ToolTerms};
