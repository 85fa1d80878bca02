//! What the user has allowed and denied, and what servers still wait for.

pub mod file;
pub mod last_start;
pub mod requests;
pub mod words;
