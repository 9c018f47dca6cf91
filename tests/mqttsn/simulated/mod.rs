//! The real gateway, engine and store, with no socket and a pretend clock.

mod delivery;
mod faults;
mod limits;
mod network;
mod sleep;
mod wills;

use crate::packets::packet;

const SECOND: u64 = 1_000;
const HOUR: u64 = 3600 * SECOND;
const NOTHING: [Vec<u8>; 0] = [];

const PUBCOMP: u8 = 0x0E;
const PUBREC: u8 = 0x0F;
const PUBREL: u8 = 0x10;
const QOS_2: u8 = 0x40;
const RETAIN: u8 = 0x10;
const WILL: u8 = 0x08;
const SHORT: u8 = 0x02;
const PINGRESP: &[u8] = b"\x02\x17";

/// A PUBREC, a PUBREL or a PUBCOMP.
fn qos2_step(kind: u8, packet_id: u16) -> Vec<u8> {
    packet(kind, &[&packet_id.to_be_bytes()])
}

fn sleep(duration_s: u16) -> Vec<u8> {
    packet(0x18, &[&duration_s.to_be_bytes()])
}
