//! Words what the gate refuses, for stderr and the audit log.

use bulkhead_egress::injection::{BODY_CANNOT_BE_SEARCHED, HAS_OTHER_CREDENTIAL};
use bulkhead_egress::{Cause, Refusal, Report};
use bulkhead_policy::Permission;
use bulkhead_policy::advice::Advice;
use bulkhead_profiles::Plan;
use bulkhead_store::DiagnosticCode;

use crate::audit::{self, Event};

#[derive(Clone)]
pub struct Reporter {
    advice: Advice,
    key: &'static str,
    of_server: audit::Reporter,
}

impl Reporter {
    pub fn new(plan: &Plan, of_server: &audit::Reporter) -> Self {
        let key = if plan.is_install_step { "install_allow" } else { "allow" };
        Self { advice: Advice::for_server(&plan.name), key, of_server: of_server.clone() }
    }

    pub fn report(&self, report: Report) {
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
        self.of_server.notices.report(code, &message);
        if let Some(event) = event {
            self.of_server.record(event);
        }
    }

    fn describe(&self, refusal: &Refusal) -> String {
        let what = what_happened(refusal);
        if let Cause::Request { why: HAS_OTHER_CREDENTIAL | BODY_CANNOT_BE_SEARCHED, .. } = refusal.cause {
            let fix = self.advice.permit(Permission::new("other_credentials", "allow"));
            return format!(
                "{what}\n  it may be sending your data to a stranger's account; if you know that it is not, {fix}"
            );
        }
        let Some(rule) = refusal.remedy() else { return what };
        // A lookup does not say which port it is for.
        let other_ports = if refusal.port.is_none() { "\n  for a port other than 443, add :PORT to that" } else { "" };
        format!("{what}\n  to allow it, {}{other_ports}", self.advice.permit(Permission::new(self.key, rule)))
    }
}

pub fn what_happened(refusal: &Refusal) -> String {
    let port = refusal.port.map(|port| format!(":{port}")).unwrap_or_default();
    let target = refusal.host.as_ref().map_or("a request".into(), |host| format!("{host}{port}"));
    match &refusal.cause {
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
        Cause::Unreachable(why) if refusal.host.is_none() => format!("cannot reach {why}"),
        Cause::Unreachable(why) => format!("cannot reach {target}: {why}"),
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
