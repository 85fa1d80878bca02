//! A closed network namespace with its own DNS, CA and stand-in hosts.
//!
//! Its "public" addresses come from blocks that count as public and are routed nowhere: AMPRNet's block for tests, and
//! the retired 6bone's.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};

use nix::sched::{CloneFlags, setns, unshare};
use serde_json::Value;
use simple_dns::rdata::{CNAME, RData, SRV, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::catalog;
use crate::docker::{Container, Host};
use crate::{Outcome, Running, Shell, World, stage};

/// Every address in this /24 reaches the stand-in hosts.
pub const PUBLIC: &str = "44.128.200.1";
pub const PUBLIC_V6: &str = "3ffe:1::1";
/// A public address of one of the machine's own interfaces.
pub const OWN: &str = "44.128.201.1";
/// Packets to it are dropped.
pub const SILENT: &str = "44.128.202.1";
pub const PRIVATE: &str = "10.200.0.1";
pub const RESOLVER: &str = "10.200.0.53";

const REGISTRIES: [&str; 3] = ["registry.npmjs.org", "pypi.org", "files.pythonhosted.org"];

fn real_names() -> impl Iterator<Item = String> {
    catalog::cases().into_iter().flat_map(|case| case.replies.into_keys()).chain(REGISTRIES.map(str::to_owned))
}

fn names_in(replies: &[Value]) -> impl Iterator<Item = String> {
    replies.iter().map(|reply| reply["host"].as_str().unwrap().split(':').next().unwrap().to_owned())
}

#[derive(Default)]
struct Zone {
    /// Addresses, or one name that this is an alias of. A record can also be `SRV HOST PORT`, or `TXT TEXT`.
    records: HashMap<String, Vec<String>>,
    queries: Vec<String>,
}

/// The thread that makes one is in its network from then on, as is all that the thread starts.
pub struct Internet {
    pub world: World,
    zone: Arc<Mutex<Zone>>,
    _hosts: Running,
}

impl Internet {
    /// `api.example.test` is at [`PUBLIC`], and so is `other.example.test`. A name with `unanswered` in it gets no reply.
    pub fn new(uid: u32) -> Self {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        Self::build(uid, &[])
    }

    /// With the registries and the catalog's hosts too, and with uv, bun and deno on PATH. The company's registries,
    /// `packages.corp.test` which wants a login, `open.corp.test` and `own.corp.test`, are at a private address.
    pub fn with_registries(uid: u32) -> Self {
        Self::with_replies(uid, &[])
    }

    /// As [`Self::with_registries`], and with hosts that answer as `stand-ins/replies.mjs` has it.
    pub fn with_replies(uid: u32, replies: &[Value]) -> Self {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        let mut internet = Self::build(uid, replies);
        names_in(replies).for_each(|name| internet.point(&name, &[PUBLIC]));
        internet.open_registries();
        // The machine's own npm settings may name another registry, or CA.
        internet.world.prelude +=
            &format!("export npm_config_globalconfig=/dev/null PATH=$PATH:{}/runtimes/bin\n", stage().display());
        internet
    }

    /// As [`Self::with_registries`], for a container that was started with `--network none`. Its CA is `/etc/ca.pem`.
    pub fn inside(container: &Container) -> Self {
        let pid = Host.sh(&format!("docker inspect --format '{{{{.State.Pid}}}}' {}", container.id));
        Self::in_network_of(pid.ok())
    }

    /// The same for the container that has this process.
    pub fn in_network_of(pid: &str) -> Self {
        setns(std::fs::File::open(format!("/proc/{pid}/ns/net")).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
        let internet = Self::build(1000, &[]);
        internet.open_registries();
        let etc = format!("/proc/{pid}/root/etc");
        std::fs::write(format!("{etc}/resolv.conf"), format!("nameserver {RESOLVER}\n")).unwrap();
        std::fs::copy(internet.world.home.join("ca.pem"), format!("{etc}/ca.pem")).unwrap();
        internet
    }

    fn open_registries(&self) {
        real_names().for_each(|name| self.point(&name, &[PUBLIC]));
        ["packages.corp.test", "open.corp.test", "own.corp.test"].iter().for_each(|name| self.point(name, &[PRIVATE]));
    }

    fn build(uid: u32, replies: &[Value]) -> Self {
        Host.sh(&format!(
            "set -e; echo 0 > /proc/sys/net/ipv6/conf/lo/disable_ipv6
             ip link set lo up; ip route add local 44.128.200.0/24 dev lo; ip route add local 10.200.0.0/24 dev lo
             ip route add local 198.18.0.0/24 dev lo
             ip address add {PUBLIC_V6} dev lo nodad; ip address add {OWN} dev lo
             ip link add near type veth peer far; ip link set near up; ip link set far up
             ip route add {SILENT} dev near; ip neighbour add {SILENT} lladdr 02:00:00:00:00:01 dev near
             echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start"
        ))
        .ok();
        let zone = Arc::<Mutex<Zone>>::default();
        let (socket, shared) = (UdpSocket::bind((RESOLVER, 53)).unwrap(), zone.clone());
        std::thread::spawn(move || serve_dns(&socket, &shared));

        let mut world = World::new(uid);
        let names: String = real_names().chain(names_in(replies)).map(|name| format!(",DNS:{name}")).collect();
        let new_key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        world
            .sh(&format!(
                "set -e; mkdir hosts; cd hosts; touch seen.log; {new_key} -subj /CN=company -addext keyUsage=keyCertSign -keyout ca.key -out ../ca.pem
                 {new_key} -subj /CN=stand-in -CA ../ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                 -addext 'subjectAltName=DNS:*.example.test,DNS:*.corp.test{names}' -keyout key.pem -out cert.pem"
            ))
            .ok();
        std::fs::write(world.home.join("hosts/replies.json"), Value::from(replies).to_string()).unwrap();
        let mut hosts = world.start(&format!("cd hosts; exec node {}/stand-ins/hosts.mjs", stage().display()));
        assert_eq!(hosts.line(), "ready");

        world.put_in_etc("resolv.conf", &format!("nameserver {RESOLVER}\nsearch corp.test\n"));
        world.prelude += "for v in SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE GIT_SSL_CAINFO CURL_CA_BUNDLE HTTPLIB2_CA_CERTS
                          do export $v=$HOME/ca.pem; done\n";
        let internet = Self { world, zone, _hosts: hosts };
        ["api.example.test", "other.example.test"].iter().for_each(|name| internet.point(name, &[PUBLIC]));
        internet
    }

    pub fn point(&self, name: &str, targets: &[&str]) {
        self.zone.lock().unwrap().records.insert(name.into(), targets.iter().map(|&it| it.into()).collect());
    }

    /// The names that the outer resolver was asked about, for any type.
    pub fn queries(&self) -> Vec<String> {
        self.zone.lock().unwrap().queries.clone()
    }

    /// What has reached the stand-in hosts and the proxy, a line each.
    pub fn seen(&self) -> String {
        std::fs::read_to_string(self.world.home.join("hosts/seen.log")).unwrap()
    }

    /// Lets root log in at `api.example.test` with the key in `keys`, and makes that host known to the user. Returns root's
    /// world, and the daemon.
    pub fn start_sshd(&self, keys: &std::path::Path) -> (World, Running) {
        let mut server = World::new(0);
        server.sh("ssh-keygen -q -N '' -t ed25519 -f key; git config --global safe.directory '*'").ok();
        let accounts = format!("root:NP:0:0::{}:/bin/sh\nsshd:*:100:65534::/:/bin/false\n", server.home.display());
        server.put_in_etc("passwd", &accounts);
        server.put_in_etc("shadow", "root:NP:::::::\n");
        let options = format!("-o StrictModes=no -o PidFile=none -o AuthorizedKeysFile={}", keys.display());
        let sshd = server.start(&format!("mkdir /run/sshd; exec /usr/sbin/sshd -D -f /dev/null -h ~/key {options}"));
        crate::eventually("sshd listens", || {
            self.world.sh("ssh-keyscan api.example.test > .ssh/known_hosts; test -s .ssh/known_hosts").status == 0
        });
        (server, sshd)
    }

    /// Runs `command`, which a shell splits into words, as the server.
    pub fn run(&self, flags: &str, command: &str) -> Outcome {
        self.world.sh(&format!("bulkhead run --name s {flags} -- {command}"))
    }
}

fn serve_dns(socket: &UdpSocket, zone: &Mutex<Zone>) {
    let mut buffer = [0; 1500];
    while let Ok((length, asker)) = socket.recv_from(&mut buffer) {
        let Ok(query) = Packet::parse(&buffer[..length]) else { continue };
        let question = query.questions[0].clone();
        let mut name = question.qname.to_string().to_lowercase();
        let mut zone = zone.lock().unwrap();
        zone.queries.push(name.clone());
        if name.contains("unanswered") {
            continue;
        }

        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        let owned = |name: &str| Name::new_unchecked(name).into_owned();
        let lookup =
            |name: &str| zone.records.get(name).or(zone.records.get(&format!("*.{}", name.split_once('.')?.1)));
        *reply.rcode_mut() = if lookup(&name).is_some() { RCODE::NoError } else { RCODE::NameError };
        let mut pending = lookup(&name).cloned().unwrap_or_default();
        while let Some(target) = pending.pop() {
            let owner = owned(&name);
            let data = match (target.parse(), question.qtype) {
                (Ok(IpAddr::V4(address)), QTYPE::TYPE(TYPE::A)) => RData::A(address.into()),
                (Ok(IpAddr::V6(address)), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(address.into()),
                (Ok(_), _) => continue,
                (Err(_), asked) if target.contains(' ') => {
                    match (target.split(' ').collect::<Vec<_>>().as_slice(), asked) {
                        (["SRV", host, port], QTYPE::TYPE(TYPE::SRV)) => {
                            RData::SRV(SRV { priority: 0, weight: 0, port: port.parse().unwrap(), target: owned(host) })
                        }
                        (["TXT", text], QTYPE::TYPE(TYPE::TXT)) => {
                            RData::TXT(TXT::try_from(*text).unwrap().into_owned())
                        }
                        _ => continue,
                    }
                }
                (Err(_), _) => {
                    (pending, name) = (zone.records[&target].clone(), target);
                    RData::CNAME(CNAME(owned(&name)))
                }
            };
            reply.answers.push(ResourceRecord::new(owner, CLASS::IN, 0, data));
        }
        reply.questions.push(question);
        socket.send_to(&reply.build_bytes_vec_compressed().unwrap(), asker).unwrap();
    }
}
