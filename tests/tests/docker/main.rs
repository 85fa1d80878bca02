//! Bulkhead in a real Docker engine, with an image that holds nothing of it.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod capabilities;
mod gate;
mod images;
mod main_job;
mod nesting;
mod operator;
mod secrets;
mod shim;
mod stats;
