//! What tests send, and what comes back.

use motemq::internals::engine::{ClientSettings, Connect, Delivery, Due, Name, Qos, Session};
use motemq_wire::{Code, Receipt};

/// A delivery.
#[derive(Clone, Debug)]
pub struct Received {
    /// When it came, by the steady clock.
    pub at: u64,
    pub id: u64,
    pub tag: u64,
    pub attempt: u32,
    pub from_retained: bool,
    pub topic: String,
    pub text: String,
}

/// Any other output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Confirm { id: u64, matched: bool },
    Done,
    Refuse(Code, String),
    Pong,
    Probe,
    Close(Code),
}

/// A message to publish.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub text: &'a str,
    pub qos: Qos,
    pub retain: bool,
    pub due: Option<Due>,
    pub ttl: Option<u64>,
    /// Overrides the next publish number.
    pub receipt: Option<Receipt>,
}

pub fn qos1<'a>(topic: &'a str, text: &'a str) -> Outgoing<'a> {
    Outgoing {
        topic,
        text,
        qos: Qos::AtLeastOnce,
        retain: false,
        due: None,
        ttl: None,
        receipt: None,
    }
}

pub fn qos0<'a>(topic: &'a str, text: &'a str) -> Outgoing<'a> {
    Outgoing { qos: Qos::AtMostOnce, ..qos1(topic, text) }
}

/// A nameless client with a window of 64, whose frames add nothing to a payload.
pub fn hello() -> Connect<'static> {
    let frame_len = |delivery: &Delivery| delivery.message.payload().len();
    let settings =
        ClientSettings { epoch: 0, window: 64, max_frame: usize::MAX, frame_len, keep_alive: 0 };
    Connect { account: None, name: None, session: None, will: None, settings }
}

pub fn persistent(name: &str) -> Connect<'static> {
    Connect {
        name: Some(Name::client(name).unwrap()),
        session: Some(Session::default()),
        ..hello()
    }
}

/// The id that a publish was confirmed with.
#[track_caller]
pub fn confirmed(answer: Option<Answer>) -> u64 {
    let Some(Answer::Confirm { id, .. }) = answer else { panic!("{answer:?} is no confirm") };
    id
}

/// The reason for a refusal, which must have this code.
#[track_caller]
pub fn refused(answer: Option<Answer>, code: Code) -> String {
    match answer {
        Some(Answer::Refuse(actual, reason)) if actual == code => reason,
        other => panic!("{other:?} is no refusal as {code}"),
    }
}

/// A text that starts with `number`, and counts `size` against a quota on a one-byte topic.
pub fn sized(number: usize, size: usize) -> String {
    let number = number.to_string();
    number.clone() + &".".repeat((size - 41).saturating_sub(number.len()))
}

/// The numbers that [`sized`] texts start with.
pub fn numbers(texts: Vec<String>) -> Vec<usize> {
    texts.iter().map(|text| text.split('.').next().unwrap().parse().unwrap()).collect()
}
