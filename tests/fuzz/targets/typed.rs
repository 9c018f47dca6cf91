#![no_main]

use motemq_fuzz::bodies::typed;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::plant("typed", &typed::seeds()),
    |input: &[u8]| {
        typed::run(input);
    }
);
