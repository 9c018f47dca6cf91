//! QUIC: the stream protocol, on one bidirectional stream.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use motemq_wire::SUBPROTOCOL;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, ConnectionError, Endpoint, ReadError, TransportConfig, VarInt};
use rustls::CertificateError;
use tokio::io::{AsyncRead, AsyncWrite};

use super::tls::{Tls, diagnose, failure, server_name};

/// Below the 30 s after which many NATs forget a UDP flow.
const KEEP_ALIVE: Duration = Duration::from_secs(25);
const IDLE_TIMEOUT_MS: u32 = 90_000;
/// The flow-control window in each direction, in bytes.
const WINDOW: u32 = 1 << 20;

/// Opens a connection and its stream. Dropping the stream closes both.
pub async fn connect(
    tls: &Tls,
    host: &str,
    address: SocketAddr,
) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    let mut crypto = Arc::unwrap_or_clone(tls.config()?);
    crypto.alpn_protocols = vec![SUBPROTOCOL.into()];
    let crypto = QuicClientConfig::try_from(crypto).map_err(io::Error::other)?;
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(0u8.into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(WINDOW.into())
        .receive_window(WINDOW.into())
        .send_window(WINDOW.into())
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()));
    let mut config = ClientConfig::new(Arc::new(crypto));
    config.transport_config(Arc::new(transport));

    // Bound to no address, so that the connection follows this machine to another network.
    let endpoint = Endpoint::client(match address {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    })?;
    let connecting = endpoint.connect_with(config, address, &server_name(host)?.to_str());
    let connection =
        connecting.map_err(io::Error::other)?.await.map_err(|error| io_error(&error))?;
    let (send, receive) = connection.open_bi().await.map_err(|error| io_error(&error))?;
    Ok(tokio::io::join(receive, send))
}

/// Replaces a stream's generic error with the reason that its connection ended.
pub fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(ReadError::ConnectionLost(cause)) => io_error(cause),
        _ => error,
    }
}

fn io_error(error: &ConnectionError) -> io::Error {
    // RFC 9001, section 4.8: a TLS alert is 0x100 plus its number.
    let alert = |code: u64| u8::try_from(code.checked_sub(0x100)?).ok();
    let text = || error.to_string().replace(char::is_control, "\u{FFFD}");
    let reason = match error {
        // quinn keeps only the text of a local TLS error, so the errors are compared as text.
        ConnectionError::TransportError(ours) if alert(ours.code.into()).is_some() => {
            let untrusted = [CertificateError::UnknownIssuer, CertificateError::BadSignature];
            let mut untrusted = untrusted.into_iter().map(rustls::Error::from);
            let known = untrusted.find(|known| known.to_string() == ours.reason);
            let advice = "check the broker's certificate, its names and this machine's clock";
            known.as_ref().and_then(diagnose).or_else(|| Some(format!("{}; {advice}", text())))
        }
        ConnectionError::ConnectionClosed(theirs) => alert(theirs.error_code.into())
            .and_then(|alert| diagnose(&rustls::Error::AlertReceived(alert.into()))),
        _ => None,
    };
    reason.map_or_else(|| io::Error::other(text()), failure)
}
