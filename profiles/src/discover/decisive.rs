//! Everything in a command that decides which code runs. The identity is made from it.

#[derive(Clone, Default)]
pub struct Decisive {
    pub parts: Vec<String>,
    /// For people. It holds no argument, which may be a secret.
    pub summary: String,
    /// Whether the arguments may name code by a relative path, in a way that is not understood here.
    pub is_opaque: bool,
    /// Without a sandbox its launcher would take settings from the working directory.
    pub is_package: bool,
    /// What format version 1 took for decisive, where that differs. A home or a binding may still go by it.
    pub former: Option<Box<Decisive>>,
}
