//! The latest disconnects under one client name, and the faults that they show.

use motemq_wire::Code;

use super::client_log::GOODBYE;

const KEPT: usize = 8;
/// A pattern needs this many disconnects, all within `WINDOW` of the latest.
const PATTERN: usize = 4;
const WINDOW: u64 = 5 * 60 * 1_000;
/// A client that says goodbye each time is in a loop only if it returns sooner than this.
const TOO_SOON: u64 = 2_000;
/// A pattern has ended after three of its intervals, and no sooner than this.
const MIN_CALM: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Reconnects {
    /// How often the name has disconnected since the client log has known it.
    pub total: u64,
    /// When each ended, and its code. The oldest is first.
    pub latest: Vec<(u64, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Its connections keep taking each other over.
    SharedId,
    ReconnectLoop,
}

impl Reconnects {
    pub(super) fn push(&mut self, at: u64, code: &'static str) {
        self.total += 1;
        self.latest.drain(..self.latest.len().saturating_sub(KEPT - 1));
        self.latest.push((at, code));
    }

    /// The fault that is going on now, and the reconnects a minute.
    pub fn fault(&self, now: u64) -> Option<(Fault, f64)> {
        let &(last, _) = self.latest.last()?;
        let recent = &self.latest[self.latest.partition_point(|&(at, _)| at + WINDOW < last)..];
        let gaps = (recent.len() >= PATTERN).then(|| recent.len() as u64 - 1)?;
        let interval = (last - recent[0].0).div_ceil(gaps).max(1);
        let count = |code| recent.iter().filter(|it| it.1 == code).count();
        let fault = if now - last > (3 * interval).max(MIN_CALM) {
            return None;
        } else if 4 * count(Code::TAKEN_OVER.name()) >= 3 * recent.len() {
            Fault::SharedId
        } else if interval < TOO_SOON || 2 * count(GOODBYE) < recent.len() {
            Fault::ReconnectLoop
        } else {
            return None;
        };
        Some((fault, 60_000.0 / interval as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(times: u64, interval: u64, code: &'static str) -> Reconnects {
        let mut reconnects = Reconnects::default();
        (1..=times).for_each(|nth| reconnects.push(nth * interval, code));
        reconnects
    }

    #[test]
    fn a_fault_needs_a_pattern_that_is_still_going_on() {
        assert_eq!(after(20, 5_000, "taken-over").fault(101_000), Some((Fault::SharedId, 12.0)));
        assert_eq!(after(4, 30_000, "vanished").fault(121_000), Some((Fault::ReconnectLoop, 2.0)));
        assert_eq!(after(9, 500, GOODBYE).fault(5_000), Some((Fault::ReconnectLoop, 120.0)));
        assert_eq!(after(3, 100, "vanished").fault(400), None);
        assert_eq!(after(20, 5_000, "taken-over").fault(116_000), None);
    }

    #[test]
    fn a_sensor_that_wakes_to_publish_is_healthy() {
        assert_eq!(after(50, 10_000, GOODBYE).fault(500_000), None);
        assert_eq!(after(50, 600_000, "vanished").fault(30_000_000), None);
    }
}
