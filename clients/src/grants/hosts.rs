//! The hosts and sockets that an entry names.

use bulkhead_egress::{Host, Rule};
use bulkhead_policy::usual_port;
use bulkhead_profiles::ENGINE_HOST_ALIAS;

use super::addresses::{self, Address};
use super::label::Label;
use super::named::{Findings, Named, Reader};
use super::values::{Role, Value};

const HTTPS: u16 = 443;
const MONGODB_PORT: u16 = 27017;
/// With only these before `HOST` and `PORT`, the pair may be where the server itself listens.
const OWN_ADDRESS: [&str; 9] = ["mcp", "fastmcp", "server", "http", "sse", "web", "dashboard", "oauth", "auth"];
const DATABASE_PORTS: [u16; 6] = [1433, 1521, 3306, 5432, 6379, MONGODB_PORT];

impl Reader<'_> {
    pub fn read_hosts(&self, values: &[Value], found: &mut Findings) {
        for value in values {
            let is_servers = [Role::First, Role::ForServer].contains(&value.role());
            if !is_servers || value.label.is_for_a_secret() || value.label.is_inbound() {
                continue;
            }
            let mut named = addresses::named_in(&value.text);
            if named.is_empty() {
                named = self.bare_addresses(value, values);
            }
            for address in named {
                match address {
                    Address::Host(host, port) => self.add_host(&host, port, found),
                    Address::Service(name) => self.add_cluster(&name, found),
                    Address::Socket(path) if !self.is_image => self.add_socket(&path, found),
                    Address::Socket(_) => {}
                }
            }
        }
    }

    /// For a value that is no URL, but `host` or `host:port`.
    fn bare_addresses(&self, value: &Value, values: &[Value]) -> Vec<Address> {
        let Some(prefix) = value.label.before_host() else {
            let is_certain = |address: &Address| matches!(address, Address::Host(host, _) if is_local(host));
            return addresses::in_host_list(&value.text, None).into_iter().filter(is_certain).collect();
        };
        let paired = values.iter().find(|other| other.label.before_port() == Some(prefix));
        let port = match paired {
            Some(paired) => paired.text.parse().ok(),
            None => value.label.usual_port().or_else(|| self.port_of_service(&value.label)),
        };
        if value.text.starts_with('/') && value.label.usual_port() == usual_port("postgresql") {
            return vec![addresses::postgresql_socket(&value.text, port)];
        }
        let may_be_own = prefix.iter().all(|word| OWN_ADDRESS.contains(&word.as_str()))
            || prefix.last().is_some_and(|word| word == "mcp");
        let is_wanted = |address: &Address| match address {
            Address::Host(host, port) if is_local(host) => {
                *port != HTTPS && (!may_be_own || DATABASE_PORTS.contains(port))
            }
            // A word such as `prod` or `true` is no host, unless a port goes with it.
            Address::Host(host, port) => host.contains('.') || *port != HTTPS && !may_be_own,
            _ => false,
        };
        let default_port = if paired.is_some() { port } else { port.or(Some(HTTPS)) };
        addresses::in_host_list(&value.text, default_port).into_iter().filter(is_wanted).collect()
    }

    /// `DB_HOST` says nothing of the port, but the name of `mysql-mcp-server` does.
    fn port_of_service(&self, label: &Label) -> Option<u16> {
        let is_general = label.before_host()?.iter().all(|word| ["db", "database"].contains(&word.as_str()));
        if is_general { Label::new(&self.launch).usual_port() } else { None }
    }

    fn add_host(&self, typed: &str, port: u16, found: &mut Findings) {
        if self.has_own_loopback && is_local(typed) {
            return;
        }
        let typed = if is_local(typed) || self.is_image && typed == ENGINE_HOST_ALIAS { "localhost" } else { typed };
        let Ok(host) = typed.parse::<Host>() else { return };
        // Only the parser refuses an address that no host has.
        let Ok(rule) = Rule::allowing(host, Some(port), false).or_private().to_string().parse::<Rule>() else { return };
        self.add_rule(rule, found);
    }

    /// Atlas gives each customer's project a domain. Elsewhere the cluster's neighbours may be strangers.
    fn add_cluster(&self, name: &str, found: &mut Findings) {
        let domain = name.split_once('.').map(|(_, parent)| parent).filter(|parent| parent.ends_with(".mongodb.net"));
        match domain.and_then(|domain| format!("private:*.{domain}:{MONGODB_PORT}").parse().ok()) {
            Some(rule) => self.add_rule(rule, found),
            None => self.add_host(name, MONGODB_PORT, found),
        }
    }

    fn add_rule(&self, rule: Rule, found: &mut Findings) {
        match self.limits.lower_rule(&self.name, &rule) {
            Ok(rule) => found.add(Named::host(&rule)),
            Err(why) => found.refusals.push(format!("{} is not allowed: it {why}", rule.public_only())),
        }
    }
}

fn is_local(host: &str) -> bool {
    ["localhost", "127.0.0.1", "[::1]"].contains(&host)
}
