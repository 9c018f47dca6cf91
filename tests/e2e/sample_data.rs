//! Sample data with one of everything that a broker stores, and the check that it is all there.
//!
//! This code filled the data folders in `tests/fixtures`, so [`assert_whole`] must keep describing
//! them.

use std::time::{Duration, SystemTime};

use motemq_client::{Client, Qos};
use motemq_test_support::harness::*;

/// The settings that [`fill`] needs. The second retry delay is so long that it never ends.
pub const SETTINGS: &str = "
retry.ladder = ['1ms', '500years']
[[queue.rule]]
group = 'strict'
max_attempts = 1
";

const CENTURIES: Duration = Duration::from_secs(500 * 365 * 86_400);

/// Stores everything under the topic level `prefix`.
pub async fn fill(broker: &Broker, prefix: &str) {
    let [jobs, retries, dead, gone, kept, cleared, commands] =
        ["jobs", "retries", "dead", "gone", "values/kept", "values/cleared", "commands"]
            .map(|name| format!("{prefix}/{name}"));
    let client = broker.client().await;
    let filling = async {
        create_group(&client, &gone, "deleted").await;
        client.publish(&gone, "deleted").await?;
        client.delete_group(&gone, "deleted").await?;
        for (topic, value) in [(&kept, "old"), (&kept, "value"), (&cleared, "old"), (&cleared, "")]
        {
            client.publish(topic, value).retain().await?;
        }

        create_group(&client, &jobs, "workers").await;
        client.publish(&jobs, "acked").await?;
        assert_eq!(drain(&client, &jobs, "workers").await, ["acked"]);
        let mut due = client.subscribe(&jobs).await?;
        client.publish(&jobs, "was scheduled").delay(Duration::from_millis(1)).await?;
        due.recv().await?;
        client
            .publish(&jobs, &[0, 0xff])
            .content_type("x/y")
            .header("k", "v")
            .ttl(CENTURIES)
            .await?;
        client.publish(&jobs, "QoS 0").at_most_once().await?;
        client.publish(&jobs, "delayed").delay(CENTURIES).await?;
        client.publish(&jobs, "dated").at(SystemTime::UNIX_EPOCH + CENTURIES).await?;
        client.cancel(client.publish(&jobs, "cancelled").delay(CENTURIES).await?.id).await?;

        let mut member = client.subscribe(&dead).group("strict").manual_ack().await?;
        client.publish(&dead, "poison").await?;
        member.recv().await?.nack();
        let mut member = client.subscribe(&retries).group("patient").manual_ack().await?;
        for (payload, acked) in [("failed twice", false), ("acked at last", true)] {
            client.publish(&retries, payload).await?;
            member.recv().await?.nack();
            let again = member.recv().await?;
            if acked { again.ack() } else { again.nack() }
        }
        client.publish(&retries, "failed once").await?;
        member.recv().await?.nack();
        let _unacked = member.recv().await?;

        let device = Client::builder().name(prefix).session_expiry(CENTURIES);
        let device = device.connect(&broker.url("tcp")).await?;
        device.subscribe(&gone).await?.unsubscribe().await?;
        let _commands = device.subscribe(&commands).await?;
        let mut values = device.subscribe(&kept).manual_ack().await?;
        let _unacked = values.recv().await?;
        device.close().await?;
        client.publish(&commands, "wake up").await?;
        client.close().await
    };
    soon(filling).await.unwrap();
}

/// Opens the data folder, and checks that it holds all that was stored under each of `prefixes`.
pub async fn assert_whole(setup: &Setup, prefixes: &[&str]) {
    let broker = setup.embed();
    let (status, url) = (broker.status().unwrap(), &broker.urls()[0]);
    assert_eq!((status.scheduled, status.retained), (2 * prefixes.len(), prefixes.len()));
    let client = soon(Client::connect(url)).await.unwrap();
    for prefix in prefixes {
        let topic = |name| format!("{prefix}/{name}");
        let on_shelf = |filter: &String| filter.starts_with(&topic(""));
        let queues: Vec<_> =
            status.queues.iter().filter(|q| q.filters.iter().any(on_shelf)).collect();
        let held = queues.iter().map(|q| (&*q.name, q.backlog + q.retrying, q.dead_letters));
        let expected = [("workers", 3, 0), ("strict", 0, 1), ("patient", 2, 0), (*prefix, 2, 0)];
        assert_eq!(held.collect::<Vec<_>>(), expected);
        assert_eq!(queues[3].filters, [topic("commands"), topic("values/kept")]);
        let dead = &broker.dead_letters(queues[1].id, 0).unwrap()[0];
        assert_eq!(
            (&dead.topic, &*dead.payload, dead.failures),
            (&topic("dead"), &b"poison"[..], 1)
        );

        let mut jobs = soon(client.subscribe(&topic("jobs")).group("workers")).await.unwrap();
        assert_eq!(next(&mut jobs).await.text(), "was scheduled");
        let job = next(&mut jobs).await;
        assert_eq!((job.payload(), job.content_type()), (&[0, 0xff][..], Some("x/y")));
        assert_eq!(job.headers().collect::<Vec<_>>(), [("k", "v")]);
        let job = next(&mut jobs).await;
        assert_eq!((&*job.text(), job.qos()), ("QoS 0", Qos::AtMostOnce));

        let mut retries = soon(client.subscribe(&topic("retries")).group("patient")).await.unwrap();
        let retry = next(&mut retries).await;
        assert_eq!((&*retry.text(), retry.attempt()), ("failed once", 2));
        let mut values = soon(client.subscribe(&topic("values/+"))).await.unwrap();
        assert_eq!(next(&mut values).await.text(), "value");

        let device = soon(Client::builder().name(*prefix).session().connect(url)).await.unwrap();
        let mut inbox = soon(device.subscribe(&topic("+/#")).manual_ack()).await.unwrap();
        let retained = next(&mut inbox).await;
        assert_eq!((&*retained.text(), retained.is_retained()), ("value", true));
        assert_eq!(next(&mut inbox).await.text(), "wake up");
        soon(device.close()).await.unwrap();
    }
    soon(client.close()).await.unwrap();
    broker.stop().unwrap();
}
