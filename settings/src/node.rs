//! What the hook and `bulkhead` have to agree on about the audit events that leave a container for its node.

/// In a container. Each message that is sent there is one audit record.
pub const EVENTS_FOLDER: &str = "/run/bulkhead/node";
pub const EVENTS_SOCKET: &str = "events";
pub const MAX_EVENT_BYTES: usize = 8 << 10;
