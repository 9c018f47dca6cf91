//! Drops `wait` at each await point of a whole conversation, which must come out the same.

use std::fmt::Debug;
use std::ops::DerefMut;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use motemq_client::Qos;
use motemq_client::device::{DatagramClient, Error, StreamClient, WebSocket, acking};
use motemq_client::sans_io::{Config, Event, Loss, Publication};

use crate::peer::TestCore;
use crate::pretend::World;

/// A client, and how to call its `wait`.
trait Driver: DerefMut<Target = TestCore> {
    async fn step(&mut self, world: World, handler: impl FnMut(&mut TestCore, Event));
}

impl<S: embedded_io_async::Read + embedded_io_async::Write> Driver for StreamClient<S, Vec<u8>> {
    async fn step(&mut self, mut world: World, handler: impl FnMut(&mut TestCore, Event)) {
        self.wait(&mut world, handler).await.unwrap();
    }
}

impl Driver for DatagramClient<Vec<u8>> {
    async fn step(&mut self, mut world: World, handler: impl FnMut(&mut TestCore, Event)) {
        self.wait(&mut world.clone(), &mut world, handler).await.unwrap();
    }
}

fn on_stream<S>(stream: S) -> StreamClient<S, Vec<u8>> {
    let mut client = StreamClient::new(vec![0; 256], vec![0; 64], &Config::new(7, 64)).unwrap();
    client.connect(stream, 0);
    client
}

/// Polls `future` until it ends, or until `drop_here` says so. Time passes when nothing else can.
fn run<T>(
    world: &World,
    future: impl Future<Output = T>,
    mut drop_here: impl FnMut() -> bool,
) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..10_000 {
        world.0.borrow_mut().alarm = None;
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            world.0.borrow_mut().hesitated = false;
            return Some(output);
        }
        let state = &mut *world.0.borrow_mut();
        if !std::mem::take(&mut state.hesitated) {
            state.now = state.alarm.expect("it waits for nothing");
        }
        if drop_here() {
            return None;
        }
    }
    panic!("it spins");
}

/// Holds the conversation, and returns how many await points it passed.
fn converse<D: Driver>(new: impl Fn(&World) -> D, drop_at: impl Fn(usize) -> bool) -> usize {
    let world = World::default();
    let mut client = new(&world);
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
    while world.0.borrow().heard.iter().filter(|frame| *frame == "ping").count() < 2 {
        run(&world, client.step(world.clone(), &mut handler), || {
            points += 1;
            drop_at(points)
        });
        assert!(points < 10_000, "it gets nowhere");
    }
    drop(handler);

    let done = "Done { number: 1 }";
    let expected = ["connected", done, "good", "fleeting", "bad", "confirmed 2", "confirmed 3"];
    assert_eq!(events, expected);
    let state = world.0.borrow();
    // Whether the first publish was confirmed by the second's time depends on the transport.
    let mut heard: Vec<_> = state.heard.iter().map(|frame| frame.replace("3-0", "3-1")).collect();
    // These two keep no order with the rest.
    take_once(&mut heard, "loose maybe");
    if state.speaks_websocket {
        take_once(&mut heard, "pong there?");
    }
    let start = ["hello", "subscribe 1 cmd", "publish 2-0 sure", "ack 1"];
    assert_eq!(heard, [start, ["publish 3-1 complaint", "nack 2", "ping", "ping"]].concat());
    assert!(client.is_flushed());
    points
}

fn take_once<T: PartialEq<str> + Debug>(list: &mut Vec<T>, wanted: &str) {
    let place = list.iter().position(|item| item == wanted);
    list.remove(place.unwrap_or_else(|| panic!("{wanted} is not in {list:?}")));
}

fn survives_every_drop<D: Driver>(new: impl Fn(&World) -> D, least_points: usize) {
    let points = converse(&new, |_| false);
    assert!(points >= least_points, "only {points} await points");
    for chosen in 1..=points {
        converse(&new, |point| point == chosen);
    }
    for every in 1..=5 {
        converse(&new, |point| point % every == 0);
    }
}

#[test]
fn on_a_stream() {
    survives_every_drop(|world| on_stream(world.clone()), 50);
}

#[test]
fn on_a_websocket() {
    let new = |world: &World| {
        world.0.borrow_mut().speaks_websocket = true;
        on_stream(WebSocket::new(world.clone(), [0; 320], "pi", "/", 1).unwrap())
    };
    survives_every_drop(new, 200);
}

#[test]
fn on_datagrams() {
    let config = Config::new(7, 64);
    let new = |_: &World| DatagramClient::new(vec![0; 256], vec![0; 1200], &config, 0, [1; 32]);
    survives_every_drop(|world| new(world).unwrap(), 12);
}

#[test]
fn a_stream_that_takes_nothing_times_out() {
    let world = World::default();
    world.0.borrow_mut().clogged = true;
    let (mut client, mut clock, mut lost) = (on_stream(world.clone()), world.clone(), false);
    let wait = client.wait(&mut clock, |_, event| lost = event == Event::Lost(Loss::TimedOut));
    assert_eq!(run(&world, wait, || false), Some(Err(Error::Lost)));
    assert_eq!((lost, world.0.borrow().now), (true, 15_000));
}
