//! A command that the store cannot serve, for the real launcher to run inside the server's sandbox.

use std::path::PathBuf;

use anyhow::Result;
use bulkhead_launchers::{Kind, Syntax};
use bulkhead_store::{Source, Spec, project_refusal, without_login};

use super::invocation::Invocation;
use super::launcher::LauncherCommand;
use super::manifests::Package;
use super::package::name_in;
use super::sources::Sources;

pub struct Fallback {
    /// What it is about the command that the store cannot serve.
    pub reason: String,
    pub sources: Sources,
    /// If not, it runs a project or a script.
    pub runs_a_package: bool,
    pub variables: &'static [(&'static str, &'static str)],
    /// Those that the launcher's own flags name.
    pub files: Vec<PathBuf>,
    /// Why the launcher, in a sandbox, could fetch another package than it does outside.
    pub refusal: Option<anyhow::Error>,
}

/// So that uv needs to write neither an environment nor a lock file into the project.
const FOR_UV: [(&str, &str); 2] = [("UV_ISOLATED", "1"), ("UV_PYTHON_DOWNLOADS", "never")];
const FOR_NPM: [(&str, &str); 2] = [("npm_config_cache", "{home}/.cache/npm"), ("npm_config_update_notifier", "false")];

impl LauncherCommand<'_> {
    /// There is no [`Fallback`] for a script whose imports are installed, since nothing has to be fetched.
    pub fn fall_back(self, reason: String, refusal: Option<anyhow::Error>) -> Result<(Invocation, Option<Fallback>)> {
        let (caller, ecosystem) = (&self.caller, self.syntax.ecosystem());
        let mut invocation =
            Invocation::with_profile(&self.without_logins(), Some(self.profile.clone()), self.settings, caller)?;
        let project_of_script = invocation.scripts.first().and_then(|script| script.package.as_ref());
        if self.form.kind == Kind::Importing && project_of_script.is_some_and(Package::has_modules) {
            return Ok((invocation, None));
        }
        if self.syntax == Syntax::Deno && project_of_script.is_some_and(|it| !it.root.join("deno.lock").exists()) {
            // Deno insists on writing one, and the project is read-only.
            let after_subcommand = 1 + usize::from(invocation.args[1] == "run");
            invocation.args.insert(after_subcommand, "--no-lock".into());
        }
        let of_project = || self.project_setting().map(|(file, key)| project_refusal(&file, &key, None));
        let registry = &self.sources.registry;
        let refusal = refusal
            .or_else(|| registry.check(ecosystem, &self.form.packages).err())
            .or_else(|| {
                registry
                    .check_without_login(&format!("the store cannot serve {reason}, the real launcher gets no login"))
                    .err()
            })
            .or_else(of_project);
        for tool in self.tools()? {
            invocation.add_tool(&tool, caller)?;
        }

        self.add_own_code(&mut invocation)?;

        let files = self.form.files.iter().map(|name| caller.cwd.join(name)).collect();
        let variables = if self.syntax == Syntax::Uv { &FOR_UV } else { &FOR_NPM };
        let sources = Sources { registry: self.sources.registry.for_real_launcher(), ..self.sources };
        let runs_a_package = self.form.kind == Kind::Package || self.form.has_unknown_flag && self.project.is_none();
        Ok((invocation, Some(Fallback { reason, sources, variables, files, refusal, runs_a_package })))
    }

    /// The code and the identity that the command has under the real launcher.
    pub fn own_code(&self) -> Result<Invocation> {
        let mut invocation =
            Invocation::with_profile(&self.without_logins(), Some(self.profile.clone()), self.settings, &self.caller)?;
        self.add_own_code(&mut invocation)?;
        Ok(invocation)
    }

    fn add_own_code(&self, invocation: &mut Invocation) -> Result<()> {
        let (caller, ecosystem) = (&self.caller, self.syntax.ecosystem());
        if let Some(project) = &self.project {
            invocation.add_project(project);
        }
        let script = self.form.args.first().filter(|first| self.form.kind != Kind::Package && first.ends_with(".py"));
        if let Some(script) = script.map(|name| caller.cwd.join(name)).filter(|path| path.is_file()) {
            invocation.add_script(&script, caller)?;
        }
        let local = self.form.packages.iter().filter(|text| Spec::parse(ecosystem, text).source == Source::Local);
        for path in local.map(|text| caller.cwd.join(text.rsplit("file:").next().unwrap_or(text))) {
            invocation.add_local_package(&path, caller)?;
        }
        invocation.named_after = self.form.packages.first().map(|text| name_in(ecosystem, text));
        invocation.decisive.parts.extend(self.steering_variables());
        Ok(())
    }

    /// The launcher runs beside the package's code, so a registry's URL gets there without its login.
    fn without_logins(&self) -> Vec<String> {
        let names_registry = |arg: &String| {
            let flag = arg.split('=').next().unwrap_or_default();
            self.profile.launcher.as_ref().is_some_and(|launcher| launcher.registry_variable(flag).is_some())
        };
        let is_registry = |index: usize| self.command[index.saturating_sub(1)..=index].iter().any(names_registry);
        let clean = |(index, arg): (usize, &String)| if is_registry(index) { without_login(arg) } else { arg.clone() };
        self.command.iter().enumerate().map(clean).collect()
    }

    fn tools(&self) -> Result<Vec<PathBuf>> {
        if self.syntax != Syntax::Uv {
            return Ok(self.locator.node(&self.caller).into_iter().map(|node| node.program).collect());
        }
        let pythons = self.locator.pythons(self.form.python.as_deref(), &self.caller)?.into_iter().map(|it| it.program);
        Ok([self.locator.find("uv", &self.caller)?].into_iter().chain(pythons).collect())
    }

    /// The launcher's own variables choose its code too. A login among them may change, and is left out.
    fn steering_variables(&self) -> Vec<String> {
        let is_own = |name: &&String| ["UV_", "NPM_CONFIG_"].iter().any(|it| name.to_uppercase().starts_with(it));
        let variables = self.settings.variables();
        let names = variables.iter().map(|(name, _)| name).filter(is_own);
        let names = names.filter(|name| !self.syntax.ecosystem().is_registry_variable(name));
        let values = names.filter_map(|name| Some((name.clone(), variables.text(name)?.to_owned())));
        self.sources.chosen.clone().into_iter().chain(values).map(|(name, value)| format!("\0{name}={value}")).collect()
    }
}
