#![no_main]

use motemq_fuzz::bodies::handshake;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::plant("handshake", &handshake::seeds()),
    |input: &[u8]| {
        handshake::run(input);
    }
);
