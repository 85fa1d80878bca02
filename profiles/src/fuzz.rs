//! Whatever the command line, it is read without a panic, and the server's arguments are among those that were typed.

use std::path::Path;

use bulkhead_launchers::wrappers::{Surroundings, Unwrapped};
use bulkhead_launchers::{docker, interpreter, package_script};
use bulkhead_policy::rule_for;
use bulkhead_store::image::Reference;
use bulkhead_store::{Spec, without_login};

use crate::entry_command::unwrap_command;
use crate::profile::Profiles;

thread_local!(static PROFILES: Profiles = Profiles::load(Path::new("/nonexistent")).expect("they are built in"));

/// The words are separated by spaces.
pub fn check(bytes: &[u8]) {
    let words: Vec<String> = String::from_utf8_lossy(bytes).trim_end().split(' ').map(str::to_owned).collect();
    check_as_line(&words.join(" "));
    let (program, args) = (&words[0], &words[1..]);
    let Some(profile) = PROFILES.with(|all| all.claiming(Path::new(program))) else { return };
    if let Some(grammar) = &profile.arguments {
        let parsed = interpreter::parse(grammar, args);
        assert!(args.starts_with(parsed.options) && args.ends_with(parsed.rest), "{parsed:?}");
    }
    if let Some(launcher) = &profile.launcher
        && let Some(form) = bulkhead_launchers::parse(launcher, profile.arguments.as_ref(), program, args)
    {
        assert!(form.args.iter().all(|arg| args.contains(arg) || arg == "-m"), "{form:?}");
        for package in &form.packages {
            // The name becomes a part of the identity, and is looked up in the catalog.
            let spec = Spec::parse(launcher.syntax.ecosystem(), package);
            assert!(spec.unversioned().len() <= package.len(), "{package}");
            rule_for(&without_login(package));
        }
    }
    if let Some((image, run)) = profile.engine.as_ref().and_then(|engine| docker::parse(engine, args).ok()) {
        assert!(args.ends_with(&run.args) && run.mounts.iter().all(|mount| mount.at.is_absolute()));
        let again = Reference::parse(&image.to_string()).map(|it| it.to_string());
        assert_eq!(again, Some(image.to_string()));
        assert!(!image.name().split('/').any(|part| ["", ".", ".."].contains(&part)), "{image}");
    }
}

/// No value that a script assigns is in what is made of it, unless that chooses the code.
fn check_as_line(text: &str) {
    let surroundings = Surroundings { variable: &|_| None, chooses_code: &|_| false };
    if let Some(found) = Unwrapped::default().with_script(text, &["/script".into()], &surroundings) {
        assert!(found.variables.iter().all(|(name, _)| name == "NVM_DIR"), "{found:?}");
        assert!(found.command.len() > found.deferred.arguments.len(), "{found:?}");
    }
    let inner = unwrap_command(&["sh".into(), "-c".into(), text.into()], Path::new("/home/me"));
    assert!(!inner.command.is_empty(), "{inner:?}");
    package_script::parse(&inner.command);
}

#[test]
fn the_kept_cases_hold() {
    for case in std::fs::read_dir("../fuzz/cases/launchers").unwrap() {
        check(&std::fs::read(case.unwrap().path()).unwrap());
    }
}
