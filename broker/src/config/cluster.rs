//! The settings of a cluster.

use std::path::PathBuf;

use super::value::Value;
use super::{Address, Config};
use crate::access::Secret;

/// `docs/settings.md` gives the reason for each default.
#[derive(Clone, Debug)]
pub struct ClusterSettings {
    /// The NATS servers. If this is empty, there is no cluster.
    pub urls: Vec<String>,
    pub replicates: bool,
    pub name: String,
    #[cfg(feature = "cluster")]
    pub node: Option<String>,
    #[cfg(feature = "cluster")]
    pub quota: u64,
    pub user: Option<String>,
    pub password: Option<Secret>,
    #[cfg(feature = "cluster")]
    pub credentials: Option<PathBuf>,
    #[cfg(feature = "cluster")]
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            replicates: true,
            name: "motemq".into(),
            #[cfg(feature = "cluster")]
            node: None,
            #[cfg(feature = "cluster")]
            quota: 1 << 30,
            user: None,
            password: None,
            #[cfg(feature = "cluster")]
            credentials: None,
            #[cfg(feature = "cluster")]
            ca: None,
            certificate: None,
            key: None,
        }
    }
}

/// No error repeats the URL, which may hold a password.
pub fn url(value: &Value) -> Result<String, String> {
    if cfg!(not(feature = "cluster")) {
        return Err("the cluster was compiled out; build with the feature cluster".into());
    }
    let url = value.text()?;
    if url.contains('@') {
        return Err("leave the login out of the URL; use cluster.user and cluster.password".into());
    }
    let address = url.strip_prefix("nats://").or_else(|| url.strip_prefix("tls://"));
    match address.map(|address| Address::parse(address, 4222)) {
        Some(Ok(Address { host: Some(_), .. })) => Ok(url.into()),
        _ => Err("write each URL as nats://HOST:PORT or tls://HOST:PORT".into()),
    }
}

pub fn name(value: &Value) -> Result<String, String> {
    let name = value.text()?;
    match name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        true => Ok(name.into()),
        false => Err("use up to 32 letters, digits and -".into()),
    }
}

impl Config {
    pub(super) fn check_cluster(&self) -> Result<(), &'static str> {
        let cluster = &self.cluster;
        if cluster.urls.is_empty() {
            Ok(())
        } else if cluster.certificate.is_some() != cluster.key.is_some() {
            Err("cluster.certificate and cluster.key go together; give both")
        } else if cluster.user.is_some() && cluster.password.is_none() {
            Err("cluster.user is set without cluster.password; add that")
        } else if self.limits.max_topic > 1024 {
            Err(
                "a longer topic than 1,024 bytes may not fit a NATS subject; lower message.max_topic",
            )
        } else {
            Ok(())
        }
    }
}
