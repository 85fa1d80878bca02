//! Each line is given to the real shell too, and both must come to the same command.

use std::process::Command;

use super::{Manager, Surroundings, Unwrapped};

fn surroundings() -> Surroundings<'static> {
    Surroundings {
        variable: &|name| ["HOME", "PWD"].contains(&name).then(|| "/usr".to_owned()),
        chooses_code: &|name| name == "NODE_OPTIONS",
    }
}

fn unwrap(command: &[&str]) -> Option<Unwrapped> {
    let outer = Unwrapped::of(&command.iter().map(|&word| word.to_owned()).collect::<Vec<_>>());
    std::iter::successors(outer.without_wrapper(&surroundings()), |it| it.without_wrapper(&surroundings())).last()
}

fn output(command: &[String], found: &Unwrapped) -> String {
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]).env_clear().envs([("PATH", "/usr/bin:/bin"), ("HOME", "/usr"), ("SECRET", "made up")]);
    child.current_dir(std::path::Path::new("/usr").join(found.directory.as_deref().unwrap_or_default()));
    String::from_utf8(child.envs(found.variables.clone()).output().unwrap().stdout).unwrap()
}

#[test]
fn a_simple_line_comes_to_what_the_shell_makes_of_it() {
    for line in [
        "printf '[%s]' a",
        r#"exec printf '[%s]' "a b" 'c"d' e\ f "" "\$x \a" ~/g $HOME"${PWD}" x=y # comment"#,
        r#"printf '[%s]' --token "$SECRET" $SECRET last "${UNSET:-usual}" "it's" 2>/dev/null"#,
        r#"printf '[%s]' "$1" "$@" "$0""#,
        "set -e; cd lib && export A=1 B=\"$PWD\"\nC=$A$B printenv A B C",
        r#"export A="x $SECRET"; B=$A exec env C=3 printenv A B C"#,
        "A=1 && printf '[%s]' \\\n $A",
    ] {
        let command = ["sh", "-c", line, "zero", "one two", "three"];
        let found = unwrap(&command).unwrap_or_else(|| panic!("{line}"));
        assert!(found.command[0].starts_with("print") && !format!("{found:?}").contains("made up"), "{found:?}");
        let expected = output(&command.map(str::to_owned), &Unwrapped::default());
        assert!(!expected.is_empty());
        assert_eq!(output(&found.deferred.around(&found.command, None), &found), expected, "{line}");
    }
}

#[test]
fn a_line_that_does_more_is_not_followed() {
    for line in [
        "npx a | tee log",
        "npx a > log",
        "npx a >/dev/null",
        "npx a 2>&1",
        "A=$(cat key) npx a",
        "npx \"`id`\"",
        "npx ${A:-$(id)}",
        "npx *.js",
        "make && npx a",
        "npx a || npx b",
        "npx a &",
        "source .env; npx a",
        "$PROGRAM a",
        "NODE_OPTIONS=$SECRET npx a",
        "A=1 npx $A",
        "npx 'open",
        "",
    ] {
        assert_eq!(unwrap(&["sh", "-c", line]), None, "{line}");
    }
    assert_eq!(unwrap(&["env", "-i", "npx"]), None);
    assert_eq!(unwrap(&["sh", "script"]), None);
    assert_eq!(unwrap(&["sh", "-c", "env $SECRET npx a"]).unwrap().command[0], "env");
}

#[test]
fn a_version_manager_is_taken_off_with_its_choice() {
    for (command, manager, choice) in [
        ("mise exec -- npx a", Manager::Mise, None),
        ("/usr/bin/env mise x node@22 -- npx a", Manager::Mise, Some("node@22")),
        ("volta run --node 22 npx a", Manager::Volta, Some("22")),
        ("fnm exec --using=22 -- npx a", Manager::Fnm, Some("22")),
    ] {
        let found = unwrap(&command.split(' ').collect::<Vec<_>>()).unwrap();
        let tool = found.tools.last().unwrap();
        assert_eq!(
            (found.command.join(" ").as_str(), tool.manager, tool.choice.as_deref()),
            ("npx a", manager, choice)
        );
    }
    let line = r#"export NVM_DIR="$HOME/.nvm"; [ -s "$NVM_DIR/nvm.sh" ] && \. "$NVM_DIR/nvm.sh"; nvm use 22 >/dev/null; npx a"#;
    assert_eq!(unwrap(&["bash", "-lc", line]).unwrap().tools.last().unwrap().choice.as_deref(), Some("22"));
}
