//! The running gate: one thread, which starts when the server first uses the network and sleeps while it is quiet.

mod bounds;
mod connection;
mod destination;
mod dial;
mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod inspect;
mod intercept;
mod inward;
mod names;
mod quiet;
mod records;
mod transfer;
mod unix;
mod update;
mod upstream;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixListener};
use tokio::sync::{mpsc, watch};
use tokio::task::{LocalSet, spawn_local};

use self::bounds::{Slot, Slots};
use self::names::Names;
use self::quiet::{WakeUps, WhenQuiet};
pub use self::unix::UnixConnector;
pub use self::update::Update;
use self::update::{Change, Delivery, Routes};
use crate::injection::SecretInjector;
use crate::report::Limiter;
use crate::traffic::{ContactObserver, Traffic};
use crate::{Cause, HostTraffic, Hostname, Proxies, Refusal, Report, Rules};

pub const DNS_PORT: u16 = 53;

/// Makes an unconnected TCP socket in the sandbox's network, for IPv6 if its argument is true. It may block.
pub type InnerSocketMaker = Arc<dyn Fn(bool) -> io::Result<OwnedFd> + Send + Sync>;

/// Is called with the answer to each lookup. For a name that no rule covers it gets `None`, and may give an address to answer
/// with, which no rule for a name then leads to.
pub type Lookups = Box<dyn Fn(&Hostname, Option<&[IpAddr]>) -> Option<IpAddr> + Send>;

/// Is called on the gate's thread with every refusal, however often it has come, before the server can notice it.
pub type RefusalObserver = Box<dyn Fn(&Refusal) + Send>;

pub struct Config {
    pub lookups: Option<Lookups>,
    pub rules: Rules,
    pub proxies: Proxies,
    pub lender: Option<SecretInjector>,
    /// Called on the gate's thread, so it must not wait.
    pub report: Box<dyn Fn(Report) + Send>,
}

pub struct Sockets {
    /// In the sandbox, on every address: one for DNS, and one for each allowed port.
    pub listeners: Vec<std::net::TcpListener>,
    /// In the sandbox, on every IPv4 address, with `IP_PKTINFO` set since before its first packet.
    pub dns: std::net::UdpSocket,
    /// In the caller's network. Each is forwarded to the same port in the sandbox.
    pub inward: Vec<std::net::TcpListener>,
    pub inner_socket: InnerSocketMaker,
}

pub struct Gate {
    /// With an epoll instance that holds each socket.
    dormant: Option<(OwnedFd, Config, Sockets)>,
    running: Option<(JoinHandle<()>, watch::Sender<bool>)>,
    traffic: Arc<Traffic>,
    observer: Option<RefusalObserver>,
    unix_sockets: Vec<(std::os::unix::net::UnixListener, UnixConnector)>,
    when_quiet: Option<WhenQuiet>,
    /// Once it runs.
    updates: Option<mpsc::UnboundedSender<Delivery>>,
}

/// What the gate's tasks share.
struct State {
    /// Taken by the one request whose large body is held in memory.
    large_body: tokio::sync::Mutex<()>,
    lookups: Option<Lookups>,
    routes: watch::Sender<Rc<Routes>>,
    observer: Option<RefusalObserver>,
    injector: Option<SecretInjector>,
    decrypted: Slots,
    names: Names,
    buffers: transfer::Buffers,
    connections: Slots,
    handshakes: Slots,
    queries: Slots,
    /// Held for as long as there may be bytes from the server that have not been passed on.
    unsent: Slots,
    traffic: Arc<Traffic>,
    limiter: RefCell<Limiter>,
    report: Box<dyn Fn(Report) + Send>,
}

impl Gate {
    /// It serves nothing until [`Self::wake`].
    pub fn new(config: Config, sockets: Sockets) -> Result<Self> {
        sockets.prepare().context("cannot take over the sandbox's sockets")?;
        let wake_fd = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for socket in sockets.listeners.iter().chain(&sockets.inward).map(AsFd::as_fd).chain([sockets.dns.as_fd()]) {
            epoll::add(&wake_fd, socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Self {
            dormant: Some((wake_fd, config, sockets)),
            running: None,
            traffic: Arc::default(),
            observer: None,
            unix_sockets: Vec::new(),
            when_quiet: None,
            updates: None,
        })
    }

    /// Must come before [`Self::wake`].
    pub fn observe_refusals(&mut self, observer: RefusalObserver) {
        self.observer = Some(observer);
    }

    /// Must come before [`Self::wake`].
    pub fn observe_contacts(&mut self, observer: ContactObserver) {
        self.traffic = Arc::new(Traffic::observed_by(observer));
    }

    /// The gate's thread calls `action` each time that it has had no work for `delay`. Must come before [`Self::wake`].
    pub fn when_quiet(&mut self, delay: Duration, action: fn()) {
        self.when_quiet = Some((delay, action));
    }

    /// Each connection to `listener` is joined to one from `connect`. Must come before [`Self::wake`].
    pub fn forward_unix_socket(
        &mut self,
        listener: std::os::unix::net::UnixListener,
        connect: UnixConnector,
    ) -> Result<()> {
        listener.set_nonblocking(true)?;
        let wake_fd = self.wake_fd().context("the gate is awake")?;
        epoll::add(wake_fd, &listener, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        self.unix_sockets.push((listener, connect));
        Ok(())
    }

    /// Returns once the new rules hold. Open connections that they do not allow are closed.
    pub fn update(&mut self, update: Update) -> Result<()> {
        self.deliver(Change::Rules(Box::new(update)))
    }

    /// As for [`Sockets::inward`], but after `time` the listeners and their connections are closed.
    pub fn forward_inward(&mut self, listeners: Vec<std::net::TcpListener>, time: Duration) -> Result<()> {
        self.deliver(Change::Inward(listeners, time))
    }

    fn deliver(&mut self, change: Change) -> Result<()> {
        if self.dormant.is_some() {
            self.wake()?;
        }
        let updates = self.updates.as_ref().context("the gate has no thread\n  raise the limit on tasks")?;
        let (done, outcome) = std::sync::mpsc::channel();
        ensure!(updates.send((change, done)).is_ok(), "the gate has ended");
        outcome.recv().context("the gate has ended")?.context("cannot take over the sandbox's sockets")
    }

    /// Becomes readable when it is time to wake the gate. `None` once it is awake.
    pub fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.dormant.as_ref().map(|(wake_fd, ..)| wake_fd.as_fd())
    }

    /// If there is no thread to be had, the gate stays as it is, and its descriptor stays readable.
    pub fn wake(&mut self) -> Result<()> {
        let (hand_over, work) = std::sync::mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = std::thread::Builder::new().name("gate".into()).spawn(move || {
            for run in work {
                run();
            }
        });
        let Ok(thread) = thread else { return Ok(()) };
        let Some((_, config, sockets)) = self.dormant.take() else { return Ok(()) };
        let wake_ups = Arc::new(WakeUps::default());
        let counted = wake_ups.clone();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_unpark(move || counted.add_one())
            .max_blocking_threads(2 * bounds::LOOKUPS)
            .build()?;
        let sockets = {
            let _context = runtime.enter();
            Registered::new(sockets, std::mem::take(&mut self.unix_sockets))
                .context("cannot watch the sandbox's sockets")?
        };
        if let Some(when_quiet) = self.when_quiet {
            runtime.spawn(wake_ups.act_when_quiet(when_quiet));
        }
        let (stop, stopping) = watch::channel(false);
        let (traffic, observer) = (self.traffic.clone(), self.observer.take());
        let (updates, deliveries) = mpsc::unbounded_channel();
        self.updates = Some(updates);
        let _ = hand_over.send(Box::new(move || {
            crate::sys::use_only_built_in_name_services();
            let state = Rc::new(State::new(config, traffic, observer));
            LocalSet::new().block_on(&runtime, serve(state, sockets, deliveries, stopping));
            // A lookup cannot be cancelled, and nobody waits for it any more.
            runtime.shutdown_background();
        }));
        self.running = Some((thread, stop));
        Ok(())
    }

    pub fn traffic(&self) -> BTreeMap<String, HostTraffic> {
        self.traffic.snapshot()
    }

    /// For when the server has ended. Waits for a while for what it wrote last to be delivered.
    pub fn finish(&mut self) -> Result<()> {
        let is_readable = |fd| poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
        if self.wake_fd().is_some_and(is_readable) {
            self.wake()?;
            ensure!(
                self.running.is_some(),
                "what it sent last is lost, for want of a thread\n  raise the limit on tasks"
            );
        }
        self.dormant = None;
        self.updates = None;
        if let Some((thread, stop)) = self.running.take() {
            let _ = stop.send(true);
            let _ = thread.join();
        }
        Ok(())
    }
}

impl State {
    fn new(config: Config, traffic: Arc<Traffic>, observer: Option<RefusalObserver>) -> Self {
        let Config { lookups, rules, proxies, lender, report } = config;
        Self {
            large_body: Default::default(),
            lookups,
            routes: watch::Sender::new(Rc::new(Routes { rules, proxies })),
            observer,
            injector: lender,
            decrypted: Slots::new(bounds::DECRYPTED, "open connections to hosts that have a secret"),
            names: Names::default(),
            buffers: transfer::Buffers::default(),
            connections: Slots::new(bounds::connections(), "open connections"),
            handshakes: Slots::new(bounds::HANDSHAKES, "unfinished handshakes"),
            queries: Slots::new(bounds::QUERIES, "lookups at once"),
            unsent: Slots::new(usize::MAX, "connections"),
            traffic,
            limiter: RefCell::default(),
            report,
        }
    }

    fn routes(&self) -> Rc<Routes> {
        self.routes.borrow().clone()
    }

    fn refuse(&self, refusal: Refusal) {
        if let Some(observer) = &self.observer {
            observer(&refusal);
        }
        if !matches!(refusal.cause, Cause::Unreachable(_) | Cause::NoHandshake(_)) {
            self.traffic.count_denial(refusal.host.as_ref());
        }
        if let Some(report) = self.limiter.borrow_mut().admit(refusal, Instant::now()) {
            (self.report)(report);
        }
    }

    /// A place among the open connections. Without one, the connection is reset.
    fn admit(&self, stream: &TcpStream) -> Option<Slot> {
        let refused = |cause: &Cause| {
            transfer::reset(stream);
            self.refuse(Refusal { host: None, port: None, cause: cause.clone() });
        };
        self.connections.take().inspect_err(refused).ok()
    }
}

struct Registered {
    listeners: Vec<TcpListener>,
    dns: UdpSocket,
    inward: Vec<TcpListener>,
    unix: Vec<(UnixListener, UnixConnector)>,
    inner_socket: InnerSocketMaker,
}

impl Sockets {
    /// A connection inherits from its listener when it is made, so this cannot wait for the gate to wake.
    fn prepare(&self) -> io::Result<()> {
        for listener in self.listeners.iter().chain(&self.inward) {
            transfer::tune(listener)?;
            listener.set_nonblocking(true)?;
        }
        self.dns.set_nonblocking(true)
    }
}

impl Registered {
    fn new(sockets: Sockets, unix: Vec<(std::os::unix::net::UnixListener, UnixConnector)>) -> io::Result<Self> {
        let register = |(listener, connect)| Ok((UnixListener::from_std(listener)?, connect));
        Ok(Self {
            unix: unix.into_iter().map(register).collect::<io::Result<_>>()?,
            listeners: sockets.listeners.into_iter().map(TcpListener::from_std).collect::<io::Result<_>>()?,
            dns: UdpSocket::from_std(sockets.dns)?,
            inward: sockets.inward.into_iter().map(TcpListener::from_std).collect::<io::Result<_>>()?,
            inner_socket: sockets.inner_socket,
        })
    }
}

async fn serve(
    state: Rc<State>,
    sockets: Registered,
    mut updates: mpsc::UnboundedReceiver<Delivery>,
    stopping: watch::Receiver<bool>,
) {
    spawn_local(dns::serve_udp(state.clone(), sockets.dns));
    for listener in sockets.inward {
        spawn_local(inward::serve(state.clone(), listener, sockets.inner_socket.clone(), None));
    }
    for (listener, connect) in sockets.unix {
        spawn_local(unix::serve(state.clone(), listener, connect));
    }
    let spawn_accepting = |listener| spawn_local(accept(state.clone(), listener, stopping.clone()));
    let mut accepting: Vec<_> = sockets.listeners.into_iter().map(spawn_accepting).collect();
    while let Some((change, done)) = updates.recv().await {
        let outcome = match change {
            Change::Rules(update) => match update.apply(&state) {
                Ok(listeners) => {
                    accepting.extend(listeners.into_iter().map(spawn_accepting));
                    Ok(())
                }
                Err(error) => Err(error),
            },
            Change::Inward(listeners, time) => inward::serve_for(&state, listeners, &sockets.inner_socket, time),
        };
        let _ = done.send(outcome);
    }
    for task in accepting {
        let _ = task.await;
    }
    if tokio::time::timeout(bounds::DRAIN_TIME, state.unsent.all_free()).await.is_err() {
        (state.report)(Report::Undelivered { after: bounds::DRAIN_TIME });
    }
}

async fn accept(state: Rc<State>, listener: TcpListener, mut stopping: watch::Receiver<bool>) {
    let handle = |stream: TcpStream| {
        if let Some((slot, unsent)) = state.admit(&stream).zip(state.unsent.take().ok()) {
            let state = state.clone();
            spawn_local(async move {
                connection::handle(&state, stream, unsent).await;
                drop(slot);
            });
        }
    };
    loop {
        tokio::select! {
            stream = next_connection(&listener) => handle(stream),
            _ = stopping.changed() => break,
        }
    }
    // A server may connect, write and exit before its connection has been accepted.
    let flags = rustix::net::SocketFlags::NONBLOCK | rustix::net::SocketFlags::CLOEXEC;
    while let Ok(socket) = rustix::net::accept_with(&listener, flags) {
        let _ = TcpStream::from_std(socket.into()).map(handle);
    }
}

async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors or memory, which another try at once would not change.
            Err(_) => tokio::time::sleep(bounds::PAUSE).await,
        }
    }
}
