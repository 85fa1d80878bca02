//! `bulkhead-hook serve`: the node's metrics for Prometheus, and its containers' audit events on stdout.
//!
//! It reads what containers send, so it does not run as root, it is confined, and it sees none of the hook's records.

mod counters;
mod http;
mod inbox;
mod log;
mod metrics;

use std::collections::BTreeMap;
use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bulkhead_shim::cgroup::Membership;
use bulkhead_shim::confinement::{Ability, Places, confine_thread, hide_memory};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, inotify};
use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use self::counters::{Agent, Names};
use self::inbox::Inbox;
use crate::published::{self, Container, FOLDER, READER};

/// So that the last events of a container are scraped too, and its counters go on if it is restarted.
const KEPT_AFTER_ITS_END: Duration = Duration::from_secs(10 * 60);
const LOOKS_EVERY: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where to serve /metrics
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9847")]
    listen: SocketAddr,
}

type Agents = Mutex<BTreeMap<Names, Arc<Mutex<Agent>>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn serve(Args { listen }: &Args) -> Result<()> {
    let mut bound = TcpListener::bind(listen);
    // `[::]` means every address, also on a kernel that has no IPv6.
    if listen.ip() == Ipv6Addr::UNSPECIFIED
        && bound.as_ref().is_err_and(|it| Errno::from_io_error(it) == Some(Errno::AFNOSUPPORT))
    {
        bound = TcpListener::bind((Ipv4Addr::UNSPECIFIED, listen.port()));
    }
    let listener = bound.with_context(|| format!("cannot listen on {listen}\n  choose another with --listen"))?;
    if rustix::process::geteuid().is_root() {
        published::create_folder()?;
        give_up_root().context("cannot give up root")?;
    }
    let only_one = File::open(FOLDER)
        .with_context(|| format!("cannot open {FOLDER}\n  start this as root, which it gives up at once"))?;
    ensure!(only_one.try_lock().is_ok(), "another `bulkhead-hook serve` gets this machine's events\n  end that first");
    let changes = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
    inotify::add_watch(&changes, FOLDER, inotify::WatchFlags::MOVED_TO | inotify::WatchFlags::DELETE)
        .with_context(|| format!("cannot watch {FOLDER}"))?;

    confine()?;
    let (agents, mut inboxes) = (Arc::<Agents>::default(), BTreeMap::new());
    follow_containers(&agents, &mut inboxes)?;
    let (scraped, one_at_a_time) = (agents.clone(), Mutex::new(()));
    http::start(&listener, move || {
        let _turn = lock(&one_at_a_time);
        let all: Vec<_> = lock(&scraped).values().cloned().collect();
        metrics::render(&all)
    })?;
    eprintln!("bulkhead-hook: serving http://{}/metrics", listener.local_addr()?);
    loop {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&changes, PollFlags::IN)], Some(&LOOKS_EVERY)))?;
        while rustix::io::read(&changes, &mut [0; 4096]).is_ok() {}
        follow_containers(&agents, &mut inboxes)?;
    }
}

/// No other thread has been started yet.
fn give_up_root() -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(READER), Gid::from_raw(READER));
    set_thread_groups(&[])?;
    set_thread_res_gid(gid, gid, gid)?;
    set_thread_res_uid(uid, uid, uid)
}

/// No other thread has been started yet.
fn confine() -> Result<()> {
    // Any user in a container may write to its socket.
    rustix::process::umask(Mode::from_raw_mode(0o111));
    let mut read = vec![PathBuf::from("/sys/fs/cgroup")];
    read.extend(Membership::of("self").unwrap_or_default().into_iter().map(|hierarchy| hierarchy.mount_point));
    let places = Places { read, write: vec![FOLDER.into()], may_list_any_folder: false };
    hide_memory()?;
    confine_thread(&[Ability::Accept, Ability::ListenLocally, Ability::WriteFiles], Some(&places))
}

fn follow_containers(agents: &Agents, inboxes: &mut BTreeMap<PathBuf, Inbox>) -> Result<()> {
    // A restarted container has a new folder of the same name.
    inboxes.retain(|_, inbox| inbox.is_in_place());
    for folder in published::folders()? {
        if inboxes.contains_key(&folder) {
            continue;
        }
        // It may have ended just now.
        let Ok(container) = Container::read(&folder) else { continue };
        let names = Names::of(&container);
        let agent = lock(agents).entry(names.clone()).or_insert_with(|| Arc::new(Agent::new(names).into())).clone();
        match Inbox::open(&folder, container, agent) {
            Ok(inbox) => drop(inboxes.insert(folder, inbox)),
            Err(error) if folder.exists() => {
                eprintln!("bulkhead-hook: cannot listen in {}: {error:#}", folder.display())
            }
            Err(_) => {}
        }
    }
    let now = Instant::now();
    lock(agents).retain(|_, agent| {
        let agent = lock(agent);
        !agent.containers.is_empty() || now < agent.last_end + KEPT_AFTER_ITS_END
    });
    Ok(())
}
