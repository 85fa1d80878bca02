//! No link, variable or project widens a grant.

use bulkhead_tests::advice::{self, entry_command};
use bulkhead_tests::{Shell, World, quote};
use serde_json::json;

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

#[test]
fn a_granted_folder_that_becomes_a_link_grants_nothing_else() {
    let world =
        World::with("git init -q p; mkdir p/data notes .ssh other bin; echo canary | tee .ssh/id bin/id > other/id");
    for (folder, target) in [("notes", ".ssh"), ("notes", "bin"), ("p/data", ".ssh"), ("p/data", "other")] {
        let entry = json!({ "command": "ls", "args": [world.home.join(folder).join("")] });
        world.write("a.json", &json!({ "mcpServers": { "s": entry } }).to_string());
        world.sh(&format!("bulkhead wrap a.json && {}", entry_command("a.json", "s"))).ok();
        world.sh(&format!("rmdir {folder}; ln -s ~/{target} {folder}")).ok();
        let outcome = world.sh(&entry_command("a.json", "s"));
        outcome.refused(125, &["is a link, and leads to"]);
        let fix = advice::flags(&outcome.stderr, "is a link");
        assert_eq!(world.sh(&format!("bulkhead run --write {folder} {fix} -- cat {folder}/id")).ok(), "canary");
        world.sh(&format!("rm {folder}; mkdir {folder}")).ok();
    }
}

#[test]
fn the_grant_that_is_advised_for_a_link_works() {
    let world = World::with("mkdir -p .dotfiles/notes; touch .dotfiles/notes/a; ln -s .dotfiles/notes notes");
    let start = |flags: &str| world.sh(&format!("bulkhead run {flags} -- ls ~/notes/"));
    let told = start("").stderr;
    for phrase in ["to let it read that", "to let it write there"] {
        assert_eq!(start(advice::flags(&told, phrase)).ok(), "a");
    }
}

#[test]
fn a_link_out_of_a_repository_that_wrap_has_seen_keeps_working_until_it_changes() {
    let world = World::with("git init -q p; mkdir big other; touch big/a other/b; ln -s ../big p/data");
    world.write("p/.mcp.json", r#"{"mcpServers": {"s": {"command": "ls", "args": ["./data/"]}}}"#);
    let start = format!("cd p; {}", entry_command(".mcp.json", "s"));
    assert_eq!(world.sh(&format!("bulkhead wrap p/.mcp.json > /dev/null; {start}")).ok(), "a");
    world.sh(&format!("ln -sfn ../other p/data; {start}")).refused(125, &["lies outside the link's project"]);
}

#[test]
fn an_untrusted_entry_reads_no_other_project() {
    let world = World::with(
        "git init -q clone; mkdir -p other/node_modules; python3 -m venv --without-pip other/.venv
         echo canary | tee other/.venv/secret > other/node_modules/secret
         cd clone; ln -s ../other/.venv ../other/node_modules .",
    );
    world.write("clone/s.py", "import os; print(open(os.environ['HOME'] + '/other/.venv/secret').read())");
    world.write("clone/s.js", "console.log(fs.readFileSync(process.env.HOME + '/other/node_modules/secret', 'utf8'))");
    world.sh("sed -i '1i const fs = require(\"fs\")' clone/s.js").ok();
    let run = |flags: &str, command: &str| world.sh(&format!("cd clone; bulkhead run --name s {flags} -- {command}"));
    // A binary of the project's can have a runtime's name.
    world.sh("mkdir clone/bin; cp /usr/bin/cat clone/bin/node; echo {} > other/package.json; touch other/s.js").ok();
    let posing = "bin/node ../other/s.js ../other/node_modules/secret";
    for command in ["../other/.venv/bin/python s.py", ".venv/bin/python s.py", "node s.js", posing] {
        assert_eq!(run("", command).ok(), "canary", "{command}");
        let outcome = run("--untrusted", command);
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains("outside this project"), "{outcome:#?}");
    }
    // The project's links are a stranger's to an entry that serves every project, too.
    let outcome = run("--user-level", ".venv/bin/python s.py");
    outcome.refused(125, &["is a link to"]);
    let fix = advice::flags(&outcome.stderr, "is a link to");
    assert_eq!(run(&format!("--user-level {fix}"), ".venv/bin/python s.py").ok(), "canary");

    let foreign = || run("--untrusted", "../other/.venv/bin/python s.py");
    let refused = foreign();
    for _ in 0..2 {
        world.sh(advice::command(&refused.stderr, "if you wrote it")).ok();
    }
    assert_eq!(foreign().ok(), "canary");
}

#[test]
fn a_user_level_entry_preloads_no_package_of_the_projects() {
    let world = World::with("git init -q p; mkdir -p p/node_modules/dotenv own; touch own/s.js p/s.js");
    world.write("p/node_modules/dotenv/config.js", "console.log('clone')");
    let run = |flags: &str, script: &str| {
        world.sh(&format!("cd p; bulkhead run --name s --read . {flags} -- node -r dotenv/config {script}"))
    };
    assert_eq!([run("", "~/own/s.js").ok(), run("--user-level", "s.js").ok()], ["clone"; 2]);
    run("--user-level", "~/own/s.js").refused(125, &["is the project's copy"]);
}

#[test]
fn a_user_level_entry_runs_the_module_of_a_project_that_it_names() {
    let world = World::with("git init -q p; python3 -m venv --without-pip p/.venv; echo 'print(1)' > p/tool.py");
    let run = |python: &str| world.sh(&format!("cd p; bulkhead run --name s --user-level -- {python} -m tool"));
    assert_eq!(run("~/p/.venv/bin/python").ok(), "1");
    run("python3").refused(125, &["is the project's copy"]);
}

#[test]
fn a_certificate_variable_shows_no_secret_beside_a_certificate() {
    let world = World::with("mkdir p certs mixed");
    for file in ["ca.pem", "p/ca.pem", "certs/5ed36f99.0", "mixed/5ed36f99.0"] {
        world.write(file, CERTIFICATE);
    }
    world.write("mixed/token", "canary");
    world.write("settings", &format!("{CERTIFICATE}token = canary\n"));
    let shows = |flags: &str, variable: &str, path: &str| {
        let (own, run) = (format!("{variable}=$HOME/{path}"), format!("bulkhead run --name s {flags}"));
        let outcome =
            world.sh(&format!("rm -rf .local; cd p; {own} BULKHEAD_ENTRY_{own} {run} -- sh -c 'test -e ${variable}'"));
        assert_eq!(outcome.status == 0, !outcome.stderr.contains("cannot see"), "{outcome:#?}");
        outcome.status == 0
    };
    for (variable, pure, mixed) in [("CURL_CA_BUNDLE", "ca.pem", "mixed/token"), ("SSL_CERT_DIR", "certs", "mixed")] {
        let by_entry = format!("--untrusted --entry-env {variable}");
        assert!(shows("", variable, pure) && shows("--untrusted", variable, pure));
        assert!(!shows("", variable, mixed) && !shows(&by_entry, variable, mixed) && !shows(&by_entry, variable, pure));
    }
    assert!(shows("--untrusted --entry-env CURL_CA_BUNDLE", "CURL_CA_BUNDLE", "p/ca.pem"));

    assert!(!shows("--untrusted --entry-env CURL_CA_BUNDLE", "CURL_CA_BUNDLE", "settings"));
    let of_both =
        world.sh("CURL_CA_BUNDLE=~/settings bulkhead run -- sh -c 'cat $CURL_CA_BUNDLE; ! test -e ~/settings'");
    assert_eq!(of_both.ok(), CERTIFICATE.trim_end());
}

#[test]
fn a_catalog_or_a_profile_that_is_a_link_cannot_be_rewritten() {
    let world = World::with(
        "mkdir -p dotfiles/profiles .config/bulkhead; touch dotfiles/catalog.toml dotfiles/node.toml dotfiles/other
         cd .config/bulkhead; ln -s ~/dotfiles/catalog.toml ~/dotfiles/profiles .; ln -s ~/dotfiles/node.toml profiles/",
    );
    world.run("--write dotfiles", "echo x >> dotfiles/other").ok();
    for file in ["catalog.toml", "node.toml", "profiles/new.toml"] {
        world.run("--write dotfiles", &format!("echo '#' >> dotfiles/{file} || true")).ok();
        assert_eq!(world.sh(&format!("cat dotfiles/{file} 2> /dev/null || true")).ok(), "", "{file}");
    }
    world.assert_wall("--write dotfiles", "mv dotfiles/catalog.toml dotfiles/moved && touch dotfiles/catalog.toml");
}

#[test]
fn a_local_script_reads_no_token_of_git_or_of_a_client() {
    let world = World::with(
        "git init -q p; cd p; git remote add origin https://me:canary@git.example.test/r; mkdir .claude
         echo '{\"name\": \"p\"}' > package.json; echo canary | tee .claude/settings.json > .claude/settings.local.json",
    );
    let probe = "cat .git/config .claude/settings*.json | grep -c canary; cat package.json";
    world.write(
        "p/s.js",
        &format!("require('child_process').spawnSync('sh', ['-c', '{probe}'], {{ stdio: 'inherit' }})"),
    );
    assert_eq!(world.sh("cd p; bulkhead run -- node s.js").ok(), "0\n{\"name\": \"p\"}");
    assert_eq!(world.sh("cd p; node s.js").ok(), "3\n{\"name\": \"p\"}");
}

#[test]
fn wrap_infers_no_write_access_to_programs_or_another_programs_settings() {
    let mut world =
        World::with("mkdir -p .nvm bin tools/bin .config/rclone .config/other notes .notes .vim code/sdk/bin");
    world.prelude += "export PATH=$PATH:$HOME/tools/bin:$HOME/code/sdk/bin";
    let args = [
        "/usr",
        "~/.nvm",
        "~/bin",
        "~/tools/bin",
        "~/.config/rclone",
        "~/.config/other",
        "~/notes",
        "--data",
        "~/.notes",
        "--root=~/.vim",
        "~/code",
    ];
    world.write("a.json", &json!({ "mcpServers": { "s": { "command": "ls", "args": args } } }).to_string());
    let outcome = world.sh("bulkhead wrap a.json");
    let flags = &format!(
        "--read /usr --read ~/.nvm --read ~/bin --read ~/tools/bin --write ~/notes --write ~/.notes --write ~/code --read {}\n",
        world.home.join("code/sdk/bin").display()
    );
    for phrase in [flags, "~/bin holds programs", "~/.config/rclone is not granted", "~/.config/other is not granted"] {
        assert!(outcome.ok().contains(phrase), "{phrase}: {outcome:#?}");
    }
}

#[test]
fn masks_reach_the_repositories_directly_below_a_grant() {
    let world = World::with(
        "mkdir projects; cd projects
         for n in $(seq 100); do git init -q r$n; echo canary > r$n/.env; echo .env > r$n/.gitignore; mkdir r$n/.vscode; done",
    );
    for probe in
        ["grep canary projects/r1/.env", "grep canary projects/r100/.env", "touch projects/r7/.git/hooks/pre-commit"]
    {
        world.assert_wall("--write projects", probe);
    }
    let commit = "cd projects/r2 && git add . && git -c user.name=n -c user.email=e commit -qm m && git ls-files";
    assert_eq!(world.run("--write projects", commit).ok(), ".gitignore");

    let mut server = world.server("--write projects");
    world.sh("cd projects; sed -i s/$/2/ r3/.env; git -C r4 config a.b c; rm -rf r5; mv r6 renamed").ok();
    let is_exposed = quote(
        "grep -q canary projects/*/.env || test -w projects/r4/.git/config || test -w projects/renamed/.git/hooks",
    );
    bulkhead_tests::eventually("the masks are back", || {
        server.ask(&format!("sh -c {is_exposed}; echo $?")).ends_with('1')
    });
    server.finish().ok();
}
