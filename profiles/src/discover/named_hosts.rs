//! The hosts that a command names where its catalog entry says to look.

use bulkhead_policy::named_values;
use bulkhead_settings::{Url, input};

use super::caller::Caller;

/// It stands for the region that AWS's libraries would take.
const AWS_REGION: &str = "aws_region";

pub struct NamedHosts<'a> {
    /// The server's own.
    pub args: &'a [String],
    /// Gives the value that the server gets.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub caller: &'a Caller,
}

impl NamedHosts<'_> {
    /// The text at `place`, with the scheme `https` if it has none. `$HOST port $PORT or 3306` gives it a port if it has none.
    pub fn urls(&self, place: &str) -> Vec<String> {
        let Some((place, ports)) = place.split_once(" port ") else { return self.urls_as_named(place) };
        let value = |place: &str| named_values(place, self.args, self.variable).pop();
        let port = ports.split(" or ").find_map(|place| value(place).unwrap_or(place.into()).parse::<u16>().ok());
        let mut urls = self.urls_as_named(place);
        for text in &mut urls {
            if let (Ok(url), Some(port)) = (Url::parse(text), port)
                && !has_port(text)
            {
                *text = format!("{}:{port}", url.origin());
            }
        }
        urls
    }

    fn urls_as_named(&self, place: &str) -> Vec<String> {
        let (before, rest) = place.split_once('{').unwrap_or(("", place));
        let (place, after) = rest.split_once('}').unwrap_or((rest, ""));
        let mut values =
            if place == AWS_REGION { vec![self.aws_region()] } else { named_values(place, self.args, self.variable) };
        if !before.is_empty() {
            for value in &mut values {
                *value = value.trim_start_matches("https://").trim_end_matches('/').to_owned();
            }
        }
        // A `/` or a `#` would end the host before the part that the catalog has fixed.
        let is_part_of_name = |value: &str| value.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        values.retain(|value| !value.is_empty() && (before.is_empty() && after.is_empty() || is_part_of_name(value)));
        let mut urls = Vec::new();
        for value in values {
            let text = format!("{before}{value}{after}");
            urls.push(if text.contains("://") { text } else { format!("https://{text}") });
        }
        urls
    }

    fn aws_region(&self) -> String {
        let variable = |name| (self.variable)(name).filter(|value| !value.is_empty());
        let in_config = || {
            let config = input::file(self.caller.dirs.home.join(".aws/config"), input::SMALL).ok()?;
            region_of_profile(&config, &variable("AWS_PROFILE").unwrap_or("default".into()))
        };
        let named = named_values("--region", self.args, self.variable).pop();
        let named = named.or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION"));
        named.or_else(in_config).unwrap_or("us-east-1".into())
    }
}

/// As it is written, and not by its scheme.
fn has_port(url: &str) -> bool {
    let authority = url.split('/').nth(2).unwrap_or_default();
    authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

fn region_of_profile(config: &str, profile: &str) -> Option<String> {
    let mut is_in_profile = false;
    for line in config.lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            is_in_profile = header.trim_end_matches(']').trim_start_matches("profile ").trim() == profile;
        } else if is_in_profile
            && let Some((key, value)) = line.split_once('=')
            && key.trim() == "region"
        {
            return Some(value.trim().into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_profile_has_its_own_region() {
        let config =
            "[default]\r\nregion = eu-west-1\r\n[profile work]\nsso_region = x\nregion=ap-south-1\n[profile bare]\n";
        let regions = ["default", "work", "bare"].map(|profile| region_of_profile(config, profile));
        assert_eq!(regions, [Some("eu-west-1".into()), Some("ap-south-1".into()), None]);
    }
}
