//! A message to publish.

use motemq_wire::options::Options;
use motemq_wire::{Qos, TopicRef};

/// A message to publish: QoS 1 and not retained, unless set otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Publication<'a> {
    pub(super) topic: TopicRef<'a>,
    pub(super) payload: &'a [u8],
    pub(super) qos: Qos,
    pub(super) retain: bool,
    pub(super) options: Options<'a>,
}

impl<'a> Publication<'a> {
    /// A message for `topic`.
    pub const fn new(topic: &'a str, payload: &'a [u8]) -> Self {
        Self::to(TopicRef::Name(topic), payload)
    }

    /// A message for the topic that `alias` stands for.
    pub const fn aliased(alias: Alias, payload: &'a [u8]) -> Self {
        Self::to(TopicRef::Alias(alias.0), payload)
    }

    const fn to(topic: TopicRef<'a>, payload: &'a [u8]) -> Self {
        Self { topic, payload, qos: Qos::AtLeastOnce, retain: false, options: Options::NONE }
    }

    /// Sets the quality of service.
    pub const fn qos(self, qos: Qos) -> Self {
        Self { qos, ..self }
    }

    /// Sets whether the message becomes its topic's last value.
    pub const fn retain(self, retain: bool) -> Self {
        Self { retain, ..self }
    }

    /// Sets its schedule, lifetime, headers and the time at which it was taken. Build them in an
    /// [`OptionsBuf`](motemq_wire::options::OptionsBuf).
    pub const fn options(self, options: Options<'a>) -> Self {
        Self { options, ..self }
    }
}

/// A one-byte topic alias. It is valid only on the [`Core`](super::Core) that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alias(pub(super) u8);
