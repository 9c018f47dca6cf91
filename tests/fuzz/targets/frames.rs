#![no_main]

use motemq_fuzz::bodies::frames;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::plant("frames", &frames::seeds()),
    |input: &[u8]| {
        frames::run(input);
    }
);
