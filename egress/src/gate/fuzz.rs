//! What must hold for any bytes that a server or a host sends to the gate. `scripts/fuzz` runs these, and so do the tests.

use std::sync::Arc;

use simple_dns::{Packet, PacketFlag};

use super::dns::{MAX_QUERY, MAX_UDP_REPLY, reply_to};
use super::inspect::{Reading, read_hello, read_request};
pub use super::intercept::fuzz::{check_requests, check_scrubber, check_websocket};
use super::{Config, State};
use crate::{Proxies, Rules};

/// No rule allows a name, so none is looked up. Each gets a made-up address.
pub fn check_dns(bytes: &[u8]) {
    let query = &bytes[..bytes.len().min(MAX_QUERY)];
    let config = Config {
        lookups: Some(Box::new(|_, _| Some([192, 0, 2, 1].into()))),
        rules: Rules::default(),
        proxies: Proxies::default(),
        lender: None,
        report: Box::new(drop),
    };
    let state = State::new(config, Arc::default(), None);
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("it needs nothing");
    let Some(reply) = runtime.block_on(reply_to(&state, query, MAX_UDP_REPLY)) else { return };
    assert!(reply.len() <= MAX_UDP_REPLY);
    let (query, reply) = (Packet::parse(query).expect("it was answered"), Packet::parse(&reply).expect("a reply"));
    assert!(reply.id() == query.id() && reply.has_flags(PacketFlag::RESPONSE));
    assert!(reply.additional_records.is_empty() && reply.name_servers.is_empty());
}

/// Whoever reads the connection next must find the same name, however much of it the gate had when it decided.
pub fn check_hello(bytes: &[u8]) {
    for read in [read_hello, read_request] {
        let Reading::Complete(Some(host)) = read(bytes) else { continue };
        assert_eq!(host.to_string().parse().as_ref(), Ok(&host));
        for length in [bytes.len() / 2, bytes.len() - 1] {
            assert!(!matches!(read(&bytes[..length]), Reading::Complete(Some(other)) if other != host), "{host}");
        }
    }
}

#[test]
fn the_kept_cases_hold() {
    let checks: [fn(&[u8]); 5] = [check_dns, check_hello, check_requests, check_scrubber, check_websocket];
    for (parser, check) in ["dns", "hello", "requests", "scrubber", "websocket"].into_iter().zip(checks) {
        for case in std::fs::read_dir(format!("../fuzz/cases/{parser}")).unwrap() {
            check(&std::fs::read(case.unwrap().path()).unwrap());
        }
    }
}
