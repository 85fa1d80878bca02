//! `bulkhead verify`.

use bulkhead_tests::{Shell, quote, stage};
use serde_json::{Value, json};

use crate::internet;

fn record(id: &str, (ecosystem, name, version): (&str, &str, &str), more: Value) -> Value {
    let affected = json!([{ "package": { "ecosystem": ecosystem, "name": name }, "versions": [version] }]);
    let mut record = json!({ "id": id, "summary": "made up\u{1b}[2J", "affected": affected });
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    record
}

#[test]
fn advisories_are_found_at_any_depth_and_a_service_that_fails_is_no_all_clear() {
    let net = internet();
    net.publish_greeter("@scope/deep", "1.2.3");
    net.publish_npm("outer", "1.0.0", "echo", json!({ "dependencies": { "alias": "npm:@scope/deep@1" } }), "");
    net.publish_greeter("clean", "1.0.0");
    net.publish_wheel(("py_tool", "2.0"), "print()", "");
    net.world.sh("for it in 'npx outer' 'npx clean' 'uvx py_tool'; do bulkhead install -- $it || exit; done").ok();
    let records = json!([
        record("GHSA-aaaa", ("npm", "@scope/deep", "1.2.3"), json!({ "database_specific": { "severity": "HIGH" } })),
        record("MAL-2026-1", ("npm", "@scope/deep", "1.2.3"), json!({})),
        record("PYSEC-2026-1", ("PyPI", "py-tool", "2.0"), json!({})),
        record("GHSA-other-version", ("npm", "clean", "0.9.0"), json!({})),
        record("GHSA-withdrawn", ("npm", "clean", "1.0.0"), json!({ "withdrawn": "2026-01-01T00:00:00Z" })),
    ]);
    let mut osv =
        net.world.start(&format!("exec node {}/stand-ins/osv.mjs {}", stage().display(), quote(records.to_string())));
    let verify = format!("bulkhead verify --osv {}", osv.line());

    let all = net.world.sh(&verify);
    for phrase in [
        "2, MALWARE",
        "outer:\n  @scope/deep 1.2.3: MAL-2026-1 (MALWARE) made up",
        "GHSA-aaaa (high)",
        "py-tool 2.0: PYSEC-2026-1 (unrated)",
    ] {
        assert!(all.status == 1 && all.stdout.contains(phrase) && !all.stdout.contains('\u{1b}'), "{all:#?}");
    }
    for line in all.stdout.lines().filter_map(|line| line.split_once(": bulkhead ")) {
        assert!(!net.world.sh(&format!("bulkhead {}", line.1)).stderr.contains("Usage"), "{line:?}");
    }
    let clean: Value = serde_json::from_str(net.world.sh(&format!("{verify} clean --json")).ok()).unwrap();
    assert_eq!(
        clean["pins"],
        json!([{ "server": "clean", "packages": ["clean"], "files": "as installed", "advisories": [] }])
    );

    osv.finish().ok();
    let failed = net.world.sh(&format!("{verify} clean"));
    failed.says(125, &["has given no advisories", "--offline"]);
    assert!(failed.stdout.contains("not checked"));
}

#[test]
fn a_changed_file_is_found_and_the_advice_mends_it() {
    let net = internet();
    net.publish_greeter("a", "1.0.0");
    net.world.sh("bulkhead install -- npx a").ok();
    for change in ["echo >> package/node_modules/a/run.sh", "touch package/node_modules/more.js"] {
        assert!(net.world.sh("bulkhead verify --offline").ok().contains("as installed"));
        net.world.sh(&format!("cd .local/share/bulkhead/store/*/tree-*; {change}")).ok();
        let found = net.world.sh("bulkhead verify --offline");
        assert_eq!(found.status, 1, "{found:?}");
        net.world.sh(found.stdout.split_once("run: ").unwrap().1).ok();
    }
    net.world.sh("bulkhead verify --offline && echo '{' | tee .local/share/bulkhead/store/*/pin.json").ok();
    net.world.sh("bulkhead verify --offline").says(1, &["is damaged"]);
}
