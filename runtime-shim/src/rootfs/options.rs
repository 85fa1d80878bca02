//! The `options` of a mount.

use anyhow::{Result, bail};
use rustix::mount::{MountAttrFlags as Attributes, MountFlags as Flags, MountPropagationFlags as Propagation};

/// The option that sets a flag, the one that takes it back, and the same for a bind mount.
/// With an `r` in front, those that have an attribute reach the mounts below too. Here they do so even without.
const FLAGS: [(&str, &str, Flags, Attributes); 15] = [
    ("ro", "rw", Flags::RDONLY, Attributes::MOUNT_ATTR_RDONLY),
    ("nosuid", "suid", Flags::NOSUID, Attributes::MOUNT_ATTR_NOSUID),
    ("nodev", "dev", Flags::NODEV, Attributes::MOUNT_ATTR_NODEV),
    ("noexec", "exec", Flags::NOEXEC, Attributes::MOUNT_ATTR_NOEXEC),
    ("nosymfollow", "symfollow", Flags::NOSYMFOLLOW, Attributes::MOUNT_ATTR_NOSYMFOLLOW),
    ("noatime", "atime", Flags::NOATIME, Attributes::MOUNT_ATTR_NOATIME),
    ("nodiratime", "diratime", Flags::NODIRATIME, Attributes::MOUNT_ATTR_NODIRATIME),
    ("strictatime", "nostrictatime", Flags::STRICTATIME, Attributes::MOUNT_ATTR_STRICTATIME),
    ("relatime", "norelatime", Flags::empty(), Attributes::empty()),
    ("sync", "async", Flags::SYNCHRONOUS, Attributes::empty()),
    ("dirsync", "defaults", Flags::DIRSYNC, Attributes::empty()),
    ("lazytime", "nolazytime", Flags::LAZYTIME, Attributes::empty()),
    ("mand", "nomand", Flags::PERMIT_MANDATORY_FILE_LOCKING, Attributes::empty()),
    ("silent", "loud", Flags::SILENT, Attributes::empty()),
    ("iversion", "noiversion", Flags::from_bits_retain(1 << 23), Attributes::empty()),
];
/// How many of them have a form with `r`.
const RECURSIVE: usize = 9;

const PROPAGATIONS: [(&str, Propagation); 4] = [
    ("private", Propagation::PRIVATE),
    ("slave", Propagation::DOWNSTREAM),
    ("shared", Propagation::SHARED),
    ("unbindable", Propagation::UNBINDABLE),
];

pub struct Options {
    pub flags: Flags,
    pub attributes: Attributes,
    pub propagation: Option<Propagation>,
    /// For a bind mount, whether it takes the mounts below its source along.
    pub bind: Option<bool>,
    /// For an id-mapped mount, whether the mounts below its source are mapped too.
    pub id_map: Option<bool>,
    /// Whether a tmpfs starts with the content of the folder that it covers.
    pub copies_up: bool,
    /// What is left for the file system.
    pub data: Vec<String>,
}

pub fn propagation(name: &str) -> Option<Propagation> {
    let plain = |name: &str| PROPAGATIONS.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind);
    plain(name).or_else(|| Some(plain(name.strip_prefix('r')?)? | Propagation::REC))
}

/// Every option that is not left to the file system.
pub fn names() -> Vec<String> {
    let plain = FLAGS.iter().flat_map(|(on, off, ..)| [*on, *off]);
    let both = PROPAGATIONS.iter().map(|(name, _)| *name).chain(["bind", "idmap"]);
    let recursive = plain.clone().take(2 * RECURSIVE).chain(both.clone()).map(|name| format!("r{name}"));
    let mut names: Vec<String> = plain.chain(both).chain(["tmpcopyup"]).map(str::to_owned).chain(recursive).collect();
    names.sort();
    names
}

impl Options {
    pub fn parse(words: &[String]) -> Result<Self> {
        let (flags, attributes) = (Flags::empty(), Attributes::empty());
        let mut options =
            Self { flags, attributes, propagation: None, bind: None, id_map: None, copies_up: false, data: Vec::new() };
        for word in words {
            let find = |name: &str, among: usize| {
                let (on, _, flag, attribute) =
                    FLAGS[..among].iter().find(|(on, off, ..)| [*on, *off].contains(&name))?;
                Some((*on == name, *flag, *attribute))
            };
            if let Some((is_on, flag, attribute)) =
                find(word, FLAGS.len()).or_else(|| find(word.strip_prefix('r')?, RECURSIVE))
            {
                options.flags.set(flag, is_on);
                options.attributes.set(attribute, is_on);
            } else if let Some(kind) = propagation(word) {
                options.propagation = Some(kind);
            } else if ["bind", "rbind"].contains(&word.as_str()) {
                options.bind = options.bind.max(Some(word == "rbind"));
            } else if ["idmap", "ridmap"].contains(&word.as_str()) {
                options.id_map = Some(word == "ridmap");
            } else if word == "tmpcopyup" {
                options.copies_up = true;
            } else if word == "remount" {
                bail!("this runtime does not support the option `{word}`\n  remove it, or use runc");
            } else {
                options.data.push(word.clone());
            }
        }
        Ok(options)
    }
}
