//! That the catalog, the cases and the manual's table fit each other, and that nine in ten servers ask nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::Table;

use crate::case::Case;

const MANUAL: &str = include_str!("../../../../docs/servers.md");

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "toml")).collect()
}

fn cases() -> Vec<Case> {
    files_in("popular").iter().map(|path| Case::read(path).unwrap()).collect()
}

/// By registry and name. No two files have the same.
fn catalog() -> BTreeMap<(String, String), Table> {
    let mut entries = BTreeMap::new();
    for path in files_in("../profiles/builtin/catalog") {
        let file: BTreeMap<String, BTreeMap<String, Table>> =
            toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        for (registry, packages) in file {
            for (name, entry) in packages {
                assert!(entries.insert((registry.clone(), name.clone()), entry).is_none(), "{name}");
            }
        }
    }
    entries
}

/// The cells of each row.
fn rows() -> Vec<Vec<&'static str>> {
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.trim_matches(['|', ' ']).split(" | ").collect()).collect()
}

#[test]
fn each_package_of_the_catalog_is_proven_by_a_call() {
    let spelled = |name: &str| name.replace('.', "-");
    let mut proven: BTreeSet<String> = bulkhead_tests::catalog::cases().iter().map(|it| spelled(&it.package)).collect();
    proven.extend(cases().iter().filter(|case| case.left_out.is_none()).map(|case| spelled(&case.package)));
    for ((registry, name), entry) in catalog() {
        let grants_nothing = entry.keys().all(|key| ["runs_anything", "commands"].contains(&key.as_str()));
        assert!(registry == "oci" || grants_nothing || proven.contains(&spelled(&name)), "{name}");
    }
}

#[test]
fn no_entry_has_home_and_no_image_has_a_secret_injected() {
    for ((registry, name), entry) in catalog() {
        let paths = ["read", "write", "offer"].into_iter().filter_map(|key| entry.get(key)?.as_array()).flatten();
        assert!(
            paths.filter_map(toml::Value::as_str).all(|path| !["~", "~/", "/", "~/.config"].contains(&path)),
            "{name}"
        );
        assert!(registry != "oci" || !entry.keys().any(|key| key.starts_with("secret")), "{name}");
    }
}

#[test]
fn the_manual_has_a_row_for_each_case_and_the_right_totals() {
    let listed: BTreeSet<String> = rows().iter().map(|row| row[0].to_owned()).collect();
    assert_eq!(listed, cases().iter().map(Case::title).collect());
    let counted: Vec<_> = rows().into_iter().filter(|row| row.len() == 4 && row[0].ends_with('`')).collect();
    let unasked = counted.iter().filter(|row| row[2] == "works" || row[2].starts_with("1 answer, for ")).count();
    let asked =
        counted.iter().filter(|row| ["works", "works, with a note", "1 answer", "2 answers"].contains(&row[3])).count();
    assert!(unasked * 100 >= counted.len() * 90, "{unasked} of {}", counted.len());
    for figure in [unasked, asked] {
        assert!(MANUAL.contains(&format!("{figure} of {}", counted.len())), "{figure} of {}", counted.len());
    }
    assert!(!MANUAL.contains("FAILS") && !MANUAL.contains("LACKS") && !MANUAL.contains("FALSE"));
}
