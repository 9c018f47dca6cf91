//! A cluster on NATS JetStream. `docs/cluster.md` says what is promised, and what is kept where.
//!
//! Each task moves messages one way: `outbox` to JetStream, `feed` and `retained` from it, `group`
//! for one group's members, and `schedules` from one stream to another. `control` creates and
//! deletes the consumers that they read, when clients ask and when `reconciler` finds a difference.
//! `jobs` serves operators' requests. `heartbeats` and `schedule_bills` learn what other nodes do.

mod control;
mod envelope;
mod feed;
mod group;
mod heartbeats;
mod jetstream;
mod jobs;
mod join;
mod outbox;
mod puller;
mod reconciler;
mod retained;
mod schedule_bills;
mod schedules;
mod streams;
mod subjects;

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

pub use join::connect;

use crate::config::ClusterSettings;
use crate::engine::{ClusterView, Engine, Wakeup};
use crate::error::{Error, ErrorKind};
use crate::hub::{ClusterState, Hub};
use envelope::Unreadable;
use feed::Feed;
use jetstream::{Ack, JetStream};
use subjects::Subjects;

/// How long JetStream waits for an ack before it delivers a message to another node.
const ACK_WAIT: Duration = Duration::from_secs(15);
/// The pause before something that failed is tried again.
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long a message in a newer format waits before it is offered again, in milliseconds.
const NEWER_DELAY: u64 = 1_000;
/// How long a stop waits to return the messages that this node has fetched.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection to NATS, before the engine is there.
pub struct NatsConnection {
    settings: ClusterSettings,
    jetstream: JetStream,
    /// Where this node's ids begin, if it has just joined.
    pub first_seq: u64,
}

/// What the tasks share.
pub struct Node {
    hub: Rc<Hub>,
    settings: ClusterSettings,
    js: JetStream,
    subjects: Subjects,
    id: u64,
    feeds: Mutex<VecDeque<Feed>>,
    feeds_made: Cell<u16>,
    /// How far the retained values have been read.
    mirrored: watch::Sender<u64>,
    /// How many tasks may hold, or have pulled, messages that a stop should return.
    fetchers: Cell<usize>,
}

impl NatsConnection {
    /// Makes the engine a node, and starts the tasks.
    pub fn start(self, hub: &Rc<Hub>) -> Result<Rc<Node>, Error> {
        let Self { settings, jetstream: js, .. } = self;
        let joined = hub.turn(|core| {
            let view = ClusterView {
                #[cfg(feature = "api")]
                name: settings.name.clone(),
                #[cfg(feature = "api")]
                quota_bytes: settings.quota,
                ..Default::default()
            };
            core.cluster = Some(Box::new(ClusterState { view, ..Default::default() }));
            let is_new = core.engine.become_node(settings.replicates, js.max_size());
            is_new.map(|is_new| (is_new, core.engine.node_id()))
        });
        let (is_new, id) =
            joined.map_err(|refusal| Error::new(ErrorKind::Data, refusal.into_reason()))?;
        let (hub, subjects) = (hub.clone(), Subjects::new(&settings.name));
        let (feeds, feeds_made, mirrored, fetchers) = Default::default();
        let node = Rc::new(Node {
            hub,
            settings,
            js,
            subjects,
            id,
            feeds,
            feeds_made,
            mirrored,
            fetchers,
        });
        spawn_local(control::run(node.clone(), is_new));
        spawn_local(heartbeats::run(node.clone()));
        spawn_local(schedule_bills::run(node.clone()));
        spawn_local(outbox::run(node.clone()));
        spawn_local(retained::run(node.clone()));
        node.spawn_fetcher(feed::run(node.clone()));
        node.spawn_fetcher(schedules::run(node.clone()));
        Ok(node)
    }
}

impl Node {
    /// Call it once every client is closed.
    pub async fn stop(&self) {
        self.state(|state| state.notifiers.values().for_each(|notifier| notifier.notify_one()));
        let give_back = async {
            while self.fetchers.get() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
            self.js.flush().await;
        };
        // What is left goes to other nodes after `ACK_WAIT`.
        let _ = timeout(STOP_TIMEOUT, give_back).await;
    }

    fn engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.hub.turn(|core| work(&mut core.engine))
    }

    fn state<T>(&self, work: impl FnOnce(&mut ClusterState) -> T) -> T {
        self.hub.turn(|core| work(core.cluster.get_or_insert_default()))
    }

    fn notifier(&self, wake_up: Wakeup) -> Rc<Notify> {
        self.state(|state| state.notifiers.entry(wake_up).or_default().clone())
    }

    /// Runs a task that a stop waits for.
    fn spawn_fetcher(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        let node = self.clone();
        node.fetchers.update(|count| count + 1);
        spawn_local(async move {
            task.await;
            node.fetchers.update(|count| count - 1);
        });
    }

    /// Counts and logs a message that this node cannot decode, and returns the ack for it.
    fn handle_unreadable(&self, unreadable: Unreadable, what: &str) -> Ack {
        self.state(|state| state.view.unreadable += 1);
        let Unreadable::Newer(format) = unreadable else {
            self.warn(format_args!("{what} is skipped, since no MoteMQ wrote it"));
            return Ack::Done;
        };
        self.warn(format_args!(
            "{what} is in the newer format {format}, and is left for a node that can read it; \
             upgrade this node"
        ));
        Ack::Again(NEWER_DELAY)
    }

    fn warn(&self, line: std::fmt::Arguments<'_>) {
        self.hub.turn(|core| core.log_warning(format_args!("cluster: {line}")));
    }
}
