//! Sets up a new network namespace, by netlink.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

const LOOPBACK_INDEX: u32 = 1;

/// With 127.0.0.1 alone, `getaddrinfo` with `AI_ADDRCONFIG` decides that there is no IPv4. This is RFC 7600's dummy.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);

pub fn raise_loopback() -> io::Result<()> {
    let netlink = Netlink::open()?;
    let index = LOOPBACK_INDEX.to_ne_bytes();
    let up = libc::IFF_UP.to_ne_bytes();
    // struct ifinfomsg: family and type, index, flags, and which flags to change.
    netlink.request(libc::RTM_SETLINK, &[[0; 4], index, up, up].concat(), &[])?;
    // struct ifaddrmsg: family, prefix length, flags, scope, index.
    let address = [[IPV4, 32, 0, libc::RT_SCOPE_UNIVERSE], index].concat();
    netlink.request(libc::RTM_NEWADDR, &address, &[(libc::IFA_LOCAL, &SECOND_ADDRESS.octets())])
}

const IPV4: u8 = 2;

struct Netlink(OwnedFd);

impl Netlink {
    const HEADER: usize = 16;

    fn open() -> io::Result<Self> {
        Ok(Self(socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?))
    }

    /// Every attribute's length must be a multiple of four, as no padding is added.
    fn request(&self, kind: u16, body: &[u8], attributes: &[(u16, &[u8])]) -> io::Result<()> {
        let short = |number: usize| u16::try_from(number).map_err(io::Error::other);
        let flags = short((libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as usize)?;
        let mut payload = body.to_vec();
        for (kind, value) in attributes {
            payload.extend([&short(4 + value.len())?.to_ne_bytes(), &kind.to_ne_bytes(), *value].concat());
        }
        let length = u32::from(short(Self::HEADER + payload.len())?).to_ne_bytes();
        let message = [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &payload].concat();
        send(&self.0, &message, SendFlags::empty())?;

        let mut reply = [0; Self::HEADER + 4];
        recv(&self.0, &mut reply, RecvFlags::empty())?;
        let [.., a, b, c, d] = reply;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            negated => Err(io::Error::from_raw_os_error(-negated)),
        }
    }
}
