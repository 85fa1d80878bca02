//! The network gate: rules, DNS and connections. It knows nothing of OCI or MCP.
//!
//! In the sandbox every address is local, so whatever a server dials ends at a socket that [`Gate`] holds. The gate runs
//! in the caller's network, and connects onward only where [`Rules`] allow it.

pub mod injection;

mod deprecated;
mod gate;
mod proxy;
mod report;
mod rules;
mod sys;
mod traffic;

pub use self::deprecated::lending;
#[cfg(fuzzing)]
pub use self::gate::fuzz as gate_fuzz;
pub use self::gate::{
    Config, DNS_PORT, Gate, InnerSocketMaker, Lookups, RefusalObserver, Sockets, UnixConnector, Update,
};
pub use self::proxy::{FALLBACK_PROXY_VARIABLE, PROXY_VARIABLES, Proxies};
pub use self::report::{Refusal, Report};
#[cfg(fuzzing)]
pub use self::rules::fuzz;
pub use self::rules::{Cause, Host, Hostname, Rule, Rules, is_special};
pub use self::traffic::{ContactObserver, HostTraffic};

/// For a type that a policy spells as a string, by way of `FromStr` and `Display`.
#[macro_export]
macro_rules! stored_as_text {
    ($name:ty) => {
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    };
}
