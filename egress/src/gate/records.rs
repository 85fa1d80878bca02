//! Looks up SRV and TXT records, which the C library has no call for. The query is the gate's own, and of the server's it
//! keeps only the name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ring::rand::SystemRandom;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::DNS_PORT;
use super::bounds::{NAME_SERVERS, RECORD_TIME, RECORDS};
use super::names::Failure;
use crate::Hostname;

const MAX_UDP_ANSWER: usize = 4096;
/// RFC 6335's bound. The server chooses these letters, and they leave the machine.
const MAX_SERVICE_NAME: usize = 15;

/// `cluster.example` for `_mongodb._tcp.cluster.example`.
pub fn host_of_service(name: &Hostname) -> Option<Hostname> {
    let (service, host) = name.as_str().strip_prefix('_')?.split_once("._tcp.")?;
    if service.len() > MAX_SERVICE_NAME || service.contains('.') { None } else { host.parse().ok() }
}

pub async fn look_up(name: &Hostname, kind: TYPE) -> Result<Vec<RData<'static>>, Failure> {
    let id = ring::rand::generate(&SystemRandom::new()).map_err(|_| Failure::Busy)?;
    let mut query = Packet::new_query(u16::from_be_bytes(id.expose()));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new_unchecked(name.as_str()), kind.into(), CLASS::IN.into(), false));
    let bytes = query.build_bytes_vec().map_err(|_| Failure::NoSuchName)?;
    for server in name_servers().into_iter().take(NAME_SERVERS) {
        let Ok(Ok(answer)) = timeout(RECORD_TIME, exchange(&bytes, (server, DNS_PORT).into())).await else { continue };
        let Some(answer) = Packet::parse(&answer).ok().filter(|answer| answer.id() == query.id()) else { continue };
        match answer.rcode() {
            RCODE::NameError => return Err(Failure::NoSuchName),
            RCODE::NoError => {
                let records = answer.answers.into_iter().map(|record| record.rdata.into_owned());
                return Ok(records.filter(|data| data.type_code() == kind).take(RECORDS).collect());
            }
            _ => {}
        }
    }
    Err(Failure::NoAnswer)
}

/// As the C library does, it passes over lines that it cannot read, and with no server asks this machine.
fn name_servers() -> Vec<IpAddr> {
    let (config, _) = resolv_conf::Config::parse_with_errors(&std::fs::read("/etc/resolv.conf").unwrap_or_default());
    config.get_nameservers_or_local().into_iter().map(Into::into).collect()
}

async fn exchange(query: &[u8], server: SocketAddr) -> std::io::Result<Vec<u8>> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut answer = Vec::with_capacity(MAX_UDP_ANSWER);
    socket.recv_buf(&mut answer).await?;
    if !simple_dns::header_buffer::has_flags(&answer, PacketFlag::TRUNCATION).unwrap_or(false) {
        return Ok(answer);
    }
    let mut stream = TcpStream::connect(server).await?;
    let length = u16::try_from(query.len()).map_err(std::io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), query].concat()).await?;
    let mut answer = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut answer).await?;
    Ok(answer)
}
