//! The settings of uplinks: a URL alone, or an `[[uplink]]` table.

mod authority;
mod settings;

use motemq_client::Url;
use motemq_client::internals::Login;
use motemq_wire::topic::{check_filter, check_topic};

pub use self::authority::Authority;
pub use self::settings::{UplinkSettings, Upstream};

use super::Config;
use super::settings::{ANY, Setting, WHEN_FULL, settings};
use super::value::Value;
use crate::access::Secret;
use crate::engine::{OUTBOX, QueueRule, Quoted, UPLINK, WhenFull};

/// What an uplink is called unless it is given a name.
const MAIN: &str = "main";

/// The keys of an `[[uplink]]` table, except `url`.
pub const UPLINK_SETTINGS: &[Setting<UplinkSettings>] = settings! {
    "name" => |v| name = name(v.text()?)?;
    "out" => |v| outward = v.list(filter)?;
    "in" => |v| inward = v.list(filter)?;
    "local_prefix" => |v| local_prefix = prefix(v)?;
    "remote_prefix" => |v| remote_prefix = prefix(v)?;
    "client_id" => |v| client_id = Some(short(v.text()?, 255)?.into());
    "username" => |v| username = Some(short(v.text()?, 65_535)?.into());
    "password" => |v| password = Some(Secret::new(short(v.text()?, 65_535)?));
    "ca" => |v| ca = Some(v.text()?.into());
    "certificate" => |v| certificate = Some(v.text()?.into());
    "key" => |v| key = Some(v.text()?.into());
    "alpn" => |v| alpn = Some(short(v.text()?, 255)?.into());
    "proxy" => |v| proxy = Some(Authority::of_proxy(v.text()?)?);
    "state_topic" => |v| state_topic = Some(topic(v)?);
    "state_online" => |v| state_online = short(v.text()?, 1024)?.into();
    "state_offline" => |v| state_offline = short(v.text()?, 1024)?.into();
    "message_rate" => |v| message_rate = Some(per_second(v)?.number(1..=1_000_000)?);
    "rate" => |v| rate = Some(per_second(v)?.size(1..=ANY)?);
    "quota" => |v| quota = Some(v.size(1..=ANY)?);
    "when_full" => |v| when_full = v.choice(&WHEN_FULL)?;
    "window" => |v| window = v.number(1..=4000)? as u16;
    "keep_alive" => |v| keep_alive_s = v.duration(1000..=65_535_000)?.div_ceil(1000) as u16;
    "mqtt_version" => |v| mqtt5 = Some(v.choice(&[("5", true), ("5.0", true), ("3.1.1", false)])?);
};

/// Uplinks with nothing but their URLs, named `main`, `main-2` and so on.
pub fn from_urls(value: &Value) -> Result<Vec<UplinkSettings>, String> {
    let mut uplinks = value.list(|url| from_url(url.text()?))?;
    for (index, uplink) in uplinks.iter_mut().enumerate().skip(1) {
        uplink.name = format!("{MAIN}-{}", index + 1);
    }
    Ok(uplinks)
}

/// No error repeats the URL, which may hold a password.
pub fn from_url(url: &str) -> Result<UplinkSettings, String> {
    if cfg!(not(feature = "uplink")) {
        return Err("uplinks were compiled out; build with the feature uplink".into());
    }
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (secure, websocket) = match scheme.to_ascii_lowercase().as_str() {
        "mqtt" => (false, false),
        "mqtts" => (true, false),
        "mqtt+ws" => (false, true),
        "mqtt+wss" => (true, true),
        "tcp" | "ws" | "udp" | "tls" | "wss" | "quic" => {
            let login = Login::parse(url.split_once('?').map_or("", |(_, query)| query));
            let url = url.parse::<Url>().map_err(|error| error.to_string())?;
            let Login { key, secret } = login.unwrap_or_default();
            let mut settings = UplinkSettings::new(MAIN.into(), Upstream::Native(url));
            settings.username = key;
            settings.password = secret.as_deref().map(Secret::new);
            return Ok(settings);
        }
        _ => {
            return Err("start the URL with mqtt:// or mqtts://, as in mqtt://example.com:1883, \
                        for a WebSocket with mqtt+ws:// or mqtt+wss://, \
                        or for a MoteMQ with tcp://, ws://, udp://, tls://, wss:// or quic://"
                .into());
        }
    };
    from_mqtt_url(rest, secure, websocket)
}

#[cfg(feature = "mqtt")]
fn from_mqtt_url(rest: &str, secure: bool, websocket: bool) -> Result<UplinkSettings, String> {
    if secure && cfg!(not(feature = "tls")) {
        return Err("mqtts:// and mqtt+wss:// were compiled out; build with the feature tls".into());
    }
    let (authority, path, default_port) = match (websocket, secure) {
        (false, _) => (rest, None, if secure { 8883 } else { 1883 }),
        (true, _) => {
            let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            if !path.bytes().all(|byte| byte.is_ascii_graphic() && !b"#@\"<>".contains(&byte)) {
                return Err("the URL's login or path has a special character; write it as a \
                            %-escape, such as %2F for / and %40 for @"
                    .into());
            }
            let path = if path.starts_with('/') { path.into() } else { format!("/mqtt{path}") };
            (authority, Some(Secret::new(&path)), if secure { 443 } else { 80 })
        }
    };
    let usage = "write the URL as mqtt://HOST:PORT or mqtt://USER:PASSWORD@HOST:PORT";
    let Authority { host, port, username, password } =
        Authority::parse(authority, default_port, usage)?;
    let upstream = Upstream::Mqtt { host, port, secure, path };
    Ok(UplinkSettings { username, password, ..UplinkSettings::new(MAIN.into(), upstream) })
}

#[cfg(not(feature = "mqtt"))]
fn from_mqtt_url(_: &str, _: bool, _: bool) -> Result<UplinkSettings, String> {
    Err("MQTT was compiled out; build with the feature mqtt".into())
}

/// Checks one uplink's settings against each other, and against those before it.
pub fn check(uplink: &UplinkSettings, earlier: &[UplinkSettings]) -> Result<(), String> {
    let native = matches!(uplink.upstream, Upstream::Native(_));
    let problem = if earlier.iter().any(|other| other.name == uplink.name) {
        "another uplink has the same name; give each its own, as in name = \"cloud\""
    } else if uplink.outward.is_empty() && uplink.inward.is_empty() {
        "out and in are both empty, so it would carry nothing; give one a filter"
    } else if uplink.password.is_some() && uplink.username.is_none() {
        "it has a password and no username; add that"
    } else if native && uplink.username.is_some() && uplink.password.is_none() {
        "it has a username and no password; add the account's secret"
    } else if uplink.certificate.is_some() != uplink.key.is_some() {
        "certificate and key go together; give both"
    } else if !uplink.is_secure() && (uplink.ca.is_some() || uplink.key.is_some()) {
        "it has a certificate, and its URL has no TLS; use mqtts://, mqtt+wss://, tls://, wss:// or quic://"
    } else if !uplink.upstream.is_tcp() && (uplink.proxy.is_some() || uplink.alpn.is_some()) {
        "proxy and alpn need TCP, which udp:// and quic:// do not use; change the URL"
    } else if !uplink.is_secure() && uplink.alpn.is_some() {
        "alpn is part of TLS, and its URL has no TLS; use mqtts://, mqtt+wss://, tls:// or wss://"
    } else if native && uplink.mqtt5.is_some() {
        "mqtt_version is for mqtt:// and mqtts://; remove it, or change the URL"
    } else {
        return Ok(());
    };
    Err(format!("uplink {}: {problem}", uplink.name))
}

impl Config {
    /// Checks what depends on files or on other settings.
    pub(super) fn check_uplinks(&self) -> Result<(), String> {
        for (index, uplink) in self.uplinks.iter().enumerate() {
            check(uplink, &self.uplinks[..index])?;
            #[cfg(feature = "tls")]
            if uplink.is_secure() {
                drop(uplink.tls().map_err(|error| format!("uplink {}: {error}", uplink.name))?);
            }
        }
        Ok(())
    }

    /// The rules for the uplinks' queues. By default they take at most half of the disk quota
    /// together, which leaves the rest for local queues.
    pub(crate) fn uplink_rules(&self) -> impl Iterator<Item = QueueRule> {
        let share = self.policy.disk_quota / (2 * self.uplinks.len().max(1) as u64);
        let rule = move |name: &str, quota: Option<u64>, when_full| QueueRule {
            session: Some(format!("{UPLINK}{name}")),
            quota: Some(quota.unwrap_or(self.limits.queue_quota.min(share))),
            when_full: Some(when_full),
            ..QueueRule::default()
        };
        let uplinks = self.uplinks.iter().map(move |it| rule(&it.name, it.quota, it.when_full));
        // The cluster's outbox holds messages for groups, so it rejects when full as groups do.
        uplinks.chain([rule(OUTBOX, None, WhenFull::Reject)])
    }
}

pub(super) fn name(text: &str) -> Result<String, String> {
    match text.len() <= 64 && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
        true => Ok(text.into()),
        false => {
            Err(format!("{} is no name; use up to 64 letters, digits, - _ and .", Quoted(text)))
        }
    }
}

fn filter(value: &Value) -> Result<String, String> {
    let text = short(value.text()?, 1024)?;
    if text.starts_with("$share/") {
        return Err("an uplink cannot join a group; give the filter alone".into());
    }
    check_filter(text).map_err(|why| format!("{}: {why}", Quoted(text))).map(|()| text.into())
}

pub(super) fn prefix(value: &Value) -> Result<String, String> {
    let text = match value {
        Value::Text(text) if text.is_empty() => return Ok(String::new()),
        _ => short(value.text()?, 1024)?,
    };
    check_topic(text).map_err(|_| "a prefix has no + or #; write one like \"site-7/\"")?;
    Ok(format!("{}/", text.strip_suffix('/').unwrap_or(text)))
}

fn topic(value: &Value) -> Result<String, String> {
    let text = short(value.text()?, 1024)?;
    check_topic(text).map_err(|why| format!("{}: {why}", Quoted(text))).map(|()| text.into())
}

/// A value without the "/s" that it may end in.
fn per_second(value: &Value) -> Result<Value, String> {
    let text = value.text()?;
    Ok(Value::Text(text.strip_suffix("/s").unwrap_or(text).into()))
}

/// Checks a text's length and characters. The error leaves the text out, since it may be a
/// password.
fn short(text: &str, max: usize) -> Result<&str, String> {
    match text.len() <= max && !text.contains(char::is_control) {
        true => Ok(text),
        false => Err(format!("use at most {max} bytes, and no control characters")),
    }
}
