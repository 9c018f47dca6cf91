//! Clients that others wrote, through a restart and a `kill -9` in mid-session.

use std::process::Command;

use motemq_test_support::harness::{Broker, Process, Signal, python, wait_until};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mqtt/clients");
/// How many messages the scripts send to themselves.
const COUNT: usize = 600;

fn mosquitto(program: &str, broker: &Broker, args: &str) -> Command {
    let (mut command, address) = (Command::new(program), broker.setup.tcp);
    command.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    command.args(args.split(' '));
    command
}

#[test]
fn mosquittos_clients_keep_a_session_in_every_version() {
    for version in ["31", "311", "5"] {
        let mut broker = Broker::start("");
        let session = format!("-V {version} -i device -c -q 2 -t a/#");
        Process::spawn(mosquitto("mosquitto_sub", &broker, &format!("{session} -E")))
            .wait()
            .success();
        for (qos, end) in [(1, Signal::TERM), (2, Signal::KILL)] {
            let args = format!("-V {version} -q {qos} -t a/b -m at{qos}");
            Process::spawn(mosquitto("mosquitto_pub", &broker, &args)).wait().success();
            broker = broker.end(end).start();
        }
        let subscriber = mosquitto("mosquitto_sub", &broker, &format!("{session} -v -C 2"));
        assert_eq!(Process::spawn(subscriber).wait().success(), "a/b at1\na/b at2\n");
    }
}

/// The script prints each number as it comes back at QoS 2.
fn assert_exactly_once(script: impl Fn(&Broker) -> Command) {
    let mut broker = Broker::start("");
    let mut command = script(&broker);
    command.arg(COUNT.to_string());
    let mut client = Process::spawn(command);
    for (seen, end) in [(COUNT / 4, Signal::KILL), (COUNT / 2, Signal::TERM)] {
        wait_until("more messages", || client.stdout().lines().count() >= seen);
        broker = broker.end(end).start();
    }
    let numbers: Vec<usize> = client.wait().success().lines().map(|n| n.parse().unwrap()).collect();
    assert_eq!(numbers, (0..COUNT).collect::<Vec<_>>());
}

fn paho(version: &str, transport: &str) {
    assert_exactly_once(|broker| {
        let (mut command, address) = (Command::new(python()), broker.setup.tcp);
        command.arg(format!("{FOLDER}/echo.py"));
        command.args([&address.ip().to_string(), &address.port().to_string(), version, transport]);
        command
    });
}

fn mqtt_js(version: &str) {
    let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-node/node_modules");
    assert!(std::fs::exists(modules).unwrap(), "MQTT.js is not installed; use tests/run");
    assert_exactly_once(|broker| {
        let mut command = Command::new("node");
        command.env("NODE_PATH", modules).arg(format!("{FOLDER}/echo.js"));
        command.args([&broker.url("ws"), version]);
        command
    });
}

#[test]
fn paho_is_exactly_once_in_3_1_1() {
    paho("4", "tcp");
}

#[test]
fn paho_is_exactly_once_in_5_over_websocket() {
    paho("5", "websockets");
}

#[test]
fn mqtt_js_is_exactly_once_in_3_1_1_over_websocket() {
    mqtt_js("4");
}

#[test]
fn mqtt_js_is_exactly_once_in_5_over_websocket() {
    mqtt_js("5");
}
