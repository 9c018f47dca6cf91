//! What a client asks of the engine, in the same form for every protocol.

use motemq_wire::Receipt;

use super::{Delivery, Due, Name, Qos, Topic};

#[derive(Debug)]
pub struct Connect<'a> {
    /// The key that the client has logged in with. `None` is anonymous.
    pub account: Option<Name>,
    pub name: Option<Name>,
    /// A session needs a name.
    pub session: Option<Session>,
    pub will: Option<Will<'a>>,
    pub settings: ClientSettings,
}

impl Connect<'_> {
    /// Whether it asks for a session that outlives its connection.
    pub fn leaves_session(&self) -> bool {
        self.session.is_some_and(|session| session.expiry != Some(0))
    }

    /// Whether a session or a delayed will is going to outlive the connection.
    pub fn leaves_state(&self) -> bool {
        self.leaves_session() || self.will.as_ref().is_some_and(|will| will.delay > 0)
    }

    pub fn will_len(&self) -> usize {
        self.will.as_ref().map_or(0, |will| will.options.len() + will.payload.len())
    }
}

/// Asks the broker to keep the client's subscriptions and messages while it is offline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Session {
    /// How long they are kept. `None` leaves that to the settings.
    pub expiry: Option<u64>,
}

/// A message that the broker publishes if the client's connection is lost.
#[derive(Clone, Debug)]
pub struct Will<'a> {
    pub topic: Topic,
    pub qos: Qos,
    pub retain: bool,
    pub options: &'a [u8],
    pub payload: &'a [u8],
    /// How long the broker waits for the client's name to connect again.
    pub delay: u64,
    /// The message's lifetime, counted from when it is published.
    pub ttl: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct ClientSettings {
    /// Names the client's sequence of publish numbers, so that a resend is recognised. 0 for none.
    pub epoch: u64,
    /// How many deliveries may await an ack. 0 pauses all deliveries.
    pub window: u16,
    pub max_frame: usize,
    /// Gives the size of a delivery in the client's protocol.
    pub frame_len: fn(&Delivery) -> usize,
    /// 0 for none.
    pub keep_alive: u64,
}

#[cfg(any(feature = "api", feature = "cluster", feature = "mqttsn", feature = "uplink"))]
impl ClientSettings {
    /// For a client inside the broker, which has no frames, no resends and no keep-alive.
    pub fn internal(window: u16) -> Self {
        Self { epoch: 0, window, max_frame: usize::MAX, frame_len: |_| 0, keep_alive: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Publish<'a> {
    pub topic: &'a Topic,
    /// The options that subscribers receive, encoded as on the native wire.
    pub options: &'a [u8],
    pub payload: &'a [u8],
    pub retain: bool,
    pub due: Option<Due>,
    /// The message's lifetime, counted from when it is due.
    pub ttl: Option<u64>,
    /// Present from QoS 1 up, where the publish is confirmed or refused.
    pub receipt: Option<Receipt>,
}
