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

#[tokio::test]
async fn the_sensor_in_c_publishes_and_takes_commands_between_sleeps() {
    const SECRET: &str = "Kq3vT9xLm2Rw7ZpB4nYc";
    let broker =
        Broker::start(&format!("access.anonymous = 'local'\naccount.attic.secret = '{SECRET}'"));
    let (source, binary) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/sleeper.c"),
        broker.setup.path("sleeper"),
    );
    let mut cc = std::process::Command::new("cc");
    cc.args(["-Wall", "-Wextra", "-Werror", source, "-lsodium", "-o"]).arg(&binary);
    Process::spawn(cc).wait().success();

    let client = broker.client().await;
    let mut readings = soon(client.subscribe("sensors/attic")).await.unwrap();
    let mut command = std::process::Command::new(binary);
    let udp = broker.setup.udp;
    command.args([&udp.ip().to_string(), &udp.port().to_string(), "attic", "1"]);
    let sleeper = Process::spawn(command.env("MOTEMQ_SECRET", SECRET));
    for _ in 0..2 {
        next(&mut readings).await.text().parse::<f64>().unwrap();
    }
    soon(client.publish("commands/attic", "open the vent")).await.unwrap();
    eventually("the command", || sleeper.stdout().contains("open the vent")).await;
}
