//! An image can have the runtime exec itself inside the container, by naming `/proc/self/exe` as an interpreter. From
//! there the container could write to the runtime's file. So the runtime runs from a view of it that cannot be written.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use bulkhead_shim::DetachedTree;
use bulkhead_shim::program::own_path;
use rustix::fs::{MemfdFlags, SealFlags, StatVfsMountFlags, fcntl_add_seals, fcntl_get_seals, fstatvfs, memfd_create};
use rustix::mount::MountAttrFlags;

/// Returns at once if that is so already. Otherwise it starts this program anew.
pub fn protect() -> Result<()> {
    let own = File::open("/proc/self/exe").context("cannot open the runtime's own file: is /proc mounted?")?;
    let is_sealed = fcntl_get_seals(&own).is_ok_and(|seals| seals.contains(SealFlags::WRITE));
    if is_sealed || fstatvfs(&own)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        // An exec from a descriptor has named the process after that.
        return Ok(rustix::thread::set_name(c"bulkhead-shim")?);
    }
    // A mount that is attached nowhere cannot be made writable again. Without the right to mount, it takes a copy.
    let Err(error) =
        match DetachedTree::copy_of_top(&own).and_then(|it| it.restricted(MountAttrFlags::MOUNT_ATTR_RDONLY)) {
            Ok(view) => become_it(view),
            Err(_) => sealed_copy(own).and_then(become_it),
        };
    Err(error.context("cannot run from a read-only view of the runtime's own file"))
}

fn sealed_copy(mut own: File) -> Result<File> {
    // Advice names the program by this. A name has room for 249 bytes.
    let name = own_path().ok().filter(|path| path.as_os_str().len() < 250).unwrap_or_else(|| "bulkhead-shim".into());
    let create = |flags| memfd_create(&name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | flags);
    // Linux knows this flag from 6.3 on, and under `vm.memfd_noexec` needs it.
    let mut copy = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    std::io::copy(&mut own, &mut copy)?;
    fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(copy)
}

fn become_it(program: impl AsFd) -> Result<Infallible> {
    let args = std::env::args_os().map(|arg| CString::new(arg.into_vec())).collect::<Result<Vec<_>, _>>()?;
    let env = std::env::vars_os().map(|(name, value)| CString::new([name.into_vec(), value.into_vec()].join(&b'=')));
    Ok(nix::unistd::fexecve(program, &args, &env.collect::<Result<Vec<_>, _>>()?)?)
}
