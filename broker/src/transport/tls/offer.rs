//! What a client offers in its ClientHello. rustls neither heeds a request for small records, nor
//! says what a client lacked when a handshake fails.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use rustls::{AlertDescription, CertificateError, Error, PeerIncompatible, ServerConfig};
use tokio::net::TcpStream;

/// A small device's hello fits in this, and comes in one piece. Of a longer one the start is read.
const PEEK_BYTES: usize = 2048;
const TLS_1_2: u16 = 0x0303;
/// The extensions of RFC 6066, section 4, and of RFC 8449.
const MAX_FRAGMENT_LENGTH: u16 = 1;
const RECORD_SIZE_LIMIT: u16 = 28;
/// The suites that the broker has, by the key that they need. Those of TLS 1.3 take any.
const RSA_SUITES: [u16; 3] = [0xC02F, 0xC030, 0xCCA8];
const EC_SUITES: [u16; 3] = [0xC02B, 0xC02C, 0xCCA9];
const TLS_1_3_SUITES: [u16; 3] = [0x1301, 0x1302, 0x1303];

/// What could not be read is left at its default, which leads to no special treatment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    before_tls_1_2: bool,
    /// Whether its suites suit an RSA key, and an elliptic curve key.
    suits: Option<(bool, bool)>,
    /// The most plain text that it wants in a record.
    max_record: Option<u16>,
}

impl Offer {
    /// Looks at what has arrived, and leaves it to be read.
    pub fn peek(socket: &TcpStream) -> Self {
        let (mut bytes, mut offer) = ([0; PEEK_BYTES], Self::default());
        if let Some(Ok(len)) =
            tokio::task::coop::unconstrained(socket.peek(&mut bytes)).now_or_never()
        {
            offer.read(&bytes[..len]);
        }
        offer
    }

    /// The configuration, with records as small as the client has asked for.
    pub fn adapt(self, mut config: Arc<ServerConfig>) -> Arc<ServerConfig> {
        // rustls counts a record's header too, which leaves room for TLS 1.3's content type.
        let asked = self.max_record.map(usize::from);
        if asked.is_some_and(|asked| config.max_fragment_size.is_none_or(|set| asked < set)) {
            Arc::make_mut(&mut config).max_fragment_size = asked;
        }
        config
    }

    /// The likely cause of a failed handshake, and its cure.
    pub fn explain(self, error: &io::Error) -> &'static str {
        use AlertDescription::*;
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(Error::AlertReceived(CertificateExpired)) => {
                "renew the broker's certificate, or set the client's clock"
            }
            Some(Error::AlertReceived(UnknownCA | BadCertificate | CertificateUnknown)) => {
                "check that the client has the broker's CA, and uses a name in its certificate"
            }
            Some(Error::AlertReceived(RecordOverflow)) => {
                "the client's buffer is too small for the broker's records; lower tls.max_record"
            }
            Some(Error::InvalidCertificate(error)) => explain_certificate(error),
            Some(Error::PeerIncompatible(error)) => self.explain_mismatch(error),
            None => {
                "check that the client has the broker's CA, and uses a name in its certificate; a \
                 device with a small buffer may need a lower tls.max_record"
            }
            Some(_) => "the client must speak TLS 1.2 or 1.3, with ECDHE and GCM or ChaCha20",
        }
    }

    fn explain_mismatch(self, error: &PeerIncompatible) -> &'static str {
        match (error, self.suits) {
            _ if self.before_tls_1_2 => {
                "the client speaks only TLS 1.1 or older; have it use TLS 1.2, or put a TLS proxy \
                 such as nginx in front of a tcp:// listener"
            }
            (_, Some((false, false))) => {
                "the client offers only older cipher suites, with CBC or without ECDHE; have it \
                 offer ECDHE with GCM or ChaCha20, or put a TLS proxy such as nginx in front of a \
                 tcp:// listener"
            }
            (PeerIncompatible::NoKxGroupsInCommon, _) => {
                "the client offers none of the broker's curves; have it offer X25519, P-256 or P-384"
            }
            (_, Some((true, false))) => {
                "the client's cipher suites need an RSA certificate; give tls.cert one with an RSA key"
            }
            (_, Some((false, true))) => {
                "the client's cipher suites need an ECDSA certificate; give tls.cert one with a \
                 P-256 key"
            }
            _ => {
                "the client must take SHA-256 signatures by the broker's kind of key; a small device \
                 may need tls.cert to have an RSA key"
            }
        }
    }

    /// Reads a record with a ClientHello (RFC 8446, section 4.1.2), as far as it goes.
    fn read(&mut self, mut record: &[u8]) -> Option<()> {
        let rest = &mut record;
        // The headers of the record and of the message.
        rest.split_off(..5 + 4)?;
        self.before_tls_1_2 = number(rest, 2)? < TLS_1_2;
        let (_random, _session) = (rest.split_off(..32)?, list(rest, 1)?);
        let suites = list(rest, 2)?.as_chunks().0;
        let offers =
            |ours: [u16; 3]| suites.iter().any(|&it| ours.contains(&u16::from_be_bytes(it)));
        let any_key = offers(TLS_1_3_SUITES);
        self.suits = Some((any_key || offers(RSA_SUITES), any_key || offers(EC_SUITES)));
        let (_compression, _extensions_len) = (list(rest, 1)?, number(rest, 2)?);
        loop {
            let asked = match (number(rest, 2)?, list(rest, 2)?) {
                (MAX_FRAGMENT_LENGTH, &[code @ 1..=4]) => 256 << code,
                (RECORD_SIZE_LIMIT, &[high, low]) => u16::from_be_bytes([high, low]),
                _ => continue,
            };
            if (64..self.max_record.unwrap_or(16 * 1024)).contains(&asked) {
                self.max_record = Some(asked);
            }
        }
    }
}

fn explain_certificate(error: &CertificateError) -> &'static str {
    use CertificateError::*;
    match error {
        Other(other) if other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) => {
            "the client's certificate is X.509 version 1; sign its request again as version 3, with \
             openssl x509 -req and an -extfile that holds extendedKeyUsage=clientAuth"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "renew the client's certificate, or set the broker's clock"
        }
        UnknownIssuer | BadSignature => {
            "the client's certificate is not from tls.client_ca; add its CA to that file"
        }
        _ => {
            "the client needs an X.509 version 3 certificate from tls.client_ca that is for \
             clientAuth, is no CA itself, and is signed with SHA-256 or better"
        }
    }
}

/// Takes a number of one or two bytes.
fn number(rest: &mut &[u8], len: usize) -> Option<u16> {
    Some(rest.split_off(..len)?.iter().fold(0, |number, &byte| number << 8 | u16::from(byte)))
}

/// Takes bytes that follow their length.
fn list<'a>(rest: &mut &'a [u8], length_len: usize) -> Option<&'a [u8]> {
    let len = number(rest, length_len)?;
    rest.split_off(..usize::from(len))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_extensions(extensions: &[u8]) -> Option<u16> {
        let head = [&[0; 9][..], &[3, 3], &[0; 33], &[0, 2, 0xC0, 0x2F, 1, 0, 0, 0]].concat();
        let mut offer = Offer::default();
        offer.read(&[&head, extensions].concat());
        assert_eq!(offer.suits, Some((true, false)));
        offer.max_record
    }

    #[test]
    fn the_lowest_valid_request_for_small_records_counts() {
        assert_eq!(with_extensions(&[0, 1, 0, 1, 2]), Some(1024));
        assert_eq!(with_extensions(&[0, 28, 0, 2, 1, 0, 0, 1, 0, 1, 2]), Some(256));
        for invalid in
            [&[0, 1, 0, 1, 9][..], &[0, 28, 0, 2, 0, 9], &[0, 28, 0, 2, 64, 1], &[0, 1, 0, 9]]
        {
            assert_eq!(with_extensions(invalid), None);
        }
    }
}
