//! Examples, and seeded property tests against plain models. Nothing here touches a network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;

use super::address::{Class, classify};
use super::{Cause, Hostname, Rule, Rules};

fn rules(allow: &[&str], deny: &[&str]) -> Rules {
    let parse = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
    Rules { allow: parse(allow), deny: parse(deny) }
}

fn vet(rules: &Rules, name: &str, address: &str, port: u16) -> Result<(), Cause> {
    rules.vet(&name.parse().unwrap(), address.parse().unwrap(), port, |own| own.to_string() == "11.0.0.99")
}

fn dials(rules: &Rules, address: &str, port: u16) -> bool {
    rules.check_address(address.parse().unwrap(), port, |own| own.to_string() == "11.0.0.99").is_ok()
}

#[test]
fn rules_are_read_as_people_write_them() {
    for (written, meant) in [
        ("API.GitHub.com.", "api.github.com"),
        (" db.example.com:5432 ", "db.example.com:5432"),
        ("https://api.github.com/v3?x=1", "api.github.com:443"),
        ("https://registry.example/@scope/name", "registry.example:443"),
        ("HTTP://example.com", "example.com:80"),
        ("postgres://db.example.com:5432/app", "db.example.com:5432"),
        ("https://*.example.com/*", "*.example.com:443"),
        ("http://[::1]:8080/", "[::1]:8080"),
        ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
        ("10.1.2.3/32", "10.1.2.3"),
        ("[fd00::]/8:22", "[fd00::]/8:22"),
        ("private:*.corp.example", "private:*.corp.example"),
        ("private:5432", "private:5432"),
        ("localhost:3000-3010", "localhost:3000-3010"),
        ("private:my-db.example:1-1", "private:my-db.example:1"),
        ("http://[::1]:80-81/", "[::1]:80-81"),
    ] {
        assert_eq!(written.parse::<Rule>().unwrap().to_string(), meant);
    }
}

#[test]
fn a_bad_rule_is_told_how_to_write_itself() {
    for (written, advice) in [
        ("", "letters, digits"),
        ("api.github.com/v3", "leave out the path"),
        ("a.com,b.com", "a rule of its own"),
        ("*example.com", "*.example.com"),
        ("api.*.com", "*.example.com"),
        (".example.com", "*.example.com"),
        ("example.com:0", "1 to 65535"),
        ("example.com:*", "1 to 65535"),
        ("example.com:+80", "1 to 65535"),
        ("localhost:3010-3000", "its first and its last"),
        ("localhost:3000-", "its first and its last"),
        ("::1", "in brackets"),
        ("[fe80::1%eth0]:80", "no zone"),
        ("127.1", "four decimal numbers"),
        ("0x7f000001", "four decimal numbers"),
        ("010.0.0.1", "no leading zeros"),
        ("10.1.2.3/16", "first address"),
        ("0.0.0.0:80", "localhost:PORT"),
        ("private:*", "before a name"),
        ("bücher.example", "xn--"),
        ("a\0.com", "letters, digits"),
        ("a.com\r\nb.com", "letters, digits"),
        ("postgres://db.example.com", "and its port"),
        ("postgres://me:hunter2@db.example.com:5432", "leave out the user"),
        ("postgres://me:12/hunter2@db.example.com:5432", "leave out the user"),
    ] {
        let error = written.parse::<Rule>().unwrap_err();
        assert!(
            error.contains(advice) && !error.contains("hunter2") && !error.contains(['\0', '\r']),
            "{written:?}: {error}"
        );
    }
}

#[test]
fn whatever_parses_prints_as_the_same_rule() {
    let pieces = [
        "*",
        ".",
        ".",
        "a",
        "B",
        "com",
        "-",
        "_",
        ":",
        ":80",
        "/",
        "/8",
        "[",
        "]",
        "::",
        "[::1]",
        "10.0.0.0",
        "1",
        "0x",
        "private:",
        "https://",
        "localhost",
        "%",
        "\0",
        " ",
        "@",
        "é",
    ];
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..200_000 {
        let text: String = (0..random.usize(1..7)).map(|_| random.choice(pieces).unwrap()).collect();
        if let Ok(rule) = text.parse::<Rule>() {
            let printed = rule.to_string();
            assert_eq!(printed.parse().as_ref(), Ok(&rule), "{text:?}");
            assert!(
                printed.bytes().all(|it| it.is_ascii_graphic() && !it.is_ascii_uppercase() && !b"%@".contains(&it)),
                "{text:?}"
            );
            assert!(rule.includes(&rule), "{text:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 5000, "only {accepted} rules were tried");
}

#[test]
fn names_match_as_a_label_by_label_model_says() {
    let mut random = Rng::with_seed(2);
    let labels = |random: &mut Rng| {
        (0..random.usize(1..4)).map(|_| random.choice(["a", "b", "ab", "ba"]).unwrap()).collect::<Vec<_>>()
    };
    let mut allowed = 0;
    for _ in 0..50_000 {
        let mut model = || (random.bool(), labels(&mut random), random.choice([None, Some(443), Some(80)]).unwrap());
        let (allow, deny) = ([model(), model(), model()], [model()]);
        let text = |(wild, labels, port): &(bool, Vec<&str>, Option<u16>)| {
            format!(
                "{}{}{}",
                if *wild { "*." } else { "" },
                labels.join("."),
                port.map_or(String::new(), |it| format!(":{it}"))
            )
        };
        let parse = |models: &[_]| models.iter().map(|model| text(model).parse().unwrap()).collect();
        let rules = Rules { allow: parse(&allow), deny: parse(&deny) };

        let (name, port) = (labels(&mut random), random.choice([443, 80]).unwrap());
        let matches =
            |wild: bool, own: &[&str]| if wild { name.len() > own.len() && name.ends_with(own) } else { name == own };
        let expected = allow.iter().any(|(wild, own, at)| matches(*wild, own) && at.unwrap_or(443) == port)
            && !deny.iter().any(|(wild, own, at)| matches(*wild, own) && at.unwrap_or(port) == port);
        let name: Hostname = name.join(".").to_uppercase().parse().unwrap();
        assert_eq!(rules.check_name(&name, port).is_ok(), expected, "{name}:{port} under {rules:?}");
        assert_eq!(rules.ports_of(&name).is_ok_and(|ports| ports.contains(&port)), expected);
        allowed += usize::from(expected);

        let only = |rule: &Rule| Rules { allow: vec![rule.clone()], deny: Vec::new() }.check_name(&name, port).is_ok();
        assert!(!rules.allow[0].includes(&rules.allow[1]) || only(&rules.allow[0]) || !only(&rules.allow[1]));
    }
    assert!(allowed > 2000, "only {allowed} names were allowed");
}

#[test]
fn addresses_are_classified_as_the_standard_library_and_the_rfcs_say() {
    let mut random = Rng::with_seed(3);
    for _ in 0..300_000 {
        let near = [0, 10, 100, 127, 169, 172, 192, 198, 203, 223, 224, 240, 255, random.u8(..)];
        let second = [0, 15, 16, 18, 19, 20, 31, 32, 51, 63, 64, 127, 128, 168, 254, random.u8(..)];
        let third = [0, 2, 100, 113, random.u8(..)];
        let v4 = Ipv4Addr::new(
            random.choice(near).unwrap(),
            random.choice(second).unwrap(),
            random.choice(third).unwrap(),
            random.u8(..),
        );
        let is_set_aside = matches!(
            v4.octets(),
            [0 | 240.., ..]
                | [100, 64..128, ..]
                | [198, 18 | 19, ..]
                | [192, 0, 0, _]
                | [192, 88, 99, _]
                | [168, 63, 129, 16]
        );
        let is_special =
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || v4.is_multicast() || v4.is_documentation();
        let class = classify(v4.into());
        assert_eq!(class == Class::Public, !is_special && !is_set_aside, "{v4}");
        assert!(!v4.is_link_local() || class == Class::LinkLocal, "{v4}");

        let translated = Ipv6Addr::from_bits(0x64_ff9b << 96 | u128::from(v4.to_bits()));
        assert_eq!([classify(v4.to_ipv6_mapped().into()), classify(translated.into())], [class; 2], "{v4}");
        assert_ne!(classify(v4.to_ipv6_compatible().into()), Class::Public, "{v4}");

        let v6 = Ipv6Addr::from_bits(random.u128(..));
        let is_global = matches!(v6.segments(), [0x2003..0x3fff, ..] | [0x2000, ..]);
        assert!(!is_global || classify(v6.into()) == Class::Public, "{v6}");
        assert!(v6.segments()[0] >> 13 == 1 || classify(v6.into()) != Class::Public, "{v6}");
        assert_eq!(v6.is_unicast_link_local(), classify(v6.into()) == Class::LinkLocal, "{v6}");
    }
}

#[test]
fn a_range_holds_exactly_its_addresses() {
    let mut random = Rng::with_seed(4);
    for _ in 0..20_000 {
        let prefix = random.u32(8..=32);
        let mask = u32::MAX << (32 - prefix);
        let first = (10 << 24 | random.u32(..1 << 24)) & mask;
        let rules = rules(&[&format!("{}/{prefix}:22", Ipv4Addr::from_bits(first))], &[]);
        let tried = Ipv4Addr::from_bits(first ^ 1 << random.u32(..24));
        for address in [IpAddr::from(tried), tried.to_ipv6_mapped().into()] {
            assert_eq!(
                dials(&rules, &address.to_string(), 22),
                tried.to_bits() & mask == first,
                "{address} under {rules:?}"
            );
            assert!(!dials(&rules, &address.to_string(), 443));
        }
    }
}

#[test]
fn a_name_leads_to_a_private_address_only_where_its_rule_says_so() {
    let rules = rules(
        &["a.example", "private:a.example:22", "db:5432", "*.db:5432", "b.example", "10.9.0.0/16", "*"],
        &["11.6.0.0/16"],
    );
    assert_eq!(vet(&rules, "a.example", "11.0.0.1", 443), Ok(()));
    for private in ["10.0.0.1", "127.0.0.1", "::1", "fd12::1", "::ffff:192.168.0.1", "64:ff9b::10.0.0.1"] {
        assert!(matches!(vet(&rules, "a.example", private, 443), Err(Cause::PrivateAddress(_))), "{private}");
        assert_eq!([vet(&rules, "a.example", private, 22), vet(&rules, "db", private, 5432)], [Ok(()), Ok(())]);
        assert!(vet(&rules, "x.db", private, 5432).is_err() && vet(&rules, "db", private, 443).is_err());
    }
    assert_eq!(vet(&rules, "b.example", "10.9.0.1", 443), Ok(()), "the address has a rule of its own");
    assert!(matches!(vet(&rules, "a.example", "11.6.0.1", 443), Err(Cause::Denied(_))));
    assert!(
        vet(&rules, "a.example", "11.0.0.99", 443).is_ok() && vet(&rules, "other.example", "11.0.0.99", 443).is_err()
    );
}

#[test]
fn only_a_literal_rule_reaches_a_link_local_address() {
    let wide = rules(&["*", "0.0.0.0/0", "[::]/0", "169.254.0.0/16", "private:a.example", "db"], &[]);
    for special in [
        "169.254.169.254",
        "::ffff:169.254.169.254",
        "64:ff9b::169.254.169.254",
        "fe80::1",
        "fd00:ec2::254",
        "0.0.0.0",
        "::",
    ] {
        assert!(!dials(&wide, special, 443), "{special}");
        assert!(vet(&wide, "a.example", special, 443).is_err() && vet(&wide, "db", special, 443).is_err(), "{special}");
    }
    assert!(dials(&rules(&["169.254.169.254:80"], &[]), "169.254.169.254", 80));
}

#[test]
fn the_star_reaches_public_addresses_that_are_not_the_callers_own() {
    let star = rules(&["*"], &["11.0.0.2"]);
    let reached = ["11.0.0.1", "2600::1", "11.0.0.2", "11.0.0.99", "::ffff:11.0.0.99", "10.0.0.1", "127.0.0.1"]
        .map(|it| dials(&star, it, 443));
    assert_eq!(reached, [true, true, false, false, false, false, false]);
    assert!(!dials(&star, "11.0.0.1", 80) && !dials(&Rules::default(), "11.0.0.1", 443));
}

#[test]
fn a_range_of_ports_holds_exactly_its_ports() {
    let rules = rules(&["localhost:3000-3004"], &["localhost:3001-3002"]);
    let open: Vec<u16> = (2990..3010).filter(|port| dials(&rules, "127.0.0.1", *port)).collect();
    assert_eq!(open, [3000, 3003, 3004]);
    let (allow, deny) = (&rules.allow[0], &rules.deny[0]);
    assert_eq!([allow.includes(deny), deny.includes(allow), deny.denies(allow)], [true, false, false]);
}

#[test]
fn only_a_name_that_a_rule_spells_out_leads_to_a_vpns_stand_in_address() {
    let rules = rules(&["a.example", "*.b.example", "*"], &["198.19.0.0/16"]);
    let leads_there = |name| vet(&rules, name, "198.18.0.5", 443).is_ok();
    assert_eq!(["a.example", "x.b.example", "other.example"].map(leads_there), [true, false, false]);
    assert!(vet(&rules, "a.example", "198.19.0.5", 443).is_err() && !dials(&rules, "198.18.0.5", 443));
    assert!(rules.vet(&"a.example".parse().unwrap(), "198.18.0.1".parse().unwrap(), 443, |_| true).is_err());
}
