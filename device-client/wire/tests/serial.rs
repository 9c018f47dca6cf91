//! Datagrams on a serial line.

use motemq_wire::serial::{BUFFER_LEN, Decoder, encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn decode(line: impl IntoIterator<Item = u8>) -> Vec<Vec<u8>> {
    let mut decoder = Decoder::new([0; BUFFER_LEN]);
    line.into_iter().filter_map(|byte| decoder.push(byte).map(<[u8]>::to_vec)).collect()
}

/// The CRC is that of Python's `zlib.crc32`.
#[test]
fn the_vector_in_the_docs() {
    let line = Vec::from_iter(encode(&[0x01, 0x00, 0xc0, 0xdb, 3, 4, 5, 6, 7, 8]));
    let text = Vec::from_iter(line.iter().map(|byte| format!("{byte:02x}"))).join(" ");
    assert_eq!(text, "c0 01 00 db dc db dd 03 04 05 06 07 08 db dd 55 f7 de c0");
    assert!(include_str!("../../../docs/protocol.md").contains(&text));
}

#[test]
fn any_flipped_bit_loses_that_datagram_and_no_other() {
    let datagram = Vec::from_iter(0xb0..=0xe0);
    let frame = Vec::from_iter(encode(&datagram));
    for bit in 0..8 * frame.len() {
        let mut damaged = frame.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let line = encode(b"before").chain(damaged).chain(encode(b"after"));
        let mut found = decode(line);
        found.retain(|found| *found != datagram);
        assert_eq!(found, [&b"before"[..], b"after"], "bit {bit}");
    }
}

#[test]
fn a_break_and_an_overlong_frame_are_no_datagrams() {
    let line = [0, 0, 0, 0].into_iter().chain(encode(&[7; 1201])).chain(encode(&[8; 1200]));
    assert_eq!(decode(line), [[8; 1200]]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_datagram_is_found_after_any_noise(
        noise in prop::collection::vec(any::<u8>(), 0..3000),
        datagram in prop::collection::vec(any::<u8>(), 1..=1200),
    ) {
        prop_assert_eq!(decode(noise.into_iter().chain(encode(&datagram))), [datagram]);
    }
}
