//! Every setting: its key, and how its value is read.

use std::path::PathBuf;

use super::listen::{ListenUrl, MESSAGE_PORT_OFFSET, Scheme};
use super::value::Value;
use super::{Config, accounts, cluster, tls, uplink};
use crate::access::{Account, Anonymous, Network, Secret};
use crate::engine::{Durability, Filter, Forbidden, QueueRule, Quoted, WhenFull};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
pub const ANY: u64 = u64::MAX / 2;

pub struct Setting<T> {
    pub key: &'static str,
    /// The field of `T` that it changes, or changes a part of.
    pub field: &'static str,
    pub apply: fn(&mut T, &Value) -> Result<(), String>,
}

/// Builds a table of settings. A key marked `if "feature"` has a field only in builds with that
/// feature. Other builds check its value and discard it, so that one file suits them all. A key
/// under `#[cfg]` is unknown to them.
macro_rules! settings {
    ($(
        $(#[$cfg:meta])? $key:literal $(if $feature:literal)? => |$value:ident| $($field:ident).+ = $read:expr;
    )+) => {
        &[$($(#[$cfg])? Setting {
            key: $key,
            field: [$(stringify!($field)),+][0],
            apply: |_target, $value| {
                let _parsed = $read;
                $(#[cfg(feature = $feature)])?
                {
                    _target.$($field).+ = _parsed;
                }
                Ok(())
            },
        }),+]
    };
}
pub(super) use settings;

pub const SETTINGS: &[Setting<Config>] = settings! {
    "data_dir" => |v| data_dir = v.text()?.into();
    "durability" => |v| limits.durability = v.choice(&DURABILITIES)?;
    "server.port" => |v| port = v.number(0..=u64::from(u16::MAX - MESSAGE_PORT_OFFSET - 1))? as u16;
    "server.http" => |v| http = Some(Scheme::Http.address_or_off(v.text()?, 8602)?);
    "server.https" => |v| https = Some(Scheme::Https.address_or_off(v.text()?, 8603)?);
    "server.listen" => |v| listen = Some(v.list(|item| ListenUrl::parse(item.text()?))?);
    "server.announce" if "mdns" => |v| announces = v.flag()?;
    "tls.cert" => |v| tls.cert = Some(v.text()?.into());
    "tls.key" => |v| tls.key = Some(v.text()?.into());
    "tls.client_ca" => |v| tls.client_ca = Some(v.text()?.into());
    "tls.require_client_cert" => |v| tls.requires_client_cert = v.flag()?;
    "tls.names" => |v| tls.names = v.list(tls::name)?;
    "tls.max_record" => |v| tls.max_record = Some(v.size(512..=16 * KIB)? as usize);
    "access.anonymous" => |v| access.anonymous = Some(v.choice(&ANONYMOUS)?);
    "access.unknown_users" => |v| access.unknown_is_anonymous = v.choice(&[("refuse", false), ("anonymous", true)])?;
    "access.forbidden" => |v| access.forbidden = v.choice(&[("refuse", Forbidden::Refuse), ("drop", Forbidden::Drop)])?;
    "access.origins" => |v| access.origins = v.list(origin)?;
    "access.certificate_login" => |v| access.ignores_certificates = !v.flag()?;
    "access.local_networks" => |v| access.local_networks = Some(v.list(network)?);
    "access.trusted_proxies" => |v| access.trusted_proxies = v.list(network)?;
    "limit.connections" => |v| access.limits.connections = count(v)?;
    "limit.connections_per_address" => |v| access.limits.connections_per_address = count(v)?;
    "limit.handshakes" => |v| access.limits.handshakes = count(v)?;
    "limit.http_connections" => |v| access.limits.http_connections = count(v)?;
    "limit.failed_logins" => |v| access.limits.failed_logins = v.number(1..=60_000)? as u32;
    "limit.connections_per_account" => |v| access.limits.per_account.connections = Some(count(v)?);
    "limit.subscriptions" => |v| access.limits.per_account.subscriptions = Some(count(v)?);
    "limit.queues_per_account" => |v| access.limits.per_account.queues = Some(count(v)?);
    "limit.bytes_per_account" => |v| access.limits.per_account.bytes = Some(v.size(1..=ANY)?);
    "anonymous.publish" => |v| access.anonymous_grant.publish = Some(v.list(accounts::rule)?);
    "anonymous.subscribe" => |v| access.anonymous_grant.subscribe = Some(v.list(accounts::rule)?);
    "anonymous.deny_publish" => |v| access.anonymous_grant.deny_publish = v.list(accounts::rule)?;
    "anonymous.deny_subscribe" => |v| access.anonymous_grant.deny_subscribe = v.list(accounts::rule)?;
    "anonymous.groups" => |v| access.anonymous_grant.groups = Some(v.list(accounts::rule)?);
    "admin.password" => |v| admin.password = Some(accounts::secret(v)?);
    "admin.topic_memory" => |v| admin.topic_memory = Some(v.size(0..=usize::MAX as u64 / 2)? as usize);
    "memory.budget" => |v| limits.memory_budget = v.size(MIB..=usize::MAX as u64 / 2)? as usize;
    "message.max_size" => |v| limits.max_message = v.size(1..=128 * MIB)? as usize;
    "message.max_topic" => |v| limits.max_topic = v.size(1..=u16::MAX.into())? as usize;
    "disk.quota" => |v| policy.disk_quota = v.size(512 * KIB..=ANY)?;
    "disk.ack_wait" => |v| limits.ack_wait = v.duration(0..=250)?;
    "disk.sync_interval" => |v| policy.sync_interval = v.duration(10..=3_600_000)?;
    "disk.save" => |v| policy.save_rules = v.list(save_rule)?;
    "queue.quota" => |v| limits.queue_quota = v.size(1..=ANY)?;
    "watch.quota" => |v| limits.watch_quota = v.size(1..=ANY)?;
    "session.expiry" => |v| limits.session_expiry = v.duration(0..=ANY)?;
    "session.offline_qos0" => |v| limits.offline_qos0 = v.choice(&OFFLINE_QOS0)?;
    "retry.ack_timeout" => |v| limits.ack_timeout = v.duration(1..=ANY)?;
    "retry.ladder" => |v| limits.retry_ladder = ladder(v)?;
    "retry.max_attempts" => |v| limits.max_attempts = Some(count(v)?);
    "history.topics" if "history" => |v| history.topics = v.list(filter)?;
    "history.interval" if "history" => |v| history.interval = v.duration(0..=86_400_000)?;
    "history.retention" if "history" => |v| history.retention = v.duration(1_000..=ANY)?;
    "history.quota" if "history" => |v| history.quota = v.size(64 * KIB..=ANY)?;
    "history.max_series" if "history" => |v| history.max_series = count(v)? as usize;
    "history.flush" if "history" => |v| history.flush = v.duration(10..=86_400_000)?;
    "history.time_field" if "history" => |v| history.time_field = Some(v.text()?.to_owned());
    "uplink" => |v| uplinks = uplink::from_urls(v)?;
    "cluster.urls" => |v| cluster.urls = v.list(cluster::url)?;
    "cluster.confirm" => |v| cluster.replicates = v.choice(&[("replicated", true), ("local", false)])?;
    "cluster.name" => |v| cluster.name = cluster::name(v)?;
    "cluster.node" if "cluster" => |v| cluster.node = Some(v.text()?.to_owned());
    "cluster.quota" if "cluster" => |v| cluster.quota = v.size(MIB..=ANY)?;
    "cluster.user" => |v| cluster.user = Some(v.text()?.into());
    "cluster.password" => |v| cluster.password = Some(Secret::new(v.text()?));
    "cluster.credentials" if "cluster" => |v| cluster.credentials = Some(PathBuf::from(v.text()?));
    "cluster.ca" if "cluster" => |v| cluster.ca = Some(PathBuf::from(v.text()?));
    "cluster.certificate" => |v| cluster.certificate = Some(v.text()?.into());
    "cluster.key" => |v| cluster.key = Some(v.text()?.into());
    "mqtt.max_inflight" => |v| limits.max_window = mqtt(v)?.number(1..=16_384)? as u16;
    "mqtt.max_keep_alive" => |v| limits.max_keep_alive = Some(mqtt(v)?.duration(1_000..=65_535_000)?);
    "mqtt.sys_interval" => |v| limits.report_interval = mqtt(v)?.duration(1_000..=ANY)?;
    #[cfg(feature = "mqttsn")]
    "mqttsn.publish" => |v| access.mqttsn.publish = v.list(accounts::rule)?;
    #[cfg(feature = "mqttsn")]
    "mqttsn.subscribe" => |v| access.mqttsn.subscribe = v.list(accounts::rule)?;
    #[cfg(feature = "mqttsn")]
    "mqttsn.networks" => |v| access.mqttsn.networks = Some(v.list(network)?);
    #[cfg(feature = "mqttsn")]
    "mqttsn.topics" => |v| mqttsn_topics = super::mqttsn::topics(v)?;
};

/// The keys of a `[[queue.rule]]` table.
pub const RULE_SETTINGS: &[Setting<QueueRule>] = settings! {
    "group" => |v| group = Some(v.text()?.into());
    "filter" => |v| filter = Some(v.text()?.into());
    "session" => |v| session = Some(v.text()?.into());
    "quota" => |v| quota = Some(v.size(1..=ANY)?);
    "when_full" => |v| when_full = Some(v.choice(&WHEN_FULL)?);
    "max_attempts" => |v| max_attempts = Some(count(v)?);
    "offline_qos0" => |v| offline_qos0 = Some(v.choice(&OFFLINE_QOS0)?);
};

/// The keys of an `[account.KEY]` table.
pub const ACCOUNT_SETTINGS: &[Setting<Account>] = settings! {
    "secret" => |v| secret = Some(accounts::secret(v)?);
    "password_hash" if "hashes" => |v| password_hash = accounts::password_hash(v)?;
    "publish" => |v| grant.publish = Some(v.list(accounts::rule)?);
    "subscribe" => |v| grant.subscribe = Some(v.list(accounts::rule)?);
    "deny_publish" => |v| grant.deny_publish = v.list(accounts::rule)?;
    "deny_subscribe" => |v| grant.deny_subscribe = v.list(accounts::rule)?;
    "groups" => |v| grant.groups = Some(v.list(accounts::rule)?);
    "max_connections" => |v| grant.limits.connections = Some(count(v)?);
    "max_subscriptions" => |v| grant.limits.subscriptions = Some(count(v)?);
    "max_queues" => |v| grant.limits.queues = Some(v.number(0..=u32::MAX.into())? as u32);
    "max_bytes" => |v| grant.limits.bytes = Some(v.size(0..=ANY)?);
};

const DURABILITIES: [(&str, Durability); 3] = [
    ("sync", Durability::Sync),
    ("interval", Durability::Interval),
    ("snapshot", Durability::Snapshot),
];
const ANONYMOUS: [(&str, Anonymous); 3] =
    [("nobody", Anonymous::Nobody), ("local", Anonymous::Local), ("everyone", Anonymous::Everyone)];
const OFFLINE_QOS0: [(&str, bool); 2] = [("keep", true), ("skip", false)];
pub const WHEN_FULL: [(&str, WhenFull); 2] =
    [("reject", WhenFull::Reject), ("drop-oldest", WhenFull::DropOldest)];

pub fn filter(value: &Value) -> Result<String, String> {
    let text = value.text()?;
    Filter::parse(text, 1024).map(|_| text.into()).map_err(|it| it.into_reason())
}

fn origin(value: &Value) -> Result<String, String> {
    let text = value.text()?;
    let origin = if text.ends_with("://") { text } else { text.trim_end_matches('/') };
    match origin.split_once("://") {
        Some((_, host)) if !host.contains(['/', '*']) => Ok(origin.into()),
        _ if origin == "null" => Ok(origin.into()),
        _ => {
            Err(format!("{} is no origin; write one like \"https://example.com\"", Quoted(origin)))
        }
    }
}

fn network(value: &Value) -> Result<Network, String> {
    let text = value.text()?;
    let hint = "write one like \"127.0.0.1\" or \"10.0.0.0/8\"";
    Network::parse(text).ok_or_else(|| format!("{} is no address or network; {hint}", Quoted(text)))
}

fn mqtt(value: &Value) -> Result<&Value, String> {
    let why = "this build has no MQTT; remove the setting, or build with the feature `mqtt`";
    if cfg!(feature = "mqtt") { Ok(value) } else { Err(why.into()) }
}

fn count(value: &Value) -> Result<u32, String> {
    Ok(value.number(1..=u32::MAX.into())? as u32)
}

fn ladder(value: &Value) -> Result<Vec<u64>, String> {
    let delays = value.list(|delay| delay.duration(1..=ANY))?;
    if delays.is_empty() {
        Err("it is empty; give at least one wait, like [\"5s\", \"1m\"]".into())
    } else {
        Ok(delays)
    }
}

fn save_rule(value: &Value) -> Result<(u64, u64), String> {
    let Some((time, changes)) = value.text()?.rsplit_once(' ') else {
        return Err("write each rule as a time and a number of changes, like \"60s 10000\"".into());
    };
    Ok((Value::Text(time.into()).duration(1..=ANY)?, Value::Text(changes.into()).number(1..=ANY)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_is_documented() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
        let doc = std::fs::read_to_string(path).unwrap();
        let keys = SETTINGS.iter().map(|s| s.key).chain(RULE_SETTINGS.iter().map(|s| s.key));
        let keys = keys.chain(uplink::UPLINK_SETTINGS.iter().map(|s| s.key));
        #[cfg(feature = "history")]
        let keys = keys
            .chain(super::super::history::ALERT_SETTINGS.iter().map(|s| s.key))
            .chain(super::super::history::SUMMARY_SETTINGS.iter().map(|s| s.key));
        for key in keys.chain(ACCOUNT_SETTINGS.iter().map(|s| s.key)) {
            assert!(doc.contains(&format!("| `{key}` |")), "{key} is not in docs/settings.md");
        }
    }
}
