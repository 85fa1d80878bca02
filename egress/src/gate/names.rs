//! Looks allowed names up as the caller would, and remembers which addresses the server was given for them.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use dns_lookup::LookupErrorKind;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::bounds::{ADDRESSES, LOOKUP_TIME, LOOKUP_TIME_BEHIND_PROXY, LOOKUPS, NAMES, PAST_ADDRESSES};
use crate::rules::VPN_STAND_INS;
use crate::{Hostname, Rules};

/// For how long a lookup's result is used again, by the gate and by the server.
pub const FRESH: Duration = Duration::from_secs(2);

/// Behind a proxy, for how long a resolver that did not answer is not asked about that name again.
const SILENCE_BEHIND_PROXY: Duration = Duration::from_secs(60);

/// AMPRNet's block for tests: never routed, yet public to a server that checks what it fetches.
const STAND_INS: Ipv4Addr = Ipv4Addr::new(44, 128, 0, 0);

/// IANA keeps it, so no server's author decides where it leads.
const PUBLIC_NAME: &str = "example.com";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Failure {
    NoSuchName,
    NoAnswer,
    /// The resolver was not even asked. A server can bring this about, so it says nothing about the name.
    Busy,
}

pub type Lookup = Result<Vec<IpAddr>, Failure>;

#[derive(Default)]
pub struct Names {
    entries: RefCell<HashMap<Hostname, Rc<Entry>>>,
    for_gate: RefCell<HashMap<Hostname, Rc<Entry>>>,
    stand_ins_made: Cell<u16>,
    own_addresses: RefCell<Option<(Instant, Vec<IpAddr>)>>,
}

pub struct Entry {
    name: Hostname,
    used: Cell<Instant>,
    /// Locked during a lookup, so that all who wait for one share it.
    latest: tokio::sync::Mutex<Option<(Instant, Lookup)>>,
    handed_out: RefCell<VecDeque<IpAddr>>,
    stand_in: Cell<Option<IpAddr>>,
}

impl Names {
    /// `name` must be allowed.
    pub fn entry(&self, name: &Hostname, rules: &Rules) -> Rc<Entry> {
        let mut entries = self.entries.borrow_mut();
        if entries.len() >= NAMES + rules.allow.len() && !entries.contains_key(name) {
            let forgettable = entries.values().filter(|entry| !rules.spell_out(&entry.name));
            let oldest = forgettable.min_by_key(|entry| entry.used.get()).map(|entry| entry.name.clone());
            oldest.map(|name| entries.remove(&name));
        }
        let entry = entries.entry(name.clone()).or_insert_with(|| Rc::new(Entry::new(name)));
        entry.used.set(Instant::now());
        entry.clone()
    }

    /// Whether the resolver has made it up, as it then does for a name that is known to be public.
    pub async fn is_a_vpns_stand_in(&self, address: IpAddr) -> bool {
        let Ok(public_name) = PUBLIC_NAME.parse() else { return false };
        if !VPN_STAND_INS.contains(&address) || self.is_own(address) {
            return false;
        }
        self.for_gate(&public_name).await.is_ok_and(|found| found.iter().any(|it| VPN_STAND_INS.contains(it)))
    }

    /// For the gate's own use. It never waits behind the server's lookups.
    pub async fn for_gate(&self, name: &Hostname) -> Lookup {
        let entry = self.for_gate.borrow_mut().entry(name.clone()).or_insert_with(|| Rc::new(Entry::new(name))).clone();
        entry.refresh(|_| FRESH, ask_on_a_thread(name, None, LOOKUP_TIME)).await
    }

    /// The name that the server was given `address` for, among those that are `wanted`. Of several, the latest in use.
    pub fn behind(&self, address: IpAddr, wanted: impl Fn(&Hostname) -> bool) -> Option<Hostname> {
        let entries = self.entries.borrow();
        let given =
            entries.values().filter(|entry| entry.handed_out.borrow().contains(&address) && wanted(&entry.name));
        given.max_by_key(|entry| entry.used.get()).map(|entry| entry.name.clone())
    }

    /// An address for a name that only a proxy can resolve.
    pub fn stand_in(&self, entry: &Entry) -> IpAddr {
        let address = entry.stand_in.get().unwrap_or_else(|| {
            self.stand_ins_made.set(self.stand_ins_made.get().wrapping_add(1));
            Ipv4Addr::from_bits(STAND_INS.to_bits() + u32::from(self.stand_ins_made.get())).into()
        });
        entry.stand_in.set(Some(address));
        address
    }

    /// If the interfaces cannot be listed, every address might be the caller's.
    pub fn is_own(&self, address: IpAddr) -> bool {
        let mut cached = self.own_addresses.borrow_mut();
        if cached.as_ref().is_none_or(|(listed, _)| listed.elapsed() > FRESH) {
            let ip = |it: nix::sys::socket::SockaddrStorage| {
                it.as_sockaddr_in().map(|v4| v4.ip().into()).or(it.as_sockaddr_in6().map(|v6| v6.ip().into()))
            };
            let interfaces = nix::ifaddrs::getifaddrs().ok();
            *cached = interfaces.map(|all| (Instant::now(), all.filter_map(|it| ip(it.address?)).collect()));
        }
        cached.as_ref().is_none_or(|(_, own)| own.contains(&address))
    }
}

impl Entry {
    fn new(name: &Hostname) -> Self {
        Self {
            name: name.clone(),
            used: Instant::now().into(),
            latest: None.into(),
            handed_out: RefCell::default(),
            stand_in: None.into(),
        }
    }

    pub fn hand_out(&self, addresses: &[IpAddr]) {
        let mut known = self.handed_out.borrow_mut();
        known.retain(|address| !addresses.contains(address));
        known.extend(addresses);
        let excess = known.len().saturating_sub(PAST_ADDRESSES);
        known.drain(..excess);
    }

    /// The name's addresses, not yet vetted, from a lookup that ended at most `max_age` before this call.
    pub async fn look_up(&self, max_age: Duration, is_proxied: bool) -> Lookup {
        // A lookup cannot be cancelled, so it keeps its place until it ends, and none ever waits in the runtime's queue.
        static PLACES: Semaphore = Semaphore::const_new(LOOKUPS);
        let patience = if is_proxied { LOOKUP_TIME_BEHIND_PROXY } else { LOOKUP_TIME };
        let ask = async {
            let place = timeout(patience, PLACES.acquire()).await.map_err(|_| Failure::Busy)?;
            ask_on_a_thread(&self.name, place.ok(), patience).await
        };
        let shelf_life = |lookup: &Lookup| {
            if is_proxied && *lookup == Err(Failure::NoAnswer) { SILENCE_BEHIND_PROXY } else { max_age }
        };
        self.refresh(shelf_life, ask).await
    }

    /// The last good result outlives a resolver that does not answer.
    async fn refresh(&self, shelf_life: impl Fn(&Lookup) -> Duration, ask: impl Future<Output = Lookup>) -> Lookup {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, lookup)) = latest.as_ref().filter(|(ended, lookup)| *ended + shelf_life(lookup) >= asked) {
            return lookup.clone();
        }
        let lookup = match (ask.await, &*latest) {
            (Err(Failure::NoAnswer | Failure::Busy), Some((_, earlier @ Ok(_)))) => earlier.clone(),
            (lookup, _) => lookup,
        };
        *latest = Some((Instant::now(), lookup.clone()));
        lookup
    }
}

async fn ask_on_a_thread(name: &Hostname, place: Option<SemaphorePermit<'static>>, patience: Duration) -> Lookup {
    let name = name.clone();
    let lookup = tokio::task::spawn_blocking(move || {
        let _place = place;
        ask_resolver(&name)
    });
    timeout(patience, lookup).await.map_err(|_| Failure::NoAnswer)?.map_err(|_| Failure::Busy)?
}

/// Through the C library, which knows the hosts file, the search domains and the order to try addresses in.
fn ask_resolver(name: &Hostname) -> Lookup {
    let found = dns_lookup::lookup_host(name.as_str()).map_err(|error| match error.kind() {
        LookupErrorKind::NoName | LookupErrorKind::NoData => Failure::NoSuchName,
        _ => Failure::NoAnswer,
    })?;
    let mut addresses: Vec<IpAddr> = Vec::new();
    for address in found.map(|address| address.to_canonical()) {
        if !addresses.contains(&address)
            && addresses.iter().filter(|it| it.is_ipv4() == address.is_ipv4()).count() < ADDRESSES
        {
            addresses.push(address);
        }
    }
    Ok(addresses)
}
