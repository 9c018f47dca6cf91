//! Finding other projects' servers, and ports for them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

/// A program that `tests/run` has unpacked, or that the system has.
pub fn server(name: &str) -> Command {
    let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/servers/usr");
    let mut folders =
        Vec::from_iter(std::env::var_os("PATH").iter().flat_map(std::env::split_paths));
    folders.extend([PathBuf::from("/usr/sbin"), unpacked.join("sbin"), unpacked.join("bin")]);
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
    Command::new(found.unwrap_or_else(|| panic!("{name} is not installed; use tests/run")))
}

/// A free port for a server that cannot pick its own. Each is on a loopback address of its own,
/// so that nothing takes it meanwhile.
pub fn free_address() -> SocketAddr {
    static COUNT: AtomicU16 = AtomicU16::new(0x8001);
    let [high, low] = COUNT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let host = Ipv4Addr::new(127, (std::process::id() % 254) as u8 + 1, high, low);
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}
