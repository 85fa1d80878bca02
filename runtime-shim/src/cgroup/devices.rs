//! Which devices a cgroup may use. All are denied to begin with, and of two rules that apply the later counts.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::{LinuxDeviceCgroup, LinuxDeviceType};

use super::{Cgroup, write};
use crate::standard_devices::STANDARD_DEVICES;

/// The kernel's own numbers, as a device filter is given them.
const BLOCK: i32 = 1;
const CHARACTER: i32 = 2;
const ACCESSES: [(char, i32); 3] = [('m', 1), ('r', 2), ('w', 4)];
const ALL_ACCESS: i32 = 7;

/// `None` stands for any.
#[derive(Clone, Copy)]
struct Rule {
    allows: bool,
    kind: Option<i32>,
    major: Option<i32>,
    minor: Option<i32>,
    access: i32,
}

/// `stated`, followed by what every container may do: make any node, and use the standard devices and its terminals.
pub(crate) fn with_standard_devices(stated: Option<&[LinuxDeviceCgroup]>) -> Vec<LinuxDeviceCgroup> {
    let allow = |kind, major: Option<u32>, minor: Option<u32>, access: &str| {
        let mut rule = LinuxDeviceCgroup::default();
        rule.set_allow(true).set_typ(Some(kind)).set_access(Some(access.into()));
        rule.set_major(major.map(Into::into)).set_minor(minor.map(Into::into));
        rule
    };
    let usable =
        STANDARD_DEVICES.map(|(_, major, minor)| (major, Some(minor))).into_iter().chain([(5, Some(2)), (136, None)]);
    let making = [LinuxDeviceType::C, LinuxDeviceType::B].map(|kind| allow(kind, None, None, "m"));
    let using = usable.map(|(major, minor)| allow(LinuxDeviceType::C, Some(major), minor, "rwm"));
    stated.unwrap_or_default().iter().cloned().chain(making).chain(using).collect()
}

pub fn apply(cgroup: &Cgroup, stated: &[LinuxDeviceCgroup]) -> Result<()> {
    let deny_all = Rule { allows: false, kind: None, major: None, minor: None, access: ALL_ACCESS };
    let mut rules = [Ok(deny_all)].into_iter().chain(stated.iter().map(Rule::parse)).collect::<Result<Vec<_>>>()?;
    rules.drain(..rules.iter().rposition(Rule::covers_all).unwrap_or(0));
    let directory = cgroup.needed("devices")?;
    if cgroup.is_v2 {
        return crate::sys::attach_device_filter(File::open(directory)?.as_fd(), &filter(&rules))
            .context("cannot attach the filter for `linux.resources.devices`");
    }
    for (index, rule) in rules.iter().enumerate() {
        // v1 keeps a default and exceptions to it, and quietly ignores a denial that is an exception to an exception.
        let is_lost =
            |earlier: &Rule| earlier.allows && !rule.allows && !earlier.covers_all() && earlier.straddles(rule);
        ensure!(!rules[..index].iter().any(is_lost), "cgroup v1 cannot deny a part of what a device rule allows");
        let file = if rule.allows { "devices.allow" } else { "devices.deny" };
        for line in rule.lines() {
            write(directory, file, line)?;
        }
    }
    Ok(())
}

impl Rule {
    fn parse(rule: &LinuxDeviceCgroup) -> Result<Self> {
        let kind = match rule.typ() {
            None | Some(LinuxDeviceType::A) => None,
            Some(LinuxDeviceType::B) => Some(BLOCK),
            Some(LinuxDeviceType::C | LinuxDeviceType::U) => Some(CHARACTER),
            Some(LinuxDeviceType::P) => bail!("a device rule cannot be for a FIFO"),
        };
        let number = |stated: Option<i64>| stated.filter(|it| *it >= 0).map(i32::try_from).transpose();
        let mut access = 0;
        for letter in rule.access().as_deref().filter(|it| !it.is_empty()).unwrap_or("rwm").chars() {
            access |= ACCESSES.iter().find(|(it, _)| *it == letter).context("a device's `access` takes r, w and m")?.1;
        }
        Ok(Self { allows: rule.allow(), kind, major: number(rule.major())?, minor: number(rule.minor())?, access })
    }

    fn fields(&self) -> [Option<i32>; 3] {
        [self.kind, self.major, self.minor]
    }

    fn covers_all(&self) -> bool {
        self.fields() == [None; 3] && self.access == ALL_ACCESS
    }

    /// Whether the two have devices in common, and do not name the very same ones.
    fn straddles(&self, other: &Self) -> bool {
        let meet = self.fields().into_iter().zip(other.fields()).all(|(a, b)| a.is_none() || b.is_none() || a == b);
        meet && self.access & other.access != 0 && self.fields() != other.fields()
    }

    fn lines(&self) -> Vec<String> {
        if self.covers_all() {
            return vec!["a".into()];
        }
        let [major, minor] = [self.major, self.minor].map(|number| number.map_or("*".into(), |it| it.to_string()));
        let access: String = ACCESSES.iter().filter(|(_, bit)| self.access & bit != 0).map(|(it, _)| it).collect();
        let kinds =
            [('b', BLOCK), ('c', CHARACTER)].into_iter().filter(|(_, it)| self.kind.is_none_or(|own| own == *it));
        kinds.map(|(letter, _)| format!("{letter} {major}:{minor} {access}")).collect()
    }
}

/// In eBPF. It goes through the rules backwards, and keeps the kinds of access that none has decided yet.
fn filter(rules: &[Rule]) -> Vec<u64> {
    let [load, and, shift_right, set] = [0x61, 0x54, 0x74, 0xb4];
    let [jump, jump_unless_equal, jump_if_any_bit, exit] = [0x05, 0x56, 0x46, 0x95];
    let [result, request, kind, undecided, major, minor] = [0, 1, 2, 3, 4, 5];
    let instruction = |code: u64, target: u64, source: u64, offset: usize, value: i32| {
        code | target << 8 | source << 12 | (offset as u64) << 16 | u64::from(value.cast_unsigned()) << 32
    };
    let give = |verdict| [instruction(set, result, 0, 0, verdict), instruction(exit, 0, 0, 0, 0)];
    let mut program = vec![
        instruction(load, kind, request, 0, 0),
        instruction(and, kind, 0, 0, 0xffff),
        instruction(load, undecided, request, 0, 0),
        instruction(shift_right, undecided, 0, 0, 16),
        instruction(load, major, request, 4, 0),
        instruction(load, minor, request, 8, 0),
    ];
    for rule in rules.iter().rev() {
        let mut block = if rule.allows {
            vec![instruction(and, undecided, 0, 0, !rule.access), instruction(jump_unless_equal, undecided, 0, 2, 0)]
        } else {
            vec![instruction(jump_if_any_bit, undecided, 0, 1, rule.access), instruction(jump, 0, 0, 2, 0)]
        };
        block.extend(give(rule.allows.into()));
        for (register, wanted) in [kind, major, minor].into_iter().zip(rule.fields()) {
            if let Some(wanted) = wanted {
                block.insert(0, instruction(jump_unless_equal, register, 0, block.len(), wanted));
            }
        }
        program.extend(block);
    }
    program.extend(give(0));
    program
}
