//! Keep-alives and wills.

use motemq::internals::engine::{ClientId, Connect, Name, Qos, Terms, Topic, Will};
use motemq_wire::Code;

use crate::node::WALL;
use crate::rig::*;

/// A client with a keep-alive of a minute, and a will.
fn device(rig: &mut Rig, text: &str, delay: u64) -> ClientId {
    let (topic, payload) = (Topic::stored("state"), text.as_bytes());
    let will = Will { topic, qos: Qos::AtLeastOnce, retain: true, options: &[], payload, delay };
    let terms = Terms { keep_alive: MINUTE, ..hello().terms };
    rig.connect(Connect {
        account: None,
        name: Some(Name::stored("pump")),
        session: None,
        will: Some(will),
        terms,
    })
}

fn return_without_will(rig: &mut Rig) {
    rig.connect(Connect { name: Some(Name::stored("pump")), ..hello() });
}

fn next_answer(rig: &mut Rig, client: ClientId) -> (u64, Answer) {
    let wait = rig.wait_until(|rig| !rig.inbox(client).answers.is_empty());
    (wait, rig.answer(client).unwrap())
}

#[test]
fn silence_is_probed_at_the_keep_alive_and_closed_at_one_and_a_half() {
    let mut rig = Rig::new();
    let (watcher, pump) = (rig.watcher("state"), device(&mut rig, "gone", 0));
    assert_eq!(next_answer(&mut rig, pump), (60_000, Answer::Probe));
    rig.wait(29_999);
    rig.node.engine.handle_heard(pump);
    assert_eq!(next_answer(&mut rig, pump), (60_000, Answer::Probe));
    assert_eq!(next_answer(&mut rig, pump), (30_000, Answer::Close(Code::TIMED_OUT)));
    assert_eq!(rig.texts(watcher), ["gone"]);
}

#[test]
fn a_clock_step_disconnects_nobody() {
    let mut rig = Rig::new();
    let pump = device(&mut rig, "gone", 0);
    for wall in [WALL + 365 * DAY, 0, WALL] {
        rig.set_wall(wall);
        rig.wait(SECOND);
    }
    assert_eq!(next_answer(&mut rig, pump), (57_000, Answer::Probe));
}

#[test]
fn a_will_is_published_only_without_a_goodbye() {
    let mut rig = Rig::new();
    let watcher = rig.watcher("state");
    let pump = device(&mut rig, "first", 0);
    rig.leave(pump);
    let pump = device(&mut rig, "second", 0);
    rig.vanish(pump);
    rig.wait(DAY);
    assert_eq!((rig.texts(watcher).first(), rig.status().retained), (Some(&"second".into()), 1));
    assert_eq!(rig.status().stats.published, 1);
}

#[test]
fn a_delayed_will_waits_for_the_name_to_return() {
    let mut rig = Rig::new();
    let watcher = rig.watcher("state");
    let pump = device(&mut rig, "first", 10 * SECOND);
    rig.vanish(pump);
    rig.wait(10 * SECOND - 1);
    let pump = device(&mut rig, "second", 10 * SECOND);
    rig.vanish(pump);
    let (wait, got) = rig.wait_for(watcher);
    assert_eq!((wait, &*got.text), (10_000, "second"));
}

#[test]
fn a_takeover_publishes_no_will() {
    let mut rig = Rig::new();
    let pump = device(&mut rig, "gone", 0);
    return_without_will(&mut rig);
    rig.vanish(pump);
    rig.wait(DAY);
    assert_eq!(rig.status().stats.published, 0);
}

#[test]
fn after_a_restart_a_will_is_published_unless_its_client_returns() {
    for returns in [false, true] {
        let mut rig = Rig::new();
        device(&mut rig, "gone", 0);
        rig.restart_at(WALL + DAY);
        let watcher = rig.watcher("state");
        rig.wait(89_999);
        assert_eq!(rig.texts(watcher), NOTHING);
        if returns {
            return_without_will(&mut rig);
        }
        rig.wait(1);
        assert_eq!(rig.texts(watcher).len(), usize::from(!returns));
        rig.restart_at(rig.wall());
        rig.wait(DAY);
        assert_eq!(rig.status().stats.published, 0);
    }
}
