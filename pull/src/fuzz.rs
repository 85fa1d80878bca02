//! Whatever its layers hold, an image changes nothing outside its own folder, and has no device or set-id file.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tar::{EntryType, Header};

use crate::layer::Tree;

/// Each line is an entry: its type, its name and its target, with spaces between them. An empty line begins the next
/// layer, and a `%` stands for the folder around the image. It uses `folder`, and empties it.
pub fn check(bytes: &[u8], folder: &Path) {
    let (around, layer) = (folder.join("around"), folder.join("layer"));
    let (root, canary) = (around.join("root"), around.join("canary"));
    fs::create_dir_all(&root).and_then(|()| fs::write(&canary, "canary")).expect("there is room");
    let state = || canary.symlink_metadata().map(|it| (it.ino(), it.len(), it.mode(), it.nlink(), it.mtime())).ok();
    let (before, mut tree) = (state(), Tree::new(&root).expect("it was made"));

    let filled = bytes.split(|byte| *byte == b'%').collect::<Vec<_>>().join(around.as_os_str().as_bytes());
    let lines: Vec<&[u8]> = filled.split(|byte| *byte == b'\n').take(40).collect();
    for entries in lines.split(|line| line.is_empty()) {
        fs::write(&layer, entries.iter().flat_map(|line| entry(line)).collect::<Vec<u8>>()).expect("there is room");
        if tree.apply(File::open(&layer).expect("it was written"), "tar").is_err() {
            break;
        }
    }
    assert_eq!((state(), around.read_dir().expect("it was made").count()), (before, 2));
    check_kinds(&root);
    fs::remove_dir_all(around).expect("its owner can remove an image");
}

/// Whatever its type, its content is its target, so that it can be another entry's long name or attributes.
fn entry(line: &[u8]) -> Vec<u8> {
    let mut words = line.splitn(3, |byte| *byte == b' ');
    let [kind, name, target] = [(); 3].map(|()| words.next().unwrap_or_default());
    let mut header = Header::new_gnu();
    let fields = header.as_old_mut();
    for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, target)] {
        let length = text.len().min(field.len());
        field[..length].copy_from_slice(&text[..length]);
    }
    header.set_entry_type(EntryType::new(kind.first().copied().unwrap_or(0)));
    header.set_mode(0o6777);
    header.set_size(target.len() as u64);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), target].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn check_kinds(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let file = entry.metadata().expect("it was listed");
        assert!(file.mode() & 0o6000 == 0 && (file.is_dir() || file.is_file() || file.is_symlink()), "{entry:?}");
        if file.is_dir() {
            check_kinds(&entry.path());
        }
    }
}

#[test]
fn the_kept_cases_hold() {
    let folder = tempfile::tempdir().unwrap();
    for case in fs::read_dir("../fuzz/cases/layers").unwrap() {
        check(&fs::read(case.unwrap().path()).unwrap(), folder.path());
    }
}
