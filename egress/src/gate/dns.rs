//! Answers the server's DNS queries. No query is passed on: an allowed name is looked up anew, for its addresses or
//! its SRV or TXT records.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, sendmsg};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UdpSocket};

use super::bounds::{self, Slot};
use super::names::{FRESH, Failure};
use super::{State, records};
use crate::rules::HTTPS;
use crate::{Cause, Host, Hostname, Refusal};

/// More than a query with the longest name needs.
pub const MAX_QUERY: usize = 512;
/// For a longer one the client has to ask again over TCP.
pub const MAX_UDP_REPLY: usize = 512;
const MONGODB_PORT: u16 = 27017;

/// Who asked, and which address they asked. The answer has to come from that one.
struct Asker(SockaddrIn, libc::in_pktinfo);

pub async fn serve_udp(state: Rc<State>, socket: UdpSocket) {
    let socket = Rc::new(socket);
    loop {
        let Ok((query, Asker(asker, asked))) = socket.async_io(Interest::READABLE, || receive(&socket)).await else {
            continue;
        };
        let (state, socket) = (state.clone(), socket.clone());
        tokio::task::spawn_local(async move {
            if let Some(reply) = reply_to(&state, &query, MAX_UDP_REPLY).await {
                let source = [ControlMessage::Ipv4PacketInfo(&asked)];
                let _ = sendmsg(socket.as_raw_fd(), &[IoSlice::new(&reply)], &source, MsgFlags::empty(), Some(&asker));
            }
        });
        // Lets that task take its place among the queries, or be refused, before the next is read.
        tokio::task::yield_now().await;
    }
}

fn receive(socket: &UdpSocket) -> io::Result<(Vec<u8>, Asker)> {
    let (mut query, mut control) = ([0; MAX_QUERY], nix::cmsg_space!(libc::in_pktinfo));
    let mut buffers = [IoSliceMut::new(&mut query)];
    let message = recvmsg(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    let (Some(asker), Some(ControlMessageOwned::Ipv4PacketInfo(asked))) = (message.address, message.cmsgs()?.next())
    else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let length = message.bytes;
    Ok((query[..length].to_vec(), Asker(asker, asked)))
}

pub async fn serve_tcp(state: &State, mut stream: TcpStream) -> Option<()> {
    loop {
        let read = async {
            let length = usize::from(stream.read_u16().await.ok()?);
            let mut query = vec![0; Some(length).filter(|length| *length <= MAX_QUERY)?];
            stream.read_exact(&mut query).await.ok().map(|_| query)
        };
        let query = tokio::time::timeout(bounds::HANDSHAKE_TIME, read).await.ok()??;
        let reply = reply_to(state, &query, u16::MAX.into()).await?;
        stream.write_all(&[&u16::try_from(reply.len()).ok()?.to_be_bytes(), reply.as_slice()].concat()).await.ok()?;
    }
}

pub async fn reply_to(state: &State, query: &[u8], most_bytes: usize) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    let ([question], OPCODE::StandardQuery) = (query.questions.as_slice(), query.opcode()) else {
        *reply.rcode_mut() = RCODE::NotImplemented;
        return reply.build_bytes_vec().ok();
    };
    reply.questions.push(question.clone());
    let record = |address: IpAddr| match (question.qtype, address) {
        (QTYPE::TYPE(TYPE::A), IpAddr::V4(address)) => Some(RData::A(address.into())),
        (QTYPE::TYPE(TYPE::AAAA), IpAddr::V6(address)) => Some(RData::AAAA(address.into())),
        _ => None,
    };
    let records = match question.qtype {
        QTYPE::TYPE(kind @ (TYPE::SRV | TYPE::TXT)) => service_records(state, &question.qname, kind).await,
        other => {
            let wants_addresses = matches!(other, QTYPE::TYPE(TYPE::A | TYPE::AAAA));
            let found = addresses(state, &question.qname, wants_addresses).await;
            found.map(|addresses| addresses.into_iter().filter_map(record).collect())
        }
    };
    match records {
        Ok(records) => {
            let ttl = FRESH.as_secs().try_into().ok()?;
            let records = records.into_iter();
            reply.answers.extend(records.map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, ttl, data)));
        }
        Err(Failure::NoSuchName) => *reply.rcode_mut() = RCODE::NameError,
        Err(Failure::NoAnswer | Failure::Busy) => *reply.rcode_mut() = RCODE::ServerFailure,
    }
    let bytes = reply.build_bytes_vec_compressed().ok()?;
    if bytes.len() <= most_bytes {
        return Some(bytes);
    }
    reply.answers.clear();
    reply.set_flags(PacketFlag::TRUNCATION);
    reply.build_bytes_vec_compressed().ok()
}

/// `*` is not enough for these, since nothing in them tells whether the name is one of a private network.
async fn service_records(state: &State, asked: &Name<'_>, kind: TYPE) -> Result<Vec<RData<'static>>, Failure> {
    let Some(name) = hostname(asked).filter(|name| !name.as_str().ends_with(".arpa")) else {
        return addresses(state, asked, false).await.map(|_| Vec::new());
    };
    // gRPC may ask for these before any connection, and does without.
    if ["_grpclb.", "_grpc_config."].iter().any(|probe| name.as_str().starts_with(probe)) {
        return Err(Failure::NoSuchName);
    }
    let host = records::host_of_service(&name).unwrap_or(name.clone());
    let routes = state.routes();
    let verdict = match routes.rules.ports_of(&host) {
        Ok(_) if !routes.rules.name_or_domain_is_given(&host) => Err(Cause::NoRule),
        other => other,
    };
    if let Err(cause) = verdict {
        let port = if name.as_str().starts_with("_mongodb.") { MONGODB_PORT } else { HTTPS };
        // A refused lookup of an address is followed by a connection, which the observer sees. This one is not.
        state.refuse(Refusal { host: Some(Host::Name(host)), port: Some(port), cause });
        return Err(Failure::NoSuchName);
    }
    let _slot = take_slot(state)?;
    records::look_up(&name, kind).await
}

fn take_slot(state: &State) -> Result<Slot, Failure> {
    state.queries.take().map_err(|cause| {
        state.refuse(Refusal { host: None, port: None, cause });
        Failure::NoAnswer
    })
}

/// A label may hold any byte, even a dot, which would read as two labels once they are joined.
fn hostname(name: &Name) -> Option<Hostname> {
    let labels = name.as_bytes().map(|label| str::from_utf8(label).ok().filter(|label| !label.contains('.')));
    labels.collect::<Option<Vec<_>>>()?.join(".").parse().ok()
}

/// A refusal looks like a name that does not exist, on which clients give up at once.
async fn addresses(state: &State, name: &Name<'_>, wanted: bool) -> Result<Vec<IpAddr>, Failure> {
    let name = hostname(name);
    let refuse = |port, cause| {
        state.refuse(Refusal { host: name.clone().map(Host::Name), port, cause });
        Failure::NoSuchName
    };
    let name = name.as_ref().ok_or_else(|| refuse(None, Cause::NoName))?;
    // Libraries look their own addresses up in reverse, which no rule could allow.
    if name.as_str().ends_with(".arpa") && !wanted {
        return Err(Failure::NoSuchName);
    }
    // Clients that do not read the hosts file ask for this too.
    if name.as_str() == "localhost" {
        return Ok(super::dial::LOOPBACK.into());
    }
    let report_lookup = |answer| state.lookups.as_ref().and_then(|lookups| lookups(name, answer));
    let routes = state.routes();
    let ports = match routes.rules.ports_of(name) {
        Ok(ports) => ports,
        Err(cause) => {
            let decoy = if cause == Cause::NoRule { report_lookup(None) } else { None };
            let failure = refuse(None, cause);
            return decoy.map(|decoy| vec![decoy]).ok_or(failure);
        }
    };
    if !wanted {
        return Ok(Vec::new());
    }
    let _slot = take_slot(state)?;

    let entry = state.names.entry(name, &routes.rules);
    let is_proxied = ports.iter().any(|port| routes.proxies.for_host(&Host::Name(name.clone()), *port).is_some());
    let addresses = match entry.look_up(FRESH, is_proxied).await {
        Ok(found) => state.vetted(name, &found, &ports).await.map_err(|cause| refuse(Some(ports[0]), cause))?,
        Err(Failure::NoSuchName | Failure::NoAnswer) if is_proxied => vec![state.names.stand_in(&entry)],
        Err(failure) => return Err(failure),
    };
    entry.hand_out(&addresses);
    report_lookup(Some(&addresses));
    Ok(addresses)
}
