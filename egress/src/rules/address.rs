//! What kind of place an address is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    Public,
    /// Loopback, private networks, and the ranges that are set aside and so mean something only locally.
    Private,
    /// Link-local, and the other addresses at which clouds hand out a machine's credentials.
    LinkLocal,
    /// Not a host: unspecified, multicast or broadcast.
    Unusable,
}

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix))
}

const fn v6(first: u16, second: u16, last: u16, prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, last), prefix))
}

/// RFC 2544's block. Some VPNs answer every lookup from it, and find out where the name leads once it is dialled.
pub const VPN_STAND_INS: IpNet = v4(198, 18, 0, 0, 15);

/// The first range that holds an address decides.
const RANGES: [(IpNet, Class); 30] = [
    (v4(169, 254, 0, 0, 16), Class::LinkLocal),
    (v4(100, 100, 100, 200, 32), Class::LinkLocal), // Alibaba
    (v4(168, 63, 129, 16, 32), Class::LinkLocal),   // Azure
    (v4(192, 0, 0, 192, 32), Class::LinkLocal),     // Oracle
    (v4(0, 0, 0, 0, 8), Class::Unusable),
    (v4(224, 0, 0, 0, 4), Class::Unusable),
    (v4(255, 255, 255, 255, 32), Class::Unusable),
    (v4(10, 0, 0, 0, 8), Class::Private),
    (v4(100, 64, 0, 0, 10), Class::Private),
    (v4(127, 0, 0, 0, 8), Class::Private),
    (v4(172, 16, 0, 0, 12), Class::Private),
    (v4(192, 0, 0, 0, 24), Class::Private),
    (v4(192, 0, 2, 0, 24), Class::Private),
    (v4(192, 88, 99, 0, 24), Class::Private),
    (v4(192, 168, 0, 0, 16), Class::Private),
    (VPN_STAND_INS, Class::Private),
    (v4(198, 51, 100, 0, 24), Class::Private),
    (v4(203, 0, 113, 0, 24), Class::Private),
    (v4(240, 0, 0, 0, 4), Class::Private),
    (v4(0, 0, 0, 0, 0), Class::Public),
    (v6(0xfe80, 0, 0, 10), Class::LinkLocal),
    (v6(0xfd00, 0xec2, 0, 32), Class::LinkLocal),     // Amazon
    (v6(0xfd20, 0xce, 0x254, 128), Class::LinkLocal), // Google
    (v6(0, 0, 0, 128), Class::Unusable),
    (v6(0xff00, 0, 0, 8), Class::Unusable),
    (v6(0x2001, 0, 0, 23), Class::Private), // Teredo, among others
    (v6(0x2001, 0xdb8, 0, 32), Class::Private),
    (v6(0x2002, 0, 0, 16), Class::Private), // 6to4
    (v6(0x3fff, 0, 0, 20), Class::Private),
    (v6(0x2000, 0, 0, 3), Class::Public),
];

const NAT64: IpNet = v6(0x64, 0xff9b, 0, 96);

/// The IPv4 address that an IPv6 one only stands for, else the address itself.
pub fn destination(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(inner) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = inner.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        _ => address.to_canonical(),
    }
}

/// Whether no name may lead to it.
pub fn is_special(address: IpAddr) -> bool {
    matches!(classify(address), Class::LinkLocal | Class::Unusable)
}

pub fn classify(address: IpAddr) -> Class {
    let address = destination(address);
    RANGES.iter().find(|(range, _)| range.contains(&address)).map_or(Class::Private, |(_, class)| *class)
}
