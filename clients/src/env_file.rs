//! An entry's `envFile`. The client reads it too, and gives the values to Bulkhead as variables.

const QUOTES: [char; 3] = ['"', '\'', '`'];

/// Lines end in LF, CRLF or CR, and are `NAME=value` or `NAME: value`, where the value may be empty.
///
/// The further lines of a value, such as a private key's, can look like `NAME=`. They are passed over, since a name goes
/// on a command line. Such a value is left out.
pub fn variables(text: &str) -> Vec<(String, Option<String>)> {
    let lines: Vec<&str> = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim).collect();
    let (mut variables, mut rest) = (Vec::new(), lines.as_slice());
    while let Some(line) = rest.split_off_first() {
        if line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export ").unwrap_or(line);
        let (name, value) = line.split_once(['=', ':']).map_or(("", line), |(name, value)| (name.trim(), value.trim()));
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        // Base64 can end in `==`, which no assignment does.
        let further = further_lines(value, rest);
        if is_name && value != "=" {
            variables.push((name.to_owned(), (further == 0).then(|| unquoted(value).to_owned())));
        }
        rest = &rest[further..];
    }
    variables
}

/// It leaves out a comment after the value too.
fn unquoted(value: &str) -> &str {
    let quoted = QUOTES.into_iter().find_map(|quote| Some(value.strip_prefix(quote)?.split_once(quote)?.0));
    quoted.unwrap_or_else(|| value.split(" #").next().unwrap_or_default().trim_end())
}

/// How many of `following` belong to the value that starts with `value`.
fn further_lines(value: &str, following: &[&str]) -> usize {
    let open_quote = QUOTES.into_iter().find(|quote| value.strip_prefix(*quote).is_some_and(|it| !it.contains(*quote)));
    let last = if value.contains("-----BEGIN") && !value.contains("-----END") {
        following.iter().position(|line| line.contains("-----END"))
    } else if let Some(quote) = open_quote {
        // If the next quote begins another value, or lies inside one, this one was never closed, and ends with its line.
        let is_closed_by = |line: &str| {
            let after = line.split_once(quote).map_or("", |(_, after)| after.trim_start());
            after.is_empty() || after.starts_with('#')
        };
        let next = following.iter().position(|line| line.contains(quote));
        next.filter(|at| following[*at].matches(quote).count() == 1 && is_closed_by(following[*at]))
    } else {
        None
    };
    last.map_or(0, |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::variables;

    fn names(text: &str) -> Vec<String> {
        variables(text).into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn a_value_comes_without_its_quotes_and_its_comment() {
        for line in ["A=http://a/#b", "A = 'http://a/#b' # c", "A: \"http://a/#b\"", "export A=http://a/#b  # c"] {
            assert_eq!(variables(line)[0].1.as_deref(), Some("http://a/#b"), "{line}");
        }
    }

    #[test]
    fn every_line_end_and_an_empty_value_count() {
        let text = "\u{feff}# note\nA=1\nEMPTY=\nexport B = \"\"\nC: x\nD:y\n\na.b-c='1'";
        for end in ["\n", "\r\n", "\r"] {
            assert_eq!(names(&text.replace('\n', end)), ["A", "EMPTY", "B", "C", "D", "a.b-c"]);
        }
    }

    #[test]
    fn no_part_of_a_long_value_is_taken_for_a_name() {
        for value in ["\"first\nmadeup=\nlast\"", "-----BEGIN KEY-----\nmadeup=\n-----END KEY-----", "first\nmadeup=="]
        {
            assert_eq!(names(&format!("KEY={value}\nNEXT=")), ["KEY", "NEXT"], "{value}");
        }
        assert_eq!(names("OPEN=\"never closed\nA=1\nB=\"2\""), ["OPEN", "A", "B"]);
        assert_eq!(names("A='tis\nB=1\nC=it's"), ["A", "B", "C"]);
    }
}
