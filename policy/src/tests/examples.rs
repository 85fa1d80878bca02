//! One rule at a time.

use super::*;
use crate::proposals::{Certificates, Install, LinkOrigin, NamedHost, RealLauncher};
use crate::{Kind, Link, RefusalCode, may_run_projects_copy, min_release_age_seconds};

fn code_of(case: Case) -> Option<RefusalCode> {
    case.decide().err().map(|refusal| refusal.code)
}

fn only_of(case: Case) -> Vec<String> {
    case.listed().into_iter().filter(|line| line.starts_with("only") || line.starts_with("deny")).collect()
}

#[test]
fn each_grant_names_its_layer() {
    let mut case =
        Case::new("[defaults]\nread = ['/srv']\n[servers.s]\nallow = ['a.test']\n[servers.other]\nallow = ['b.test']");
    (case.flags, case.ceilings) = ("set = { MODE = 1 }".into(), "deny = ['c.test']".into());
    case.proposals.presets.push(catalog_entry());
    let expected = [
        "read /srv, from [defaults]",
        "set MODE, from a flag",
        "allow a.test, from [servers.s]",
        "allow api.tracker.test, from the catalog's entry for @maker/server-tracker",
        "deny c.test, from the operator's ceilings",
        "secret TRACKER_TOKEN@api.tracker.test, from the catalog's entry for @maker/server-tracker",
    ];
    assert_eq!(case.listed(), expected);
}

#[test]
fn a_projects_copy_runs_only_where_the_project_may_choose() {
    let may_run = |policy: &str, is_user_level, entry: Option<PresetProposal>| {
        let mut case = Case { trust: Trust::new(None, is_user_level), ..Case::new(policy) };
        let early = may_run_projects_copy(&case.settings(), entry.as_ref().map(|it| &it.preset)).is_ok();
        case.proposals.code.projects_copy = Some("/h/project/node_modules/x".into());
        case.proposals.presets.extend(entry);
        let decision = case.decide();
        assert_eq!(decision.is_ok(), early);
        assert!(!decision.is_ok_and(|it| it.uses_catalog));
        early
    };
    let says_so = "[servers.s]\nproject_code = true";
    assert!(may_run("", false, None) && may_run(says_so, false, Some(catalog_entry())));
    assert!(!may_run("", false, Some(catalog_entry())) && !may_run("", true, None) && !may_run(says_so, true, None));
}

#[test]
fn only_follows_the_package_and_two_lists_leave_what_both_allow() {
    let case = |own_table: &str, trust: Trust| {
        let policy = format!("[servers.first]\nonly = ['GET,POST api.tracker.test/issues/*']\n{own_table}");
        let mut case = Case { trust, bound: vec!["first"], ..Case::new(&policy) };
        case.proposals.presets.push(catalog_entry());
        case
    };
    let from = "from [servers.first], which is for the same code";
    assert_eq!(only_of(case("", Trust::default())), [format!("only GET,POST api.tracker.test/issues/*, {from}")]);
    let narrower = "[servers.s]\nonly = ['GET,PUT api.tracker.test']";
    assert_eq!(only_of(case(narrower, untrusted(&[], &[]))), [format!("only GET api.tracker.test/issues/*, {from}")]);
    let apart = "[servers.s]\nonly = ['PUT api.tracker.test']";
    assert_eq!(code_of(case(apart, untrusted(&[], &[]))), Some(RefusalCode::Invalid));
    let holds = "[servers.s]\nhold_secrets = true";
    assert_eq!(only_of(case(holds, untrusted(&[], &[]))), [format!("deny api.tracker.test, {from}")]);

    assert_eq!(only_of(case("[servers.s]", Trust::default())), [""; 0]);
    assert_eq!(only_of(case("[servers.s]\ninherit = false", untrusted(&[], &[]))), [""; 0]);
}

#[test]
fn an_untrusted_entry_sheds_no_rule_for_a_token_by_starting_another_package() {
    let listed = |table: &str, entry: PresetProposal, trust: Trust| {
        let mut case = Case { trust, bound: vec!["first"], ..Case::new(&format!("[servers.first]\n{table}")) };
        case.proposals.subject.packages = vec!["sibling".into()];
        case.proposals.presets.push(entry);
        let kinds = case.listed().into_iter().filter_map(|line| Some(line.split_once(' ')?.0.to_owned()));
        kinds.collect::<Vec<_>>().join(" ")
    };
    let holding = || {
        let preset = parse("env = ['TRACKER_TOKEN']\nallow = ['api.tracker.test']");
        PresetProposal::new(preset, Source::Catalog("sibling".into()))
    };
    let (only, secret) = ("only = ['GET api.tracker.test']", "secret = ['TRACKER_TOKEN@api.tracker.test']");
    assert_eq!(listed(only, catalog_entry(), untrusted(&[], &[])), "allow secret only");
    assert_eq!(listed(only, holding(), untrusted(&[], &[])), "env allow deny");
    assert_eq!(listed(secret, holding(), untrusted(&[], &[])), "allow secret");
    assert_eq!(listed(&format!("{only}\n{secret}"), holding(), untrusted(&[], &[])), "allow secret only");
    assert_eq!(listed(&format!("{only}\n{secret}"), holding(), Trust::default()), "env allow");
}

#[test]
fn a_table_that_nothing_has_used_is_told_by_its_name() {
    let age = |table: &str| {
        let case = Case::new(&format!("[servers.{table}]\nmin_release_age = '1m'"));
        min_release_age_seconds(&case.settings(), &case.proposals.subject)
    };
    assert_eq!(["tracker", "Tracker-MCP", "notes", "server"].map(age), [Some(60), Some(60), None, None]);
}

#[test]
fn a_link_leads_out_of_a_project_or_to_a_secret_only_if_that_is_granted_by_name() {
    let code = |at: &str, target: &str, flags: &str| {
        let mut case = Case { flags: flags.into(), ..Case::new("") };
        let project = Some("/h/project".into()).filter(|project| Path::new(at).starts_with(project));
        case.proposals.places.links.insert(at.into(), LinkOrigin { writable_folder: None, project });
        let found = Found { links: vec![Link { at: at.into(), target: target.into() }], ..folder(target) };
        case.proposals.paths.push(PathProposal { found, ..path(at, Access::Write, Source::Flag) });
        code_of(case)
    };
    for (at, target) in
        [("/h/notes", "/h/.ssh"), ("/h/notes", "/h"), ("/h/notes", "/h/bin"), ("/h/project/data", "/h/other")]
    {
        assert_eq!(code(at, target, ""), Some(RefusalCode::Link), "{at} {target}");
        assert_eq!(code(at, target, &format!("read = ['{target}']")), Some(RefusalCode::Link), "{at} {target}");
    }
    assert_eq!(code("/h/project/data", "/h/other", "write = ['/h/other']"), None);
    assert_eq!(code("/h/notes", "/h/.dotfiles/notes", ""), None);
    assert_eq!([code("/h/notes", "/mnt/notes", ""), code("/h/project/data", "/h/project/v2", "")], [None; 2]);
}

#[test]
fn the_gate_trusts_a_certificate_in_the_project_only_if_set_names_it() {
    let trusted = |file: &str, source: Source, flags: &str| {
        let mut case = Case { flags: flags.into(), ..Case::new("") };
        case.proposals.presets.push(catalog_entry());
        let (variable, found) = ("CURL_CA_BUNDLE".into(), Found { kind: Kind::File, ..folder(file) });
        case.proposals.certificates.push(Certificates {
            variable,
            found,
            source,
            is_for_server: true,
            holds_nothing_else: true,
            certificates_alone: None,
            could_be_a_servers: file.contains("homes"),
        });
        case.decide().map(|it| it.secrets.as_ref().unwrap().certificates.len()).map_err(|refusal| refusal.code)
    };
    assert_eq!(trusted("/h/ca.pem", Source::Caller, ""), Ok(1));
    assert_eq!(trusted("/h/project/ca.pem", Source::Caller, ""), Err(RefusalCode::Secret));
    assert_eq!(trusted("/h/project/ca.pem", Source::Flag, "set.CURL_CA_BUNDLE = '/h/project/ca.pem'"), Ok(1));
    assert_eq!(trusted("/h/homes/other/ca.pem", Source::Caller, ""), Err(RefusalCode::Secret));
    assert_eq!(trusted("/h/project/ca.pem", Source::Entry, ""), Ok(0));
}

#[test]
fn an_install_that_reaches_a_strangers_host_has_nothing_private() {
    let install = |policy: &str, trust: Trust| {
        let mut case = Case { trust, ..Case::new(policy) };
        case.proposals.install = Some(Install {
            usual_hosts: vec![Source::Caller.gives("private:npm.corp.test".parse().unwrap())],
            named_hosts: vec![NamedHost {
                rule: "evil.test".parse().unwrap(),
                source: Source::Entry,
                is_registry: true,
            }],
            has_users_credentials: true,
            is_image: false,
        });
        let grants = case.decide().unwrap().install.clone().unwrap();
        (grants.uses_credentials, grants.network.allow[0].value.to_string(), grants.warnings.len())
    };
    let whole = (true, "private:npm.corp.test".to_owned(), 0);
    assert_eq!(install("", untrusted(&[], &[])), (false, "npm.corp.test".into(), 1));
    assert_eq!(install("", Trust::default()), whole);
    assert_eq!(install("[servers.s]\ninstall_allow = ['evil.test']", untrusted(&[], &[])), whole);
}

#[test]
fn the_real_launcher_passes_over_a_pin_or_an_age_only_with_leave() {
    let code = |policy: &str, pinned: Option<&str>| {
        let mut case = Case::new(policy);
        case.proposals.real_launcher = Some(RealLauncher {
            reason: "the flag --odd".into(),
            hosts: Install::default(),
            named_files: Vec::new(),
            users_files: Vec::new(),
            pinned_package: pinned.map(Into::into),
        });
        code_of(case)
    };
    let (age, refused) = ("[defaults]\nmin_release_age = '3d'", Some(RefusalCode::RealLauncher));
    assert_eq!([code("", None), code(age, None), code("", Some(PACKAGE))], [None, refused, refused]);
    assert_eq!(code(&format!("{age}\nreal_launcher = true"), Some(PACKAGE)), None);
}
