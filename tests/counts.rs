//! What a message costs, in counts that do not depend on the machine's speed.

use std::alloc::System;
use std::process::Command;

use motemq_test_support::harness::{Setup, run};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// One test, since allocations are counted for the whole process.
#[test]
fn a_message_costs_no_more_than_it_did() {
    for scheme in ["tcp", "mqtt"] {
        for (load, most) in
            [("--qos=0", 0.05), ("--qos=1", 0.05), ("--size=1024", 0.2), ("--qos=1 --durable", 0.2)]
        {
            let each = allocations(scheme, load);
            assert!(each <= most, "{each} allocations a message for {scheme} {load}");
        }
        for (load, count, most) in [("--window=1", 2000, 4.2), ("--window=4096", 50_000, 0.1)] {
            let each = system_calls(scheme, load, count);
            assert!(each <= most, "{each} system calls a message for {scheme} {load}");
        }
    }
}

fn bench(url: &str, load: &str, count: u32) {
    let count = format!("--count={count}");
    run(&Vec::from_iter(["bench", url, &count].into_iter().chain(load.split(' ')))).success();
}

/// Allocations per message. The load runs in another process, so only the broker's are counted.
fn allocations(scheme: &str, load: &str) -> f64 {
    const COUNT: u32 = 50_000;
    // A disk write allocates, and the number of writes depends on how fast the acks come.
    let setup = Setup::new("disk.ack_wait = '250ms'");
    let broker = setup.embed();
    let region = Region::new(ALLOCATOR);
    bench(&broker.urls()[0].replace("tcp", scheme), &format!("{load} --window=256"), COUNT);
    region.change().allocations as f64 / f64::from(COUNT)
}

fn system_calls(scheme: &str, load: &str, count: u32) -> f64 {
    let setup = Setup::new("");
    let serve = setup.command();
    let mut traced = Command::new("strace");
    // With `--daemonize` the broker, and not strace, has the child's process id.
    traced.args(["--daemonize", "--follow-forks", "--output=calls"]).current_dir(setup.path(""));
    traced.arg(serve.get_program()).args(serve.get_args());
    let broker = setup.start_with(traced);
    let calls =
        |setup: &Setup| std::fs::read_to_string(setup.path("calls")).unwrap().lines().count();
    let before = calls(&broker.setup);
    bench(&broker.url(scheme), load, count);
    let made = calls(&broker.setup) - before;
    assert!(made > 10, "strace saw nothing");
    made as f64 / f64::from(count)
}
