//! One refusal that is worth telling, and the grant that would end it.

use bulkhead_policy::advice::allow_command;
use bulkhead_policy::{Permission, ServerName};
use serde::{Deserialize, Serialize};

use crate::write_advice::Missing;

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// What the server tried, such as `reach "api.example.com"`. What the server chose in it is inert.
    pub attempt: String,
    pub weight: Weight,
    /// Or else why there is none, as the rest of a sentence that begins with "that".
    pub offer: Result<Offer, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Weight {
    /// Servers often try this and do without, so it counts only if a call fails.
    Probe,
    /// The same while a server starts, but not later: a look for whether a file or a program is there.
    ProbeAtStart,
    /// The same for some seconds longer.
    UpdateCheck,
    Refusal,
    /// The server takes it for done.
    LostWrite,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// The grant, and then the secret files in it that stay hidden.
    pub permissions: Vec<Permission>,
    pub missing: Option<Missing>,
}

impl Offer {
    pub fn of(permission: Permission) -> Self {
        Self { permissions: vec![permission], missing: None }
    }

    /// What a user pastes to accept it.
    pub fn command(&self, server: &ServerName) -> String {
        let allow = allow_command(server, &self.permissions);
        match &self.missing {
            Some(missing) => format!("{} && {allow}", missing.command()),
            None => allow,
        }
    }
}
