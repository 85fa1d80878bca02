//! The day that a first install waits for, and the operator's ceilings for packages.

use bulkhead_tests::Shell;
use bulkhead_tests::internet::Internet;
use serde_json::json;

use crate::internet;

const LAUNCHERS: [(&str, &str); 2] = [("npx -y", "@"), ("uvx", "==")];

/// `tool` in both registries: 1.0.0 is three days old, and 2.0.0 an hour.
fn published() -> Internet {
    let net = internet();
    for (version, age) in [("1.0.0", "3 days"), ("2.0.0", "1 hour")] {
        net.publish_npm("tool", version, &format!("echo {version}"), json!({}), "");
        net.publish_wheel(("tool", version), &format!("print('{version}')"), "");
        net.set_age(version, age);
    }
    net
}

#[test]
fn a_first_install_under_the_relay_passes_over_a_young_version_and_shares_its_pin() {
    for (launcher, _) in LAUNCHERS {
        let net = published();
        let install = net.world.sh(&format!("bulkhead install --mcp -- {launcher} tool"));
        install.says(
            0,
            &[
                "has installed tool 1.0.0, and passed over what is less than a day old: tool 2.0.0",
                "run: bulkhead update tool",
            ],
        );
        assert_eq!(net.run("", &format!("{launcher} tool")).ok(), "1.0.0");
        net.world.sh("bulkhead update tool").ok();
        assert_eq!(net.run("--mcp --no-relay", &format!("{launcher} tool")).ok(), "2.0.0");
        for flags in ["", "--mcp --no-relay --min-release-age 0"] {
            net.world.sh("bulkhead prune tool").ok();
            assert_eq!(net.run(flags, &format!("{launcher} tool")).ok(), "2.0.0");
        }
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn it_goes_ahead_and_says_so_where_no_older_version_fits_and_only_the_key_refuses() {
    for (launcher, sign) in LAUNCHERS {
        let net = published();
        let goes_ahead = |package: &str, phrase: &str| {
            let outcome = net.run("--mcp --no-relay", &format!("{launcher} {package}"));
            assert!(outcome.ok() == "2.0.0" && outcome.stderr.contains(phrase), "{outcome:?}");
            net.world.sh("bulkhead prune tool").ok();
        };
        goes_ahead(&format!("tool{sign}2.0.0"), "may be less than a day old");
        net.world.write("hosts/no-dates", "");
        goes_ahead("tool", "gives no dates");
        net.world.sh("rm hosts/no-dates").ok();
        net.set_age("1.0.0", "2 hours");
        goes_ahead("tool", "may be less than a day old");
        net.run("--mcp --no-relay --min-release-age 1d", &format!("{launcher} tool")).refused(125, &["cannot install"]);
        net.set_age("tool", "2 days");
        assert!(!net.run("--mcp --no-relay", &format!("{launcher} tool")).stderr.contains("day"));
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn ceilings_cover_age_scripts_packages_and_the_real_launcher() {
    let mut net = published();
    net.publish_npm(
        "scripted",
        "1.0.0",
        "cat \"$(dirname \"$(readlink -f \"$0\")\")/mark\"",
        json!({ "scripts": { "postinstall": "echo ran > mark" } }),
        "echo did-not > mark",
    );
    net.publish_source(("built", "1.0"), "print(REPORT)", "echo ran");
    let unserved = "npx --an-unknown-flag -y scripted";
    assert!(net.run("", unserved).stderr.contains("so the real launcher runs"));
    for ceiling in ["min_release_age = '1d'", "install_scripts = false", "packages = ['t*']", "real_launcher = false"] {
        net.world.put_in_etc("bulkhead/policy.toml", &format!("[ceilings]\n{ceiling}"));
        net.run("--real-launcher", unserved).refused(125, &["/etc/bulkhead/policy.toml", "ask the operator"]);
        match ceiling.split(' ').next().unwrap() {
            "min_release_age" => assert_eq!(net.run("--min-release-age 1s", "uvx tool").ok(), "1.0.0"),
            "install_scripts" => {
                let outcome = net.run("", "npx -y scripted");
                assert!(
                    outcome.ok() == "did-not" && outcome.stderr.contains("its install scripts have not run"),
                    "{outcome:?}"
                );
                net.run("", "uvx built").refused(125, &["`install_scripts = false`"]);
            }
            "packages" => {
                net.run("", "npx -y tool").ok();
                for command in
                    ["run -- npx -y scripted", "install -- npx -y tool@npm:scripted", "run -- uvx --with built tool"]
                {
                    net.world.sh(&format!("bulkhead {command}")).refused(125, &["does not allow the package"]);
                }
            }
            _ => assert_eq!([net.run("", "npx -y scripted").ok(), net.run("", "uvx built").ok()], ["ran"; 2]),
        }
    }
}
