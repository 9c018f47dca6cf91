//! Everything in one run, and the clock that jumps from each deadline to the next.

use fastrand::Rng;
use motemq::internals::access::Rules;
use motemq::internals::engine::NEVER;
use motemq::internals::scheduler::recover;

use crate::broker::Broker;
use crate::checker::{Checker, Exit};
use crate::counts::Counts;
use crate::device::{Context, Device};
use crate::disk::{FakeDisk, IgnoredSyncs};
use crate::net::{Body, Net, Packet};
use crate::plan::{self, DAY, PAIR, Plan, Queue, RECREATED, SESSION, SOLO, STUCK, WATCH};

/// The queue of each consumer. The consumers follow the publishers in the list of devices.
pub const CONSUMERS: [Queue; 7] = [SOLO, PAIR, PAIR, RECREATED, SESSION, WATCH, STUCK];
pub const PUBLISHERS: usize = 2;
/// The start of 2027.
pub const EPOCH: u64 = 1_798_761_600_000;

pub struct World {
    pub plan: Plan,
    pub cx: Context,
    pub disk: FakeDisk,
    pub devices: Vec<Device>,
    pub broker: Option<Broker>,
    /// When a broker that is down is started.
    start_at: u64,
    /// How the last process ended. It is kept until a start succeeds, since the power may still be
    /// cut.
    exit: Option<Exit>,
    /// Whether the next death of the process is a power cut.
    pub loses_power: bool,
    /// Whether new faults may be injected during a start.
    pub injects_faults: bool,
    pub has_damage: bool,
    /// How far the wall clock is ahead. If `unset_at` is set, the clock counts from 1970 at that
    /// time.
    skew: u64,
    unset_at: Option<u64>,
    /// Forward clock steps that the broker could mistake for downtime after a crash.
    unsaved_steps: u64,
}

impl World {
    pub fn new(seed: u64, ignored_syncs: Option<IgnoredSyncs>) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self::with_plan(Plan::new(&mut rng), rng, ignored_syncs)
    }

    pub fn with_plan(plan: Plan, mut rng: Rng, ignored_syncs: Option<IgnoredSyncs>) -> Self {
        trace!(0, "{plan:?}");
        let queues = [None; PUBLISHERS].into_iter().chain(CONSUMERS.map(Some));
        let devices = (queues.enumerate())
            .map(|(index, queue)| Device::new(index, queue, rng.u8(..100) < plan.datagram_percent))
            .collect();
        let (disk, net) = (FakeDisk::new(rng.fork(), ignored_syncs), Net::new(rng.fork()));
        Self {
            unset_at: (plan.jumps && rng.bool()).then_some(0),
            plan,
            cx: Context {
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
            exit: None,
            loses_power: false,
            injects_faults: true,
            has_damage: false,
            skew: DAY,
            unsaved_steps: 0,
        }
    }

    pub fn wall(&self) -> u64 {
        self.unset_at.map_or(EPOCH + self.skew + self.cx.now, |at| self.cx.now - at)
    }

    pub fn set_wall(&mut self, skew: u64) {
        let step = skew.saturating_sub(self.skew);
        let what = if step > 0 { "fault: clock set forward" } else { "fault: clock set back" };
        self.cx.counts.add(what);
        trace!(self.cx.now, "{what}");
        (self.skew, self.unset_at) = (skew, None);
        // To the broker, a step after its last write looks the same as one during the downtime.
        match &self.broker {
            Some(broker) if !broker.stopping => self.unsaved_steps += step,
            _ => self.cx.checker.clock_gain += step,
        }
    }

    pub fn run_for(&mut self, duration: u64) {
        self.run_until(duration, |_| false);
    }

    /// Returns whether `done` came true within `limit`.
    pub fn run_until(&mut self, limit: u64, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.cx.now + limit;
        while !done(self) {
            let broker = self.broker.as_ref().map_or(self.start_at, Broker::deadline);
            let devices = self.devices.iter().map(Device::deadline).zip(0..);
            let (device, index) = devices.min().unwrap();
            let next = broker.min(device).min(self.cx.net.deadline());
            self.cx.now = next.clamp(self.cx.now, end);
            if next > end {
                return false;
            }
            match self.cx.net.poll(self.cx.now) {
                Some(packet) if packet.up => self.turn(Some(packet)),
                Some(Packet { device, body, .. }) => {
                    self.devices[device].handle_packet(&mut self.cx, body);
                }
                None if device < broker => self.devices[index].handle_deadline(&mut self.cx),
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
        broker.handle_time(self.cx.now, wall);
        broker.report_losses(&self.plan, &mut self.cx.checker);
        operation(broker, &mut self.cx.checker);
        self.turn(None);
    }

    /// Ends the process, and cuts the power if that was planned.
    pub fn kill(&mut self) {
        let Context { now, rng, .. } = &mut self.cx;
        self.start_at = *now + rng.u64(..500);
        if let Some(broker) = self.broker.take() {
            broker.report_losses(&self.plan, &mut self.cx.checker);
            broker.add_stats(&mut self.cx);
            let missing = self.cx.counts.get("dropped: missing");
            // On a full disk, compaction may have to go ahead of the queues' progress.
            let excused =
                self.has_damage || self.disk.state().counts.get("fault: write to a full disk") > 0;
            assert!(excused || missing == 0, "false loss: {missing} were counted as missing");
            let clean = broker.saved == Some(true);
            let steps = std::mem::take(&mut self.unsaved_steps);
            self.cx.checker.clock_gain += if clean { 0 } else { steps };
            self.cx.counts.add(if clean { "stop: clean" } else { "stop: crash" });
            self.exit = Some(Exit {
                at: self.cx.now,
                mode: self.plan.limits.durability,
                clean,
                cache_lost: broker.failing.is_some_and(|(_, errors)| errors),
                failing_since: broker.failing.map(|(since, _)| since),
            });
            self.cx.net.lose(None);
            self.devices.iter_mut().for_each(|device| device.handle_outage(&mut self.cx));
        }
        trace!(self.cx.now, "the process ends; power cut: {}", self.loses_power);
        let mut disk = self.disk.state();
        (disk.crashed, disk.crash_after) = (false, None);
        if std::mem::take(&mut self.loses_power) {
            self.cx.counts.add("fault: power cut");
            disk.cut_power();
            self.exit.iter_mut().for_each(|exit| exit.cache_lost = true);
            if self.injects_faults && self.plan.jumps && self.cx.rng.u8(..3) == 0 {
                self.cx.counts.add("fault: clock starts in 1970");
                self.unset_at = Some(self.cx.now);
            }
        }
    }

    fn turn(&mut self, packet: Option<Packet>) {
        let wall = self.wall();
        let Some(broker) = &mut self.broker else {
            if let Some(Packet { device, body: Body::Bytes(..), .. }) = packet {
                self.devices[device].handle_outage(&mut self.cx);
            }
            return;
        };
        broker.turn(&self.plan, &mut self.cx, wall, packet);
        assert!(
            self.has_damage || !broker.reported_damage,
            "damage was reported, and none was done"
        );
        self.cx.checker.damaged |= broker.reported_damage;
        if self.disk.state().crashed || (broker.saved.is_some() && broker.scheduler.is_idle()) {
            self.kill();
        }
    }

    fn start(&mut self) {
        let wall = self.wall();
        let Context { now, rng, checker, counts, .. } = &mut self.cx;
        if self.plan.switches_mode && self.exit.is_some() {
            counts.add("work: durability switched");
            self.plan.limits.durability = plan::durability(rng);
        }
        if self.injects_faults && self.plan.crashes && rng.u8(..5) == 0 {
            (self.disk.state().crash_after, self.loses_power) = (Some(rng.u32(..8)), rng.bool());
        }
        if rng.u8(..4) == 0 {
            let mut disk = self.disk.state();
            (disk.failure_percent, disk.read_failure_percent) = (0, 0);
        }
        let (limits, policy) = (self.plan.limits.clone(), self.plan.policy.clone());
        let mode = limits.durability;
        let errors = self.disk.state().errors;
        let failed_reads = self.disk.state().failed_reads;
        trace!(*now, "starting with {mode:?} on {:?}", self.disk.state().listing());
        let recovered = recover(self.disk.clone(), limits, policy, wall, rng.u64(..));
        let (crashed, had_errors, had_failed_reads) = {
            let disk = self.disk.state();
            (disk.crashed, disk.errors > errors, disk.failed_reads > failed_reads)
        };
        self.exit.iter_mut().for_each(|exit| exit.cache_lost |= had_errors);
        let recovered = match recovered {
            Ok(recovered) if !crashed => recovered,
            Err(error) if !crashed && !had_errors && !had_failed_reads => {
                panic!("did not start: {error}")
            }
            _ => {
                counts.add("fault: recovery cut short");
                // Recovery may have removed damage, and crashed before it could report that.
                checker.damaged |= self.has_damage;
                return self.kill();
            }
        };
        trace!(*now, "found {:?}", recovered.findings);
        let torn = recovered.findings.torn.is_some();
        counts.add_many("storage: torn tail cut", torn.into());
        counts.add_many("storage: damage set aside", recovered.findings.damage.len() as u64);
        let mut broker =
            Broker::new(recovered, self.disk.clone(), Rules::default(), *now, rng.fork());
        checker.damaged |= self.has_damage && (torn || broker.reported_damage);
        self.exit.take().into_iter().for_each(|exit| checker.note_exit(exit));
        broker.check_retained(checker);
        (self.broker, self.start_at) = (Some(broker), NEVER);
        self.turn(None);
    }
}
