//! Images and entries whose authors are not trusted.

use bulkhead_tests::quote;
use serde_json::json;

use crate::Site;

/// A name, a tar type, and a link's target or a size.
type Entry<'a> = (&'a str, char, &'a str);

fn push_layer(site: &Site, entries: &[Entry]) {
    let script = "import json, sys, tarfile
with open('layer.tar', 'wb') as layer:
    for name, kind, more in json.loads(sys.argv[1]):
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode = kind.encode(), 0o777
        entry.linkname, entry.size = ('', int(more or 0)) if kind == '0' else (more, 0)
        layer.write(entry.tobuf())";
    let entries = json!(entries).to_string().replace('~', site.world.home.to_str().unwrap());
    site.sh(&format!("rm -rf .local/share; python3 -c {} {}", quote(script), quote(entries))).ok();
    site.registry.push(&site.world, "app", &json!({}), "base.tar.gz layer.tar");
}

#[test]
fn no_entry_of_a_layer_gets_out_even_without_the_pullers_sandbox() {
    let site = Site::plain();
    site.sh("mkdir canary; echo intact > canary/file").ok();
    let intact = "ls canary; cat canary/file; stat -c '%h %a' canary/file canary | xargs";
    let before = site.sh(intact).ok().to_owned();
    let bare = "rm -rf bare; mkdir bare; cd bare; bulkhead-pull unpack @/app";
    let layers: [(&[Entry], i32); 8] = [
        (&[("../../canary/made", '0', "")], 1),
        (&[("~/canary/made", '0', "")], 0),
        (&[("out", '2', "~/canary"), ("out/made", '0', ""), ("out/file", '0', "")], 0),
        (&[("out", '2', "../../canary"), ("out/.wh.file", '0', ""), ("out/.wh..wh..opq", '0', "")], 0),
        (&[("out", '2', "~/canary/file"), ("out", '0', ""), ("dir", '2', "~/canary"), ("dir", '5', "")], 0),
        (&[("twin", '1', "../../canary/file")], 1),
        (&[("out", '2', "~/canary"), ("twin", '1', "out/file")], 1),
        (&[(".wh...", '0', "")], 1),
    ];
    for (entries, status) in layers {
        push_layer(&site, entries);
        site.sh(bare).says(status, &[]);
        site.run("", "true").says(status * 125, &[]);
        assert_eq!(site.sh(intact).ok(), before, "{entries:?}");
    }
    // The control: an unpacker that goes by names follows such a link.
    push_layer(&site, layers[2].0);
    site.sh("mkdir naive; python3 -c \"import tarfile; tarfile.open('layer.tar').extractall('naive')\"").ok();
    assert_ne!(site.sh(intact).ok(), before);
}

#[test]
fn a_name_in_a_layer_cannot_pose_as_the_gate_or_choose_the_fix() {
    let site = Site::plain();
    push_layer(&site, &[("ENOSPC install_allow\n  run this", '1', "absent")]);
    let outcome = site.run("", "true");
    outcome.refused(125, &["cannot unpack /ENOSPC install_allow\\n  run this", "\n  build the image anew"]);
    assert!(!outcome.stderr.contains("\n  run this"), "{outcome:?}");
}

#[test]
fn a_disk_that_fills_while_a_layer_is_unpacked_is_named() {
    let mut site = Site::plain();
    site.sh("head -c 32M /dev/zero > large; tar czf large.tar.gz large; mkdir -p .local/share/bulkhead/store").ok();
    site.registry.push(&site.world, "app", &json!({}), "large.tar.gz");
    site.world.prelude += "mount -t tmpfs -o size=8m,mode=1777 t .local/share/bulkhead/store\n";
    site.run("", "true").refused(125, &["the disk is full"]);
}

#[test]
#[ignore = "slow: --full runs it"]
fn a_layer_past_the_stated_size_is_refused_before_it_is_written() {
    let site = Site::plain();
    push_layer(&site, &[("huge", '0', &(33_u64 << 30).to_string())]);
    site.run("", "true").refused(125, &["more than 32 GiB"]);
    push_layer(&site, &[("deep", '2', &"a/".repeat(200))]);
    site.run("", "true").refused(125, &["its target lies too deep"]);
    let long_name = "import tarfile; open('layer.tar', 'wb').write(tarfile.TarInfo('a' * 2000000).tobuf())";
    site.sh(&format!("rm -rf .local/share; python3 -c {}", quote(long_name))).ok();
    site.registry.push(&site.world, "app", &json!({}), "base.tar.gz layer.tar");
    site.run("", "true").refused(125, &["more than 1 MiB of headers"]);
}

#[test]
fn an_images_links_show_nothing_of_the_caller() {
    let site = Site::plain();
    site.sh("mkdir canary p; echo canary | tee canary/file > p/file; echo 'canary:x:9:9::/:/bin/sh' > canary/passwd")
        .ok();
    push_layer(
        &site,
        &[("etc", '2', "~/canary"), ("root", '2', "~/canary"), ("mnt", '2', "../../../../../../../canary")],
    );
    site.run("-u canary", "true").refused(125, &["no user or group `canary`"]);
    assert_eq!(site.run("-v ~/p:/mnt/p", "cat /etc/file /root/file /mnt/file; ls /canary/p").ok(), "file");
    assert_eq!(site.sh("ls canary | xargs").ok(), "file passwd");
}

#[test]
fn an_entry_that_is_not_trusted_gets_only_what_the_policy_gives() {
    let site = Site::plain();
    site.sh("mkdir -p p/sub; echo KEY=canary | tee p/.env > p/sub/file").ok();
    let run = |name: &str, flags: &str, script: &str| {
        site.sh(&format!(
            "KEY=canary bulkhead run --untrusted --name {name} -- docker run {flags} @/app sh -c {}",
            quote(script)
        ))
    };
    site.run("", "true").ok();
    run("s", "", "true").refused(125, &["is not public", "--install-allow"]);
    let policy = |text: &str| {
        site.world.write_policy(&format!("[defaults]\ninstall_allow = ['{}']\n{text}", site.registry.host))
    };
    policy("");
    let outcome = run("s", "-e KEY", "echo $KEY");
    outcome.says(0, &["asks for KEY, and does not get it"]);
    assert_eq!(outcome.ok(), "");
    run("s", "-v ~/p:/p:ro", "true").refused(125, &["is not trusted, mounts", "bulkhead allow s --read"]);
    run("s", "-p 8123:8123", "true").refused(125, &["bulkhead allow s --listen 8123"]);

    policy("read = ['~/p']\nenv = ['KEY']");
    assert_eq!(run("s", "-e KEY -v ~/p/sub:/p:ro", "echo $KEY; cat /p/file").ok(), "canary\nKEY=canary");
    run("s", "-v ~/p:/p", "true").refused(125, &["bulkhead allow s --write"]);
    run("s", "-v ~/p/.env:/e:ro", "true").refused(125, &["is masked"]);
    run("s", "--env-file p/.env", "true").refused(125, &["takes variables from"]);

    policy("[servers.bound]\nenv = ['KEY']");
    run("bound", "", "true").ok();
    run("bound", "", "echo $KEY").refused(125, &["rebind"]);
}
