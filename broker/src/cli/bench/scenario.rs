//! Who connects in each scenario, in what order, and what is cleaned up afterwards.

use super::fleet::Fleet;
use super::flow::Flow;
use super::peer::Role;
use super::report::{Connections, Report};
use super::{Plan, Result, Scenario, is_interrupted};
use crate::cli::progress::Progress;

pub fn run(plan: &Plan) -> Result<Report> {
    match plan.scenario {
        Scenario::OneToOne | Scenario::FanIn | Scenario::RoundTrip => live(plan, 1),
        Scenario::FanOut => live(plan, plan.clients),
        Scenario::Idle => idle(plan),
        Scenario::Fill => fill(plan),
        Scenario::Drain => drain(plan),
    }
}

fn live(plan: &Plan, consumers: usize) -> Result<Report> {
    if !plan.durable {
        return flow(plan, plan.publishers(), consumers);
    }
    // Start empty. This also finds a missing broker before there is anything to clean up.
    remove_queues(plan, consumers)?;
    let report = flow(plan, plan.publishers(), consumers);
    let removed = remove_queues(plan, consumers);
    report.and_then(|report| removed.map(|()| report))
}

fn fill(plan: &Plan) -> Result<Report> {
    remove_queues(plan, 1)?;
    visit(plan, Role::Consumer, 1)?;
    flow(plan, 1, 0).inspect_err(|_| {
        // The first error is the one to report.
        let _ = remove_queues(plan, 1);
    })
}

fn drain(plan: &Plan) -> Result<Report> {
    let began = std::time::Instant::now();
    let report = flow(plan, 0, 1)?;
    let cut_short = is_interrupted() || began.elapsed() >= plan.duration;
    if cut_short && report.messages.as_ref().is_some_and(|messages| messages.lost > 0) {
        return Err("stopped before the queue was drained; the rest is still in it".into());
    }
    remove_queues(plan, 1)?;
    Ok(report)
}

fn flow(plan: &Plan, publishers: usize, consumers: usize) -> Result<Report> {
    let mut fleet = Fleet::new(plan)?;
    let consumers = fleet.connect(Role::Consumer, consumers)?;
    let publishers = fleet.connect(Role::Publisher, publishers)?;
    let flow = Flow::new(plan, &mut fleet, publishers, consumers);
    let (messages, round_trip_us) = flow.run()?;
    fleet.leave()?;
    Ok(Report { messages: Some(messages), round_trip_us, ..Report::new(plan) })
}

fn idle(plan: &Plan) -> Result<Report> {
    let mut fleet = Fleet::new(plan)?;
    fleet.connect(Role::Idler, plan.clients)?;
    let connected = fleet.now;
    // A script waits for this line before it measures the broker.
    eprintln!("holding {} connections", plan.clients);
    let mut bar = Progress::new("holding");
    while fleet.now - connected < plan.duration && !is_interrupted() {
        fleet.turn(true)?;
        let done = (fleet.now - connected).div_duration_f64(plan.duration);
        bar.show(done, "");
    }
    let connections = Connections {
        connect_seconds: connected.as_secs_f64(),
        held_seconds: (fleet.now - connected).as_secs_f64(),
    };
    fleet.leave()?;
    Ok(Report { connections: Some(connections), ..Report::new(plan) })
}

fn remove_queues(plan: &Plan, count: usize) -> Result<()> {
    visit(plan, Role::Remover, count)
}

/// Connects only for what the handshake does.
fn visit(plan: &Plan, role: Role, count: usize) -> Result<()> {
    let mut fleet = Fleet::new(plan)?;
    fleet.connect(role, count)?;
    fleet.leave()
}
