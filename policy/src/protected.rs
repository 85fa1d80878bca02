//! Which paths hold secrets, or files that run code later, judged by their names alone.

use std::path::Path;

pub use crate::builtin::PROTECTED;
use crate::builtin::name_matches;

/// As [`name_matches`], but a `*` does not stand for the end of a template's name, such as `.env.example`.
pub fn matches_protected(pattern: &str, name: &str) -> bool {
    let is_template =
        || name.rsplit(['.', '-', '_']).next().is_some_and(|last| PROTECTED.templates.iter().any(|it| it == last));
    name_matches(pattern, name) && !(pattern.ends_with('*') && is_template())
}

/// Whether a path is, or lies in, a secret or a file that runs code later, or in HOME holds one. A grant of it would lift
/// that protection, so only a person may give one.
pub fn is_protected(path: &Path, home: &Path) -> bool {
    let names: Vec<&str> = path.iter().filter_map(|name| name.to_str()).collect();
    // Claude Code keeps worktrees and people keep scripts in folders such as `.claude`, so only the folder itself counts.
    let ends_with = |pattern: &String| {
        names.windows(pattern.split('/').count()).next_back().is_some_and(|last| is_named(last, pattern))
    };
    let holds = |pattern: &String| path != home && path.starts_with(home) && home.join(pattern).starts_with(path);
    is_secret(path)
        || PROTECTED.runs_later.iter().any(ends_with)
        || PROTECTED.secrets.iter().chain(&PROTECTED.runs_later).any(holds)
}

/// Whether a path is a secret, or lies in one.
pub fn is_secret(path: &Path) -> bool {
    let names: Vec<&str> = path.iter().filter_map(|name| name.to_str()).collect();
    PROTECTED.secrets.iter().any(|pattern| names.windows(pattern.split('/').count()).any(|it| is_named(it, pattern)))
}

fn is_named(names: &[&str], pattern: &str) -> bool {
    names.iter().zip(pattern.split('/')).all(|(name, part)| matches_protected(part, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_no_secret() {
        let is_secret = |name| matches_protected(".env*", name);
        assert!([".env", ".envrc", ".env.local", ".env.example.local"].into_iter().all(is_secret));
        assert!(![".env.example", ".env.local.sample", ".env-template"].into_iter().any(is_secret));
    }
}
