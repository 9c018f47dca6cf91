//! Bridges, as uplinks.
//!
//! A bridge's topics may each have their own prefixes, and an uplink has one pair. So a bridge
//! becomes one uplink for each pair that it uses.

use std::path::Path;

use super::conf::{Conf, Line, Section};
use super::database::Session;
use super::settings_text::line;
use super::source::{Source, text_of};
use super::{Report, SettingsText};
use crate::config::{Address, Config, host_name};
use crate::error::Error;

pub struct Bridge {
    /// The client id under which Mosquitto queued the bridge's outgoing messages.
    pub local_id: String,
    pub uplinks: Vec<Uplink>,
}

#[derive(Default)]
pub struct Uplink {
    pub name: String,
    /// The local prefix and the remote one.
    prefixes: [String; 2],
    outward: Vec<String>,
    inward: Vec<String>,
}

/// Where a bridge says whether it is connected.
struct StateTopic {
    /// The topic upstream. A bridge may publish its state only locally, which an uplink cannot do.
    remote: Option<String>,
    is_placed: bool,
}

/// Returns every bridge. One that is left out has no uplinks.
pub fn carry(
    conf: &Conf,
    source: &Source,
    sessions: &[Session],
    settings: &mut SettingsText,
    report: &mut Report,
) -> Result<Vec<Bridge>, Error> {
    let (mut bridges, mut names) = (Vec::new(), Vec::new());
    for section in &conf.bridges {
        let Some(heading) = section.take("connection") else { continue };
        let [local_id, remote_id] = client_ids(section, heading.word(), sessions);
        let mut uplinks = read_topics(section, report)?;
        let (url, login) = (url(section, heading, report)?, login(section, source)?);
        let (mut tables, mut state) = (Vec::new(), StateTopic::read(section, &remote_id)?);
        for (index, uplink) in uplinks.iter_mut().enumerate() {
            uplink.name = unique_name(heading.word(), &mut names);
            let suffix = if index == 0 { String::new() } else { format!("-{}", index + 1) };
            let state = state.as_mut().and_then(|it| it.place(&uplink.prefixes[1]));
            let table = uplink.table(&url, &(remote_id.clone() + &suffix));
            tables.push(table + &login + &state.unwrap_or_default());
        }
        if let Some(why) = obstacle(section, &tables) {
            section.discard();
            report.leave_out(heading, why);
            uplinks.clear();
        } else {
            tables.iter().for_each(|table| settings.add_table(table));
            let names = Vec::from_iter(uplinks.iter().map(|uplink| &*uplink.name)).join(", ");
            report.carry(format_args!("bridge {} to {url}, as uplink {names}", heading.word()));
            if uplinks.len() > 1 {
                report.note(format_args!(
                    "The uplinks {names} each have their own connection and client id, because \
                     their prefixes differ. The upstream must accept those ids."
                ));
            }
            if let Some(state) = &state {
                let what = format_args!("the notifications of {heading}");
                let place = if state.is_placed { "only upstream" } else { "nowhere" };
                let name = &uplinks[0].name;
                let advice = format_args!("here, read $SYS/broker/connection/{name}/state");
                report.leave_out(what, format_args!("they go {place}; {advice}"));
            }
        }
        bridges.push(Bridge { local_id, uplinks });
    }
    Ok(bridges)
}

impl Uplink {
    /// The filters for the local topics that it sends.
    pub fn local_filters(&self) -> Vec<String> {
        self.outward.iter().map(|filter| format!("{}{filter}", self.prefixes[0])).collect()
    }

    fn table(&self, url: &str, client_id: &str) -> String {
        let prefixes = ["local_prefix", "remote_prefix"].iter().zip(&self.prefixes);
        let prefixes = prefixes.filter(|(_, it)| !it.is_empty()).map(|(key, it)| line(key, &**it));
        let lines = [
            "[[uplink]]\n".into(),
            line("name", &*self.name),
            line("url", url),
            line("client_id", client_id),
            line("out", &*self.outward),
            line("in", &*self.inward),
        ];
        lines.into_iter().chain(prefixes).collect()
    }
}

impl StateTopic {
    fn read(section: &Section, remote_id: &str) -> Result<Option<Self>, Error> {
        let default = format!("$SYS/broker/connection/{remote_id}/state");
        let topic = section.take("notification_topic").map_or(default, |it| it.value.clone());
        let remote = (section.flag("notifications_local_only")? != Some(true)).then_some(topic);
        let is_on = section.flag("notifications")?.unwrap_or(true);
        Ok(is_on.then_some(Self { remote, is_placed: false }))
    }

    /// The settings for the first uplink whose remote prefix the topic is below.
    fn place(&mut self, prefix: &str) -> Option<String> {
        let topic = self.remote.as_ref()?.strip_prefix(prefix).filter(|_| !self.is_placed)?;
        self.is_placed = true;
        Some(line("state_topic", topic) + &line("state_online", "1") + &line("state_offline", "0"))
    }
}

fn obstacle(section: &Section, tables: &[String]) -> Option<String> {
    let parsed = Config::from_text(Path::new("its settings"), &tables.concat());
    if section.peek("bridge_psk bridge_identity").is_some() {
        Some("there is no TLS with pre-shared keys; add an uplink with a password".into())
    } else if section.peek("start_type").is_some_and(|line| line.word() == "manual") {
        Some("it does not start by itself; add an uplink when you want it".into())
    } else if tables.is_empty() {
        Some("none of its topics can be carried; add an uplink by hand".into())
    } else {
        parsed.err().map(|error| format!("{error}, in an uplink that you add by hand"))
    }
}

/// The bridge's client ids, here and upstream.
fn client_ids(section: &Section, name: &str, sessions: &[Session]) -> [String; 2] {
    // By default they hold the host name. The database has the one that Mosquitto ran under.
    let ending = format!(".{name}");
    let mut stored = sessions.iter().filter_map(|it| it.client.strip_prefix("local."));
    let remote = match section.take("remote_clientid clientid") {
        Some(line) => line.value.clone(),
        None => stored.find(|id| id.ends_with(&ending)).map_or(host_name() + &ending, Into::into),
    };
    let local = section.take("local_clientid").map(|line| line.value.clone());
    [local.unwrap_or(format!("local.{remote}")), remote]
}

fn url(section: &Section, heading: &Line, report: &mut Report) -> Result<String, Error> {
    let line = section.take("address addresses").ok_or_else(|| heading.bad("it has no address"))?;
    let mut others = line.value.split_ascii_whitespace().skip(1);
    if others.next().is_some_and(|other| !other.starts_with('#')) {
        let advice = "only the first address is used; use a DNS name that follows the working one";
        report.leave_out(line, advice);
    }
    // An IPv6 address has no brackets, and always a port.
    let (host, port) = line.word().rsplit_once(':').unwrap_or((line.word(), "1883"));
    let port = port.parse().map_err(|_| line.bad("write HOST or HOST:PORT"))?;
    let is_secure = section.flag("bridge_tls_use_os_certs")? == Some(true)
        || section.peek("bridge_cafile bridge_capath").is_some();
    let address = Address { host: Some(host.trim_matches(['[', ']']).into()), port };
    Ok(format!("{}://{address}", if is_secure { "mqtts" } else { "mqtt" }))
}

/// The lines that all of a bridge's uplinks share.
fn login(section: &Section, source: &Source) -> Result<String, Error> {
    let mut lines = String::new();
    for (key, options) in [
        ("username", "remote_username username"),
        ("password", "remote_password password"),
        ("alpn", "bridge_alpn"),
    ] {
        lines.extend(section.take(options).map(|it| line(key, &*it.value)));
    }
    for (key, option) in
        [("ca", "bridge_cafile"), ("certificate", "bridge_certfile"), ("key", "bridge_keyfile")]
    {
        if let Some(path) = section.path(option, source)? {
            lines += &line(key, text_of(&path)?);
        }
    }
    let seconds = section.number("keepalive_interval")?.unwrap_or(60).clamp(5, 65_535);
    // An uplink tries MQTT 5 and falls back to 3.1.1, which suits every version but 3.1.
    if section.peek("bridge_protocol_version").is_some_and(|it| it.word() != "mqttv31") {
        section.take("bridge_protocol_version");
    }
    Ok(lines + &line("keep_alive", format!("{seconds}s")))
}

/// Reads the lines of the form `topic PATTERN [DIRECTION [QOS [LOCAL_PREFIX [REMOTE_PREFIX]]]]`.
fn read_topics(section: &Section, report: &mut Report) -> Result<Vec<Uplink>, Error> {
    let mut uplinks = Vec::<Uplink>::new();
    for topic in section.take_all("topic") {
        let mut words = topic.value.split_ascii_whitespace().enumerate();
        let mut words = words.by_ref().take_while(|(index, it)| *index < 2 || !it.starts_with('#'));
        let [pattern, direction, qos, local, remote] =
            [(); 5].map(|()| words.next().map_or("", |(_, it)| if it == "\"\"" { "" } else { it }));
        let (is_out, is_in) = match &*direction.to_ascii_lowercase() {
            "" | "out" => (true, false),
            "in" => (false, true),
            "both" => (true, true),
            _ => return Err(topic.bad("write in, out or both after the topic")),
        };
        let Some((prefixes, filter)) = split_prefixes(pattern, [local, remote]) else {
            let advice = "an uplink can only swap whole levels at the start of a topic; rename it";
            report.leave_out(topic, advice);
            continue;
        };
        match qos {
            "1" => {}
            "2" => report.leave_out(topic, "its QoS 2 becomes 1; let its readers expect a repeat"),
            _ => report.leave_out(
                topic,
                "its QoS 0 is not kept, so messages wait through an outage; limit them with an \
                 expiry, or with the uplink's quota",
            ),
        }
        let uplink = match uplinks.iter().position(|uplink| uplink.prefixes == prefixes) {
            Some(index) => &mut uplinks[index],
            None => uplinks.push_mut(Uplink { prefixes, ..Uplink::default() }),
        };
        uplink.outward.extend(is_out.then(|| filter.clone()));
        uplink.inward.extend(is_in.then_some(filter));
    }
    Ok(uplinks)
}

/// The same mapping, with prefixes that are whole levels, if there is one.
fn split_prefixes(pattern: &str, prefixes: [&str; 2]) -> Option<([String; 2], String)> {
    if prefixes[0] == prefixes[1] {
        return Some((Default::default(), [prefixes[0], pattern].concat()));
    }
    let [local, remote] = prefixes.map(|prefix| [prefix, pattern].concat());
    let is_level = |prefix: &str| prefix.is_empty() || prefix.ends_with('/');
    // The filter is the longest ending that the two share, which starts at a level in both.
    let mut endings = (0..local.len()).filter_map(|start| local.get(start..));
    endings.find_map(|filter| {
        let prefixes = [local.strip_suffix(filter)?, remote.strip_suffix(filter)?];
        let fits = |prefix: &&str| is_level(prefix) && !prefix.contains(['+', '#']);
        prefixes.iter().all(fits).then(|| (prefixes.map(Into::into), filter.into()))
    })
}

fn unique_name(wanted: &str, taken: &mut Vec<String>) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let base = String::from_iter(wanted.chars().take(56).map(plain));
    let mut name = base.clone();
    for number in 2.. {
        if !taken.contains(&name) {
            break;
        }
        name = format!("{base}-{number}");
    }
    taken.push_mut(name).clone()
}
