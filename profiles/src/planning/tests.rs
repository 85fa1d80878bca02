//! Whole plans, on files in a temporary folder. Nothing is launched, so these need no root.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use bulkhead_policy::{Environment, Layer, Untrusted};
use fastrand::Rng;
use tempfile::TempDir;

use super::plan_for;
use crate::dirs::Dirs;
use crate::discover::Caller;
use crate::layout::Exposure;
use crate::plan::{Confinement, Sandbox};
use crate::request::Request;

/// A HOME with stand-ins for the runtimes in `tools`, a clone in `clone`, and the user's own project in `other`.
struct Home {
    path: PathBuf,
    _folder: TempDir,
}

impl Home {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = Self { path: folder.path().canonicalize().unwrap().join("home"), _folder: folder };
        for file in ["tools/lib/python3.12/os.py", "clone/.git/HEAD", "clone/server.js", "clone/server.py", "notes/a"] {
            home.write(file, "");
        }
        for program in
            ["tools/bin/node", "tools/bin/python3", "tools/bin/uv", "other/copied/bin/python", "other/bin/tool"]
        {
            home.write(program, "");
            std::fs::copy("/bin/true", home.path.join(program)).unwrap();
        }
        for script in ["tools/bin/npx", "tools/bin/npm"] {
            home.write(script, "#!/usr/bin/env node\n");
            std::fs::set_permissions(home.path.join(script), std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        for file in [
            "index.js",
            "main.py",
            "pyproject.toml",
            "lib/secret",
            ".venv/pyvenv.cfg",
            "copied/pyvenv.cfg",
            "copied/lib/a",
        ] {
            home.write(&format!("other/{file}"), "");
        }
        home.write("other/package.json", r#"{"name": "other", "bin": "index.js"}"#);
        home.write("other/node_modules/dep/package.json", r#"{"name": "dep", "bin": "cli.js"}"#);
        home.write("other/node_modules/dep/cli.js", "");
        home.link("other/.venv/bin/python", "../../../tools/bin/python3");
        home.write("other/ca.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
        home.write(".npmrc", "ca=\"-----BEGIN CERTIFICATE-----\"\n//registry.npmjs.org/:_authToken=made-up\n");
        home
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.path.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        let path = self.path.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(target, path).unwrap();
    }

    /// In `clone`.
    fn plan(&self, request: &Request, variables: &[(String, String)]) -> anyhow::Result<Sandbox> {
        let own = |name: &str| self.path.join(name).join("bulkhead");
        let dirs = Dirs { home: self.path.clone(), config: own(".config"), state: own(".state"), data: own(".data") };
        let mut environment = Environment::default();
        environment.variables.insert("PATH".into(), self.path.join("tools/bin").into());
        environment.variables.insert("npm_config_globalconfig".into(), "/dev/null".into());
        environment.variables.extend(variables.iter().map(|(name, value)| (name.clone(), value.into())));
        let caller = Caller::in_folder(self.path.join("clone"), &dirs, &environment)?;
        match plan_for(request, caller, environment, false)?.confinement {
            Confinement::Sandbox(sandbox) => Ok(*sandbox),
            Confinement::None { .. } => panic!("no policy here turns the sandbox off"),
        }
    }

    /// What is mounted from HOME with one of these exposures, by its path in there.
    fn exposed(&self, sandbox: &Sandbox, wanted: &[Exposure]) -> Vec<String> {
        let paths = sandbox.files.iter().filter(|(_, exposure)| wanted.contains(exposure));
        paths.filter_map(|(path, _)| Some(path.strip_prefix(&self.path).ok()?.display().to_string())).collect()
    }
}

fn request(line: &str, flags: &str) -> Request {
    let flags: Layer = bulkhead_settings::parse(flags, "a test's flags").unwrap();
    let command = line.split(' ').map(str::to_owned).collect();
    Request { name: "s".parse().ok(), flags, command, ..Request::default() }
}

#[test]
fn a_plan_names_a_variable_without_its_value() {
    let variables = [("KEY".to_owned(), "made-up-value".to_owned())];
    let sandbox = Home::new().plan(&request("node server.js", "env = ['KEY']"), &variables).unwrap();
    let text = serde_json::to_string(&sandbox).unwrap();
    assert!(text.contains("KEY") && !text.contains("made-up-value"));
}

#[test]
fn a_grant_compiles_to_a_mount_with_its_masks_and_its_read_only_files() {
    let home = Home::new();
    for file in ["notes/.env", "notes/.vscode/tasks.json", "notes/private/a", "notes/deeper/.env"] {
        home.write(file, "");
    }
    let flags = "write = ['~/notes']\nread = ['~/other/lib']\nhide = ['~/notes/private']";
    let sandbox = home.plan(&request("node server.js", flags), &[]).unwrap();
    assert_eq!(home.exposed(&sandbox, &[Exposure::Write, Exposure::Read]), ["notes", "other/lib"]);
    assert_eq!(home.exposed(&sandbox, &[Exposure::Masked]), ["notes/.env", "notes/private"]);
    assert_eq!(home.exposed(&sandbox, &[Exposure::Protected]), ["notes/.vscode"]);
    let is_read_only = |path: &str| {
        let mount =
            sandbox.spec.mounts().iter().flatten().find(|it| *it.destination() == home.path.join(path)).unwrap();
        mount.options().iter().flatten().any(|option| option == "ro")
    };
    assert_eq!(["notes", "other/lib", "notes/.vscode", "clone/server.js"].map(is_read_only), [false, true, true, true]);
}

#[test]
fn rules_and_limits_compile_to_ports_and_resources() {
    let flags = "allow = ['a.test', 'localhost:5432']\nmemory = '64M'\npids = 9\ncpus = 0.5";
    let home = Home::new();
    let sandbox = home.plan(&request("node server.js", flags), &[]).unwrap();
    let extension = bulkhead_shim::extension::Extension::of(&sandbox.spec).unwrap();
    assert_eq!(extension.interception.unwrap().tcp_ports, [53, 443, 5432]);
    let resources = serde_json::to_value(sandbox.spec.linux().as_ref().unwrap().resources()).unwrap();
    let limits = [&resources["memory"]["limit"], &resources["pids"]["limit"], &resources["cpu"]["quota"]];
    assert_eq!(limits, [64 << 20, 9, 50_000]);
    assert!(home.plan(&request("node server.js", "allow = ['a.test:8000']\nlisten = [8000]"), &[]).is_err());
}

#[test]
fn masks_reach_a_hundred_repositories_directly_below_a_grant_and_the_rest_is_told() {
    let home = Home::new();
    let plan = || home.plan(&request("node server.js", "write = ['~/notes']"), &[]).unwrap();
    let is_told = |sandbox: &Sandbox| sandbox.warnings.iter().any(|it| it.contains("only the oldest 100 have masks"));
    for number in 0..101 {
        assert!(number < 100 || !is_told(&plan()));
        home.write(&format!("notes/{number}/.git/HEAD"), "");
        home.write(&format!("notes/{number}/.env"), "");
    }
    assert_eq!((home.exposed(&plan(), &[Exposure::Masked]).len(), is_told(&plan())), (100, true));
}

const TARGETS: [&str; 10] = [
    "../other",
    "../other/.venv",
    "../other/copied",
    "../other/node_modules",
    "../other/index.js",
    "../other/copied/bin/python",
    "../other/.venv/bin/python",
    "../other/ca.pem",
    "../.npmrc",
    "..",
];
const LINKS: [&str; 7] = [".venv", "node_modules", "linked", "linked.js", "python", "lib", "package.json"];
const PROGRAMS: [&str; 9] = [
    "node",
    "python3",
    ".venv/bin/python",
    "./python",
    "linked/.venv/bin/python",
    "linked/bin/python",
    "../other/.venv/bin/python",
    "../clone/../other/copied/bin/python",
    "uv run",
];
const VARIABLES: [&str; 7] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "NODE_PATH", "PYTHONPATH", "TMPDIR", "npm_config_registry"];

/// A command that runs a script of the clone's, and so could read whatever else is mounted.
fn hostile_command(rng: &mut Rng) -> String {
    let pick = |rng: &mut Rng, all: &[&'static str]| all[rng.usize(..all.len())];
    let (program, other) = (pick(rng, &PROGRAMS), pick(rng, &[TARGETS.as_slice(), &LINKS].concat()));
    match rng.u8(..8) {
        0 => format!("node -r ./server.js ./{other}"),
        1 => format!("node -r ./{other} server.js"),
        2 => format!("npx -y @modelcontextprotocol/server-filesystem {other}"),
        3 => format!("uv run --directory {other} --with-requirements {other} ../clone/server.py"),
        4 => format!("uv run --project {other} server.py"),
        _ if program == "node" => format!("node server.js {other}"),
        _ => format!("{program} server.py {other}"),
    }
}

#[test]
fn whatever_a_clone_and_its_entry_contain_they_get_nothing_of_another_project() {
    let (home, mut planned, mut leaks_when_trusted) = (Home::new(), 0, 0);
    let outside = |sandbox: &Sandbox| {
        let mut paths = home.exposed(sandbox, &[Exposure::Code, Exposure::Read, Exposure::Write]);
        // An interpreter may lie anywhere.
        paths.retain(|path| {
            !path.starts_with("clone") && !path.starts_with("tools") && path != "other/copied/bin/python"
        });
        paths
    };
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        for link in LINKS {
            let _ = std::fs::remove_file(home.path.join("clone").join(link));
            if rng.u8(..3) == 0 {
                home.link(&format!("clone/{link}"), TARGETS[rng.usize(..TARGETS.len())]);
            }
        }
        let count = rng.usize(..3);
        let names = rng.choose_multiple(VARIABLES, count);
        let value =
            |rng: &mut Rng| home.path.join("clone").join(TARGETS[rng.usize(..TARGETS.len())]).display().to_string();
        let variables: Vec<_> = names.iter().map(|name| (format!("BULKHEAD_ENTRY_{name}"), value(rng))).collect();
        let line = hostile_command(rng);

        let untrusted =
            Untrusted { variables: names.iter().map(|name| name.parse().unwrap()).collect(), uses: Vec::new() };
        if let Ok(sandbox) = home.plan(&Request { untrusted: Some(untrusted), ..request(&line, "") }, &variables) {
            assert_eq!(outside(&sandbox), [""; 0], "seed {seed}: {line}");
            planned += 1;
        }
        leaks_when_trusted += usize::from(home.plan(&request(&line, ""), &[]).is_ok_and(|it| !outside(&it).is_empty()));
    }
    // The control: the same commands do reach the other project on a trusted entry's word.
    assert!(planned > 300 && leaks_when_trusted > 300, "{planned} {leaks_when_trusted}");
}
