//! A log's two files: whole lines, however many write at once, and whoever is killed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

/// At this size the log replaces the older one, and a new one begins.
const ROTATE_AT: u64 = 8 << 20;
/// How far back the start of a torn line is looked for.
const LONGEST_LINE: u64 = 1 << 20;
/// How often and how long a writer waits for the lock, which a process that is stopped may hold for ever.
const PATIENCE: (u32, Duration) = (2000, Duration::from_micros(500));

fn older(path: &Path) -> PathBuf {
    path.with_extension("1.jsonl")
}

fn is_named(file: &File, path: &Path) -> bool {
    file.metadata().is_ok_and(|own| path.metadata().is_ok_and(|named| named.ino() == own.ino()))
}

pub fn append(path: &Path, line: &[u8]) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let is_alone = (0..PATIENCE.0).any(|attempt| {
        std::thread::sleep(PATIENCE.1 * attempt.min(1));
        file.try_lock().is_ok()
    });
    if !is_alone {
        return file.write_all(line);
    }
    let length = without_torn_line(&file)?;
    // A full disk may take a part of it.
    if let Err(error) = file.write_all(line) {
        let _ = file.set_len(length);
        return Err(error);
    }
    if length + line.len() as u64 >= ROTATE_AT && is_named(&file, path) {
        std::fs::rename(path, older(path))?;
    }
    Ok(())
}

/// A writer that is killed can leave the start of a line. Returns the file's length.
fn without_torn_line(file: &File) -> io::Result<u64> {
    let (length, mut last) = (file.metadata()?.len(), [b'\n']);
    file.read_at(&mut last, length.saturating_sub(1))?;
    if last == [b'\n'] {
        return Ok(length);
    }
    let start = length.saturating_sub(LONGEST_LINE);
    let mut tail = vec![0; usize::try_from(length - start).map_err(io::Error::other)?];
    file.read_exact_at(&mut tail, start)?;
    let whole = tail.iter().rposition(|byte| *byte == b'\n').map(|at| start + at as u64 + 1);
    let whole = whole.unwrap_or(if start == 0 { 0 } else { length });
    file.set_len(whole).map(|()| whole)
}

/// Reads the log from its oldest record on, and can be asked again for what has been added since.
pub struct Reader {
    path: PathBuf,
    file: Option<BufReader<File>>,
}

fn open(path: &Path) -> Result<Option<BufReader<File>>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(BufReader::new).map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

impl Reader {
    pub fn new(path: PathBuf) -> Result<Self> {
        Ok(Self { file: open(&older(&path))?, path })
    }

    /// `None` at the end, for now.
    pub fn next_record(&mut self) -> Result<Option<Value>> {
        loop {
            // Asked first, so that no line which comes just before a rotation is missed.
            let is_current = self.file.as_ref().is_some_and(|file| is_named(file.get_ref(), &self.path));
            if let Some(file) = &mut self.file
                && let Some(record) = next_whole(file)?
            {
                return Ok(Some(record));
            }
            match if is_current { None } else { open(&self.path)? } {
                Some(next) => self.file = Some(next),
                None => return Ok(None),
            }
        }
    }
}

fn next_whole(file: &mut BufReader<File>) -> io::Result<Option<Value>> {
    loop {
        let mut line = Vec::new();
        file.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            // It is still being written, or will be taken back.
            return file
                .seek(io::SeekFrom::Current(-i64::try_from(line.len()).map_err(io::Error::other)?))
                .map(|_| None);
        }
        if let Ok(record) = serde_json::from_slice(&line) {
            return Ok(Some(record));
        }
    }
}
