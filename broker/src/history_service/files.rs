//! The jobs on the history's files: writing batches, answering queries and deleting series.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use super::HistoryService;
use crate::engine::{Charge, NEVER};
use crate::history::{Batch, Export, Store};
use crate::store::disk::Folder;

/// The wait after a write has failed.
const RETRY_DELAY: Duration = Duration::from_secs(10);

type Guard = OwnedMutexGuard<Store<Folder>>;
type Job = Box<dyn FnOnce(&mut Store<Folder>) + Send>;

pub struct Files {
    store: Arc<Mutex<Store<Folder>>>,
    /// The batch that is being written, or whose write has failed.
    unwritten: RefCell<Option<(Arc<Batch>, Charge)>>,
    /// Held by whoever writes, so that batches are stored in order.
    writing: Mutex<()>,
    /// How many of the damaged places have been logged, and the size of the files.
    damaged: Cell<usize>,
    bytes: Cell<u64>,
    error: RefCell<Option<String>>,
}

pub struct FilesStatus {
    pub bytes: u64,
    /// How many damaged places have been found since the start.
    pub damaged: usize,
    /// Why the last write failed, if it did.
    pub error: Option<String>,
}

impl Files {
    pub fn new(store: Arc<Mutex<Store<Folder>>>) -> Self {
        let (unwritten, writing, damaged, bytes, error) = Default::default();
        let files = Self { store, unwritten, writing, damaged, bytes, error };
        files.store.try_lock().iter().for_each(|store| files.review(store));
        files
    }

    fn review(&self, store: &Store<Folder>) {
        self.bytes.set(store.bytes());
        for damage in &store.damage[self.damaged.replace(store.damage.len())..] {
            tracing::error!("{damage}; the rest of the history is used");
        }
    }
}

impl HistoryService {
    pub fn files_status(&self) -> FilesStatus {
        let Files { bytes, damaged, error, .. } = &self.files;
        FilesStatus { bytes: bytes.get(), damaged: damaged.get(), error: error.borrow().clone() }
    }

    /// Writes all that is pending.
    pub async fn flush(&self) -> io::Result<()> {
        let _writing = self.files.writing.lock().await;
        // The first round is for a batch whose write had failed.
        self.write_unwritten().await?;
        self.take_batch();
        self.write_unwritten().await?;
        if self.with(|history, _| history.alerts.has_seen()) {
            self.save_alerts().await
        } else {
            Ok(())
        }
    }

    /// Returns the next part of an export.
    pub async fn export(&self, mut export: Export) -> io::Result<(Export, String)> {
        // With the lock taken first, no reading can move from memory to a file unseen.
        let guard = self.files.store.clone().lock_owned().await;
        let unwritten = self.files.unwritten.borrow().as_ref().map(|it| it.0.clone());
        let pending = self.with(|history, _| history.recorder.copy_batch(export.next_topics()));
        self.run_locked(guard, move |store| {
            let (recent, mut out) =
                (Vec::from_iter(unwritten.as_deref().into_iter().chain([&pending])), String::new());
            store.export(&mut export, &recent, &mut out).map(|()| (export, out))
        })
        .await
    }

    /// Deletes the series whose topics and fields are `doomed`, and returns how many they were.
    pub async fn delete(
        self: Rc<Self>,
        doomed: impl Fn(&str, &str) -> bool + Send + 'static,
    ) -> io::Result<usize> {
        let _writing = self.files.writing.lock().await;
        self.write_unwritten().await?;
        self.take_batch();
        let (count, left) = self
            .with(|history, _| (history.recorder.remove(&doomed), history.recorder.all_series()));
        self.write_unwritten().await?;
        self.run(move |store| store.delete(&doomed).and_then(|()| store.save_series(&left)))
            .await?;
        Ok(count)
    }

    pub(super) async fn run_writer(self: Rc<Self>) {
        let mut seen_due = NEVER;
        loop {
            let (batch_due, has_seen, now) = self.with(|history, now| {
                (history.batch_deadline(), history.alerts.has_seen(), now.steady)
            });
            seen_due = if has_seen { seen_due.min(now + self.settings.flush) } else { NEVER };
            let due = batch_due.min(seen_due);
            if due > now && self.files.unwritten.borrow().is_none() {
                self.sleep(&self.shared.writer, due).await;
                continue;
            }
            seen_due = NEVER;
            let error = self.flush().await.err().map(|error| error.to_string());
            let is_new = self.files.error.replace(error.clone()) != error;
            if let Some(error) = error {
                if is_new {
                    tracing::error!(
                        "cannot write the history: {error}; check the disk and its free space"
                    );
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store<Folder>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.run_locked(self.files.store.clone().lock_owned().await, job).await
    }

    async fn run_locked<T: Send + 'static>(
        &self,
        guard: Guard,
        job: impl FnOnce(&mut Store<Folder>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        // The result goes by a channel, so that the binary has the blocking task only once.
        let (sender, receiver) = oneshot::channel();
        self.run_boxed(guard, Box::new(move |store| drop(sender.send(job(store))))).await?;
        receiver.await.map_err(io::Error::other)?
    }

    async fn run_boxed(&self, mut guard: Guard, job: Job) -> io::Result<()> {
        let work = move || {
            let before = guard.wear();
            job(&mut guard);
            (guard.wear() - before, guard)
        };
        let (wear, guard) = tokio::task::spawn_blocking(work).await?;
        self.files.review(&guard);
        self.hub.turn(|core| core.scheduler.add_wear(wear, &core.engine));
        Ok(())
    }

    fn take_batch(&self) {
        let (batch, charge) = self.with(|history, _| history.recorder.take_batch());
        self.files.unwritten.replace((!batch.is_empty()).then(|| (Arc::new(batch), charge)));
    }

    async fn write_unwritten(&self) -> io::Result<()> {
        let Some(batch) = self.files.unwritten.borrow().as_ref().map(|it| it.0.clone()) else {
            return Ok(());
        };
        let expired = self.times().1;
        let write = move |store: &mut Store<Folder>| {
            store.write(&batch, expired).map(|()| (store.span(), store.wants_series()))
        };
        let (span, wants_series) = self.run(write).await?;
        self.files.unwritten.take();
        self.with(|history, _| {
            history.recorder.expire(span.map_or(u64::MAX, |it| it.0.max(expired)))
        });
        if wants_series {
            let series = self.with(|history, _| history.recorder.all_series());
            self.run(move |store| store.save_series(&series)).await?;
        }
        Ok(())
    }
}
