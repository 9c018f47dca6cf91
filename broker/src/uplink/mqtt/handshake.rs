//! CONNECT and CONNACK, and asking again for less if the upstream refuses something.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use crate::protocol::upstream::{self, Hello, Negotiated, Welcome, Will};
use crate::transport::timeout::peer_timeout;
use crate::uplink::dial::{CONNECT_TIMEOUT, Stream, dial};
use crate::uplink::{Failure, Uplink};

/// The most that a CONNACK may take.
const MAX_WELCOME: usize = 16 * 1024;

/// Connects. It asks for MQTT 5 each time, so that an upstream that is upgraded gets it.
///
/// A MoteMQ knows an uplink by a user property in its CONNECT, which Azure Event Grid refuses. So
/// until the upstream's kind is known, a failure is followed by a try without the property. If that
/// reaches what looks like a MoteMQ, the failure was the link's, and the property is sent again.
pub async fn open(uplink: &mut Uplink, max_packet: usize) -> Result<(Stream, Negotiated), Failure> {
    let (settings, state_topic) = (&uplink.settings, uplink.settings.remote_state_topic());
    let will = |topic| Will { topic, payload: &settings.state_offline, qos: 1, retain: true };
    let mut hello = Hello {
        v5: settings.mqtt5 != Some(false),
        client_id: &uplink.client_id,
        username: settings.username.as_deref(),
        password: settings.password.as_ref().map(|password| password.expose()),
        keep_alive_s: settings.keep_alive_s.max(uplink.long_keep_alive_s),
        session: !settings.inward.is_empty(),
        window: settings.window,
        max_packet: max_packet as u32,
        as_peer: uplink.is_motemq != Some(false),
        will: state_topic.as_deref().map(will),
    };
    let mut may_be_other = uplink.is_motemq.is_none();
    loop {
        let mut stream = dial(settings, &uplink.traffic).await?;
        let welcome =
            peer_timeout(Instant::now() + CONNECT_TIMEOUT, exchange(&mut stream, &hello)).await;
        let why = match welcome.unwrap_or_else(|| Err(io::Error::other("no answer in time"))) {
            Ok(Welcome::Accepted(it)) if it.resembles_motemq && !hello.as_peer => {
                // A goodbye keeps the will from being published.
                let goodbye = async {
                    stream.write_all(&upstream::disconnect()).await?;
                    stream.shutdown().await
                };
                let _ = timeout(CONNECT_TIMEOUT, goodbye).await;
                (hello.as_peer, may_be_other) = (true, false);
                continue;
            }
            Ok(Welcome::Accepted(mut it)) => {
                if hello.keep_alive_s > settings.keep_alive_s {
                    // Only the upstream is to wait longer. The uplink pings as often as before.
                    it.keep_alive_s = it.keep_alive_s.min(settings.keep_alive_s);
                }
                if hello.v5 {
                    uplink.is_motemq = Some(it.max_message.is_some() || it.resembles_motemq);
                }
                return Ok((stream, it));
            }
            Ok(Welcome::WrongVersion) if hello.v5 && settings.mqtt5.is_none() => {
                hello.v5 = false;
                continue;
            }
            Ok(Welcome::WrongVersion) => {
                let why = "the upstream does not speak this version of MQTT; check mqtt_version";
                return Err(Failure::new(why));
            }
            Ok(Welcome::NoRetainedWill) => {
                hello.will.iter_mut().for_each(|will| will.retain = false);
                continue;
            }
            Ok(Welcome::NoWillAtQos1) => {
                hello.will.iter_mut().for_each(|will| will.qos = 0);
                continue;
            }
            Ok(Welcome::Refused(why)) => format!(
                "the upstream rejected the connection: {why}; check username, password and \
                 client_id{}",
                hello.will.map_or("", |_| ", and that it allows a will on state_topic")
            ),
            Err(error) => format!(
                "{} gave no CONNACK: {error}; check that it speaks MQTT there, with or without \
                 TLS as the URL says, or set mqtt_version = \"3.1.1\" for an old broker",
                settings.upstream
            ),
        };
        if !(hello.v5 && hello.as_peer && may_be_other) {
            return Err(Failure::new(why));
        }
        hello.as_peer = false;
    }
}

/// Reads no further than the CONNACK.
async fn exchange(stream: &mut Stream, hello: &Hello<'_>) -> io::Result<Welcome> {
    stream.write_all(&hello.encode()).await?;
    stream.flush().await?;
    let mut packet = Vec::new();
    let len = loop {
        packet.push(stream.read_u8().await?);
        if let Some(len) = upstream::packet_len(&packet).map_err(io::Error::other)? {
            break len;
        }
    };
    if packet[0] != 0x20 || len > MAX_WELCOME {
        return Err(io::Error::other("it answered in another protocol"));
    }
    let header = packet.len();
    packet.resize(len, 0);
    stream.read_exact(&mut packet[header..]).await?;
    hello.read_welcome(&packet).map_err(io::Error::other)
}
