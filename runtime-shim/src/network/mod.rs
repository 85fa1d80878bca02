//! Sets up a new network namespace, and makes the sockets by which a gate outside serves it.

mod netlink;

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{setsockopt, sockopt::Ipv4PacketInfo};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity, sched_yield};

use self::netlink::Netlink;
use crate::config::Config;
use crate::diagnosis::{Step, explain};
use crate::extension::Interception;
use crate::handshake::{Channel, Report, Request};

/// With loopback addresses alone, `getaddrinfo` with `AI_ADDRCONFIG` decides that there is no network. These are
/// RFC 7600's dummy address, and one from RFC 6666's discard block.
const SECOND_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
const SECOND_IPV6: Ipv6Addr = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 8);
const BACKLOG: i32 = 4096;

/// Puts the process into a new network namespace, if the config has one. That is the slowest step of a launch, so a
/// thread makes it while `other_work` runs. The thread has ended when this returns.
pub(crate) fn set_up_during<T>(
    config: &Config,
    launcher: &Channel,
    other_work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let configure_and_report = || {
        let sockets = configure(config.interception.as_ref());
        let sockets = sockets.map_err(|error| explain(Step::Privileged("set up the sandbox's network"), error))?;
        launcher.send(&Report::Sockets, &sockets)
    };
    if !config.makes_network_later() {
        if config.namespaces.new.contains(CloneFlags::CLONE_NEWNET) {
            configure_and_report()?;
        }
        return other_work();
    }
    let busy_processor = sched_getcpu();
    let make = || -> Result<File> {
        keep_off(busy_processor);
        unshare(CloneFlags::CLONE_NEWNET).map_err(|error| explain(Step::Namespaces, error))?;
        configure_and_report()?;
        File::open("/proc/thread-self/ns/net").context("cannot open the sandbox's network namespace")
    };
    std::thread::scope(|scope| {
        let maker = std::thread::Builder::new().spawn_scoped(scope, make).context("cannot start a thread")?;
        sched_yield();
        let result = other_work();
        let namespace = maker.join().ok().context("the network's set-up has crashed")??;
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .map_err(|error| explain(Step::Privileged("enter the sandbox's network"), error))?;
        result
    })
}

/// The kernel tends to queue a new thread behind the one that has made it, and to leave it there for longer than a launch
/// takes. This fails harmlessly where there is no other processor.
fn keep_off(processor: usize) {
    if let Ok(mut allowed) = sched_getaffinity(None)
        && processor < CpuSet::MAX_CPU
    {
        allowed.unset(processor);
        let _ = sched_setaffinity(None, &allowed);
    }
}

/// With `interception`, every address becomes local, and the sockets that it asks for are returned, UDP first.
fn configure(interception: Option<&Interception>) -> io::Result<Vec<OwnedFd>> {
    let netlink = Netlink::open()?;
    netlink.raise_loopback()?;
    let Some(Interception { udp_port, tcp_ports }) = interception else { return Ok(Vec::new()) };
    netlink.claim_all_addresses(SECOND_IPV4.into())?;
    // The kernel may have no IPv6. The gate then still reaches IPv6 hosts if the caller can, but the server dials IPv4.
    let has_ipv6 = netlink.claim_all_addresses(SECOND_IPV6.into()).is_ok();

    let everywhere = if has_ipv6 { IpAddr::V6(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() };
    let listener = |port: &u16| {
        let socket = tcp_socket(has_ipv6)?;
        if has_ipv6 {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        bind(&socket, &SocketAddr::new(everywhere, *port))?;
        listen(&socket, BACKLOG)?;
        Ok(socket)
    };
    let udp = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, *udp_port))?;
    // Only a packet that arrives after this says which address was asked.
    setsockopt(&udp, Ipv4PacketInfo, &true)?;
    std::iter::once(Ok(udp.into())).chain(tcp_ports.iter().map(listener)).collect()
}

pub(crate) fn tcp_socket(ipv6: bool) -> io::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

/// The launcher's hold on a container's network.
pub struct Intercepted {
    pub udp: UdpSocket,
    pub listeners: Vec<TcpListener>,
    pub socket_maker: SocketMaker,
}

impl Intercepted {
    pub(crate) fn new(sockets: Vec<OwnedFd>, init: Channel) -> Option<Self> {
        let mut sockets = sockets.into_iter();
        let udp = sockets.next()?.into();
        Some(Self { udp, listeners: sockets.map(TcpListener::from).collect(), socket_maker: SocketMaker(init.into()) })
    }
}

/// A socket belongs to the network that it was made in, so init makes those with which the launcher connects inward.
pub struct SocketMaker(Mutex<Channel>);

impl SocketMaker {
    /// Waits for init.
    pub fn tcp_socket(&self, ipv6: bool) -> Result<OwnedFd> {
        let init = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        init.send(&Request::MakeSocket { ipv6 }, &[])?;
        init.receive::<Report>()?.and_then(|(_, mut sockets)| sockets.pop()).context("init made no socket")
    }
}
