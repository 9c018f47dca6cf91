//! Where an import's results go. They are built under temporary names, and appear only when whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::invalid;
use crate::config::ACCOUNTS_FILE;
use crate::error::{Error, ErrorKind};
use crate::store::disk::{Disk, Folder};

const STAGING: &str = ".motemq-import";

/// Dropping it removes all that it has made, unless that was committed.
pub struct Destination {
    config_file: PathBuf,
    data_dir: PathBuf,
    /// A data folder that exists is kept, since it may be a mount point or have its own owner. The
    /// staging folder is then inside it, and otherwise beside it.
    exists: bool,
    /// What to remove if the import fails, oldest first.
    made: Vec<PathBuf>,
    /// Keeps a broker or another import out of a data folder that exists.
    lock: Option<Folder>,
}

impl Destination {
    /// Checks that nothing would be overwritten.
    pub fn new(config_file: &Path, data_dir: &Path) -> Result<Self, Error> {
        let absolute = |path| std::path::absolute(path).map_err(|error| unwritable(path, &error));
        let (config_file, data_dir) = (absolute(config_file)?, absolute(data_dir)?);
        if config_file.symlink_metadata().is_ok() {
            let hint = "move it away, or name another file with --config";
            return Err(invalid(format_args!("{} exists; {hint}", config_file.display())));
        }
        let names = match Folder::inspect(&data_dir).and_then(|folder| folder.list()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            names => Some(names.map_err(|error| unwritable(&data_dir, &error))?),
        };
        if names.iter().flatten().any(|name| name != STAGING && name != "lost+found") {
            let hint = "move it away, or name another folder with --data-dir";
            return Err(invalid(format_args!("{} is not empty; {hint}", data_dir.display())));
        }
        Ok(Self { config_file, data_dir, exists: names.is_some(), made: Vec::new(), lock: None })
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Makes an empty folder for the journal. It clears away what a killed import left there.
    pub fn stage(&mut self) -> Result<Folder, Error> {
        let staging = self.staging();
        let mut claim = || {
            self.lock = self.exists.then(|| Folder::claim(&self.data_dir)).transpose()?;
            self.make_parents(&staging)?;
            let folder = Folder::claim(&staging)?;
            self.made.push(staging.clone());
            folder.list()?.iter().try_for_each(|name| folder.remove(name)).map(|()| folder)
        };
        claim().map_err(|error| unwritable(&self.data_dir, &error))
    }

    /// Puts the data in place, and then the config file.
    pub fn commit(mut self, settings: &str, accounts: Option<&str>) -> Result<(), Error> {
        let (config_file, temporary) = (self.config_file.clone(), hidden(&self.config_file));
        self.install_data(accounts).map_err(|error| unwritable(&self.data_dir, &error))?;
        let mut install_config = || {
            // A killed import may have left this file.
            let _ = fs::remove_file(&temporary);
            self.make_parents(&temporary)?;
            self.write(&temporary, settings)?;
            self.give_to_owner(&temporary)?;
            self.rename(&temporary, &config_file)
        };
        install_config().map_err(|error| unwritable(&config_file, &error))?;
        self.made.clear();
        Ok(())
    }

    fn staging(&self) -> PathBuf {
        if self.exists { self.data_dir.join(STAGING) } else { hidden(&self.data_dir) }
    }

    fn install_data(&mut self, accounts: Option<&str>) -> io::Result<()> {
        let (staging, data_dir) = (self.staging(), self.data_dir.clone());
        accounts.map(|text| self.write(&staging.join(ACCOUNTS_FILE), text)).transpose()?;
        let folder = Folder::inspect(&staging)?;
        if !self.exists {
            return folder.sync().and_then(|()| self.rename(&staging, &data_dir));
        }
        for name in folder.list()? {
            self.give_to_owner(&staging.join(&name))?;
            self.rename(&staging.join(&name), &data_dir.join(&name))?;
        }
        fs::remove_dir(staging)
    }

    /// Under sudo, the results must belong to the user for whom the data folder was made.
    fn give_to_owner(&self, path: &Path) -> io::Result<()> {
        let owner = fs::metadata(&self.data_dir)?;
        match rustix::process::geteuid().is_root() {
            true => lchown(path, Some(owner.uid()), Some(owner.gid())),
            false => Ok(()),
        }
    }

    fn make_parents(&mut self, path: &Path) -> io::Result<()> {
        let missing = Vec::from_iter(path.ancestors().skip(1).take_while(|it| !it.exists()));
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder)?;
            self.made.push(folder.into());
            sync_parent(folder)?;
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, text: &str) -> io::Result<()> {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        self.made.push(path.into());
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    }

    /// Renames, unless `to` has appeared since the check at the start.
    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // Some network file systems lack that flag.
            Err(rustix::io::Errno::INVAL) if to.symlink_metadata().is_err() => fs::rename(from, to),
            renamed => renamed.map_err(Into::into),
        }?;
        self.made.push(to.into());
        sync_parent(to)
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        let own_folders = [self.staging(), self.data_dir.clone()];
        for path in self.made.iter().rev() {
            let _ = match own_folders.contains(path) {
                true => fs::remove_dir_all(path),
                false => fs::remove_file(path).or_else(|_| fs::remove_dir(path)),
            };
        }
    }
}

/// A temporary name beside `path`.
fn hidden(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}{STAGING}", path.file_name().unwrap_or_default().display()))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    let hint = match error.kind() {
        io::ErrorKind::WouldBlock => "a broker or another import is using it",
        _ => "choose a place that this user can write",
    };
    Error::new(ErrorKind::Data, format_args!("cannot write {}: {error}; {hint}", path.display()))
}
