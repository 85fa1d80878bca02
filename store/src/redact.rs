//! URLs without the parts that may be secret.

use bulkhead_settings::Url;

/// `text` without the `user:password@` of any URL in it.
pub fn without_login(text: &str) -> String {
    Url::redact_all(text)
}

/// For showing. Some registries have their token in the path.
pub fn host_part(url: &str) -> String {
    match Url::parse_lenient(url) {
        Some(url) => url.origin().to_owned(),
        None => url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/"),
    }
}
