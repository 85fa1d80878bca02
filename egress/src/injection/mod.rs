//! Secrets that a server uses without holding them: it holds a placeholder, and the gate puts the real value into its requests.

mod authority;
mod credentials;
mod only;
mod placeholder;
mod rotation;
mod scrub;
mod strangers;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::authority::{Authority, Roots};
pub use self::credentials::Place;
pub(crate) use self::credentials::insert;
pub use self::only::Only;
pub(crate) use self::only::{admits, is_among};
pub(crate) use self::scrub::Scrubber;
pub use self::strangers::OwnCredentials;
use crate::{Hostname, Rule};

/// The two reasons for which a request to a guarded host is refused.
pub const HAS_OTHER_CREDENTIAL: &str = "it carries a credential that is not the user's";
pub const BODY_CANNOT_BE_SEARCHED: &str =
    "its body is encoded or over 32 MiB, and could hide a credential that is not the user's";

/// Shorter, it could be guessed, and would be found in replies by chance.
const MIN_LENGTH: usize = 8;
const MAX_LENGTH: usize = 8 << 10;

/// A token and its placeholder. It can be neither printed nor serialised.
pub struct Secret {
    real: String,
    placeholder: String,
    rotation: Option<rotation::Rotation>,
}

impl Secret {
    pub fn can_be(value: &str) -> bool {
        (MIN_LENGTH..=MAX_LENGTH).contains(&value.len()) && value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
    }

    pub fn new(real: String) -> Result<Self> {
        ensure!(
            Self::can_be(&real),
            "it is not a token: {MIN_LENGTH} to {MAX_LENGTH} printable ASCII characters, on one line\n  pass it with `env`"
        );
        Ok(Self { placeholder: placeholder::resembling(&real)?, real, rotation: None })
    }

    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }
}

/// Where the secrets may go, without their values.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Terms {
    /// Each variable's name, and a host that gets it.
    pub bindings: Vec<(String, Rule)>,
    /// Beside the usual headers.
    pub places: Vec<Place>,
    pub only: Vec<Only>,
    /// The hosts at which a request may carry no other credential.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guarded: Vec<Rule>,
}

pub struct SecretInjector {
    pub terms: Terms,
    /// By their variables' names.
    pub secrets: Vec<(String, Secret)>,
    pub authority: Authority,
    pub roots: Roots,
    pub own_credentials: OwnCredentials,
}

impl SecretInjector {
    pub(crate) fn secrets_for(&self, name: &Hostname, port: u16) -> Vec<&Secret> {
        let is_bound = |variable: &String| {
            self.terms.bindings.iter().any(|(own, rule)| own == variable && rule.is_for(name, port))
        };
        self.secrets.iter().filter(|(variable, _)| is_bound(variable)).map(|(_, secret)| secret).collect()
    }
}
