//! Whatever a server lists, its manifest gives that back or nothing, and a change to it can be shown on a terminal.

use std::path::Path;

use bulkhead_settings::inert;
use serde_json::{Value, json};

use crate::manifest::{Manifest, Signature};
use crate::pins::{Definition, Kind, PinPlace, diff};

/// The first line is what was listed, and the rest is what comes later. It uses `folder`, and empties it.
pub fn check(bytes: &[u8], folder: &Path) {
    let text = String::from_utf8_lossy(bytes);
    let (first, later) = text.split_once('\n').unwrap_or((&text, ""));
    check_stored(first, later, folder);

    let (Ok(old), Ok(new)) = (serde_json::from_str::<Value>(first), serde_json::from_str::<Value>(later)) else {
        return;
    };
    let [old, new] = [old, new].map(|value| Definition::new(Kind::Tool, value, "/work"));
    assert!(old.says_same_as(&old) && old.says_same_as(&new) == new.says_same_as(&old));
    for line in diff(Some(&old), Some(&new), inert::visible) {
        assert!(!line.contains(|it: char| it.is_control() || ('\u{202a}'..='\u{202e}').contains(&it)), "{line:?}");
    }
}

fn check_stored(body: &str, damage: &str, folder: &Path) {
    let manifest = Manifest {
        folder: folder.join("manifest"),
        shared_name: String::new(),
        working_folder: "/work".into(),
        has_fixed_resources: false,
        pins: PinPlace::default(),
    };
    let handshake = json!({ "protocolVersion": "2025-11-25", "capabilities": {} });
    let list = Signature::of("resources/list", &Value::Null, Some(&handshake)).expect("a list is kept");
    manifest.record(&list, Some(body)).expect("there is room");
    assert_eq!(manifest.recall(&list), Ok(Some(body.into())));

    for file in manifest.folder.read_dir().expect("it was made").flatten() {
        let kept = std::fs::read(file.path()).expect("it was written");
        let start = &kept[..damage.len() % (kept.len() + 1)];
        std::fs::write(file.path(), [start, damage.as_bytes()].concat()).expect("there is room");
    }
    assert!(manifest.recall(&list).ok().flatten().is_none_or(|recalled| recalled == body));
    std::fs::remove_dir_all(&manifest.folder).expect("it was made");
}

#[test]
fn the_kept_cases_hold() {
    let folder = tempfile::tempdir().unwrap();
    for case in std::fs::read_dir("../fuzz/cases/manifests").unwrap() {
        check(&std::fs::read(case.unwrap().path()).unwrap(), folder.path());
    }
}
