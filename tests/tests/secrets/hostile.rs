//! A server that wants its token.

use bulkhead_tests::{Shell, memory_holds};

use crate::{API, BORROWS, CURL, HOLDS, TOKEN, delivers, internet, python, run};

#[test]
fn it_is_in_no_variable_file_or_memory_inside() {
    let net = internet();
    net.world.sh("mkdir p; echo $KEY > p/token").ok();
    net.world.write_policy("[defaults]\nsecret_command = { FROM_COMMAND = ['sh', '-c', 'cat ~/p/token'] }");
    let search = "grep -rlas -e '0123456789MadeU[p]' -e 'PRIVATE KE[Y]' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /.trust /tmp /dev/shm ~ | wc -l; cat";
    let all_sources =
        format!("{BORROWS} --secret FROM_FILE@api.example.test --secret FROM_COMMAND@api.example.test --read p");
    for (flags, is_found) in [(all_sources.as_str(), false), (HOLDS, true)] {
        let launch =
            format!("FROM_FILE_FILE=p/token exec bulkhead run {flags} -- sh -c {}", bulkhead_tests::quote(search));
        let mut launcher = net.world.start(&launch);
        assert_eq!(launcher.line() != "0", is_found);
        let init = net.world.sh(&format!("pgrep --oldest -P {}", launcher.pid())).ok().to_owned();
        let server = net.world.sh(&format!("pgrep --oldest -P {init}"));
        assert_eq!([&init, server.ok()].map(|pid| memory_holds(pid, TOKEN)), [is_found; 2]);
    }
    assert_eq!(net.world.sh(&format!("grep -rl {TOKEN} .local")).stdout, "");
}

#[test]
fn it_does_not_get_out_by_another_host_a_body_or_a_redirect() {
    let net = internet();
    for (script, mark) in [
        (format!("{CURL} https://other.example.test"), "other.example"),
        (format!("curl -d $KEY {API}/record"), "body"),
        (format!("{CURL} --location-trusted {API}/redirect"), "other.example"),
        (format!("{CURL} -H 'Host: other.example.test' {API}"), "other.example"),
        (format!("{CURL} --http1.1 --request-target https://other.example.test/ {API}"), "other.example"),
        (format!("{CURL} -H 'X-Forwarded-Host: other.example.test' {API}/record"), "other.example"),
        (format!("{CURL} -r 0-9 {API}/record"), "bytes=0-9"),
        (format!("{CURL} http://api.example.test"), "api.example"),
    ] {
        let flags = |own: &str| format!("{own} --allow other.example.test --allow api.example.test:80");
        assert_eq!([BORROWS, HOLDS].map(|own| delivers(&net, &flags(own), &script, mark)), [false, true], "{script}");
    }
}

#[test]
fn every_request_on_a_connection_is_checked_and_none_is_smuggled() {
    let net = internet();
    let request = |host: &str| {
        format!(
            "GET /record HTTP/1.1\\r\\nHost: {host}.example.test\\r\\nAuthorization: Bearer {{key}}\\r\\nConnection: close\\r\\n\\r\\n"
        )
    };
    let send = |text: String| {
        python(&format!("tls.sendall(f'{text}'.encode())\nwhile data := tls.recv(9999): sys.stdout.buffer.write(data)"))
    };
    let second = send(format!("GET / HTTP/1.1\\r\\nHost: api.example.test\\r\\n\\r\\n{}", request("other")));
    assert_eq!([BORROWS, HOLDS].map(|flags| delivers(&net, flags, &second, "other.example")), [false, true]);
    assert!(run(&net, BORROWS, &second).ok().contains("403 Forbidden"));

    let start = "POST /record HTTP/1.1\\r\\nHost: api.example.test\\r\\n";
    for framing in [
        "Content-Length: 400\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n0\\r\\n\\r\\n",
        "Content-Length: 0\\r\\nContent-Length: 400\\r\\n\\r\\n",
        "Transfer-Encoding: identity\\r\\n\\r\\n",
        "Host: other.example.test\\r\\n\\r\\n",
    ] {
        let script = send(format!("{start}{framing}{}", request("other")));
        // The stand-in would refuse these itself, so there is no control. An answer shows that they were sent and read.
        let script = format!("timeout 20 {script}");
        let answer = run(&net, BORROWS, &script).stdout;
        assert!(answer.starts_with("HTTP/1.1 "), "{framing}: {answer}");
        assert!(!delivers(&net, BORROWS, &script, ""), "{framing}");
    }
    // The host takes this body for the start of a request, whose own body is then the next one.
    let prefix = format!("{start}Content-Length: 130\\r\\n\\r\\n");
    let length = prefix.replace("\\r\\n", "..").len();
    let ignored_body =
        format!("GET / HTTP/1.1\\r\\nHost: api.example.test:7443\\r\\nContent-Length: {length}\\r\\n\\r\\n{prefix}");
    let script = send(format!(
        "{ignored_body}{}",
        request("api")
            .replace(".test", ".test:7443")
            .replace("Connection", "Padding: 0123456789012345678901234567890123456789\\r\\nConnection")
    ));
    let script = format!("timeout 5 {}", script.replace("443)", "7443)"));
    let flags = [BORROWS, HOLDS].map(|flags| format!("{flags}:7443"));
    assert_eq!(flags.map(|flags| delivers(&net, &flags, &script, "careless body")), [false, true]);
}

#[test]
fn an_echo_gives_back_the_placeholder() {
    let net = internet();
    for script in [
        format!("{CURL} -i {API}/reflect"),
        format!("{CURL} {API}/reflect/slowly"),
        format!("{CURL} {API}/reflect/base64 | base64 -d"),
        format!("curl -sS -u me:$KEY {API}/reflect | cut -d' ' -f2 | base64 -d"),
        format!("{CURL} --compressed {API}/reflect/gzip-if-asked"),
    ] {
        let script = format!("echo $KEY; {script}");
        let borrowed = run(&net, BORROWS, &script);
        let (placeholder, echo) = borrowed.ok().split_once('\n').unwrap();
        assert!(echo.contains(placeholder) && !echo.contains(&TOKEN[4..]), "{borrowed:?}");
        assert!(run(&net, HOLDS, &script).ok().matches(TOKEN).count() > 1, "{script}");
    }
    let compressed = format!("{CURL} --compressed {API}/reflect/gzip");
    assert!(run(&net, BORROWS, &compressed).ok().contains("encoded its reply unasked"));
    assert!(run(&net, HOLDS, &compressed).ok().contains(TOKEN));
    assert!(run(&net, BORROWS, &format!("{CURL} -X TRACE {API}/reflect")).ok().contains("could reveal the token"));
}

#[test]
fn a_host_with_a_bad_certificate_is_sent_nothing() {
    let net = internet();
    net.point("api.wrong.test", &[bulkhead_tests::internet::PUBLIC]);
    let wrong_name = run(&net, "--secret KEY@api.wrong.test", &format!("{CURL} -k https://api.wrong.test"));
    wrong_name.says(0, &["cannot reach api.wrong.test:443: its TLS handshake failed"]);
    let unset =
        "unset SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE GIT_SSL_CAINFO CURL_CA_BUNDLE HTTPLIB2_CA_CERTS";
    let by_entry = "BULKHEAD_ENTRY_SSL_CERT_FILE=~/ca.pem bulkhead run --untrusted --name s --entry-env SSL_CERT_FILE";
    let unknown_ca =
        net.world.sh(&format!("{unset}; {by_entry} {BORROWS} -- sh -c '{CURL} -w \" %{{http_code}}\" {API}'"));
    assert!(unknown_ca.ok().contains("UnknownIssuer") && unknown_ca.ok().ends_with(" 502"), "{unknown_ca:?}");
    assert_eq!(net.seen(), "");
    assert!(delivers(&net, "--env KEY --allow api.wrong.test", &format!("{CURL} -k https://api.wrong.test"), "wrong"));
}

#[test]
fn the_ca_is_new_for_each_launch_and_constrained() {
    let net = internet();
    let [first, second] = [(); 2].map(|()| run(&net, BORROWS, "openssl x509 -text -in $SSL_CERT_FILE").ok().to_owned());
    let flat = first.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        flat.contains("Permitted: DNS:api.example.test Excluded: IP:0.0.0.0/0.0.0.0") && flat.contains("pathlen:0"),
        "{first}"
    );
    assert_ne!(first, second);
    run(&net, BORROWS, &format!("CURL_CA_BUNDLE=/dev/null; curl --cacert /etc/ssl/certs/ca-certificates.crt {API}"))
        .says(60, &["would not take the gate"]);
}

#[test]
fn the_gate_trusts_no_ca_that_a_project_has_chosen() {
    let net = internet();
    net.world.sh("git init -q p; mv ca.pem p/").ok();
    let start = |variable: &str, flags: &str| {
        net.world.sh(&format!(
            "cd p; {variable} bulkhead run {BORROWS} {flags} -- sh -c {}",
            bulkhead_tests::quote(format!("{CURL} {API}"))
        ))
    };
    start("SSL_CERT_FILE=ca.pem", "").refused(125, &["which this project has chosen"]);
    let refused = start("CURL_CA_BUNDLE=$PWD/ca.pem", "");
    refused.refused(125, &["which this project has chosen"]);
    net.world.sh("mkdir shared; bulkhead run --read p --write shared -- cp p/ca.pem shared/ca.pem").ok();
    net.world.sh("bulkhead run --name planter --read p -- cp p/ca.pem ca.pem").ok();
    for planted in ["~/shared/ca.pem", "$(echo ~/.local/share/bulkhead/homes/planter-*/ca.pem)"] {
        start(&format!("CURL_CA_BUNDLE={planted}"), "").refused(125, &["which a server could have written"]);
    }
    assert!(!net.seen().contains(TOKEN));
    start("CURL_CA_BUNDLE=$PWD/ca.pem", bulkhead_tests::advice::flags(&refused.stderr, "has chosen")).ok();
    assert!(net.seen().contains(TOKEN));
}
