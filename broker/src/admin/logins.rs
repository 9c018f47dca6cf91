//! The logins in force. They are stored, so that a restart logs nobody out.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use tokio::sync::{Mutex, Notify};

use crate::admin_password;
use crate::hub::wall_clock;

const FILE: &str = "admin-logins";
/// The longest that browsers keep a cookie. A wall screen has no keyboard to log in again with.
pub const LIFETIME_S: u64 = 400 * 24 * 3600;
/// Past this many logins of the admin or of one account, the oldest of them ends.
const MAX_EACH: usize = 64;
/// Past this many in all, the oldest of the account that has the most ends.
const MAX_LOGINS: usize = 512;

pub struct Logins {
    /// Oldest first.
    all: RefCell<Vec<Login>>,
    folder: Mutex<PathBuf>,
    /// Wakes the open sockets, when a login may have ended.
    pub changed: Notify,
}

struct Login {
    /// The digest of its token and the password. So reading the file gives no access, and a new
    /// password ends every login.
    digest: String,
    made_at: u64,
    /// The account's key, or nothing for the admin.
    key: String,
}

impl Logins {
    /// Skips what cannot be read, which only means that someone must log in again.
    pub fn load(folder: &Path) -> Self {
        let text = std::fs::read_to_string(folder.join(FILE)).unwrap_or_default();
        let all = text.lines().filter_map(|line| {
            let mut fields = line.splitn(3, ' ');
            let (digest, made_at) = (fields.next()?.into(), fields.next()?.parse().ok()?);
            Some(Login { digest, made_at, key: fields.next().unwrap_or_default().into() })
        });
        let folder = Mutex::new(folder.into());
        Self { all: RefCell::new(all.collect()), folder, changed: Notify::new() }
    }

    pub fn has(&self, digest: &str, key: &str) -> bool {
        let oldest = wall_clock().saturating_sub(LIFETIME_S * 1000);
        self.all
            .borrow()
            .iter()
            .any(|it| it.digest == digest && it.key == key && it.made_at >= oldest)
    }

    pub fn add(&self, digest: String, key: &str) {
        let mut all = self.all.borrow_mut();
        all.push(Login { digest, made_at: wall_clock(), key: key.into() });
        let count = |key: &str| all.iter().filter(|login| login.key == key).count();
        let crowded = match count(key) > MAX_EACH {
            true => Some(key),
            false if all.len() <= MAX_LOGINS => None,
            false => {
                all.iter().map(|it| &*it.key).filter(|it| !it.is_empty()).max_by_key(|it| count(it))
            }
        };
        if let Some(oldest) = all.iter().position(|login| Some(&*login.key) == crowded) {
            all.remove(oldest);
        }
    }

    pub fn remove(&self, digest: &str) {
        self.all.borrow_mut().retain(|login| login.digest != digest);
    }

    /// Ends the logins of the accounts that are not to be kept, and returns whether there were any.
    pub fn retain_accounts(&self, keep: impl Fn(&str) -> bool) -> bool {
        let mut all = self.all.borrow_mut();
        all.extract_if(.., |login| !login.key.is_empty() && !keep(&login.key)).count() > 0
    }

    pub async fn save(&self) {
        self.changed.notify_waiters();
        let folder = self.folder.lock().await;
        let line = |it: &Login| {
            format!("{} {} {}", it.digest, it.made_at, it.key).trim_end().to_owned() + "\n"
        };
        let (text, path) = (String::from_iter(self.all.borrow().iter().map(line)), folder.clone());
        let write =
            tokio::task::spawn_blocking(move || admin_password::replace(&path, FILE, &text));
        if let Ok(Err(error)) = write.await {
            tracing::warn!("cannot store a login or logout: {error}; a restart will undo it");
        }
    }
}
