//! The command of a remote server: its URL, and flags. `wrap` writes it, planning grants what it names, and the bridge obeys it.
//!
//! It names variables and never their values, so that no secret is in a command line.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::Url;
use crate::variable_name::VariableName;

/// The program that speaks to a remote server. It lies beside `bulkhead`.
pub const BRIDGE: &str = "bulkhead-remote";
/// This and a variable's name stand for the URL, where even its host is not written out.
pub const URL_IN: &str = "url-in:";
pub const AUTHORIZATION: &str = "Authorization";

/// A header whose name has one of these in it holds a credential.
const CREDENTIAL_WORDS: [&str; 8] = ["auth", "token", "key", "secret", "password", "credential", "cookie", "jwt"];
const FLAGS: &str = "--bearer VARIABLE, --header NAME=VARIABLE, --url VARIABLE, --transport http|sse, --timeout TIME, \
                     --client-id ID, --client-secret VARIABLE, --client-metadata URL, --scope SCOPE, --callback-port PORT";

pub struct RemoteCommand {
    pub url: Url,
    /// Has the whole URL, where that holds a secret. It must have the origin of `url`.
    pub url_variable: Option<VariableName>,
    pub headers: Vec<Header>,
    /// With `None`, HTTP is tried first.
    pub transport: Option<Transport>,
    pub timeout: Option<Duration>,
    pub oauth: OAuth,
}

pub struct Header {
    pub name: String,
    pub variable: VariableName,
    /// Whether `Bearer ` goes before the variable's value.
    pub is_bearer: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Http,
    Sse,
}

/// For a host that does not let clients register themselves.
#[derive(Clone, Default)]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<VariableName>,
    pub client_metadata: Option<String>,
    pub scopes: Vec<String>,
    pub callback_port: Option<u16>,
}

/// Whether a command with this first word is for a remote server, and names no program.
pub fn is_remote(word: &str) -> bool {
    is_url(word) || word.starts_with(URL_IN)
}
pub fn is_url(word: &str) -> bool {
    word.split_once("://").is_some_and(|(scheme, _)| ["http", "https"].contains(&scheme.to_ascii_lowercase().as_str()))
}

pub fn is_header_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Header {
    pub fn is_credential(&self) -> bool {
        CREDENTIAL_WORDS.iter().any(|word| self.name.to_ascii_lowercase().contains(word))
    }
}

impl RemoteCommand {
    /// No error repeats a value, which may be a pasted secret.
    pub fn parse(words: &[String]) -> Result<Self> {
        let (typed, flags) = words.split_first().filter(|(first, _)| is_url(first)).context("no URL is given")?;
        let url = Url::parse(typed)?;
        ensure!(
            !url.has_credentials(),
            "the URL has a password, which every user of this machine could read in a command line\n  \
             put the whole URL into a variable, and write: --env VARIABLE -- {} --url VARIABLE",
            url.origin()
        );
        let (headers, oauth) = (Vec::new(), OAuth::default());
        let mut command = Self { url, url_variable: None, headers, transport: None, timeout: None, oauth };
        let mut flags = flags.iter();
        while let Some(word) = flags.next() {
            ensure!(word.starts_with("--"), "only flags can follow a URL\n  they are: {FLAGS}");
            let (flag, value) = match word.split_once('=') {
                Some(pair) => pair,
                None => (word.as_str(), flags.next().with_context(|| format!("{word} lacks its value"))?.as_str()),
            };
            command.set(flag, value)?;
        }
        ensure!(
            command.oauth.client_secret.is_none() || command.oauth.client_id.is_some(),
            "--client-secret is given, but not whose it is\n  add --client-id"
        );
        Ok(command)
    }

    fn set(&mut self, flag: &str, value: &str) -> Result<()> {
        let variable = |name: &str| {
            name.parse::<VariableName>().map_err(|_| {
                anyhow!("{flag} takes the name of a variable, and not a value\n  put the value into the entry's `env`")
            })
        };
        match flag {
            "--bearer" => {
                self.headers.push(Header { name: AUTHORIZATION.into(), variable: variable(value)?, is_bearer: true });
            }
            "--header" => {
                let pair = value.split_once('=').filter(|(name, _)| is_header_name(name));
                let (name, value) =
                    pair.context("--header takes NAME=VARIABLE\n  put the value into the entry's `env`")?;
                self.headers.push(Header { name: name.into(), variable: variable(value)?, is_bearer: false });
            }
            "--url" => self.url_variable = Some(variable(value)?),
            "--transport" if value == "http" => self.transport = Some(Transport::Http),
            "--transport" if value == "sse" => self.transport = Some(Transport::Sse),
            "--transport" => bail!("--transport takes `http` or `sse`"),
            "--timeout" => {
                let time = humantime::parse_duration(value).ok().filter(|time| (1..=86_400).contains(&time.as_secs()));
                self.timeout = Some(time.context("--timeout takes a time from 1s to 24h, such as 20m")?);
            }
            "--client-id" => self.oauth.client_id = Some(value.into()),
            "--client-secret" => self.oauth.client_secret = Some(variable(value)?),
            "--client-metadata" => self.oauth.client_metadata = Some(value.into()),
            "--scope" => self.oauth.scopes.extend(value.split_whitespace().map(str::to_owned)),
            "--callback-port" => {
                let port = value.parse().ok().filter(|port| *port >= 1024);
                self.oauth.callback_port = Some(port.context("--callback-port takes a port from 1024 to 65535")?);
            }
            _ => bail!(
                "{flag} is no flag of a remote server\n  Bulkhead's own go before --, and these after the URL: {FLAGS}"
            ),
        }
        Ok(())
    }

    /// All that may hold a secret.
    pub fn secret_variables(&self) -> Vec<&VariableName> {
        let of_headers = self.headers.iter().filter(|header| header.is_credential()).map(|header| &header.variable);
        of_headers.chain(&self.url_variable).chain(&self.oauth.client_secret).collect()
    }

    /// Which server it is. A query does not count, since it may hold a token that changes.
    pub fn address(&self) -> String {
        let text = self.url.to_string();
        let path = text[self.url.origin().len()..].split(['?', '#']).next().unwrap_or_default();
        format!("{}{}", self.url.origin().to_ascii_lowercase(), path.trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<RemoteCommand> {
        RemoteCommand::parse(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn only_a_header_that_is_named_so_is_a_credential() {
        let command =
            parse("https://A.example/mcp/?k=v --bearer T --header=X-Api-Key=K --header X-Toolsets=S").unwrap();
        assert_eq!(command.headers.iter().map(Header::is_credential).collect::<Vec<_>>(), [true, true, false]);
        assert_eq!(command.address(), "https://a.example/mcp");
    }

    #[test]
    fn no_error_repeats_a_secret() {
        for line in [
            "https://me:made-up@a.example",
            "https://a.example made-up",
            "https://a.example --bearer made-up==",
            "https://a.example --header Authorization:made-up",
            "https://a.example --header A=made-up==",
            "https://a.example --token=made-up",
        ] {
            let error = format!("{:#}", parse(line).err().unwrap());
            assert!(!error.contains("made-up") && error.contains("\n  "), "{error}");
        }
    }
}
