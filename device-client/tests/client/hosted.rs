//! The tokio client against a scripted broker on loopback.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use motemq_client::wire::{BrokerFrame, MAGIC, split};
use motemq_client::{Builder, Client, Code, Error, Status, Subscribe, Subscription};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::join;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::peer::{WELCOME, confirm, deliver, describe_frame, encode};

const TIMEOUT: Duration = Duration::from_secs(20);

struct Broker {
    listener: TcpListener,
    stream: TcpStream,
    input: Vec<u8>,
}

impl Broker {
    async fn with(builder: Builder) -> (Client, Self) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("tcp://localhost:{}", listener.local_addr().unwrap().port());
        let (client, broker) = join!(builder.connect(&url), Self::accept(listener));
        (client.unwrap(), broker)
    }

    async fn accept(listener: TcpListener) -> Self {
        let (mut stream, _) = timeout(TIMEOUT, listener.accept()).await.unwrap().unwrap();
        stream.set_nodelay(true).unwrap();
        assert_eq!(stream.read_u32().await.unwrap().to_be_bytes(), MAGIC);
        let mut broker = Self { listener, stream, input: Vec::new() };
        broker.expect(&["hello"]).await;
        broker.send(&[WELCOME]).await;
        broker
    }

    async fn restart(self) -> Self {
        drop(self.stream);
        Self::accept(self.listener).await
    }

    async fn send(&mut self, frames: &[BrokerFrame<'_>]) {
        self.stream.write_all(&encode(frames)).await.unwrap();
    }

    async fn next(&mut self) -> String {
        loop {
            let mut input = &self.input[..];
            if let Some(frame) = split(&mut input).unwrap().map(describe_frame) {
                self.input = input.to_vec();
                return frame;
            }
            let read = timeout(TIMEOUT, self.stream.read_buf(&mut self.input)).await;
            assert!(read.unwrap().unwrap() > 0, "the client hung up");
        }
    }

    async fn expect(&mut self, frames: &[&str]) {
        for frame in frames {
            assert_eq!(self.next().await, *frame);
        }
    }

    async fn grant(&mut self, subscribe: Subscribe<'_>) -> Subscription {
        let granting = async {
            let frame = self.next().await;
            let number = frame.strip_prefix("subscribe ").unwrap().split(' ').next().unwrap();
            self.send(&[BrokerFrame::Done { number: number.parse().unwrap() }]).await;
        };
        join!(subscribe.into_future(), granting).0.unwrap()
    }

    /// A round trip, which shows that the client has read what was said, and sent nothing else.
    async fn sync(&mut self, client: &Client) {
        let answering = async {
            let frame = self.next().await;
            let number = frame.strip_prefix("save ").expect(&frame).parse().unwrap();
            self.send(&[BrokerFrame::Done { number }]).await;
        };
        join!(client.save(), answering).0.unwrap();
    }
}

#[tokio::test]
async fn a_reconnect_resubscribes_resends_and_voids_old_deliveries() {
    let (client, mut broker) = Broker::with(Client::builder()).await;
    let mut jobs = broker.grant(client.subscribe("jobs").group("g").manual_ack()).await;
    broker.send(&[deliver(1, 1, "jobs", "taken"), deliver(2, 1, "jobs", "waiting")]).await;
    let taken = jobs.recv().await.unwrap();
    let pending = client.publish("t", "x").pipeline().await.unwrap();
    broker.expect(&["publish 2-0 t"]).await;

    let mut status = client.status();
    let away = status.wait_for(|status| matches!(status, Status::Reconnecting(_)));
    let (mut broker, was_away) = join!(broker.restart(), away.map(|seen| seen.is_ok()));
    assert!(was_away);
    broker.expect(&["subscribe 1 jobs", "publish 2-0 t"]).await;
    broker.send(&[confirm(2), deliver(1, 1, "jobs", "again")]).await;
    assert_eq!(pending.await.unwrap().id, 102);
    taken.ack();
    let again = jobs.recv().await.unwrap();
    assert_eq!(again.text(), "again");
    again.nack();
    broker.expect(&["nack 1"]).await;
}

#[tokio::test]
async fn overlapping_filters_share_one_ack() {
    let (client, mut broker) = Broker::with(Client::builder()).await;
    let mut all = broker.grant(client.subscribe("#")).await;
    let mut some = broker.grant(client.subscribe("a/+")).await;
    assert_eq!(client.subscribe("#").await.unwrap_err(), Error::AlreadySubscribed);
    broker.send(&[deliver(1, 0, "a/b", "both"), deliver(2, 0, "c", "one")]).await;
    assert_eq!(all.recv().await.unwrap().text(), "both");
    assert_eq!(all.recv().await.unwrap().text(), "one");
    broker.expect(&["ack 2"]).await;
    assert_eq!(some.next().await.unwrap().unwrap().text(), "both");
    drop(some);
    broker.expect(&["ack 1", "unsubscribe 3 a/+"]).await;
}

#[tokio::test]
async fn a_handler_acks_and_its_error_or_panic_nacks() {
    let (client, mut broker) = Broker::with(Client::builder()).await;
    let jobs = broker.grant(client.subscribe("jobs").group("g")).await;
    tokio::spawn(jobs.handle(|message| async move {
        assert_ne!(message.text(), "panic");
        message.text().parse::<u8>().map(drop)
    }));
    let jobs = [(1, "7"), (2, "seven"), (3, "panic")];
    broker.send(&jobs.map(|(tag, text)| deliver(tag, 1, "jobs", text))).await;
    broker.expect(&["ack 1", "nack 2", "nack 3", "unsubscribe 2 jobs"]).await;
}

#[tokio::test]
async fn a_sessions_backlog_waits_for_its_subscription() {
    let (client, mut broker) = Broker::with(Client::builder().name("n").session()).await;
    broker.sync(&client).await;
    let first = broker.grant(client.subscribe("a")).await;
    broker.expect(&["window 16"]).await;
    broker.send(&[deliver(1, 0, "b", "early"), deliver(2, 0, "a", "unread")]).await;
    broker.sync(&client).await;
    drop(first);
    broker.sync(&client).await;

    let mut second = broker.grant(client.subscribe("b")).await;
    assert_eq!(second.recv().await.unwrap().text(), "early");
    assert_eq!(client.subscribe("a").await.unwrap().recv().await.unwrap().text(), "unread");
    broker.expect(&["ack 1", "ack 2"]).await;
}

#[tokio::test]
async fn an_unclaimed_backlog_times_out_and_is_not_lost() {
    let (client, mut broker) = Broker::with(Client::builder().name("n").session()).await;
    let _first = broker.grant(client.subscribe("a")).await;
    broker.expect(&["window 16"]).await;
    broker.send(&[deliver(1, 0, "b", "returned"), deliver(0, 0, "b", "kept")]).await;
    broker.sync(&client).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(11)).await;
    tokio::time::resume();
    broker.expect(&["nack 1"]).await;
    let mut late = broker.grant(client.subscribe("b")).await;
    assert_eq!(late.recv().await.unwrap().text(), "kept");
}

#[tokio::test]
async fn falling_behind_pauses_deliveries_but_not_confirms() {
    let (client, mut broker) = Broker::with(Client::builder().inbox_limit(100_000)).await;
    let mut flood = broker.grant(client.subscribe("t")).await;
    let large = "x".repeat(150_000);
    broker.send(&[deliver(0, 0, "t", &large)]).await;
    broker.expect(&["window 0"]).await;
    broker.sync(&client).await;
    assert_eq!(flood.recv().await.unwrap().text(), large);
    broker.expect(&["window 16"]).await;
}

#[tokio::test]
async fn a_full_outbox_holds_publishers_until_a_confirm() {
    let (client, mut broker) = Broker::with(Client::builder().outbox_limit(100_000)).await;
    let payload = vec![0; 60_000];
    let first = client.publish("t", &payload).pipeline().await.unwrap();
    broker.expect(&["publish 1-0 t"]).await;
    assert!(client.publish("t", &payload).pipeline().now_or_never().is_none());
    let script = [confirm(1)];
    join!(client.publish("t", &payload).pipeline(), broker.send(&script)).0.unwrap();
    assert!(first.await.is_ok());
    broker.expect(&["publish 2-0 t"]).await;
    let error = client.publish("t", &vec![0; 100_000]).await.unwrap_err();
    assert!(error.to_string().contains("must hold"), "{error}");
}

#[tokio::test]
async fn close_flushes_before_its_goodbye() {
    let (client, mut broker) = Broker::with(Client::builder()).await;
    client.publish("t", "x").pipeline().await.unwrap();
    client.publish("t", "x").at_most_once().await.unwrap();
    let script = async move {
        broker.expect(&["publish 1-0 t", "qos0 t"]).await;
        assert!(broker.next().now_or_never().is_none());
        broker.send(&[confirm(1)]).await;
        broker.expect(&["goodbye"]).await;
    };
    assert_eq!(join!(client.close(), script).0, Ok(()));
    assert_eq!(client.publish("t", "x").await, Err(Error::Closed));
}

#[tokio::test]
async fn closing_with_the_broker_away_reports_what_is_unconfirmed() {
    let (client, broker) = Broker::with(Client::builder()).await;
    let pending = client.publish("t", "x").pipeline().await.unwrap();
    drop(broker);
    tokio::time::pause();
    assert_eq!(client.close().await, Err(Error::Unflushed));
    assert_eq!(pending.await, Err(Error::Unflushed));
}

#[tokio::test]
async fn dropping_the_last_handle_says_goodbye() {
    let (client, mut broker) = Broker::with(Client::builder()).await;
    let jobs = broker.grant(client.subscribe("jobs").group("g")).await;
    drop((client, jobs));
    broker.expect(&["goodbye"]).await;
}

#[tokio::test]
async fn a_deleted_group_or_a_final_close_ends_what_waits() {
    let (client, mut broker) = Broker::with(Client::builder()).await;
    let mut jobs = broker.grant(client.subscribe("jobs").group("g")).await;
    let mut watch = broker.grant(client.subscribe("t")).await;
    broker.send(&[BrokerFrame::Refuse { number: 1, code: Code::GROUP_DELETED, reason: "" }]).await;
    assert_eq!(jobs.next().await.unwrap().unwrap_err().code(), Some(Code::GROUP_DELETED));
    assert!(jobs.next().await.is_none());

    let pending = client.publish("t", "x").pipeline().await.unwrap();
    broker.send(&[BrokerFrame::Close { code: Code::TAKEN_OVER, reason: "a\nb" }]).await;
    let error = pending.await.unwrap_err();
    assert_eq!(error.to_string(), "the broker closed the connection: a\u{FFFD}b (taken-over)");
    assert_eq!(watch.recv().await.unwrap_err(), error);
    assert_eq!(*client.status().borrow(), Status::Closed(error));
}

/// A paused clock moves only while every task waits, so this also shows that none spins.
#[tokio::test(start_paused = true)]
async fn a_silent_peer_fails_the_first_connection_within_ten_seconds() {
    let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let (tcp, udp) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
    for url in [format!("tcp://{tcp}"), format!("ws://{tcp}"), format!("udp://{udp}")] {
        let connecting = timeout(Duration::from_secs(10), Client::connect(&url));
        let error = connecting.await.unwrap().unwrap_err();
        assert_eq!(error, Error::Connect { url, reason: "no answer in time".into() });
    }
}

#[tokio::test]
async fn several_urls_fail_over_with_subscriptions_and_unconfirmed_publishes() {
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (dead, first, second) = (bind().await, bind().await, bind().await);
    let urls = [&dead, &first, &second].map(|it| format!("tcp://{}", it.local_addr().unwrap()));
    let list = urls.join(", ");
    let hang_up = async { drop(dead.accept().await) };
    let (client, (), mut broker) = join!(Client::connect(&list), hang_up, Broker::accept(first));
    let client = client.unwrap();
    let accept = async {
        broker.expect(&["subscribe 1 t"]).await;
        broker.send(&[BrokerFrame::Done { number: 1 }]).await;
    };
    let (_subscription, ()) = join!(client.subscribe("t").into_future(), accept);
    let pending = client.publish("t", "x").pipeline().await.unwrap();
    broker.expect(&["publish 2-0 t"]).await;
    // The client stays with a broker for as long as it can be reached.
    let mut broker = broker.restart().await;
    broker.expect(&["subscribe 1 t", "publish 2-0 t"]).await;
    drop(broker);
    let mut broker = Broker::accept(second).await;
    broker.expect(&["subscribe 1 t", "publish 2-0 t"]).await;
    broker.send(&[confirm(2)]).await;
    assert_eq!(pending.await.unwrap().id, 102);
}

#[tokio::test]
async fn a_list_of_urls_that_is_of_no_use_says_why() {
    let error = async |urls| Client::connect(urls).await.unwrap_err().to_string();
    assert!(error("tcp://127.0.0.1:1,udp://127.0.0.1:1").await.contains("list only udp://"));
    assert!(error("tcp://127.0.0.1,localhost").await.contains("no valid host"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let both = format!("tcp://{address},ws://{address}");
    assert!(error(&both).await.contains(&format!("tcp://{address} or ws://{address}")));
}
