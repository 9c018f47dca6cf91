//! The file operations that the store needs, as traits, so that the simulator can replace them.

use std::cell::RefCell;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::wear::{Wear, WearCounter};

/// One flat folder. A name that was made, changed or removed is safe only after [`sync`](Self::sync).
pub trait Disk {
    type File: File;

    fn list(&self) -> io::Result<Vec<String>>;

    /// What has been written to its files, if it counts that.
    fn wear(&self) -> Wear {
        Wear::default()
    }
    fn open(&self, name: &str) -> io::Result<Self::File>;
    /// Opens for writing too, and makes the file if it is missing.
    fn create(&self, name: &str) -> io::Result<Self::File>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// An open file. What was written is safe only after [`sync`](Self::sync).
pub trait File {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Claims space without writing to it.
    fn allocate(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A real folder.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// Kept open for syncs and for the lock, which ends with the process however that ends.
    handle: fs::File,
}

impl Folder {
    /// Opens a folder to read, whether or not a broker is using it.
    pub fn inspect(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), handle: fs::File::open(path)? })
    }

    /// Makes the folder if need be, and locks it. `WouldBlock` means that it is in use.
    pub fn claim(path: &Path) -> io::Result<Self> {
        let absolute = std::path::absolute(path)?;
        let missing = absolute.ancestors().take_while(|folder| !folder.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        for parent in absolute.ancestors().skip(1).take(missing) {
            fs::File::open(parent)?.sync_all()?;
        }
        let folder = Self::inspect(path)?;
        folder.handle.try_lock()?;
        Ok(folder)
    }

    /// Whether it is on NFS, SMB or the like, where other machines may not see its lock.
    pub fn is_on_network(&self) -> bool {
        // From `statfs(2)`: NFS, SMB, SMB2, CIFS, 9P and AFS.
        const TYPES: [u32; 6] =
            [0x6969, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x0102_1997, 0x5346_414f];
        cfg!(target_os = "linux")
            && rustix::fs::fstatfs(&self.handle).is_ok_and(|it| TYPES.contains(&(it.f_type as u32)))
    }
}

impl Drop for Folder {
    /// Unlocks explicitly. Closing is not enough, since a child process that is just starting would
    /// share the lock.
    fn drop(&mut self) {
        let _ = self.handle.unlock();
    }
}

thread_local! {
    /// What this thread has written. Each broker has its own disk thread.
    static WEAR: RefCell<WearCounter> = RefCell::default();
}

impl Disk for Folder {
    type File = fs::File;

    fn wear(&self) -> Wear {
        WEAR.with_borrow(WearCounter::wear)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(&self.path)?.map(|entry| entry.map(name)).collect()
    }

    fn open(&self, name: &str) -> io::Result<fs::File> {
        fs::File::open(self.path.join(name))
    }

    fn create(&self, name: &str) -> io::Result<fs::File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600).open(self.path.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        WEAR.with_borrow_mut(|it| it.note_sync(self.handle.as_raw_fd() as u64));
        self.handle.sync_all()
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        WEAR.with_borrow_mut(|it| it.note_write(self.as_raw_fd() as u64, offset, bytes.len()));
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, len)?)
    }

    fn sync(&self) -> io::Result<()> {
        WEAR.with_borrow_mut(|it| it.note_sync(self.as_raw_fd() as u64));
        self.sync_data()
    }
}

/// Whether an error means that there is no room.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Whether an error means that the system is out of handles or memory, which is no fault of a file.
pub fn is_exhausted(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}
