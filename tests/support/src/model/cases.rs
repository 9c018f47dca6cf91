//! The bodies of the model tests. Each is also named in the list in `mod.rs`.

use std::time::{Duration, Instant, SystemTime};

use motemq_client::{Client, Code, Error, Will};
use motemq_wire::{Hello, Qos};

use super::Deployment;
use crate::harness::*;

const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_millis(200);

fn code<T>(result: Result<T, Error>) -> Option<Code> {
    result.err()?.code()
}

pub async fn members_share_a_group_and_one_that_leaves_returns_its_share<D: Deployment>() {
    let deployment = D::start("");
    let mut members = Vec::new();
    for _ in 0..2 {
        let client =
            soon(Client::builder().window(1).connect(&deployment.node().url("tcp"))).await.unwrap();
        let jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
        members.push((client, jobs));
    }
    publish_all(&deployment.node().client().await, "jobs", &["1", "2"]).await;
    let [(leaver, left), (_, stays)] = &mut members[..] else { unreachable!() };
    let (returned, kept) = (next(left).await, next(stays).await);
    assert_ne!(returned.text(), kept.text());
    kept.ack();
    soon(leaver.close()).await.unwrap();
    let again = next(stays).await;
    assert_eq!((again.id(), again.attempt()), (returned.id(), 1));
}

pub async fn deleting_a_group_tells_its_members<D: Deployment>() {
    let deployment = D::start("");
    let (member, operator) = (deployment.node().client().await, deployment.node().client().await);
    let mut jobs = soon(member.subscribe("jobs").group("g")).await.unwrap();
    create_group(&operator, "jobs", "g").await;
    soon(operator.delete_group("jobs", "g")).await.unwrap();
    assert_eq!(code(soon(jobs.recv()).await), Some(Code::GROUP_DELETED));
    // In a cluster every publish counts as matched: a node does not know the others' subscriptions.
    assert_eq!(soon(operator.publish("jobs", "late")).await.unwrap().matched, D::IS_CLUSTER);
    assert_eq!(code(soon(operator.delete_group("jobs", "g")).await), Some(Code::NOT_FOUND));
}

pub async fn a_session_keeps_both_qos_until_it_expires<D: Deployment>() {
    let deployment = D::start("");
    let (client, url) = (deployment.node().client().await, deployment.node().url("udp"));
    let wake = |expiry| soon(Client::builder().name("valve").session_expiry(expiry).connect(&url));
    let device = wake(HOUR).await.unwrap();
    let _commands = soon(device.subscribe("valve/#")).await.unwrap();
    soon(device.close()).await.unwrap();

    soon(client.publish("valve/a", "first")).await.unwrap();
    soon(client.publish("valve/b", "second").at_most_once()).await.unwrap();
    soon(client.publish("valve/c", "third")).await.unwrap();
    let device = wake(MOMENT).await.unwrap();
    let mut commands = soon(device.subscribe("valve/#")).await.unwrap();
    let mut got = Vec::new();
    for _ in 0..3 {
        got.push(next(&mut commands).await.text().into_owned());
    }
    // Over UDP, QoS 0 may overtake.
    got.sort();
    assert_eq!(got, ["first", "second", "third"]);

    soon(device.close()).await.unwrap();
    tokio::time::sleep(2 * MOMENT).await;
    soon(client.publish("valve/a", "too late")).await.unwrap();
    let mut commands = soon(wake(HOUR).await.unwrap().subscribe("valve/#")).await.unwrap();
    soon(client.publish("valve/a", "anew")).await.unwrap();
    assert_eq!(next(&mut commands).await.text(), "anew");
}

pub async fn a_later_client_takes_the_name_over<D: Deployment>() {
    let deployment = D::start("");
    let url = deployment.node().url("ws");
    let first = soon(Client::builder().name("pi").connect(&url)).await.unwrap();
    let mut watch = soon(first.subscribe("#")).await.unwrap();
    let _second = soon(Client::builder().name("pi").connect(&url)).await.unwrap();
    assert_eq!(code(soon(watch.recv()).await), Some(Code::TAKEN_OVER));
}

pub async fn a_will_is_published_unless_there_was_a_goodbye<D: Deployment>() {
    let deployment = D::start("");
    let client = deployment.node().client().await;
    let mut wills = soon(client.subscribe("wills")).await.unwrap();
    let polite = Client::builder().will(Will::new("wills", "polite"));
    soon(soon(polite.connect(&deployment.node().url("tcp"))).await.unwrap().close()).await.unwrap();

    let hello = |payload, keep_alive_s| {
        let will =
            motemq_wire::Will { qos: Qos::AtLeastOnce, retain: false, topic: "wills", payload };
        Raw::hello(deployment.node(), Hello { will: Some(will), keep_alive_s, ..HELLO })
    };
    drop(hello(b"cut off", 0));
    assert_eq!(next(&mut wills).await.text(), "cut off");
    let silent = hello(b"silent", 1);
    assert_eq!(next(&mut wills).await.text(), "silent");
    silent.assert_closed(Code::TIMED_OUT);
}

pub async fn retained_values_go_to_a_new_watch_and_not_to_a_group<D: Deployment>() {
    let deployment = D::start("");
    let client = deployment.node().client().await;
    for (topic, value) in [("t/a", "old"), ("t/a", "new"), ("t/b", "cleared"), ("t/b", "")] {
        soon(client.publish(topic, value).retain()).await.unwrap();
    }
    let mut watch = soon(client.subscribe("t/+")).await.unwrap();
    let mut group = soon(client.subscribe("t/+").group("g")).await.unwrap();
    let last = next(&mut watch).await;
    assert_eq!((last.topic(), &*last.text(), last.is_retained()), ("t/a", "new", true));
    soon(client.publish("t/c", "live").retain()).await.unwrap();
    for live in [next(&mut watch).await, next(&mut group).await] {
        assert_eq!((&*live.text(), live.is_retained()), ("live", false));
    }
}

pub async fn a_schedule_waits_for_its_time_and_can_be_cancelled_until_then<D: Deployment>() {
    let deployment = D::start("");
    let client = deployment.node().client().await;
    let mut due = soon(client.subscribe("due")).await.unwrap();
    let cancelled = soon(client.publish("due", "cancelled").delay(HOUR)).await.unwrap();
    soon(client.cancel(cancelled.id)).await.unwrap();
    assert_eq!(code(soon(client.cancel(cancelled.id)).await), Some(Code::NOT_FOUND));

    for absolute in [false, true] {
        let (start, publish) = (Instant::now(), client.publish("due", "now"));
        let at = SystemTime::now() + MOMENT;
        let publish = if absolute { publish.at(at) } else { publish.delay(MOMENT) };
        let id = soon(publish).await.unwrap().id;
        assert_eq!(next(&mut due).await.id(), id);
        // The broker counts whole milliseconds.
        assert!(start.elapsed() >= MOMENT - Duration::from_millis(5));
        assert_eq!(code(soon(client.cancel(id)).await), Some(Code::NOT_FOUND));
    }
}

pub async fn an_expired_message_is_not_delivered<D: Deployment>() {
    let deployment = D::start("");
    let client = deployment.node().client().await;
    create_group(&client, "jobs", "g").await;
    soon(client.publish("jobs", "stale").ttl(MOMENT / 2)).await.unwrap();
    soon(client.publish("jobs", "fresh").ttl(HOUR)).await.unwrap();
    let mut clock = soon(client.subscribe("clock")).await.unwrap();
    soon(client.publish("clock", "tick").delay(MOMENT)).await.unwrap();
    next(&mut clock).await;
    assert_eq!(drain(&client, "jobs", "g").await, ["fresh"]);
}

pub async fn nacks_follow_the_retry_ladder_and_its_last_delay_repeats<D: Deployment>() {
    let deployment = D::start("retry.ladder = ['50ms', '200ms']");
    let client = deployment.node().client().await;
    let mut jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
    let id = soon(client.publish("jobs", "hard")).await.unwrap().id;
    let mut message = next(&mut jobs).await;
    for (attempt, wait_ms) in [(2, 50), (3, 200), (4, 200)] {
        let start = Instant::now();
        message.nack();
        message = next(&mut jobs).await;
        assert_eq!((message.id(), message.attempt()), (id, attempt));
        assert!(start.elapsed() >= Duration::from_millis(wait_ms - 5));
    }
}

pub async fn a_missing_ack_is_a_failed_attempt<D: Deployment>() {
    let deployment = D::start("[retry]\nack_timeout = '50ms'\nladder = ['1ms']");
    let client = deployment.node().client().await;
    let mut jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
    soon(client.publish("jobs", "ignored")).await.unwrap();
    let (first, second) = (next(&mut jobs).await, next(&mut jobs).await);
    assert_eq!((first.attempt(), second.attempt(), second.id()), (1, 2, first.id()));
}

pub async fn dead_letters_can_be_read_replayed_and_deleted<D: Deployment>() {
    let deployment = D::start("");
    let setup = deployment.extra_node("retry.ladder = ['1ms']\nretry.max_attempts = 2");
    let broker = setup.embed();
    let client = soon(Client::connect(&broker.urls()[0])).await.unwrap();
    let mut jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
    publish_all(&client, "jobs", &["replay me", "delete me"]).await;
    for _ in 0..4 {
        next(&mut jobs).await.nack();
    }
    let queue = || broker.status().unwrap().queues.into_iter().find(|q| q.name == "g").unwrap();
    eventually("two dead letters", || queue().dead_letters == 2).await;

    let id = queue().id;
    let dead = broker.dead_letters(id, 0).unwrap();
    let seen: Vec<_> = dead.iter().map(|d| (&*d.topic, &*d.payload, d.failures)).collect();
    assert_eq!(seen, [("jobs", &b"replay me"[..], 2), ("jobs", b"delete me", 2)]);
    assert_eq!(broker.replay_dead_letters(id, Some(dead[0].position)).unwrap(), 1);
    let replayed = next(&mut jobs).await;
    assert_eq!((replayed.id(), replayed.attempt()), (dead[0].id, 1));
    replayed.ack();
    assert_eq!(broker.delete_dead_letters(id, None).unwrap(), 1);
    eventually("an empty queue", || queue().bytes == 0).await;
    assert_eq!(broker.dead_letters(id, 0).unwrap(), []);
}
