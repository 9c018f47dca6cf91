//! Devices that declare a sleep, and lose their RAM during it.

use motemq_client::sans_io::{Account, Error, SLEEP_STATE_BYTES};
use motemq_wire::Qos::{AtLeastOnce, AtMostOnce};

use crate::node::WALL;
use crate::radio::{ACCOUNT, Device, Radio};
use crate::rig::{DAY, HOUR, MINUTE, NOTHING, SECOND};

const NAP_S: u32 = 3600;

/// Connected once, and now in deep sleep.
fn asleep(account: Option<Account<'static>>) -> Radio {
    let mut radio = Radio::new(account);
    radio.sleep(NAP_S);
    radio.wait(SECOND);
    assert!(radio.may_sleep());
    radio.power_down().unwrap();
    radio
}

/// Wakes behind a new port, publishes, and asks to sleep again.
fn wake(radio: &mut Radio, reading: &str) {
    radio.port += 1;
    radio.boot().unwrap();
    radio.publish(reading, AtLeastOnce).unwrap();
    radio.sleep(NAP_S);
}

#[test]
fn a_wake_takes_two_datagrams_and_a_sleep_none() {
    for account in [ACCOUNT, None] {
        let mut radio = asleep(account);
        // Enough for the counters to outgrow one byte, and the round to wrap.
        for count in 1..300 {
            assert_eq!(radio.wait(HOUR), 0);
            wake(&mut radio, "21.5");
            assert_eq!(radio.settle(), 2);
            assert!(radio.may_sleep());
            assert_eq!((radio.seen.confirms, radio.seen.readings.len()), (count, count));
            assert_eq!(radio.seen.time_ms, WALL + radio.now);
            assert!(radio.power_down().unwrap() <= SLEEP_STATE_BYTES / 2);
        }
        assert_eq!((radio.seen.connects, radio.seen.wills), (1, 0));
    }
}

#[test]
fn a_slow_disk_costs_no_datagram_and_sleep_waits_for_the_confirm() {
    let mut radio = asleep(ACCOUNT);
    radio.boot().unwrap();
    // A retained value is never confirmed before it is on disk.
    let retained = motemq_client::sans_io::Publication::new("readings", b"21.5").retain(true);
    radio.device().core.publish(&retained).unwrap();
    radio.sleep(NAP_S);
    radio.node.disk_is_stuck = true;
    assert_eq!(radio.wait(200), 1);
    assert!(!radio.may_sleep());
    radio.node.disk_is_stuck = false;
    assert_eq!(radio.wait(MINUTE), 1);
    assert!(radio.may_sleep() && radio.seen.confirms == 1);
}

#[test]
fn commands_wait_for_the_wake_and_cost_no_attempt() {
    let mut radio = asleep(ACCOUNT);
    let commands: Vec<_> = (0..30).map(|n| format!("{n:0300}")).collect();
    commands.iter().for_each(|command| radio.command(command));
    assert_eq!(radio.wait(HOUR), 0);
    wake(&mut radio, "21.5");
    while !radio.may_sleep() {
        assert!(radio.now < 2 * HOUR);
        radio.wait(1);
    }
    assert_eq!(radio.seen.commands, commands);
    let queues = radio.node.engine.status().queues;
    assert!(queues.iter().all(|queue| queue.backlog + queue.in_flight + queue.retrying == 0));
}

#[test]
fn commands_that_are_only_on_disk_come_before_the_sleep() {
    let mut radio = asleep(ACCOUNT);
    radio.command("open");
    radio.wait(MINUTE);
    radio.restart_broker();
    radio.boot().unwrap();
    radio.sleep(NAP_S);
    radio.node.disk_is_stuck = true;
    radio.wait(5 * SECOND);
    assert!(radio.seen.connects == 2 && !radio.may_sleep());
    radio.node.disk_is_stuck = false;
    radio.settle();
    assert!(radio.may_sleep());
    assert_eq!(radio.seen.commands, ["open"]);
}

#[test]
fn the_will_fires_only_when_a_wake_is_missed() {
    let mut radio = asleep(ACCOUNT);
    radio.wait(HOUR + 6 * MINUTE + 43 * SECOND);
    assert_eq!(radio.seen.wills, 0);
    radio.wait(3 * SECOND);
    assert_eq!(radio.seen.wills, 1);
    radio.wait(MINUTE);
    wake(&mut radio, "late");
    radio.wait(10 * SECOND);
    assert!(radio.may_sleep());
    assert_eq!(radio.seen.readings, ["late"]);
}

#[test]
fn a_sleep_counts_for_at_most_a_sessions_life() {
    let mut radio = Radio::new(ACCOUNT);
    radio.sleep(u32::MAX);
    radio.wait(7 * DAY);
    assert_eq!(radio.seen.wills, 0);
    radio.wait(DAY);
    assert_eq!(radio.seen.wills, 1);
}

#[test]
fn a_restart_during_the_sleep_fires_no_will_and_loses_nothing() {
    let mut radio = asleep(ACCOUNT);
    radio.restart_broker();
    radio.wait(HOUR);
    wake(&mut radio, "21.5");
    radio.wait(10 * SECOND);
    assert!(radio.may_sleep());
    assert_eq!((radio.seen.readings.len(), radio.seen.connects, radio.seen.wills), (1, 2, 0));
}

#[test]
fn sleeping_writes_nothing() {
    let mut radio = asleep(ACCOUNT);
    radio.wait(MINUTE);
    radio.node.folder.wear.bytes.take();
    for _ in 0..5 {
        radio.boot().unwrap();
        radio.sleep(NAP_S);
        assert_eq!(radio.settle(), 2);
        radio.power_down().unwrap();
        radio.wait(HOUR);
    }
    assert_eq!(radio.node.folder.wear.bytes.get(), 0);
}

#[test]
fn the_client_recovers_whichever_datagrams_are_lost() {
    for lost in 0..256 {
        let mut radio = asleep(None);
        radio.command("open");
        wake(&mut radio, "21.5");
        let mut count = 0;
        while !radio.may_sleep() {
            assert!(radio.now < MINUTE, "{lost:08b}");
            radio.jump(10);
            while let Some(packet) = radio.air.pop_front() {
                count += 1;
                if count > 8 || lost >> (count - 1) & 1 == 0 {
                    radio.deliver(packet);
                }
            }
        }
        assert_eq!((radio.seen.readings.len(), radio.seen.commands.len()), (1, 1), "{lost:08b}");
        assert_eq!((radio.seen.confirms, radio.wait(HOUR)), (1, 0), "{lost:08b}");
    }
}

#[test]
fn a_device_can_sleep_at_any_moment_and_each_reading_arrives_once() {
    for is_cold in [true, false] {
        for delivered in 0..8 {
            let mut radio = if is_cold { Radio::new(ACCOUNT) } else { asleep(ACCOUNT) };
            if !is_cold {
                radio.boot().unwrap();
            }
            radio.publish("first", AtLeastOnce).unwrap();
            radio.sleep(NAP_S);
            radio.emit();
            for _ in 0..delivered {
                radio.air.pop_front().into_iter().for_each(|packet| radio.deliver(packet));
            }
            radio.power_down().unwrap();
            radio.air.clear();
            radio.wait(SECOND);
            wake(&mut radio, "second");
            radio.wait(10 * SECOND);
            assert!(radio.may_sleep());
            assert_eq!(radio.seen.readings, ["first", "second"], "{is_cold} {delivered}");
            assert_eq!(radio.seen.confirms, 2);
        }
    }
}

#[test]
fn readings_outlast_an_outage_and_the_link_makes_way_for_them() {
    let mut radio = asleep(ACCOUNT);
    radio.jammed = [true; 2];
    let mut readings = Vec::new();
    let needed = loop {
        readings.push(format!("{:04}", readings.len()));
        wake(&mut radio, readings.last().unwrap());
        radio.wait(SECOND);
        match radio.power_down() {
            Err(Error::BufferTooSmall { needed }) => break needed,
            saved => drop(saved.unwrap()),
        }
    };
    assert!(needed > SLEEP_STATE_BYTES && readings.len() > 16, "{}", readings.len());
    radio.jammed = [false; 2];
    radio.wait(10 * SECOND);
    assert_eq!(radio.seen.readings, readings);
}

#[test]
fn saved_state_is_restored_once() {
    let mut radio = asleep(ACCOUNT);
    radio.boot().unwrap();
    assert_eq!(radio.rtc, [0; SLEEP_STATE_BYTES]);
    // As after a crash while awake.
    assert_eq!(radio.boot(), Err(Error::NothingSaved));
    radio.publish("21.5", AtLeastOnce).unwrap();
    radio.wait(SECOND);
    assert_eq!((radio.seen.connects, radio.seen.confirms), (2, 1));
}

#[test]
fn a_saved_link_seals_nothing_more() {
    let mut radio = Radio::new(ACCOUNT);
    radio.wait(SECOND);
    let Device { core, link, .. } = radio.device();
    link.save(core, &mut [0; SLEEP_STATE_BYTES]).unwrap();
    radio.publish("21.5", AtLeastOnce).unwrap();
    assert_eq!(radio.wait(10 * SECOND), 0);
}

#[test]
fn damaged_state_and_changed_firmware_start_cold() {
    let mut radio = Radio::new(ACCOUNT);
    radio.wait(SECOND);
    radio.publish("21.5", AtLeastOnce).unwrap();
    let (len, saved) = (radio.power_down().unwrap(), radio.rtc);
    for bit in 0..8 * len {
        radio.rtc = saved;
        radio.rtc[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(radio.boot(), Err(Error::NothingSaved));
    }
    (radio.rtc, radio.config.window) = (saved, 3);
    assert_eq!(radio.boot(), Err(Error::SetupChanged));
    assert_eq!(radio.rtc, [0; SLEEP_STATE_BYTES]);
    radio.wait(SECOND);
    assert_eq!(radio.seen.connects, 2);
}

#[test]
fn a_device_that_stays_up_is_served_and_timed_as_before() {
    for is_deep in [true, false] {
        let mut radio = Radio::new(ACCOUNT);
        radio.sleep(NAP_S);
        radio.wait(SECOND);
        radio.command("open");
        assert_eq!((radio.wait(HOUR), radio.seen.commands.len()), (0, 0));
        if is_deep {
            radio.power_down().unwrap();
            radio.boot().unwrap();
        } else {
            let Device { core, link, .. } = radio.device();
            link.wake(core);
        }
        radio.wait(5 * MINUTE);
        assert_eq!(radio.seen.commands, ["open"]);
        assert_eq!(radio.seen.losses, NOTHING);
        radio.device = None;
        radio.wait(46 * SECOND);
        assert_eq!(radio.seen.wills, 1);
    }
}

#[test]
fn a_sleep_that_keeps_the_ram_takes_two_datagrams_too() {
    let mut radio = Radio::new(ACCOUNT);
    radio.sleep(NAP_S);
    radio.wait(HOUR);
    for _ in 0..3 {
        radio.publish("21.5", AtLeastOnce).unwrap();
        assert!(!radio.may_sleep());
        assert_eq!(radio.wait(HOUR), 2);
        assert!(radio.may_sleep());
    }
}

#[test]
fn a_late_qos_0_reading_wakes_nobody() {
    let mut radio = asleep(ACCOUNT);
    radio.boot().unwrap();
    radio.publish("21.5", AtMostOnce).unwrap();
    radio.sleep(NAP_S);
    radio.emit();
    radio.air.make_contiguous().reverse();
    radio.settle();
    radio.power_down().unwrap();
    radio.wait(HOUR);
    assert_eq!((radio.seen.readings.len(), radio.seen.wills), (1, 0));
}
