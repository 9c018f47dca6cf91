//! Everything in one run, and the clock that jumps from each deadline to the next.

use fastrand::Rng;
use motemq::internals::engine::NEVER;
use motemq::internals::scheduler::recover;

use crate::broker::Broker;
use crate::checker::{Checker, Ending};
use crate::counts::Counts;
use crate::device::{Device, Scene};
use crate::disk::{FakeDisk, Lie};
use crate::net::{Body, Net, Packet};
use crate::plan::{self, DAY, DOOMED, PAIR, Plan, Queue, SESSION, SOLO, STUCK, WATCH};

/// The first two publish.
pub const CONSUMERS: [Queue; 7] = [SOLO, PAIR, PAIR, DOOMED, SESSION, WATCH, STUCK];
pub const PUBLISHERS: usize = 2;
/// The start of 2027.
const EPOCH: u64 = 1_798_761_600_000;

pub struct World {
    pub plan: Plan,
    pub scene: Scene,
    pub disk: FakeDisk,
    pub devices: Vec<Device>,
    pub broker: Option<Broker>,
    /// When a broker that is down is started.
    start_at: u64,
    /// How the last life ended, until a start has succeeded: the power may yet be cut.
    ending: Option<Ending>,
    /// Whether the next death of the process is a power cut.
    pub loses_power: bool,
    /// Whether a start may be struck by a new fault.
    pub stormy: bool,
    pub flipped: bool,
    /// How far the wall clock is ahead, unless it reads the time since `unset_at`.
    skew: u64,
    unset_at: Option<u64>,
    /// Steps forward that a crash could make the broker take for downtime.
    unsaved_steps: u64,
}

impl World {
    pub fn new(seed: u64, lie: Option<Lie>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan::new(&mut rng);
        trace!(0, "{plan:?}");
        let queues = [None; PUBLISHERS].into_iter().chain(CONSUMERS.map(Some));
        let devices = (queues.enumerate())
            .map(|(index, queue)| Device::new(index, queue, rng.u8(..100) < plan.datagram_percent))
            .collect();
        let (disk, net) = (FakeDisk::new(rng.fork(), lie), Net::new(rng.fork()));
        Self {
            unset_at: (plan.jumps && rng.bool()).then_some(0),
            plan,
            scene: Scene {
                now: 0,
                rng,
                net,
                checker: Checker::default(),
                counts: Counts::default(),
            },
            disk,
            devices,
            broker: None,
            start_at: 0,
            ending: None,
            loses_power: false,
            stormy: true,
            flipped: false,
            skew: DAY,
            unsaved_steps: 0,
        }
    }

    pub fn wall(&self) -> u64 {
        self.unset_at.map_or(EPOCH + self.skew + self.scene.now, |at| self.scene.now - at)
    }

    pub fn set_wall(&mut self, skew: u64) {
        let step = skew.saturating_sub(self.skew);
        let what = if step > 0 { "fault: clock set forward" } else { "fault: clock set back" };
        self.scene.counts.add(what);
        trace!(self.scene.now, "{what}");
        (self.skew, self.unset_at) = (skew, None);
        // A step after the last write of a stop is as good as one in the downtime.
        match &self.broker {
            Some(broker) if !broker.stopping => self.unsaved_steps += step,
            _ => self.scene.checker.clock_gain += step,
        }
    }

    pub fn run_for(&mut self, duration: u64) {
        self.run_until(duration, |_| false);
    }

    /// Returns whether `done` came true within `limit`.
    pub fn run_until(&mut self, limit: u64, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.scene.now + limit;
        while !done(self) {
            let broker = self.broker.as_ref().map_or(self.start_at, Broker::deadline);
            let devices = self.devices.iter().map(Device::deadline).zip(0..);
            let (device, index) = devices.min().unwrap();
            let next = broker.min(device).min(self.scene.net.deadline());
            self.scene.now = next.clamp(self.scene.now, end);
            if next > end {
                return false;
            }
            match self.scene.net.poll(self.scene.now) {
                Some(packet) if packet.up => self.turn(Some(packet)),
                Some(Packet { device, body, .. }) => {
                    self.devices[device].handle_packet(&mut self.scene, body);
                }
                None if device < broker => self.devices[index].handle_deadline(&mut self.scene),
                None if self.broker.is_some() => self.turn(None),
                None => self.start(),
            }
        }
        true
    }

    /// Does something to a running broker, as its operator would.
    pub fn operate(&mut self, operation: impl FnOnce(&mut Broker, &mut Checker)) {
        let wall = self.wall();
        let Some(broker) = self.broker.as_mut().filter(|broker| !broker.stopping) else { return };
        broker.handle_time(self.scene.now, wall);
        broker.confess(&self.plan, &mut self.scene.checker);
        operation(broker, &mut self.scene.checker);
        self.turn(None);
    }

    /// Ends the process, and cuts the power if that was planned.
    pub fn kill(&mut self) {
        let Scene { now, rng, .. } = &mut self.scene;
        self.start_at = *now + rng.u64(..500);
        if let Some(broker) = self.broker.take() {
            broker.confess(&self.plan, &mut self.scene.checker);
            broker.account(&mut self.scene);
            let clean = broker.saved == Some(true);
            let steps = std::mem::take(&mut self.unsaved_steps);
            self.scene.checker.clock_gain += if clean { 0 } else { steps };
            self.scene.counts.add(if clean { "stop: clean" } else { "stop: crash" });
            self.ending = Some(Ending {
                at: self.scene.now,
                mode: self.plan.limits.durability,
                clean,
                cache_lost: broker.failing.is_some_and(|(_, errors)| errors),
                failing_since: broker.failing.map(|(since, _)| since),
            });
            self.scene.net.lose(None);
            self.devices.iter_mut().for_each(|device| device.handle_outage(&mut self.scene));
        }
        trace!(self.scene.now, "the process ends; power cut: {}", self.loses_power);
        let mut disk = self.disk.state();
        (disk.dead, disk.fuse) = (false, None);
        if std::mem::take(&mut self.loses_power) {
            self.scene.counts.add("fault: power cut");
            disk.cut_power();
            self.ending.iter_mut().for_each(|ending| ending.cache_lost = true);
            if self.stormy && self.plan.jumps && self.scene.rng.u8(..3) == 0 {
                self.scene.counts.add("fault: clock starts in 1970");
                self.unset_at = Some(self.scene.now);
            }
        }
    }

    fn turn(&mut self, packet: Option<Packet>) {
        let wall = self.wall();
        let Some(broker) = &mut self.broker else {
            if let Some(Packet { device, body: Body::Bytes(..), .. }) = packet {
                self.devices[device].handle_outage(&mut self.scene);
            }
            return;
        };
        broker.turn(&self.plan, &mut self.scene, wall, packet);
        assert!(self.flipped || !broker.reported_damage, "damage was reported, and none was done");
        self.scene.checker.damaged |= broker.reported_damage;
        if self.disk.state().dead || (broker.saved.is_some() && broker.scheduler.is_idle()) {
            self.kill();
        }
    }

    fn start(&mut self) {
        let wall = self.wall();
        let Scene { now, rng, checker, counts, .. } = &mut self.scene;
        if self.plan.switches_mode && self.ending.is_some() {
            counts.add("work: durability switched");
            self.plan.limits.durability = plan::durability(rng);
        }
        if self.stormy && self.plan.crashes && rng.u8(..5) == 0 {
            (self.disk.state().fuse, self.loses_power) = (Some(rng.u32(..8)), rng.bool());
        }
        if self.disk.state().failure_percent > 0 && rng.u8(..4) == 0 {
            self.disk.state().failure_percent = 0;
        }
        let (limits, policy) = (self.plan.limits.clone(), self.plan.policy.clone());
        let mode = limits.durability;
        let errors = self.disk.state().errors;
        trace!(*now, "starting with {mode:?} on {:?}", self.disk.state().listing());
        let recovered = recover(self.disk.clone(), limits, policy, wall, rng.u64(..));
        let (dead, struck) = {
            let disk = self.disk.state();
            (disk.dead, disk.errors > errors)
        };
        self.ending.iter_mut().for_each(|ending| ending.cache_lost |= struck);
        let recovered = match recovered {
            Ok(recovered) if !dead => recovered,
            Err(error) if !dead && !struck => panic!("did not start: {error}"),
            _ => {
                counts.add("fault: recovery cut short");
                // What it cut off or found damaged, it may not have lived to report.
                checker.damaged |= self.flipped;
                return self.kill();
            }
        };
        trace!(*now, "found {:?}", recovered.findings);
        let torn = recovered.findings.torn.is_some();
        counts.add_many("upkeep: torn tail cut", torn.into());
        counts.add_many("upkeep: damage set aside", recovered.findings.damage.len() as u64);
        let mut broker = Broker::new(recovered, self.disk.clone(), *now, rng.fork());
        checker.damaged |= self.flipped && (torn || broker.reported_damage);
        self.ending.take().into_iter().for_each(|ending| checker.note_ending(ending));
        broker.check_retained(checker);
        (self.broker, self.start_at) = (Some(broker), NEVER);
        self.turn(None);
    }
}
