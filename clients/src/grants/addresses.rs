//! Finds the hosts and sockets in a URL or a database's connection string. What it returns is printed and goes on a
//! command line, so no part of a password may be taken for a host.

use bulkhead_policy::usual_port;
use bulkhead_settings::Url;

const POSTGRESQL_PORT: u16 = 5432;
const SQL_SERVER_PORT: u16 = 1433;
const MYSQL_PORT: u16 = 3306;
const SOCKET_OPTIONS: [&str; 4] = ["host", "socket", "socketPath", "unix_socket"];

#[derive(Debug, PartialEq)]
pub enum Address {
    Host(String, u16),
    /// A name whose SRV records list the hosts of a MongoDB cluster.
    Service(String),
    Socket(String),
}

pub fn named_in(text: &str) -> Vec<Address> {
    let text = text.trim();
    if has_scheme(text) {
        return split_urls(text).into_iter().flat_map(in_url).collect();
    }
    in_go_dsn(text).or_else(|| in_keyed_dsn(text)).unwrap_or_default()
}

/// For `host`, `host:port`, and a list of those. One that has no port and no default is left out.
pub fn in_host_list(text: &str, default_port: Option<u16>) -> Vec<Address> {
    let mut addresses = Vec::new();
    for authority in text.split(',').map(str::trim) {
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()),
            None => (authority, default_port),
        };
        let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-[]:".contains(c));
        if is_host && let Some(port) = port {
            addresses.push(Address::Host(host.to_ascii_lowercase(), port));
        }
    }
    addresses
}

/// PostgreSQL's clients are given the folder that its socket is in.
pub fn postgresql_socket(folder: &str, port: Option<u16>) -> Address {
    Address::Socket(format!("{}/.s.PGSQL.{}", folder.trim_end_matches('/'), port.unwrap_or(POSTGRESQL_PORT)))
}

fn has_scheme(text: &str) -> bool {
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+:".contains(c));
    text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// A separator that no scheme follows is a part of the URL before it.
fn split_urls(text: &str) -> Vec<&str> {
    let (mut urls, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices([',', ';', ' ']) {
        if has_scheme(&text[at + 1..]) {
            urls.push(text[start..at].trim_end_matches([',', ';']));
            start = at + 1;
        }
    }
    urls.push(&text[start..]);
    urls
}

/// The options are cut off first, since the `@` in `?password=a@b` would make a host of `b`.
fn split_options(url: &str) -> (&str, &str) {
    let starts_with_key = |rest: &str| {
        rest.split_once('=').is_some_and(|(key, _)| key.chars().all(|c| c.is_ascii_alphabetic() || "_-. ".contains(c)))
    };
    match url.match_indices(['?', ';']).find(|(at, _)| starts_with_key(&url[at + 1..])) {
        Some((at, _)) => (&url[..at], &url[at + 1..]),
        None => (url, ""),
    }
}

fn in_url(text: &str) -> Vec<Address> {
    let is_jdbc = text.starts_with("jdbc:");
    let (text, options) = split_options(text.strip_prefix("jdbc:").unwrap_or(text));
    let Some(url) = Url::parse_lenient(text) else { return Vec::new() };
    // In `admin:1234;x=y@db`, what seems to be the host is the user.
    if options.contains('@') && !is_jdbc && !url.has_credentials() && !url.without_scheme().contains('/') {
        return Vec::new();
    }
    // In `me:pass/word?host=/x@db`, what seems to be a port, a path and an option is the password.
    let may_be_password = options.contains('@') && !url.has_credentials() && url.authority().contains(':');
    let first_host = url.authority().split(',').next().unwrap_or_default();
    if may_be_password && in_host_list(first_host, Some(0)).is_empty() {
        return Vec::new();
    }
    // A driver's name may come before or after the service's: `postgresql+asyncpg`, `git+https`.
    let schemes: Vec<&str> = url.scheme().split('+').collect();
    let port = schemes.iter().find_map(|scheme| usual_port(scheme));
    let is_postgresql = port == Some(POSTGRESQL_PORT);
    let option = |keys: &[&str]| {
        let (_, value) = options.split('&').filter_map(|it| it.split_once('=')).find(|(key, _)| keys.contains(key))?;
        Some(value.replace("%2F", "/").replace("%2f", "/"))
    };
    let authority = url.authority().replace("%2F", "/").replace("%2f", "/");
    let path = option(&SOCKET_OPTIONS)
        .filter(|_| port.is_some() && !may_be_password)
        .into_iter()
        .chain([authority])
        .find(|it| it.starts_with('/'));
    match path {
        Some(folder) if is_postgresql => {
            vec![postgresql_socket(&folder, option(&["port"]).and_then(|it| it.parse().ok()))]
        }
        Some(path) => vec![Address::Socket(path)],
        None if schemes.contains(&"unix") => vec![Address::Socket(url.without_scheme().to_owned())],
        None if url.scheme() == "mongodb+srv" => {
            url.host().map(|name| Address::Service(name.into())).into_iter().collect()
        }
        None => in_host_list(url.authority(), port),
    }
}

/// `user:password@tcp(host:port)/database`
fn in_go_dsn(text: &str) -> Option<Vec<Address>> {
    let inside = |start: &str| Some(text.rsplit_once(start)?.1.split_once(")/")?.0);
    match inside("@unix(") {
        Some(path) => Some(vec![Address::Socket(path.to_owned())]),
        None => Some(in_host_list(inside("@tcp(")?, Some(MYSQL_PORT))),
    }
}

/// `host=db port=5432 user=me` for PostgreSQL, or `Server=tcp:db,1433;Database=app` for .NET and ODBC.
fn in_keyed_dsn(text: &str) -> Option<Vec<Address>> {
    let is_for_dot_net = text.contains(';');
    let parts = if is_for_dot_net { text.split(';').map(str::to_owned).collect() } else { shlex::split(text)? };
    let pairs: Vec<(&str, &str)> = parts.iter().filter_map(|part| part.split_once('=')).collect();
    let value = |keys: &[&str]| {
        let is_wanted = |key: &str| keys.iter().any(|wanted| key.trim().eq_ignore_ascii_case(wanted));
        pairs.iter().find(|(key, _)| is_wanted(key)).map(|(_, value)| value.trim())
    };
    let port: Option<u16> = value(&["port"]).and_then(|port| port.parse().ok());
    if let Some(host) = value(&["host"]).filter(|_| pairs.len() > 1) {
        if host.starts_with('/') {
            return Some(vec![postgresql_socket(host, port)]);
        }
        return Some(in_host_list(host, port.or(Some(POSTGRESQL_PORT))));
    }
    let server = value(&["server", "data source"]).filter(|_| is_for_dot_net)?.trim_start_matches("tcp:");
    // `Data Source` is a file's name for SQLite, which has no database to choose.
    value(&["database", "initial catalog", "user id", "uid"])?;
    Some(in_host_list(&server.replace(',', ":"), port.or(Some(SQL_SERVER_PORT))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> String {
        let shown = |address| match address {
            Address::Host(host, port) => format!("{host}:{port}"),
            Address::Service(name) => format!("srv {name}"),
            Address::Socket(path) => path,
        };
        named_in(text).into_iter().map(shown).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_way_to_write_an_address_is_read() {
        for (text, expected) in [
            ("https://Jira.corp.example/rest?x=1", "jira.corp.example:443"),
            ("http://[::1]:8080", "[::1]:8080"),
            ("http://[::1]/", "[::1]:80"),
            ("postgresql+asyncpg://me:made-up@db/app", "db:5432"),
            ("postgres://me:${PASSWORD}@db.example:6543/app?sslmode=disable", "db.example:6543"),
            ("mongodb://me:made-up@a.example,b.example:27018/app?replicaSet=r", "a.example:27017 b.example:27018"),
            ("mongodb+srv://me:made-up@cluster.example.net/app", "srv cluster.example.net"),
            ("http://me:made-up@a:9200, http://me:made-up@b:9200", "a:9200 b:9200"),
            ("jdbc:sqlserver://db.example;databaseName=app", "db.example:1433"),
            ("https://a.example;https://b.example/", "a.example:443 b.example:443"),
            ("custom://db.example:7000", "db.example:7000"),
            ("me:made-up@tcp(db.example:3307)/app", "db.example:3307"),
            ("me:made-up@unix(/run/mysqld/mysqld.sock)/app", "/run/mysqld/mysqld.sock"),
            ("host=db.example port=6543 user=me password='a host=b'", "db.example:6543"),
            ("Server=tcp:db.example,1444;Database=app;Password=made-up", "db.example:1444"),
            ("postgresql:///app?host=/run/postgresql&port=5433", "/run/postgresql/.s.PGSQL.5433"),
            ("postgresql://me@%2Frun%2Fpostgresql/app", "/run/postgresql/.s.PGSQL.5432"),
            ("mysql://me@localhost/app?unix_socket=/run/mysql.sock", "/run/mysql.sock"),
            ("redis+unix:///run/redis.sock?db=1", "/run/redis.sock"),
        ] {
            assert_eq!(found(text), expected, "{text}");
        }
    }

    #[test]
    fn what_names_no_certain_address_gives_none() {
        for text in [
            "s3://bucket/key",
            "postgres://admin:1234;x=y@db/app",
            "file:///etc/hosts",
            "https://${HOST}/api",
            "https://a.example:${PORT}",
            "https://*.example.com",
            "Referer: https://a.example",
            "Data Source=app.db;Cache=Shared",
            "host=a.example",
        ] {
            assert_eq!(found(text), "", "{text}");
        }
    }

    #[test]
    fn no_part_of_a_password_is_taken_for_a_host() {
        for password in
            ["made@up.example", "12/made.up", "made,up.example:1", "made up", "ma#de.up", "12;made.up", "a?made.up"]
        {
            for text in [
                format!("postgres://me:{password}@db.example/app"),
                format!("postgres://db.example/app?password={password}"),
                format!("jdbc:postgresql://db.example;password={password}"),
            ] {
                assert_eq!(found(&text), "db.example:5432", "{text}");
            }
        }
    }
}
