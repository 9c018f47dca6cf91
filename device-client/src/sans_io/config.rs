//! A client's settings, and the hello frame that is built from them.

use core::fmt;

use motemq_wire::options::{self, Options, OptionsBuf, PutOption};
use motemq_wire::{Hello, Will, capability};

/// The settings of a [`Core`](super::Core). Start from [`new`](Self::new), and set the fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config<'a> {
    /// A random number, different for every `Core`. The broker uses it to detect resent publishes.
    pub epoch: u64,
    /// The largest frame that the receive buffer holds, in bytes. At least 64.
    pub max_frame: u32,
    /// How many QoS 1 deliveries may await an ack. 4 by default; 0 pauses all deliveries.
    pub window: u16,
    /// How long the connection may be quiet before a ping. 30 by default; on a stream, 0 turns
    /// pings off.
    pub keep_alive_s: u16,
    /// How long the broker may take to answer a hello or a ping. 15 s by default.
    pub timeout_ms: u32,
    /// The broker's limit for a topic or filter, in bytes. 1,024 by default.
    pub max_topic: u16,
    /// The client's name, or empty for none. A later client with the same name takes over.
    pub name: &'a str,
    /// Whether the broker keeps this client's own queue, under its name, while it is away.
    pub session: bool,
    /// How long the broker keeps the session offline, if not for its default time.
    pub session_expiry_ms: Option<u64>,
    /// The message that the broker publishes if the connection ends without a goodbye.
    pub will: Option<Will<'a>>,
    /// How long the broker delays the will, in case a client with the same name reconnects.
    pub will_delay_ms: Option<u64>,
    /// Whether deliveries say when the broker received them.
    pub receive_time: bool,
    /// Whether to ask the broker for transfers in pieces.
    #[cfg(feature = "transfer")]
    pub transfers: bool,
    /// The account to log in with. A stream sends the secret unencrypted; datagrams are encrypted
    /// with it.
    pub account: Option<Account<'a>>,
    /// Further capability bits to ask for.
    pub(crate) capabilities: u32,
}

/// An access key and its secret, each of at most 255 bytes.
#[derive(Clone, Copy)]
pub struct Account<'a> {
    pub(super) key: &'a str,
    pub(super) secret: &'a str,
}

impl<'a> Account<'a> {
    pub(super) const MAX_LEN: usize = 255;

    /// The account with this `key`, as in a URL's `ak` and `sk`.
    pub const fn new(key: &'a str, secret: &'a str) -> Self {
        Self { key, secret }
    }
}

impl fmt::Debug for Account<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("key", &self.key).finish_non_exhaustive()
    }
}

/// Room for an account and two of the longest varints, each after a tag and a length.
pub(super) type HelloOptions = OptionsBuf<{ 2 * (3 + Account::MAX_LEN) + 2 * 12 }>;

impl<'a> Config<'a> {
    /// The defaults, with a random [`epoch`](Self::epoch) and the size of the receive buffer.
    pub const fn new(epoch: u64, max_frame: u32) -> Self {
        Self {
            epoch,
            max_frame,
            window: 4,
            keep_alive_s: 30,
            timeout_ms: 15_000,
            max_topic: 1024,
            name: "",
            session: false,
            session_expiry_ms: None,
            will: None,
            will_delay_ms: None,
            receive_time: false,
            #[cfg(feature = "transfer")]
            transfers: false,
            account: None,
            capabilities: 0,
        }
    }

    pub(super) fn hello(&self, scratch: &'a mut HelloOptions) -> Hello<'a> {
        // The account goes first, because `encryption::split_hello` expects it there.
        if let Some(Account { key, secret }) = self.account {
            scratch.put_option(options::ACCESS_KEY, key.as_bytes());
            scratch.put_option(options::SECRET, secret.as_bytes());
        }
        if let Some(expiry) = self.session_expiry_ms {
            scratch.put_number(options::SESSION_EXPIRY, expiry);
        }
        if let Some(delay) = self.will_delay_ms {
            scratch.put_number(options::WILL_DELAY, delay);
        }
        let capabilities = self.capabilities;
        #[cfg(feature = "transfer")]
        let capabilities = capabilities | if self.transfers { capability::PIECES } else { 0 };
        Hello {
            capabilities: capabilities
                | if self.receive_time { capability::RECEIVE_TIME } else { 0 },
            epoch: self.epoch,
            max_frame: self.max_frame,
            window: self.window,
            keep_alive_s: self.keep_alive_s,
            name: self.name,
            session: self.session,
            will: self.will,
            options: scratch.options().unwrap_or(Options::NONE),
        }
    }
}
