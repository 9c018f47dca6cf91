//! Fuzzes encrypted UDP between a real device and a real broker. The input is the script of an
//! attacker on the path.

use std::collections::BTreeSet;

use motemq_wire::Qos;
use motemq_wire::datagram::{Datagram, VERSION};

use super::{Step, step, steps};
use crate::udp_network::{ACCOUNT, Packet, SECRET, UdpNetwork};

const PASS: u8 = 0;
const DROP: u8 = 1;
const REPLAY: u8 = 2;
const ALTER: u8 = 3;
const CUT: u8 = 4;
const FORGE: u8 = 5;
const WAIT: u8 = 6;
const PUBLISH: u8 = 7;
const COMMAND: u8 = 8;
const SLEEP: u8 = 9;
const CYCLE_POWER: u8 = 10;
const CHANGE_PORT: u8 = 11;
const SETTLE: u8 = 12;
const KINDS: u8 = 13;

/// Handshakes are slow, and a longer script finds nothing that a short one misses.
const MAX_STEPS: usize = 48;

pub fn seeds() -> Vec<Vec<u8>> {
    let pass = |count| step(PASS, 0, &[]).repeat(count);
    let life = [PUBLISH, COMMAND, SLEEP, SETTLE, CYCLE_POWER, CHANGE_PORT, PUBLISH, SLEEP, PASS];
    let life = life.map(|kind| step(kind, 1, &[])).concat();
    let mut seeds = vec![[pass(6), life.clone()].concat()];
    for turn in 0..6 {
        for kind in [DROP, REPLAY, ALTER, CUT, FORGE] {
            let fault = step(kind, 12 + turn as u8, &[7; 56]);
            seeds.push([pass(turn), fault, pass(2), step(WAIT, 2, &[]), life.clone()].concat());
        }
    }
    seeds
}

/// Returns how many readings arrived.
pub fn run(script: &[u8]) -> usize {
    let mut net = UdpNetwork::new(ACCOUNT);
    let (mut readings, mut commands) = (Vec::new(), BTreeSet::new());
    for step in steps(script).take(MAX_STEPS) {
        match step.kind % KINDS {
            PUBLISH => {
                readings.push(format!("reading {}", readings.len()));
                net.publish(&readings[readings.len() - 1], Qos::AtLeastOnce).unwrap();
            }
            COMMAND => {
                let command = format!("command {}{}", commands.len(), " ".repeat(step.arg.into()));
                net.command(&command);
                commands.insert(command);
            }
            SLEEP => net.sleep(step.arg.into()),
            CYCLE_POWER => drop(net.power_down().map(|_| net.boot().unwrap())),
            CHANGE_PORT => net.port = step.arg.into(),
            WAIT => net.jump(step.wait()),
            SETTLE => drop(net.settle()),
            _ => tamper(&mut net, step),
        }
        net.emit();
    }

    // Once the attacker stops, the device must get everything through, and go to sleep.
    net.sleep(u32::MAX);
    let is_done = |net: &UdpNetwork| net.may_sleep() && net.seen.confirms == readings.len();
    let ends = (0..120).any(|_| {
        net.wait(1_000);
        is_done(&net)
    });
    assert!(ends, "the device is stuck: {:?}", net.seen);
    assert_eq!(net.seen.readings, readings);
    assert!(net.seen.commands.iter().all(|command| commands.contains(command)));
    assert!(![SECRET, "reading", "command"].iter().any(|text| net.has_leaked(text)));
    let mut nonces = BTreeSet::new();
    for Packet { up, bytes, .. } in &net.capture {
        if let Ok((Datagram::Sealed(data), _)) = Datagram::decode(bytes) {
            assert!(nonces.insert((up, data.link, data.packet)), "a nonce is used twice");
        }
    }
    readings.len()
}

fn tamper(net: &mut UdpNetwork, Step { kind, arg, bytes }: Step<'_>) {
    let (kind, at) = (kind % KINDS, usize::from(arg));
    let chosen = match kind {
        REPLAY => net.capture.get(at % net.capture.len().max(1)).cloned(),
        FORGE => net.capture.last().cloned(),
        PASS => net.in_transit.remove(at % net.in_transit.len().max(1)),
        _ => net.in_transit.pop_front(),
    };
    let Some(mut packet) = chosen.filter(|_| kind != DROP) else { return };
    match kind {
        ALTER => packet.bytes.iter_mut().skip(at).zip(bytes).for_each(|(byte, by)| *byte ^= by),
        CUT => packet.bytes.truncate(at),
        // Forges a datagram of any type, in either direction, with the latest datagram's link id.
        FORGE => {
            let link_at = if packet.bytes[1] == 1 { 10 } else { 2 };
            let link = &packet.bytes[link_at..link_at + 8];
            packet.bytes = [&[VERSION, (arg / 2) % 10], link, bytes].concat();
            packet.up = arg % 2 == 0;
        }
        _ => {}
    }
    net.deliver(packet);
}
