//! Bulkhead on a host, without Docker.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod bundle;
mod code;
mod diagnosis;
mod end;
mod escape;
mod explain;
mod files;
mod git;
mod git_settings;
mod grants;
mod homes;
mod hook;
mod identity;
mod input_limits;
mod kernel;
mod main_job;
mod missing_policy;
mod policy;
mod replaced;
mod start;
mod stats;
mod streams;
