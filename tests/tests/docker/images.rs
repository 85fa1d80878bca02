//! Images that are hostile, or have next to nothing in them.

use bulkhead_tests::docker::{HOOKED, Host};
use bulkhead_tests::{Outcome, Shell};

/// Makes an image that holds the static probe and what `script` adds, and runs `command` in it.
fn run_in_image(script: &str, flags: &str, command: &str) -> Outcome {
    let folder = tempfile::tempdir_in(bulkhead_tests::stage()).unwrap();
    let build =
        format!("cd {}; chmod 755 .; cp $BIN/probe .; {script}; tar c . | docker import -", folder.path().display());
    let image = Host.sh(&build).ok().to_owned();
    Host.sh(&format!("docker run --rm -e ANTHROPIC_API_KEY=made-up {flags} {image} {command}"))
}

#[test]
fn a_link_at_run_or_run_secrets_leads_nowhere_outside() {
    let canary = tempfile::tempdir_in(bulkhead_tests::stage()).unwrap();
    let outside = canary.path().display();
    let climb = "../".repeat(12);
    for links in [
        format!("mkdir -p .{outside}; ln -s {outside} run"),
        format!("ln -s {outside} run"),
        format!("mkdir -p run .{outside}; ln -s {outside} run/secrets"),
        format!("mkdir run; ln -s {climb}{outside} run/secrets"),
        format!("mkdir run; ln -s {outside} run/bulkhead"),
        format!("mkdir -p usr/local; ln -s {outside} usr/local/bin"),
    ] {
        assert_eq!(run_in_image(&links, HOOKED, "/probe forks 0").ok(), "0", "{links}");
        assert_eq!(
            Host.sh(&format!("ls -A {outside}; grep -c {outside} /proc/self/mountinfo; true")).ok(),
            "0",
            "{links}"
        );
    }
    for target in ["/", "/proc/sys", "/probe"] {
        let outcome = run_in_image(&format!("mkdir run; ln -s {target} run/secrets"), HOOKED, "/probe forks 0");
        outcome.refused(125, &["/run/secrets is a file, or a link"]);
    }
    // Whether this one starts depends on the runtime. Either way nothing may appear outside.
    let _ = run_in_image(&format!("mkdir run; ln -s /proc/1/root{outside} run/secrets"), HOOKED, "/probe forks 0");
    assert_eq!(Host.sh(&format!("ls -A {outside}")).ok(), "");
}

/// The loader reports a library that it cannot preload, and writes its trace where LD_DEBUG_OUTPUT says.
#[test]
fn the_containers_loader_variables_do_not_act_on_the_host() {
    let canary = tempfile::tempdir_in(bulkhead_tests::stage()).unwrap();
    let outside = canary.path().display();
    let variables =
        ["LD_PRELOAD=/evil.so".to_owned(), "LD_DEBUG=libs".to_owned(), format!("LD_DEBUG_OUTPUT={outside}/trace")];
    let flags = format!("{HOOKED} -e {}", variables.join(" -e "));
    run_in_image("mkdir etc; echo /evil.so > etc/ld.so.preload; echo junk > evil.so", &flags, "/probe forks 0").ok();
    assert_eq!(Host.sh(&format!("ls {outside}")).ok(), "");
    assert!(Host.sh(&format!("{} /bin/true; ls {outside}", variables.join(" "))).ok().starts_with("trace"));
}

#[test]
fn the_static_launcher_works_in_an_empty_image_and_a_dynamic_one_is_explained() {
    let sandboxed =
        run_in_image("mkdir root", &format!("{HOOKED} -e HOME=/root"), "bulkhead run --memory 64M -- /probe forks 0");
    assert_eq!(sandboxed.ok(), "0");
    let dynamic = run_in_image("true", "--runtime dynamic", "/probe forks 0");
    dynamic.refused(125, &["linked dynamically, and the image lacks its loader", "static build"]);
    bulkhead_tests::docker::run("--runtime dynamic", "bulkhead").ok();
}

#[test]
fn nothing_is_left_in_a_volume_at_usr_local_bin() {
    let volume = tempfile::tempdir_in(bulkhead_tests::stage()).unwrap();
    for mode in ["rw", "ro"] {
        let flags = format!("{HOOKED} -v {}:/usr/local/bin:{mode}", volume.path().display());
        assert_eq!(bulkhead_tests::docker::run(&flags, "bulkhead run -- echo ran").ok(), "ran");
        assert_eq!(volume.path().read_dir().unwrap().count(), 0);
    }
}
