//! The real engine, scheduler and store, on an in-memory folder and a simulated clock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::rc::Rc;

use motemq::internals::engine::{Engine, Limits, Now};
use motemq::internals::scheduler::{Policy, Recovered, Scheduler, recover};
use motemq::internals::store::disk::{Disk, File};
use motemq::internals::store::replay::Findings;
use motemq::internals::store::wear::{Wear, WearCounter};
use motemq::internals::store::{Job, Store};

/// What the wall clock reads at first: 2030-01-01.
pub const START_TIME: u64 = 1_893_456_000_000;
/// More jobs or turns than this in one instant mean that the broker would spin.
pub const MAX_TURNS: usize = 20_000;

pub struct Node {
    pub engine: Engine,
    pub scheduler: Scheduler,
    pub folder: Folder,
    pub findings: Findings,
    /// While this is set, the disk's current job does not finish.
    pub disk_is_stuck: bool,
    store: Store<Folder>,
    running: Option<Job>,
}

impl Node {
    pub fn start(folder: Folder, limits: Limits, policy: Policy, wall: u64) -> Self {
        let Recovered { engine, scheduler, store, findings } =
            recover(folder.clone(), limits, policy, wall, 1).expect("it always starts");
        Self { engine, scheduler, folder, findings, disk_is_stuck: false, store, running: None }
    }

    pub fn now(&self) -> u64 {
        self.engine.now().steady
    }

    pub fn deadline(&self) -> u64 {
        self.engine.deadline().min(self.scheduler.deadline(&self.engine))
    }

    /// Moves both clocks on, until the steady one reads at least `steady`.
    pub fn jump_to(&mut self, steady: u64) {
        let now = self.engine.now();
        let by = steady.saturating_sub(now.steady);
        self.engine.handle_time(Now { steady: now.steady + by, wall: now.wall + by });
    }

    pub fn set_wall(&mut self, wall: u64) {
        self.engine.handle_time(Now { steady: self.now(), wall });
    }

    /// Lets the disk do one job, and returns whether it did.
    pub fn step_disk(&mut self) -> bool {
        self.running = self.running.take().or_else(|| self.scheduler.poll_job(&mut self.engine));
        let Some(job) = self.running.take_if(|_| !self.disk_is_stuck) else { return false };
        self.scheduler.handle_done(&mut self.engine, self.store.run(job));
        true
    }

    pub fn run_disk(&mut self) {
        assert!((0..MAX_TURNS).any(|_| !self.step_disk()), "the disk never rests");
    }

    /// Stops cleanly, as on SIGTERM.
    pub fn stop(&mut self) {
        self.disk_is_stuck = false;
        self.engine.close_all();
        self.scheduler.stop();
        let stopped = (0..MAX_TURNS).any(|_| {
            self.jump_to(0);
            !self.step_disk() && self.scheduler.is_idle()
        });
        assert!(stopped, "the last snapshot never ends");
    }
}

/// A handle to a folder in memory.
#[derive(Clone, Default)]
pub struct Folder {
    files: Rc<RefCell<BTreeMap<String, Handle>>>,
    wear: Rc<RefCell<WearCounter>>,
    pub bytes_read: Rc<Cell<usize>>,
}

#[derive(Clone)]
pub struct Handle {
    bytes: Rc<RefCell<Vec<u8>>>,
    synced_len: Rc<Cell<usize>>,
    /// A read that touches these bytes fails.
    pub unreadable: Rc<RefCell<Range<usize>>>,
    wear: Rc<RefCell<WearCounter>>,
    bytes_read: Rc<Cell<usize>>,
}

impl Folder {
    pub fn of(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let folder = Self::default();
        for (name, bytes) in files {
            let file = folder.create(&name).unwrap();
            file.synced_len.set(bytes.len());
            file.bytes.replace(bytes);
        }
        folder
    }

    /// The files as a power cut would leave them.
    pub fn synced(&self) -> Vec<(String, Vec<u8>)> {
        let kept = |file: &Handle| file.bytes.borrow()[..file.synced_len.get()].to_vec();
        self.files.borrow().iter().map(|(name, file)| (name.clone(), kept(file))).collect()
    }

    fn take(&self, name: &str) -> io::Result<Handle> {
        self.files.borrow_mut().remove(name).ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for Folder {
    type File = Handle;

    fn wear(&self) -> Wear {
        self.wear.borrow().wear()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files.borrow().keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Handle> {
        self.files.borrow().get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn create(&self, name: &str) -> io::Result<Handle> {
        let (bytes, synced_len, unreadable) = Default::default();
        let empty = Handle {
            bytes,
            synced_len,
            unreadable,
            wear: self.wear.clone(),
            bytes_read: self.bytes_read.clone(),
        };
        Ok(self.files.borrow_mut().entry(name.into()).or_insert(empty).clone())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.take(from).map(|file| drop(self.files.borrow_mut().insert(to.into(), file)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.take(name).map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        self.wear.borrow_mut().note_sync(0);
        Ok(())
    }
}

impl Handle {
    fn id(&self) -> u64 {
        Rc::as_ptr(&self.bytes).addr() as u64
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes.borrow().len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (bytes, start) = (self.bytes.borrow(), offset as usize);
        let unreadable = self.unreadable.borrow();
        if start < unreadable.end && unreadable.start < start + out.len() {
            return Err(io::Error::other("input/output error"));
        }
        self.bytes_read.update(|read| read + out.len());
        out.copy_from_slice(bytes.get(start..start + out.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        let (mut bytes, start) = (self.bytes.borrow_mut(), offset as usize);
        let len = bytes.len().max(start);
        bytes.resize(len, 0);
        let (over, beyond) = new.split_at(new.len().min(len - start));
        bytes[start..start + over.len()].copy_from_slice(over);
        bytes.extend_from_slice(beyond);
        self.wear.borrow_mut().note_write(self.id(), offset, new.len());
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.bytes.borrow_mut().resize(len as usize, 0);
        self.synced_len.update(|synced| synced.min(len as usize));
        Ok(())
    }

    /// Unsupported, so that the store keeps no reserve file, which would only waste memory here.
    fn allocate(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        self.synced_len.set(self.bytes.borrow().len());
        self.wear.borrow_mut().note_sync(self.id());
        Ok(())
    }
}
