//! Who connects in each scenario, in what order, and what is cleaned up afterwards.

use super::event_loop::EventLoop;
use super::peer::Role;
use super::report::{Connections, Report};
use super::workload::Workload;
use super::{Plan, Result, Scenario, is_interrupted};
use crate::cli::progress::Progress;

/// Such as a home automation, a logger and a dashboard.
const SITE_CONSUMERS: usize = 3;

pub fn run(plan: &Plan) -> Result<Report> {
    match plan.scenario {
        Scenario::OneToOne | Scenario::FanIn | Scenario::RoundTrip => live(plan, 1),
        Scenario::FanOut => live(plan, plan.clients),
        Scenario::Site => live(plan, SITE_CONSUMERS),
        Scenario::Idle => idle(plan),
        Scenario::Fill => fill(plan),
        Scenario::Drain => drain(plan),
    }
}

fn live(plan: &Plan, consumers: usize) -> Result<Report> {
    if !plan.durable {
        return run_workload(plan, plan.publishers(), consumers);
    }
    // Start with empty queues. This also detects a missing broker before there is anything to clean
    // up.
    remove_queues(plan, consumers)?;
    let report = run_workload(plan, plan.publishers(), consumers);
    let removed = remove_queues(plan, consumers);
    report.and_then(|report| removed.map(|()| report))
}

fn fill(plan: &Plan) -> Result<Report> {
    remove_queues(plan, 1)?;
    connect_and_leave(plan, Role::Consumer, 1)?;
    run_workload(plan, 1, 0).inspect_err(|_| {
        // The first error is the one to report.
        let _ = remove_queues(plan, 1);
    })
}

fn drain(plan: &Plan) -> Result<Report> {
    let began = std::time::Instant::now();
    let report = run_workload(plan, 0, 1)?;
    let cut_short = is_interrupted() || began.elapsed() >= plan.duration;
    if cut_short && report.messages.as_ref().is_some_and(|messages| messages.lost > 0) {
        return Err("stopped before the queue was drained; the rest is still in it".into());
    }
    remove_queues(plan, 1)?;
    Ok(report)
}

fn run_workload(plan: &Plan, publishers: usize, consumers: usize) -> Result<Report> {
    let mut event_loop = EventLoop::new(plan)?;
    let consumers = event_loop.connect(Role::Consumer, consumers)?;
    let publishers = event_loop.connect(Role::Publisher, publishers)?;
    if plan.scenario == Scenario::Site {
        announce_connections(plan);
    }
    let workload = Workload::new(plan, &mut event_loop, publishers, consumers);
    let (messages, round_trip_us) = workload.run()?;
    event_loop.leave()?;
    Ok(Report { messages: Some(messages), round_trip_us, ..Report::new(plan) })
}

fn idle(plan: &Plan) -> Result<Report> {
    let mut event_loop = EventLoop::new(plan)?;
    event_loop.connect(Role::Idler, plan.clients)?;
    let connected = event_loop.now;
    announce_connections(plan);
    let mut bar = Progress::new("holding");
    while event_loop.now - connected < plan.duration && !is_interrupted() {
        event_loop.turn(true)?;
        let done = (event_loop.now - connected).div_duration_f64(plan.duration);
        bar.show(done, "");
    }
    let connections = Connections {
        connect_seconds: connected.as_secs_f64(),
        held_seconds: (event_loop.now - connected).as_secs_f64(),
    };
    event_loop.leave()?;
    Ok(Report { connections: Some(connections), ..Report::new(plan) })
}

/// A script waits for this line before it measures the broker.
fn announce_connections(plan: &Plan) {
    eprintln!("holding {} connections", plan.clients);
}

fn remove_queues(plan: &Plan, count: usize) -> Result<()> {
    connect_and_leave(plan, Role::Remover, count)
}

/// Connects and disconnects, for the effect of the handshake: creating or deleting a queue.
fn connect_and_leave(plan: &Plan, role: Role, count: usize) -> Result<()> {
    let mut event_loop = EventLoop::new(plan)?;
    event_loop.connect(role, count)?;
    event_loop.leave()
}
