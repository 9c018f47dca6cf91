//! Helpers for playing the broker's side in a test.

use motemq_client::sans_io::{Config, Core, DatagramLink, Event, StreamLink};
use motemq_client::wire::datagram::{Datagram, MAX_DATAGRAM};
use motemq_client::wire::options::Options;
use motemq_client::wire::{
    BrokerFrame, ClientFrame, Deliver, Frame, MAGIC, TopicRef, Welcome, split,
};

pub type TestCore = Core<Vec<u8>>;

pub const LIMITS: Welcome = Welcome {
    capabilities: 0,
    max_message: 1 << 20,
    keep_alive_s: 30,
    session_present: false,
    time_ms: 0,
};
pub const WELCOME: BrokerFrame = BrokerFrame::Welcome(LIMITS);
pub const SEED: [u8; 32] = *b"random enough for a test, anyhow";

pub fn core(capacity: usize) -> TestCore {
    Core::new(vec![0; capacity], &Config::new(7, 256)).unwrap()
}

pub fn encode(frames: &[BrokerFrame]) -> Vec<u8> {
    let mut bytes = vec![0; frames.iter().map(Frame::encoded_len).sum()];
    frames.iter().fold(0, |at, frame| at + frame.encode(&mut bytes[at..]).unwrap());
    bytes
}

pub fn confirm(number: u64) -> BrokerFrame<'static> {
    BrokerFrame::Confirm { number, id: 100 + number, matched: true }
}

pub fn deliver<'a>(tag: u64, subscription: u64, topic: &'a str, text: &'a str) -> BrokerFrame<'a> {
    let (options, payload) = (Options::NONE, text.as_bytes());
    let (id, attempt, retained) = (tag, 1, false);
    BrokerFrame::Deliver(Deliver {
        tag,
        subscription,
        id,
        attempt,
        retained,
        topic,
        options,
        payload,
    })
}

/// A short description of each complete frame that a client sent.
pub fn describe(bytes: &[u8]) -> Vec<String> {
    let mut bytes = bytes.strip_prefix(&MAGIC).unwrap_or(bytes);
    std::iter::from_fn(|| split(&mut bytes).unwrap()).map(describe_frame).collect()
}

pub fn describe_frame(body: &[u8]) -> String {
    match ClientFrame::decode(body).unwrap().unwrap() {
        ClientFrame::Hello(_) => "hello".into(),
        ClientFrame::Publish(publish) => {
            let topic = match publish.topic {
                TopicRef::Name(name) => name.into(),
                TopicRef::Alias(alias) => format!("@{alias}"),
            };
            match publish.receipt {
                Some(receipt) => format!("publish {}-{} {topic}", receipt.number, receipt.behind),
                None => format!("qos0 {topic}"),
            }
        }
        ClientFrame::Brief { alias, .. } => format!("brief @{alias}"),
        ClientFrame::Alias { alias, topic, .. } => format!("alias @{alias} {topic}"),
        ClientFrame::Subscribe { number, filter, .. } => format!("subscribe {number} {filter}"),
        ClientFrame::Unsubscribe { number, filter, .. } => format!("unsubscribe {number} {filter}"),
        ClientFrame::Ack { tag } => format!("ack {tag}"),
        ClientFrame::Nack { tag } => format!("nack {tag}"),
        ClientFrame::Window { window } => format!("window {window}"),
        ClientFrame::Cancel { number, id } => format!("cancel {number} {id}"),
        ClientFrame::DeleteGroup { number, group, .. } => format!("delete {number} {group}"),
        ClientFrame::Save { number } => format!("save {number}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// Leaks the bytes, so that the events that borrow them can be returned.
fn leak(bytes: Vec<u8>) -> &'static mut [u8] {
    bytes.leak()
}

/// A core on a stream, with its clock.
pub struct OnStream {
    pub core: TestCore,
    pub link: StreamLink,
    pub now: u64,
}

impl OnStream {
    /// Connected, with the hello sent and answered.
    pub fn connected(mut core: TestCore) -> Self {
        let mut this = Self { link: StreamLink::open(&mut core, 0), core, now: 0 };
        assert_eq!(this.sent(), ["hello"]);
        assert_eq!(this.receive(&[WELCOME]), [Event::Connected(LIMITS)]);
        this
    }

    pub fn reconnect(&mut self) {
        self.link = StreamLink::open(&mut self.core, self.now);
    }

    pub fn sent(&mut self) -> Vec<String> {
        let bytes = self.link.poll_transmit(&mut self.core).to_vec();
        self.link.handle_sent(&mut self.core, self.now, bytes.len());
        describe(&bytes)
    }

    pub fn receive(&mut self, frames: &[BrokerFrame]) -> Vec<Event<'static>> {
        let mut input = &*leak(encode(frames));
        std::iter::from_fn(|| self.link.handle_input(&mut self.core, self.now, &mut input))
            .collect()
    }

    pub fn wait_for_deadline(&mut self) -> Option<Event<'static>> {
        self.now = self.link.deadline(&self.core).unwrap();
        self.link.handle_timeout(&mut self.core, self.now)
    }
}

/// A core on datagrams, with its clock.
pub struct OnDatagrams {
    pub core: TestCore,
    pub link: DatagramLink,
    pub now: u64,
}

impl OnDatagrams {
    pub fn new(mut core: TestCore) -> Self {
        Self { link: DatagramLink::open(&mut core, 0, SEED).unwrap(), core, now: 0 }
    }

    pub fn datagrams(&mut self) -> Vec<Vec<u8>> {
        let mut out = [0; MAX_DATAGRAM];
        let next =
            || self.link.poll_transmit(&mut self.core, self.now, &mut out).map(<[u8]>::to_vec);
        std::iter::from_fn(next).collect()
    }

    pub fn receive(&mut self, datagram: Vec<u8>) -> Vec<Event<'static>> {
        let mut incoming = self.link.handle_datagram(&mut self.core, self.now, leak(datagram));
        std::iter::from_fn(|| self.link.poll_event(&mut self.core, self.now, &mut incoming))
            .collect()
    }

    pub fn wait_for_deadline(&mut self) -> Option<Event<'static>> {
        self.now = self.link.deadline(&self.core).unwrap();
        self.link.handle_timeout(&mut self.core, self.now)
    }
}

pub fn datagram(header: Datagram, frames: &[BrokerFrame]) -> Vec<u8> {
    let mut bytes = vec![0; MAX_DATAGRAM];
    let len = header.encode(&mut bytes).unwrap();
    bytes.truncate(len);
    bytes.extend(encode(frames));
    bytes
}
