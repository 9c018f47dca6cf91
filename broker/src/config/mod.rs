//! Settings: from a file, the environment and single values, all through one table.

mod accounts;
mod accounts_file;
mod admin;
mod cluster;
mod file;
#[cfg(feature = "history")]
mod history;
mod listen;
#[cfg(feature = "mqttsn")]
mod mqttsn;
mod settings;
mod sources;
mod tls;
mod uplink;
mod value;
mod warnings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use accounts_file::AccountsFile;
#[cfg(feature = "import")]
pub use accounts_file::NAME as ACCOUNTS_FILE;
pub use admin::AdminSettings;
pub use cluster::ClusterSettings;
#[cfg(feature = "history")]
pub use history::{AlertKeys, alert_from_keys};
#[cfg(any(feature = "import", feature = "mdns"))]
pub use listen::host_name;
pub use listen::{Address, Listen, Scheme};
pub use sources::StoredAccounts;
pub use tls::TlsSettings;
pub use uplink::UplinkSettings;
#[cfg(feature = "uplink")]
pub use uplink::{Authority, Upstream};

use crate::access::Secret;
use crate::engine::{Limits, Quoted};
use crate::error::{Error, ErrorKind};
use crate::{access, scheduler};
use settings::SETTINGS;
use sources::Source;
use value::Value;

const ENV_PREFIX: &str = "MOTEMQ_";

/// A broker's settings. None is needed, and a later one replaces an earlier.
///
/// `docs/settings.md` lists the keys.
///
/// ```
/// let config = motemq::Config::default()
///     .with("data_dir", "/var/lib/sensors")?
///     .with("queue.quota", "64MiB")?;
/// # Ok::<(), motemq::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) data_dir: PathBuf,
    port: u16,
    /// `Some(None)` turns it off.
    http: Option<Option<Address>>,
    https: Option<Option<Address>>,
    listen: Option<Vec<listen::ListenUrl>>,
    #[cfg(feature = "mdns")]
    pub(crate) announces: bool,
    pub(crate) tls: TlsSettings,
    pub(crate) access: access::Rules,
    pub(crate) admin: AdminSettings,
    pub(crate) limits: Limits,
    pub(crate) policy: scheduler::Policy,
    pub(crate) uplinks: Vec<UplinkSettings>,
    pub(crate) cluster: ClusterSettings,
    #[cfg(feature = "history")]
    pub(crate) history: crate::history::Settings,
    /// MQTT-SN's predefined topics, by id.
    #[cfg(feature = "mqttsn")]
    pub(crate) mqttsn_topics: BTreeMap<u16, String>,
    sources: Vec<Source>,
    /// What was given for each setting that only a start reads, as text that may hold secrets.
    fixed: BTreeMap<&'static str, Secret>,
    /// Whether a config file was one that cannot be read twice.
    piped: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "motemq-data".into(),
            port: 8602,
            http: None,
            https: None,
            listen: None,
            #[cfg(feature = "mdns")]
            announces: true,
            tls: TlsSettings::default(),
            access: access::Rules::default(),
            admin: AdminSettings::default(),
            limits: Limits::default(),
            policy: scheduler::Policy::default(),
            uplinks: Vec::new(),
            cluster: ClusterSettings::default(),
            #[cfg(feature = "history")]
            history: Default::default(),
            #[cfg(feature = "mqttsn")]
            mqttsn_topics: BTreeMap::new(),
            sources: Vec::new(),
            fixed: BTreeMap::new(),
            piped: false,
        }
    }
}

impl Config {
    /// Sets one key. The value is written as in the environment, with commas between list items.
    pub fn with(mut self, key: &str, value: &str) -> Result<Self, Error> {
        self.take(key, value).map_err(invalid)?;
        Ok(self)
    }

    /// Takes the settings in a TOML file.
    pub fn with_file(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = file::read(path).map_err(invalid)?;
        file::apply(&mut self, path, &text).map_err(invalid)?;
        let has_secrets = Self::from_text(path, &text).is_ok_and(|alone| alone.has_secrets());
        self.piped |= !path.is_file();
        self.sources.push(Source::File { path: path.into(), has_secrets });
        Ok(self)
    }

    /// Takes the settings in the environment: `MOTEMQ_QUEUE_QUOTA` for `queue.quota`, and so on.
    pub fn with_env(mut self) -> Result<Self, Error> {
        let mut variables: Vec<_> = std::env::vars_os().collect();
        // FolkMQ's variables are applied first, so that MoteMQ's override them.
        variables
            .sort_by_key(|(name, _)| name.as_encoded_bytes().starts_with(ENV_PREFIX.as_bytes()));
        for (name, value) in variables {
            let name = name.to_string_lossy();
            let Some(key) = key_of_variable(&name).map_err(invalid)? else { continue };
            let value = value.into_string().map_err(|_| "it is not UTF-8".to_owned());
            let set = value.and_then(|value| self.take(&key, &value));
            set.map_err(|why| invalid(format_args!("in the environment, {name}: {why}")))?;
        }
        Ok(self)
    }

    /// The folder that the broker keeps its data in.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The admin password, if it is set and not generated.
    pub fn admin_password(&self) -> Option<&str> {
        self.admin.password.as_ref().map(Secret::expose)
    }

    /// The settings in `text`. Errors name `path`, which is not read.
    pub(crate) fn from_text(path: &Path, text: &str) -> Result<Self, Error> {
        let mut config = Self::default();
        file::apply(&mut config, path, text).map_err(invalid).map(|()| config)
    }

    /// Checks the settings against each other.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.tls.check().map_err(invalid)?;
        self.check_uplinks().map_err(invalid)?;
        self.check_cluster().map_err(invalid)?;
        #[cfg(feature = "history")]
        self.check_history().map_err(invalid)?;
        self.check_ports().map_err(invalid)?;
        let Limits { max_message, memory_budget, .. } = self.limits;
        // A message is in memory twice on its way in, beside everything else.
        if max_message > memory_budget / 4 {
            return Err(invalid(format_args!(
                "message.max_size ({max_message} bytes) is over a quarter of memory.budget ({memory_budget} bytes); \
                 lower the one or raise the other"
            )));
        }
        Ok(())
    }

    fn take(&mut self, key: &str, value: &str) -> Result<(), String> {
        self.set(key, &Value::Text(value.into()))?;
        self.sources.push(Source::Value(key.into(), Secret::new(value)));
        Ok(())
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        if let Some((account, name)) = accounts::split(key) {
            return accounts::set(&mut self.access, account, name, value);
        }
        let Some(setting) = SETTINGS.iter().find(|setting| setting.key == key) else {
            return Err(unknown(
                "setting",
                key,
                SETTINGS.iter().map(|setting| setting.key.to_owned()),
            ));
        };
        // A running broker follows changes to the rules of access, and to nothing else.
        if setting.field != "access" {
            self.fixed.insert(setting.key, Secret::new(&value.to_string()));
        }
        (setting.apply)(self, value).map_err(|why| format!("bad {key}: {why}"))?;
        self.derive_defaults();
        Ok(())
    }

    /// Updates the defaults that follow from other settings.
    fn derive_defaults(&mut self) {
        if !self.fixed.contains_key("message.max_size") {
            self.limits.max_message = Limits::default_max_message(self.limits.memory_budget);
        }
        if !self.fixed.contains_key("watch.quota") {
            self.limits.watch_quota = Limits::default_watch_quota(self.limits.max_message);
        }
    }
}

/// The key that an environment variable sets, if it is meant for the broker.
fn key_of_variable(name: &str) -> Result<Option<String>, String> {
    if let Some(key) = accounts::key_of_variable(name) {
        return Ok(Some(key));
    }
    if name == "folkmq.admin" {
        return Ok(Some("admin.password".into()));
    }
    let Some(rest) = name.strip_prefix(ENV_PREFIX) else {
        return Ok((name == "server.port").then(|| name.into()));
    };
    // The commands read the first three themselves. Kubernetes sets the others for a service of our name.
    if ["CONFIG", "LOG", "SECRET", "PORT"].contains(&rest)
        || rest.starts_with("SERVICE_")
        || rest.starts_with("PORT_")
    {
        return Ok(None);
    }
    let variable = |key: &str| format!("{ENV_PREFIX}{}", key.replace('.', "_").to_uppercase());
    match SETTINGS.iter().find(|setting| variable(setting.key) == name) {
        Some(setting) => Ok(Some(setting.key.into())),
        None => Err(unknown(
            "environment variable",
            name,
            SETTINGS.iter().map(|setting| variable(setting.key)),
        )),
    }
}

/// Says that `name` is unknown, and what may have been meant.
fn unknown(what: &str, name: &str, known: impl Iterator<Item = String>) -> String {
    let similarity = |other: &String| {
        let same_leaf = other.rsplit('.').next() == name.rsplit('.').next();
        strsim::jaro(&other.to_lowercase(), &name.to_lowercase())
            + if same_leaf { 0.5 } else { 0.0 }
    };
    let best = known.max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    match best.filter(|best| similarity(best) > 0.85) {
        Some(best) => format!("unknown {what} {}; did you mean {best}?", Quoted(name)),
        None => format!("unknown {what} {}; remove it, or see docs/settings.md", Quoted(name)),
    }
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, why)
}
