//! Amounts of memory, disk space, CPU, tasks and time, and ports. A flag and a policy key are parsed by the same code.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Memory(pub u64);

/// Bytes on the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Disk(pub u64);

/// Microseconds of CPU time in each [`Cpus::PERIOD`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Cpus(pub u64);

/// Processes and threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Tasks(pub u64);

const UNITS: [(char, u64); 4] = [('T', 1 << 40), ('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

/// A plain decimal number times `unit`, rounded down.
fn scaled(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let value: u128 = digits.parse().ok()?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    (value.checked_mul(unit.into())? / divisor).try_into().ok()
}

impl Memory {
    pub const DEFAULT: Self = Self(1 << 30);
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match bytes(text)? {
            bytes if bytes < 4 << 20 => Err(format!("`{text}` is less than 4M, the least that can work: try 512M")),
            bytes => Ok(Self(bytes)),
        }
    }
}

/// As in Docker, M, MB and MiB all mean 1024 x 1024.
fn bytes(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let (number, suffix) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
    let is_spelled = |letter: char| matches!(suffix.strip_prefix(letter), Some("" | "B" | "I" | "IB"));
    let unit = match suffix {
        "" | "B" => Some(1),
        _ => UNITS.iter().find(|(letter, _)| is_spelled(*letter)).map(|(_, unit)| *unit),
    };
    let bytes = unit.and_then(|unit| scaled(number.trim_end(), unit)).filter(|bytes| *bytes < 1 << 60);
    bytes.ok_or_else(|| format!("`{text}` is not a size: write a number and K, M, G or T, such as 512M or 1.5G"))
}

impl Display for Memory {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match UNITS.iter().find(|(_, unit)| self.0.is_multiple_of(*unit)) {
            Some((letter, unit)) => write!(formatter, "{}{letter}", self.0 / unit),
            None => write!(formatter, "{}", self.0),
        }
    }
}

impl Disk {
    pub const DEFAULT: Self = Self(10 << 30);
}

impl FromStr for Disk {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match bytes(text)? {
            bytes if bytes < 1 << 20 => Err(format!("`{text}` is less than 1M, the least that can work: try 1G")),
            bytes => Ok(Self(bytes)),
        }
    }
}

impl Display for Disk {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        Memory(self.0).fmt(formatter)
    }
}

impl Cpus {
    pub const PERIOD: u64 = 100_000;

    pub fn count(self) -> f64 {
        self.0 as f64 / Self::PERIOD as f64
    }
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let quota = scaled(text.trim(), Self::PERIOD).filter(|quota| (1000..=4096 * Self::PERIOD).contains(quota));
        quota.map(Self).ok_or_else(|| format!("`{text}` is not a number of CPUs: write 0.01 to 4096, such as 1.5"))
    }
}

impl Display for Cpus {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        self.count().fmt(formatter)
    }
}

impl Tasks {
    pub const DEFAULT: Self = Self(512);
}

impl FromStr for Tasks {
    type Err = String;

    /// Init takes one, and at the start two, and the kernel has no more pids than the upper bound.
    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| (3..=1 << 22).contains(count));
        count.map(Self).ok_or_else(|| format!("`{text}` is not a number of tasks: write 3 to 4194304, such as 256"))
    }
}

impl Display for Tasks {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A port for a server to bind.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Port(pub u16);

impl FromStr for Port {
    type Err = String;

    /// A lower one takes a capability.
    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.trim().parse().ok().filter(|port| *port >= 1024);
        port.map(Self).ok_or_else(|| format!("`{text}` is not a port that a server can bind: write 1024 to 65535"))
    }
}

/// Seconds.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Age(pub u64);

impl FromStr for Age {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let age = humantime::parse_duration(text.trim()).map(|age| Self(age.as_secs()));
        age.map_err(|_| format!("`{text}` is not an age: write a number and a unit, such as 12h or 3d"))
    }
}

/// A TOML string, number or boolean, as text.
#[derive(Deserialize)]
#[serde(from = "AnyScalar")]
pub struct Scalar(pub String);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a number")]
enum AnyScalar {
    Text(String),
    Whole(i64),
    Fraction(f64),
    Truth(bool),
}

impl From<AnyScalar> for Scalar {
    fn from(value: AnyScalar) -> Self {
        Self(match value {
            AnyScalar::Text(text) => text,
            AnyScalar::Whole(number) => number.to_string(),
            AnyScalar::Fraction(number) => format!("{number:?}"),
            AnyScalar::Truth(truth) => truth.to_string(),
        })
    }
}

macro_rules! from_scalar {
    ($($name:ty),*) => {$(
        impl TryFrom<Scalar> for $name {
            type Error = String;

            fn try_from(Scalar(text): Scalar) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}
from_scalar!(Memory, Disk, Cpus, Tasks, Port, Age);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["512M", "512m", "512MB", "512 MiB", "512Mi", "0.5G", ".5g", "524288K", "536870912", " 512M "] {
            assert_eq!(text.parse(), Ok(Memory(512 << 20)), "{text}");
        }
        assert_eq!("1.5G".parse::<Memory>().unwrap().to_string(), "1536M");
    }

    #[test]
    fn nonsense_is_no_quantity() {
        for text in ["", "M", "512", "0", "-1G", "1,5G", "1e9", "1.2.3G", "12X", "1GG", "99999999999T", "NaN"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
        for text in ["", "0", "0.001", "-1", "inf", "1,5", "5000"] {
            assert!(text.parse::<Cpus>().is_err(), "{text}");
        }
        assert!(["0", "1", "-5", "1.5", "9999999"].iter().all(|text| text.parse::<Tasks>().is_err()));
    }
}
