//! Finds what variables such as `SSL_CERT_FILE` name, and whether that holds anything but certificates.

use std::ffi::OsStr;
use std::path::Path;

use bulkhead_policy::proposals::{Certificates, Places};
use bulkhead_policy::{Settings, Source, VARIABLES, Variable};

use super::places::once_writable;
use crate::dirs::Dirs;
use crate::paths::{Kind, MAX_SMALL_FILE, existing, read_small};

const MAX_FILES: usize = 2000;
const BLOCKS: [&str; 3] = ["CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CRL"];
/// How the lines begin that OpenSSL and the makers of bundles put before a certificate.
const LABELS: [&str; 5] = ["#", "subject=", "issuer=", "SHA1 Fingerprint=", "SHA256 Fingerprint="];
/// These are followed by indented lines.
const HEADINGS: [&str; 2] = ["Certificate:", "Bag Attributes"];

pub fn propose(settings: &Settings, places: &Places, dirs: &Dirs) -> Vec<Certificates> {
    let (variables, mut all) = (settings.variables(), Vec::new());
    for variable in &VARIABLES.certificates {
        let mut add = |value: &OsStr, source: &Source, is_for_server: bool| {
            for path in std::env::split_paths(value).filter(|path| !path.as_os_str().is_empty()) {
                let Ok(found) = existing(&places.working_folder.join(&path)) else { continue };
                // A relative path means something else in the sandbox, but the gate's TLS library follows it.
                let is_for_server = is_for_server && path.is_absolute();
                let is_systems = places.is_in_system(&found.path);
                let holds_nothing_else = is_for_server && !is_systems && is_pure(&found.path, found.kind);
                let needs_copy = is_for_server && !is_systems && !holds_nothing_else && found.kind == Kind::File;
                all.push(Certificates {
                    variable: variable.clone(),
                    source: source.clone(),
                    is_for_server,
                    holds_nothing_else,
                    certificates_alone: if needs_copy { certificates_in(&found.path) } else { None },
                    could_be_a_servers: !is_systems && could_be_a_servers(&found.path, dirs),
                    found,
                });
            }
        };
        let is_passed = variables.get(variable) == Some(&Variable::Passed);
        let own = if is_passed { None } else { variables.value(variable).zip(variables.source(variable)) };
        if let Some((value, source)) = own {
            add(value, source, true);
        }
        if let Some(value) = settings.environment().get(variable) {
            add(value, &Source::Caller, own.is_none());
        }
    }
    all
}

fn could_be_a_servers(path: &Path, dirs: &Dirs) -> bool {
    once_writable(path, dirs).is_some() || dirs.data.canonicalize().is_ok_and(|data| path.starts_with(data))
}

fn certificates_in(path: &Path) -> Option<String> {
    Some(blocks_of(&read_small(path)?)).filter(|blocks| !blocks.is_empty())
}

/// The whole certificates in `text`, and none of its other lines.
fn blocks_of(text: &str) -> String {
    let (mut blocks, mut open) = (String::new(), String::new());
    // Files that were joined may each begin with a byte order mark.
    for line in text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()) {
        if is_marker(line, "BEGIN") {
            open = format!("{line}\n");
        } else if open.is_empty() {
            continue;
        } else if is_marker(line, "END") {
            blocks += &format!("{open}{line}\n");
            open.clear();
        } else if is_base64(line) {
            open += &format!("{line}\n");
        } else {
            open.clear();
        }
    }
    blocks
}

fn is_marker(line: &str, word: &str) -> bool {
    BLOCKS.iter().any(|block| line.trim_matches('-') == format!("{word} {block}"))
}

fn is_base64(line: &str) -> bool {
    line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
}

fn is_pure(path: &Path, kind: Kind) -> bool {
    if kind == Kind::File {
        // A secret could lie past the part that is read.
        return path.metadata().is_ok_and(|it| it.len() <= MAX_SMALL_FILE)
            && read_small(path).is_some_and(|text| holds_only_certificates(&text));
    }
    let Ok(entries) = path.read_dir().and_then(|all| all.take(MAX_FILES + 1).collect::<Result<Vec<_>, _>>()) else {
        return false;
    };
    // A link shows nothing by itself.
    let is_harmless = |entry: &std::fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_symlink() || kind.is_file() && is_pure(&entry.path(), Kind::File))
    };
    // OpenSSL finds a certificate in a folder by a name such as `5ed36f99.0`.
    let is_hashed = |entry: &std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.strip_suffix(".0").is_some_and(|hash| hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok())
    };
    entries.len() <= MAX_FILES && entries.iter().any(is_hashed) && entries.iter().all(is_harmless)
}

/// Around the certificates it may have only what describes the next one.
fn holds_only_certificates(text: &str) -> bool {
    let is_underline = |line: &str| line.len() > 2 && line.bytes().all(|byte| byte == b'=');
    let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).peekable();
    let (mut is_under_heading, mut ends_with_block) = (false, false);
    while let Some(line) = lines.next() {
        if is_marker(line, "BEGIN") {
            if lines.find(|line| !is_base64(line)).is_some_and(|line| !is_marker(line, "END")) {
                return false;
            }
            (is_under_heading, ends_with_block) = (false, true);
            continue;
        }
        is_under_heading |= HEADINGS.iter().any(|heading| line.starts_with(heading));
        let is_description = HEADINGS.iter().chain(&LABELS).any(|start| line.starts_with(start))
            || is_under_heading && line.starts_with(' ')
            || is_underline(line)
            || lines.peek().is_some_and(|next| is_underline(next));
        if !is_description {
            return false;
        }
        ends_with_block = false;
    }
    ends_with_block
}

#[cfg(test)]
mod tests {
    use super::{blocks_of, holds_only_certificates};

    const ONE: &str = "-----BEGIN CERTIFICATE-----\nQUJD\nREVG+/==\n-----END CERTIFICATE-----\n";

    #[test]
    fn bundles_as_their_makers_write_them_hold_only_certificates() {
        let descriptions = ["", "# Label: A\n", "A Root\n======\n", "subject=CN = A\n", "Certificate:\n    Data:\n"];
        for before in descriptions {
            let bundle = format!("{before}{ONE}\n{before}{ONE}");
            assert!(
                holds_only_certificates(&bundle) && holds_only_certificates(&bundle.replace('\n', "\r\n")),
                "{before}"
            );
        }
    }

    #[test]
    fn a_file_with_anything_else_does_not() {
        let key = ONE.replace("CERTIFICATE", "PRIVATE KEY");
        for other in ["//npm.example/:_authToken=x\n", "TOKEN=x\n", "hunter2\n", "  password: x\n", &key] {
            assert!(!holds_only_certificates(&format!("{ONE}{other}")), "{other}");
            assert!(!holds_only_certificates(&format!("{other}{ONE}")), "{other}");
            assert_eq!(blocks_of(&format!("{other}{ONE}{other}{ONE}{other}")), ONE.repeat(2), "{other}");
        }
        assert_eq!(blocks_of(&format!("{ONE}\u{feff}{}", ONE.replace('\n', "\r\n"))), ONE.repeat(2));
        assert!(!holds_only_certificates(&format!("{ONE}# token: x\n")));
        assert!(!holds_only_certificates(&ONE.replace("QUJD", "token: x")) && !holds_only_certificates(""));
    }
}
