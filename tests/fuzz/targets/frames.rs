#![no_main]

use motemq_test_support::fuzz::frames;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::write_seeds("frames", &frames::seeds()),
    |input: &[u8]| {
        frames::run(input);
    }
);
