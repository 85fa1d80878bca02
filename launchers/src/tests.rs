//! Each parser, with the tables of the built-in profiles.

use anyhow::Result;
use bulkhead_settings::quantities::Memory;
use bulkhead_store::image::Reference;
use serde::Deserialize;

use crate::docker::{self, DockerRun, Engine, Mount, MountSource};
use crate::interpreter::{self, Grammar, Main};
use crate::{Entrypoint, Form, Launcher, parse};

#[derive(Deserialize)]
struct Profile {
    launcher: Option<Launcher>,
    arguments: Option<Grammar>,
    engine: Option<Engine>,
}

fn built_in(program: &str) -> Profile {
    let name = match program {
        "npm" => "npx",
        "uv" => "uvx",
        "bunx" => "bun",
        other => other,
    };
    bulkhead_settings::read(format!("../profiles/builtin/{name}.toml").as_ref()).unwrap()
}

fn form(line: &str) -> Option<Form> {
    let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
    let profile = built_in(&words[0]);
    parse(&profile.launcher.unwrap(), profile.arguments.as_ref(), &words[0], &words[1..])
}

/// Packages, program and arguments, or why the store cannot serve it.
fn gist(line: &str) -> String {
    let Some(form) = form(line) else { return "no package".into() };
    let program = match form.entrypoint {
        Entrypoint::OfPackage => "own".into(),
        Entrypoint::Named(name) => name,
        Entrypoint::Call(line) => format!("sh:{line}"),
    };
    form.unserved.unwrap_or(format!("{} | {program} | {}", form.packages.join(" "), form.args.join(" ")))
}

#[test]
fn npx_and_npm_exec() {
    for (line, expected) in [
        ("npx -y @s/x@latest -y --registry r", "@s/x@latest | own | -y --registry r"),
        ("npx --yes=true --loglevel error -- x -- a", "x | own | -- a"),
        ("npx -p a --package=b@2 run a", "a b@2 | run | a"),
        ("npx -p a -c a&&b", "a | sh:a&&b | "),
        ("npm exec -y x a --quiet -- --port 1", "x | own | a --port 1"),
        ("npm --yes x --package=a -- run -v", "a | run | -v"),
        ("npm exec x --port=1", "the flag --port"),
        ("npx --node-options=--secret x", "the flag --node-options"),
        ("npx -y", "a command with no package to run"),
        ("npx -c a", "a command with no package to run"),
        ("npx --registry", "the flag --registry"),
        ("npm start", "no package"),
    ] {
        assert_eq!(gist(line), expected, "{line}");
    }
    let form =
        form("npx --registry https://a --@s:registry=https://b --before 2026-01-01 --legacy-peer-deps x").unwrap();
    assert_eq!(form.options, ["--before=2026-01-01", "--legacy-peer-deps"]);
    assert_eq!(form.variables.keys().collect::<Vec<_>>(), ["npm_config_@s:registry", "npm_config_registry"]);
}

#[test]
fn uvx_and_uv() {
    for (line, expected) in [
        ("uvx x@latest --from y", "x@latest | own | --from y"),
        ("uvx -q --from x[a,b]==1 --with c>=1,<2,d[e,f] -w g run a", "x[a,b]==1 c>=1,<2 d[e,f] g | run | a"),
        ("uv --quiet tool run --python=python3.12 a.b@1", "a.b@1 | a.b | "),
        ("uvx git+https://a.example/r", "git+https://a.example/r | own | "),
        ("uvx --with x python@3.12 -m x", "x | python | -m x"),
        ("uv --directory /p run s.py a", " | python | s.py a"),
        ("uv run --directory /p --frozen -m pkg a", " | python | -m pkg a"),
        ("uv run --with mcp[cli] mcp run /s.py", "mcp[cli] | mcp | run /s.py"),
        ("uvx --python /opt/python x", "a --python that is not a version such as 3.12"),
        ("uvx --with-requirements r.txt x", "the flag --with-requirements"),
        ("uvx --python >=3.11 x", "x | own | "),
        ("uv pip list", "no package"),
    ] {
        assert_eq!(gist(line), expected, "{line}");
    }
    let form = form("uvx -p3.12 --index https://a --index https://b x").unwrap();
    assert_eq!((form.python.as_deref(), form.variables["UV_INDEX"].as_str()), (Some("3.12"), "https://a https://b"));
}

#[test]
fn bun_and_deno() {
    for (line, expected) in [
        ("bunx --bun -y x@1 a", "x@1 | own | a"),
        ("bun x -p a run", "a | run | "),
        ("bun run s.ts", "no package"),
        ("deno run -A --config c npm:@s/x@1 a", "@s/x@1 | own | a"),
        ("deno -A npm:x/run", "x | run | "),
        ("deno x -y x a", "x | own | a"),
        ("deno run -A jsr:@s/x", "a module that is not an npm package"),
        ("deno run --cached-only main.ts", "no package"),
    ] {
        assert_eq!(gist(line), expected, "{line}");
    }
    let runtime_args = |line| form(line).unwrap().runtime_args.unwrap().join(" ");
    assert_eq!(["deno x -y x", "deno x -N x", "deno -R npm:x"].map(runtime_args), ["run -A", "run -N", "run -R"]);
}

fn check(profile: &str, line: &str, options: usize, preloads: &[&str], main: Main) {
    let args: Vec<String> = line.split(' ').map(str::to_owned).collect();
    let parsed = interpreter::parse(&built_in(profile).arguments.unwrap(), &args);
    assert_eq!((parsed.options, &parsed.preloads[..], parsed.main), (&args[..options], preloads, main), "{line}");
}

#[test]
fn node() {
    check("node", "s.js -e x", 0, &[], Main::Script("s.js"));
    check("node", "--title t --import=tsx -r ./a.js s.ts x", 5, &["tsx", "./a.js"], Main::Script("s.ts"));
    check("node", "--no-warnings -- -odd.js", 1, &[], Main::Script("-odd.js"));
    check("node", "-e good -e evil", 4, &[], Main::Other);
}

#[test]
fn python() {
    check("python", "-u -W ignore -Xdev s.py -m x", 4, &[], Main::Script("s.py"));
    check("python", "-um pkg.cli --port 1", 2, &[], Main::Module("pkg.cli"));
    check("python", "-mpkg x", 1, &[], Main::Module("pkg"));
    check("python", "-Ic code", 2, &[], Main::Other);
    check("python", "- x", 1, &[], Main::Other);
}

fn read(line: &str) -> Result<(Reference, DockerRun)> {
    let profile = built_in("docker");
    docker::parse(profile.engine.as_ref().unwrap(), &line.split(' ').map(str::to_owned).collect::<Vec<_>>())
}

#[test]
fn flags_are_read_in_each_of_dockers_spellings() {
    let (image, run) =
        read("container run -ieA --name x --rm=true -e=B=1=2 --env C -m64m -v n:/d mcp/time -e -v").unwrap();
    let variables: Vec<String> = run.variables.iter().map(|(name, value)| format!("{name} {value:?}")).collect();
    assert_eq!(variables, ["A None", "B Some(\"1=2\")", "C None"]);
    assert_eq!(
        (image.repository.as_str(), run.args.join(" "), run.memory),
        ("mcp/time", "-e -v".into(), Some(Memory(64 << 20)))
    );
    assert_eq!(run.mounts, [Mount { source: MountSource::Named("n".into()), at: "/d".into(), writable: true }]);
}

#[test]
fn what_would_open_a_wall_is_refused_by_name() {
    for (flags, named) in [
        ("--privileged", "--privileged"),
        ("-id", "-d"),
        ("--cap-add=SYS_ADMIN", "--cap-add"),
        ("--net=shared", "--net shared"),
        ("--pid host", "--pid host"),
        ("--security-opt seccomp=unconfined", "seccomp=unconfined"),
        ("--mount type=bind,src=/var/run/docker.sock,dst=/s", "docker.sock is a daemon's socket"),
        ("-v n:/d:ro", "a read-only volume"),
        ("-p 80:8080", "one port on both sides"),
    ] {
        let message = read(&format!("run {flags} image")).err().unwrap().to_string();
        assert!(message.contains(named), "{message}");
    }
}
