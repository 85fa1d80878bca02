//! What the image's defaults and the command's flags come to.

use bulkhead_tests::Shell;
use serde_json::json;

use crate::Site;

#[test]
fn the_images_defaults_apply_and_flags_replace_them() {
    let look = "echo $0 $A $HOME; id -u; id -g; pwd; stat -c %u /app/code";
    let site = Site::new(json!({
        "Entrypoint": ["sh", "-c", look], "Cmd": ["usual"], "Env": ["A=image", "PATH=/bin"], "User": "node", "WorkingDir": "/app",
    }));
    let run = |flags: &str| site.sh(&format!("bulkhead run -- docker run {flags}")).ok().replace('\n', " ");
    assert_eq!(run("@/app"), "usual image /home/node 7 8 /app 7");
    assert_eq!(run("-e A=flag -u 0:staff -w /new/place @/app given"), "given flag /root 0 50 /new/place 0");
    assert_eq!(run("--entrypoint echo @/app"), "");
    assert_eq!(site.sh("bulkhead run -- sudo podman container run --entrypoint= @/app id -u").ok(), "7");
}

#[test]
fn variables_come_only_as_named() {
    let site = Site::plain();
    site.world.write("vars", "\u{feff}# note\r\n  FILE=old\r\nFILE=\"made-up\" x\r\nBARE\r\n");
    let flags = "--env PATH --env DOCKER_HOST -- docker run -e KEY --env-file vars @/app";
    let seen = site.sh(&format!("export KEY=k BARE=b OTHER=o DOCKER_HOST=h; bulkhead run {flags} env | sort; bulkhead bundle b {flags} env; grep -rl made-up b .local; true"));
    assert_eq!(
        seen.ok(),
        "BARE=b\nFILE=\"made-up\" x\nHOME=/root\nKEY=k\nPATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    );
}

#[test]
fn a_mounted_folder_has_every_guard_of_a_grant() {
    let site = Site::plain();
    site.sh("mkdir -p p/.git/hooks q; echo canary | tee p/.env q/file > one").ok();
    let flags = "-v ~/p:/app/data/deep -v ./q:/var/run/q:ro --mount type=bind,src=$HOME/one,dst=/etc/one,ro";
    let script = "cd /app/data/deep; echo made > made; cat /run/q/file /etc/one /app/data/seed .env
                  for f in .git/hooks/x /run/q/x /etc/one /app/x /bin/x; do (echo > $f) 2> /dev/null && echo wrote $f; done; mv .git old; ls -d ~/p; true";
    assert_eq!(site.run(flags, script).ok(), "canary\ncanary\nbuilt-in");
    assert_eq!(site.sh("cat p/made; ls -A p | xargs").ok(), "made\n.env .git made");
    assert_eq!(site.run("-v ~/p/.env:/e -v ~/p/.git/hooks:/h", "cat /e; touch /h/x").ok(), "canary");
    assert!(
        site.sh(&format!("bulkhead explain -- docker run {flags} @/app true")).ok().contains("/p at /app/data/deep")
    );
    site.run("-v ~/.local/state/bulkhead:/s", "true").refused(125, &["cannot be given to a server"]);
    site.run("-v ~/p:/p -v /p/node_modules", "true").refused(125, &["create ", "/p/node_modules"]);
    site.run("-v ~/p:/proc/x", "true").refused(125, &["nothing can be mounted at /proc/x"]);
}

#[test]
fn a_named_volume_and_home_last_and_the_rest_does_not() {
    let site = Site::new(json!({ "Volumes": { "/var/cache": {} } }));
    let script = "for d in /app/data /root /var/cache /scratch /run; do echo >> $d/count; wc -l < $d/count; done | xargs; cat /app/data/seed /root/tool";
    let run = || site.run("-v memory:/app/data --tmpfs /scratch", script);
    assert_eq!([run().ok(), run().ok()], ["1 1 1 1 1\nbuilt-in\nbuilt-in", "2 2 1 1 1\nbuilt-in\nbuilt-in"]);
    let write = "docker run @/app sh -c 'cat /app/code; echo changed > /app/code'";
    let seen =
        site.sh(&format!("for f in --writable-code --writable-code ''; do bulkhead run $f -- {write}; done; true"));
    assert_eq!(seen.ok(), "built-in\nchanged\nbuilt-in");
}

#[test]
fn it_has_the_walls_and_limits_of_any_server() {
    let site = Site::plain();
    assert_eq!(
        site.run("", "grep -E 'CapBnd|Seccomp:' /proc/self/status | xargs").ok(),
        "CapBnd: 0000000000000000 Seccomp: 2"
    );
    site.run("-m 32m --cpus 0.5", "probe hog 64").says(137, &["memory limit of 32M"]);
    site.run("-m 128m", "probe hog 64").ok();
    let fetch = format!("@/app wget -qO- http://{}/v2/", site.registry.host);
    let fetch = fetch.replace("//localhost", "//host.docker.internal");
    let run = |flags: &str, own: &str| site.sh(&format!("bulkhead run {flags} -- docker run {own} {fetch}"));
    let allow = format!("--allow {}", site.registry.host);
    assert_eq!([run("", "").status, run(&allow, "--network none").status, run(&allow, "").status], [1, 1, 0]);
    assert_eq!([run("", "--network host").status, run(&allow, "--network host").status], [1, 0]);
}

#[test]
fn ulimits_apply_and_the_flags_for_the_engine_alone_are_accepted() {
    let site = Site::plain();
    let flags = "--ulimit nofile=77:99 --ulimit memlock=-1 --userns host --restart no";
    assert_eq!(site.run(flags, "ulimit -n; ulimit -Hn").ok(), "77\n99");
    site.run("--restart always", "true").says(0, &["`--restart` does not apply"]);
    site.run("--ulimit nofile", "true").refused(125, &["NAME=SOFT"]);
}

#[test]
fn what_cannot_be_done_is_refused_by_name_and_the_escape_hatch_still_works() {
    let site = Site::new(json!({ "Entrypoint": ["gosu", "node"] }));
    for (flags, phrase) in [
        ("--privileged", "`docker run --privileged`"),
        ("-v /var/run/docker.sock:/var/run/docker.sock", "is a daemon's socket"),
        ("--network shared", "`docker run --network shared`"),
        ("--made-up", "`docker run --made-up`"),
        ("", "switches users with gosu"),
    ] {
        site.run(flags, "echo ran").refused(125, &[phrase]);
    }
    site.world.write("bin/docker", "#!/bin/sh\necho engine $@");
    let exec = "chmod +x bin/docker; PATH=$HOME/bin:$PATH bulkhead run --name box -- docker exec x";
    site.sh(exec).refused(125, &["only `docker run`", "sandbox = false"]);
    site.world.write_policy("[servers.box]\nsandbox = false");
    assert_eq!(site.sh(exec).ok(), "engine exec x");
}

#[test]
fn wrap_takes_a_docker_entry_as_it_is() {
    let site = Site::plain();
    let args =
        ["run", "-i", "--rm", "-e", "KEY", &format!("{}/app", site.registry.host), "sh", "-c", "echo $KEY", "/etc"];
    site.world.write(
        "mcp.json",
        &json!({ "mcpServers": { "s": { "command": "docker", "args": args, "env": { "KEY": "k" } } } }).to_string(),
    );
    let start = "bulkhead wrap mcp.json > /dev/null; eval \"KEY=k $(jq -r '.mcpServers.s | [.command] + .args | @sh' mcp.json)\"; grep -c -e --read mcp.json; true";
    assert_eq!(site.world.sh(start).ok(), "k\n0");

    let entry = |flags: &str| json!({ "command": "docker", "args": format!("run {flags} image").split(' ').collect::<Vec<_>>() });
    let entries = json!({ "a": entry("--pid host"), "b": entry("-v ${workspaceFolder}:/w") });
    site.world.write("mcp.json", &json!({ "mcpServers": entries }).to_string());
    let said = site.world.sh("bulkhead wrap mcp.json");
    assert!(
        said.ok().contains("a: NOT SANDBOXED: `docker run --pid host`") && said.ok().contains("b: wrapped"),
        "{said:?}"
    );
}

#[test]
fn an_env_file_with_cr_line_ends_is_read_as_docker_reads_it_and_the_fix_works() {
    let site = Site::plain();
    site.world.write("vars", "A=1\rB=2\r");
    let (look, env_file) = ("echo \"$A,$B\" | tr '\\r' +", format!("--env-file {}/vars", site.world.home.display()));
    let first = site.run(&env_file, look);
    assert_eq!(first.ok(), bulkhead_tests::docker::run(&env_file, look).ok());
    site.sh(bulkhead_tests::advice::command(&first.stderr, "end in CR alone")).ok();
    assert_eq!(site.run(&env_file, look).ok(), "1,2");
}

#[test]
fn an_env_file_may_have_the_names_of_nested_settings() {
    let site = Site::plain();
    site.world.write("vars", "Logging:Level=1\nhosts[0]=2\n");
    let (look, env_file) = (
        "tr '\\0' '\\n' < /proc/$$/environ | grep '^[Lh]' | sort",
        format!("--env-file {}/vars", site.world.home.display()),
    );
    assert_eq!(site.run(&env_file, look).ok(), "Logging:Level=1\nhosts[0]=2");
    site.world.write("vars", "A=1\n\nno name=2\n");
    site.run(&env_file, look).refused(125, &["mend line 3"]);
}

#[test]
fn a_mounted_repository_has_its_stand_ins_and_gets_its_masks_back() {
    let site = Site::plain();
    site.sh("git init -q p; cd p; echo tracked > .npmrc; git add .; echo made-up > .env").ok();
    let mut server =
        site.world.start(&format!("exec bulkhead run -- docker run -i -v ~/p:/work {}/app sh", site.registry.host));
    assert_eq!(server.ask("cat /work/.npmrc; cat /work/.env 2> /dev/null || echo closed"), "tracked\nclosed");
    site.sh("sed -i s/tracked/made-up/ p/.npmrc; test -r p/.npmrc").ok();
    bulkhead_tests::eventually("it is masked again", || {
        server.ask("cat /work/.npmrc 2> /dev/null || echo closed") == "closed"
    });
    server.finish().ok();
}

#[test]
fn a_new_volume_says_that_it_lacks_dockers_data_and_the_fix_brings_that() {
    let site = Site::plain();
    bulkhead_tests::docker::run("-v notes:/v", "echo from-docker > /v/note").ok();
    let first = site.run("-v notes:/v", "cat /v/note; true");
    assert_eq!(first.ok(), "");
    // The engine has no network, and its socket is root's.
    let fix = bulkhead_tests::advice::command(&first.stderr, "starts empty");
    bulkhead_tests::docker::Host.sh(&format!("docker tag agent busybox && {fix}")).ok();
    assert_eq!(site.run("-v notes:/v", "cat /v/note; true").ok(), "from-docker");
}
