//! Checking and backing up a data folder, whether or not a broker is using it.

use std::path::Path;
use std::{fs, io};

use crate::admin_password;
use crate::engine::record::{LiveSet, Record, Stored};
use crate::engine::{Limits, QueueKind, Restore, Status};
use crate::error::{Error, ErrorKind};
use crate::hub::wall_clock;
use crate::store::backup::Backup;
use crate::store::disk::{Disk, Folder};
use crate::store::{FORMAT, Layout, OnReadError, OpenError, ReadError, replay};

/// What [`check`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The newest format among its files.
    pub format: u32,
    /// How many journal segments and snapshots there are.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// What a broker would start with.
    pub contents: Status,
    /// A line for each file that is damaged or lost, and for each queue that lacks messages.
    pub damage: Vec<String>,
    /// Describes the last write if it is unfinished. A crash leaves such a write, and the next
    /// start cuts it off.
    pub unfinished: Option<String>,
    /// The copies of files that a broker found damaged earlier.
    pub set_aside: Vec<String>,
    /// How many series the history's files have.
    pub series: usize,
    /// How many readings they have.
    pub readings: u64,
    /// Their size.
    pub history_bytes: u64,
}

/// Reads every record in a data folder, and changes nothing.
///
/// `progress` is told the bytes done, and the bytes in all.
pub fn check(folder: &Path, mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
    let (opened, layout) = open_files(folder)?;
    let failed = |error: io::Error| unusable(folder, &error.into());
    let mut restore = Restore::new(Limits::default());
    let mut findings =
        opened.replay(&layout, &mut |record| restore.apply(record)).map_err(failed)?;
    let engine = restore.start(u64::MAX / 2, wall_clock());
    findings.find_needed(|seqs| engine.is_any_live(seqs));
    let mut bodies = Bodies::new(engine.live_set(&(0..u64::MAX)));
    let (bytes, next_seq, mut done) = (opened.bytes(), layout.next_seq(), 0);
    for (name, file, len) in opened.files() {
        if !name.is_snapshot {
            let torn = findings.torn.as_ref().filter(|torn| torn.file == name);
            let whole = torn.map_or(len, |torn| torn.offset);
            let count = &mut |record: Record<'_>| {
                if let Record::Message(message) = record {
                    bodies.count(&message);
                }
            };
            let damage = replay::read_file(file, name, whole, next_seq, OnReadError::Fail, count)
                .map_err(failed)?;
            // The replay has reported on the segments since the snapshot.
            findings.damage.extend(damage.filter(|_| name.number < layout.replay_from()));
        }
        done += len;
        progress(done, bytes);
    }
    let contents = engine.inspect().status();
    let files = findings.damage.iter().map(ToString::to_string);
    #[cfg_attr(not(feature = "history"), expect(unused_mut))]
    let mut report = Report {
        format: layout.files().map(|file| file.format).max().unwrap_or(FORMAT),
        files: opened.files().count(),
        bytes,
        damage: files.chain(bodies.missing(&contents)).collect(),
        contents,
        unfinished: findings.torn.map(|torn| torn.to_string()),
        set_aside: layout.set_aside,
        series: 0,
        readings: 0,
        history_bytes: 0,
    };
    #[cfg(feature = "history")]
    if let Some(disk) = history_folder(folder).map_err(failed)? {
        let contents = crate::history::check(&disk).map_err(failed)?;
        (report.series, report.readings) = (contents.series, contents.readings);
        report.history_bytes = contents.bytes;
        report.damage.extend(contents.damage);
    }
    Ok(report)
}

/// Counts the bodies that the journal has, of those that the stored state needs.
struct Bodies {
    needed: LiveSet,
    /// For each of the backlogs in `needed`.
    in_backlogs: Vec<u64>,
    others: usize,
    last_seq: u64,
}

impl Bodies {
    fn new(mut needed: LiveSet) -> Self {
        needed.others.dedup();
        Self { in_backlogs: vec![0; needed.backlogs.len()], needed, others: 0, last_seq: 0 }
    }

    fn count(&mut self, message: &Stored<'_>) {
        // A merge that a crash cut short leaves a second copy.
        if message.seq <= self.last_seq {
            return;
        }
        self.last_seq = message.seq;
        self.others += usize::from(self.needed.others.binary_search(&message.seq).is_ok());
        for target in &message.targets {
            let from = self.needed.backlogs.partition_point(|&(queue, _)| queue < target.first);
            let backlogs = self.needed.backlogs[from..].iter().zip(&mut self.in_backlogs[from..]);
            for (&(_, first), found) in backlogs.take_while(|(it, _)| it.0 <= target.last) {
                *found += u64::from(first <= message.seq);
            }
        }
    }

    /// A line for each backlog that lacks bodies, and one for all other messages.
    fn missing(&self, contents: &Status) -> Vec<String> {
        let queues = contents.queues.iter().filter_map(|queue| {
            let at = self.needed.backlogs.binary_search_by_key(&queue.id, |it| it.0).ok()?;
            let missing = queue.backlog.checked_sub(self.in_backlogs[at]).filter(|&n| n > 0)?;
            let kind = if queue.kind == QueueKind::Group { "group" } else { "session" };
            let (name, all) = (&queue.name, queue.backlog);
            Some(format!("{kind} {name:?} is missing {missing} of its {all} waiting messages"))
        });
        let others = self.needed.others.len() - self.others;
        let others = (others > 0).then(|| {
            format!("retries, dead letters and schedules are missing {others} of their messages")
        });
        queues.chain(others).collect()
    }
}

/// Copies a data folder to a new or empty one, and returns the bytes copied.
///
/// The copy holds all that a crash at that moment would have left. To restore it, use it as the
/// data folder. `progress` is told the bytes done, and the bytes in all.
pub fn backup(folder: &Path, to: &Path, mut progress: impl FnMut(u64, u64)) -> Result<u64, Error> {
    let (opened, _) = open_files(folder)?;
    let failed = |why: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Data, format_args!("cannot back up to {}: {why}", to.display()))
    };
    let cannot_write = |error: io::Error| {
        failed(&format_args!("{error}; choose a folder with room that this user can write"))
    };
    if Folder::inspect(to).and_then(|to| to.list()).is_ok_and(|names| !names.is_empty()) {
        return Err(failed(&"it is not empty; choose a new folder"));
    }
    let destination = Folder::claim(to).map_err(cannot_write)?;
    let mut done = 0;
    let copied = opened.copy_to(&destination, &mut |bytes| {
        done += bytes;
        progress(done, opened.bytes());
    });
    #[cfg(feature = "history")]
    let copied = copied.and_then(|()| {
        let Some(from) = history_folder(folder)? else { return Ok(()) };
        done += crate::history::copy(&from, &Folder::claim(&to.join(crate::history::FOLDER))?)?;
        Ok(())
    });
    match copied.and_then(|()| copy_other_files(folder, to)) {
        Ok(()) => Ok(done),
        Err(error) if ReadError::is_cause_of(&error) => Err(unusable(folder, &error.into())),
        Err(error) => Err(cannot_write(error)),
    }
}

#[cfg(feature = "history")]
fn history_folder(folder: &Path) -> io::Result<Option<Folder>> {
    let path = folder.join(crate::history::FOLDER);
    path.exists().then(|| Folder::inspect(&path)).transpose()
}

/// Copies the dashboards, the accounts, the admin password and the certificates. Without the last
/// three a restored broker would let anyone in, and its clients would not trust it.
fn copy_other_files(folder: &Path, to: &Path) -> io::Result<()> {
    const FILES: [&str; 6] = [
        "dashboards.json",
        "accounts.toml",
        "admin-password",
        "tls/ca.key",
        "tls/ca.pem",
        "tls/server.pem",
    ];
    for name in FILES.into_iter().filter(|name| folder.join(name).exists()) {
        let copy = to.join(name);
        let parent = copy.parent().unwrap_or(to);
        fs::create_dir_all(parent)?;
        fs::copy(folder.join(name), &copy)?;
        [&*copy, parent, to].into_iter().try_for_each(|path| fs::File::open(path)?.sync_all())?;
    }
    Ok(())
}

/// Replaces the generated admin password, which ends every login, and returns the new one.
pub fn reset_admin_password(folder: &Path) -> Result<String, Error> {
    open_files(folder)?;
    if admin_password::is_set(folder) {
        let why = "a new password would have no effect, because the broker was last started with \
                   admin.password in its settings or MOTEMQ_ADMIN_PASSWORD in its environment; \
                   change it there, or remove it and restart the broker";
        return Err(Error::new(ErrorKind::Config, why));
    }
    let password =
        admin_password::reset(folder).map_err(|error| unusable(folder, &error.into()))?;
    Ok(password.expose().into())
}

/// When the latest snapshot was written, in milliseconds since 1970.
#[cfg(feature = "api")]
pub(crate) fn snapshot_time(folder: &Path) -> Option<u64> {
    let files = fs::read_dir(folder).ok()?.flatten();
    let snapshots = files.filter(|file| file.path().extension().is_some_and(|it| it == "snapshot"));
    let latest = snapshots.filter_map(|file| file.metadata().ok()?.modified().ok()).max()?;
    Some(latest.duration_since(std::time::UNIX_EPOCH).ok()?.as_millis() as u64)
}

fn open_files(folder: &Path) -> Result<(Backup<fs::File>, Layout), Error> {
    let opened =
        Folder::inspect(folder).map_err(OpenError::from).and_then(|disk| Backup::open(&disk));
    match opened {
        Ok((opened, layout)) if layout.files().next().is_some() => Ok((opened, layout)),
        Err(OpenError::Io(error)) if error.kind() != io::ErrorKind::NotFound => {
            Err(unusable(folder, &error.into()))
        }
        Err(error @ OpenError::NewerFormat(_)) => Err(unusable(folder, &error)),
        _ => Err(Error::new(
            ErrorKind::Data,
            format_args!(
                "{} holds no MoteMQ data; name the broker's folder with --data-dir",
                folder.display()
            ),
        )),
    }
}

/// Says why a data folder cannot be used, and what to do.
pub(crate) fn unusable(folder: &Path, error: &OpenError) -> Error {
    let why = match error {
        OpenError::Io(error) if error.kind() == io::ErrorKind::WouldBlock => {
            "another broker is using it; stop that one, or choose another folder with --data-dir"
                .into()
        }
        OpenError::Io(error) if ReadError::is_cause_of(error) => {
            format!("{error}; try again, and check its disk")
        }
        OpenError::Io(_) if folder.ancestors().any(Path::is_file) => {
            "a file is in the way; move it, or choose another folder with --data-dir".into()
        }
        OpenError::Io(error) => format!(
            "{error}; check its permissions and its disk, or choose another with --data-dir"
        ),
        other => other.to_string(),
    };
    Error::new(
        ErrorKind::Data,
        format_args!("cannot use the data folder {}: {why}", folder.display()),
    )
}
