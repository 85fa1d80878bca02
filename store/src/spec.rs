//! One package, as a command line names it.

use bulkhead_settings::Url;

use crate::image::Reference;
use crate::{Ecosystem, without_login};

#[derive(Debug, PartialEq)]
pub struct Spec {
    /// As the installer takes it. `x@latest` is `x`.
    pub text: String,
    pub source: Source,
}

#[derive(Debug, PartialEq)]
pub enum Source {
    /// In the registry, under this name.
    Registry { name: String },
    /// In the registry, under another name than the one it is given.
    Alias,
    /// A git repository or an archive, which these URLs' hosts serve.
    Remote(Vec<String>),
    /// A file or folder.
    Local,
    /// It holds credentials, or is not understood.
    Other,
}

const GITHUB: [&str; 2] = ["https://github.com", "https://codeload.github.com"];
const ARCHIVES: [&str; 5] = [".tgz", ".tar", ".tar.gz", ".whl", ".zip"];

impl Spec {
    pub fn parse(ecosystem: Ecosystem, typed: &str) -> Self {
        let typed = typed.trim();
        let is_plain = !typed.starts_with('-') && !typed.contains(|c: char| c.is_control() || "$\\".contains(c));
        let (text, source) = match ecosystem {
            _ if !is_plain => (typed.to_owned(), Source::Other),
            Ecosystem::Npm => npm(typed),
            Ecosystem::Pypi => pypi(typed),
            Ecosystem::Oci => Reference::parse(typed)
                .map_or((typed.to_owned(), Source::Other), |it| (it.to_string(), Source::Registry { name: it.name() })),
        };
        Self { text, source }
    }

    /// The part that decides whose code it is.
    pub fn unversioned(&self) -> &str {
        if let Source::Registry { name } = &self.source { name } else { &self.text }
    }

    /// As [`Self::unversioned`], but an alias such as `x@npm:real@1` gives the package that it stands for.
    pub fn real_name(&self) -> String {
        match self.text.split_once("@npm:") {
            Some((_, real)) if self.source == Source::Alias => {
                Self::parse(Ecosystem::Npm, real).unversioned().to_owned()
            }
            _ => self.unversioned().to_owned(),
        }
    }
}

fn npm(typed: &str) -> (String, Source) {
    let at = typed.char_indices().skip(1).find(|(_, c)| *c == '@').map_or(typed.len(), |(at, _)| at);
    let (name, wanted) = (&typed[..at], typed.get(at + 1..).unwrap_or_default());
    let is_word = |word: &str| {
        !word.is_empty()
            && !word.starts_with('.')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let is_name = match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
        Some((scope, rest)) => is_word(scope) && is_word(rest),
        None => is_word(name) && !is_local(name),
    };
    let source = match wanted {
        _ if !is_name => elsewhere(typed, true),
        "" | "latest" => return (name.to_owned(), Source::Registry { name: name.to_owned() }),
        _ if wanted.starts_with("npm:") => Source::Alias,
        _ if wanted.contains([':', '/']) || is_local(wanted) => elsewhere(wanted, true),
        _ => Source::Registry { name: name.to_owned() },
    };
    (typed.to_owned(), source)
}

fn pypi(typed: &str) -> (String, Source) {
    let end = typed.find(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)).unwrap_or(typed.len());
    let (name, rest) = typed.split_at(end);
    if name.is_empty() || is_local(name) || rest.starts_with([':', '+', '/']) {
        return (typed.to_owned(), elsewhere(typed, false));
    }
    let name = python_name(name);
    let extras_end = if rest.starts_with('[') { rest.find(']').map_or(0, |at| at + 1) } else { 0 };
    let (extras, wanted) = rest.split_at(extras_end);
    let versions = match wanted.trim().strip_prefix('@').map(str::trim) {
        Some("latest") => String::new(),
        Some(place) if place.contains([':', '/']) || is_local(place) => {
            return (typed.to_owned(), elsewhere(place, false));
        }
        Some(version) => format!("=={version}"),
        None => wanted.trim().to_owned(),
    };
    let text = format!("{name}{extras}{versions}");
    let is_requirement = versions.is_empty() || versions.starts_with(['<', '>', '=', '!', '~', ';', '(']);
    if is_requirement && !text.contains(['@', '/', '#']) && !text.contains(" -") {
        (text, Source::Registry { name })
    } else {
        (typed.to_owned(), Source::Other)
    }
}

/// PyPI does not tell case, or runs of `-`, `_` and `.`, apart.
pub fn python_name(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

fn is_local(place: &str) -> bool {
    place.starts_with(['.', '/'])
        || place.starts_with("~/")
        || place.trim_start_matches("git+").starts_with("file:")
        || !place.contains(':') && ARCHIVES.iter().any(|suffix| place.ends_with(suffix))
}

/// A repository in `git+ssh://USER@HOST/PATH`. npm also takes a `:` before the path.
pub(crate) struct SshAddress<'a> {
    pub user: &'a str,
    /// With its port, if that is written.
    pub host: &'a str,
    pub path: &'a str,
}

impl<'a> SshAddress<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (user, rest) = text.split_once("git+ssh://")?.1.split_once('@')?;
        // The revision follows one of these.
        let rest = rest.split(['#', '@']).next()?;
        let has_port = rest
            .split_once(':')
            .is_some_and(|(_, it)| it.split('/').next().is_some_and(|it| it.parse::<u16>().is_ok()));
        let (host, path) = if has_port { rest.split_once('/')? } else { rest.split_once([':', '/'])? };
        let is_plain = |part: &str, signs: &str| {
            !part.starts_with('-') && part.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it))
        };
        (is_plain(user, "._-") && is_plain(host, ".-:") && is_plain(path, "/._~-")).then_some(Self { user, host, path })
    }
}

/// npm has `github:user/repo`, and plain `user/repo` for the same.
fn elsewhere(place: &str, has_shorthands: bool) -> Source {
    let remote = |urls: &[&str]| Source::Remote(urls.iter().map(|&url| url.to_owned()).collect());
    match place.trim_start_matches("git+").split_once(':') {
        _ if is_local(place) => Source::Local,
        Some((scheme @ ("https" | "http"), rest)) => {
            // The installers take any number of slashes here.
            match Url::parse_lenient(&format!("{scheme}://{}", rest.trim_start_matches('/'))) {
                Some(url) if url.has_credentials() || without_login(place) != place || place.contains('?') => {
                    Source::Other
                }
                Some(url) if url.authority() == "github.com" => remote(&GITHUB),
                Some(url) => remote(&[url.origin()]),
                None => Source::Other,
            }
        }
        Some(("ssh", _)) => {
            SshAddress::parse(place).map_or(Source::Other, |it| remote(&[&format!("ssh://{}", it.host)]))
        }
        _ if !has_shorthands => Source::Other,
        Some(("github", _)) => remote(&GITHUB),
        Some(("gitlab", _)) => remote(&["https://gitlab.com"]),
        Some(("bitbucket", _)) => remote(&["https://bitbucket.org"]),
        None if place.contains('/') && !place.starts_with('@') => remote(&GITHUB),
        _ => Source::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(ecosystem: Ecosystem, typed: &str) -> String {
        let spec = Spec::parse(ecosystem, typed);
        assert_eq!(Spec::parse(ecosystem, &spec.text), spec, "a stored spec means the same");
        match spec.source {
            Source::Registry { name } => format!("{name} as {}", spec.text),
            Source::Remote(urls) => urls[0].clone(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn npm_specs() {
        for (typed, expected) in [
            ("x", "x as x"),
            ("@s/x@latest", "@s/x as @s/x"),
            ("@s/x@^1.2 || 2", "@s/x as @s/x@^1.2 || 2"),
            ("x@~1", "x as x@~1"),
            ("@s/x@npm:evil", "Alias"),
            ("@s/x@me/repo", "https://github.com"),
            ("github:me/repo#v1", "https://github.com"),
            ("x@git+https://git.example:8443/r.git", "https://git.example:8443"),
            ("https://a.example/x.tgz", "https://a.example"),
            ("x@evil.tgz", "Local"),
            ("x@.", "Local"),
            ("x.tgz", "Local"),
            ("../x", "Local"),
            ("git+https://me:token@a.example/r", "Other"),
            ("git+https://me:to/ken@a.example/r", "Other"),
            ("git+ssh://git@a.example/r", "ssh://a.example"),
            ("git+ssh://git@-oProxyCommand=x/r", "Other"),
            ("--registry=x", "Other"),
            ("", "Other"),
        ] {
            assert_eq!(kind(Ecosystem::Npm, typed), expected, "{typed}");
        }
    }

    #[test]
    fn python_specs() {
        for (typed, expected) in [
            ("Mcp_Server.Git", "mcp-server-git as mcp-server-git"),
            ("x@latest", "x as x"),
            ("x[a,b]@1.2", "x as x[a,b]==1.2"),
            ("x >=1,<2", "x as x>=1,<2"),
            ("git+https://github.com/me/r@v1#subdirectory=s", "https://github.com"),
            ("x[a] @ https://a.example/x.whl", "https://a.example"),
            ("x @ file:///x", "Local"),
            ("x-1-py3-none-any.whl", "Local"),
            (".", "Local"),
            ("x\n--index-url=y", "Other"),
            ("x --hash=y", "Other"),
            ("x @ https://a.example/${TOKEN}", "Other"),
        ] {
            assert_eq!(kind(Ecosystem::Pypi, typed), expected, "{typed}");
        }
    }
}
