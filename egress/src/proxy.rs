//! The caller's upstream proxy, and which hosts go around it.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use bulkhead_settings::Url;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use crate::rules::{HTTP, split_port};
use crate::{Host, Hostname};

/// The variables that may hold a proxy's password. Each is also read in lower case, which wins.
pub const PROXY_VARIABLES: [&str; 2] = ["HTTPS_PROXY", "HTTP_PROXY"];

/// It counts where one of those is not set.
pub const FALLBACK_PROXY_VARIABLE: &str = "ALL_PROXY";
const SOCKS_PORT: u16 = 1080;

/// Has no `Debug`: it holds a password.
pub(crate) struct Proxy {
    pub host: Host,
    pub port: u16,
    pub protocol: Protocol,
}

pub(crate) enum Protocol {
    /// With a whole header line for its login, or nothing.
    Http { authorization: String },
    /// With its user and password.
    Socks { login: Option<(String, String)> },
}

#[derive(Default)]
pub struct Proxies {
    https: Option<Proxy>,
    http: Option<Proxy>,
    exceptions: Vec<Exception>,
    warning: Option<String>,
}

enum Exception {
    All,
    Domain(Hostname, Option<u16>),
    Range(IpNet, Option<u16>),
}

impl Proxies {
    /// `variable` looks one up in the caller's environment.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let read = |name: &str| {
            [&name.to_lowercase(), name].into_iter().filter_map(&variable).find(|it| !it.trim().is_empty())
        };
        let parse = |name: &str| {
            let advice =
                || format!("{name} cannot be used. Write it as http://[USER:PASSWORD@]HOST:PORT, or with socks5h://");
            read(name).map(|url| Proxy::parse(url.trim()).with_context(advice)).transpose()
        };
        let mut warning = None;
        let [https, http] = PROXY_VARIABLES.map(|name| match parse(name) {
            // Most programs do not read this one, so it stops no server.
            Ok(None) => parse(FALLBACK_PROXY_VARIABLE).or_else(|error| {
                warning = Some(format!("{error:#}"));
                Ok(None)
            }),
            other => other,
        });
        // Other programs pass over an entry that they cannot read, and so must this one.
        let exceptions = read("NO_PROXY").unwrap_or_default().split([',', ' ']).filter_map(Exception::parse).collect();
        Ok(Self { https: https?, http: http?, exceptions, warning })
    }

    /// About a variable that is passed over.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    pub(crate) fn for_host(&self, host: &Host, port: u16) -> Option<&Proxy> {
        let is_local = matches!(host, Host::Address(address) if address.is_loopback());
        let proxy = if port == HTTP { &self.http } else { &self.https };
        if is_local || self.exceptions.iter().any(|exception| exception.covers(host, port)) {
            return None;
        }
        proxy.as_ref()
    }
}

impl Proxy {
    /// No error repeats the text.
    fn parse(text: &str) -> Result<Self> {
        // Leniently, since no other program reads this URL from here: a password may have any character.
        let url = Url::parse_lenient(text).or_else(|| Url::parse_lenient(&format!("http://{text}")));
        let url = url.context("it is not a URL")?;
        let login =
            url.expose_credentials().map(|credentials| credentials.split_once(':').unwrap_or((credentials, "")));
        let (protocol, usual_port) = match url.scheme() {
            "http" => (Protocol::Http { authorization: login.map(basic_header).unwrap_or_default() }, HTTP),
            "socks" | "socks5" | "socks5h" => {
                let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
                (
                    Protocol::Socks { login: login.map(|(user, password)| (decoded(user), decoded(password))) },
                    SOCKS_PORT,
                )
            }
            _ => bail!("the proxy must speak plain HTTP or SOCKS 5"),
        };
        let (host, port) = split_port(url.without_scheme().trim_end_matches('/')).map_err(|advice| anyhow!(advice))?;
        Ok(Self {
            host: host.parse().map_err(|advice: &str| anyhow!(advice))?,
            port: port.unwrap_or(usual_port),
            protocol,
        })
    }
}

fn basic_header((user, password): (&str, &str)) -> String {
    let bytes: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
    format!("Proxy-Authorization: Basic {}\r\n", base64::engine::general_purpose::STANDARD.encode(bytes))
}

impl Exception {
    fn parse(entry: &str) -> Option<Self> {
        if entry == "*" {
            return Some(Self::All);
        }
        if let Ok(range) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
            return Some(Self::Range(range, None));
        }
        let (host, port) = split_port(entry.trim_start_matches(['*', '.'])).ok()?;
        Some(match host.parse().ok()? {
            Host::Name(domain) => Self::Domain(domain, port),
            Host::Address(address) => Self::Range(address.into(), port),
        })
    }

    fn covers(&self, host: &Host, port: u16) -> bool {
        match (self, host) {
            (Self::All, _) => true,
            (Self::Domain(_, Some(own)) | Self::Range(_, Some(own)), _) if *own != port => false,
            (Self::Domain(domain, _), Host::Name(name)) => name == domain || name.is_below(domain),
            (Self::Range(range, _), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxies(variables: &[(&str, &str)]) -> Result<Proxies> {
        Proxies::from_variables(|name| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| (*value).into()))
    }

    #[test]
    fn no_proxy_is_read_as_curl_reads_it() {
        let exceptions = "corp.example, .inner.test,*.wild.test,port.test:8443,10.0.0.0/8,fd00::1,<local>";
        let proxies = proxies(&[("HTTPS_PROXY", "p:3128"), ("no_proxy", exceptions), ("NO_PROXY", "*")]).unwrap();
        let is_proxied = |host: &str, port| proxies.for_host(&host.parse().unwrap(), port).is_some();
        for direct in
            ["corp.example", "a.corp.example", "inner.test", "a.wild.test", "10.1.1.1", "[fd00::1]", "127.0.0.1"]
        {
            assert!(!is_proxied(direct, 443), "{direct}");
        }
        assert!(["notcorp.example", "port.test", "11.1.1.1"].iter().all(|host| is_proxied(host, 443)));
        assert!(!is_proxied("port.test", 8443) && !is_proxied("other.test", 80));
    }

    #[test]
    fn credentials_are_decoded_and_never_repeated() {
        let login = |url| {
            let proxy = proxies(&[("https_proxy", url)]).unwrap().https.unwrap();
            match proxy.protocol {
                Protocol::Http { authorization } => format!("{} {authorization}", proxy.port),
                Protocol::Socks { login } => format!("{} {login:?}", proxy.port),
            }
        };
        assert_eq!(login("http://me:p%40ss@[::1]:8080/"), "8080 Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
        assert_eq!(login("me:1/2@p:8080"), "8080 Proxy-Authorization: Basic bWU6MS8y\r\n");
        assert_eq!(login("socks5h://me:p%40ss@p"), r#"1080 Some(("me", "p@ss"))"#);
        for url in ["socks4://me:hunter2@p:1", "http://me:hunter2", "http://me:hunter2@p:port"] {
            let error = format!("{:#}", proxies(&[("HTTP_PROXY", url)]).err().unwrap());
            assert!(error.contains("HTTP_PROXY cannot be used") && !error.contains("hunter2"), "{error}");
        }
    }
}
