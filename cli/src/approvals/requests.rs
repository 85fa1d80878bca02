//! The offers that nobody has answered. They outlast their session, since a headless client ends with its turn.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bulkhead_policy::{Grantee, Permission};
use bulkhead_profiles::{Dirs, Offer, digest};
use bulkhead_settings::record;
use bulkhead_supervisor::{audit, create_private};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::words;

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// A server can ask for any number of things. Its oldest requests make room.
const MAX_FOR_A_SERVER: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub grantee: Grantee,
    pub offer: Offer,
    pub time: SystemTime,
}

fn folder(dirs: &Dirs) -> PathBuf {
    dirs.state.join("requests")
}

impl Request {
    pub fn permission(&self) -> Option<&Permission> {
        self.offer.permissions.first()
    }

    fn path(&self, dirs: &Dirs) -> PathBuf {
        let key = json!([self.grantee, self.permission()]).to_string();
        folder(dirs).join(format!("{}.json", digest([key])))
    }

    pub fn open(&self, dirs: &Dirs) -> Result<()> {
        let (path, is_own) = (self.path(dirs), |other: &Self| other.grantee.is_same_server(&self.grantee));
        create_private(&folder(dirs))?;
        if !path.exists() {
            // The request matters more than its record.
            let _ = audit::record_request(dirs, &self.grantee.name, &self.grant());
        }
        record::replace(&path, &serde_json::to_vec(self)?)?;
        for old in all(dirs).iter().filter(|other| is_own(other)).skip(MAX_FOR_A_SERVER) {
            old.close(dirs);
        }
        Ok(())
    }

    pub fn close(&self, dirs: &Dirs) {
        let _ = std::fs::remove_file(self.path(dirs));
    }

    pub fn grant(&self) -> String {
        words::offer(&self.offer, &self.grantee)
    }

    pub fn as_json(&self) -> Value {
        json!({
            "server": self.grantee,
            "permissions": self.offer.permissions,
            "grant": self.grant(),
            "command": self.offer.command(&self.grantee.name),
            "time": humantime::format_rfc3339_seconds(self.time).to_string(),
        })
    }
}

/// The newest first.
pub fn all(dirs: &Dirs) -> Vec<Request> {
    let mut requests = Vec::new();
    for entry in folder(dirs).read_dir().into_iter().flatten().flatten() {
        let bytes = std::fs::read(entry.path()).unwrap_or_default();
        let Ok(request) = serde_json::from_slice::<Request>(&bytes) else { continue };
        if request.time.elapsed().is_ok_and(|age| age > KEPT_FOR) {
            request.close(dirs);
        } else {
            requests.push(request);
        }
    }
    requests.sort_by_key(|request| std::cmp::Reverse(request.time));
    requests
}

/// Closes those that an answer about `permission` settles. `scope` is the one folder that the answer holds in.
pub fn settle(grantee: &Grantee, permission: &Permission, scope: Option<&Path>, dirs: &Dirs) {
    for request in all(dirs) {
        let is_in_scope = scope.is_none_or(|folder| request.grantee.folder == folder);
        if request.grantee.is_same_server(grantee)
            && is_in_scope
            && request.permission().is_some_and(|it| permission.covers(it))
        {
            request.close(dirs);
        }
    }
}
