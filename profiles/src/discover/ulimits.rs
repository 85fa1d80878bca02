//! The limits of `docker run --ulimit`. A server could set each of them itself, so none is a grant.

use anyhow::{Result, bail};
use bulkhead_launchers::docker::Ulimit;
use oci_spec::runtime::{PosixRlimit, PosixRlimitBuilder, PosixRlimitType as Type};
use rustix::process::{Resource, getrlimit};

/// One that is above the caller's own hard limit is lowered to that.
pub fn within_callers(ulimits: &[Ulimit], warnings: &mut Vec<String>) -> Result<Vec<PosixRlimit>> {
    let mut limits: Vec<PosixRlimit> = Vec::new();
    for Ulimit { name, soft, hard, .. } in ulimits {
        let (kind, resource) = match name.as_str() {
            "core" => (Type::RlimitCore, Resource::Core),
            "cpu" => (Type::RlimitCpu, Resource::Cpu),
            "data" => (Type::RlimitData, Resource::Data),
            "fsize" => (Type::RlimitFsize, Resource::Fsize),
            "memlock" => (Type::RlimitMemlock, Resource::Memlock),
            "nofile" => (Type::RlimitNofile, Resource::Nofile),
            "nproc" => (Type::RlimitNproc, Resource::Nproc),
            "stack" => (Type::RlimitStack, Resource::Stack),
            _ => bail!("`docker run --ulimit {name}` has no equal in a sandbox\n  remove it"),
        };
        let most = getrlimit(resource).maximum.unwrap_or(u64::MAX);
        if *soft > most {
            warnings.push(format!("`--ulimit {name}` is lowered to {most}, which is your own hard limit"));
        }
        limits.retain(|earlier| earlier.typ() != kind);
        limits.push(PosixRlimitBuilder::default().typ(kind).soft(most.min(*soft)).hard(most.min(*hard)).build()?);
    }
    Ok(limits)
}
