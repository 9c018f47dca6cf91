//! Finding other projects' servers.

use std::path::{Path, PathBuf};
use std::process::Command;

/// A program that `tests/run` has unpacked, or that the system has.
pub fn server(name: &str) -> Command {
    let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/servers/usr");
    let mut folders =
        Vec::from_iter(std::env::var_os("PATH").iter().flat_map(std::env::split_paths));
    folders.extend([PathBuf::from("/usr/sbin"), unpacked.join("sbin"), unpacked.join("bin")]);
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
    Command::new(found.unwrap_or_else(|| panic!("{name} is not installed; use tests/run")))
}
