//! The kinds of package, and which flags and variables each one's installer takes.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ecosystem {
    Npm,
    Pypi,
    Oci,
}

impl Ecosystem {
    pub fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pypi => "pypi",
            Self::Oci => "oci",
        }
    }

    /// Whether the installer may be given this flag. None of these runs code, or changes where it comes from.
    pub(crate) fn takes_option(self, flag: &str) -> bool {
        let known: &[&str] = match self {
            Self::Npm => &["--before", "--force", "--ignore-scripts", "--legacy-peer-deps"],
            Self::Pypi => &["--exclude-newer", "--index-strategy", "--prerelease", "--resolution"],
            Self::Oci => &[],
        };
        known.contains(&flag)
    }

    /// Whether a variable says where packages come from, or holds credentials for that.
    pub fn is_registry_variable(self, name: &str) -> bool {
        match self {
            Self::Npm => name.to_ascii_lowercase().strip_prefix("npm_config_").is_some_and(|key| {
                key == "registry" || key.starts_with("//") || key.starts_with('@') && key.ends_with(":registry")
            }),
            Self::Pypi => {
                name.starts_with("UV_INDEX")
                    || ["UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"].contains(&name)
            }
            Self::Oci => false,
        }
    }
}
