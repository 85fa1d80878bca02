//! The three netlink requests that a sandbox's network takes.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

const LOOPBACK_INDEX: [u8; 4] = 1_u32.to_ne_bytes();

pub struct Netlink(OwnedFd);

impl Netlink {
    const HEADER: usize = 16;

    pub fn open() -> io::Result<Self> {
        Ok(Self(socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?))
    }

    /// `ip link set lo up`
    pub fn raise_loopback(&self) -> io::Result<()> {
        let up = libc::IFF_UP.to_ne_bytes();
        // struct ifinfomsg: family and type, index, flags, and which flags to change.
        self.request(libc::RTM_SETLINK, &[[0; 4], LOOPBACK_INDEX, up, up].concat(), &[])
    }

    /// `ip address add OWN dev lo nodad`, and `ip route add local default dev lo` for its family.
    pub fn claim_all_addresses(&self, own: IpAddr) -> io::Result<()> {
        const NO_DUPLICATE_CHECK: u8 = 2;
        let (family, bits, octets) = match own {
            IpAddr::V4(own) => (2, 32, own.octets().to_vec()),
            IpAddr::V6(own) => (10, 128, own.octets().to_vec()),
        };
        // struct ifaddrmsg: family, prefix length, flags, scope, index.
        let address = [[family, bits, NO_DUPLICATE_CHECK, libc::RT_SCOPE_UNIVERSE], LOOPBACK_INDEX].concat();
        self.request(libc::RTM_NEWADDR, &address, &[(libc::IFA_LOCAL, &octets)])?;
        // struct rtmsg: family, two prefix lengths and a service type; table, protocol, scope and type; flags.
        let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
        self.request(
            libc::RTM_NEWROUTE,
            &[[family, 0, 0, 0], kind, [0; 4]].concat(),
            &[(libc::RTA_OIF, &LOOPBACK_INDEX)],
        )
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
