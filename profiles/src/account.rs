//! The caller's line in `/etc/passwd`.

use std::path::PathBuf;

use rustix::process::geteuid;

pub struct Account {
    pub name: String,
    pub home: Option<PathBuf>,
}

/// Read directly, because a static binary cannot load the C library's name service modules.
pub fn account() -> Option<Account> {
    let (table, uid) = (std::fs::read_to_string("/etc/passwd").ok()?, geteuid().as_raw());
    let own = bulkhead_shim::accounts::parse(&table).find(|account| account.id == uid)?;
    Some(Account { name: own.name.to_owned(), home: own.home.filter(|home| home.starts_with('/')).map(Into::into) })
}
