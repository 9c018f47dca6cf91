//! What a device with little memory meets: large messages, refusals and resets.

use motemq_client::sans_io::{
    Event, OfflineBuffer, Progress, Publication, Transfer, TransferError, WhenFull,
};
use motemq_client::{Code, Qos};
use motemq_test_support::harness::*;
use motemq_wire::{BrokerFrame, ClientFrame, Hello, Will, options::Options};

use crate::devices::Device;

#[tokio::test]
async fn the_sender_is_told_of_a_message_that_no_subscriber_can_take() {
    let broker = Broker::start("");
    let client = broker.client().await;
    for transport in ["udp", "tcp"] {
        let mut device = Device::connect(&broker, transport);
        device.core().subscribe(transport, Some("g"), Qos::AtLeastOnce).unwrap();
        device.subscribed();
        let error = soon(client.publish(transport, &vec![0; 300_000])).await.unwrap_err();
        assert_eq!(error.code(), Some(Code::TOO_LARGE));
        assert_has(&error.to_string(), &["256 bytes", "in pieces"]);

        // Around the limit, each message either arrives or is refused.
        let mut accepted = 0;
        for len in 225..260 {
            if soon(client.publish(transport, &vec![0; len])).await.is_ok() {
                let arrived = device.until(|_, event| match event {
                    Event::Message(message, _) => Some(message.payload.len()),
                    _ => None,
                });
                assert_eq!(arrived, len);
                accepted += 1;
            }
        }
        assert!((5..30).contains(&accepted), "{accepted}");

        let mut large = soon(client.subscribe(transport)).await.unwrap();
        soon(client.publish(transport, &vec![0; 300_000])).await.unwrap();
        assert_eq!(next(&mut large).await.payload().len(), 300_000);
    }

    // A mere watcher makes nobody's publish fail.
    let mut watcher = Device::connect(&broker, "udp");
    watcher.core().subscribe("watched", None, Qos::AtLeastOnce).unwrap();
    watcher.subscribed();
    soon(client.publish("watched", &[0; 1000])).await.unwrap();
}

fn fetch(broker: &Broker, transport: &str, topic: &str) -> Result<Vec<u8>, TransferError> {
    let (mut transfer, mut bytes) = (Transfer::new(topic, Progress::default()), Vec::new());
    Device::connect(broker, transport).until(|core, event| {
        let mut step = || {
            bytes.extend(transfer.handle(&event)?.map_or(&[][..], |piece| piece.payload));
            transfer.poll(core).map(|()| transfer.progress().is_complete().then(|| bytes.clone()))
        };
        step().transpose()
    })
}

#[tokio::test]
async fn a_transfer_works_on_any_transport_and_within_the_rights() {
    let broker = Broker::start("[anonymous]\npublish = ['#']\nsubscribe = ['open/#']");
    let image = Vec::from_iter((0..5_000_u32).map(|n| (n % 251) as u8));
    for topic in ["open/image", "secret"] {
        soon(broker.client().await.publish(topic, &image).retain()).await.unwrap();
    }
    for transport in ["tcp", "ws", "udp"] {
        assert_eq!(fetch(&broker, transport, "open/image").as_ref(), Ok(&image));
    }
    assert_eq!(fetch(&broker, "udp", "open/none"), Err(TransferError::Refused(Code::NOT_FOUND)));
    assert_eq!(fetch(&broker, "udp", "secret"), Err(TransferError::Refused(Code::NOT_ALLOWED)));

    let mut raw = Raw::hello(&broker, Hello { max_frame: 64, ..HELLO });
    for (offset, len) in [(0, 7), (4_998, 2), (u32::MAX, 0)] {
        let read = ClientFrame::Read { number: 1, topic: "open/image", offset, len: u16::MAX };
        assert!(matches!(raw.ask(read), BrokerFrame::Piece(piece) if piece.payload.len() == len));
    }
}

#[test]
#[ignore = "it needs RELEASED_MOTEMQ"]
fn a_transfer_says_that_the_released_broker_has_none() {
    let broker = Setup::new("").start_released();
    assert_eq!(fetch(&broker, "udp", "image"), Err(TransferError::Unsupported));
}

#[tokio::test]
async fn readings_that_are_refused_are_kept_and_sent_again() {
    let broker = Broker::start("queue.quota = '1KiB'");
    let client = broker.client().await;
    create_group(&client, "t", "g").await;
    let mut device = Device::connect(&broker, "udp");
    let mut buffer = OfflineBuffer::open([0; 4096], WhenFull::DropOldest).unwrap();
    let readings = Vec::from_iter((0..30).map(|n| format!("{n:02}")));
    for payload in readings.iter().map(String::as_bytes).chain([&[0; 2000][..]]) {
        buffer.publish(device.core(), 0, &Publication::new("t", payload)).unwrap();
    }
    let mut was_refused = false;
    device.until(|core, event| {
        buffer.handle(core, 0, &event);
        was_refused |= matches!(event, Event::Refused { .. });
        (was_refused && core.is_flushed()).then_some(())
    });
    let mut arrived = Vec::new();
    let mut worker = soon(client.subscribe("t").group("g")).await.unwrap();
    while arrived.len() + buffer.pending() < 31 {
        arrived.push(next(&mut worker).await.text().into_owned());
    }
    soon(client.save()).await.unwrap();

    buffer.poll(device.core(), 5_000);
    device.until(|core, event| {
        buffer.handle(core, 5_000, &event);
        (buffer.pending() == 0).then_some(())
    });
    while arrived.len() < 30 {
        arrived.push(next(&mut worker).await.text().into_owned());
    }
    assert_eq!((arrived, buffer.dropped(), buffer.rejected()), (readings, 0, 1));
}

#[tokio::test]
async fn a_named_device_that_resets_gets_its_commands_in_order_and_leaves_no_will() {
    let broker = Broker::start("");
    let client = broker.client().await;
    create_group(&client, "gone", "g").await;
    let start = |epoch| {
        let will = Will { qos: Qos::AtLeastOnce, retain: false, topic: "gone", payload: b"!" };
        let mut raw =
            Raw::hello(&broker, Hello { name: "valve", epoch, will: Some(will), ..HELLO });
        let (qos, group, options) = (Qos::AtLeastOnce, Some("g"), Options::NONE);
        raw.write(&encode(ClientFrame::Subscribe { number: 1, qos, filter: "v", group, options }));
        raw
    };
    let mut before_reset = start(1);
    before_reset.receive();
    soon(client.publish("v", "open")).await.unwrap();
    let mut after_reset = start(2);
    soon(client.publish("v", "close")).await.unwrap();
    let commands = std::iter::repeat_with(|| match after_reset.receive() {
        BrokerFrame::Deliver(command) => Some(command.payload.to_vec()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(commands.flatten().take(2)), [&b"open"[..], b"close"]);
    assert_eq!(drain(&client, "gone", "g").await, [""; 0]);
}

#[test]
fn forbidden_readings_give_way_to_others_and_no_reading_goes_in_vain() {
    let broker = Broker::start("anonymous.publish = ['ok/#']");
    let mut device = Device::connect(&broker, "udp");
    let mut buffer = OfflineBuffer::open([0; 256], WhenFull::DropNewest).unwrap();
    for _ in 0..20 {
        buffer.publish(device.core(), 0, &Publication::new("secret", b"1")).unwrap();
    }
    device.until(|core, event| {
        buffer.handle(core, 0, &event);
        (matches!(event, Event::Refused { .. }) && core.is_flushed()).then_some(())
    });
    buffer.publish(device.core(), 0, &Publication::new("ok/1", b"1")).unwrap();
    device.until(|_, event| matches!(event, Event::Confirmed { .. }).then_some(()));

    let mut offline = Device::connect(&broker, "udp");
    let mut buffer = OfflineBuffer::open([0; 4096], WhenFull::DropOldest).unwrap();
    for topic in (0..96).map(|n| n % 32).chain([32]) {
        buffer.publish(offline.core(), 0, &Publication::new(&format!("ok/{topic}"), b"1")).unwrap();
    }
    assert_eq!((buffer.pending(), buffer.dropped()), (96, 1));
}
