//! `${NAME}` and `${NAME:-default}`, which Claude Code expands from its own environment. In a header it does so twice.

use anyhow::{Result, bail, ensure};

pub enum Verdict {
    /// The client may expand it.
    Keep,
    Replace(String),
    Withhold,
}

/// Returns `text` with each reference as `judge` decides. One that is withheld has its default, or is an error.
///
/// A stray `$` beside a reference is refused: once that is expanded, the pieces could form another.
pub fn resolve(text: &str, mut judge: impl FnMut(&str) -> Result<Verdict>) -> Result<String> {
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let Some((inside, after)) = after.split_once('}') else { bail!("it has a ${{ with no }}") };
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name, "it has a ${{...}} that is not a variable's name");
        ensure!(!before.ends_with('$') && !inside.contains('$'), "it has a $ beside or inside ${{{name}}}");
        result += before;
        match (judge(name)?, default) {
            (Verdict::Keep, _) => result += &format!("${{{inside}}}"),
            (Verdict::Replace(value), _) => result += &value,
            (Verdict::Withhold, Some(default)) => result += default,
            (Verdict::Withhold, None) => return Err(Withheld(name.to_owned()).into()),
        }
        rest = after;
    }
    Ok(result + rest)
}

#[derive(Debug)]
pub struct Withheld(pub String);

impl std::fmt::Display for Withheld {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "it uses ${{{}}}, which it has not been given", self.0)
    }
}

impl std::error::Error for Withheld {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_given_can_ever_be_expanded() {
        let resolved =
            |text| resolve(text, |name| Ok(if name == "GIVEN" { Verdict::Keep } else { Verdict::Withhold })).ok();
        assert_eq!(resolved("pa$s ${GIVEN:-a} ${OTHER:-b}$").unwrap(), "pa$s ${GIVEN:-a} b$");
        for text in [
            "${OTHER}",
            "${X:-$}{OTHER}",
            "$${GIVEN}{OTHER}",
            "$${X:-{}OTHER}",
            "${GIVEN:-${OTHER}}",
            "${env:X}",
            "${X",
        ] {
            assert_eq!(resolved(text), None, "{text}");
        }
    }
}
