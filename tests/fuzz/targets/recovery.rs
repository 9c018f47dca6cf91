#![no_main]

use motemq_fuzz::bodies::recovery;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::plant("recovery", &recovery::seeds()),
    |input: &[u8]| {
        recovery::run(input);
    }
);
