//! Runs the history: shows it the messages, writes its batches, and publishes its alerts.
//!
//! The files are read and written on a thread of the blocking pool, one job at a time. So a long
//! query or a merge delays neither messages nor the journal's syncs.

mod alerts;
mod files;
mod outbox;
mod webhook;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::spawn_local;

use crate::engine::{NEVER, Now, Observed, Observer};
use crate::history::{FOLDER, History, Settings, Store};
use crate::hub::Hub;
use crate::store::disk::Folder;

pub struct HistoryService {
    hub: Rc<Hub>,
    pub settings: Settings,
    shared: Rc<Shared>,
    files: files::Files,
    alerts: RefCell<alerts::Managed>,
}

/// What the engine holds too. It must not hold the hub, which holds the engine.
#[derive(Debug)]
struct Shared {
    history: RefCell<History>,
    /// The history is not shown its own messages.
    is_publishing: Cell<bool>,
    writer: Timer,
    publisher: Timer,
}

/// Lets a task sleep until a deadline that can become earlier.
#[derive(Debug, Default)]
struct Timer {
    until: Cell<u64>,
    changed: Notify,
}

impl HistoryService {
    /// Returns `None` if the folder cannot be used. The broker then runs without a history.
    pub fn start(hub: &Rc<Hub>, settings: &Settings, data_dir: &Path) -> Option<Rc<Self>> {
        let opened = Folder::claim(&data_dir.join(FOLDER)).and_then(|it| Store::open(it, settings));
        let (store, series) = opened
            .inspect_err(|error| {
                tracing::error!("there is no history and no alerts, because the folder {FOLDER} in the data folder cannot be used: {error}")
            })
            .ok()?;
        let mut history = hub.turn(|core| {
            let (engine, newest) = (&core.engine, store.span().map_or(0, |span| span.1));
            History::new(
                settings,
                engine.limits().memory_budget,
                engine.meters(),
                newest,
                engine.now(),
            )
        });
        history.recorder.restore(series);
        let stored_alerts = store.load(crate::history::ALERTS_FILE);
        let (is_publishing, writer, publisher) = Default::default();
        let shared = Rc::new(Shared { history: history.into(), is_publishing, writer, publisher });
        let service = Rc::new(Self {
            hub: hub.clone(),
            settings: settings.clone(),
            shared: shared.clone(),
            files: files::Files::new(Arc::new(store.into())),
            alerts: RefCell::default(),
        });
        service.restore_alerts(stored_alerts);
        hub.turn(|core| core.engine.set_observer(shared));
        spawn_local(service.clone().run_writer());
        spawn_local(service.clone().run_publisher());
        Some(service)
    }

    /// Runs `work` on the history, which must not call the hub.
    pub fn with<T>(&self, work: impl FnOnce(&mut History, Now) -> T) -> T {
        let now = self.hub.turn(|core| core.engine.now());
        let history = &mut *self.shared.history.borrow_mut();
        history.time(now);
        let result = work(history, now);
        self.shared.wake_tasks(history);
        result
    }

    /// The history's time, and the time before which readings have expired.
    pub fn times(&self) -> (u64, u64) {
        let time = self.with(History::time);
        (time, time.saturating_sub(self.settings.retention))
    }

    async fn sleep(&self, timer: &Timer, until: u64) {
        timer.until.set(until);
        match self.hub.instant(until) {
            Some(instant) => drop(tokio::time::timeout_at(instant, timer.changed.notified()).await),
            None => timer.changed.notified().await,
        }
        // A task that is awake looks at its deadline again before it sleeps.
        timer.until.set(0);
    }
}

impl Observer for Shared {
    fn handle_message(&self, message: &Observed<'_>) {
        if self.history.borrow().ignores(message) || self.is_publishing.get() {
            return;
        }
        let history = &mut *self.history.borrow_mut();
        if history.handle_message(message) {
            self.wake_tasks(history);
        }
    }
}

impl Shared {
    fn wake_tasks(&self, history: &History) {
        let unsaved = if history.alerts.has_seen() { NEVER - 1 } else { NEVER };
        self.writer.wake_by(history.batch_deadline().min(unsaved));
        self.publisher.wake_by(if !history.outbox.is_empty() { 0 } else { history.deadline() });
    }
}

impl Timer {
    fn wake_by(&self, deadline: u64) {
        if deadline < self.until.get() {
            self.until.set(0);
            self.changed.notify_one();
        }
    }
}
