//! Reads input up to a limit, and refuses what is longer.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// For a list of variables, a secret, or another program's settings.
pub const SMALL: u64 = 1 << 20;
/// For a policy, or an OCI config.
pub const LARGE: u64 = 16 << 20;

fn bytes(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let message = format!("it is larger than {} MiB\n  check that it is the file you meant", limit >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// For another program's file, which that program reads whatever its bytes.
pub fn lossy_text(source: impl Read, limit: u64) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&bytes(source, limit)?).into_owned())
}

pub fn text(source: impl Read, limit: u64) -> io::Result<String> {
    String::from_utf8(bytes(source, limit)?)
        .map_err(|_| io::Error::new(ErrorKind::InvalidData, "it is not text\n  save it as UTF-8"))
}

/// Without a byte order mark. It waits for a FIFO's writer, so it is only for a file that the user has chosen.
pub fn file(path: impl AsRef<Path>, limit: u64) -> io::Result<String> {
    Ok(text(File::open(path)?, limit)?.trim_start_matches('\u{feff}').to_owned())
}

/// A secret, without the line end that an editor adds.
pub fn secret(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(file(path, SMALL)?.trim_end_matches(['\r', '\n']).to_owned())
}
