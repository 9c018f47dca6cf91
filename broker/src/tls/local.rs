//! The broker's own CA, for a site that has no certificate.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use motemq_client::internals::pem;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;

use crate::config::Config;

const FOLDER: &str = "tls";
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

/// The CA certificate that clients must trust.
pub fn ca_file(data_dir: &Path) -> PathBuf {
    data_dir.join(FOLDER).join("ca.pem")
}

/// The certificate and its key are one file, so that they are replaced as one.
pub fn server_file(data_dir: &Path) -> PathBuf {
    data_dir.join(FOLDER).join("server.pem")
}

pub struct LocalCa {
    ca: PathBuf,
    ca_key: PathBuf,
    server: PathBuf,
    /// The names that do not change while the broker runs.
    given: Vec<String>,
}

impl LocalCa {
    pub fn new(config: &Config) -> Self {
        let ca = ca_file(&config.data_dir);
        let always = ["localhost", "127.0.0.1", "::1"].map(String::from);
        let secure = config.listeners().into_iter().filter(|listen| listen.scheme.is_secure());
        let hosts: Vec<_> = secure.filter_map(|listen| listen.address.host).collect();
        Self {
            ca_key: ca.with_extension("key"),
            ca,
            server: server_file(&config.data_dir),
            given: [&always[..], &config.tls.names, &hosts].concat(),
        }
    }

    /// What the certificate must be valid for now.
    pub fn names(&self) -> BTreeSet<String> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let multicast_dns = format!("{}.local", host.split('.').next().unwrap_or_default());
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let addresses = interfaces.iter().map(|interface| interface.ip().to_string());
        let names = self.given.iter().cloned().chain([host, multicast_dns]).chain(addresses);
        let is_wildcard = |name: &str| name.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        names.filter(|name| ServerName::try_from(&**name).is_ok() && !is_wildcard(name)).collect()
    }

    /// Makes whatever is missing, and a new certificate if the old one lacks a name.
    pub fn renew(&self) -> Result<(), String> {
        let names = self.names();
        if self.ca.exists() && self.covers(&names).unwrap_or(false) {
            return Ok(());
        }
        let Err(error) = self.issue(names) else { return Ok(()) };
        let why = format!(
            "cannot make a certificate in {}: {error}; check the disk, or delete that folder for a \
             new CA, which every client then needs",
            self.ca.parent().unwrap_or(&self.ca).display()
        );
        // An old certificate that lacks a name still works for its other names, so this is only a
        // warning if there is one.
        self.covers(&BTreeSet::new()).map(|_| tracing::warn!("{why}")).ok_or(why)
    }

    /// Whether the certificate is valid for all of `names`. `None` if there is no usable
    /// certificate.
    fn covers(&self, names: &BTreeSet<String>) -> Option<bool> {
        let identity = pem::identity(&self.server, &self.server).ok()?;
        let leaf = ParsedCertificate::try_from(identity.cert.first()?).ok()?;
        let mut names = names.iter().filter_map(|name| ServerName::try_from(&**name).ok());
        Some(names.all(|name| verify_server_name(&leaf, &name).is_ok()))
    }

    fn issue(&self, names: BTreeSet<String>) -> Result<(), Box<dyn Error>> {
        // Keep an existing CA key. If `ca.pem` was lost and is made again from the same key,
        // clients still trust it.
        if !self.ca.exists() && !self.ca_key.exists() {
            write(&self.ca_key, &KeyPair::generate()?.serialize_pem(), PRIVATE)?;
        }
        let ca_key = KeyPair::try_from(&pem::private_key(&self.ca_key)?)?;
        let id = crc32fast::hash(ca_key.public_key_raw());
        let mut ca = params(&format!("MoteMQ local CA {id:08x}"), Vec::new())?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];

        // Keep the server's key too, for devices that pin it.
        let old_key = pem::private_key(&self.server).ok().and_then(|key| (&key).try_into().ok());
        let key = old_key.map_or_else(KeyPair::generate, Ok)?;
        let mut server = params("MoteMQ", Vec::from_iter(names))?;
        server.is_ca = IsCa::ExplicitNoCa;
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let certificate = server.signed_by(&key, &Issuer::from_params(&ca, &ca_key))?;
        write(&self.server, &(certificate.pem() + &key.serialize_pem()), PRIVATE)?;

        // Write `ca.pem` last, so that an interrupted start does all of this again.
        if !self.ca.exists() {
            write(&self.ca, &ca.self_signed(&ca_key)?.pem(), PUBLIC)?;
        }
        Ok(())
    }
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams, Box<dyn Error>> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // The certificate is valid at any date, since a Pi and its devices may have no clock.
    (params.not_before, params.not_after) =
        (date_time_ymd(1970, 1, 1), date_time_ymd(9999, 12, 31));
    // By default the serial number comes from the key, and Firefox refuses one that it has seen on
    // another certificate.
    params.serial_number = Some(getrandom::u64().map_err(|error| error.to_string())?.into());
    Ok(params)
}

/// Replaces a file atomically, so that a power cut leaves the old one or the new one.
fn write(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let temporary = path.with_added_extension("new");
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&temporary)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(temporary, path)?;
    folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}
