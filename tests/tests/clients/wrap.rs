//! `bulkhead wrap` and `unwrap` on files.

use bulkhead_tests::{Shell, World};
use serde_json::{Value, json};

use crate::{internet, put_entries, turn_with};

const PLAIN: &str = r#"{"mcpServers": {"s": {"command": "node", "args": ["s.js"], "env": {"KEY": "${KEY}"}}}}"#;

/// Each client's config, with one stdio entry that declares KEY, and one remote one.
const CONFIGS: [(&str, &str); 10] = [
    (
        ".claude.json",
        r#"{"tips": 3, "mcpServers": {"far": {"type": "http", "url": "https://a"}}, "projects": {"/p": {"mcpServers": {"s": {"type": "stdio", "command": "npx", "args": ["x"], "env": {"KEY": "v"}}}}}}"#,
    ),
    (
        ".config/Claude/claude_desktop_config.json",
        r#"{"mcpServers": {"s": {"command": "x", "env": {"KEY": "v"}}, "far": {"url": "https://a"}}}"#,
    ),
    (
        ".cursor/mcp.json",
        r#"{"mcpServers": {"s": {"command": "npx -y x", "envFile": "${userHome}/.env"}, "far": {"url": "https://a"}}}"#,
    ),
    (
        ".config/Code/User/mcp.json",
        "{\n\t// mine\n\t\"inputs\": [{\"id\": \"k\"}],\n\t\"servers\": {\n\t\t\"s\": {\"type\": \"stdio\", \"command\": \"x\", \"args\": [], \"env\": {\"KEY\": \"${input:k}\", \"GONE\": null},},\n\t\t\"far\": {\"type\": \"sse\", \"url\": \"https://a\"},\n\t},\n}",
    ),
    (
        ".codeium/windsurf/mcp_config.json",
        r#"{"mcpServers": {"s": {"command": "x", "env": {"KEY": "${env:KEY}"}}, "far": {"serverUrl": "https://a"}}}"#,
    ),
    (
        ".gemini/settings.json",
        r#"{"mcp": {"allowed": ["s"]}, "mcpServers": {"s": {"command": "x", "cwd": "./a", "env": {"KEY": "$KEY"}}, "far": {"httpUrl": "https://a"}}}"#,
    ),
    (
        ".codex/config.toml",
        "model = 'o'\r\n[mcp_servers.s] # mine\r\ncommand = 'x' # this\r\nenv_vars = ['KEY']\r\n[mcp_servers.far]\r\nurl = 'https://a'\r\n",
    ),
    (
        ".config/zed/settings.json",
        r#"/* mine */ {"context_servers": {"s": {"command": {"path": "x", "args": ["a"], "env": {"KEY": "v"}}}, "far": {"url": "https://a"}}}"#,
    ),
    (
        ".config/opencode/opencode.json",
        r#"{"mcp": {"s": {"type": "local", "command": ["x", "a"], "environment": {"KEY": "{env:KEY}"}}, "far": {"type": "remote", "url": "https://a"}}}"#,
    ),
    (
        ".config/opencode/opencode.jsonc",
        "\u{feff}{\"mcp\": {\"servers\": {\"s\": {\"type\": \"local\", \"command\": [\"x\"], \"environment\": {\"KEY\": \"v\"}}, \"far\": {\"type\": \"remote\", \"url\": \"https://a\"}}}}",
    ),
];

fn read(world: &World, path: &str) -> String {
    std::fs::read_to_string(world.home.join(path)).unwrap()
}

#[test]
fn every_clients_config_is_found_wrapped_and_restored_to_the_byte() {
    let world = World::with("printf '# mine\nexport KEY=made-up\n' > .env");
    CONFIGS.iter().for_each(|(path, text)| world.write(path, text));
    let texts = || CONFIGS.map(|(path, _)| read(&world, path));
    let preview = world.sh("KEY=made-up bulkhead wrap");
    preview.says(0, &["nothing was changed", "bulkhead wrap --all"]);
    for phrase in ["to be wrapped, with --env KEY", "far: remote, not sandboxed", "\n+++ "] {
        assert_eq!(preview.stdout.matches(phrase).count(), CONFIGS.len(), "{phrase}: {preview:#?}");
    }
    assert_eq!(world.sh("bulkhead wrap --check").status, 1);
    assert_eq!(texts(), CONFIGS.map(|(_, text)| text));

    world.sh("KEY=made-up bulkhead wrap --all && bulkhead wrap --check").ok();
    let wrapped = texts();
    assert!(
        wrapped.iter().all(
            |text| text.contains(r#""run", "--mcp", "--name", "s", "--env", "KEY", "#) && !text.contains("made-up")
        ),
        "{wrapped:#?}"
    );
    world.sh("python3 -c 'import tomllib; assert tomllib.load(open(\".codex/config.toml\", \"rb\"))[\"mcp_servers\"][\"s\"][\"args\"][-1] == \"x\"'").ok();
    assert_eq!(world.sh("bulkhead wrap --all").ok().matches("wrapped already").count(), CONFIGS.len());
    assert_eq!(texts(), wrapped);
    world.sh("bulkhead unwrap --all").ok();
    assert_eq!(texts(), CONFIGS.map(|(_, text)| text));
}

#[test]
fn claude_code_runs_a_wrapped_entry_with_its_variables_and_paths_and_no_others() {
    let net = internet();
    net.world.sh("mkdir notes").ok();
    put_entries(
        &net,
        json!({ "s": { "command": "node", "args": ["mcp.mjs", "${HOME}/notes"], "env": { "KEY": "${KEY}" } } }),
    );
    let probe = [("s", "echo $KEY $OTHER; cat ~/canary; touch ~/notes/written")];
    let results = || turn_with(&net, "KEY=key OTHER=other claude", &probe).0.results;
    assert_eq!(results(), ["key other\ncanary"]);
    let wrap = net.world.sh("rm notes/written; bulkhead wrap p/.mcp.json");
    assert!(wrap.ok().contains("s: wrapped, with --env KEY --write ${HOME}/notes"), "{wrap:?}");
    assert_eq!(results(), ["key"]);
    net.world.sh("test -e notes/written").ok();
    assert_eq!(net.world.sh("bulkhead run --split -- \"echo 'a  b'\" c").ok(), "a  b c");
}

#[test]
fn paths_become_the_narrowest_grant_that_fits_and_home_none() {
    let world = World::with(
        "mkdir -p p/data p/db p/src code .ssh .config/x; touch p/db/a.db b.db p/conf.json code/pyproject.toml",
    );
    let args = json!([
        "--directory",
        "~/code",
        "./data",
        "--db=${workspaceFolder}/db/a.db",
        "~/b.db",
        "~/.ssh",
        "~/.config",
        "src",
        "./conf.json",
        "~",
        "/",
        "./absent",
        "${DATA}/x",
        "/proc",
        "word"
    ]);
    world.write("p/.vscode/mcp.json", &json!({ "servers": { "s": { "command": "uv", "args": args } } }).to_string());
    let outcome = world.sh("bulkhead wrap p/.vscode/mcp.json");
    let granted =
        "with --read ~/code --write ./data --write ${workspaceFolder}/db --read ./conf.json --create-folder ./absent\n";
    for phrase in [
        granted,
        "~ is not granted: it is HOME",
        "/ is not granted",
        "${DATA}/x is not",
        "/proc is not",
        "~/b.db is not",
        "~/.ssh is not",
        "~/.config is not",
        "src is not",
    ] {
        assert!(outcome.ok().contains(phrase), "{phrase}: {outcome:#?}");
    }
    world.write(".cursor/mcp.json", r#"{"mcpServers": {"s": {"command": "x", "args": ["."]}}}"#);
    assert!(world.sh("bulkhead wrap .cursor/mcp.json").ok().contains(". is not granted: it depends on where"));
}

#[test]
fn a_folder_that_the_policy_or_an_approval_only_lets_it_read_is_not_made_writable() {
    let world = World::with("mkdir -p notes/drafts");
    world.write_policy(
        "[servers.by-policy]\nread = ['~/notes']\n[servers.nested]\nwrite = ['~']\nread = ['~/notes']\n\
         [servers.approved]\nread = ['~/notes']",
    );
    let entry = json!({ "command": "ls", "args": [world.home.join("notes"), world.home.join("notes/drafts")] });
    let servers =
        json!({ "by-policy": entry, "nested": entry, "by-approval": entry, "approved": entry, "control": entry });
    let config = json!({ "mcpServers": servers });
    world.write("mcp.json", &config.to_string());
    world.sh("bulkhead run --name by-approval -- ls; bulkhead allow by-approval --read ~/notes --yes").ok();
    world.sh("bulkhead run --name approved -- ls; bulkhead allow approved --write ~/notes --yes").ok();
    world.sh("bulkhead wrap mcp.json").ok();
    assert_eq!(writers(&world, "mcp.json"), ["control"]);
    // A `--read` for the folder within would undo the approval to write. One for the same folder does not.
    let reads = |name: &str| {
        let count = format!(r#"[.mcpServers["{name}"].args[] | select(. == "--read")] | length"#);
        world.sh(&format!("jq '{count}' mcp.json")).ok().to_owned()
    };
    assert_eq!([reads("approved"), reads("by-policy")], ["1", "2"]);
    let explained = world.sh("bulkhead explain --name approved --read ~/notes -- ls");
    assert!(explained.ok().lines().any(|line| line.contains("write") && line.contains("notes")), "{explained:#?}");
}

/// The names of the entries that have a `--write`, sorted.
fn writers(world: &World, config: &str) -> Vec<String> {
    let names = r#".mcpServers | to_entries | sort_by(.key)[] | select(.value.args | index("--write")) | .key"#;
    world.sh(&format!("jq -r '{names}' {config}")).ok().lines().map(str::to_owned).collect()
}

#[test]
fn a_project_a_database_and_a_folder_within_a_default_grant_stay_read_only() {
    let world = World::with("mkdir -p p data shelf work/vendor; touch data/app.db");
    world.write_policy(
        "[defaults]\nwrite = ['~/work']\nread = ['~/work/vendor', '~/shelf']\n\
         [servers.project]\nproject = 'read'\n[servers.database]\nread = ['~/data/app.db']",
    );
    let entry = |path: &str| json!({ "command": "ls", "args": [path] });
    let servers = json!({
        "project": entry("."), "approved": entry("."), "database": entry("~/data/app.db"), "vendor": entry("~/work/vendor"),
        "control-project": entry("."), "control-database": entry("~/data/app.db"), "control-shelf": entry("~/shelf"),
    });
    world.write("p/.mcp.json", &json!({ "mcpServers": servers }).to_string());
    world.sh("cd p; bulkhead run --name approved -- ls; bulkhead allow approved --project read --yes").ok();
    let outcome = world.sh("bulkhead wrap p/.mcp.json");
    assert!(outcome.ok().contains("the server may only read ~/data/app.db"), "{outcome:#?}");
    assert_eq!(writers(&world, "p/.mcp.json"), ["control-database", "control-project", "control-shelf"]);
}

#[test]
fn a_default_project_an_entrys_own_folder_and_a_folder_that_is_not_there_yet_stay_read_only() {
    let world = World::with("mkdir p");
    world.write_policy(
        "[defaults]\nproject = 'read'\n[servers.control]\nproject = 'write'\n[servers.later]\nread = ['~/later']",
    );
    let in_project = json!({ "command": "ls", "args": ["."], "cwd": world.home.join("p") });
    let with_data = |folder: &str| json!({ "command": "ls", "args": ["--data-dir", folder] });
    let servers = json!({
        "s": in_project,
        "control": in_project,
        "started-in-home": { "command": "ls", "args": ["~/p"], "cwd": "~" },
        "later": with_data("~/later"),
        "new": with_data("~/new"),
    });
    world.write(".cursor/mcp.json", &json!({ "mcpServers": servers }).to_string());
    let outcome = world.sh("bulkhead wrap .cursor/mcp.json");
    assert_eq!(writers(&world, ".cursor/mcp.json"), ["control"]);
    let said = outcome.ok();
    assert!(said.contains("--create-folder ~/new") && !said.contains("--create-folder ~/later"), "{outcome:#?}");
}

#[test]
fn a_folder_that_may_not_be_the_project_stays_read_only_when_the_project_is_writable() {
    let world = World::with("mkdir p notes");
    world.write_policy(
        "[defaults]\nproject = 'write'\n[servers.project]\nread = ['~/p']\n[servers.cwd]\nread = ['~/notes']",
    );
    let naming = |folder: &str| json!({ "command": "ls", "args": [folder], "cwd": "~/notes" });
    let servers = json!({ "project": naming("~/p"), "cwd": naming("~/notes"), "control": naming("~/notes") });
    world.write("p/.mcp.json", &json!({ "mcpServers": servers }).to_string());
    world.sh("bulkhead wrap p/.mcp.json").ok();
    assert_eq!(writers(&world, "p/.mcp.json"), ["control"]);
}

#[test]
fn a_writable_project_lifts_no_limit_for_an_entry_that_starts_in_a_folder_that_is_never_a_project() {
    let world = World::with("mkdir -p p/sub p/ref .config/tool shared/sub; chmod +t shared");
    world.write_policy(
        "[defaults]\nproject = 'write'\nread = ['~/p/ref']\n\
         [servers.settings]\nread = ['~']\n\
         [servers.home]\nread = ['~']\n[servers.shared]\nread = ['~']\n[servers.control]\nread = ['~']",
    );
    let entry = |cwd: &str, folder: &str| json!({ "command": "ls", "args": [folder], "cwd": cwd });
    let servers = json!({
        "home": entry("~", "~/p/sub"),
        "read-by-all": entry("~", "~/p/ref"),
        "settings": { "command": "ls", "args": ["--data-dir", "~/.config/tool"], "cwd": "~/.config" },
        "shared": entry("~/shared", "~/shared/sub"),
        "control": entry("~/p", "~/p/sub"),
    });
    world.write(".cursor/mcp.json", &json!({ "mcpServers": servers }).to_string());
    let outcome = world.sh("bulkhead wrap .cursor/mcp.json");
    assert_eq!(writers(&world, ".cursor/mcp.json"), ["control"]);
    assert_eq!(outcome.ok().matches("more than your policy or your approval").count(), 4, "{outcome:#?}");
}

#[test]
fn what_lies_within_an_approval_to_write_gets_no_flag() {
    let world = World::with("mkdir -p p/sub notes/db; touch notes/db/a.db");
    world.write_policy("[servers.project]\nproject = 'read'\n[servers.database]\nread = ['~/notes']");
    for (name, flags) in [("project", "--project write --everywhere"), ("database", "--write ~/notes")] {
        world.sh(&format!("cd p; bulkhead run --name {name} -- ls; bulkhead allow {name} {flags} --yes")).ok();
        let path = if name == "project" { "./sub" } else { "~/notes/db/a.db" };
        let servers = json!({ name: { "command": "ls", "args": [path] } });
        world.write("p/.mcp.json", &json!({ "mcpServers": servers }).to_string());
        let outcome = world.sh("bulkhead wrap p/.mcp.json");
        assert!(outcome.ok().contains("that approval needs no flag"), "{outcome:#?}");
        assert!(!read(&world, "p/.mcp.json").contains("--read"));
    }
}

#[test]
fn nothing_is_wrapped_while_the_policy_cannot_be_read() {
    let world = World::with("mkdir notes");
    world.write_policy("[servers.s]\nread = ['~/notes']\nwirte = []");
    let config = json!({ "mcpServers": { "s": { "command": "ls", "args": ["~/notes"] } } }).to_string();
    world.write("mcp.json", &config);
    world.sh("bulkhead wrap mcp.json").says(125, &["nothing was changed", "policy.toml", "wirte"]);
    assert_eq!(read(&world, "mcp.json"), config);
    assert_eq!(world.sh("bulkhead wrap --check mcp.json").status, 1);
    world.write_policy("[servers.s]\nread = ['~/notes']");
    assert!(world.sh("bulkhead wrap mcp.json").ok().contains("wrapped, with --read ~/notes"));
}

#[test]
fn wrapping_again_gives_back_nothing_that_the_entrys_flags_have_taken() {
    let world = World::with("mkdir -p p/out notes/drafts code/data; touch own.toml code/package.json");
    let entry = |flags: &str, arguments: &str| {
        let line = format!("run --mcp {flags} -- ls {arguments}");
        json!({ "command": "bulkhead", "args": line.split(' ').collect::<Vec<_>>() })
    };
    let servers = json!({
        "below": entry("--name below --read ~/notes", "~/notes/drafts"),
        "respelled": entry("--name respelled --read ~/notes", "${HOME}/notes"),
        "hidden": entry("--name hidden --hide ~/notes", "~/notes/drafts"),
        "project": entry("--name project --project read", "./out"),
        "policy": entry("--name policy --policy ~/own.toml", "~/notes"),
        "control": entry("--name control --read ~/code", "~/notes/drafts"),
        "control-code": entry("--name code --read ~/code", "~/code --data-dir ~/code/data"),
    });
    world.write("p/.mcp.json", &json!({ "mcpServers": servers }).to_string());
    let outcome = world.sh("bulkhead wrap p/.mcp.json");
    for phrase in
        ["add to the entry's flags: --write ~/notes/drafts", "under the entry's --hide", "a policy of its own"]
    {
        assert!(outcome.ok().contains(phrase), "{phrase}: {outcome:#?}");
    }
    assert_eq!(writers(&world, "p/.mcp.json"), ["control", "control-code"]);
    world.sh(r#"sed -i 's|"--hide","~/notes",||' p/.mcp.json; bulkhead wrap p/.mcp.json"#).ok();
    assert_eq!(writers(&world, "p/.mcp.json"), ["control", "control-code", "hidden"]);
}

#[test]
fn what_cannot_be_wrapped_is_listed_and_the_rest_is_wrapped() {
    let world = World::with("");
    let entries = json!({ "new": { "type": "pigeon", "command": "x" }, "box": { "command": "sudo docker exec -i x y" }, "s": { "command": "x" } });
    world.write("a.json", &json!({ "mcpServers": entries }).to_string());
    world.write("broken.json", "{\n  \"mcpServers\": {\"token\": \"made-up\" ]");
    world.sh("printf '\\377\\376{\\0' > wide.json").ok();
    let outcome = world.sh("bulkhead wrap broken.json wide.json absent.json a.json");
    outcome.says(125, &["broken.json: line 2, column 37", "wide.json", "save it as UTF-8", "cannot read absent.json"]);
    assert!(!outcome.stderr.contains("made-up") && read(&world, "broken.json").ends_with("\"made-up\" ]"));
    for line in ["new: NOT SANDBOXED: its type `pigeon` is not known", "box: NOT SANDBOXED", "s: wrapped"] {
        assert!(outcome.stdout.contains(line), "{outcome:#?}");
    }
    let after: Value = serde_json::from_str(&read(&world, "a.json")).unwrap();
    assert_eq!([&after["mcpServers"]["new"], &after["mcpServers"]["box"]], [&entries["new"], &entries["box"]]);
    assert_eq!(world.sh("bulkhead wrap --check a.json").status, 1);
}

#[test]
fn a_link_a_mode_and_a_bind_mount_survive() {
    let mut world = World::with("mkdir p real; ln -s ../real/a.json p/link.json; touch p/bound.json");
    ["real/a.json", "real/b.json"].iter().for_each(|path| world.write(path, PLAIN));
    world.prelude += "mount --bind real/b.json p/bound.json\n";
    let outcome = world.sh("chmod 640 real/a.json; bulkhead wrap p/link.json p/bound.json > /dev/null; stat -c '%F %a' p/link.json real/a.json; ls -A p real");
    assert_eq!(outcome.ok(), "symbolic link 777\nregular file 640\np:\nbound.json\nlink.json\n\nreal:\na.json\nb.json");
    outcome.says(0, &["bound.json cannot be replaced, so it was written in place"]);
    assert_eq!(world.sh("cat .local/state/bulkhead/backups/bound.json-*").ok(), PLAIN);
    assert!(
        read(&world, "real/b.json").contains("bulkhead") && read(&world, "real/a.json") == read(&world, "real/b.json")
    );
    world.sh("bulkhead unwrap p/bound.json").ok();
    assert_eq!(read(&world, "real/b.json"), PLAIN);
}

#[test]
fn a_diff_changes_nothing_and_patch_takes_it() {
    let world = World::with("");
    let pretty =
        serde_json::to_string_pretty(&serde_json::from_str::<Value>(&PLAIN.replace("${KEY}", "made-up")).unwrap())
            .unwrap();
    ["a.json", "b.json"].iter().for_each(|path| world.write(path, &pretty));
    let diff = world.sh("bulkhead wrap --dry-run a.json | tee diff");
    assert!(!diff.ok().contains("made-up") && read(&world, "a.json") == pretty);
    world.sh("git apply -p0 --unidiff-zero diff && bulkhead wrap b.json && cmp a.json b.json").ok();
}

#[test]
fn a_shadow_in_another_scope_and_an_unset_variable_are_named() {
    let world = World::with("mkdir p; touch p/s.js");
    [".claude.json", "p/.mcp.json"].iter().for_each(|path| world.write(path, PLAIN));
    world.sh("cd p; bulkhead wrap --all").says(0, &["Claude Code will take the unwrapped s in", "p/.mcp.json"]);
    assert!(!world.sh("cd p; bulkhead wrap .mcp.json; bulkhead wrap --all").stderr.contains("will take"));
    let start = "cd p; $(jq -r '.mcpServers.s | [.command] + .args | join(\" \")' .mcp.json)";
    world.sh(start).says(0, &["KEY is not set"]);

    world.sh("sed -i 's/\"env\": {/&\"NEW\": \"1\", /' p/.mcp.json").ok();
    assert!(world.sh("bulkhead wrap p/.mcp.json").ok().contains("wrapped already, and given --env NEW"));
}

#[test]
fn a_line_is_read_as_words_and_no_token_is_printed() {
    let world = World::with("mkdir docs");
    world.write_policy("");
    let entries = json!({
        "line": { "command": "node s.js ~/docs", "env": { "KEY": "made-up", "XDG_CONFIG_HOME": "/x" } },
        "shell": { "type": "STDIO", "command": "sh", "args": ["-c", "/x/run.sh --token in-a-line | cat"] },
    });
    world.write("a.json", &entries.to_string());
    assert!(!world.sh("bulkhead wrap --dry-run a.json").ok().contains("made-up"));
    let outcome = world.sh("bulkhead wrap a.json");
    for phrase in [
        "--split --write ~/docs",
        "policy.toml --env KEY",
        "XDG_CONFIG_HOME acts on Bulkhead",
        "inside a line for the shell",
    ] {
        assert!(outcome.ok().contains(phrase) && !outcome.ok().contains("in-a-line"), "{phrase}: {outcome:#?}");
    }
    world.write("b.json", r#"{"mcpServers": {"s": {"command": "./bulkhead", "args": ["run", "--", "true"]}}}"#);
    assert_eq!(world.sh("bulkhead wrap --check b.json").status, 1);
}

#[test]
fn check_knows_the_further_files_that_start_a_server_and_all_changes_only_the_users_own() {
    let world = World::with("mkdir p");
    let entries = json!({ "s": { "command": "x" } });
    for (path, text, is_own) in [
        (".codex/work.config.toml", "[mcp_servers.s]\ncommand = 'x'\n".to_owned(), true),
        ("elsewhere.json", json!({ "mcp": { "s": { "type": "local", "command": ["x"] } } }).to_string(), true),
        (".gemini/extensions/e/gemini-extension.json", json!({ "mcpServers": entries }).to_string(), false),
        (".claude/plugins/cache/m/p/1/.mcp.json", entries.to_string(), false),
        ("p/a.code-workspace", json!({ "settings": { "mcp": { "servers": entries } } }).to_string(), false),
        (
            "p/.devcontainer/devcontainer.json",
            json!({ "customizations": { "vscode": { "mcp": { "servers": entries } } } }).to_string(),
            false,
        ),
    ] {
        let check = |first: &str| {
            world.sh(&format!("export OPENCODE_CONFIG=~/elsewhere.json; cd p; {first}; bulkhead wrap --check")).status
        };
        world.write(path, &text);
        assert_eq!([check("true"), check("bulkhead wrap --all")], [1, (!is_own).into()], "{path}");
        assert_eq!(check(&format!("bulkhead wrap ~/{path}")), 0, "{path}");
    }
    for file in ["p/a.code-workspace", "p/.devcontainer/devcontainer.json"] {
        world.assert_wall("--write p", &format!("sh -c 'echo >> {file}'"));
    }
}
