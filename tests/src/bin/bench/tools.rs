//! What a call gains under tool rules and through the bridge, beside `mcp-filter` and `mcp-remote`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bulkhead_tests::internet::Internet;
use bulkhead_tests::remote::{ORIGIN, Remote};
use bulkhead_tests::{Shell, stage};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::interleaved;
use crate::relay::{EVERY_RULE, RELAY, figures, median_of_later_calls};

const ROUNDS: usize = 5;
const TOKEN: &str = "made-up-token";

fn echo() -> Value {
    json!({ "name": "echo", "arguments": { "words": "hello" } })
}

pub fn report(_: &Path) -> Result<()> {
    let remote = Remote::within(Internet::new(0));
    remote.set("quiet", "yes");
    remote.net.world.write("rules.toml", EVERY_RULE);
    let (world, peers) = (&remote.net.world, stage().join("peers").display().to_string());
    // The delay is in µs, and the memory in MiB.
    let compare = |call: &Value,
                   floor: &dyn Fn() -> Result<f64>,
                   starts: [&str; 2],
                   memory_of_server: f64|
     -> Result<String> {
        let measure = |what: &str, start: &str| {
            Ok::<_, anyhow::Error>(figures(world, &format!("T={TOKEN}"), what, call, start)?[0])
        };
        let once = |start: &Option<&str>| start.map_or_else(floor, |start| measure("later-calls", start));
        let medians = interleaved(&[None, Some(starts[0]), Some(starts[1])], ROUNDS, once)?;
        let [peer, own] = [medians[1], medians[2]].map(|time| (time - medians[0]) * 1000.0);
        let memory = interleaved(&starts, 3, |start| Ok(measure("memory", start)? - memory_of_server))?;
        Ok(format!(
            "{:.0} µs direct\n  the peer adds {peer:.0} µs and {:.1} MiB\n  Bulkhead adds {own:.0} µs and {:.1} MiB: {:.2} and {:.2} of that",
            medians[0] * 1000.0,
            memory[0],
            memory[1],
            own / peer,
            memory[1] / memory[0]
        ))
    };

    let (server, count) = (bulkhead_tests::mcp::server(), json!({ "name": "count", "arguments": {} }));
    let plain = |what| Ok(figures(world, "", what, &count, &server)?[0]);
    let starts = [
        format!(
            "env PYTHONPATH={peers}/python {peers}/python/bin/mcp-filter run -t stdio -a count --stdio-command {}",
            server.replace(' ', " --stdio-arg ")
        ),
        format!("{RELAY} -- {server}"),
    ];
    let starts = starts.each_ref().map(String::as_str);
    println!("A call, beside mcp-filter: {}", compare(&count, &|| plain("later-calls"), starts, plain("memory")?)?);

    let direct = format!("{} direct-calls", std::env::current_exe()?.display());
    let starts = [
        format!(
            "{peers}/node_modules/.bin/mcp-remote {ORIGIN}/keyed --header 'Authorization: Bearer {TOKEN}' --silent"
        ),
        format!("{RELAY} --env T -- {ORIGIN}/keyed --bearer T"),
    ];
    let starts = starts.each_ref().map(String::as_str);
    println!(
        "A remote call, beside mcp-remote: {}",
        compare(&echo(), &|| Ok(world.sh(&direct).ok().parse()?), starts, 0.0)?
    );
    Ok(())
}

/// The floor: the same calls on one TLS connection, with no more HTTP than this host needs.
pub fn call_directly() -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file("ca.pem")?)?;
    #[expect(deprecated, reason = "it is the provider that the product has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let authority = ORIGIN.trim_start_matches("https://");
    let socket = TcpStream::connect(authority)?;
    socket.set_nodelay(true)?;
    let mut stream =
        BufReader::new(StreamOwned::new(ClientConnection::new(config, "api.example.test".try_into()?)?, socket));
    let mut session = String::new();
    let mut ask = |method: &str, params: Value| -> Result<f64> {
        let (start, body) =
            (Instant::now(), json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string());
        let request = format!(
            "POST /keyed HTTP/1.1\r\nhost: {authority}\r\nauthorization: Bearer {TOKEN}\r\n{session}content-type: application/json\r\n\
             accept: application/json, text/event-stream\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.get_mut().write_all(request.as_bytes())?;
        let (mut time, mut length) = (None, None);
        for line in stream.by_ref().lines() {
            match line?.to_lowercase().as_str() {
                "0" => break,
                "" if length.is_some() => break,
                line if line.starts_with("mcp-session-id") => session = format!("{line}\r\n"),
                line if line.starts_with("content-length: ") => length = Some(line[16..].parse()?),
                line if line.contains("\"result\":") => time = Some(start.elapsed()),
                line => ensure!(!line.starts_with("http/1.1 4"), "{line}"),
            }
        }
        if let Some(length) = length {
            stream.read_exact(&mut vec![0; length])?;
            time = Some(start.elapsed());
        }
        Ok(time.context("no answer has come")?.as_secs_f64() * 1000.0)
    };
    let client = json!({ "name": "bench", "version": "1" });
    ask("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }))?;
    println!("{}", median_of_later_calls(|| ask("tools/call", echo()))?);
    Ok(())
}
