//! A client's TLS settings: the CAs that it trusts, and its own certificate.

pub mod pem;
mod verifier;

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::Error;
use verifier::Verifier;

/// The certificates for `tls://`, `wss://` and `quic://`.
///
/// By default it trusts the system's roots, and presents no client certificate. Clones share what
/// they have loaded, and resume each other's sessions.
///
/// ```no_run
/// # async fn run() -> Result<(), motemq_client::Error> {
/// use motemq_client::{Client, Tls};
///
/// let tls = Tls::new().ca_file("ca.pem")?;
/// let client = Client::builder().tls(tls).connect("tls://pi.local").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls {
    authorities: Vec<CertificateDer<'static>>,
    identity: Option<Arc<CertifiedKey>>,
    alpn: Vec<Vec<u8>>,
    max_record: Option<usize>,
    /// Made at the first connection, since the system's roots take a while to read.
    config: Arc<OnceLock<Result<Arc<ClientConfig>, String>>>,
}

impl Tls {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the certificates in a PEM file, and no longer the system's. It may be repeated.
    pub fn ca_file(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.authorities.extend(pem::authorities(path.as_ref()).map_err(unusable)?);
        Ok(Self { config: Arc::default(), ..self })
    }

    /// Presents a client certificate to a broker that asks for one. Both are PEM, and may be one
    /// file.
    pub fn certificate_files(
        self,
        chain: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        let identity = pem::identity(chain.as_ref(), key.as_ref()).map_err(unusable)?;
        Ok(Self { identity: Some(Arc::new(identity)), config: Arc::default(), ..self })
    }

    /// Offers a protocol by ALPN, and limits the size of the records that are sent.
    #[doc(hidden)]
    pub fn for_uplink(self, alpn: Option<&str>, max_record: usize) -> Self {
        let (alpn, max_record) = (Vec::from_iter(alpn.map(Vec::from)), Some(max_record));
        Self { alpn, max_record, config: Arc::default(), ..self }
    }

    /// Performs the TLS handshake with `host` on a connected stream, for any protocol.
    #[doc(hidden)]
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<S>> {
        let handshake = TlsConnector::from(self.config()?).connect(server_name(host)?, stream);
        handshake.await.map_err(explain)
    }

    /// The rustls configuration, for `motemq bench`, which has its own event loop.
    #[doc(hidden)]
    pub fn config(&self) -> io::Result<Arc<ClientConfig>> {
        self.config.get_or_init(|| self.build().map(Arc::new)).clone().map_err(failure)
    }

    fn build(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities[..] {
            [] => rustls_native_certs::load_native_certs().certs,
            given => given.to_vec(),
        });
        let provider = provider();
        let Some(verifier) = Verifier::new(roots, self.authorities.clone(), provider.clone())
        else {
            return Err(format!("this system has no root certificates; {CA_ADVICE}"));
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has suites for both versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity.clone() {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        (config.alpn_protocols, config.max_fragment_size) = (self.alpn.clone(), self.max_record);
        Ok(config)
    }
}

const CA_ADVICE: &str =
    "name the broker's CA with --ca or Tls::ca_file; its own is tls/ca.pem in its data folder";

/// The rustls crypto provider, for the client and the broker.
#[allow(deprecated, reason = "ring has no post-quantum exchange, but is small and suits ARMv6")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The name to check the certificate against: `host` without any IPv6 zone.
pub fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    let name = host.split('%').next().unwrap_or(host).to_owned();
    name.try_into().map_err(|_| failure("no certificate can be for that host; check its spelling"))
}

/// A failure of TLS itself, already in words for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Failure(pub String);

pub(super) fn failure(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, Failure(reason.into()))
}

/// Adds advice on how to fix it to an error that came from rustls.
pub fn explain(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    cause.and_then(diagnose).map_or(error, failure)
}

pub(super) fn diagnose(error: &rustls::Error) -> Option<String> {
    use AlertDescription as Alert;
    use CertificateError as Bad;
    Some(match error {
        rustls::Error::InvalidCertificate(bad) => match bad {
            Bad::UnknownIssuer | Bad::BadSignature => {
                format!("the broker's certificate is from an unknown CA; {CA_ADVICE}")
            }
            Bad::NotValidForNameContext { .. } => {
                // The names in this error come from the peer, so control characters are replaced.
                let bad = bad.to_string().replace(char::is_control, "\u{FFFD}");
                format!("{bad}; use such a name, or add yours to the certificate (tls.names)")
            }
            Bad::ExpiredContext { .. } | Bad::NotValidYetContext { .. } => {
                format!("{bad}; check this machine's clock, or renew the broker's certificate")
            }
            _ => format!("the broker's certificate is unusable ({bad}); replace it"),
        },
        rustls::Error::AlertReceived(
            alert @ (Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError),
        ) => format!(
            "the broker wants another client certificate ({alert:?}); show a valid one from its CA"
        ),
        rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "that port does not speak TLS; use the broker's tls:// port, 8883 by default".into()
        }
        _ => return None,
    })
}

fn unusable(reason: String) -> Error {
    Error::Tls { reason }
}
