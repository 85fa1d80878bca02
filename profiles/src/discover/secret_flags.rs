//! Secrets that a command gives as arguments, where the catalog knows the flag.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::Result;
use bulkhead_egress::injection::Secret;
use bulkhead_policy::{Preset, named_values};
use rustix::fs::{MemfdFlags, memfd_create};

pub struct SecretArgument {
    flag: String,
    pub variable: String,
    /// A file with no name, since no plan may have the value in its memory.
    value: File,
}

impl SecretArgument {
    pub fn find_all(entry: &Preset, args: &[String]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (flag, variable) in &entry.secret_flags {
            if let [text] = &named_values(flag, args, |_| None)[..]
                && Secret::can_be(text)
                && !text.starts_with('-')
            {
                let mut value = File::from(memfd_create("secret", MemfdFlags::CLOEXEC)?);
                value.write_all(text.as_bytes())?;
                all.push(Self { flag: flag.clone(), variable: variable.to_string(), value });
            }
        }
        Ok(all)
    }

    /// Where this process can read the value, for as long as it keeps this.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.value.as_raw_fd()).into()
    }

    /// The server then reads the variable, which has a placeholder.
    pub fn remove_from(&self, args: &mut Vec<String>) {
        if let Some(at) = args.iter().rposition(|arg| *arg == self.flag) {
            args.drain(at..args.len().min(at + 2));
        }
        args.retain(|arg| !arg.starts_with(&format!("{}=", self.flag)));
    }

    pub fn into_file(self) -> File {
        self.value
    }
}
