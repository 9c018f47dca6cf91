//! Describes a connection, for the client log and the metrics.

use std::net::SocketAddr;

use crate::engine::model::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionInfo {
    pub address: SocketAddr,
    pub transport: Transport,
    /// This is unknown if the connection was rejected before it sent anything.
    pub protocol: Option<Protocol>,
}

/// Who a rejected connection said that it was.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub name: Option<Name>,
    pub account: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Ws,
    Udp,
    Tls,
    Wss,
    #[cfg(feature = "quic")]
    Quic,
    #[cfg(feature = "serial")]
    Serial,
    /// The program that embeds the broker.
    Embedded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Native,
    Json,
    #[cfg(feature = "mqtt")]
    Mqtt,
    #[cfg(feature = "folkmq")]
    Folkmq,
    #[cfg(feature = "mqttsn")]
    Mqttsn,
}

impl ConnectionInfo {
    pub fn new(address: SocketAddr, transport: Transport) -> Self {
        Self { address, transport, protocol: None }
    }
}

impl Claim {
    /// The most bytes of each text that are kept.
    const MAX_BYTES: usize = 128;

    /// Takes text that has passed no check. An empty one counts as not given.
    pub fn new(name: &str, account: &str) -> Self {
        let kept = |text: &str| {
            let start = &text[..text.floor_char_boundary(Self::MAX_BYTES)];
            (!text.is_empty()).then(|| Name::stored(&start.replace(char::is_control, "?")))
        };
        Self { name: kept(name), account: kept(account) }
    }
}
