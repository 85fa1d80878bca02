//! Pulling, pinning and starting.

use bulkhead_tests::docker::{Container, HOOKED, Host};
use bulkhead_tests::internet::Internet;
use bulkhead_tests::registry::{LOGIN, Registry};
use bulkhead_tests::scenarios::write_file_call;
use bulkhead_tests::{Shell, World, quote};
use serde_json::json;

use crate::{Site, make_base};

#[test]
#[ignore = "slow: --full runs it"]
fn a_real_server_makes_a_tool_call_also_under_the_hook_and_again_offline() {
    let world = World::with("");
    let registry = Registry::open(&world);
    let image = registry.push_real_server(&world);
    let container = Container::new(&format!("{HOOKED} --user 1000 --network host -v /etc/ssl/certs:/etc/ssl/certs:ro"));
    let call = |shell: &dyn Shell| {
        let entry =
            format!("docker run -i --rm --mount type=bind,src=$HOME/notes,dst=/projects/notes {image} /projects");
        let (mcp, call) = (shell.mcp(), quote(write_file_call("/projects/notes/made.txt")));
        let script = format!(
            "mkdir -p notes; rm -f notes/*; node {mcp}/call.mjs {call} bulkhead run -- {entry} > /dev/null; cat notes/*"
        );
        assert_eq!(shell.sh(&script).ok(), "written");
    };
    call(&world);
    call(&container);
    drop(registry);
    call(&world);
    call(&container);
}

#[test]
fn later_layers_replace_hide_and_link() {
    let site = Site::plain();
    site.sh("set -e; mkdir -p two/app/data two/root three/app; cd two; echo new > app/data/+early; touch app/data/.wh..wh..opq root/.wh.tool
             echo replaced > app/code; ln app/code app/twin; mkfifo app/fifo; chmod 4755 app/code
             chmod 500 root; tar --sort=name --zstd -cf ../two.tar.zst --mtime=@86400 .; chmod 700 root
             cd ../three; echo file > app/twin; tar cf ../three.tar app/twin")
        .ok();
    site.registry.push(&site.world, "app", &json!({}), "base.tar.gz two.tar.zst three.tar");
    let seen = site.run("", "ls /app /app/data /root | xargs; cat /app/code /app/twin; stat -c '%a %u %Y' /app/code");
    assert_eq!(seen.ok(), "/app: code data twin /app/data: +early /root:\nreplaced\nfile\n755 0 86400");
}

#[test]
#[ignore = "slow: --full runs it"]
fn an_image_stays_pinned_until_it_is_updated_and_its_pin_travels() {
    let site = Site::plain();
    let push = |word: &str| site.registry.push(&site.world, "app", &json!({ "Cmd": ["echo", word] }), "base.tar.gz");
    let (first, run) = (push("first"), "bulkhead run -- docker run @/app");
    assert_eq!(site.sh(run).ok(), "first");
    push("second");
    assert_eq!(site.sh(&format!("bulkhead list --pins > pins.json; {run}")).ok(), "first");
    assert!(site.sh("bulkhead list").ok().contains(&first[..19]));
    assert!(site.sh("bulkhead update -- docker run @/app").ok().contains(" -> "));
    assert_eq!(site.sh(run).ok(), "second");
    assert_eq!(site.sh(&format!("{run}@{first}")).ok(), "first");

    site.sh("rm -r .local/share/bulkhead/store; bulkhead install --pins pins.json")
        .refused(125, &["not a public host"]);
    site.world.write_policy(&format!("[defaults]\ninstall_allow = ['{}']", site.registry.host));
    assert!(site.sh(&format!("bulkhead install --pins pins.json; {run}")).ok().ends_with("installed\nfirst"));
}

#[test]
fn the_users_login_and_ca_are_used_and_go_nowhere_else() {
    let net = Internet::with_registries(1000);
    let (world, registry) = (&net.world, Registry::private(&net.world));
    make_base(world);
    registry.push(world, "app", &json!({ "Cmd": ["env"] }), "base.tar.gz");
    let run = format!("rm -rf .local/share; bulkhead run -- docker run {}/app", registry.host);
    world.sh(&run).refused(125, &["refuses the login, wants one", "docker login"]);

    let auth = world.sh(&format!("printf {LOGIN} | base64")).ok().to_owned();
    world.write(".docker/config.json", &json!({ "auths": { &registry.host: { "auth": auth } } }).to_string());
    assert!(!world.sh(&run).ok().contains("made-up"));
    assert_eq!(world.sh("grep -rl made-up-password .local; true").ok(), "");
    let untrusted = run.replace("run -- docker", "run --untrusted --name s -- docker");
    world.sh(untrusted.split_once("; ").unwrap().1).refused(125, &["is not public"]);
    net.point("packages.corp.test", &[bulkhead_tests::internet::PUBLIC]);
    world.sh(&untrusted).refused(125, &["refuses the login, wants one"]);
    world.sh(&format!("unset SSL_CERT_FILE; {run}")).refused(125, &["is not trusted", "SSL_CERT_FILE"]);
    let folder = format!(".config/containers/certs.d/{}", registry.host);
    world.sh(&format!("unset SSL_CERT_FILE; mkdir -p {folder}; cp ca.pem {folder}/ca.crt; {run}")).ok();

    world.write(".docker/config.json", r#"{ "credsStore": "test" }"#);
    world.write(
        "bin/docker-credential-test",
        "#!/bin/sh\ncat > /dev/null; echo '{\"Username\": \"me\", \"Secret\": \"made-up-password\"}'",
    );
    world.sh(&format!("chmod +x bin/*; PATH=$PATH:$HOME/bin; {run}")).ok();
}

#[test]
#[ignore = "slow: --full runs it"]
fn each_failure_to_pull_is_named_and_leaves_nothing() {
    let site = Site::plain();
    site.sh("bulkhead run -- docker run @/absent").refused(125, &["has no such image", "only a local engine has"]);
    site.sh("bulkhead run -- docker run localhost:1/app").refused(125, &["localhost:1 cannot be reached"]);
    let script = bulkhead_tests::stage().join("bed/push-image");
    site.sh(&format!(
        "ARCHITECTURE=riscv64 {} http://{} foreign latest {{}} base.tar.gz",
        script.display(),
        site.registry.host
    ))
    .ok();
    site.sh("bulkhead run -- docker run @/foreign").refused(125, &["has no build for linux/"]);

    let blob = "registry/docker/registry/v2/blobs/sha256/*/$(sha256sum < base.tar.gz | cut -c1-64)/data";
    site.sh(&format!("printf X | dd of=$(echo {blob}) bs=1 seek=4 conv=notrunc")).ok();
    site.run("", "echo ran").refused(125, &["does not have the digest that names it"]);
    assert_eq!(site.sh("find .local/share/bulkhead/store -mindepth 2 ! -name lock").ok(), "");
}

#[test]
fn pull_never_takes_only_what_the_store_has() {
    let site = Site::plain();
    let flags = format!("--pull never --platform linux/{}", std::env::consts::ARCH);
    site.run(&flags, "echo ran").refused(125, &["`--pull never` forbids a pull"]);
    site.sh(&format!("bulkhead install -- docker run {flags} @/app")).ok();
    assert_eq!(site.run(&flags, "echo ran").ok(), "ran");
}

#[test]
fn explain_needs_no_pull_and_no_earlier_launch() {
    let world = World::with("echo A=1 > vars");
    assert!(world.sh("bulkhead explain -- docker run --env-file vars mcp/time").ok().contains("mcp/time"));
    assert_eq!(world.sh("ls -A").ok(), "vars");
}

#[test]
fn an_agent_goes_on_working_when_the_programs_are_replaced_under_it() {
    let site = Site::plain();
    let container = Container::new("--runtime upgraded --user 1000 --network host -v /etc/ssl/certs:/etc/ssl/certs:ro");
    // It prints the command by which its one server would start.
    let claude = quote("#!/bin/sh\ngrep -o '\"command\":\"[^\"]*' ${1#*=}");
    container.exec("--user 0", &format!("printf %s {claude} > /usr/bin/claude; chmod +x /usr/bin/claude")).ok();
    container.sh(r#"echo '{"mcpServers": {"s": {"command": "cat"}}}' > .claude.json"#).ok();
    let mut running = container.start("exec bulkhead run -- sh");
    assert_eq!(running.ask("echo before"), "before");
    let upgrade = "for name in bulkhead*; do cp $name $name.new; mv $name.new $name; done";
    Host.sh(&format!("cd {}/upgraded; {upgrade}", bulkhead_tests::stage().display())).ok();

    assert!(container.sh("grep bulkhead//deleted /proc/self/mountinfo").status == 0, "the control");
    assert_eq!(container.sh("timeout 60 claude").ok(), r#""command":"/run/bulkhead/bin/bulkhead"#);
    assert_eq!(running.ask("echo after"), "after");
    container.sh("bulkhead doctor").ok();
    let pulled = container.sh(&format!("bulkhead run -- docker run {}/app cat /app/code", site.registry.host));
    assert_eq!(pulled.ok(), "built-in");
}

#[test]
fn a_pull_gets_past_what_real_registries_get_wrong_and_takes_dockers_mirror() {
    let mut net = Internet::new(1000);
    make_base(&net.world);
    let script = bulkhead_tests::stage().join("stand-ins/odd-registry.mjs");
    let mut registry = net.world.start(&format!("exec node {} base.tar.gz", script.display()));
    let port = registry.line();
    assert_eq!(net.world.sh(&format!("bulkhead run -- docker run localhost:{port}/app echo ran")).ok(), "ran");

    let from_hub = "bulkhead run -- docker run maker/app echo ran";
    net.world.sh(from_hub).refused(125, &["cannot be reached"]);
    net.world.put_in_etc(
        "docker/daemon.json",
        &json!({ "registry-mirrors": [format!("http://localhost:{port}/")] }).to_string(),
    );
    assert_eq!(net.world.sh(from_hub).ok(), "ran");
}
