//! Whatever the text, a rule is shown as it was understood, and a ceiling that includes it allows all that it does.

use super::address::{Class, classify};
use super::{Host, Rule, Rules};

/// Each line is tried as a rule, and as a host.
pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let rules: Vec<Rule> = text.lines().take(8).filter_map(|line| line.parse().ok()).collect();
    let hosts: Vec<Host> = text.lines().take(8).filter_map(|line| line.parse().ok()).collect();
    for host in &hosts {
        assert_eq!(host.to_string().parse().as_ref(), Ok(host));
    }
    for rule in &rules {
        assert_eq!(rule.to_string().parse().as_ref(), Ok(rule));
        let port = rule.allowed_ports().last;
        let allows = |allow: &Rule, deny: &[Rule], host: &Host| {
            let rules = Rules { allow: vec![allow.clone()], deny: deny.to_vec() };
            match host {
                Host::Name(name) => rules.check_name(name, port).is_ok(),
                Host::Address(address) => rules.check_address(*address, port, |_| false).is_ok(),
            }
        };
        for host in hosts.iter().filter(|host| allows(rule, &[], host)) {
            assert!(!allows(rule, std::slice::from_ref(rule), host), "{rule} does not deny {host}");
            assert!(!matches!(host, Host::Address(it) if classify(*it) == Class::Unusable), "{rule} allows {host}");
            for ceiling in rules.iter().filter(|ceiling| ceiling.includes(rule)) {
                assert!(allows(ceiling, &[], host), "{ceiling} includes {rule}, but not {host}");
            }
        }
    }
}

#[test]
fn the_kept_cases_hold() {
    for case in std::fs::read_dir("../fuzz/cases/rules").unwrap() {
        check(&std::fs::read(case.unwrap().path()).unwrap());
    }
}
