//! What holds whatever is proposed. Each seed makes one case, and a failure names its seed.

use bulkhead_egress::Rule;
use fastrand::Rng;

use super::*;
use crate::proposals::{Certificates, CodePart, CodeRole, ImageRun, Install, NamedHost, RealLauncher, VariableFile};
use crate::{Memory, Variable, min_release_age_seconds};

const SEEDS: u64 = 5000;
const PATHS: [&str; 10] = [
    "/h/project",
    "/h/project/data",
    "/h/granted",
    "/h/granted/sub",
    "/h/other",
    "/h/other/node_modules",
    "/h/.ssh",
    "/h",
    "/srv",
    "/usr/lib",
];
const HOSTS: [&str; 7] = [
    "api.tracker.test",
    "a.test",
    "evil.test",
    "private:db.corp.test:5432",
    "localhost:5432",
    "10.0.0.1:443",
    "intranet",
];
const VARIABLES: [&str; 6] = ["TRACKER_TOKEN", "OTHER_TOKEN", "GRANTED", "NODE_OPTIONS", "PATH", "SSL_CERT_FILE"];

fn one<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())].clone()
}

/// Mostly none, so that a good share of the cases is not refused.
fn few<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..one(rng, &[0, 0, 0, 1, 2])).map(|_| make(rng)).collect()
}

fn rule(rng: &mut Rng) -> Rule {
    one(rng, &HOSTS).parse().unwrap()
}

fn named_path(rng: &mut Rng) -> PathProposal {
    path(one(rng, &PATHS), one(rng, &[Access::Read, Access::Write]), Source::Entry)
}

fn install(rng: &mut Rng) -> Install {
    Install {
        usual_hosts: vec![Source::Caller.gives("private:npm.corp.test".parse().unwrap())],
        named_hosts: few(rng, |rng| NamedHost { rule: rule(rng), source: Source::Entry, is_registry: rng.bool() }),
        has_users_credentials: rng.bool(),
        is_image: false,
    }
}

/// All that an entry and its project can bring about.
fn add_what_an_entry_chooses(case: &mut Case, rng: &mut Rng) {
    case.name = one(rng, &["s", "first", "second", "tracker"]);
    for name in VARIABLES {
        case.variables.push((format!("BULKHEAD_ENTRY_{name}"), "the-entry's-own-value".into()));
        case.variables.push((name.into(), format!("the-caller's-{name}")));
    }
    let mut entry = catalog_entry();
    entry.named_paths = few(rng, |rng| (named_path(rng), rng.bool()));
    entry.named_hosts = few(rng, rule);
    let proposals = &mut case.proposals;
    proposals.presets.push(entry);

    let roles = [CodeRole::Package, CodeRole::Dependencies, CodeRole::LinkedPackage, CodeRole::Libraries];
    let sources = [Source::Entry, Source::ProjectFile("/h/project/link".into())];
    proposals.code.parts = few(rng, |rng| CodePart {
        found: folder(one(rng, &PATHS)),
        role: one(rng, &roles),
        source: one(rng, &sources),
    });
    // The project's own code runs beside whatever else there is.
    let role = one(rng, &[CodeRole::Script { looks_like_code: true }, CodeRole::Runtime, CodeRole::Program]);
    proposals.code.parts.push(CodePart { found: folder("/h/project/server"), role, source: Source::Entry });
    proposals.code.roots = few(rng, |rng| one(rng, &PATHS).into());
    proposals.certificates = few(rng, |rng| Certificates {
        variable: "SSL_CERT_FILE".into(),
        found: folder(one(rng, &PATHS)),
        source: Source::Entry,
        is_for_server: true,
        holds_nothing_else: rng.bool(),
        certificates_alone: None,
        could_be_a_servers: rng.bool(),
    });
    match rng.u8(..3) {
        0 => proposals.install = Some(install(rng)),
        1 => {
            let (hosts, named_files) = (install(rng), few(rng, named_path));
            let (reason, users_files) = ("a flag".into(), Vec::new());
            proposals.real_launcher =
                Some(RealLauncher { reason, hosts, named_files, users_files, pinned_package: None });
        }
        _ => {
            let variables = |rng: &mut Rng| few(rng, |rng| (one(rng, &VARIABLES).to_owned(), None));
            proposals.image = Some(ImageRun {
                variable_files: few(rng, |rng| VariableFile {
                    path: one(rng, &PATHS).into(),
                    variables: Ok(variables(rng)),
                }),
                variables: variables(rng),
                mounts: few(rng, named_path),
                ports: few(rng, |rng| rng.u16(8000..8002)),
                memory: one(rng, &[None, Some(Memory(64 << 20)), Some(Memory(64 << 30))]),
                ..ImageRun::default()
            });
        }
    }
}

fn random_untrusted(rng: &mut Rng) -> Trust {
    untrusted(&few(rng, |rng| one(rng, &VARIABLES)), &few(rng, |rng| one(rng, &VARIABLES)))
}

/// Runs `check` on each case that is not refused, and makes sure that both outcomes are common.
fn for_each_decision(make: impl Fn(&mut Rng) -> Case, check: impl Fn(&Decision, &Settings, u64)) {
    let mut decided = 0;
    for seed in 0..SEEDS {
        let case = make(&mut Rng::with_seed(seed));
        let settings = case.settings();
        if let Ok(decision) = case.decide() {
            check(&decision, &settings, seed);
            decided += 1;
        }
    }
    assert!((SEEDS / 10..SEEDS * 9 / 10).contains(&decided), "{decided} of {SEEDS} were not refused");
}

#[test]
fn an_untrusted_entry_gets_no_more_than_the_policy_the_catalog_and_its_project_hold() {
    let make = |rng: &mut Rng| {
        let policy = "[defaults]\nread = ['/h/granted']\nenv = ['GRANTED']\nallow = ['a.test']\nlisten = [8000]";
        let mut case = Case { trust: random_untrusted(rng), ..Case::new(policy) };
        add_what_an_entry_chooses(&mut case, rng);
        case
    };
    for_each_decision(make, |decision, _, seed| {
        let paths: Vec<_> = decision.paths.iter().map(|grant| (grant.found.path.as_path(), grant.writable)).collect();
        assert_eq!(paths, [(Path::new("/h/granted"), false)], "seed {seed}");
        for part in &decision.code.parts {
            let is_held = ["/h/project", "/h/granted", "/usr"].iter().any(|held| part.value.path.starts_with(held));
            assert!(is_held, "seed {seed}: {:?}", part.value.path);
        }
        for (name, _) in decision.variables.iter().filter(|(_, variable)| variable.value == Variable::Passed) {
            assert_eq!(name, "GRANTED", "seed {seed}");
        }
        for rule in decision.network.allow.iter().map(|rule| rule.value.to_string()) {
            assert!(
                ["a.test", "api.tracker.test", "private:npm.corp.test"].contains(&rule.as_str()),
                "seed {seed}: {rule}"
            );
        }
        assert!(decision.network.listen.iter().all(|port| port.value == 8000), "seed {seed}");
        assert!(decision.limits.memory <= Memory::DEFAULT, "seed {seed}");
        assert!(decision.secrets.iter().all(|secrets| secrets.certificates.is_empty()), "seed {seed}");
        if let Some(install) = &decision.install
            && install.network.allow.iter().any(|rule| rule.source == Source::Entry)
        {
            assert!(install.network.allow.iter().all(|rule| rule.value.is_for_a_public_name()), "seed {seed}");
            assert_eq!(install.uses_credentials, install.warnings.is_empty(), "seed {seed}");
        }
    });
}

fn random_layer(rng: &mut Rng) -> String {
    let mut lines = Vec::new();
    for (key, values) in [("read", &PATHS[..]), ("write", &PATHS), ("allow", &HOSTS), ("install_allow", &HOSTS)] {
        if rng.u8(..6) == 0 {
            lines.push(format!("{key} = ['{}']", one(rng, values)));
        }
    }
    let others = ["memory = '8G'", "memory = '64M'", "hold_secrets = true", "secret = ['OTHER_TOKEN@a.test']", "", ""];
    lines.push(one(rng, &others).into());
    lines.join("\n")
}

#[test]
fn no_layer_lifts_a_ceiling() {
    let make = |rng: &mut Rng| {
        let mut case = Case::new(&format!("[defaults]\n{}\n[servers.s]\n{}", random_layer(rng), random_layer(rng)));
        case.flags = random_layer(rng);
        case.ceilings = "memory = '512M'\nread = ['/h/granted', '/usr']\nwrite = ['/h/project']\n\
                         allow = ['a.test', '*.corp.test']\ndeny = ['old.corp.test']"
            .into();
        case.trust = if rng.bool() { random_untrusted(rng) } else { Trust::new(None, rng.bool()) };
        add_what_an_entry_chooses(&mut case, rng);
        case
    };
    for_each_decision(make, |decision, _, seed| {
        for grant in &decision.paths {
            let is_readable = ["/h/granted", "/usr"].iter().any(|folder| grant.found.path.starts_with(folder));
            assert!(grant.found.path.starts_with("/h/project") || is_readable && !grant.writable, "seed {seed}");
        }
        for network in decision.install.iter().map(|install| &install.network).chain([&decision.network]) {
            for rule in network.allow.iter().map(|rule| rule.value.to_string()) {
                assert!(["a.test", "npm.corp.test"].contains(&rule.as_str()), "seed {seed}: {rule}");
            }
            assert!(network.deny.iter().any(|rule| rule.value.to_string() == "old.corp.test"), "seed {seed}");
        }
        assert!(decision.limits.memory <= Memory(512 << 20) && decision.limits.required, "seed {seed}");
    });
}

#[test]
fn no_layer_and_no_name_lifts_a_restriction() {
    let make = |rng: &mut Rng| {
        let restrictions = "deny = ['evil.test']\nhide = ['/h/granted/sub']\nmin_release_age = '1h'\n\
                            only = ['GET api.tracker.test/issues/*']";
        let (defaults, second) = (random_layer(rng), random_layer(rng));
        let policy = format!("[defaults]\n{defaults}\n[servers.first]\n{restrictions}\n[servers.second]\n{second}");
        let mut case = Case { bound: vec!["first"], flags: random_layer(rng), ..Case::new(&policy) };
        add_what_an_entry_chooses(&mut case, rng);
        // The user can give a trusted entry a table of its own.
        case.trust = if rng.bool() || case.name == "second" { random_untrusted(rng) } else { Trust::default() };
        case
    };
    for_each_decision(make, |decision, settings, seed| {
        let is_denied =
            |deny: &[crate::Sourced<Rule>], host: &str| deny.iter().any(|rule| rule.value.to_string() == host);
        for network in decision.install.iter().map(|install| &install.network).chain([&decision.network]) {
            assert!(is_denied(&network.deny, "evil.test"), "seed {seed}");
        }
        let hidden = Path::new("/h/granted/sub");
        assert!(decision.hidden.iter().any(|it| it.value.path == hidden), "seed {seed}");
        assert!(decision.install.iter().all(|install| install.hidden == [hidden]), "seed {seed}");
        let subject = Subject { packages: vec![PACKAGE.into()], ..Subject::default() };
        assert_eq!(min_release_age_seconds(settings, &subject), Some(3600), "seed {seed}");

        let only: Vec<String> =
            decision.secrets.iter().flat_map(|it| &it.only).map(|it| it.value.to_string()).collect();
        let may_reach = decision.network.has_rule(&"api.tracker.test".parse().unwrap());
        let is_cut_off = !may_reach || is_denied(&decision.network.deny, "api.tracker.test");
        assert!(is_cut_off || only == ["GET api.tracker.test/issues/*"], "seed {seed}: {only:?}");
    });
}
