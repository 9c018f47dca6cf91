#![no_main]

use motemq_test_support::fuzz::history;

libfuzzer_sys::fuzz_target!(
    init: motemq_fuzz::write_seeds("history", &history::seeds()),
    |input: &[u8]| {
        history::run(input);
    }
);
