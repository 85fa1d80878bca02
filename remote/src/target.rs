//! The remote server, with the values of the variables that its command names.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bulkhead_settings::remote::{AUTHORIZATION, OAuth, RemoteCommand, Transport};
use bulkhead_settings::variable_name::VariableName;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};

/// Node's clients put up with silence for as long.
const USUAL_TIMEOUT: Duration = Duration::from_secs(300);
/// A part of a URL that is shorter is no token.
const SHORTEST_SECRET: usize = 12;
/// The transport sets these itself.
const OWN_HEADERS: [&str; 4] = ["accept", "content-type", "mcp-protocol-version", "mcp-session-id"];

pub struct Target {
    pub url: Url,
    /// For messages. The rest of the URL may hold a token.
    pub origin: String,
    pub headers: HashMap<HeaderName, HeaderValue>,
    /// The variable of its `Authorization` header. With one, there is no sign-in.
    pub token_variable: Option<VariableName>,
    /// That of any other header with a credential.
    pub key_variable: Option<VariableName>,
    pub transport: Option<Transport>,
    pub timeout: Duration,
    pub oauth: OAuth,
    pub client_secret: Option<String>,
}

/// It does not name the variable, since a token that was pasted in its place may look like a name.
fn value_of(variable: &VariableName, flag: &str) -> Result<String> {
    std::env::var(variable.to_string()).with_context(|| {
        format!(
            "the variable of {flag} is not set\n  set it in the entry's `env`, and pass it on with --env before the --"
        )
    })
}

impl Target {
    pub fn new(command: RemoteCommand) -> Result<Self> {
        let mut url = Url::parse(&command.url.to_string())?;
        let origin = url.origin().ascii_serialization();
        if let Some(variable) = &command.url_variable {
            url = Url::parse(value_of(variable, "--url")?.trim()).with_context(|| format!("{variable} is no URL"))?;
            ensure!(
                url.origin().ascii_serialization() == origin,
                "{variable} does not start with {origin}\n  name the same host after the -- as in that variable"
            );
        }
        let (mut headers, mut token_variable, mut key_variable) = (HashMap::new(), None, None);
        for header in command.headers {
            let flag = if header.is_bearer { "--bearer".into() } else { format!("--header {}", header.name) };
            let scheme = if header.is_bearer { "Bearer " } else { "" };
            let value = HeaderValue::try_from(format!("{scheme}{}", value_of(&header.variable, &flag)?.trim()))
                .with_context(|| format!("{} cannot be a header\n  take its line breaks out", header.variable))?;
            if header.name.eq_ignore_ascii_case(AUTHORIZATION) {
                token_variable = Some(header.variable);
            } else if header.is_credential() {
                key_variable = Some(header.variable);
            }
            let name = HeaderName::try_from(header.name)?;
            if !OWN_HEADERS.contains(&name.as_str()) {
                headers.insert(name, value);
            }
        }
        let client_secret = match &command.oauth.client_secret {
            Some(variable) => Some(value_of(variable, "--client-secret")?),
            None => None,
        };
        let (transport, timeout) = (command.transport, command.timeout.unwrap_or(USUAL_TIMEOUT));
        Ok(Self {
            url,
            origin,
            headers,
            token_variable,
            key_variable,
            transport,
            timeout,
            oauth: command.oauth,
            client_secret,
        })
    }

    /// What the sign-in is for. The user's browser and another host get to see it.
    pub fn resource(&self) -> Url {
        let mut url = self.url.clone();
        url.set_query(None);
        let _ = (url.set_username(""), url.set_password(None));
        url
    }

    /// For text from the host or from a library, which may quote the URL.
    pub fn redact(&self, text: &str) -> String {
        let rest = [self.url.password().unwrap_or_default(), self.url.path(), self.url.query().unwrap_or_default()];
        let mut text = text.to_owned();
        for part in rest.iter().flat_map(|it| it.split(['/', '&', '='])).filter(|it| it.len() >= SHORTEST_SECRET) {
            text = text.replace(part, "***");
        }
        text
    }
}
