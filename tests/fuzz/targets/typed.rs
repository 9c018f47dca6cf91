#![no_main]

use motemq_test_support::fuzz::typed;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::write_seeds("typed", &typed::seeds()),
    |input: &[u8]| {
        typed::run(input);
    }
);
