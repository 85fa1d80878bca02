//! What a tarball and a .deb have beside the programs. `tests/bed/with-release` has installed one.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use bulkhead_tests::{Shell, World};

fn share() -> String {
    format!("{}/share", std::env::var("PREFIX").unwrap())
}

#[test]
fn the_programs_are_static() {
    let loaders = "for file in $BIN/bulkhead $(printf \"$BIN/bulkhead-%s \" hook pull remote shim) /usr/bin/true; do readelf -l $file | grep -c INTERP; done | xargs";
    assert_eq!(World::with("").sh(loaders).ok(), "0 0 0 0 0 1");
}

#[test]
fn each_command_has_a_man_page() {
    let world = World::with("");
    for (page, phrase) in
        [("bulkhead", "SEE ALSO"), ("bulkhead-run", "--allow"), ("bulkhead-hook-install", "--dry-run")]
    {
        let shown = world.sh(&format!("MANPATH={}/man man {page}", share()));
        assert!(shown.ok().contains(phrase) && shown.stderr.is_empty(), "{shown:?}");
    }
}

#[test]
fn bash_completes_a_command_and_a_flag() {
    let complete = |line: &str| {
        let script = format!(
            ". {}/bash-completion/completions/bulkhead; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _bulkhead bulkhead \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo $COMPREPLY",
            share()
        );
        World::with("").sh(&format!("bash -c {}", bulkhead_tests::quote(script))).ok().to_owned()
    };
    assert_eq!([complete("bulkhead doc"), complete("bulkhead run --all")], ["doctor", "--allow"]);
}

#[test]
fn the_schema_the_profiles_and_the_licences_are_there() {
    let script = "jq -r .title bulkhead/policy.schema.json; grep -ho '^profile [a-z-]*' bulkhead/apparmor/*
                  zgrep -c '^==== rustls v' doc/bulkhead/third-party-licences.gz";
    let found = World::with("").sh(&format!("cd {}; {script}", share()));
    assert_eq!(found.ok(), "Bulkhead policy\nprofile bulkhead\nprofile bulkhead-shim\nprofile bulkhead-container\n1");
}

#[test]
fn the_charts_image_loads_and_has_the_version_that_the_packaged_chart_asks_for() {
    let script = format!(
        "cd {}/dist; sha256sum --check --quiet SHA256SUMS && docker load --quiet --input bulkhead-installer-*.tar > /dev/null
         version=$(tar xOf bulkhead-*.tgz bulkhead/Chart.yaml | sed -n 's/^appVersion: //p')
         docker run --rm localhost/bulkhead-installer:$version --version",
        bulkhead_tests::stage().display()
    );
    assert_eq!(
        bulkhead_tests::docker::Host.sh(&script).ok(),
        format!("bulkhead-installer {}", env!("CARGO_PKG_VERSION"))
    );
}
