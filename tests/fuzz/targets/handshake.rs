#![no_main]

use motemq_test_support::fuzz::handshake;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::write_seeds("handshake", &handshake::seeds()),
    |input: &[u8]| {
        handshake::run(input);
    }
);
