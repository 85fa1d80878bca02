//! The stand-in for a remote MCP server, `stand-ins/remote.mjs`.

use crate::internet::Internet;
use crate::mcp::{Client, Era};
use crate::{Running, Shell, stage};

pub const ORIGIN: &str = "https://api.example.test:8443";

pub struct Remote {
    pub net: Internet,
    pub host: Running,
}

impl Remote {
    pub fn new() -> Self {
        Self::within(Internet::new(1000))
    }

    pub fn within(net: Internet) -> Self {
        Self { host: Self::start_host(&net), net }
    }

    pub fn start_host(net: &Internet) -> Running {
        let mut host = net
            .world
            .start(&format!("cd hosts; touch remote.log; exec node {}/stand-ins/remote.mjs", stage().display()));
        assert_eq!(host.line(), "ready");
        host
    }

    /// The script that becomes the relay of the server `s`. `rest` is the URL's path, and what follows it.
    pub fn relayed(flags: &str, rest: &str) -> String {
        format!("exec bulkhead run --mcp --name s {flags} -- {ORIGIN}{rest} 2>> ~/said")
    }

    #[track_caller]
    pub fn open(&self, flags: &str, rest: &str) -> Client {
        Client::open(&self.net.world, &Self::relayed(flags, rest), Era::Initialize, true)
    }

    /// Writes one of the files that steer it.
    pub fn set(&self, name: &str, value: &str) {
        self.net.world.write(&format!("hosts/{name}"), value);
    }

    /// A line for each request that has reached it.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.net.world.home.join("hosts/remote.log")).unwrap()
    }

    pub fn count(&self, phrase: &str) -> usize {
        self.log().matches(phrase).count()
    }
}

impl Default for Remote {
    fn default() -> Self {
        Self::new()
    }
}
