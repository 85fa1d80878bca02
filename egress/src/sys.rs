//! All of this crate's `unsafe`.
#![allow(unsafe_code)]

/// A static glibc would load the name service modules of whatever system it finds itself on, and those are built for
/// another glibc. Most of them also need a Unix socket, which the gate may not make. The two that are built in are safe.
pub fn use_only_built_in_name_services() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: both are C strings that live for ever, and no lookup has started yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
