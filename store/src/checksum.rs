//! One digest of all that is in an installed tree, by which damage to it is found.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::digest;

const CHUNK: u64 = 1 << 20;
/// A package can make a sparse file of any size.
const MAX_CHUNKS: usize = 1024;

/// It follows no link. What cannot be read counts as such.
pub fn of_tree(root: &Path) -> String {
    let (mut pending, mut parts, mut buffer) = (vec![root.to_owned()], Vec::new(), Vec::new());
    while let Some(path) = pending.pop() {
        let content = match path.symlink_metadata() {
            Ok(it) if it.is_dir() => {
                pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
                "folder".into()
            }
            Ok(it) if it.is_symlink() => path.read_link().unwrap_or_default().into_os_string().into_vec(),
            Ok(it) if it.is_file() => {
                let is_executable = it.permissions().mode() & 0o100 != 0;
                format!("{} {is_executable} {}", it.len(), of_file(&path, &mut buffer).unwrap_or_default()).into_bytes()
            }
            _ => Vec::new(),
        };
        parts.push(digest([path.strip_prefix(root).unwrap_or(&path).as_os_str().as_encoded_bytes(), &content]));
    }
    parts.sort();
    digest(parts)
}

fn of_file(path: &Path, chunk: &mut Vec<u8>) -> io::Result<String> {
    let (file, mut parts) = (File::open(path)?, Vec::new());
    for _ in 0..MAX_CHUNKS {
        chunk.clear();
        if (&file).take(CHUNK).read_to_end(chunk)? == 0 {
            break;
        }
        parts.push(digest([&chunk]));
    }
    Ok(digest(parts))
}
