//! Takes a fix out of one of Bulkhead's messages, or a command out of a config, exactly as a user would paste it.

/// The rest of the line after `marker`, in the first fix that comes after `phrase`.
#[track_caller]
pub fn after<'a>(said: &'a str, phrase: &str, marker: &str) -> &'a str {
    let rest = said.split_once(phrase).and_then(|(_, rest)| rest.split_once(marker));
    let Some((_, rest)) = rest else { panic!("no {marker:?} after {phrase:?} in:\n{said}") };
    rest.lines().next().unwrap_or_default()
}

/// What a `bulkhead allow NAME` gives. `run` takes the same flags, and with those no later start is affected.
#[track_caller]
pub fn flags<'a>(said: &'a str, phrase: &str) -> &'a str {
    let arguments = after(said, phrase, "bulkhead allow ");
    arguments.split_once(" --").map_or("", |(name, _)| &arguments[name.len() + 1..])
}

/// What comes before `bulkhead allow` on its line, if anything does.
#[track_caller]
pub fn preparation<'a>(said: &'a str, phrase: &str) -> &'a str {
    command(said, phrase).split_once(" && bulkhead allow").map_or("true", |(first, _)| first)
}

/// The line with `bulkhead allow`, and the flag that stands for the user's yes.
#[track_caller]
pub fn allow(said: &str, phrase: &str) -> String {
    format!("{} --yes", command(said, phrase))
}

#[track_caller]
pub fn command<'a>(said: &'a str, phrase: &str) -> &'a str {
    after(said, phrase, "run: ")
}

/// The script that starts the entry `name` of a config as a client would, with the entry's own variables.
pub fn entry_command(config: &str, name: &str) -> String {
    let words = r#"["env"] + (.env // {} | to_entries | map(.key + "=" + .value)) + [.command] + .args | @sh"#;
    format!(r#"eval "$(jq -r '.mcpServers.{name} | {words}' {config})""#)
}
