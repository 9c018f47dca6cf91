//! Drops `wait` at each await point of a whole conversation, which must come out the same.

use std::fmt::Debug;
use std::ops::DerefMut;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use motemq_client::Qos;
use motemq_client::device::{DatagramClient, Error, StreamClient, WebSocket, acking};
use motemq_client::sans_io::{Config, Event, Loss, Publication};

use super::mock::Mock;
use crate::peer::TestCore;

/// A client, and how to call its `wait`.
trait Driver: DerefMut<Target = TestCore> {
    async fn step(&mut self, mock: Mock, handler: impl FnMut(&mut TestCore, Event));
}

impl<S: embedded_io_async::Read + embedded_io_async::Write> Driver for StreamClient<S, Vec<u8>> {
    async fn step(&mut self, mut mock: Mock, handler: impl FnMut(&mut TestCore, Event)) {
        self.wait(&mut mock, handler).await.unwrap();
    }
}

impl Driver for DatagramClient<Vec<u8>> {
    async fn step(&mut self, mut mock: Mock, handler: impl FnMut(&mut TestCore, Event)) {
        self.wait(&mut mock.clone(), &mut mock, handler).await.unwrap();
    }
}

fn on_stream<S>(stream: S) -> StreamClient<S, Vec<u8>> {
    let mut client = StreamClient::new(vec![0; 256], vec![0; 64], &Config::new(7, 64)).unwrap();
    client.connect(stream, 0);
    client
}

/// Polls `future` until it ends, or until `drop_here` says so. Time passes when nothing else can.
fn run<T>(
    mock: &Mock,
    future: impl Future<Output = T>,
    mut drop_here: impl FnMut() -> bool,
) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..10_000 {
        mock.0.borrow_mut().wake_at = None;
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            mock.0.borrow_mut().yielded = false;
            return Some(output);
        }
        let state = &mut *mock.0.borrow_mut();
        if !std::mem::take(&mut state.yielded) {
            state.now = state.wake_at.expect("it waits for nothing");
        }
        if drop_here() {
            return None;
        }
    }
    panic!("it spins");
}

/// Runs the scripted exchange, and returns how many await points it passed.
fn run_script<D: Driver>(new: impl Fn(&Mock) -> D, drop_at: impl Fn(usize) -> bool) -> usize {
    let mock = Mock::default();
    let mut client = new(&mock);
    client.subscribe("cmd", None, Qos::AtLeastOnce).unwrap();
    client.publish(&Publication::new("sure", b"1")).unwrap();
    client.publish(&Publication::new("maybe", b"2").qos(Qos::AtMostOnce)).unwrap();

    let (mut events, mut points) = (Vec::new(), 0);
    let mut handler = acking(|core: &mut TestCore, event| {
        match event {
            Event::Message(message, _) => {
                events.push(String::from_utf8(message.payload.to_vec()).unwrap());
                if message.payload == b"bad" {
                    core.publish(&Publication::new("complaint", b"")).unwrap();
                    return Err(());
                }
            }
            Event::Connected(_) => events.push("connected".into()),
            Event::Confirmed { number, .. } => events.push(format!("confirmed {number}")),
            other => events.push(format!("{other:?}")),
        }
        Ok(())
    });
    // The second ping shows that the first was answered, and that nothing was left over.
    while mock.0.borrow().received.iter().filter(|frame| *frame == "ping").count() < 2 {
        run(&mock, client.step(mock.clone(), &mut handler), || {
            points += 1;
            drop_at(points)
        });
        assert!(points < 10_000, "it gets nowhere");
    }
    drop(handler);

    let done = "Done { number: 1 }";
    let expected = ["connected", done, "good", "ephemeral", "bad", "confirmed 2", "confirmed 3"];
    assert_eq!(events, expected);
    let state = mock.0.borrow();
    // Whether the first publish was confirmed by the second's time depends on the transport.
    let mut received: Vec<_> =
        state.received.iter().map(|frame| frame.replace("3-0", "3-1")).collect();
    // These two may arrive in any order relative to the rest.
    take_once(&mut received, "qos0 maybe");
    if state.speaks_websocket {
        take_once(&mut received, "pong there?");
    }
    let start = ["hello", "subscribe 1 cmd", "publish 2-0 sure", "ack 1"];
    assert_eq!(received, [start, ["publish 3-1 complaint", "nack 2", "ping", "ping"]].concat());
    assert!(client.is_flushed());
    points
}

fn take_once<T: PartialEq<str> + Debug>(list: &mut Vec<T>, wanted: &str) {
    let index = list.iter().position(|item| item == wanted);
    list.remove(index.unwrap_or_else(|| panic!("{wanted} is not in {list:?}")));
}

fn survives_every_drop<D: Driver>(new: impl Fn(&Mock) -> D, least_points: usize) {
    let points = run_script(&new, |_| false);
    assert!(points >= least_points, "only {points} await points");
    for chosen in 1..=points {
        run_script(&new, |point| point == chosen);
    }
    for every in 1..=5 {
        run_script(&new, |point| point % every == 0);
    }
}

#[test]
fn on_a_stream() {
    survives_every_drop(|mock| on_stream(mock.clone()), 50);
}

#[test]
fn on_a_websocket() {
    let new = |mock: &Mock| {
        mock.0.borrow_mut().speaks_websocket = true;
        on_stream(WebSocket::new(mock.clone(), [0; 320], "pi", "/", 1).unwrap())
    };
    survives_every_drop(new, 200);
}

#[test]
fn on_datagrams() {
    let config = Config::new(7, 64);
    let new = |_: &Mock| DatagramClient::new(vec![0; 256], vec![0; 1200], &config, 0, [1; 32]);
    survives_every_drop(|mock| new(mock).unwrap(), 12);
}

#[test]
fn a_stream_that_takes_nothing_times_out() {
    let mock = Mock::default();
    mock.0.borrow_mut().blocked = true;
    let (mut client, mut clock, mut lost) = (on_stream(mock.clone()), mock.clone(), false);
    let wait = client.wait(&mut clock, |_, event| lost = event == Event::Lost(Loss::TimedOut));
    assert_eq!(run(&mock, wait, || false), Some(Err(Error::Lost)));
    assert_eq!((lost, mock.0.borrow().now), (true, 15_000));
}
