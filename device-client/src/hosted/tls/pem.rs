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
    identity.keys_match().map(|()| identity).map_err(|error| match error {
        Error::InconsistentKeys(_) => format!(
            "the key in {key} is not that of the first certificate in {chain}; give the pair, \
             with the chain's own certificate first"
        ),
        _ => format!(
            "cannot use the certificate in {chain} ({error}); it must be X.509 version 3, which \
             openssl writes when given an extension such as subjectAltName"
        ),
    })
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
