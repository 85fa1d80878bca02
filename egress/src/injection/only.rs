//! Narrows what may be asked of a bound host.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use hyper::Method;
use hyper::header::HeaderName;
use hyper::http::request::Parts;
use serde::{Deserialize, Serialize};

use crate::{Hostname, Rule};

/// Some hosts take the method from these.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// Such as `GET,HEAD api.github.com/repos/me/*`. With no path it covers all, and a final `*` stands for any rest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Only {
    methods: Vec<String>,
    pub host: Rule,
    path: String,
}

impl Only {
    /// The rule for the requests that both allow, if there are any. Both must be for one host.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let has_any_method = |rule: &Self| rule.methods.iter().any(|method| method == "*");
        let mut methods = if has_any_method(self) { other.methods.clone() } else { self.methods.clone() };
        methods.retain(|method| has_any_method(other) || other.methods.contains(method));
        let covers = |wide: &Self, narrow: &Self| match wide.path.strip_suffix('*') {
            Some(start) => narrow.path.starts_with(start),
            None => wide.path == narrow.path,
        };
        if methods.is_empty() || !covers(self, other) && !covers(other, self) {
            return None;
        }
        let path = if covers(self, other) { &other.path } else { &self.path };
        Some(Self { methods, host: self.host.clone(), path: path.clone() })
    }
}

/// A host that no rule is for takes every request.
pub fn admits(rules: &[Only], name: &Hostname, port: u16, request: &Parts) -> bool {
    let mut own = rules.iter().filter(|rule| rule.host.is_for(name, port)).peekable();
    let (path, query) = (request.uri.path(), decoded(request.uri.query().unwrap_or_default()));
    let is_doubtful = |segment: &str| segment.trim() == ".." || segment.contains(|c: char| c == '%' || c.is_control());
    let is_plain = !request.headers.keys().any(|name| is_among(name, &OVERRIDES))
        && !query.split(['&', ';']).any(|pair| {
            pair.trim_start_matches(['_', '.', ' ', '+', '[']).starts_with("method=") && !pair.starts_with('m')
        })
        && !decoded(path).split(['/', '\\', ';']).any(is_doubtful);
    let allows = |rule: &Only| {
        rule.methods.iter().any(|method| method == "*" || method == request.method.as_str())
            && rule.path.strip_suffix('*').map_or(rule.path == path, |start| path.starts_with(start))
    };
    own.peek().is_none() || is_plain && own.any(allows)
}

/// To some hosts, `_` in a header's name is `-`.
pub fn is_among(name: &HeaderName, names: &[&str]) -> bool {
    names.contains(&name.as_str().replace('_', "-").as_str())
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl FromStr for Only {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice =
            "write methods, a space, and a host with or without a path, such as GET,HEAD api.github.com/repos/me/*";
        let (methods, target) = text.trim().rsplit_once(' ').ok_or(advice)?;
        let methods: Vec<String> = methods.split(',').map(|method| method.trim().to_ascii_uppercase()).collect();
        let target = target.trim_start_matches("https://");
        let (host, path) = target.find('/').map_or((target, "/*"), |at| target.split_at(at));
        let is_valid = methods.iter().all(|it| it.parse::<Method>().is_ok())
            && !path.strip_suffix('*').unwrap_or(path).contains(['*', '?']);
        is_valid.then_some(Self { methods, host: host.parse()?, path: path.to_owned() }).ok_or(advice.into())
    }
}

impl Display for Only {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "{} {}{}", self.methods.join(","), self.host, self.path)
    }
}

crate::stored_as_text!(Only);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_a_host_could_read_otherwise_is_not_admitted() {
        let rules = ["get, HEAD a.example/repos/me/*", "POST a.example/search"].map(|text| text.parse().unwrap());
        let admitted = |host: &str, line: &str| {
            let mut words = line.split(' ');
            let request = hyper::Request::builder().method(words.next().unwrap()).uri(words.next().unwrap());
            let request = words.fold(request, |request, header| request.header(header, "DELETE"));
            admits(&rules, &host.parse().unwrap(), 443, &request.body(()).unwrap().into_parts().0)
        };
        assert!(
            ["GET /repos/me/x?a=..", "HEAD /repos/me/a%2Fb", "POST /search?q"]
                .iter()
                .all(|it| admitted("a.example", it))
        );
        for line in [
            "POST /repos/me/x",
            "GET /repos/mean",
            "POST /search/x",
            "GET /repos/me/../you",
            "GET /repos/me/%2e%2E%2fyou",
            "GET /repos/me/%252e%252e/you",
            "GET /repos/me/..;/you",
            "POST /search?%5Fmethod=DELETE",
            "GET /repos/me/x X-HTTP-Method-Override",
            "GET /repos/me/x X_HTTP_Method_Override",
            "POST /search?.method=DELETE",
            "GET /repos/me/..%00/you",
            "GET /repos/me/%u002e%u002e/you",
        ] {
            assert!(!admitted("a.example", line) && admitted("b.example", line), "{line}");
        }
        assert!(["a.example", "GET a.example/*/x", "G(T a.example"].iter().all(|text| text.parse::<Only>().is_err()));
    }
}
