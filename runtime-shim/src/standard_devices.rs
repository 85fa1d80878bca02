//! The devices that every container has. Its root gets their files, and its cgroup allows their use.

/// Each path, with its major and minor number.
pub const STANDARD_DEVICES: [(&str, u32, u32); 6] = [
    ("/dev/null", 1, 3),
    ("/dev/zero", 1, 5),
    ("/dev/full", 1, 7),
    ("/dev/random", 1, 8),
    ("/dev/urandom", 1, 9),
    ("/dev/tty", 5, 0),
];
