//! MCP clients' configs: read, wrap, unwrap. It writes `bulkhead run` command lines, and knows nothing of sandboxes.
//!
//! [`wrap`] trusts a file's author, and edits the text so that [`unwrap`] can restore it. [`Distrust`] trusts nobody: it
//! builds each entry anew, for a platform's filter and for [`claude`].
#![forbid(unsafe_code)]

pub mod claude;
pub mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod places;

mod distrust;
mod document;
mod edits;
mod entry;
mod env_file;
mod filter;
mod grants;
mod lookup;
mod masking;
mod references;
mod remote;
mod rewrite;
#[cfg(test)]
mod tests;

pub use self::distrust::Distrust;
pub use self::document::Format;
pub use self::filter::filter;
pub use self::grants::Site;
pub use self::lookup::{WrappedEntry, enabled_starts, starts_as_written, wrapped_entry};
pub use self::masking::masked;
pub use self::rewrite::{Finding, Rewritten, State, unwrap, wrap, wrap_with_remote, wrap_within};
