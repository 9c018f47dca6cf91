//! Reading certificates and keys, for the client and the broker. Each error names its file.

use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore};

/// Certificates to trust.
pub fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = certificates(path)?;
    match RootCertStore::empty().add_parsable_certificates(certificates.clone()) {
        (0, _) => Err(damaged(path)),
        _ => Ok(certificates),
    }
}

/// A chain of certificates, and the key of the first.
pub fn identity(chain: &Path, key: &Path) -> Result<CertifiedKey, String> {
    let (certificates, private) = (certificates(chain)?, private_key(key)?);
    let provider = super::provider();
    let (chain, key) = (chain.display(), key.display());
    let signer = provider.key_provider.load_private_key(private).map_err(|_| {
        format!(
            "cannot use the key in {key}; use RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"
        )
    })?;
    let identity = CertifiedKey::new(certificates, signer);
    let matches = match identity.keys_match() {
        Ok(()) => true,
        Err(Error::InconsistentKeys(_)) => false,
        // rustls cannot read such a certificate, but it can show it to a peer that does.
        Err(_) if is_version_1(&identity.cert[0]) => identity
            .key
            .public_key()
            .is_some_and(|key| identity.cert[0].windows(key.len()).any(|bytes| *bytes == *key)),
        Err(error) => {
            return Err(format!("cannot use the certificate in {chain} ({error}); issue it again"));
        }
    };
    matches.then_some(identity).ok_or_else(|| {
        format!(
            "the key in {key} is not that of the first certificate in {chain}; give the pair, with \
             the chain's own certificate first"
        )
    })
}

/// Whether a certificate is X.509 version 1, which openssl before 3.2 writes when given no extension.
pub fn is_version_1(certificate: &[u8]) -> bool {
    const SEQUENCE: u8 = 0x30;
    const INTEGER: u8 = 0x02;
    fn enter(der: &[u8]) -> Option<&[u8]> {
        let [SEQUENCE, length, rest @ ..] = der else { return None };
        rest.get(length.saturating_sub(0x80).into()..)
    }
    // Later versions have their number before the serial number (RFC 5280, section 4.1).
    matches!(enter(certificate).and_then(enter), Some([INTEGER, ..]))
}

/// A key in PKCS#1, PKCS#8 or SEC1.
pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let text = read(path)?;
    let name = path.display();
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
        if text.contains("ENCRYPTED") {
            format!("the key in {name} has a passphrase; write it without one, by `openssl pkey`")
        } else {
            format!("{name} holds no whole private key; give the PEM file with BEGIN PRIVATE KEY")
        }
    })
}

/// The certificates in a PEM file. It is an error if there are none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = read(path)?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(format!(
            "{} holds no certificate; give the PEM file with BEGIN CERTIFICATE",
            path.display()
        )),
        found => found.map_err(|_| damaged(path)),
    }
}

fn read(path: &Path) -> Result<String, String> {
    let name = path.display();
    let bytes = std::fs::read(path)
        .map_err(|error| format!("cannot read {name}: {error}; check its path and permissions"))?;
    let text = String::from_utf8(bytes).map_err(|_| {
        format!("{name} is not UTF-8 text; save it as that, or convert it from DER to PEM")
    })?;
    // A byte order mark would hide the section behind it, also where files were joined.
    Ok(text.replace('\u{FEFF}', ""))
}

fn damaged(path: &Path) -> String {
    format!("a certificate in {} is cut short or damaged; copy the file again", path.display())
}
