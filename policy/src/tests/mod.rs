//! [`decide`] on proposals that are made up here, with no machine behind them.

mod examples;
mod properties;

use std::collections::BTreeMap;
use std::path::Path;

use crate::proposals::{Access, PathProposal, Places, PresetProposal, Proposals, Subject};
use crate::{
    BoundTable, CeilingsFile, Decision, Environment, Found, Layer, Policy, Refusal, Settings, Source, Trust, Untrusted,
    decide,
};

const PACKAGE: &str = "@maker/server-tracker";
const TOKEN: &str = "made-up-token-value";

/// The inputs of one decision. The server is started in `/h/project`.
struct Case {
    name: &'static str,
    policy: String,
    flags: String,
    ceilings: String,
    trust: Trust,
    variables: Vec<(String, String)>,
    /// The tables that [`PACKAGE`] has used.
    bound: Vec<&'static str>,
    proposals: Proposals,
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> T {
    bulkhead_settings::parse(text, "a test's TOML").unwrap()
}

fn folder(path: &str) -> Found {
    Found::directory(Path::new(path))
}

fn path(path: &str, access: Access, source: Source) -> PathProposal {
    PathProposal { typed: path.into(), found: folder(path), access, source }
}

fn untrusted(variables: &[&str], uses: &[&str]) -> Trust {
    let names = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect();
    Trust::new(Some(Untrusted { variables: names(variables), uses: names(uses) }), false)
}

fn catalog_entry() -> PresetProposal {
    let preset =
        parse("env = ['TRACKER_TOKEN']\nallow = ['api.tracker.test']\nsecret = ['TRACKER_TOKEN@api.tracker.test']");
    PresetProposal::new(preset, Source::Catalog(PACKAGE.into()))
}

impl Case {
    fn new(policy: &str) -> Self {
        let places = Places {
            home: folder("/h"),
            home_as_typed: "/h".into(),
            working_folder: "/h/project".into(),
            project: Some("/h/project".into()),
            search_path: Vec::new(),
            system: vec![folder("/usr")],
            never: vec![folder("/h/.config/bulkhead")],
            in_root: Vec::new(),
            links: BTreeMap::new(),
        };
        let subject = Subject { packages: vec![PACKAGE.into()], digest: "this".into() };
        Self {
            name: "s",
            policy: policy.into(),
            flags: String::new(),
            ceilings: String::new(),
            trust: Trust::default(),
            variables: vec![("TRACKER_TOKEN".into(), TOKEN.into())],
            bound: Vec::new(),
            proposals: Proposals { subject, ..Proposals::new(places) },
        }
    }

    fn settings(&self) -> Settings {
        let variables = self.variables.iter().map(|(name, value)| (name.clone(), value.into())).collect();
        let environment = Environment { variables, ..Environment::default() };
        let (policy, flags): (Policy, Layer) = (parse(&self.policy), parse(&self.flags));
        let CeilingsFile { ceilings } = parse(&format!("[ceilings]\n{}", self.ceilings));
        let table = BoundTable { package: Some(PACKAGE.into()), digest: "another".into() };
        let bound = self.bound.iter().map(|name| (name.parse().unwrap(), table.clone())).collect();
        Settings::new(policy, flags, self.trust.clone(), ceilings, environment)
            .named(&self.name.parse().unwrap(), bound)
    }

    /// Proposes the paths that the layers name, as discovery would, and decides.
    fn decide(mut self) -> Result<Decision, Refusal> {
        let settings = self.settings();
        for (access, named) in settings.asked_paths() {
            self.proposals.paths.push(path(named.value.to_str().unwrap(), access, named.source));
        }
        decide(&settings, &self.proposals)
    }

    /// Such as `allow a.test, from a flag`.
    fn listed(self) -> Vec<String> {
        let decision = self.decide().unwrap();
        decision.list().iter().map(|it| format!("{} {}, from {}", it.kind, it.value, it.source)).collect()
    }
}
