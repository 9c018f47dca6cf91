//! Describes a connection, for the client log and the metrics.

use std::net::SocketAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionInfo {
    pub address: SocketAddr,
    pub transport: Transport,
    /// This is unknown if the connection was rejected before it sent anything.
    pub protocol: Option<Protocol>,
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
}

impl ConnectionInfo {
    pub fn new(address: SocketAddr, transport: Transport) -> Self {
        Self { address, transport, protocol: None }
    }
}
