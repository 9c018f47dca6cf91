//! Request and reply, between every kind of client.

use std::time::Duration;

use motemq_client::sans_io::{Event, Publication, Request, RequestError};
use motemq_client::{Client, Error, Qos, Status};
use motemq_test_support::harness::*;

use crate::devices::Device;

const SHORT: Duration = Duration::from_millis(200);

/// Answers each request to `pump` in capitals.
async fn answer_requests(broker: &Broker) {
    create_group(&broker.client().await, "pump", "g").await;
    let url = broker.url("tcp");
    let answering = async move {
        let client = Client::connect(&url).await?;
        let mut requests = client.subscribe("pump").group("g").await?;
        let mut status = client.status();
        loop {
            let request = tokio::select! {
                request = requests.recv() => request?,
                _ = status.wait_for(|it| *it != Status::Connected) => return Ok::<_, Error>(()),
            };
            client.reply(&request, &request.text().to_uppercase())?.pipeline().await?;
        }
    };
    // It has a thread of its own, since the tests block theirs. It ends with the broker.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(answering));
}

#[tokio::test]
async fn each_of_many_requests_gets_its_own_answer_and_leaves_no_filter() {
    let broker = Broker::start("limit.subscriptions = 60");
    answer_requests(&broker).await;
    for builder in [Client::builder(), Client::builder().name("panel").session()] {
        let client = soon(builder.connect(&broker.url("tcp"))).await.unwrap();
        for round in 0..3 {
            let texts = Vec::from_iter((0..50).map(|n| format!("r{round} n{n}")));
            let requests = texts.iter().map(|text| client.request("pump", text).into_future());
            for (text, answer) in texts.iter().zip(futures_util::future::join_all(requests).await) {
                assert_eq!(answer.unwrap().text(), text.to_uppercase());
            }
        }
    }
}

#[test]
fn a_request_that_reaches_nobody_fails_at_once() {
    let broker = Broker::start("");
    let ask = run(&["request", &broker.url("udp"), "pump", "on", "--timeout", "1h"]);
    ask.failure(&["nobody subscribes"]);
}

#[tokio::test]
async fn a_request_waits_for_its_device_and_is_not_carried_out_after_its_timeout() {
    let broker = Broker::start("");
    let client = broker.client().await;
    create_group(&client, "pump", "g").await;
    let late = client.request("pump", "late").timeout(SHORT).await;
    assert_eq!(late.unwrap_err(), Error::Unanswered(RequestError::TimedOut));
    tokio::time::sleep(SHORT).await;

    let mut asking = Process::spawn(motemq(&["request", &broker.url("tcp"), "pump", "status"]));
    tokio::time::sleep(SHORT).await;
    let mut device = Device::connect(&broker, "udp");
    device.core().subscribe("pump", Some("g"), Qos::AtLeastOnce).unwrap();
    device.until(|core, event| {
        let Event::Message(request, _) = event else { return None };
        assert_eq!(request.payload, b"status");
        core.reply(&request, b"running").unwrap()
    });
    device.flush();
    assert_eq!(asking.wait().success(), "running\n");
}

#[tokio::test]
async fn a_request_that_timed_out_in_the_outbox_is_not_carried_out() {
    let broker = Broker::start("");
    let direct = broker.client().await;
    create_group(&direct, "pump", "g").await;

    let mut device = Device::connect(&broker, "tcp");
    let on = Publication::new("pump", b"from the device");
    let request = Request::send(device.core(), 0, &on, "answers", 60_000).unwrap();
    assert_eq!(request.poll(device.core(), 60_000), Err(RequestError::TimedOut));
    device.flush();
    assert_eq!(drain(&direct, "pump", "g").await, [""; 0]);

    // The request is queued as soon as its subscription is accepted, so the line is cut in between.
    let relay = Relay::to(broker.setup.tcp);
    let client = soon(Client::connect(&format!("tcp://{}", relay.address))).await.unwrap();
    let timeout = Duration::from_secs(2);
    let mut asking = client.request("pump", "from tokio").timeout(timeout).into_future();
    assert!(futures_util::FutureExt::now_or_never(&mut asking).is_none());
    soon(client.publish("other", "after the subscription")).await.unwrap();
    relay.cut();
    soon(client.status().wait_for(|it| *it != Status::Connected)).await.unwrap();
    assert_eq!(asking.await.unwrap_err(), Error::Unanswered(RequestError::TimedOut));
    assert!(futures_util::FutureExt::now_or_never(client.flush()).is_none(), "it is still queued");
    relay.restore();
    soon(client.flush()).await.unwrap();
    assert_eq!(drain(&direct, "pump", "g").await, [""; 0]);
}

#[tokio::test]
async fn a_device_asks() {
    let broker = Broker::start("");
    answer_requests(&broker).await;
    let mut device = Device::connect(&broker, "udp");
    // The second filter brings the device its own request.
    for filter in ["answers", "pump"] {
        device.core().subscribe(filter, None, Qos::AtLeastOnce).unwrap();
    }
    let mut ask = |topic| {
        let question = Publication::new(topic, b"time");
        let request = Request::send(device.core(), 0, &question, "answers", 10_000).unwrap();
        device.until(|_, event| Some(request.handle(&event)?.map(|it| it.payload.to_vec())))
    };
    assert_eq!(ask("pump"), Ok(b"TIME".into()));
    assert_eq!(ask("nobody"), Err(RequestError::NoSubscriber));
}

#[cfg(feature = "mqtt")]
#[tokio::test]
async fn mosquittos_clients_ask_and_answer() {
    let broker = Broker::start("");
    let mosquitto = |program: &str, args: &[&str]| {
        let (host, port) = (broker.setup.tcp.ip().to_string(), broker.setup.tcp.port().to_string());
        let mut command = std::process::Command::new(program);
        command.args(["-V", "5", "-h", &host, "-p", &port]).args(args);
        Process::spawn(command).wait().success()
    };
    answer_requests(&broker).await;
    assert_eq!(mosquitto("mosquitto_rr", &["-t", "pump", "-e", "back", "-m", "hi"]), "HI\n");

    let lamp = ["-t", "lamp", "-q", "1", "-c", "-i", "lamp"];
    mosquitto("mosquitto_sub", &[&lamp[..], &["-E"]].concat());
    let mut asking = Process::spawn(motemq(&["request", &broker.url("tcp"), "lamp", "on"]));
    let response_topic =
        mosquitto("mosquitto_sub", &[&lamp[..], &["-C", "1", "-F", "%R"]].concat());
    mosquitto("mosquitto_pub", &["-t", response_topic.trim(), "-m", "lit"]);
    assert_eq!(asking.wait().success(), "lit\n");
}
