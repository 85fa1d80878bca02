//! A URL that cannot print its credentials.
//!
//! The `url` crate says what the host and the port are, by the standard that npm and uv follow. Two things are done here.
//! The text is kept as it was written, because stored digests hold it. And the credentials are cut out before that crate
//! sees them: it would read `https://me:12/34@a.example` as the host `me`, with half of a password in its path.

use std::fmt::{self, Debug, Display, Formatter};
use std::net::Ipv4Addr;
use std::str::FromStr;

const ENDS_AUTHORITY: [char; 3] = ['/', '?', '#'];

/// `Display` and `Debug` give the URL as it was written, without its `user:password@`.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// As written, without the credentials.
    text: String,
    /// Where in `text` the host starts.
    host_start: usize,
    scheme: String,
    credentials: Option<String>,
    host: Option<String>,
    port: Option<u16>,
}

/// It never quotes the URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum UrlError {
    NoScheme,
    /// Other programs would take a part of the credentials for the host, and the rest for the path.
    UnescapedCredentials,
    /// The standard reads it as a `/`, and many programs do not, so they disagree about the host.
    BackslashInCredentials,
    InvalidHostOrPort,
}

impl Url {
    /// Fails unless it is certain which host `text` names.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let mut url = Self::split(text.trim()).ok_or(UrlError::NoScheme)?;
        let credentials = url.expose_credentials().unwrap_or_default();
        if credentials.contains(ENDS_AUTHORITY) || credentials.contains(char::is_whitespace) {
            return Err(UrlError::UnescapedCredentials);
        }
        if credentials.contains('\\') {
            return Err(UrlError::BackslashInCredentials);
        }
        // The build leaves out the tables for international names.
        if !url.authority().is_ascii() || url.authority().contains('%') {
            return Err(UrlError::InvalidHostOrPort);
        }
        // What replaces them asserts that it gets no capital, not even one that was percent-encoded.
        let plain = url.text.to_ascii_lowercase().replace('%', "%25");
        let parsed = ::url::Url::parse(&plain).map_err(|error| match error {
            ::url::ParseError::RelativeUrlWithoutBase => UrlError::NoScheme,
            _ => UrlError::InvalidHostOrPort,
        })?;
        if parsed.scheme() != url.scheme {
            return Err(UrlError::NoScheme);
        }
        url.host = parsed.host_str().map(str::to_owned);
        url.port = parsed.port_or_known_default();
        Ok(url)
    }

    /// For showing, or taking the credentials out of, any text that has `://`, such as `https://${HOST}:${PORT}`. Where
    /// [`parse`](Self::parse) fails, the result has no host and no port.
    pub fn parse_lenient(text: &str) -> Option<Self> {
        Self::parse(text).ok().or_else(|| Self::split(text.trim()))
    }

    /// `text` without the `user:password@` of any URL in it. All else stays, byte for byte.
    pub fn redact_all(text: &str) -> String {
        let (mut clean, mut rest) = (String::new(), text);
        while let Some((scheme, after)) = rest.split_once("://") {
            clean.extend([scheme, "://"]);
            let word = after.split(char::is_whitespace).next().unwrap_or_default();
            let mut start = find_host(scheme, word);
            // What looks like `host:not-a-port` is the start of a password with a space in it.
            if split_port(authority_in(&word[start..])).1.is_some_and(|port| !port.is_empty() && !is_port(port)) {
                start = start.max(find_host(scheme, after.split("://").next().unwrap_or_default()));
            }
            rest = &after[start..];
        }
        clean + rest
    }

    fn split(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let (credentials, rest) = rest.split_at(find_host(scheme, rest));
        Some(Self {
            text: format!("{scheme}://{rest}"),
            host_start: scheme.len() + "://".len(),
            scheme: scheme.to_ascii_lowercase(),
            credentials: credentials.strip_suffix('@').map(str::to_owned),
            host: None,
            port: None,
        })
    }

    /// In lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// In lower case, and an IPv6 address in brackets. A `file:` URL has none.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// The one that is written, or else the usual one of `http`, `https`, `ws`, `wss` or `ftp`.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// `host` or `host:port`, as written.
    pub fn authority(&self) -> &str {
        authority_in(self.without_scheme())
    }

    /// The scheme, host and port as written, for a message. A path or a query may hold a token too.
    pub fn origin(&self) -> &str {
        &self.text[..self.host_start + self.authority().len()]
    }

    /// From the host on, as written.
    pub fn without_scheme(&self) -> &str {
        &self.text[self.host_start..]
    }

    pub fn has_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// The secret `user:password`, or a token alone, still percent-encoded.
    pub fn expose_credentials(&self) -> Option<&str> {
        self.credentials.as_deref()
    }
}

/// Where the host starts in `rest`, which follows `scheme://`. Before it are the credentials and their `@`.
fn find_host(scheme: &str, rest: &str) -> usize {
    let is_web = ["http", "https"].iter().any(|web| scheme.to_ascii_lowercase().ends_with(web));
    if rest.starts_with('/') && !is_web {
        // A path on this machine, as in `file:///a@b`.
        return 0;
    }
    let mut pieces = rest.split('@');
    let mut before = pieces.next().unwrap_or_default();
    let mut authority = Authority::at_start_of(before, false);
    let (mut start, mut offset) = (0, 0);
    for after in pieces {
        offset += before.len() + 1;
        if !authority.has_at_in_path(before, after) {
            start = offset;
            authority = Authority::at_start_of(after, true);
        }
        before = after;
    }
    start
}

/// What may be a URL's `host:port`, or else a part of its credentials.
struct Authority {
    /// It is a well-formed `host` or `host:port`, and a `/`, `?` or `#` ends it.
    can_have_path: bool,
    is_clear_host: bool,
    /// It has a `:`, or comes after an `@`, as the middle of `user:password` would.
    can_be_password: bool,
}

impl Authority {
    fn at_start_of(text: &str, follows_at: bool) -> Self {
        let authority = authority_in(text);
        let (host, port) = split_port(authority);
        Self {
            can_have_path: authority.len() < text.len() && !host.is_empty() && port.is_none_or(is_port),
            is_clear_host: is_clear_host(host),
            can_be_password: follows_at || port.is_some(),
        }
    }

    /// Whether a later `@`, between `before` and `after`, belongs to the path or the query.
    ///
    /// The grammar cannot tell: `a:1/b@c` is a host, a port and a path, or else a user, a password and a host. So an
    /// `@` ends credentials unless there is a sign that it does not.
    fn has_at_in_path(&self, before: &str, after: &str) -> bool {
        if !self.can_have_path {
            return false;
        }
        let is_git_revision = before.ends_with(".git");
        let is_azure_feed_view = before.rsplit('/').nth(1) == Some("_packaging");
        if is_git_revision || is_azure_feed_view || self.is_clear_host && !self.can_be_password {
            return true;
        }
        let (next, next_port) = split_port(authority_in(after));
        if next_port.is_some_and(is_port) {
            return false;
        }
        let is_npm_scope = before.ends_with('/');
        if is_clear_host(next) {
            return is_npm_scope && self.is_clear_host;
        }
        let is_version = next.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        self.is_clear_host || is_npm_scope || is_version
    }
}

fn authority_in(text: &str) -> &str {
    text.split(ENDS_AUTHORITY).next().unwrap_or_default()
}

fn split_port(authority: &str) -> (&str, Option<&str>) {
    let address_end = if authority.starts_with('[') { authority.find(']').unwrap_or(0) } else { 0 };
    match authority[address_end..].find(':') {
        Some(colon) => (&authority[..address_end + colon], Some(&authority[address_end + colon + 1..])),
        None => (authority, None),
    }
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_digit()) && text.parse::<u16>().is_ok()
}

/// An address, `localhost`, or a name that ends in a top-level domain. A single word could as well be a user or a token.
fn is_clear_host(host: &str) -> bool {
    let is_top_level = |label: &str| {
        let is_one_case =
            label.bytes().all(|it| it.is_ascii_lowercase()) || label.bytes().all(|it| it.is_ascii_uppercase());
        label.len() >= 2 && is_one_case || label.starts_with("xn--")
    };
    host == "localhost"
        || host.starts_with('[') && host.ends_with(']')
        || host.parse::<Ipv4Addr>().is_ok()
        || host.trim_end_matches('.').rsplit_once('.').is_some_and(|(_, last)| is_top_level(last))
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        Self::parse(text)
    }
}

impl Display for Url {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Debug for Url {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.debug_tuple("Url").field(&self.text).finish()
    }
}

impl Display for UrlError {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoScheme => "the URL has no scheme\n  start it with one, such as https://",
            Self::UnescapedCredentials => {
                "the URL seems to have a /, ?, # or space in its user or password\n  \
                 write them there as %2F, %3F, %23 and %20. If the @ is a part of the path, write that as %40"
            }
            Self::BackslashInCredentials => "the URL has a \\ in its user or password\n  write it as %5C",
            Self::InvalidHostOrPort => {
                "the URL's host or port is not valid\n  write the host in ASCII, and the port as a number up to 65535"
            }
        })
    }
}

impl std::error::Error for UrlError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_read_and_the_credentials_are_not_printed() {
        let url = Url::parse("HTTPS://me:hunter2%2F@A.example:443/Simple?x").unwrap();
        assert_eq!((url.scheme(), url.host(), url.port()), ("https", Some("a.example"), Some(443)));
        assert_eq!((url.origin(), url.authority()), ("HTTPS://A.example:443", "A.example:443"));
        assert_eq!(url.to_string(), "HTTPS://A.example:443/Simple?x");
        assert_eq!(format!("{url:?}"), r#"Url("HTTPS://A.example:443/Simple?x")"#);
        assert_eq!(url.expose_credentials(), Some("me:hunter2%2F"));

        let url = Url::parse("postgres://me:p@ss@[::1]/app").unwrap();
        assert_eq!((url.host(), url.port(), url.expose_credentials()), (Some("[::1]"), None, Some("me:p@ss")));
    }

    #[test]
    fn credentials_with_a_delimiter_are_hidden_and_refused() {
        let hosts = ["host", "host:8443", "a.example", "10.0.0.1", "[::1]:80", "123.a.example"];
        for credentials in [
            "me:pa/ss",
            "me:pa?ss",
            "me:pa#ss",
            "me:pa ss",
            "me:/pass",
            "me:pass/",
            "me:123/ss",
            "me:123?ss",
            "me:123#ss",
            "me:123456/",
            "me:p@a/ss",
            "me:p/a@s/s",
            "me:pa://ss",
            "me@corp.example:pa/ss",
            "tok/en",
            "tok#en",
            "/token",
            "to.kEn/x+y==",
        ] {
            for (host, path) in hosts.iter().flat_map(|host| ["", "/simple", "/r.git@v1"].map(|path| (host, path))) {
                let (text, clean) = (format!("https://{credentials}@{host}{path}"), format!("https://{host}{path}"));
                assert_eq!(Url::parse(&text), Err(UrlError::UnescapedCredentials), "{text}");
                assert_eq!(Url::redact_all(&text), clean, "{text}");
                let url = Url::parse_lenient(&text).unwrap();
                assert_eq!((url.to_string(), url.expose_credentials(), url.host()), (clean, Some(credentials), None));
            }
        }
        for credentials in ["first.last:123/ss", "me:p@a.bc/ss", "me:123/"] {
            assert_eq!(Url::redact_all(&format!("https://{credentials}@a.example/x")), "https://a.example/x");
        }
    }

    #[test]
    fn an_at_sign_in_a_path_is_no_credential() {
        for text in [
            "https://host:8443/repo.git@v1",
            "https://host:8443/repo.git@feature/x",
            "https://host/repo@v1.2",
            "https://host/@scope/name",
            "https://host:4873/@scope/name@1.0.0",
            "https://a.example:4873/@my.org/name",
            "git+https://github.com/me/repo@release.next#subdirectory=s",
            "https://a.example:8443/me/repo@main",
            "https://a.example/users/me@corp.example/simple",
            "https://a.example?user=me@corp.example",
            "https://pkgs.dev.azure.com/org/_packaging/feed@Local/npm/registry/",
            "http://tfs:8080/all/_packaging/feed@Release/pypi/simple",
            "file:///home/me@corp.example/wheels",
        ] {
            let url = Url::parse(text).unwrap();
            assert!(!url.has_credentials() && url.to_string() == text && Url::redact_all(text) == text, "{text}");
        }
        let url = Url::parse("git+https://me:token@a.example/repo@main").unwrap();
        assert_eq!(url.to_string(), "git+https://a.example/repo@main");
    }

    #[test]
    fn a_host_that_programs_disagree_about_is_not_given() {
        for (text, error) in [
            ("https://evil.example\\@a.example", UrlError::BackslashInCredentials),
            ("https:evil.example/://a.example", UrlError::NoScheme),
            ("a.example/simple", UrlError::NoScheme),
            ("https://a.example:99999", UrlError::InvalidHostOrPort),
            ("https://Bücher.example", UrlError::InvalidHostOrPort),
            ("https://%42%C3%BC.example", UrlError::InvalidHostOrPort),
            ("https://", UrlError::InvalidHostOrPort),
        ] {
            assert_eq!(Url::parse(text), Err(error), "{text}");
            assert!(Url::parse_lenient(text).is_none_or(|url| url.host().is_none()), "{text}");
        }
    }

    #[test]
    fn no_text_causes_a_panic() {
        let pieces = ["", "@", ":", "/", "\\", "[", "]", " ", "B", "é", "%42", "xn--B-eha", ".", "://"];
        for number in 0..pieces.len().pow(4) {
            let tail: String = (0..4).map(|place| pieces[number / pieces.len().pow(place) % pieces.len()]).collect();
            for text in ["https://", "https:///"].map(|start| format!("{start}{tail}")) {
                let url = Url::parse_lenient(&text).unwrap();
                assert!(url.to_string().starts_with(url.origin()) && Url::redact_all(&text).len() <= text.len());
            }
        }
    }

    #[test]
    fn each_url_in_a_text_is_redacted() {
        assert_eq!(
            Url::redact_all("a=https://t@a.example  x @ git+https://me:p/w@b.example/r@v1\nhttps://c by me@d"),
            "a=https://a.example  x @ git+https://b.example/r@v1\nhttps://c by me@d"
        );
    }
}
