//! What one user has exported serves another, read-only.

use bulkhead_tests::mcp::{Client, Era};
use bulkhead_tests::{Shell, World, stage};
use serde_json::json;

use crate::internet;

const TIME: &str = "exec bulkhead run --mcp --name time --env SOME_TOKEN -- uvx mcp-server-time";

/// Has the folder `out` of `exporter` as what is preinstalled.
fn user_of_export(exporter: &World) -> World {
    let mut user = World::new(1001);
    user.prelude = format!(
        "export PATH=$PATH:{}/runtimes/bin SOME_TOKEN=second
         mount -t tmpfs t /var/lib; mount --mkdir --bind -o ro {}/out /var/lib/bulkhead\n",
        stage().display(),
        exporter.home.display()
    );
    user
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_trusted_entry_takes_no_manifest_that_an_untrusted_one_has_recorded() {
    let net = internet();
    let trusted = "exec bulkhead run --mcp --name time -- uvx mcp-server-time";
    let untrusted = trusted.replace("--mcp", "--mcp --untrusted");
    let mut first = Client::open(&net.world, &untrusted, Era::Initialize, false);
    let tools = first.tools();
    first.process.finish().ok();
    net.world.sh("bulkhead export out").ok();

    for (entry, starts) in [(untrusted.as_str(), 0), (trusted, 1)] {
        let other = user_of_export(&net.world);
        assert_eq!(Client::open(&other, entry, Era::Initialize, false).tools(), tools);
        assert_eq!(other.audited("start").len(), starts, "{entry}");
    }
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_new_user_with_another_token_installs_nothing_and_starts_nothing_until_a_call() {
    let net = internet();
    net.world.sh("bulkhead export out").refused(125, &["nothing is installed"]);
    let mut first = Client::open(&net.world, &format!("export SOME_TOKEN=first; {TIME}"), Era::Initialize, false);
    let tools = first.tools();
    first.process.finish().ok();
    assert!(net.world.sh("umask 077; bulkhead export out").ok().contains("until their first call: time"));
    net.world.sh("bulkhead export out").refused(125, &["is not empty"]);

    let other = user_of_export(&net.world);
    let seen = net.seen();
    let mut second = Client::open(&other, TIME, Era::Initialize, false);
    assert_eq!((second.tools(), other.audit_log().len()), (tools, 0));
    second.call("get_current_time", json!({ "timezone": "UTC" })).has(false, &["datetime"]);
    assert_eq!((other.audited("install").len(), net.seen()), (0, seen));
    assert!(other.sh("XDG_DATA_HOME=/var/lib bulkhead verify --offline").ok().contains("mcp-server-time"));
}
