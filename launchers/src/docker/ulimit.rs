//! The value of `docker run --ulimit`.

use std::str::FromStr;

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Ulimit {
    /// Such as `nofile`.
    pub name: String,
    /// `u64::MAX` is no limit.
    pub soft: u64,
    pub hard: u64,
}

impl FromStr for Ulimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice =
            || format!("`{text}` is not a limit\n  write NAME=SOFT or NAME=SOFT:HARD, such as nofile=1024:4096");
        let number = |text: &str| if text == "-1" { Ok(u64::MAX) } else { text.parse().map_err(|_| advice()) };
        let (name, values) = text.split_once('=').ok_or_else(advice)?;
        let (soft, hard) = values.split_once(':').unwrap_or((values, values));
        let (soft, hard) = (number(soft)?, number(hard)?);
        if soft > hard { Err(advice()) } else { Ok(Self { name: name.to_owned(), soft, hard }) }
    }
}
