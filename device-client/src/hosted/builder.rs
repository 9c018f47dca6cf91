//! The settings of a client.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use motemq_wire::{Qos, capability};
use tokio::task::JoinHandle;

use super::driver::{Driver, Uplink};
use super::inbox::Inbox;
use super::state::{Shared, State};
use super::traffic::Traffic;
use super::transport::{ByteStream, Dialer};
use super::{Client, Error, Login, Scheme, Tls, Url, millis};
use crate::sans_io::{Account, Config, Core};

/// The outbox starts with this much beyond the hello, and grows on demand.
const FIRST_OUTBOX_BYTES: usize = 8 << 10;

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    config: Config<'static>,
    name: String,
    will: Option<Will>,
    outbox_limit: usize,
    inbox_limit: usize,
    tls: Tls,
    login: Login,
    dialer: Option<Dialer>,
}

impl Builder {
    pub(super) fn new() -> Self {
        let mut config = Config::new(0, 16 << 20);
        config.window = 16;
        Self {
            config,
            name: String::new(),
            will: None,
            outbox_limit: 16 << 20,
            inbox_limit: 4 << 20,
            tls: Tls::default(),
            login: Login::default(),
            dialer: None,
        }
    }

    /// Names the client. A later client with the same name takes over.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// The account's secret, for a URL that has `ak` and no `sk`.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        self.login.secret = Some(secret.into());
        self
    }

    /// The account to log in with, unless the URL names one.
    pub fn account(mut self, key: impl Into<String>, secret: impl Into<String>) -> Self {
        self.login.key = Some(key.into());
        self.secret(secret)
    }

    /// Has the broker keep this client's subscriptions and their messages while it is away. It
    /// needs a [`name`](Self::name).
    pub fn session(mut self) -> Self {
        self.config.session = true;
        self
    }

    /// As [`session`](Self::session), kept for this long offline in place of the broker's default.
    pub fn session_expiry(mut self, expiry: Duration) -> Self {
        self.config.session_expiry_ms = Some(millis(expiry));
        self.session()
    }

    /// Sets the message that the broker publishes if the connection ends without a goodbye.
    pub fn will(mut self, will: Will) -> Self {
        self.will = Some(will);
        self
    }

    /// How long the connection may be quiet before a ping: 30 s by default, and zero for never.
    /// It is rounded up to seconds, and at most 65,535 of them.
    pub fn keep_alive(mut self, interval: Duration) -> Self {
        self.config.keep_alive_s = millis(interval).div_ceil(1000).try_into().unwrap_or(u16::MAX);
        self
    }

    /// How many QoS 1 deliveries may await an ack. The default of 16 lets workers share a group
    /// fairly; a wider window is faster. With 0 nothing is delivered.
    pub fn window(mut self, window: u16) -> Self {
        self.config.window = window;
        self
    }

    /// Has messages say when the broker received them.
    pub fn receive_time(mut self) -> Self {
        self.config.receive_time = true;
        self
    }

    /// How many bytes may wait to be sent or confirmed before publishing waits. 16 MiB by default.
    pub fn outbox_limit(mut self, bytes: usize) -> Self {
        self.outbox_limit = bytes;
        self
    }

    /// How many bytes may wait for the application before deliveries pause. 4 MiB by default.
    pub fn inbox_limit(mut self, bytes: usize) -> Self {
        self.inbox_limit = bytes;
        self
    }

    /// The largest delivery to accept, in bytes with its topic. 16 MiB by default.
    pub fn max_frame(mut self, bytes: u32) -> Self {
        self.config.max_frame = bytes;
        self
    }

    /// The broker's limit for a topic or filter, if that is not its default of 1,024 bytes.
    pub fn max_topic(mut self, bytes: u16) -> Self {
        self.config.max_topic = bytes;
        self
    }

    /// The certificates for `tls://`, `wss://` and `quic://`. Other URLs make no use of them.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }

    /// Connects, or fails within 10 s. From then on the client reconnects by itself.
    ///
    /// Several URLs, with commas between them, are the nodes of a cluster. The client stays with
    /// one for as long as it can be reached, and then tries the next.
    pub async fn connect(self, url: &str) -> Result<Client, Error> {
        let (client, shared, _) = self.start(url, None)?;
        until_connected(&shared).await.map(|()| client)
    }

    /// Connects to a broker in this process, over the streams that `dial` opens.
    #[doc(hidden)]
    pub async fn connect_in_process(
        mut self,
        dial: impl Fn() -> std::io::Result<Pin<Box<dyn ByteStream>>> + Send + Sync + 'static,
    ) -> Result<Client, Error> {
        self.dialer = Some(Dialer(Arc::new(dial)));
        self.connect("tcp://localhost").await
    }

    /// Connects as a broker's uplink, over `stream` if there is one. Such a client does not
    /// reconnect by itself, and leaves it to its owner to judge when a stream has gone silent.
    #[doc(hidden)]
    pub async fn connect_uplink(
        mut self,
        url: &str,
        stream: Option<Pin<Box<dyn ByteStream>>>,
        traffic: Traffic,
    ) -> Result<(Client, UplinkTask), Error> {
        self.config.capabilities = capability::LINK;
        self.config.timeout_ms = match Url::list(url)?[0].scheme() {
            Scheme::Udp => u32::from(self.config.keep_alive_s) * 1000,
            _ => u32::MAX,
        };
        let (client, shared, task) = self.start(url, Some(Uplink { stream, traffic }))?;
        let task = UplinkTask(task);
        until_connected(&shared).await.map(|()| (client, task))
    }

    fn start(
        self,
        url: &str,
        uplink: Option<Uplink>,
    ) -> Result<(Client, Arc<Shared>, JoinHandle<()>), Error> {
        let urls = Url::list(url)?;
        let random = || getrandom::u64().map_err(Error::lost);
        let mut config = self.config;
        config.epoch = random()?.max(1);
        config.name = &self.name;
        let logins = || urls.iter().map(|url| &url.login).chain([&self.login]);
        let key = logins().find_map(|login| login.key.clone());
        let secret = logins().find_map(|login| login.secret.clone()).unwrap_or_default();
        config.account = key.as_deref().map(|key| Account::new(key, &secret));
        let mut hello_bytes = self.name.len();
        if let Some(Will { topic, payload, qos, retain, delay }) = &self.will {
            config.will = Some(motemq_wire::Will { qos: *qos, retain: *retain, topic, payload });
            config.will_delay_ms = delay.map(millis);
            hello_bytes += topic.len() + payload.len();
        }
        let inbox = Inbox::new(config.session, config.window, self.inbox_limit);
        config.window = inbox.window();
        let capacity = (hello_bytes + FIRST_OUTBOX_BYTES).min(self.outbox_limit);
        let core = Core::new(vec![0; capacity], &config)?;

        let shared = Shared::new(State::new(core, inbox, self.outbox_limit));
        let client = Client::new(shared.clone());
        let driver = Driver::new(shared.clone(), urls, self.tls, uplink, self.dialer, random()?);
        Ok((client, shared, tokio::spawn(driver.run())))
    }
}

async fn until_connected(shared: &Shared) -> Result<(), Error> {
    let connected = |state: &mut State| match state.ended() {
        _ if state.connections > 0 => Some(Ok(())),
        ended => ended.cloned().map(Err),
    };
    shared.until(connected).await
}

/// The task that drives an uplink's client. Dropping it ends the connection without a goodbye, so
/// that the upstream publishes the will.
#[derive(Debug)]
pub struct UplinkTask(JoinHandle<()>);

impl Drop for UplinkTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A message that the broker publishes if the client's connection ends without a goodbye. It is QoS
/// 1 and not retained, unless set otherwise.
#[derive(Clone, Debug)]
#[must_use]
pub struct Will {
    topic: String,
    payload: Vec<u8>,
    qos: Qos,
    retain: bool,
    delay: Option<Duration>,
}

impl Will {
    /// A will for `topic`.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        let (topic, payload) = (topic.into(), payload.into());
        Self { topic, payload, qos: Qos::AtLeastOnce, retain: false, delay: None }
    }

    /// Sets whether subscribers must ack it.
    pub fn qos(self, qos: Qos) -> Self {
        Self { qos, ..self }
    }

    /// Makes it the topic's last value.
    pub fn retain(self) -> Self {
        Self { retain: true, ..self }
    }

    /// Delays it for this long, in case a client with the same name reconnects.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay: Some(delay), ..self }
    }
}
