//! TLS on an accepted connection. What it carries is then served as if it had come over TCP.

mod offer;
mod session;
mod stream;

use motemq_wire::{BrokerFrame, Code, Frame};
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

pub use stream::TlsStream;

use super::key_thread::KeyThread;
use super::plain::shut_down;
use super::socket::{self, Socket};
use super::stream::LINGER;
use super::timeout::peer_timeout;
use crate::access::Gate;
use crate::engine::{ConnectionInfo, Engine, Refusal};
use crate::hub::Hub;
use crate::tls::{Certificates, common_name};
use offer::Offer;
use session::Session;

/// What a session keeps for as long as it lives, as `tests/bench/security` measures it.
const SESSION_BYTES: usize = 4 * 1024;
/// What a handshake needs besides, for its task and its first flight.
const HANDSHAKE_BYTES: usize = 6 * 1024;
/// The type of the record that a client begins with.
const HANDSHAKE: u8 = 22;
const NOT_TLS: &str = "this port needs TLS; use tls://, wss://, https://, or MQTT over TLS";

/// Does the handshake by `deadline`. A failure is logged, and reported to the peer if possible.
pub async fn accept(
    hub: &Hub,
    certificates: &Certificates,
    keys: &KeyThread,
    mut socket: TcpStream,
    (peer, gate): (ConnectionInfo, &Gate),
    deadline: Instant,
) -> Option<Socket> {
    let log = |refusal: Refusal| hub.turn(|core| core.reject(peer, &refusal));
    let late = || {
        let why = "no TLS handshake in time; check the link, unless many clients came at once";
        log(Refusal::new(Code::TIMED_OUT, why));
    };
    // A peer that closes without sending is only checking the port, so it is not logged.
    let first = peer_timeout(deadline, socket::peek(&socket)).await.ok_or_else(late).ok()??;
    if first != HANDSHAKE {
        log(Refusal::new(Code::UNSUPPORTED, NOT_TLS));
        respond_and_close(&mut socket, &answer_in_clear(first)).await;
        return None;
    }
    let offer = Offer::peek(&socket);
    let reserve = |engine: &mut Engine| {
        Ok((engine.reserve_input(HANDSHAKE_BYTES)?, engine.reserve_connection(SESSION_BYTES)?))
    };
    let (_handshake, charge) = hub.turn(|core| reserve(&mut core.engine)).map_err(log).ok()?;
    let buffers = hub.turn(|core| core.engine.new_charge());
    let session = Session::new(offer.adapt(certificates.current())).ok()?;
    let stream = TlsStream::new(socket, session, charge, buffers);
    let (stream, result) =
        peer_timeout(deadline, stream.handshake(keys)).await.ok_or_else(late).ok()?;
    if let Err(error) = result {
        let cure = offer.explain(&error);
        log(Refusal::new(Code::PROTOCOL, format_args!("TLS failed: {error}; {cure}")));
        respond_and_close(&mut stream.into_socket(), &[]).await;
        return None;
    }
    identify(hub, (peer, gate), stream.client_chain().unwrap_or_default());
    Some(Socket::Tls(stream))
}

/// Authenticates a client as the account that its verified certificate names. If it names none, the
/// client is treated as having no certificate.
pub fn identify(hub: &Hub, (peer, gate): (ConnectionInfo, &Gate), chain: &[CertificateDer<'_>]) {
    if hub.access.rules().ignores_certificates {
        return;
    }
    let why = match common_name(chain).map(|name| gate.authenticate_as(&name)) {
        _ if chain.is_empty() => return,
        Some(Ok(())) => return,
        Some(Err(refusal)) => refusal.to_string(),
        None => "it needs one common name, which is an account's key".into(),
    };
    let peer = peer.address.ip().to_canonical();
    hub.turn(|core| core.log_warning(format_args!("ignored the certificate of {peer}: {why}")));
}

/// The unencrypted answer to a peer that did not start TLS. Only HTTP and the native protocol can
/// carry the reason.
fn answer_in_clear(first: u8) -> Vec<u8> {
    if first.is_ascii_uppercase() {
        let head = "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: text/plain";
        return format!("{head}\r\n\r\n{NOT_TLS}\n").into();
    }
    let close = BrokerFrame::Close { code: Code::UNSUPPORTED, reason: NOT_TLS };
    let mut frame = vec![0; close.encoded_len()];
    close.encode(&mut frame).expect("there is room for it");
    if first == motemq_wire::MAGIC[0] { frame } else { Vec::new() }
}

async fn respond_and_close(socket: &mut TcpStream, response: &[u8]) {
    let say = async {
        if socket.write_all(response).await.is_ok() {
            shut_down(socket).await;
        }
    };
    // Boxed, so that its buffer is not part of every handshake.
    let _ = Box::pin(timeout(LINGER, say)).await;
}
