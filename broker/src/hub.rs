//! What all tasks share: the engine, its scheduler and its clock.
//!
//! Every task runs on one thread. It borrows the hub for one batch of work, called a turn, so a
//! message crosses no lock and no channel. Only the disk and the work with private keys have threads
//! of their own.

use std::cell::{Cell, RefCell};
#[cfg(feature = "cluster")]
use std::collections::BTreeMap;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::task::Waker;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use motemq_wire::Code;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::access::Access;
use crate::engine::{
    Browse, Claim, ClientId, ConnectionInfo, Engine, MessagePage, NEVER, Now, Refusal, Throttle,
};
#[cfg(feature = "cluster")]
use crate::engine::{ClusterView, RetryAction, Wakeup, record::QueueId};
use crate::heap::Heap;
use crate::moderation::Moderator;
#[cfg(feature = "api")]
use crate::samples::{Sample, Samples};
use crate::scheduler::{Event, Scheduler};
use crate::store::{Damage, Job};

/// How much one read takes, which bounds a connection's turn.
pub const READ_BYTES: usize = 64 * 1024;
/// How much one read takes while a connection sends large frames, which cost less for each byte.
const LARGE_READ_BYTES: usize = 256 * 1024;
/// How long a turn of the engine's due work lasts. It gets a quarter of the time that it waited for
/// the other tasks, within these bounds, so that a flood cannot starve it.
const MIN_DUE_TURN: Duration = Duration::from_millis(1);
const MAX_DUE_TURN: Duration = Duration::from_millis(10);

pub struct Hub {
    core: RefCell<Core>,
    pub access: Rc<Access>,
    /// An instant, and what the engine's steady clock read at that instant.
    origin: (Instant, u64),
    /// The deadline that the main loop sleeps until.
    sleeping_until: Cell<u64>,
    /// Wakes the main loop when the next deadline becomes earlier than that.
    pub deadline_changed: Notify,
    /// Wakes [`run_due_work`](Self::run_due_work).
    work_is_due: Notify,
    moderator: Arc<Moderator>,
    /// Open TCP connections.
    pub connections: Cell<usize>,
}

/// The state that a task has exclusive use of during its turn.
pub struct Core {
    pub engine: Engine,
    pub scheduler: Scheduler,
    #[cfg(feature = "api")]
    pub samples: Samples,
    /// All connections share these two buffers, so that an idle connection needs none.
    pub read_buffer: Vec<u8>,
    pub write_buffer: Vec<u8>,
    jobs: Sender<Job>,
    heap: Heap,
    /// Since when the engine's due work has waited for its turn.
    due_since: Option<Instant>,
    /// How to wake each client's task, indexed by client slot.
    wakers: Vec<Option<Wake>>,
    peer_log: Throttle,
    /// The callbacks that wait for the scheduler, in the order of their requests.
    saves: VecDeque<Callback<()>>,
    browses: VecDeque<Callback<MessagePage>>,
    /// Present on a node of a cluster.
    #[cfg(feature = "cluster")]
    pub cluster: Option<Box<ClusterState>>,
}

/// The state that the cluster's tasks share with the rest of the broker.
#[cfg(feature = "cluster")]
#[derive(Default)]
pub struct ClusterState {
    pub view: ClusterView,
    /// Jobs for the cluster's tasks. An operator waits for each one, which bounds their number.
    pub jobs: Vec<ClusterJob>,
    pub notifiers: BTreeMap<Wakeup, Rc<Notify>>,
}

/// An operator's request about messages that the cluster stores. A change returns how many messages
/// it affected.
#[cfg(feature = "cluster")]
pub enum ClusterJob {
    Browse(Browse, Callback<MessagePage>),
    Change(Change, Callback<u64>),
}

#[derive(Clone, Copy)]
#[cfg(feature = "cluster")]
pub enum Change {
    Apply {
        queue: QueueId,
        action: RetryAction,
        position: Option<u64>,
    },
    #[cfg(feature = "api")]
    Purge(QueueId),
    #[cfg(feature = "api")]
    Delete(QueueId),
    #[cfg(feature = "api")]
    Cancel(u64),
}

pub type Callback<T> = Box<dyn FnOnce(Result<T, Refusal>)>;

/// How to tell a client's transport that it has output.
pub enum Wake {
    Task(Waker),
    Shared(Rc<WakeQueue>),
}

/// The wake-ups for a task that serves many clients.
#[derive(Default)]
pub struct WakeQueue {
    pub woken: RefCell<Vec<ClientId>>,
    pub waker: RefCell<Option<Waker>>,
}

impl Hub {
    pub fn new(
        engine: Engine,
        scheduler: Scheduler,
        jobs: Sender<Job>,
        access: Rc<Access>,
        moderator: Arc<Moderator>,
    ) -> Rc<Self> {
        let origin = (Instant::now(), engine.now().steady);
        let (read_buffer, write_buffer) = (vec![0; LARGE_READ_BYTES], Vec::new());
        let heap = Heap::new(&engine);
        let (wakers, peer_log, saves, browses) = Default::default();
        Rc::new(Self {
            core: RefCell::new(Core {
                engine,
                scheduler,
                read_buffer,
                write_buffer,
                jobs,
                heap,
                due_since: None,
                wakers,
                peer_log,
                saves,
                browses,
                #[cfg(feature = "api")]
                samples: Samples::off(),
                #[cfg(feature = "cluster")]
                cluster: None,
            }),
            access,
            origin,
            sleeping_until: Cell::new(0),
            deadline_changed: Notify::new(),
            work_is_due: Notify::new(),
            moderator,
            connections: Cell::new(0),
        })
    }

    /// Updates the engine's clock and runs `work`. Then it starts the next disk job, and wakes the
    /// tasks that have output.
    pub fn turn<T>(&self, work: impl FnOnce(&mut Core) -> T) -> T {
        let core = &mut *self.core.borrow_mut();
        let steady = self.origin.1 + self.origin.0.elapsed().as_millis() as u64;
        #[cfg(feature = "api")]
        if steady >= core.samples.due {
            core.samples.record(steady, Sample::of(&core.engine, &core.scheduler));
        }
        if steady != core.engine.now().steady {
            core.engine.set_time(Now { steady, wall: wall_clock() });
        }
        let result = work(core);
        if let Some(job) = core.scheduler.poll_job(&mut core.engine) {
            // The disk thread outlives the hub, unless it panicked, which the server notices.
            let _ = core.jobs.send(job);
        }
        core.dispatch_events();
        core.wake_clients();
        core.heap.check(&core.engine);
        self.moderator.set_inputs(core.engine.inputs_after_quiet());
        let mut deadline = core.engine_deadline();
        if deadline <= steady {
            (core.due_since, deadline) = (Some(Instant::now()), NEVER);
            self.work_is_due.notify_one();
        }
        if deadline.min(core.scheduler.deadline(&core.engine)) < self.sleeping_until.get() {
            self.sleeping_until.set(0);
            self.deadline_changed.notify_one();
        }
        result
    }

    /// Does the work that no connection's turn covers, such as timers, wills and long retained
    /// replays. However much is due, it takes one short turn in each round of the tasks.
    pub async fn run_due_work(self: Rc<Self>) {
        loop {
            self.work_is_due.notified().await;
            // Poll the sockets first, and let the tasks that have input go ahead.
            tokio::task::yield_now().await;
            self.turn(|core| {
                let waited = core.due_since.take().map_or(Duration::ZERO, |since| since.elapsed());
                let end = Instant::now() + (waited / 4).clamp(MIN_DUE_TURN, MAX_DUE_TURN);
                core.engine.handle_due(&mut || Instant::now() < end);
            });
        }
    }

    /// When the next turn is due, if ever. [`deadline_changed`](Self::deadline_changed) is notified
    /// if that becomes earlier.
    pub fn plan_sleep(&self) -> Option<Instant> {
        let core = self.core.borrow();
        self.sleeping_until.set(core.engine_deadline().min(core.scheduler.deadline(&core.engine)));
        self.instant(self.sleeping_until.get())
    }

    /// The moment at which the steady clock reads `steady`.
    pub fn instant(&self, steady: u64) -> Option<Instant> {
        let after = Duration::from_millis(steady.saturating_sub(self.origin.1));
        self.origin.0.checked_add(after).filter(|_| steady != NEVER)
    }
}

impl Core {
    pub fn set_waker(&mut self, client: ClientId, wake: Option<Wake>) {
        if self.wakers.len() <= client.slot() {
            self.wakers.resize_with(client.slot() + 1, || None);
        }
        self.wakers[client.slot()] = wake;
    }

    pub fn save(&mut self, then: Callback<()>) {
        self.saves.push_back(then);
        self.scheduler.save();
    }

    /// Takes the last snapshot.
    pub fn stop(&mut self, then: Callback<()>) {
        self.saves.push_back(then);
        self.engine.close_all();
        self.scheduler.stop();
    }

    /// Whether the broker is a node of a cluster.
    #[cfg(feature = "api")]
    pub fn is_node(&self) -> bool {
        #[cfg(feature = "cluster")]
        if self.cluster.is_some() {
            return true;
        }
        false
    }

    pub fn is_idle(&self) -> bool {
        self.saves.is_empty() && self.scheduler.is_idle()
    }

    pub fn browse(&mut self, request: Browse, then: Callback<MessagePage>) {
        #[cfg(feature = "cluster")]
        if self.engine.inspect().is_in_cluster(request.source) {
            return self.submit_cluster_job(ClusterJob::Browse(request, then));
        }
        self.browses.push_back(then);
        self.scheduler.browse(request);
    }

    #[cfg(feature = "cluster")]
    pub fn submit_cluster_job(&mut self, job: ClusterJob) {
        self.cluster.as_mut().expect("only a node has cluster jobs").jobs.push(job);
        self.notify(Wakeup::Requests);
    }

    #[cfg(feature = "cluster")]
    fn notify(&self, wake_up: Wakeup) {
        self.cluster
            .iter()
            .filter_map(|cluster| cluster.notifiers.get(&wake_up))
            .for_each(|it| it.notify_one());
    }

    /// Counts and logs a connection that was rejected before it became a client.
    pub fn reject(&mut self, peer: ConnectionInfo, refusal: &Refusal) {
        self.reject_claim(peer, Claim::default(), refusal);
    }

    /// The same, for a connection that has said who it is.
    pub fn reject_claim(&mut self, peer: ConnectionInfo, claim: Claim, refusal: &Refusal) {
        self.engine.note_rejected(peer, claim, refusal);
        self.log_refusal(peer.address, refusal);
    }

    /// Logs why a connection was closed. The log is rate-limited.
    pub fn log_refusal(&mut self, peer: SocketAddr, refusal: &Refusal) {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        if refusal.code != Code::SHUTTING_DOWN {
            self.log_warning(format_args!("closed {peer}: {refusal}"));
        }
    }

    pub fn log_warning(&mut self, line: std::fmt::Arguments<'_>) {
        match self.peer_log.pass(self.engine.now().steady) {
            Some(0) => tracing::warn!("{line}"),
            Some(skipped) => tracing::warn!("{line} ({skipped} such lines were left out)"),
            None => {}
        }
    }

    /// When the engine has due work, unless that waits for its turn already.
    fn engine_deadline(&self) -> u64 {
        if self.due_since.is_some() { NEVER } else { self.engine.deadline() }
    }

    fn dispatch_events(&mut self) {
        while let Some(event) = self.scheduler.poll_event() {
            match event {
                Event::Saved(result) => drop(self.saves.pop_front().map(|then| then(result))),
                Event::Browsed(page) => drop(self.browses.pop_front().map(|then| then(page))),
                Event::Wear(line) => tracing::warn!("{line}"),
                Event::Damage(damage) => log_damage(&damage),
            }
        }
    }

    fn wake_clients(&mut self) {
        #[cfg(feature = "cluster")]
        while let Some(wake_up) = self.engine.poll_wakeup() {
            self.notify(wake_up);
        }
        while let Some(client) = self.engine.poll_woken() {
            match self.wakers.get(client.slot()) {
                Some(Some(Wake::Task(waker))) => waker.wake_by_ref(),
                Some(Some(Wake::Shared(wake_queue))) => {
                    wake_queue.woken.borrow_mut().push(client);
                    wake_queue.waker.borrow().iter().for_each(Waker::wake_by_ref);
                }
                _ => {}
            }
        }
    }
}

pub fn log_damage(damage: &Damage) {
    tracing::error!("{damage}; {}", damage.outcome());
}

/// Milliseconds since 1970.
pub fn wall_clock() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
