//! Fetches a private repository with the login that the user's git has for it, in a step that runs none of its code. The
//! installer then takes it from that copy.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::{Job, Phase, words};
use crate::package_dir::FROM_PRIVATE_REPOSITORY;
use crate::spec::SshAddress;
use crate::{Ecosystem, PACKAGE, Source};

/// In the package's folder, until the install is done.
const COPIES: &str = ".repositories";
const SHORTHANDS: [(&str, &str); 3] =
    [("github:", "github.com"), ("gitlab:", "gitlab.com"), ("bitbucket:", "bitbucket.org")];
/// It gives git the login from the step's variables.
const HELPER: &str = r#"!f() { printf 'username=%s\npassword=%s\n' "$GIT_LOGIN_USER" "$GIT_LOGIN_PASSWORD"; }; f"#;

pub struct Repository {
    /// Its host and its path, without `.git`.
    place: String,
    has_suffix: bool,
    /// Set if it is reached by SSH.
    ssh_user: Option<String>,
}

/// What the step that copies a repository gets of the user's.
struct Login {
    variables: BTreeMap<String, String>,
    files: Vec<PathBuf>,
}

/// The user's keys, known hosts and key agent. ssh can ask nothing in the sandbox.
fn ssh_login() -> Option<Login> {
    let mut variables = BTreeMap::from([("GIT_SSH_COMMAND".into(), "ssh -o BatchMode=yes".into())]);
    let mut files = vec![std::env::home_dir()?.join(".ssh")];
    if let Ok(agent) = std::env::var("SSH_AUTH_SOCK") {
        files.push(agent.clone().into());
        variables.insert("SSH_AUTH_SOCK".into(), agent);
    }
    files.retain(|path| path.exists());
    Some(Login { variables, files })
}

impl Repository {
    fn in_spec(text: &str, ecosystem: Ecosystem) -> Option<Self> {
        let text = text.split('#').next()?;
        let ssh = SshAddress::parse(text);
        let place = if let Some(SshAddress { host, path, .. }) = &ssh {
            format!("{host}/{path}")
        } else if let Some((_, rest)) = text.split_once("git+https://") {
            // uv has the revision after an `@`.
            rest.split('@').next()?.to_owned()
        } else if let Some((prefix, host)) = SHORTHANDS.iter().find(|(prefix, _)| text.contains(prefix)) {
            format!("{host}/{}", text.split_once(prefix)?.1)
        } else if ecosystem == Ecosystem::Npm && !text.contains([':', '@']) {
            format!("github.com/{text}")
        } else {
            return None;
        };
        let is_plain = place.chars().all(|it| it.is_ascii_alphanumeric() || "/:._~-".contains(it));
        let has_suffix = place.ends_with(".git");
        let ssh_user = ssh.map(|it| it.user.to_owned());
        is_plain.then(|| Self { place: place.trim_end_matches(".git").to_owned(), has_suffix, ssh_user })
    }

    fn url(&self) -> String {
        let start = self.ssh_user.as_ref().map_or("https://".into(), |user| format!("ssh://{user}@"));
        format!("{start}{}{}", self.place, if self.has_suffix { ".git" } else { "" })
    }

    /// Runs the user's credential helper, as a plain install would, but lets it ask nothing.
    fn login(&self) -> Option<Login> {
        if self.ssh_user.is_some() {
            return ssh_login();
        }
        let mut git = Command::new("git");
        git.args(["-c", "credential.interactive=false", "credential", "fill"]).current_dir("/");
        git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_ASKPASS", "false");
        let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        writeln!(child.stdin.take()?, "url={}\n", self.url()).ok()?;
        let answer = String::from_utf8(child.wait_with_output().ok()?.stdout).ok()?;
        let field = |key: &str| answer.lines().find_map(|line| line.strip_prefix(key)).map(str::to_owned);
        let variables =
            [("GIT_LOGIN_USER".into(), field("username=")?), ("GIT_LOGIN_PASSWORD".into(), field("password=")?)];
        Some(Login { variables: variables.into(), files: Vec::new() })
    }
}

/// For an install that has failed. Returns whether there are copies now, with which it is worth another try.
pub fn copy_private_repositories(job: &mut Job) -> Result<bool> {
    let order = &job.want.order;
    let remote = order.specs().filter(|spec| matches!(spec.source, Source::Remote(_)));
    let repositories = remote.filter_map(|spec| Repository::in_spec(&spec.text, order.ecosystem));
    let mut private = Vec::new();
    // An update has only the pin, whose order a trusted entry has given before.
    let earlier = job.package_dir.installed(job.want).ok().flatten();
    if job.want.registry.uses_git_login || earlier.is_some_and(|it| it.is_from_private_repository()) {
        private.extend(repositories.filter_map(|repository| Some((repository.login()?, repository))));
    }
    if private.is_empty() {
        return Ok(false);
    }
    job.start_over()?;
    std::fs::write(job.draft.join(FROM_PRIVATE_REPOSITORY), "")?;
    let mut config = String::new();
    for (index, (login, repository)) in private.into_iter().enumerate() {
        let (copy, url) = (format!("{PACKAGE}/{COPIES}/{index}.git"), repository.url());
        let origin = crate::host_part(&url);
        // For this host alone, whatever it redirects to.
        let mut command = vec!["git".into(), "-c".into(), format!("credential.{origin}.helper={HELPER}")];
        command.extend(words("clone --quiet --mirror --").chain([url, copy.clone()]));
        (job.git_login, job.readable) = (login.variables, login.files);
        let fetched =
            job.run("fetching with your git login", Phase::Fetching, command, &[("GIT_TERMINAL_PROMPT", "0")]);
        job.git_login.clear();
        job.readable.clear();
        fetched?;
        let place = &repository.place;
        config += &format!("[url \"file://{copy}\"]\n");
        // npm asks the well-known hosts by SSH too. Of those that fit, git takes the longest.
        let user = repository.ssh_user.as_deref().unwrap_or("git");
        let as_for_scp = place.replacen('/', ":", 1);
        for url in [format!("https://{place}"), format!("ssh://{user}@{place}"), format!("{user}@{as_for_scp}")] {
            config += &format!("insteadOf = {url}.git\ninsteadOf = {url}\n");
        }
    }
    job.write(&format!("{COPIES}/config"), &config)?;
    job.settings.insert("GIT_CONFIG_GLOBAL".into(), format!("{PACKAGE}/{COPIES}/config"));
    Ok(true)
}

/// The server has no need of a repository's history. In the sandbox, since a build may have put a link there.
pub fn remove_copies(job: &mut Job) -> Result<()> {
    job.settings.remove("GIT_CONFIG_GLOBAL");
    job.run("cleaning up", Phase::Finishing, words(&format!("rm -rf {COPIES}")).collect(), &[]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_leads_to_its_repository() {
        let url = |text, ecosystem| Repository::in_spec(text, ecosystem).map(|it| it.url()).unwrap_or_default();
        assert_eq!(url("x @ git+https://a.example/me/r@v1#subdirectory=s", Ecosystem::Pypi), "https://a.example/me/r");
        assert_eq!(url("git+https://a.example:8443/r.git#main", Ecosystem::Npm), "https://a.example:8443/r.git");
        assert_eq!(
            [url("me/r#v1", Ecosystem::Npm), url("github:me/r", Ecosystem::Npm)],
            ["https://github.com/me/r"; 2]
        );
        assert_eq!(url("git+ssh://git@a.example:me/r.git#v1", Ecosystem::Npm), "ssh://git@a.example/me/r.git");
        assert_eq!(url("x @ git+ssh://me@a.example:2222/r@v1", Ecosystem::Pypi), "ssh://me@a.example:2222/r");
        assert_eq!([url("https://a.example/x.tgz", Ecosystem::Npm), url("git+https://a/\"]", Ecosystem::Npm)], [""; 2]);
    }
}
