#![no_main]

use motemq_test_support::fuzz::recovery;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::write_seeds("recovery", &recovery::seeds()),
    |input: &[u8]| {
        recovery::run(input);
    }
);
