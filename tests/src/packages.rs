//! Makes packages, and publishes them to the stand-in registry.

use serde_json::{Value, json};

use crate::internet::Internet;
use crate::{Shell, quote};

pub const REGISTRY_TOKEN: &str = "made-up-registry-token";

impl Internet {
    /// The package's one program is the shell script `program`. `more` adds to its manifest, and `prepare` runs in its
    /// folder before it is packed.
    pub fn publish_npm(&self, name: &str, version: &str, program: &str, more: Value, prepare: &str) {
        let mut manifest =
            json!({ "name": name, "version": version, "bin": { name.rsplit('/').next().unwrap(): "run.sh" } });
        manifest.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        let (file, program) =
            (format!("{}-{version}", name.replace('/', "-")), quote(format!("#!/bin/sh\n{program}\n")));
        let script = format!(
            "set -e; mkdir -p hosts/published/npm; cd hosts/published/npm; mkdir package; cd package
             printf %s {program} > run.sh; chmod +x run.sh; printf %s {} > package.json; {prepare}
             cd ..; tar czf {file}.tgz package; mv package/package.json {file}.json; rm -r package",
            quote(manifest.to_string())
        );
        self.world.sh(&script).ok();
    }

    pub fn publish_greeter(&self, name: &str, version: &str) {
        self.publish_npm(name, version, &format!("echo {name} {version} \"$@\""), Value::Null, "");
    }

    /// The stand-in MCP server as a package. `variables` is a line of shell that comes before it.
    pub fn publish_server(&self, name: &str, version: &str, variables: &str) {
        let copy = format!("cp {}/stand-ins/server.mjs .", crate::stage().display());
        let program = format!("{variables} exec node \"$(dirname \"$(readlink -f \"$0\")\")/server.mjs\"");
        self.publish_npm(name, version, &program, Value::Null, &copy);
    }

    /// Makes the published files whose names have `part` this old, such as `3 days`.
    pub fn set_age(&self, part: &str, age: &str) {
        self.world.sh(&format!("touch -c -d '{age} ago' hosts/published/*/*{part}*")).ok();
    }

    /// A Python project in `folder`, with a program of its own name whose body is `main`, and a build backend of its own
    /// that first runs `on_build`. `metadata` holds further lines for its METADATA.
    pub fn python_project(
        &self,
        folder: &str,
        (name, version): (&str, &str),
        main: &str,
        on_build: &str,
        metadata: &str,
    ) {
        let module = name.replace('-', "_");
        let backend = format!(
            r#"import os, subprocess, zipfile
def build_wheel(out, *_, **__):
    report = subprocess.getoutput(open("on_build.sh").read())
    with zipfile.ZipFile(out + "/{module}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("{module}.py", f"REPORT = {{report!r}}\n" + open("{module}.py").read())
        info = "{module}-{version}.dist-info/"
        wheel.writestr(info + "METADATA", """Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}""")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(info + "entry_points.txt", "[console_scripts]\n{name} = {module}:main\n")
        wheel.writestr(info + "RECORD", "")
    return "{module}-{version}-py3-none-any.whl"
build_editable = build_wheel
"#
        );
        let project = format!(
            "[project]\nname = '{name}'\nversion = '{version}'\ndynamic = ['dependencies']\nrequires-python = '>=3.8'\n\
             [build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
        );
        self.world.write(&format!("{folder}/pyproject.toml"), &project);
        self.world.write(&format!("{folder}/backend.py"), &backend);
        self.world.write(&format!("{folder}/on_build.sh"), on_build);
        self.world.write(&format!("{folder}/{module}.py"), &format!("import os, sys\ndef main():\n    {main}\n"));
    }

    pub fn publish_wheel(&self, package: (&str, &str), main: &str, metadata: &str) {
        self.python_project("wheel", package, main, "", metadata);
        let build = "import backend; backend.build_wheel('../hosts/published/pypi')";
        self.world
            .sh(&format!("mkdir -p hosts/published/pypi && cd wheel && python3 -c {} && rm -r ../wheel", quote(build)))
            .ok();
    }

    /// Its program finds what `on_build` printed in `REPORT`.
    pub fn publish_source(&self, package: (&str, &str), main: &str, on_build: &str) {
        let folder = format!("{}-{}", package.0.replace('-', "_"), package.1);
        self.python_project(&folder, package, main, on_build, "");
        self.world.sh(&format!("mkdir -p hosts/published/pypi && tar czf hosts/published/pypi/{folder}.tar.gz {folder} && rm -r {folder}")).ok();
    }

    /// Points npm and uv at the company's registry, with its login.
    pub fn log_in(&self) {
        self.world.write(
            ".npmrc",
            &format!("registry=https://packages.corp.test/\n//packages.corp.test/:_authToken={REGISTRY_TOKEN}\n"),
        );
        self.world.write(
            ".config/uv/uv.toml",
            &format!("[[index]]\nurl = 'https://me:{REGISTRY_TOKEN}@packages.corp.test/simple'\ndefault = true\n"),
        );
    }

    /// The names of what is on the store's shelves, without their digests.
    pub fn shelved(&self) -> Vec<String> {
        let listing =
            self.world.sh("ls -d .local/share/bulkhead/store/*/* 2> /dev/null | sed 's,.*/,,; s,-.*,,' | sort");
        listing.ok().lines().map(str::to_owned).collect()
    }
}
