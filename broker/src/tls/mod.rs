//! The certificate that the broker shows, and the ones that it accepts.

mod local;
mod subject;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use motemq_client::internals::{pem, provider};
use rustls::server::{ServerSessionMemoryCache, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{RootCertStore, ServerConfig};

pub use local::ca_file;
pub use subject::common_name;

use crate::config::{Config, TlsSettings};
use crate::error::{Error, ErrorKind};
use local::LocalCa;

/// The least time between checks for renewed files. Handshakes trigger the checks, so there is no
/// timer.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The most that any of our cipher suites adds to a record: TLS 1.2's GCM nonce and tag.
const RECORD_OVERHEAD: usize = 8 + 16;
/// Sessions that can be resumed without a new signature.
const SESSIONS: usize = 256;

/// The TLS configuration in force, kept in step with its files.
pub struct Certificates {
    source: Source,
    current: RefCell<Arc<ServerConfig>>,
    /// The source's fingerprint at the last attempt to load it, so that a failure is logged once.
    tried: Cell<u32>,
    checked: Cell<Instant>,
}

struct Source {
    settings: TlsSettings,
    local: Option<LocalCa>,
    cert: PathBuf,
}

impl Certificates {
    /// The broker must already hold the data folder's lock.
    pub fn open(config: &Config) -> Result<Self, Error> {
        let settings = config.tls.clone();
        let (local, cert) = match settings.cert.clone() {
            Some(cert) => (None, cert),
            None => (Some(LocalCa::new(config)), local::server_file(&config.data_dir)),
        };
        let source = Source { settings, local, cert };
        let (tried, loaded) = source.load();
        Ok(Self {
            source,
            current: RefCell::new(loaded.map_err(|why| Error::new(ErrorKind::Config, why))?),
            tried: Cell::new(tried),
            checked: Cell::new(Instant::now()),
        })
    }

    /// Checks the files that the settings name, and generates none.
    pub fn check(config: &Config) -> Result<(), Error> {
        let settings = config.tls.clone();
        let checked = match (settings.cert.clone(), &settings.client_ca) {
            (Some(cert), _) => Source { settings, local: None, cert }.configure().map(drop),
            (None, Some(path)) => pem::authorities(path).map(drop),
            (None, None) => Ok(()),
        };
        checked.map_err(|why| Error::new(ErrorKind::Config, why))
    }

    /// The configuration for one handshake. It is reloaded first if its files have changed.
    pub fn current(&self) -> Arc<ServerConfig> {
        if self.checked.get().elapsed() >= CHECK_INTERVAL {
            self.checked.set(Instant::now());
            if self.source.fingerprint() != self.tried.get()
                && let Err(error) = self.reload()
            {
                tracing::error!("{error}");
            }
        }
        self.current.borrow().clone()
    }

    /// Reads the files again. Open connections carry on as they are.
    pub fn reload(&self) -> Result<(), Error> {
        let (tried, loaded) = self.source.load();
        self.tried.set(tried);
        self.current.replace(loaded.map_err(|why| {
            Error::new(ErrorKind::Config, format_args!("{why}; the old certificate stays in use"))
        })?);
        tracing::info!("reloaded the certificate in {}", self.source.cert.display());
        Ok(())
    }

    /// A secret for one `purpose`, which stays the same as long as the private key does.
    #[cfg(feature = "quic")]
    pub fn derive(&self, purpose: &str) -> Result<ring::hmac::Tag, String> {
        use ring::hmac::{HMAC_SHA256, Key, sign};
        let private = pem::private_key(self.source.key())?;
        Ok(sign(&Key::new(HMAC_SHA256, private.secret_der()), purpose.as_bytes()))
    }
}

impl Source {
    fn key(&self) -> &Path {
        self.settings.key.as_ref().unwrap_or(&self.cert)
    }

    /// A checksum of all that [`load`](Self::load) reads. It uses contents, since file times are
    /// unreliable on a machine with no clock.
    fn fingerprint(&self) -> u32 {
        let mut sum = crc32fast::Hasher::new();
        for path in [&*self.cert, self.key()].into_iter().chain(self.settings.client_ca.as_deref())
        {
            sum.update(&std::fs::read(path).unwrap_or_default());
        }
        self.local.iter().flat_map(LocalCa::names).for_each(|name| sum.update(name.as_bytes()));
        sum.finalize()
    }

    /// Also returns the fingerprint. That is taken before the files are read, so that a change
    /// during the read is noticed later.
    fn load(&self) -> (u32, Result<Arc<ServerConfig>, String>) {
        let renewed = self.local.as_ref().map_or(Ok(()), LocalCa::renew);
        (self.fingerprint(), renewed.and_then(|()| self.configure()))
    }

    fn configure(&self) -> Result<Arc<ServerConfig>, String> {
        let identity = pem::identity(&self.cert, self.key())?;
        if pem::is_version_1(&identity.cert[0]) {
            tracing::warn!(
                "the certificate in {} is X.509 version 1, which browsers, motemq's own clients and \
                 some others refuse; for those, sign its request again with openssl x509 -req and \
                 an -extfile that holds subjectAltName=DNS:NAME",
                self.cert.display()
            );
        }
        let clients = match &self.settings.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(pem::authorities(path)?);
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider());
                // By default, a client with no certificate may still have a secret.
                let is_required = self.settings.requires_client_cert;
                if is_required { verifier } else { verifier.allow_unauthenticated() }
                    .build()
                    .map_err(|error| format!("cannot use {}: {error}", path.display()))?
            }
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has suites for both versions")
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.max_fragment_size = self.settings.max_record.map(|bytes| bytes - RECORD_OVERHEAD);
        // Early data can be replayed.
        config.max_early_data_size = 0;
        config.session_storage = ServerSessionMemoryCache::new(SESSIONS);
        config.send_tls13_tickets = 1;
        Ok(Arc::new(config))
    }
}
