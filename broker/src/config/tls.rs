//! The settings under `tls`. They are known to every build, so that one without TLS can say so.

use std::path::PathBuf;

use super::value::Value;
use crate::engine::Quoted;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsSettings {
    /// The certificate's file. Without one, the broker generates its own.
    pub cert: Option<PathBuf>,
    /// The private key's file. By default the key is in the certificate's file.
    pub key: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    /// Whether a client without a certificate from `client_ca` is refused.
    pub requires_client_cert: bool,
    /// More names for the generated certificate, besides this machine's name and addresses.
    pub names: Vec<String>,
    /// The largest TLS record, in bytes on the wire.
    pub max_record: Option<usize>,
}

impl TlsSettings {
    pub fn check(&self) -> Result<(), &'static str> {
        match self {
            _ if cfg!(not(feature = "tls")) && *self != Self::default() => {
                Err("the settings under tls need the feature tls; build with it, or remove them")
            }
            Self { cert: None, key: Some(_), .. } => {
                Err("tls.key is set and tls.cert is not; set both, or neither")
            }
            Self { cert: Some(_), names, .. } if !names.is_empty() => {
                Err("tls.names is for the broker's own certificate; remove it, or tls.cert")
            }
            Self { requires_client_cert: true, client_ca: None, .. } => {
                Err("tls.require_client_cert is set and tls.client_ca is not; name the CA")
            }
            _ => Ok(()),
        }
    }
}

/// A host name or an IP address.
pub fn name(value: &Value) -> Result<String, String> {
    let name = value.text()?.trim_matches(['[', ']']);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let ends_in_number = name.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_ok());
    let is_host = name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number;
    if is_host || name.parse::<std::net::IpAddr>().is_ok() {
        Ok(name.into())
    } else {
        Err(format!(
            "{} is no host name or address; write one like \"pi.example.com\"",
            Quoted(name)
        ))
    }
}
