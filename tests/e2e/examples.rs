//! The programs in `examples/`.

use std::collections::BTreeSet;

use motemq_test_support::harness::*;

#[tokio::test]
async fn a_sensor_two_workers_and_a_watcher_outlast_a_restart() {
    let broker = Broker::start("");
    let subscribed = |command| {
        let mut process = Process::spawn(command);
        process.wait_for_stderr("subscribed");
        process
    };
    let mut workers = [(); 2].map(|()| subscribed(example("worker", &[&broker.url("tcp")])));
    let mut watcher = subscribed(motemq(&["sub", &broker.url("ws"), "sensors/#"]));
    let client = broker.client().await;
    soon(client.subscribe("sensors/#").group("away")).await.unwrap().unsubscribe().await.unwrap();
    let sensor = Process::spawn(example("sensor", &[&broker.url("udp")]));

    workers.iter_mut().for_each(|worker| worker.wait_for_stdout("/system {"));
    watcher.wait_for_stdout("}\n");
    let reading: serde_json::Value =
        serde_json::from_str(watcher.stdout().lines().next().unwrap()).unwrap();
    let total = reading["memory_total_kib"].as_u64().unwrap();
    assert_has(&std::fs::read_to_string("/proc/meminfo").unwrap(), &[&format!(" {total} kB")]);
    assert!(reading["load"].is_number());

    let stopped = broker.stop();
    let before = sensor.stdout();
    let everyone = [&sensor, &watcher, &workers[0], &workers[1]];
    let lines = |process: &Process| process.stdout().lines().count();
    let counts = everyone.map(lines);
    let broker = stopped.start();
    for (process, count) in everyone.into_iter().zip(counts) {
        wait_until("a client to come back", || lines(process) > count);
    }

    let mut backlog = soon(client.subscribe("sensors/#").group("away")).await.unwrap();
    let mut ids = BTreeSet::new();
    for reading in before.lines() {
        let message = soon(backlog.recv()).await.unwrap();
        assert_eq!(message.text(), reading);
        assert!(ids.insert(message.id()));
    }
    assert!(!ids.is_empty());
    for mut worker in workers {
        worker.signal(Signal::INT);
        let ended = worker.wait();
        assert_eq!((ended.code, &*ended.stderr), (Some(0), "subscribed\n"));
    }
    broker.stop();
}

#[test]
fn scheduled_command() {
    let broker = Setup::new("").start();
    let output = Process::spawn(example("scheduled_command", &[&broker.url("tcp")])).wait();
    assert_has(&output.success(), &["cancelled: open\nreceived: close\n"]);
}

#[test]
fn embedded() {
    let folder = tempfile::tempdir().unwrap();
    let output = Process::spawn(example("embedded", &[folder.path().to_str().unwrap()])).wait();
    assert_has(&output.success(), &["received: hello\nstopped\n"]);
}

#[test]
fn the_request_is_answered() {
    let broker = Broker::start("");
    let printed = Process::spawn(example("request", &[&broker.url("tcp")])).wait().success();
    assert_eq!(printed, "running\n");
}
