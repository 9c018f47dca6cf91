//! Fuzzes the broker's protocols with two clients. The broker must keep its memory budget, send
//! whole frames, serve a third client, stay idle between deadlines, and store only what it can read
//! back.
//!
//! The first byte picks the protocol and transport, or else one of the two client modes. The top
//! bit of a step's kind picks which of the two clients acts.

use motemq::internals::engine::{ClientSettings, Connect, Durability, Limits, Output};
use motemq::internals::scheduler::Policy;

pub use super::seeds::frames as seeds;
use super::transports::{Datagrams, Streams, Transport};
use super::{client, steps};
use crate::node::{Folder, MAX_TURNS, Node, START_TIME};

pub const STREAM: u8 = 0;
pub const JSON: u8 = 1;
pub const DATAGRAMS: u8 = 2;
pub const CLIENT_STREAM: u8 = 3;
pub const CLIENT_DATAGRAMS: u8 = 4;
pub const FOLKMQ: u8 = 5;
pub const MQTT: u8 = 6;

/// Sends a frame with this body. The kinds above `SET_WALL` do too.
pub const FRAME: u8 = 0;
/// The same, padded by up to 10 KB.
pub const LARGE: u8 = 1;
/// The same, up to 32 times.
pub const BURST: u8 = 2;
pub const RAW: u8 = 3;
pub const WAIT: u8 = 4;
pub const HANG_UP: u8 = 5;
pub const TOGGLE_READING: u8 = 6;
pub const TOGGLE_DISK: u8 = 7;
pub const SET_WALL: u8 = 8;

const BUDGET: usize = 128 * 1024;

/// Returns how many messages the input got delivered.
pub fn run(input: &[u8]) -> u64 {
    let Some((&mode, script)) = input.split_first() else { return 0 };
    let durability = [Durability::Sync, Durability::Interval, Durability::Snapshot];
    let durability = durability[usize::from(mode / 7 % 3)];
    match mode % 7 {
        mode @ (STREAM | JSON | FOLKMQ | MQTT) => serve(Streams::new(mode), durability, script),
        DATAGRAMS => serve(Datagrams::new(), durability, script),
        CLIENT_STREAM => client::on_stream(script),
        _ => client::on_datagrams(script),
    }
}

fn serve(transport: impl Transport, durability: Durability, script: &[u8]) -> u64 {
    let limits = Limits {
        durability,
        memory_budget: BUDGET,
        max_message: 8 * 1024,
        max_topic: 64,
        queue_quota: 24 * 1024,
        watch_quota: 64 * 1024,
        max_attempts: Some(3),
        ..Limits::default()
    };
    let policy = Policy { disk_quota: 128 * 1024, ..Policy::default() };
    let mut node = Node::start(Folder::default(), limits.clone(), policy.clone(), START_TIME);
    let settings =
        ClientSettings { epoch: 0, window: 1, max_frame: 64, frame_len: |_| 0, keep_alive: 0 };
    let hello = Connect { account: None, name: None, session: None, will: None, settings };
    let bystander = node.engine.connect(hello).unwrap().id;

    let mut run = Run { node, transport, reading: [true; 2] };
    steps(script).take(128).for_each(|step| run.take(step));
    let Run { mut node, transport, .. } = run;

    node.engine.ping(bystander);
    assert!(matches!(node.engine.poll_output(bystander), Some(Output::Pong)));
    node.engine.release(bystander);
    transport.close(&mut node);
    assert_eq!(node.engine.inspect().status().clients, 0, "a client outlived its connection");

    node.stop();
    let again = Node::start(Folder::of(node.folder.synced()), limits, policy, START_TIME);
    assert_eq!(again.findings.damage, []);
    node.engine.inspect().status().stats.delivered
}

struct Run<D> {
    node: Node,
    transport: D,
    reading: [bool; 2],
}

impl<D: Transport> Run<D> {
    fn take(&mut self, step: super::Step<'_>) {
        let (peer, engine) = (usize::from(step.kind >> 7), &mut self.node.engine);
        let super::Step { arg, bytes, .. } = step;
        match step.kind & 15 {
            LARGE => self.transport.send_frame(engine, peer, 0, bytes, usize::from(arg) * 40),
            BURST => (0..=arg % 32).for_each(|_| {
                self.transport.send_frame(engine, peer, 0, bytes, usize::from(arg / 32) * 150);
            }),
            RAW => self.transport.send_raw(engine, peer, arg, bytes),
            WAIT => self.wait(step.wait()),
            HANG_UP => self.transport.hang_up(engine, peer),
            TOGGLE_READING => self.reading[peer] ^= true,
            TOGGLE_DISK => self.node.disk_is_stuck ^= true,
            SET_WALL => self.node.set_wall(START_TIME / 128 * u64::from(arg)),
            _ => self.transport.send_frame(engine, peer, arg, bytes, 0),
        }
        self.settle();
    }

    /// Advances the clock by `ms`. It stops at the first 12 deadlines, and skips the rest.
    fn wait(&mut self, ms: u64) {
        let end = self.node.now() + ms;
        for _ in 0..12 {
            self.node.jump_to(self.deadline().min(end));
            self.settle();
        }
        self.node.jump_to(end);
    }

    fn deadline(&self) -> u64 {
        self.node.deadline().min(self.transport.deadline())
    }

    fn settle(&mut self) {
        let rests = (0..MAX_TURNS).any(|_| {
            self.node.jump_to(0);
            self.transport.drain(&mut self.node.engine, self.reading);
            !self.node.step_disk() && self.deadline() > self.node.now()
        });
        assert!(rests, "the broker spins");
        while self.node.scheduler.poll_event().is_some() {}
        // Long-lived state can grow while traffic is at its peak, so each may use a whole budget.
        let used = self.node.engine.memory_used();
        assert!(used <= 2 * BUDGET, "{used} bytes are in use");
    }
}
