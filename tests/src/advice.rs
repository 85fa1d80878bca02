//! Takes a fix out of one of Bulkhead's messages, exactly as a user would paste it.

/// The rest of the line after `marker`, in the first fix that comes after `phrase`.
#[track_caller]
fn after<'a>(said: &'a str, phrase: &str, marker: &str) -> &'a str {
    let rest = said.split_once(phrase).and_then(|(_, rest)| rest.split_once(marker));
    let Some((_, rest)) = rest else { panic!("no {marker:?} after {phrase:?} in:\n{said}") };
    rest.lines().next().unwrap_or_default()
}

#[track_caller]
pub fn flags<'a>(said: &'a str, phrase: &str) -> &'a str {
    after(said, phrase, "add to its flags: ")
}

#[track_caller]
pub fn command<'a>(said: &'a str, phrase: &str) -> &'a str {
    after(said, phrase, "run: ")
}

/// A line for a table of the policy.
#[track_caller]
pub fn policy_line<'a>(said: &'a str, phrase: &str) -> &'a str {
    after(said, phrase, "policy.toml:  ")
}
