//! Which pages a server may ask to have opened in the user's browser. An address can carry data to its host.

use bulkhead_egress::{Host, Rule};
use bulkhead_policy::{OPEN_PAGE, Permission};
use bulkhead_settings::inert;
use url::Url;

use super::finding::{Finding, Offer, Weight};
use super::ways_out::{ENGINE_PORT, SPECIAL_ADDRESS, is_metadata_service};
use crate::builtin::LEARNING;
use crate::plan::Sandbox;

/// Lower ports are the system's services'.
const FIRST_CALLBACK_PORT: u16 = 1024;

#[derive(Clone)]
#[non_exhaustive]
pub struct Page {
    /// As a browser writes it, so that the browser finds the host in it that was judged.
    pub address: String,
    /// Its origin, and each of its ports after a `+`. The user's yes is for this.
    pub name: String,
    /// The ports of `localhost` at which the server expects the browser.
    pub ports: Vec<u16>,
}

fn is_web_page(url: &Url) -> bool {
    ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none()
}

fn port_on_localhost(url: &Url) -> Option<u16> {
    let is_local = url.scheme() == "http" && ["localhost", "127.0.0.1", "[::1]"].contains(&url.host_str()?);
    url.port().filter(|port| is_local && *port >= FIRST_CALLBACK_PORT && !LEARNING.engine_ports.contains(port))
}

impl Page {
    /// Whether `address` is written as a browser would write it, and is at the origin with which `name` starts.
    pub fn has_origin_of(address: &str, name: &str) -> bool {
        let Ok(url) = Url::parse(address) else { return false };
        let origin = url.origin().ascii_serialization();
        is_web_page(&url) && url.as_str() == address && name.split('+').next() == Some(&origin)
    }

    /// The page comes with the finding if it is offered.
    pub fn judge(typed: &str, sandbox: &Sandbox) -> (Finding, Option<Self>) {
        let finding = |what: &str, offer| Finding {
            attempt: format!("open {what} in the user's browser"),
            weight: Weight::Refusal,
            offer,
        };
        let url = Url::parse(typed).ok().filter(is_web_page);
        let host = url.as_ref().and_then(|url| url.host_str()?.parse::<Host>().ok());
        let Some((url, host)) = url.zip(host) else {
            return (finding(&inert::quoted(typed), Err("is no web page, so the user has to open it".into())), None);
        };
        let origin = url.origin().ascii_serialization();
        let what = format!("a page of {}", inert::quoted(&origin));
        let rule = Rule::allowing(host, url.port_or_known_default(), false);
        let (network, own_port) = (&sandbox.network.rules, port_on_localhost(&url));
        let is_reached = network.allow.iter().any(|allowing| allowing.includes(&rule));
        let is_for_sign_in = sandbox.decision.relay.sign_in_hosts.iter().any(|named| named.includes(&rule))
            && is_below_ceilings(&rule, sandbox);
        let objection = if is_metadata_service(&rule) {
            Some(SPECIAL_ADDRESS)
        } else if LEARNING.engine_ports.contains(&rule.allowed_port()) {
            Some(ENGINE_PORT)
        } else if network.deny.iter().any(|denying| denying.denies(&rule)) {
            Some("is a host that the policy denies it")
        } else if !is_reached && own_port.is_some() && !is_below_ceilings("*", sandbox) {
            // Its own page can send the browser on to any host.
            Some(super::judge::ABOVE_CEILINGS)
        } else {
            None
        };
        if let Some(why) = objection {
            return (finding(&what, Err(why.into())), None);
        }
        if !is_reached && !is_for_sign_in && own_port.is_none() {
            let attempt = format!("open {what} in the user's browser, since it may not reach that host");
            return (Finding { attempt, ..finding("", offer_host(&rule, sandbox)) }, None);
        }
        let callbacks = url.query_pairs().filter(|(name, _)| name == "redirect_uri");
        let mut ports: Vec<u16> =
            callbacks.filter_map(|(_, value)| port_on_localhost(&Url::parse(&value).ok()?)).take(1).collect();
        if !is_reached && let Some(port) = own_port.filter(|port| !ports.contains(port)) {
            ports.push(port);
        }
        let name = ports.iter().fold(origin, |name, port| format!("{name}+{port}"));
        let offer = Offer::of(Permission::new(OPEN_PAGE, &name));
        (finding(&what, Ok(offer)), Some(Self { address: url.into(), name, ports }))
    }
}

fn is_below_ceilings(rule: impl std::fmt::Display, sandbox: &Sandbox) -> bool {
    sandbox.decision.ceilings.check_permission(&Permission::new("allow", rule), "/".as_ref()).is_ok()
}

fn offer_host(rule: &Rule, sandbox: &Sandbox) -> Result<Offer, String> {
    let permission = Permission::new("allow", rule);
    if !is_below_ceilings(rule, sandbox) {
        return Err(super::judge::ABOVE_CEILINGS.into());
    }
    if sandbox.decision.denied.iter().any(|denied| denied.denies(&permission)) {
        return Err("is a host that the user has denied it".into());
    }
    Ok(Offer::of(permission))
}

#[cfg(test)]
mod tests {
    use super::Page;

    #[test]
    fn only_a_web_page_at_the_named_origin_has_it() {
        for name in ["https://ok.test", "https://ok.test+8080"] {
            assert!(Page::has_origin_of("https://ok.test/login?next=a+b", name));
            for other in ["https://ok.test.evil.test/", "https://ok.test@evil.test/", "http://ok.test/", "-x"] {
                assert!(!Page::has_origin_of(other, name), "{other}");
            }
            assert!(!Page::has_origin_of("https://ok.test/\u{1b}[2J", name));
        }
        assert!(!Page::has_origin_of("file:///canary.desktop", "null"));
    }
}
