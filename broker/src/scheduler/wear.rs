//! Warns when the broker writes so much that an SD card would wear out.
//!
//! It looks only when a job of the store has ended, so it never wakes an idle broker.

use bytesize::ByteSize;

use crate::engine::{Durability, Engine, QueueKind, Quoted};
use crate::store::wear::Wear;

const MINUTE: u64 = 60_000;
const DAY: u64 = 24 * 60 * MINUTE;
/// The wear in a day above which the log warns.
const DAILY_LIMIT: u64 = 1_000_000_000;
/// How many steps in a row must be above that pace, so that one burst is no cause for a warning. A
/// step lasts at least a minute.
const STEPS: u32 = 3;

/// A time by the steady clock, and the wear until then.
type Reading = (u64, Wear);

#[derive(Debug)]
pub(super) struct WearAlarm {
    day_start: Reading,
    step_start: Reading,
    /// The start of the steps in a row that were above the pace, and how many they are.
    fast_start: Reading,
    fast_steps: u32,
    quiet_until: u64,
}

impl WearAlarm {
    pub fn new(now: u64) -> Self {
        let start = (now, Wear::default());
        Self {
            day_start: start,
            step_start: start,
            fast_start: start,
            fast_steps: 0,
            quiet_until: 0,
        }
    }

    /// Takes the wear since the start, and the `history`'s part of it. Returns a line for the log, at
    /// most once a day.
    pub fn check(&mut self, wear: Wear, history: Wear, engine: &Engine) -> Option<String> {
        let now = engine.now().steady;
        if now - self.step_start.0 < MINUTE {
            return None;
        }
        let reading = (now, wear);
        self.fast_steps += 1;
        if per_day(std::mem::replace(&mut self.step_start, reading), reading).page_bytes
            <= DAILY_LIMIT
        {
            (self.fast_start, self.fast_steps) = (reading, 0);
        }
        // Bursts between quiet times can add up to the limit too.
        let start = if self.fast_steps >= STEPS { self.fast_start } else { self.day_start };
        let is_over = self.fast_steps >= STEPS || (wear - start.1).page_bytes > DAILY_LIMIT;
        if now - self.day_start.0 >= DAY {
            self.day_start = reading;
        }
        if !is_over || now < self.quiet_until {
            return None;
        }
        (self.fast_start, self.fast_steps, self.quiet_until) = (reading, 0, now + DAY);
        let (pace, minutes) = (per_day(start, reading), (now - start.0) / MINUTE);
        Some(format!(
            "the last {minutes} minutes wrote at a pace of {} a day, which wears out an SD card: {}",
            ByteSize(pace.page_bytes).display().si(),
            match history.page_bytes > wear.page_bytes / 2 {
                true => "most of it is the history; raise history.interval or history.flush, or narrow history.topics".into(),
                false => cause_and_cure(pace, engine),
            }
        ))
    }
}

fn per_day((start, before): Reading, (end, after): Reading) -> Wear {
    let scale = |count| (count as f64 * DAY as f64 / (end - start).max(1) as f64) as u64;
    let Wear { written_bytes, page_bytes, syncs } = after - before;
    Wear { written_bytes: scale(written_bytes), page_bytes: scale(page_bytes), syncs: scale(syncs) }
}

fn cause_and_cure(pace: Wear, engine: &Engine) -> String {
    let durability = engine.limits().durability;
    if pace.page_bytes > 2 * pace.written_bytes {
        let cure = match durability {
            Durability::Sync => {
                "set durability = \"interval\" and disk.sync_interval = \"30s\" if a power cut may \
                 lose that long, or publish at QoS 0"
            }
            Durability::Interval => "raise disk.sync_interval",
            Durability::Snapshot => "make the rules in disk.save less eager",
        };
        return format!("each of {} syncs a day costs a 4 KiB page; {cure}", pace.syncs);
    }
    let queues = engine.inspect().status().queues.into_iter();
    let waiting = queues.filter(|queue| queue.kind != QueueKind::Watch && queue.backlog > 0);
    match waiting.max_by_key(|queue| queue.bytes) {
        Some(queue) => format!(
            "messages are stored for consumers that are away or slow, most of all for {}; let them \
             keep up, narrow their filters or delete them",
            Quoted(&queue.name)
        ),
        None if durability == Durability::Snapshot => {
            "each snapshot writes every retained value; make the rules in disk.save less eager"
                .into()
        }
        None => {
            "retained values change, or messages are scheduled or acked late; publish retained \
                 values at QoS 0, or raise disk.ack_wait"
                .into()
        }
    }
}
