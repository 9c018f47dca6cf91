//! QUIC: the stream protocol, on the one bidirectional stream that a client may open.

use std::error::Error;
use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use motemq_wire::{Code, SUBPROTOCOL};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{
    Connecting, Endpoint, EndpointConfig, RecvStream, SendStream, ServerConfig, TokioRuntime,
    TransportConfig, VarInt,
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, timeout};

use super::socket::Socket;
use super::stream::{self, LINGER};
use super::timeout::peer_timeout;
use super::{plain, tls};
use crate::access::Gate;
use crate::engine::{Charge, ConnectionInfo, Refusal, Transport};
use crate::hub::Hub;
use crate::tls::Certificates;

/// What a connection keeps for as long as it lives, as `tests/bench/security` measures it.
const CONNECTION_BYTES: usize = 30 * 1024;
/// What may be under way in each direction: 20 Mbit/s at a round trip of 50 ms.
const WINDOW: u32 = 128 * 1024;
/// The client's own limit applies if it is shorter.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// First datagrams that wait for the listener's turn, and what each may buffer meanwhile.
const MAX_WAITING: usize = 256;
const WAITING_BYTES: u64 = 8 * 1024;

pub struct Quic {
    endpoint: Endpoint,
    certificates: Rc<Certificates>,
    /// What the endpoint's configuration was made from.
    configured: Arc<rustls::ServerConfig>,
    config: Arc<ServerConfig>,
}

impl Quic {
    pub fn new(socket: UdpSocket, certificates: Rc<Certificates>) -> Result<Self, Box<dyn Error>> {
        // Both keys are derived from the private key, so they survive a restart. The broker can
        // then reset a connection that it has forgotten, whose client would otherwise wait for a
        // timeout.
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let listener = format!("{host} {}", socket.local_addr()?);
        let reset_key = certificates.derive(&format!("QUIC reset {listener}"))?;
        let id_key = certificates.derive(&format!("QUIC id {listener}"))?;
        let id_key = u64::from_le_bytes(id_key.as_ref()[..8].try_into()?);
        let mut endpoint =
            EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset_key.as_ref())));
        endpoint.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
        // Allow frequent resets, since all of a site's clients need one after a restart. Each is
        // smaller than the packet that caused it, so it amplifies nothing.
        endpoint.min_reset_interval(Duration::from_millis(1));

        let configured = certificates.current();
        let config = configure(&configured);
        let endpoint =
            Endpoint::new(endpoint, Some(config.clone()), socket, Arc::new(TokioRuntime))?;
        Ok(Self { endpoint, certificates, configured, config: Arc::new(config) })
    }

    /// Accepts connections for ever.
    pub async fn listen(mut self, hub: Rc<Hub>) {
        while let Some(incoming) = self.endpoint.accept().await {
            // A forged address must cost no memory, and use up nobody's limits.
            if !incoming.remote_address_validated() {
                let _ = incoming.retry();
                continue;
            }
            let peer = ConnectionInfo::new(incoming.remote_address(), Transport::Quic);
            let gate = hub.access.gate(peer.address.ip());
            let admitted = match gate.check() {
                Err(refusal) if gate.must_close_at_once() => Err(refusal),
                _ => hub.turn(|core| core.engine.reserve_connection(CONNECTION_BYTES)),
            };
            match admitted {
                Ok(charge) => {
                    if let Ok(connecting) = incoming.accept_with(self.config()) {
                        let serving = serve(hub.clone(), connecting, peer, gate, charge);
                        tokio::task::spawn_local(serving);
                    }
                    // quinn signs as it accepts, and holds the endpoint's lock meanwhile. On the key
                    // thread that would block this one all the same, so it signs once in a round.
                    tokio::task::yield_now().await;
                }
                Err(refusal) => {
                    hub.turn(|core| core.reject(peer, &refusal));
                    incoming.refuse();
                }
            }
        }
    }

    fn config(&mut self) -> Arc<ServerConfig> {
        let current = self.certificates.current();
        if !Arc::ptr_eq(&current, &self.configured) {
            (self.config, self.configured) = (Arc::new(configure(&current)), current);
        }
        self.config.clone()
    }
}

fn configure(tls: &rustls::ServerConfig) -> ServerConfig {
    let mut tls = tls.clone();
    tls.alpn_protocols = vec![SUBPROTOCOL.into()];
    let crypto = QuicServerConfig::try_from(tls).expect("ring has QUIC's initial cipher suite");
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(VarInt::from_u32(1))
        .max_concurrent_uni_streams(VarInt::from_u32(0))
        .datagram_receive_buffer_size(None)
        .stream_receive_window(WINDOW.into())
        .receive_window(WINDOW.into())
        .send_window(WINDOW.into())
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok());
    let mut config = ServerConfig::with_crypto(Arc::new(crypto));
    config
        .transport_config(Arc::new(transport))
        .migration(true)
        .max_incoming(MAX_WAITING)
        .incoming_buffer_size(WAITING_BYTES)
        .incoming_buffer_size_total(MAX_WAITING as u64 * WAITING_BYTES);
    config
}

async fn serve(
    hub: Rc<Hub>,
    connecting: Connecting,
    peer: ConnectionInfo,
    gate: Gate,
    _charge: Charge,
) {
    let hello_by = Instant::now() + stream::hello_timeout(&gate);
    let open = async {
        let connection = connecting.await?;
        connection.accept_bi().await.map(|streams| (connection, streams))
    };
    let (connection, (send, receive)) = match peer_timeout(hello_by, open).await {
        Some(Ok(opened)) => opened,
        failed => {
            let why = match failed {
                // The error may quote the peer, so control characters are replaced.
                Some(Err(error)) => error.to_string().replace(char::is_control, "\u{FFFD}"),
                _ => "no stream in time".into(),
            };
            let why =
                format_args!("QUIC failed: {why:.200}; check the client's CA and certificate");
            return hub.turn(|core| core.reject(peer, &Refusal::new(Code::PROTOCOL, why)));
        }
    };
    if let Some(Ok(chain)) =
        connection.peer_identity().map(|it| it.downcast::<Vec<CertificateDer>>())
    {
        tls::identify(&hub, (peer, &gate), &chain);
    }
    hub.connections.update(|count| count + 1);
    let charge = hub.turn(|core| core.engine.new_charge());
    let socket = Socket::Quic(Box::new(QuicStream { send, receive, charge }));
    plain::serve(&hub, socket, peer, gate, hello_by).await;
    // Closing first would discard what the peer has yet to read.
    let _ = timeout(LINGER, connection.closed()).await;
    hub.connections.update(|count| count - 1);
}

pub struct QuicStream {
    send: SendStream,
    receive: RecvStream,
    /// Counts the send window against the memory budget while the peer leaves it full.
    charge: Charge,
}

impl AsyncRead for QuicStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        AsyncRead::poll_read(Pin::new(&mut self.receive), cx, room)
    }
}

impl AsyncWrite for QuicStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = AsyncWrite::poll_write(Pin::new(&mut self.send), cx, bytes);
        self.charge.set(if written.is_pending() { WINDOW as usize } else { 0 });
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.send).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.send).poll_shutdown(cx)
    }
}
