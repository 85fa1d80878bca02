//! Counts connections, bytes and denials for each host.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;

use crate::Host;

/// Any further hosts are counted together, under a name that no host can have.
const MAX_HOSTS: usize = 512;
/// Denials leave room for the hosts that are reached.
const MAX_HOSTS_AT_A_DENIAL: usize = 256;
const OTHERS: &str = "(others)";

#[derive(Debug, Serialize)]
pub struct HostTraffic {
    pub connections: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub denials: u64,
}

/// Is told a host whenever that is connected to or sent something, and with `true` whenever it is refused.
pub type ContactObserver = Arc<dyn Fn(&str, bool) + Send + Sync>;

#[derive(Default)]
pub struct Counter {
    count: AtomicU64,
    on_add: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Counter {
    pub fn add(&self, amount: usize) {
        self.count.fetch_add(amount as u64, Ordering::Relaxed);
        if let Some(on_add) = &self.on_add {
            on_add();
        }
    }

    fn get(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Counters {
    pub connections: Counter,
    pub sent: Counter,
    pub received: Counter,
    pub denials: Counter,
}

#[derive(Default)]
pub struct Traffic {
    hosts: Mutex<BTreeMap<String, Arc<Counters>>>,
    observer: Option<ContactObserver>,
}

impl Traffic {
    pub fn observed_by(observer: ContactObserver) -> Self {
        Self { hosts: Mutex::default(), observer: Some(observer) }
    }

    fn new_counters(&self, host: &str) -> Counters {
        let Some(observer) = &self.observer else { return Counters::default() };
        let telling = |is_refused| {
            let (observer, host) = (observer.clone(), host.to_owned());
            Counter { count: AtomicU64::new(0), on_add: Some(Box::new(move || observer(&host, is_refused))) }
        };
        Counters {
            connections: telling(false),
            sent: telling(false),
            received: Counter::default(),
            denials: telling(true),
        }
    }

    pub fn of(&self, host: &Host) -> Arc<Counters> {
        self.counters(Some(host), MAX_HOSTS)
    }

    pub fn count_denial(&self, host: Option<&Host>) {
        self.counters(host, MAX_HOSTS_AT_A_DENIAL).denials.add(1);
    }

    fn counters(&self, host: Option<&Host>, most: usize) -> Arc<Counters> {
        let mut hosts = self.hosts.lock().unwrap_or_else(PoisonError::into_inner);
        let name = host.map(Host::to_string).filter(|name| hosts.len() < most || hosts.contains_key(name));
        hosts
            .entry(name.unwrap_or_else(|| OTHERS.into()))
            .or_insert_with_key(|name| Arc::new(self.new_counters(name)))
            .clone()
    }

    pub fn snapshot(&self) -> BTreeMap<String, HostTraffic> {
        let metrics = |it: &Counters| HostTraffic {
            connections: it.connections.get(),
            bytes_sent: it.sent.get(),
            bytes_received: it.received.get(),
            denials: it.denials.get(),
        };
        self.hosts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .map(|(host, it)| (host.clone(), metrics(it)))
            .collect()
    }
}
