//! Debian's Mosquitto.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;

use motemq_test_support::harness::{Process, free_address, server, wait_until};
use tempfile::TempDir;

pub struct Mosquitto {
    pub address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Mosquitto {
    /// `acl` is written to a file of that name, which the settings may use.
    pub fn start(settings: &str, acl: &str) -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
        // Started as root, Mosquitto would switch to another user.
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        let listener = format!("listener {} {}", address.port(), address.ip());
        let config =
            format!("{listener}\nallow_anonymous true\nset_tcp_nodelay true\n{settings}\n");
        for (name, text) in [("mosquitto.conf", &*config), ("acl", acl)] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let mut command = server("mosquitto");
        let process = Process::spawn(command.args(["-c", "mosquitto.conf"]).current_dir(&folder));
        wait_until("Mosquitto to listen", || TcpStream::connect(address).is_ok());
        Self { address, _process: process, _folder: folder }
    }
}
