//! Rebuilds the engine from stored records.

use super::inspect::Monitor;
use super::queues::InFlightAtCrash;
use super::record::Record;
use super::{Engine, Limits};

/// An engine that is being rebuilt. Apply the snapshot, then the journal from where that began.
#[derive(Debug)]
pub struct Restore {
    engine: Engine,
    in_flight: InFlightAtCrash,
}

impl Restore {
    pub fn new(limits: Limits) -> Self {
        Self { engine: Engine::new(limits), in_flight: InFlightAtCrash::new() }
    }

    /// Shows a record to each part, which takes from it what it stores.
    pub fn apply(&mut self, record: Record<'_>) {
        let engine = &mut self.engine;
        let (cx, queues) = (&mut engine.cx, &mut engine.queues);
        match record {
            Record::Clock(now) if now.steady >= cx.now.steady => cx.now = now,
            Record::Garbage { bytes } => cx.journal.set_garbage(bytes),
            Record::Run { first, run } => engine.federation.restore_run(first, run),
            Record::Withdrawn { topic, key, before } => {
                engine.withdrawals.insert(topic, key, before, cx.budget.state());
            }
            _ => {}
        }
        engine.publishers.restore(&record);
        engine.retained.restore(&record, cx);
        engine.schedules.restore(&record, cx);
        engine.wills.restore(&record, cx);
        engine.mqtt.restore(&record, queues, cx);
        queues.restore(record, &mut self.in_flight, cx);
    }

    /// Finishes. New sequence numbers come after `last_seq`, and `wall` is the wall clock now.
    pub fn start(self, last_seq: u64, wall: u64) -> Engine {
        let Self { mut engine, mut in_flight } = self;
        engine.cx.now = engine.cx.now.resume(wall);
        engine.cx.journal.start(last_seq, engine.cx.now);
        engine.monitor = Monitor::new(&engine.cx);
        engine.mqtt.start(&mut engine.queues, &engine.cx);
        let stored = engine.queues.stored_from(0).map(|queue| (queue.id(), queue.key()));
        for (id, key) in stored.collect::<Vec<_>>() {
            if engine.queues.start(key, &in_flight.remove(&id).unwrap_or_default(), &mut engine.cx)
            {
                #[cfg(feature = "mqtt")]
                engine.mqtt.note_interrupted(id, last_seq);
            }
            engine.serve_and_arm(key);
        }
        engine.publishers.handle_all_left(engine.cx.now.after(engine.cx.limits.session_expiry));
        engine.publishers.forget_until(engine.cx.now.steady);
        engine.wills.start(&engine.cx);
        engine
    }
}
