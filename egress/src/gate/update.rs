//! New rules for a gate that is in use.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpListener;

use super::destination::Destination;
use super::{State, transfer};
use crate::{Hostname, Proxies, Rules};

/// Where a server may go, and by which way.
pub struct Routes {
    pub rules: Rules,
    pub proxies: Proxies,
}

pub struct Update {
    pub rules: Rules,
    pub proxies: Proxies,
    /// In the sandbox, on every address: one for each allowed port that has none yet.
    pub listeners: Vec<std::net::TcpListener>,
    /// The addresses that [`super::Lookups`] has made up. A server may have kept one for a name that is allowed now.
    pub made_up: Vec<(Hostname, IpAddr)>,
}

pub enum Change {
    Rules(Box<Update>),
    /// Listeners in the caller's network, and for how long each is forwarded to the same port in the sandbox.
    Inward(Vec<std::net::TcpListener>, Duration),
}

/// A change, and where to say that it has been applied.
pub type Delivery = (Change, std::sync::mpsc::Sender<io::Result<()>>);

impl Update {
    /// Returns the new listeners. If that fails, the rules hold all the same.
    pub(super) fn apply(self, state: &State) -> io::Result<Vec<TcpListener>> {
        for (name, address) in self.made_up.iter().filter(|(name, _)| self.rules.ports_of(name).is_ok()) {
            state.names.entry(name, &self.rules).hand_out(&[*address]);
        }
        state.routes.send_replace(Rc::new(Routes { rules: self.rules, proxies: self.proxies }));
        let mut listeners = Vec::new();
        for listener in self.listeners {
            transfer::tune(&listener)?;
            listener.set_nonblocking(true)?;
            listeners.push(TcpListener::from_std(listener)?);
        }
        Ok(listeners)
    }
}

/// Returns once the rules no longer allow a connection that `first` has allowed.
pub async fn revocation(state: &State, first: Rc<Routes>, destination: &Destination, dialled: SocketAddr) {
    let (address, port, is_own) = (dialled.ip(), dialled.port(), |it| state.names.is_own(it));
    let is_revoked = |rules: &Rules| match destination {
        Destination::Name(name) => {
            // The dialled address may be a made-up one, which no rules ever let the name lead to.
            let leads_there = |rules: &Rules| rules.vet(name, address, port, is_own).is_ok();
            rules.check_name(name, port).is_err() || leads_there(&first.rules) && !leads_there(rules)
        }
        Destination::Address(_) | Destination::Localhost => rules.check_address(address, port, is_own).is_err(),
    };
    let mut changes = state.routes.subscribe();
    let _ = changes.wait_for(|routes| !Rc::ptr_eq(routes, &first) && is_revoked(&routes.rules)).await;
}
