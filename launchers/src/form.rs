//! What a launcher's command line means.

use std::collections::BTreeMap;

/// Its `Debug` shows the server's arguments, which may hold a secret.
#[derive(Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Form {
    pub kind: Kind,
    pub packages: Vec<String>,
    pub entrypoint: Entrypoint,
    /// The server's own.
    pub args: Vec<String>,
    /// For the installer.
    pub options: Vec<String>,
    /// The installer's variables that flags stand for. A URL among them may hold a login.
    pub variables: BTreeMap<String, String>,
    /// If the launcher is also the runtime: its arguments up to the program.
    pub runtime_args: Option<Vec<String>>,
    pub python: Option<String>,
    pub directory: Option<String>,
    /// The project that npx takes in place of the working directory's.
    pub prefix: Option<String>,
    /// A flag that names a further file of npm's settings.
    pub settings_flag: Option<String>,
    pub forbids_install: bool,
    /// Whether a flag names the package, and not the first word.
    pub has_package_flag: bool,
    /// Whether it passes over the tools that the user has installed.
    pub is_isolated: bool,
    /// Those that flags name, which only the real launcher understands.
    pub files: Vec<String>,
    /// Whether it has a flag that is not known, which may take a value. The package is then only a guess.
    pub has_unknown_flag: bool,
    /// Why the store cannot serve it.
    pub unserved: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Kind {
    /// It runs a package's program.
    #[default]
    Package,
    /// `uv run`, in the project at this path, or in the one around its directory.
    Project(Option<String>),
    /// `uv run --no-project`.
    NoProject,
    /// A script whose runtime fetches what it imports.
    Importing,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub enum Entrypoint {
    /// The first package's own program.
    #[default]
    OfPackage,
    Named(String),
    /// A line for the shell.
    Call(String),
}
