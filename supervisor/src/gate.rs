//! Joins a server's sockets to its network gate, and words what the gate refuses.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use bulkhead_egress::injection::SecretInjector;
use bulkhead_egress::{Cause, Config, Gate, Proxies, Refusal, Report, Rules, Sockets};
use bulkhead_profiles::{Network, Plan};
use bulkhead_shim::Intercepted;
use bulkhead_store::DiagnosticCode;

use crate::audit::{Event, Log};
use crate::learn::Learner;
use crate::stderr::Notices;

/// All that the gate needs apart from the sandbox's sockets.
pub struct GateConfig {
    rules: Rules,
    proxies: Proxies,
    injector: Option<SecretInjector>,
    inward: Vec<TcpListener>,
}

impl GateConfig {
    /// Reads the proxy's password, so it must come after the container has been cloned from this process.
    pub fn prepare(network: &Network, injector: Option<SecretInjector>, warnings: &mut Vec<String>) -> Result<Self> {
        let is_needed = !network.rules.allow.is_empty();
        let proxies = Proxies::from_variables(|name| if is_needed { std::env::var(name).ok() } else { None })?;
        let mut inward = Vec::new();
        for &port in &network.listen {
            match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
                Ok(listener) => inward.push(listener),
                // Often another copy of the same server, and most runs never need the port.
                Err(error) => warnings.push(format!(
                    "cannot listen on 127.0.0.1:{port}, so nothing reaches the server there: {error}\n  \
                     if it needs that port, end the program that has it"
                )),
            }
        }
        Ok(Self { rules: network.rules.clone(), proxies, injector, inward })
    }

    pub fn open(
        self,
        inside: Intercepted,
        plan: &Plan,
        notices: &Notices,
        audit: &Log,
        learner: Option<Learner>,
    ) -> Result<Gate> {
        let place = format!("{} in {}", plan.name.table(), plan.policy.display());
        let reporter = Reporter {
            place,
            key: if plan.is_install_step { "install_allow" } else { "allow" },
            notices: notices.clone(),
            audit: audit.clone(),
        };
        let config = Config {
            lookups: learner.as_ref().map(Learner::lookups),
            rules: self.rules,
            proxies: self.proxies,
            lender: self.injector,
            report: Box::new(move |report| match (&report, &learner) {
                (Report::Refusal(refusal), Some(learner)) if !learner.refused(refusal) => {}
                _ => reporter.report(report),
            }),
        };
        let Intercepted { udp, listeners, socket_maker } = inside;
        let inner_socket = Arc::new(move |ipv6| socket_maker.tcp_socket(ipv6).map_err(std::io::Error::other));
        Gate::new(config, Sockets { listeners, dns: udp, inward: self.inward, inner_socket })
    }
}

struct Reporter {
    /// Where a rule for this server would go.
    place: String,
    key: &'static str,
    notices: Notices,
    audit: Log,
}

impl Reporter {
    fn report(&self, report: Report) {
        let code = match &report {
            Report::Refusal(refusal) if refusal.remedy().is_some() => DiagnosticCode::HostBlocked,
            Report::Refusal(Refusal { cause: Cause::Unreachable(_), .. }) => DiagnosticCode::HostUnreachable,
            _ => DiagnosticCode::Other,
        };
        let (message, event) = match report {
            Report::Refusal(refusal) => (self.describe(&refusal), denial_record(&refusal)),
            Report::Undelivered { after } => (
                format!(
                    "a host had not taken the server's last bytes {} seconds after its end, and was cut off",
                    after.as_secs()
                ),
                None,
            ),
            Report::Muted { for_good } => {
                let how_long = if for_good { "from here on" } else { "for a while" };
                (format!("too many refusals: {how_long} they are only counted"), Some(Event::DenialsMuted))
            }
        };
        self.notices.report(code, &message);
        if let Some(event) = event {
            self.audit.record_or_say(event, &self.notices);
        }
    }

    fn describe(&self, refusal: &Refusal) -> String {
        let port = refusal.port.map(|port| format!(":{port}")).unwrap_or_default();
        let target = refusal.host.as_ref().map_or("a request".into(), |host| format!("{host}{port}"));
        let what = match &refusal.cause {
            Cause::NoRule => format!("blocked {target}"),
            Cause::Denied(rule) => format!("blocked {target}, by the rule deny = [\"{rule}\"]"),
            Cause::PrivateAddress(address) => format!("blocked {target}, which is at the private address {address}"),
            Cause::SpecialAddress(address) => {
                format!("blocked {target}, which is at {address}, where no name may lead")
            }
            Cause::NoName if refusal.host.is_none() => "blocked a lookup of something that is not a host's name".into(),
            Cause::NoName => format!("blocked {target}, where only names are allowed, and the server gave none"),
            Cause::TooMany(things) => format!("refused {target}, because the server has too many {things}"),
            Cause::Request { method, path, why } => format!("refused {method} {target}{path}, because {why}"),
            Cause::NoHandshake(why) => format!(
                "the server would not take the gate for {target}, which has a secret: {why}\n  \
                 if it pins certificates or needs HTTP/2, it has to hold the secret: use `env`, or `hold_secrets = true`"
            ),
            Cause::Unreachable(why) => format!("cannot reach {target}: {why}"),
        };
        let Some(rule) = refusal.remedy() else { return what };
        // A lookup does not say which port it is for.
        let other_ports = if refusal.port.is_none() { "  (or HOST:PORT, for a port other than 443)" } else { "" };
        format!("{what}\n  to allow it, add to {}:  {} = [\"{rule}\"]{other_ports}", self.place, self.key)
    }
}

fn denial_record(refusal: &Refusal) -> Option<Event<'static>> {
    let reason = match refusal.cause {
        Cause::NoRule => "no_rule",
        Cause::Denied(_) => "deny_rule",
        Cause::PrivateAddress(_) => "private_address",
        Cause::SpecialAddress(_) => "special_address",
        Cause::NoName => "no_name",
        Cause::TooMany(_) => "too_many",
        Cause::Request { .. } => "request",
        Cause::Unreachable(_) | Cause::NoHandshake(_) => return None,
    };
    let request =
        if let Cause::Request { method, path, .. } = &refusal.cause { Some(format!("{method} {path}")) } else { None };
    Some(Event::Denied { request, host: refusal.host.as_ref().map(ToString::to_string), port: refusal.port, reason })
}
