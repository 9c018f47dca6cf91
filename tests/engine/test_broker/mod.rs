//! A [`Node`] with test clients. Each call runs the broker until it has to wait for the clock.

mod clients;
mod values;

use std::collections::BTreeMap;

use motemq::internals::engine::{ClientId, ClientSettings, Connect, Limits, NEVER, Output};
use motemq::internals::scheduler::Policy;
use motemq::internals::store::disk::Disk;
use motemq::internals::store::wear::Wear;
use motemq::{DropCause, QueueStatus, Status};
use motemq_test_support::node::{Folder, MAX_TURNS, Node, START_TIME};

pub use values::*;

pub const SECOND: u64 = 1_000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
pub const NOTHING: [&str; 0] = [];

pub struct TestBroker {
    pub node: Node,
    /// The client that sends every publish.
    pub publisher: ClientId,
    inboxes: BTreeMap<ClientId, Inbox>,
    last_number: u64,
    wear_before: Wear,
}

#[derive(Default)]
pub struct Inbox {
    pub got: Vec<Received>,
    pub answers: Vec<Answer>,
    /// Whether the client has stopped reading, which leaves its output in the engine.
    not_reading: bool,
}

/// Setting up, and the clock.
impl TestBroker {
    pub fn new() -> Self {
        Self::with(Limits::default())
    }

    pub fn with(limits: Limits) -> Self {
        Self::on(Node::start(Folder::default(), limits, Policy::default(), START_TIME))
    }

    pub fn on(mut node: Node) -> Self {
        let hello =
            Connect { settings: ClientSettings { epoch: 1, ..hello().settings }, ..hello() };
        let publisher = node.engine.connect(hello).unwrap().id;
        Self {
            node,
            publisher,
            inboxes: BTreeMap::new(),
            last_number: 0,
            wear_before: Wear::default(),
        }
    }

    /// Loses all that is not synced, and starts again with the wall clock at `wall`.
    pub fn cut_power_until(&mut self, wall: u64) {
        let (folder, limits) = (Folder::of(self.node.folder.synced()), self.node.engine.limits());
        let node = Node::start(folder, limits.clone(), Policy::default(), wall);
        *self = Self { last_number: self.last_number, ..Self::on(node) };
        self.settle();
    }

    pub fn cut_power(&mut self) {
        self.cut_power_until(self.wall());
    }

    /// Stops cleanly, and starts again with the wall clock at `wall`.
    pub fn restart_at(&mut self, wall: u64) {
        self.node.stop();
        self.cut_power_until(wall);
    }

    pub fn now(&self) -> u64 {
        self.node.now()
    }

    pub fn wall(&self) -> u64 {
        self.node.engine.now().wall
    }

    pub fn set_wall(&mut self, wall: u64) {
        self.node.set_wall(wall);
        self.settle();
    }

    pub fn wait(&mut self, ms: u64) {
        let end = self.now() + ms;
        while self.now() < end {
            self.node.jump_to(self.node.deadline().min(end));
            self.settle();
        }
    }

    /// Jumps from deadline to deadline until `done`, and returns how long that took.
    #[track_caller]
    pub fn wait_until(&mut self, done: impl Fn(&mut Self) -> bool) -> u64 {
        let start = self.now();
        while !done(self) {
            assert_ne!(self.node.deadline(), NEVER, "the broker sleeps for ever");
            self.node.jump_to(self.node.deadline());
            self.settle();
        }
        self.now() - start
    }

    /// How long the client's next delivery takes, and what it is.
    #[track_caller]
    pub fn wait_for(&mut self, client: ClientId) -> (u64, Received) {
        (self.wait_until(|broker| !broker.inbox(client).got.is_empty()), self.one(client))
    }

    /// Runs the broker until it is idle. Like the server, it reads only from woken clients, so a
    /// missing wake-up shows as missing output.
    pub fn settle(&mut self) {
        let rests = (0..MAX_TURNS).any(|_| {
            self.node.jump_to(0);
            let mut busy = false;
            while let Some(client) = self.node.engine.poll_woken() {
                busy = true;
                self.read(client);
            }
            !(self.node.step_disk() || busy || self.node.deadline() <= self.now())
        });
        assert!(rests, "the broker spins");
    }

    pub fn set_disk_stuck(&mut self, stuck: bool) {
        self.node.disk_is_stuck = stuck;
        self.settle();
    }
}

/// Inspecting the results.
impl TestBroker {
    pub fn inbox(&mut self, client: ClientId) -> &mut Inbox {
        self.inboxes.entry(client).or_default()
    }

    /// Takes the client's latest answer.
    pub fn answer(&mut self, client: ClientId) -> Option<Answer> {
        self.answers(client).pop()
    }

    pub fn answers(&mut self, client: ClientId) -> Vec<Answer> {
        self.settle();
        std::mem::take(&mut self.inbox(client).answers)
    }

    /// Takes what was delivered, and acks none of it.
    pub fn take(&mut self, client: ClientId) -> Vec<Received> {
        std::mem::take(&mut self.inbox(client).got)
    }

    pub fn texts(&mut self, client: ClientId) -> Vec<String> {
        self.take(client).into_iter().map(|got| got.text).collect()
    }

    #[track_caller]
    pub fn one(&mut self, client: ClientId) -> Received {
        let [got] = self.take(client).try_into().expect("exactly one delivery");
        got
    }

    /// Takes and acks until nothing more comes.
    pub fn drain(&mut self, client: ClientId) -> Vec<String> {
        let mut texts = Vec::new();
        while !self.inbox(client).got.is_empty() {
            for got in self.take(client) {
                self.node.engine.ack(client, got.tag);
                texts.push(got.text);
            }
            self.settle();
        }
        texts
    }

    pub fn status(&self) -> Status {
        self.node.engine.inspect().status()
    }

    #[track_caller]
    pub fn queue(&self, name: &str) -> QueueStatus {
        self.status().queues.into_iter().find(|queue| queue.name == name).expect("no such queue")
    }

    pub fn dropped(&self) -> Vec<(DropCause, u64)> {
        self.status().stats.dropped().collect()
    }

    /// The bytes that the card would see written, and the syncs, since this was last called.
    pub fn wear(&mut self) -> (u64, u64) {
        let total = self.node.folder.wear();
        let wear = total - std::mem::replace(&mut self.wear_before, total);
        (wear.page_bytes, wear.syncs)
    }

    /// How many times `text` occurs in the synced files.
    pub fn copies_on_disk(&self, text: &str) -> usize {
        let copies = |bytes: &[u8]| String::from_utf8_lossy(bytes).matches(text).count();
        self.node.folder.synced().iter().map(|(_, bytes)| copies(bytes)).sum()
    }

    fn read(&mut self, client: ClientId) {
        let inbox = self.inboxes.entry(client).or_default();
        while !inbox.not_reading
            && let Some(output) = self.node.engine.poll_output(client)
        {
            let answer = match output {
                Output::Deliver(delivery) => {
                    let message = delivery.message;
                    inbox.got.push(Received {
                        at: self.node.now(),
                        id: message.id,
                        tag: delivery.tag,
                        attempt: delivery.attempt,
                        from_retained: message.from_retained,
                        topic: (*message.topic).into(),
                        text: String::from_utf8(message.payload().into()).unwrap(),
                    });
                    continue;
                }
                Output::Confirm { id, matched, .. } => Answer::Confirm { id, matched },
                Output::Done { .. } => Answer::Done,
                Output::Refuse { refusal, .. } => {
                    Answer::Refuse(refusal.code, refusal.into_reason())
                }
                Output::Pong => Answer::Pong,
                Output::Probe => Answer::Probe,
                Output::Asleep { .. } => unreachable!("only a UDP client sleeps"),
                Output::Piece(_) => unreachable!("this client reads no pieces"),
                Output::Close(refusal) => Answer::Close(refusal.code),
            };
            inbox.answers.push(answer);
        }
    }
}
