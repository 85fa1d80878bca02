//! Whatever the config, wrapping keeps each command, is the same when repeated, and is undone to the byte.

use crate::entry::{Transport, entries, start_of_wrapped};
#[cfg(fuzzing)]
pub use crate::grants::fuzz::check as check_urls;
use crate::{Format, Site, State, masked, unwrap, wrap};

const LAUNCHER: &str = "/bin/bulkhead";

/// Each stdio entry's words, without Bulkhead's.
fn commands(text: &str, format: Format) -> Vec<Vec<String>> {
    let root = format.parse(text.trim_start_matches('\u{feff}')).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let own = |transport| {
        let Transport::Stdio(stdio) = transport else { return None };
        let words = stdio.texts();
        Some(words[start_of_wrapped(&words).unwrap_or(0)..].iter().map(|word| (*word).to_owned()).collect())
    };
    entries(&root).into_iter().filter_map(|entry| own(entry.transport)).collect()
}

/// Returns how many entries were wrapped.
pub(crate) fn check_as(text: &str, format: Format) -> usize {
    let site =
        Site { home: "/nonexistent".into(), project: None, policy: None, launcher_path: None, forbidden: Vec::new() };
    let bare = unwrap(text, format).map(|it| it.text);
    let Ok(wrapped) = wrap(text, format, LAUNCHER, &site) else { return 0 };
    let (bare, again) = (bare.expect("it parses"), wrap(&wrapped.text, format, LAUNCHER, &site));
    assert_eq!(commands(&wrapped.text, format), commands(text, format), "{text}");
    assert_eq!(again.map(|it| it.text).ok().as_ref(), Some(&wrapped.text), "{text}");
    assert_eq!(unwrap(&wrapped.text, format).map(|it| it.text).ok().as_ref(), Some(&bare), "{text}");
    assert!(bare == text || text.contains("run") || text.contains('\\'), "{text}");
    assert_eq!(commands(&bare, format).len(), commands(text, format).len(), "{text}");
    assert!(masked(&wrapped.text, format).is_ok(), "{text}");
    wrapped.findings.iter().filter(|finding| matches!(finding.state, State::Wrapped(_))).count()
}

pub fn check(bytes: &[u8]) {
    // That key would have it read whatever file the fuzzer names.
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains("envFile")) {
        check_as(text, Format::Json);
        check_as(text, Format::Toml);
    }
}

#[test]
fn the_kept_cases_hold() {
    for case in std::fs::read_dir("../fuzz/cases/configs").unwrap() {
        check(&std::fs::read(case.unwrap().path()).unwrap());
    }
}
