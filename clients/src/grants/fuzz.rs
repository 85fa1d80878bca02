//! Whatever an entry's URL or connection string is like, it is read without a panic, and no part of its password is taken for
//! a host, or is left in what is shown of it.

use bulkhead_settings::Url;

use super::addresses::{Address, named_in};

/// It stands for the secret parts of a password.
const MARK: &str = "s3cr3t";

pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    // The fuzzer's build turns on an assertion of the idna crate that does not hold without Unicode tables. See Cargo.toml.
    if cfg!(fuzzing) && text.to_ascii_lowercase().replace(['\t', '\r', '\n'], "").contains("xn--") {
        return;
    }
    for address in named_in(&text) {
        if let Address::Host(host, _) = address {
            assert!(host.is_ascii() && !host.contains(['@', '/', '*', ' ']), "{host}");
        }
    }
    assert!(Url::redact_all(&text).len() <= text.len());
    if let Ok(url) = Url::parse(&text) {
        assert!(url.to_string().starts_with(url.origin()) && !url.authority().contains('@'), "{url}");
    }

    // With one of these it also reads as a URL that has no password, or as two.
    if ["@", "://", "_packaging"].iter().any(|sign| text.contains(sign)) {
        return;
    }
    for scheme in ["postgres", "https"] {
        let url = format!("{scheme}://me:{text}{MARK}@db.example/app");
        let alone = Url::parse_lenient(&url).expect("it has a scheme");
        // In a longer text, a space may as well be the end of a URL.
        let in_text = if text.contains(char::is_whitespace) { String::new() } else { Url::redact_all(&url) };
        let shown = format!("{alone} {in_text} {:?}", named_in(&url));
        assert!(!shown.contains(MARK), "{url} gives {shown}");
    }
}

#[test]
fn the_kept_cases_hold() {
    for case in std::fs::read_dir("../fuzz/cases/urls").unwrap() {
        check(&std::fs::read(case.unwrap().path()).unwrap());
    }
}
