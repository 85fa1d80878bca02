//! One of git's config files, as a list of settings.

use std::path::Path;

use gix_config::file::Metadata;

use super::{MAX_TEXT, read_file};

/// A setting whose key has one of these in it holds a credential.
const CREDENTIAL_KEYS: [&str; 6] = ["extraheader", "password", "smtppass", "token", "secret", "apikey"];

#[derive(Clone, PartialEq)]
pub struct Setting {
    /// In lower case, as is `key`.
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    pub value: String,
}

impl Setting {
    pub fn new(section: &str, key: &str, value: &str) -> Self {
        Self { section: section.into(), subsection: None, key: key.into(), value: value.into() }
    }

    /// Such as `core.autocrlf`. It leaves a subsection out.
    pub fn name(&self) -> String {
        format!("{}.{}", self.section, self.key)
    }

    /// `None` if nothing is left.
    pub fn without_credential(&self) -> Option<Self> {
        let is_inline_password = self.name() == "credential.helper" && self.value.contains("password=");
        let is_credential = self.key == "pass" || CREDENTIAL_KEYS.iter().any(|word| self.key.contains(word));
        if is_inline_password || is_credential && !self.is_switch() {
            return None;
        }
        let clean =
            |text: &String| if has_plain_user(text) { text.clone() } else { bulkhead_store::without_login(text) };
        Some(Self { subsection: self.subsection.as_ref().map(clean), value: clean(&self.value), ..self.clone() })
    }

    fn is_switch(&self) -> bool {
        ["true", "false"].contains(&self.value.as_str())
    }
}

/// The user in an SSH address is no credential, nor is the one that Bitbucket and Azure put into theirs. Anywhere else
/// a user with no password is likely to be a token.
fn has_plain_user(url: &str) -> bool {
    let Some(url) = bulkhead_settings::Url::parse_lenient(url) else { return false };
    let Some(user) = url.expose_credentials() else { return false };
    let (scheme, host) = (url.scheme(), url.without_scheme());
    // Azure takes a token in that place too, so only the name of the organization counts.
    let is_organization = host.starts_with(&format!("dev.azure.com/{user}/"));
    !user.contains([':', '/', '?', '#'])
        && (scheme.ends_with("ssh") || host.starts_with("bitbucket.org/") || is_organization)
}

/// `path` must have no link in it. `None` if git could not read it either.
pub fn read(path: &Path) -> Option<Vec<Setting>> {
    parse(&read_file(path, MAX_TEXT).ok()?)
}

fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    let file = gix_config::File::from_bytes_no_includes(bytes, Metadata::api(), Default::default()).ok()?;
    let mut settings = Vec::new();
    for section in file.sections() {
        let (header, mut seen) = (section.header(), Vec::new());
        for key in section.value_names().map(|key| key.to_lowercase()) {
            if seen.contains(&key) {
                continue;
            }
            // A key with no `=` means true.
            let is_bare = section.value_implicit(&key) == Some(None);
            let values = if is_bare { vec!["true".into()] } else { section.values(&key) };
            settings.extend(values.iter().map(|value| Setting {
                section: header.name().to_string().to_lowercase(),
                subsection: header.subsection_name().map(ToString::to_string),
                key: key.clone(),
                value: value.to_string(),
            }));
            seen.push(key);
        }
    }
    Some(settings)
}

/// The value that counts for a `name` such as `core.autocrlf`.
pub fn last<'a>(settings: &'a [Setting], name: &str) -> Option<&'a str> {
    settings.iter().rfind(|it| it.subsection.is_none() && it.name() == name).map(|it| it.value.as_str())
}

/// The file's text without its credentials, if it has any.
pub fn without_credentials(path: &Path) -> Option<String> {
    let settings = read(path)?;
    let clean: Vec<Setting> = settings.iter().filter_map(Setting::without_credential).collect();
    (clean != settings).then(|| text(&clean))
}

pub fn text(settings: &[Setting]) -> String {
    let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let (mut text, mut last_header) = (String::new(), String::new());
    for Setting { section, subsection, key, value } in settings {
        let subsection = subsection.as_ref().map(|name| format!(" \"{}\"", escaped(name))).unwrap_or_default();
        let header = format!("[{section}{subsection}]\n");
        if header != last_header {
            text += &header;
            last_header = header;
        }
        // Not every library that reads this understands quotes, so only a value that needs them gets them.
        let is_plain = !value.contains(['\\', '"', '\n', '#', ';']) && value.trim() == value;
        let value = if is_plain { value.clone() } else { format!("\"{}\"", escaped(value)) };
        text += &format!("\t{key} = {value}\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_the_same() {
        let source =
            "\u{feff}[User]\r\n Name = \"Pat \\\"P\\\" #1\" ; note\r\n[core]\r\n bare\r\n[a \"B.c\"]\r\nk=1\r\nk=2";
        let settings = parse(source.as_bytes()).unwrap();
        assert_eq!((last(&settings, "user.name"), last(&settings, "core.bare")), (Some("Pat \"P\" #1"), Some("true")));
        assert!(settings.len() == 4 && parse(text(&settings).as_bytes()) == Some(settings));
    }

    #[test]
    fn each_kind_of_credential_is_left_out() {
        let source = r#"[remote "a"]
            url = https://me:made-up@a.example/r
            url = https://me:12/made-up@a.example/r
            pushurl = ssh://git@a.example/r
            pushurl = https://pat@bitbucket.org/r
            [url "https://made-up@b.example/"]
            insteadOf = b:
            [http "https://c.example"]
            extraHeader = Authorization: Bearer made-up
            [credential]
            helper = "!f() { echo password=made-up; }; f"
            [github]
            token = made-up"#;
        let clean: Vec<Setting> =
            parse(source.as_bytes()).unwrap().iter().filter_map(Setting::without_credential).collect();
        let text = text(&clean);
        assert!(
            !text.contains("made-up")
                && text.contains("https://a.example/r")
                && text.contains("ssh://git@")
                && text.contains("pat@"),
            "{text}"
        );
    }

    #[test]
    fn only_azures_organization_is_a_plain_user_there() {
        assert!(has_plain_user("https://team@dev.azure.com/team/p/_git/r"));
        assert!(!has_plain_user("https://made-up-token@dev.azure.com/team/p/_git/r"));
    }
}
