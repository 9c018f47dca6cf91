//! The HTTP upgrade (RFC 6455, section 4.1).
//!
//! The response is parsed a line at a time. An HTTP parser would need room for all of it, and a
//! proxy may add any number of headers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use motemq_wire::SUBPROTOCOL;
use sha1_smol::Sha1;

use super::WebSocketError;

const GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const SWITCHING_PROTOCOLS: u16 = 101;

/// An upgrade that awaits the end of its response.
pub struct Upgrade {
    /// The `Sec-WebSocket-Accept` value that the response must have.
    accept: [u8; 28],
    has_status: bool,
    is_accepted: bool,
}

impl Upgrade {
    /// Passes the request to `put`, in pieces.
    pub fn request<E>(
        host: &str,
        path: &str,
        nonce: [u8; 16],
        put: impl FnMut(&[u8]),
    ) -> Result<Self, WebSocketError<E>> {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
        if host.is_empty() || !path.starts_with('/') || !is_plain(host) || !is_plain(path) {
            return Err(WebSocketError::BadAddress);
        }
        let key: [u8; 24] = base64(&nonce);
        let pieces: [&[u8]; _] = [
            b"GET ",
            path.as_bytes(),
            b" HTTP/1.1\r\nHost: ",
            host.as_bytes(),
            b"\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13",
            b"\r\nSec-WebSocket-Protocol: ",
            SUBPROTOCOL.as_bytes(),
            b"\r\nSec-WebSocket-Key: ",
            &key,
            b"\r\n\r\n",
        ];
        pieces.into_iter().for_each(put);
        let mut hash = Sha1::from(key);
        hash.update(GUID);
        Ok(Self { accept: base64(&hash.digest().bytes()), has_status: false, is_accepted: false })
    }

    /// Takes a line of the response, or its start. Returns whether the WebSocket is now open.
    pub fn handle_line<E>(&mut self, line: &[u8]) -> Result<bool, WebSocketError<E>> {
        if !core::mem::replace(&mut self.has_status, true) {
            let digits = line.strip_prefix(b"HTTP/").and_then(|rest| rest.get(4..7));
            return match digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()) {
                Some(SWITCHING_PROTOCOLS) => Ok(false),
                Some(status) => Err(WebSocketError::Refused { status }),
                None => Err(WebSocketError::Malformed),
            };
        }
        if line.trim_ascii().is_empty() {
            return if self.is_accepted { Ok(true) } else { Err(WebSocketError::Malformed) };
        }
        const ACCEPT: &[u8] = b"sec-websocket-accept:";
        if let Some((name, value)) = line.split_at_checked(ACCEPT.len())
            && name.eq_ignore_ascii_case(ACCEPT)
        {
            self.is_accepted = value.trim_ascii() == self.accept;
        }
        Ok(false)
    }
}

fn base64<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut text = [0; N];
    // Both callers give the exact length.
    let _ = BASE64_STANDARD.encode_slice(bytes, &mut text);
    text
}
