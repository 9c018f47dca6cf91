//! A sleeping device keeps its readings while the broker is away.

use std::cell::RefCell;
use std::rc::Rc;

use motemq_client::sans_io::{Error, OfflineBuffer, Publication, WhenFull};
use motemq_test_support::node::START_TIME;
use motemq_test_support::udp_network::{ACCOUNT, Device, UdpNetwork};
use motemq_wire::options::{Options, SCHEMA};
use motemq_wire::schema::{ARRAY, U8};

use crate::test_broker::{MINUTE, SECOND};

/// RTC memory, which the test copies at each start so that nothing else outlasts a sleep.
#[derive(Clone)]
struct Rtc(Rc<RefCell<Vec<u8>>>);

struct Sleeper {
    net: UdpNetwork,
    rtc: Rtc,
    when_full: WhenFull,
    /// When each reading was taken. A reading's payload is its place here.
    taken_at: Vec<u64>,
}

impl Rtc {
    fn with<T>(&self, when: WhenFull, act: impl FnOnce(&mut OfflineBuffer<&mut [u8]>) -> T) -> T {
        act(&mut OfflineBuffer::open(&mut self.0.borrow_mut()[..], when).unwrap())
    }
}

impl Sleeper {
    fn new(bytes: usize, when_full: WhenFull) -> Self {
        let (mut net, rtc) = (UdpNetwork::new(ACCOUNT), Rtc(Rc::new(vec![0xA5; bytes].into())));
        let memory = rtc.clone();
        net.firmware = Some(Box::new(move |core, now, event| {
            event.inspect(|event| memory.with(when_full, |it| it.handle(core, now, event)));
        }));
        net.in_transit.clear();
        Self { net, rtc, when_full, taken_at: Vec::new() }
    }

    /// One start of the firmware, and then a minute's sleep. Returns what restoring said.
    fn wake(&mut self) -> Result<(), Error> {
        let (restored, now) = (self.net.boot(), self.net.now);
        let Device { core, readings, .. } = self.net.device();
        let payload = format!("{:03}", self.taken_at.len());
        let reading = Publication::aliased(*readings, payload.as_bytes());
        self.rtc.with(self.when_full, |it| it.publish(core, now, &reading)).unwrap();
        self.taken_at.push(START_TIME + now);
        self.net.sleep(60);
        self.net.wait(2 * SECOND);
        self.net.power_down().unwrap();
        self.net.wait(MINUTE);
        restored
    }

    fn wake_offline(&mut self, count: usize) {
        self.net.blocked = [true; 2];
        for _ in 0..count {
            let _ = self.wake();
        }
        self.net.blocked = [false; 2];
    }

    /// The readings that have arrived. Each must have the time at which it was taken.
    fn arrived(&self) -> Vec<usize> {
        let seen = &self.net.seen;
        Vec::from_iter(seen.readings.iter().zip(&seen.reading_options).map(|(text, options)| {
            let index: usize = text.parse().unwrap();
            assert_eq!(Options(options).taken_at(), Some(self.taken_at[index]), "{index}");
            index
        }))
    }

    fn counts(&self) -> (usize, u32) {
        self.rtc.with(self.when_full, |it| (it.pending(), it.dropped()))
    }
}

#[test]
fn all_200_readings_arrive_once_with_their_times() {
    for has_connected in [true, false] {
        let mut sleeper = Sleeper::new(4096, WhenFull::DropOldest);
        sleeper.wake_offline(usize::from(!has_connected));
        if has_connected {
            let _ = sleeper.wake();
        }
        sleeper.wake_offline(200);
        assert_eq!(sleeper.counts(), (201 - usize::from(has_connected), 0));
        sleeper.wake().unwrap();
        assert_eq!((sleeper.arrived(), sleeper.counts()), (Vec::from_iter(0..202), (0, 0)));
    }
}

#[test]
fn the_oldest_or_the_newest_give_way_and_are_counted() {
    // The header, the topic, and 50 readings.
    let bytes = 64 + 20 + 50 * 15;
    for (when_full, kept) in [(WhenFull::DropOldest, 151..201), (WhenFull::DropNewest, 0..50)] {
        let mut sleeper = Sleeper::new(bytes, when_full);
        sleeper.wake_offline(200);
        sleeper.wake().unwrap();
        assert_eq!((sleeper.arrived(), sleeper.counts()), (kept.collect(), (0, 151)));
    }
}

#[test]
fn a_wake_still_takes_two_datagrams() {
    let mut sleeper = Sleeper::new(256, WhenFull::DropOldest);
    let _ = sleeper.wake();
    let before = sleeper.net.capture.len();
    sleeper.wake().unwrap();
    assert_eq!((sleeper.net.capture.len() - before, sleeper.arrived()), (2, vec![0, 1]));
}

#[test]
fn a_lost_confirm_repeats_no_reading() {
    let mut sleeper = Sleeper::new(1024, WhenFull::DropOldest);
    let _ = sleeper.wake();
    sleeper.net.blocked = [true, false];
    (0..5).for_each(|_| sleeper.wake().unwrap());
    sleeper.net.blocked = [false; 2];
    (0..2).for_each(|_| sleeper.wake().unwrap());
    assert_eq!((sleeper.arrived(), sleeper.counts()), (Vec::from_iter(0..8), (0, 0)));
}

#[test]
fn readings_keep_their_schema_when_new_firmware_has_another() {
    let (old, new): (&[u8], &[u8]) = (&[ARRAY, 3, U8], &[ARRAY, 3, U8 + 1]);
    let mut sleeper = Sleeper::new(1024, WhenFull::DropOldest);
    sleeper.net.schema = old;
    let _ = sleeper.wake();
    sleeper.wake_offline(10);
    sleeper.net.schema = new;
    assert_eq!(sleeper.wake(), Err(Error::SetupChanged));
    assert_eq!(sleeper.arrived(), Vec::from_iter(0..12));
    let options = sleeper.net.seen.reading_options.iter();
    let schemas = Vec::from_iter(options.map(|it| Options(it).get(SCHEMA).unwrap().value));
    assert_eq!(schemas, [&[old; 11][..], &[new]].concat());
}

#[test]
fn damaged_memory_opens_empty() {
    let mut sleeper = Sleeper::new(128, WhenFull::DropOldest);
    sleeper.wake_offline(2);
    for at in 0..64 + 20 + 2 * 15 {
        let mut memory = sleeper.rtc.0.borrow().clone();
        memory[at] ^= 0x10;
        assert_eq!(OfflineBuffer::open(memory, WhenFull::DropOldest).unwrap().pending(), 0, "{at}");
    }
    assert_eq!(sleeper.counts(), (2, 0));
}
