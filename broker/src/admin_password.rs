//! The admin password: from the settings, or else generated, with its digest in the data folder.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, iter};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
#[cfg(feature = "api")]
use subtle::ConstantTimeEq;

use crate::access::Secret;

const FILE: &str = "admin-password";
/// This empty file is there if the broker was last started with `admin.password`.
const IS_SET: &str = "admin-password-is-set";
/// The file's prefix, which leaves room for other hashes. A generated password is strong enough to
/// need no slow hash.
const SCHEME: &str = "sha256:";

#[cfg(feature = "api")]
pub enum Password {
    Set(Secret),
    /// The file is read at each use, so that a reset needs no restart.
    Generated(std::path::PathBuf),
}

#[cfg(feature = "api")]
impl Password {
    pub fn new(set: Option<Secret>, folder: &Path) -> Self {
        set.map_or_else(|| Self::Generated(folder.join(FILE)), Self::Set)
    }

    /// The password's digest. `None` if its file cannot be read, and then nobody can log in.
    pub fn digest(&self) -> Option<String> {
        match self {
            Self::Set(secret) => Some(digest([secret.expose().as_bytes()])),
            Self::Generated(file) => {
                Some(fs::read_to_string(file).ok()?.trim().strip_prefix(SCHEME)?.into())
            }
        }
    }

    pub fn matches(&self, tried: &[u8]) -> bool {
        self.digest().is_some_and(|own| own.as_bytes().ct_eq(digest([tried]).as_bytes()).into())
    }
}

/// Generates a password for a data folder that has none.
pub fn ensure(folder: &Path) -> io::Result<Option<Secret>> {
    // A file that exists and cannot be read is an error, and is not replaced silently.
    match fs::read_to_string(folder.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => reset(folder).map(Some),
        Ok(text) if text.starts_with(SCHEME) => Ok(None),
        Ok(_) => Err(io::Error::other(format!("the file {FILE} is damaged"))),
        Err(error) => Err(error),
    }
}

/// Records whether the settings give the password. Another process cannot see the broker's
/// environment, and must still know that a reset would have no effect.
pub fn note_source(folder: &Path, is_in_settings: bool) -> io::Result<()> {
    match (is_in_settings, is_set(folder)) {
        (true, false) => replace(folder, IS_SET, ""),
        (false, true) => fs::remove_file(folder.join(IS_SET)),
        _ => Ok(()),
    }
}

pub fn is_set(folder: &Path) -> bool {
    folder.join(IS_SET).exists()
}

/// Generates a password in place of the one before.
pub fn reset(folder: &Path) -> io::Result<Secret> {
    let password = Secret::generate().map_err(|error| io::Error::other(error.to_string()))?;
    let line = format!("{SCHEME}{}\n", digest(iter::once(password.expose().as_bytes())));
    replace(folder, FILE, &line).map(|()| password)
}

pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let hash = parts.into_iter().fold(Sha256::new(), Sha256::chain_update);
    BASE64_URL_SAFE_NO_PAD.encode(hash.finalize())
}

/// Replaces a file whole, with one that only the folder's owner can read.
pub fn replace(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let temporary = folder.join(format!("{name}.new"));
    // Remove any file that a crash left, rather than open it: the folder's owner could have made it
    // a symbolic link.
    let _ = fs::remove_file(&temporary);
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
    // A reset under sudo must leave the file to the broker's user.
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::fchown(&file, Some(fs::metadata(folder)?.uid()), None)?;
    }
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(temporary, folder.join(name))?;
    fs::File::open(folder)?.sync_all()
}
