//! Devices that declare a sleep, and lose their RAM during it.

use motemq::internals::store::disk::Disk;
use motemq_client::sans_io::{Account, Error, SLEEP_STATE_BYTES};
use motemq_test_support::node::START_TIME;
use motemq_test_support::udp_network::{ACCOUNT, Device, UdpNetwork};
use motemq_wire::Qos::{AtLeastOnce, AtMostOnce};

use crate::test_broker::{DAY, HOUR, MINUTE, NOTHING, SECOND};

const SLEEP_S: u32 = 3600;

/// A device that has connected once, and is now in deep sleep.
fn asleep(account: Option<Account<'static>>) -> UdpNetwork {
    let mut net = UdpNetwork::new(account);
    net.sleep(SLEEP_S);
    net.wait(SECOND);
    assert!(net.may_sleep());
    net.power_down().unwrap();
    net
}

/// Wakes the device on a new port, publishes, and asks to sleep again.
fn wake(net: &mut UdpNetwork, reading: &str) {
    net.port += 1;
    net.boot().unwrap();
    net.publish(reading, AtLeastOnce).unwrap();
    net.sleep(SLEEP_S);
}

#[test]
fn a_wake_takes_two_datagrams_and_a_sleep_none() {
    for account in [ACCOUNT, None] {
        let mut net = asleep(account);
        // Enough for the counters to outgrow one byte, and the round to wrap.
        for count in 1..300 {
            assert_eq!(net.wait(HOUR), 0);
            wake(&mut net, "21.5");
            assert_eq!(net.settle(), 2);
            assert!(net.may_sleep());
            assert_eq!((net.seen.confirms, net.seen.readings.len()), (count, count));
            assert_eq!(net.seen.time_ms, START_TIME + net.now);
            assert!(net.power_down().unwrap() <= SLEEP_STATE_BYTES / 2);
        }
        assert_eq!((net.seen.connects, net.seen.wills), (1, 0));
    }
}

#[test]
fn a_slow_disk_costs_no_datagram_and_sleep_waits_for_the_confirm() {
    let mut net = asleep(ACCOUNT);
    net.boot().unwrap();
    // A retained value is never confirmed before it is on disk.
    let retained = motemq_client::sans_io::Publication::new("readings", b"21.5").retain(true);
    net.device().core.publish(&retained).unwrap();
    net.sleep(SLEEP_S);
    net.node.disk_is_stuck = true;
    assert_eq!(net.wait(200), 1);
    assert!(!net.may_sleep());
    net.node.disk_is_stuck = false;
    assert_eq!(net.wait(MINUTE), 1);
    assert!(net.may_sleep() && net.seen.confirms == 1);
}

#[test]
fn commands_wait_for_the_wake_and_cost_no_attempt() {
    let mut net = asleep(ACCOUNT);
    let commands: Vec<_> = (0..30).map(|n| format!("{n:0300}")).collect();
    commands.iter().for_each(|command| net.command(command));
    assert_eq!(net.wait(HOUR), 0);
    wake(&mut net, "21.5");
    while !net.may_sleep() {
        assert!(net.now < 2 * HOUR);
        net.wait(1);
    }
    assert_eq!(net.seen.commands, commands);
    let queues = net.node.engine.inspect().status().queues;
    assert!(queues.iter().all(|queue| queue.backlog + queue.in_flight + queue.retrying == 0));
}

#[test]
fn commands_that_are_only_on_disk_come_before_the_sleep() {
    let mut net = asleep(ACCOUNT);
    net.command("open");
    net.wait(MINUTE);
    net.restart_broker();
    net.boot().unwrap();
    net.sleep(SLEEP_S);
    net.node.disk_is_stuck = true;
    net.wait(5 * SECOND);
    assert!(net.seen.connects == 2 && !net.may_sleep());
    net.node.disk_is_stuck = false;
    net.settle();
    assert!(net.may_sleep());
    assert_eq!(net.seen.commands, ["open"]);
}

#[test]
fn the_will_fires_only_when_a_wake_is_missed() {
    let mut net = asleep(ACCOUNT);
    net.wait(HOUR + 6 * MINUTE + 43 * SECOND);
    assert_eq!(net.seen.wills, 0);
    net.wait(3 * SECOND);
    assert_eq!(net.seen.wills, 1);
    net.wait(MINUTE);
    wake(&mut net, "late");
    net.wait(10 * SECOND);
    assert!(net.may_sleep());
    assert_eq!(net.seen.readings, ["late"]);
}

#[test]
fn a_sleep_counts_for_at_most_a_sessions_life() {
    let mut net = UdpNetwork::new(ACCOUNT);
    net.sleep(u32::MAX);
    net.wait(7 * DAY);
    assert_eq!(net.seen.wills, 0);
    net.wait(DAY);
    assert_eq!(net.seen.wills, 1);
}

#[test]
fn a_restart_during_the_sleep_fires_no_will_and_loses_nothing() {
    let mut net = asleep(ACCOUNT);
    net.restart_broker();
    net.wait(HOUR);
    wake(&mut net, "21.5");
    net.wait(10 * SECOND);
    assert!(net.may_sleep());
    assert_eq!((net.seen.readings.len(), net.seen.connects, net.seen.wills), (1, 2, 0));
}

#[test]
fn sleeping_writes_nothing() {
    let mut net = asleep(ACCOUNT);
    net.wait(MINUTE);
    let wear = net.node.folder.wear();
    for _ in 0..5 {
        net.boot().unwrap();
        net.sleep(SLEEP_S);
        assert_eq!(net.settle(), 2);
        net.power_down().unwrap();
        net.wait(HOUR);
    }
    assert_eq!(net.node.folder.wear(), wear);
}

#[test]
fn the_client_recovers_whichever_datagrams_are_lost() {
    for lost in 0..256 {
        let mut net = asleep(None);
        net.command("open");
        wake(&mut net, "21.5");
        let mut count = 0;
        while !net.may_sleep() {
            assert!(net.now < MINUTE, "{lost:08b}");
            net.jump(10);
            while let Some(packet) = net.in_transit.pop_front() {
                count += 1;
                if count > 8 || lost >> (count - 1) & 1 == 0 {
                    net.deliver(packet);
                }
            }
        }
        assert_eq!((net.seen.readings.len(), net.seen.commands.len()), (1, 1), "{lost:08b}");
        assert_eq!((net.seen.confirms, net.wait(HOUR)), (1, 0), "{lost:08b}");
    }
}

#[test]
fn a_device_can_sleep_at_any_moment_and_each_reading_arrives_once() {
    for is_cold in [true, false] {
        for delivered in 0..8 {
            let mut net = if is_cold { UdpNetwork::new(ACCOUNT) } else { asleep(ACCOUNT) };
            if !is_cold {
                net.boot().unwrap();
            }
            net.publish("first", AtLeastOnce).unwrap();
            net.sleep(SLEEP_S);
            net.emit();
            for _ in 0..delivered {
                net.in_transit.pop_front().into_iter().for_each(|packet| net.deliver(packet));
            }
            net.power_down().unwrap();
            net.in_transit.clear();
            net.wait(SECOND);
            wake(&mut net, "second");
            net.wait(10 * SECOND);
            assert!(net.may_sleep());
            assert_eq!(net.seen.readings, ["first", "second"], "{is_cold} {delivered}");
            assert_eq!(net.seen.confirms, 2);
        }
    }
}

#[test]
fn readings_outlast_an_outage_and_the_link_makes_way_for_them() {
    let mut net = asleep(ACCOUNT);
    net.blocked = [true; 2];
    let mut readings = Vec::new();
    let needed = loop {
        readings.push(format!("{:04}", readings.len()));
        wake(&mut net, readings.last().unwrap());
        net.wait(SECOND);
        match net.power_down() {
            Err(Error::BufferTooSmall { needed }) => break needed,
            saved => drop(saved.unwrap()),
        }
    };
    assert!(needed > SLEEP_STATE_BYTES && readings.len() > 16, "{}", readings.len());
    net.blocked = [false; 2];
    net.wait(10 * SECOND);
    assert_eq!(net.seen.readings, readings);
}

#[test]
fn saved_state_is_restored_once() {
    let mut net = asleep(ACCOUNT);
    net.boot().unwrap();
    assert_eq!(net.rtc, [0; SLEEP_STATE_BYTES]);
    // As after a crash while awake.
    assert_eq!(net.boot(), Err(Error::NothingSaved));
    net.publish("21.5", AtLeastOnce).unwrap();
    net.wait(SECOND);
    assert_eq!((net.seen.connects, net.seen.confirms), (2, 1));
}

#[test]
fn a_saved_link_encrypts_nothing_more() {
    let mut net = UdpNetwork::new(ACCOUNT);
    net.wait(SECOND);
    let Device { core, link, .. } = net.device();
    link.save(core, &mut [0; SLEEP_STATE_BYTES]).unwrap();
    net.publish("21.5", AtLeastOnce).unwrap();
    assert_eq!(net.wait(10 * SECOND), 0);
}

#[test]
fn damaged_state_and_changed_firmware_start_cold() {
    let mut net = UdpNetwork::new(ACCOUNT);
    net.wait(SECOND);
    net.publish("21.5", AtLeastOnce).unwrap();
    let (len, saved) = (net.power_down().unwrap(), net.rtc);
    for bit in 0..8 * len {
        net.rtc = saved;
        net.rtc[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(net.boot(), Err(Error::NothingSaved));
    }
    (net.rtc, net.config.window) = (saved, 3);
    assert_eq!(net.boot(), Err(Error::SetupChanged));
    assert_eq!(net.rtc, [0; SLEEP_STATE_BYTES]);
    net.wait(SECOND);
    assert_eq!(net.seen.connects, 2);
}

#[test]
fn a_device_that_stays_up_is_served_and_timed_as_before() {
    for is_deep in [true, false] {
        let mut net = UdpNetwork::new(ACCOUNT);
        net.sleep(SLEEP_S);
        net.wait(SECOND);
        net.command("open");
        assert_eq!((net.wait(HOUR), net.seen.commands.len()), (0, 0));
        if is_deep {
            net.power_down().unwrap();
            net.boot().unwrap();
        } else {
            let Device { core, link, .. } = net.device();
            link.wake(core);
        }
        net.wait(5 * MINUTE);
        assert_eq!(net.seen.commands, ["open"]);
        assert_eq!(net.seen.losses, NOTHING);
        net.device = None;
        net.wait(46 * SECOND);
        assert_eq!(net.seen.wills, 1);
    }
}

#[test]
fn a_sleep_that_keeps_the_ram_takes_two_datagrams_too() {
    let mut net = UdpNetwork::new(ACCOUNT);
    net.sleep(SLEEP_S);
    net.wait(HOUR);
    for _ in 0..3 {
        net.publish("21.5", AtLeastOnce).unwrap();
        assert!(!net.may_sleep());
        assert_eq!(net.wait(HOUR), 2);
        assert!(net.may_sleep());
    }
}

#[test]
fn a_late_qos_0_reading_wakes_nobody() {
    let mut net = asleep(ACCOUNT);
    net.boot().unwrap();
    net.publish("21.5", AtMostOnce).unwrap();
    net.sleep(SLEEP_S);
    net.emit();
    net.in_transit.make_contiguous().reverse();
    net.settle();
    net.power_down().unwrap();
    net.wait(HOUR);
    assert_eq!((net.seen.readings.len(), net.seen.wills), (1, 0));
}
