//! An in-memory folder that gives only the guarantees of a real file system.
//!
//! - A power cut keeps any of the unsynced sectors, any length that a file had or was reaching
//!   for, and any of the unsynced creates, renames and removes. Synced bytes stay whole.
//! - A killed process keeps the page cache, and leaves it unsynced.
//! - A write may fail partway, for lack of room or for no reason.
//! - A failed sync may call the dirty pages clean, so that the next one succeeds without them.
//! - Opening, measuring or reading a file may fail, and work later.
//! - A stored bit may flip. A segment may be removed or emptied, or have a sector zeroed.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::rc::Rc;

use fastrand::Rng;
use motemq::internals::store::disk::{Disk, File};

use crate::counts::Counts;

/// Smaller than a real one, so that short writes tear too.
const SECTOR: usize = 128;

/// A handle to the folder.
#[derive(Clone)]
pub struct FakeDisk(Rc<RefCell<State>>);

/// The syncs that a faulty disk ignores, to show that the checks notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IgnoredSyncs {
    Files,
    Folders,
}

pub struct State {
    rng: Rng,
    ignored_syncs: Option<IgnoredSyncs>,
    names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    /// The creates, renames and removes that are not yet synced.
    changes: Vec<Change>,
    capacity: Option<usize>,
    /// The process crashes during the change that follows this many more.
    pub crash_after: Option<u32>,
    pub crashed: bool,
    /// The chance that a change fails, in percent.
    pub failure_percent: u8,
    /// The chance that a read fails, in percent, and how many have failed.
    pub read_failure_percent: u8,
    pub failed_reads: u64,
    pub operations: u64,
    /// How many changes have failed, and how many of those not for lack of room.
    pub failures: u64,
    pub errors: u64,
    pub counts: Counts,
}

/// The name that is removed, the name that is added, or both for a rename.
type Change = (Option<String>, Option<(String, Inode)>);
type Inode = Rc<RefCell<Content>>;

#[derive(Default)]
struct Content {
    cache: Vec<u8>,
    stored: Vec<u8>,
    dirty: BTreeSet<usize>,
}

pub struct FakeFile(FakeDisk, Inode);

impl FakeDisk {
    pub fn new(rng: Rng, ignored_syncs: Option<IgnoredSyncs>) -> Self {
        Self(Rc::new(RefCell::new(State {
            rng,
            ignored_syncs,
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            changes: Vec::new(),
            capacity: None,
            crash_after: None,
            crashed: false,
            failure_percent: 0,
            read_failure_percent: 0,
            failed_reads: 0,
            operations: 0,
            failures: 0,
            errors: 0,
            counts: Counts::default(),
        })))
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    fn access(&self) -> io::Result<RefMut<'_, State>> {
        let mut state = self.state();
        state.operations += 1;
        if state.crashed { Err(io::Error::other("the process is dead")) } else { Ok(state) }
    }

    fn access_to_read(&self) -> io::Result<RefMut<'_, State>> {
        let mut state = self.access()?;
        let percent = state.read_failure_percent;
        if percent > 0 && state.rng.u8(..100) < percent {
            state.failed_reads += 1;
            state.counts.add("fault: failed read");
            return Err(io::Error::other("input/output error"));
        }
        Ok(state)
    }

    /// Runs `change`, and tells it whether to fail. If the process crashes here, it may or may not
    /// run.
    fn change(&self, change: impl FnOnce(&mut State, bool) -> io::Result<()>) -> io::Result<()> {
        let state = &mut *self.access()?;
        state.crashed = state.crash_after == Some(0);
        state.crash_after = state.crash_after.and_then(|crash_after| crash_after.checked_sub(1));
        if state.crashed && state.rng.bool() {
            return Err(io::Error::other("the process is dead"));
        }
        let fails = state.rng.u8(..100) < state.failure_percent;
        let result = change(state, fails);
        state.failures += u64::from(fails || result.is_err());
        state.errors += u64::from(fails);
        if fails || state.crashed { Err(io::Error::other("input/output error")) } else { result }
    }

    fn change_names(&self, from: Option<&str>, to: Option<&str>) -> io::Result<()> {
        self.change(|state, fails| {
            if fails {
                state.counts.add("fault: failed create, rename or remove");
                return Ok(());
            }
            let inode = match from {
                Some(from) => state.names.remove(from).ok_or(ErrorKind::NotFound)?,
                None => Inode::default(),
            };
            let to = to.map(|to| (to.to_owned(), inode));
            state.names.extend(to.clone());
            state.changes.push((from.map(str::to_owned), to));
            Ok(())
        })
    }
}

impl State {
    pub fn cut_power(&mut self) {
        for (from, to) in std::mem::take(&mut self.changes) {
            if self.rng.bool() {
                self.counts.add("fault: forgotten create, rename or remove");
                continue;
            }
            from.and_then(|from| self.synced_names.remove(&from));
            self.synced_names.extend(to);
        }
        self.names = self.synced_names.clone();
        for inode in self.names.values() {
            inode.borrow_mut().cut_power(&mut self.rng, &mut self.counts);
        }
    }

    /// Leaves room for this many more bytes, or with `None` for any number.
    pub fn set_room(&mut self, room: Option<usize>) {
        self.capacity = room.map(|room| self.bytes(|_| true) + room);
    }

    /// The size of the files whose names are `wanted`.
    pub fn bytes(&self, wanted: impl Fn(&str) -> bool) -> usize {
        let files = self.names.iter().filter(|(name, _)| wanted(name));
        files.map(|(_, inode)| inode.borrow().cache.len()).sum()
    }

    pub fn listing(&self) -> Vec<(String, usize)> {
        self.names.iter().map(|(name, inode)| (name.clone(), inode.borrow().cache.len())).collect()
    }

    /// Returns whether there was a bit to flip.
    pub fn flip_bit(&mut self) -> bool {
        let files = self.names.iter().filter(|(name, _)| is_data(name));
        let files: Vec<_> = files.filter(|(_, inode)| !inode.borrow().stored.is_empty()).collect();
        let Some((_, inode)) = self.rng.choice(files) else { return false };
        let Content { cache, stored, .. } = &mut *inode.borrow_mut();
        let (at, bit) = (self.rng.usize(..stored.len()), 1 << self.rng.u8(..8));
        stored[at] ^= bit;
        cache.get_mut(at).into_iter().for_each(|byte| *byte ^= bit);
        self.counts.add("fault: flipped bit");
        true
    }

    /// Removes or empties a segment, or zeroes a sector of it. Returns whether there was one.
    pub fn lose_segment(&mut self) -> bool {
        // Nothing names the newest, so the broker cannot know of its loss. A power cut can make
        // the newest of the synced names the newest of all.
        let is_segment =
            |name: &String| name.ends_with(".journal") && self.synced_names.contains_key(name);
        let files = self.names.iter().rev().filter(|(name, _)| is_segment(name)).skip(1);
        let files: Vec<_> = files.filter(|(_, inode)| !inode.borrow().stored.is_empty()).collect();
        let Some((name, inode)) = self.rng.choice(files) else { return false };
        let (name, inode) = (name.clone(), inode.clone());
        let content = &mut *inode.borrow_mut();
        match self.rng.u8(..3) {
            0 => {
                self.counts.add("fault: segment removed");
                self.names.remove(&name);
                self.synced_names.remove(&name);
            }
            1 => {
                self.counts.add("fault: segment emptied");
                *content = Content::default();
            }
            _ => {
                self.counts.add("fault: sector zeroed");
                let start = self.rng.usize(..content.stored.len()) / SECTOR * SECTOR;
                for bytes in [&mut content.cache, &mut content.stored] {
                    bytes.iter_mut().skip(start).take(SECTOR).for_each(|byte| *byte = 0);
                }
            }
        }
        true
    }

    fn room(&self) -> usize {
        self.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(self.bytes(|_| true)))
    }
}

/// Whether this is the name of a segment or a snapshot.
pub fn is_data(name: &str) -> bool {
    name.ends_with(".journal") || name.ends_with(".snapshot")
}

impl Content {
    fn resize(&mut self, len: usize) {
        let old = self.cache.len();
        self.cache.resize(len, 0);
        self.touch(old.min(len), old.max(len));
    }

    fn touch(&mut self, from: usize, to: usize) {
        if from < to {
            self.dirty.extend(from / SECTOR..to.div_ceil(SECTOR));
        }
    }

    fn store_sector(&mut self, sector: usize) {
        let end = ((sector + 1) * SECTOR).min(self.cache.len()).min(self.stored.len());
        let range = (sector * SECTOR).min(end)..end;
        self.stored[range.clone()].copy_from_slice(&self.cache[range]);
    }

    fn cut_power(&mut self, rng: &mut Rng, counts: &mut Counts) {
        let (old, new) = (self.stored.len(), self.cache.len());
        let len = [old, new, new, rng.usize(old.min(new)..=old.max(new))][rng.usize(..4)];
        self.stored.resize(len, 0);
        if len < new {
            counts.add(if len == old { "fault: lost write" } else { "fault: torn write" });
        }
        let (kept_percent, mut hole) = ([0, 50, 90, 100][rng.usize(..4)], false);
        for sector in std::mem::take(&mut self.dirty) {
            if rng.u8(..100) >= kept_percent {
                hole = true;
                continue;
            }
            self.store_sector(sector);
            if std::mem::take(&mut hole) {
                counts.add("fault: reordered write");
            }
        }
        self.cache.clone_from(&self.stored);
    }
}

impl Disk for FakeDisk {
    type File = FakeFile;

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.access()?.names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<FakeFile> {
        let inode = self.access_to_read()?.names.get(name).ok_or(ErrorKind::NotFound)?.clone();
        Ok(FakeFile(self.clone(), inode))
    }

    fn create(&self, name: &str) -> io::Result<FakeFile> {
        if !self.state().names.contains_key(name) {
            self.change_names(None, Some(name))?;
        }
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_names(Some(from), Some(to))?;
        if to.ends_with(".journal") {
            self.state().counts.add("storage: segment rewritten");
        }
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_names(Some(name), None)
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|state, fails| {
            if fails {
                state.counts.add("fault: failed folder sync");
            } else if state.ignored_syncs != Some(IgnoredSyncs::Folders) {
                for (from, to) in state.changes.drain(..) {
                    from.and_then(|from| state.synced_names.remove(&from));
                    state.synced_names.extend(to);
                }
            }
            Ok(())
        })
    }
}

impl File for FakeFile {
    fn size(&self) -> io::Result<u64> {
        self.0.access_to_read().map(|_| self.1.borrow().cache.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.access_to_read()?;
        let (content, at) = (self.1.borrow(), offset as usize);
        out.copy_from_slice(content.cache.get(at..at + out.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.change(|state, fails| {
            let (at, room) = (offset as usize, state.room());
            let content = &mut *self.1.borrow_mut();
            let fits = content.cache.len().saturating_add(room).saturating_sub(at).min(bytes.len());
            let len = if fails || state.crashed { state.rng.usize(..=fits) } else { fits };
            if len > 0 {
                content.resize(content.cache.len().max(at + len));
                content.cache[at..at + len].copy_from_slice(&bytes[..len]);
                content.touch(at, at + len);
            }
            if fails {
                state.counts.add("fault: failed write");
            } else if fits < bytes.len() {
                state.counts.add("fault: write to a full disk");
                return Err(ErrorKind::StorageFull.into());
            }
            Ok(())
        })
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.change(|_, fails| {
            if !fails {
                self.1.borrow_mut().resize(len as usize);
            }
            Ok(())
        })
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.0.change(|state, fails| {
            let size = self.1.borrow().cache.len();
            if (len as usize).saturating_sub(size) > state.room() {
                return Err(ErrorKind::StorageFull.into());
            }
            if !fails {
                self.1.borrow_mut().cache.resize(size.max(len as usize), 0);
            }
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.0.change(|state, fails| {
            let content = &mut *self.1.borrow_mut();
            if fails {
                state.counts.add("fault: failed sync");
                if state.rng.bool() {
                    state.counts.add("fault: dirty pages dropped");
                    content.dirty.clear();
                }
            } else if state.ignored_syncs != Some(IgnoredSyncs::Files) {
                content.stored.resize(content.cache.len(), 0);
                for sector in std::mem::take(&mut content.dirty) {
                    content.store_sector(sector);
                }
            }
            Ok(())
        })
    }
}
