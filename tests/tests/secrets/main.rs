//! A server that borrows its token. Each test has a closed network of its own.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod clients;
mod hostile;
mod policy;
mod rotation;
mod strangers;

use bulkhead_tests::internet::Internet;
use bulkhead_tests::{Outcome, Shell, quote};

const TOKEN: &str = "tok_MadeUp0123456789MadeUpToken";
const BORROWS: &str = "--secret KEY@api.example.test";
/// The control: the same server, holding the token.
const HOLDS: &str = "--env KEY --allow api.example.test";
const API: &str = "https://api.example.test";
const CURL: &str = "curl -sS --max-time 60 -H \"Authorization: Bearer $KEY\"";

fn internet() -> Internet {
    let mut net = Internet::with_registries(1000);
    net.world.prelude += &format!("export KEY={TOKEN}\n");
    net
}

fn run(net: &Internet, flags: &str, script: &str) -> Outcome {
    net.world.sh(&format!("bulkhead run --name s {flags} -- sh -c {}", quote(script)))
}

/// Runs `script`, and says whether the token reached the stand-ins meanwhile in a line that has `mark`.
fn delivers(net: &Internet, flags: &str, script: &str, mark: &str) -> bool {
    let before = net.seen().len();
    let _ = run(net, flags, script);
    net.seen()[before..].lines().any(|line| line.contains(mark) && line.contains(TOKEN))
}

fn python(code: &str) -> String {
    let connect = "import os, socket, ssl, sys\nkey = os.environ['KEY']
tls = ssl.create_default_context().wrap_socket(socket.create_connection(('api.example.test', 443)), server_hostname='api.example.test')";
    format!("python3 -u -c {}", quote(format!("{connect}\n{code}")))
}
