//! Waiting for files to change. On Linux that costs no wake-up while none does.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// How often to poll on a system without file notifications.
const POLL: Duration = Duration::from_secs(1);

pub struct Watch(Option<Receiver>);

impl Watch {
    pub fn new(files: &[PathBuf]) -> Self {
        Self(notifications(files).and_then(Receiver::from_owned_fd_unchecked).ok())
    }

    /// Returns when one may have changed.
    pub async fn changed(&mut self) {
        let Some(notifications) = &mut self.0 else { return tokio::time::sleep(POLL).await };
        // This fits any notification, even with the longest file name. Its content is ignored.
        let mut skipped = [0; 512];
        // After a short read tokio would wait for the next notification, so the rest is drained
        // with direct reads.
        match notifications.read(&mut skipped).await {
            Ok(_) => while rustix::io::read(&*notifications, &mut skipped).is_ok() {},
            Err(_) => self.0 = None,
        }
    }
}

/// Watches the files' folders, since editors and `motemq account` replace a file by renaming.
#[cfg(target_os = "linux")]
fn notifications(files: &[PathBuf]) -> io::Result<OwnedFd> {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    let notifications = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
    let events = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
    for file in files {
        for path in file.canonicalize().into_iter().chain([std::path::absolute(file)?]) {
            inotify::add_watch(&notifications, path.parent().unwrap_or(&path), events)?;
        }
        // A file that is mounted into a container changes with no event for its folder.
        let _ = inotify::add_watch(&notifications, file, WatchFlags::CLOSE_WRITE);
    }
    Ok(notifications)
}

#[cfg(not(target_os = "linux"))]
fn notifications(_: &[PathBuf]) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
