//! The steps of an install or an upgrade on one node.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use crate::api::Api;
use crate::host::{self, on_node};
use crate::lease::Lease;
use crate::node::{INSTALLED, Node, READY};
use crate::policies::{self, Policies};
use crate::programs::{Programs, Versions};
use crate::settings::Settings;
use crate::trial;

/// It lasts as long as the pod. The kubelet starts a failed container again and again, and that must not restart the engine.
const FAILURE: &str = "/memory/failure";

struct Install<'a> {
    settings: &'a Settings,
    programs: Programs,
    versions: Versions<'a>,
    engine_flags: Vec<String>,
}

pub fn install(settings: &Settings) -> Result<()> {
    let api = Api::connect()?;
    let node = Node::own(&api)?;
    let (programs, engine_flags) = (Programs::of_image()?, node.engine_flags(settings)?);
    let installed = format!("{} {}", programs.version, settings.revision);
    let install = Install { settings, programs, versions: Versions(&settings.folder), engine_flags };
    let has_failed_before = Path::new(FAILURE).exists();
    if node.has_passed(&installed) && !has_failed_before {
        // Some nodes write their engine's file anew at each boot. What has passed here once need not wait for a turn.
        if !on_node(|| Ok(install.is_in_place()))?
            && let Err(error) = install.change_and_try(&node)
        {
            std::fs::write(FAILURE, format!("{error:#}"))?;
            node.change(&json!({ READY: null }), &json!({}))?;
            return Err(error);
        }
        println!("{installed} is installed");
        return Ok(());
    }

    let lease = Lease::take(&node, &settings.revision)?;
    if let Ok(failure) = std::fs::read_to_string(FAILURE) {
        lease.keep_after_failure()?;
        bail!("{failure}\n  to try the same values again, delete this pod");
    }
    if let Err(error) = install.change_and_try(&node) {
        std::fs::write(FAILURE, format!("{error:#}"))?;
        lease.keep_after_failure()?;
        return Err(error);
    }
    node.change(&json!({ READY: "true" }), &json!({ INSTALLED: installed }))?;
    println!("{installed} is installed, and the node gets agents");
    lease.give_back()
}

impl Install<'_> {
    fn is_in_place(&self) -> bool {
        self.versions.current().as_ref() == Some(&self.programs.version)
            && Policies::read(policies::FOLDER.as_ref()).is_ok_and(|it| it == self.settings.policies)
            && self.register("--dry-run").is_ok_and(|said| said.contains("needs no change"))
    }

    fn change_and_try(&self, node: &Node) -> Result<()> {
        let (root, new) = (Path::new(policies::FOLDER), &self.programs.version);
        let (old, old_policies) = on_node(|| {
            policies::check_none_is_by_hand(root)?;
            self.settings.policies.check(&self.versions.add(&self.programs)?)?;
            Ok((self.versions.current(), Policies::read(root)?))
        })?;
        let outcome =
            on_node(|| self.switch_to(new, &self.settings.policies)).and_then(|()| trial::run_on(node, self.settings));
        match (outcome, old) {
            (Ok(()), old) => on_node(|| self.versions.keep_only(&[new, old.as_ref().unwrap_or(new)])),
            (Err(error), None) => {
                node.change(&json!({ READY: null }), &json!({}))?;
                Err(anyhow!("{error:#}\n  the node gets no agents"))
            }
            (Err(error), Some(old)) => match on_node(|| self.switch_to(&old, &old_policies)) {
                Ok(()) => Err(anyhow!("{error:#}\n  the node is back at {old}, with the policies that it had")),
                Err(second) => Err(anyhow!("{error:#}\n  going back to {old} has failed too: {second:#}")),
            },
        }
    }

    fn switch_to(&self, version: &str, policies: &Policies) -> Result<()> {
        self.versions.make_current(version)?;
        policies.write(policies::FOLDER.as_ref())?;
        print!("{}", self.register("--restart")?);
        Ok(())
    }

    fn register(&self, flag: &str) -> Result<String> {
        let args = ["install", "--keep-link", flag].into_iter().chain(self.engine_flags.iter().map(String::as_str));
        host::run(&self.versions.hook(), args)
    }
}
