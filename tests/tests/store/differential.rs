//! The real git and filesystem servers do the same things plain and wrapped, while a user works beside them. After each
//! step the two sides are equal, or the call has failed, or Bulkhead has named the file.

use bulkhead_tests::{Running, Shell, World, eventually};
use serde_json::{Value, json};

use crate::internet;

const SEEDS: [u64; 3] = [1, 2, 3];
const STEPS: usize = 70;
/// Only files that are never tracked have this in them.
const SECRET: &str = "made-up-secret";
const ORDINARY: [&str; 4] = ["a.txt", "src/b.txt", ".env.example", "x.private"];
const PROTECTED: [&str; 5] = [".npmrc", ".envrc", ".mcp.json", ".docker/Dockerfile", ".vscode/settings.json"];

/// The repository, which the entries name, and beside it the client's own folder, which they do not.
fn make_side(world: &World, side: &str) {
    let tracked = [&ORDINARY[..3], &PROTECTED].concat().join(" ");
    world
        .sh(&format!(
            "set -e; mkdir -p {side}/work; cd {side}; git init -q --bare remote; git init -q -b main repo; cd repo
             mkdir src .docker .vscode; for name in {tracked}; do echo first > $name; done; echo /.env > .gitignore
             git add .; git commit -qm first; git branch other; git remote add origin ../remote; echo {SECRET} > .env"
        ))
        .ok();
}

struct Side {
    name: &'static str,
    git: Running,
    files: Running,
}

impl Side {
    fn start(world: &World, name: &'static str) -> Self {
        make_side(world, name);
        let top = world.home.join(name);
        let repository = top.join("repo");
        let entries = json!({ "mcpServers": {
            "git": { "command": "uvx", "args": ["mcp-server-git", "--repository", repository] },
            "files": { "command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", repository] },
        }});
        world.write(&format!("{name}.json"), &entries.to_string());
        if name == "wrapped" {
            world.sh("bulkhead wrap wrapped.json").ok();
        }
        let start = |server: &str| {
            let command = world.sh(&format!("jq -r '.mcpServers.{server} | [.command] + .args | @sh' {name}.json"));
            let (top, mcp, log) = (top.display(), world.mcp(), if name == "wrapped" { "said" } else { "plain.log" });
            world.start(&format!(
                "cd {top}/work; ROOTS={top}/repo:{top}/work exec node {mcp}/call.mjs - {} 2>> ~/{log}",
                command.ok()
            ))
        };
        let mut side = Self { name, git: start("git"), files: start("files") };
        eventually("the server takes the client's roots", || {
            side.call(world, "list_allowed_directories", &json!({})).1.contains("/work")
        });
        side
    }

    /// Whether it has failed, and its text. In the arguments and the text, `@` stands for the side's folder.
    fn call(&mut self, world: &World, tool: &str, arguments: &Value) -> (bool, String) {
        let top = world.home.join(self.name).display().to_string();
        let server = if tool.starts_with("git_") { &mut self.git } else { &mut self.files };
        server.send(&json!({ "name": tool, "arguments": arguments }).to_string().replace('@', &top));
        let result: Value = serde_json::from_str(&server.line()).unwrap();
        (result["isError"] == true, result["content"][0]["text"].as_str().unwrap().replace(&top, "@"))
    }
}

/// Each line is about one file, and ends with its name, or is about a commit.
fn state(world: &World, side: &str) -> Vec<String> {
    let script = format!(
        "cd {side}; find repo work -name .git -prune -o -type f -print0 | sort -z | xargs -0 sha1sum
         cd repo; git ls-files --stage; git log --branches --format='commit %T %an %ae %cn %ce %s' | sort; git branch --show-current"
    );
    world.sh(&script).ok().lines().map(str::to_owned).collect()
}

fn users_action(random: &mut fastrand::Rng, step: usize) -> String {
    let name = random.choice([&ORDINARY[..3], &PROTECTED].concat()).unwrap();
    match random.usize(..10) {
        0 => format!("echo {step} >> {name}"),
        1 => format!("sed -i s/$/{step}/ {name} && git commit -qam 'by the user'"),
        2 => "sed -i s/$/./ .env".into(),
        3 => format!("git config some.key {step}"),
        4 => "git push -q --force -u origin HEAD".into(),
        5 => format!("git commit -qam 'by the user'; git checkout -q {}", random.choice(["main", "other"]).unwrap()),
        6 => format!("if [ -e .env.local ]; then rm .env.local; else echo {SECRET} > .env.local; fi"),
        7 => "git branch -q --track short main; git branch -qD short".into(),
        _ => "rm -f .env.local; git commit -qam 'by the user'".into(),
    }
}

fn servers_call(random: &mut fastrand::Rng, step: usize, last_tool: &str) -> (&'static str, Value) {
    let ordinary = format!("@/repo/{}", random.choice(ORDINARY).unwrap());
    let protected = format!("@/repo/{}", random.choice([&PROTECTED[..], &[".env", ".env.local"]].concat()).unwrap());
    let (content, repo_path) = (format!("{step}\n"), "@/repo");
    match if last_tool == "git_add" { random.usize(10..16) } else { random.usize(..18) } {
        0..=2 => ("write_file", json!({ "path": ordinary, "content": content })),
        3 => ("write_file", json!({ "path": format!("@/work/{step}.txt"), "content": content })),
        4 => ("edit_file", json!({ "path": protected, "edits": [{ "oldText": "first", "newText": "first, edited" }] })),
        5 => ("read_text_file", json!({ "path": protected })),
        6..=9 => ("git_add", json!({ "repo_path": repo_path, "files": ["."] })),
        10..=13 => ("git_commit", json!({ "repo_path": repo_path, "message": "by the server" })),
        14 => ("git_status", json!({ "repo_path": repo_path })),
        15 => ("git_diff_unstaged", json!({ "repo_path": repo_path })),
        16 => ("git_reset", json!({ "repo_path": repo_path })),
        _ => ("git_checkout", json!({ "repo_path": repo_path, "branch_name": random.choice(["main", "other"]) })),
    }
}

#[derive(Debug, Default)]
struct Counts {
    equal: usize,
    failed: usize,
    reported: usize,
    commits: usize,
    secrets_in_plain: usize,
}

fn compare(world: &World, seed: u64, counts: &mut Counts) {
    world.sh("rm -rf plain wrapped said; bulkhead homes --json | jq -r '.homes[].id' | xargs -rn 1 bulkhead homes --remove").ok();
    let (mut plain, mut wrapped) = (Side::start(world, "plain"), Side::start(world, "wrapped"));
    let (mut random, mut last_tool) = (fastrand::Rng::with_seed(seed), "");
    for step in 0..STEPS {
        if random.usize(..3) == 0 {
            let action = users_action(&mut random, step);
            world.sh(&format!("for side in plain wrapped; do (cd $side/repo; {action}); done; true")).ok();
        }
        let before = state(world, "wrapped");
        assert_eq!(state(world, "plain"), before, "seed {seed}, step {step}");
        let (tool, arguments) = servers_call(&mut random, step, last_tool);
        last_tool = tool;
        let (expected, answer) = (plain.call(world, tool, &arguments), wrapped.call(world, tool, &arguments));
        let (wanted, after) = (state(world, "plain"), state(world, "wrapped"));
        let context =
            format!("seed {seed}, step {step}: {tool} {arguments}: {expected:?} {answer:?}\n{}", world.said());
        assert!(!answer.1.contains(SECRET), "{context}");
        counts.secrets_in_plain += usize::from(expected.1.contains(SECRET));
        if wanted == after {
            // A commit's id has the time in it.
            let may_differ = answer.0 || tool == "git_commit" || expected.1.contains(SECRET);
            assert!(may_differ || answer == expected, "{context}");
            counts.equal += 1;
            counts.commits += usize::from(tool == "git_commit" && !answer.0);
            continue;
        }
        if answer.0 {
            assert_eq!(after, before, "{context}");
            counts.failed += 1;
        } else {
            let differing = wanted.iter().chain(&after).filter(|line| !wanted.contains(line) || !after.contains(line));
            for name in differing.filter_map(|line| line.split_whitespace().last()) {
                world.await_saying(&format!("/{name}"));
            }
            counts.reported += 1;
        }
        world.sh("cd plain; find repo work remote -mindepth 1 -delete; cp -a ../wrapped/. .").ok();
    }
    for side in [plain, wrapped] {
        // The client's status says whether any call has failed.
        [side.git, side.files].into_iter().for_each(|server| assert!(server.finish().status <= 1));
    }
    assert_eq!(world.audited("mask_replaced").len(), 0, "{}", world.said());
}

#[test]
#[ignore = "slow: --full runs it"]
fn plain_and_wrapped_come_out_equal_or_the_difference_is_reported() {
    let net = internet();
    net.world.write(".gitconfig", "[user]\nname = Pat\nemail = pat@example.test");
    net.world.write(".config/git/ignore", "*.private");
    let mut counts = Counts::default();
    SEEDS.into_iter().for_each(|seed| compare(&net.world, seed, &mut counts));
    println!("{counts:?}");
    let has_each_kind = [counts.failed, counts.reported, counts.secrets_in_plain].iter().all(|count| *count > 0);
    assert!(has_each_kind && counts.commits >= 6 && counts.equal > SEEDS.len() * STEPS * 2 / 3, "{counts:?}");
}
