//! Who wrote a server's entry, and where it is used.

use bulkhead_settings::variable_name::VariableName;

/// Other crates can make one, but cannot look into it.
#[derive(Clone, Default)]
pub struct Trust {
    pub(crate) untrusted: Option<Untrusted>,
    /// The entry serves every project, so its author has not seen the one that it is started in.
    pub(crate) is_user_level: bool,
    /// The command comes from a script that the entry only names, so its words earn it nothing.
    pub(crate) is_command_from_file: bool,
}

/// What is known of an entry whose author is not trusted.
#[derive(Clone)]
pub struct Untrusted {
    /// The entry's own, which are in the environment behind [`crate::ENTRY_PREFIX`].
    pub variables: Vec<VariableName>,
    /// The caller's, whose values the client has put into the entry.
    pub uses: Vec<VariableName>,
}

impl Trust {
    pub fn new(untrusted: Option<Untrusted>, is_user_level: bool) -> Self {
        Self { untrusted, is_user_level, is_command_from_file: false }
    }

    pub(crate) fn is_trusted(&self) -> bool {
        self.untrusted.is_none() && !self.is_command_from_file
    }
}
