//! Listeners and their TLS files.
//!
//! Mosquitto can give each listener its own rules, and MoteMQ has one set for all. A listener is
//! left out unless that set is at least as strict as its own.

use std::net::{Ipv6Addr, UdpSocket};
use std::path::PathBuf;

use super::conf::{Conf, Line, Section};
use super::source::{Source, text_of};
use super::{Report, SettingsText, invalid};
use crate::config::Address;
use crate::error::Error;

const LOCALHOST: &str = "localhost";

/// The options that make a listener unusable, each with what to do instead.
const OBSTACLES: &[(&str, &str)] = &[
    (
        "mount_point",
        "there is no mount_point; give its clients an account with rules for that prefix",
    ),
    ("psk_hint", "there is no TLS with pre-shared keys; use a certificate, and accounts"),
    ("bind_interface", "there is no bind_interface; add the interface's address to server.listen"),
    ("tls_engine", "a key cannot be in an engine; set tls.key to a PEM file"),
    ("enable_proxy_protocol", "there is no PROXY protocol; turn it off, and add the listener"),
];

pub struct Listener<'a> {
    section: &'a Section,
    /// The line that starts it. The listener that Mosquitto opens by default has none.
    heading: Option<&'a Line>,
    address: Address,
    tls: Option<Tls>,
    is_websocket: bool,
    pub allows_anonymous: bool,
    pub password_file: Option<PathBuf>,
    pub acl_file: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Tls {
    cert: PathBuf,
    key: PathBuf,
    /// Set if clients must have a certificate.
    client_ca: Option<PathBuf>,
    /// Whether a certificate's common name is the user name.
    logs_in: bool,
}

/// Returns the listeners that are carried. The first has the password file and the ACL file that
/// apply to all.
pub fn carry<'a>(
    conf: &'a Conf,
    source: &Source,
    settings: &mut SettingsText,
    report: &mut Report,
) -> Result<Vec<Listener<'a>>, Error> {
    let is_local_only = conf.listeners.iter().all(|section| heading(section).is_none());
    let mut candidates = Vec::new();
    for section in conf.listeners.iter().filter(|it| is_local_only || heading(it).is_some()) {
        let listener = Listener::read(section, conf.security(section), source)?;
        match listener.obstacle()? {
            Some(why) => listener.leave_out(why, report),
            None => candidates.push(listener),
        }
    }
    // MoteMQ's `::` takes IPv4 too, and Mosquitto's does not.
    let ipv4 = candidates.iter().filter(|it| it.address.host.as_deref() == Some("0.0.0.0"));
    let ipv4 = Vec::from_iter(ipv4.map(|it| (it.address.port, it.tls.is_some())));
    let opens_ipv4 = |it: &mut Listener<'_>| {
        it.address.host.as_deref() == Some("::")
            && !ipv4.contains(&(it.address.port, it.tls.is_some()))
    };
    let why = "a listener on :: would take IPv4 too; if that is fine, remove its address or \
               socket_domain, and import again";
    candidates.extract_if(.., opens_ipv4).for_each(|it| it.leave_out(why, report));
    let main = candidates.iter().position(|it| it.password_file.is_some() && it.acl_file.is_some());
    let main = main.or_else(|| candidates.iter().position(|it| it.password_file.is_some()));
    let main = main.or_else(|| candidates.iter().position(|it| it.acl_file.is_some()));
    main.into_iter().for_each(|main| candidates[..=main].rotate_right(1));
    let mut listeners = Vec::new();
    for listener in candidates {
        match listener.conflict(&listeners) {
            Some(why) => listener.leave_out(why, report),
            None => listeners.push(listener),
        }
    }
    if listeners.is_empty() {
        let why = report.not_carried.join("; ");
        return Err(invalid(format_args!("no listener can be carried: {why}")));
    }
    if is_local_only {
        report.note(
            "There is no listener line, so only this machine can connect, as with Mosquitto 2. To \
             change that, edit server.listen and access.anonymous.",
        );
    }
    write(&listeners, settings, report)?;
    write_limit(conf, &listeners, settings, report)?;
    Ok(listeners)
}

fn write(
    listeners: &[Listener<'_>],
    settings: &mut SettingsText,
    report: &mut Report,
) -> Result<(), Error> {
    let mut urls = Vec::new();
    for listener in listeners {
        // A listener on every address takes both IPv4 and IPv6, so it stands for its port's others.
        let Address { host, port } = &listener.address;
        let is_covered = listeners.iter().any(|other| {
            other.address.port == *port && other.is_dual_stack() && other.address.host != *host
        });
        for url in listener.urls() {
            if (listener.is_dual_stack() || !is_covered) && !urls.contains(&url) {
                urls.push(url);
            }
        }
    }
    report.carry(format_args!("listeners: {}", urls.join(", ")));
    settings.set("server.listen", urls);
    // The HTTP port takes WebSockets too, so it must not be a way around the listeners.
    if listeners.iter().all(Listener::requires_certificate) {
        settings.set("server.http", "off");
        report.note("The console is off, since its port asks for no certificate; see server.http.");
    } else {
        let is_free = |port: &u16| listeners.iter().all(|it| it.address.port != *port);
        let address = format!("127.0.0.1:{}", (8602..u16::MAX).find(is_free).unwrap_or_default());
        report.note(format_args!("The console is at http://{address}; see server.http."));
        settings.set("server.http", address);
    }
    if listeners.iter().any(|it| it.is_websocket && it.allows_anonymous) {
        report
            .note("A web page from a public site needs an account, or a place in access.origins.");
    }
    let Some(tls) = listeners.iter().find_map(|it| it.tls.as_ref()) else { return Ok(()) };
    settings.set("tls.cert", text_of(&tls.cert)?);
    settings.set("tls.key", text_of(&tls.key)?);
    report.carry(format_args!("TLS: {} and {}", tls.cert.display(), tls.key.display()));
    if let Some(ca) = &tls.client_ca {
        settings.set("tls.client_ca", text_of(ca)?);
        settings.set("tls.require_client_cert", true);
        settings.set("access.certificate_login", tls.logs_in);
        report.carry(format_args!("client certificates, required from {}", ca.display()));
    }
    report
        .note("The TLS files stay where they are, so the broker's user must be able to read them.");
    Ok(())
}

fn write_limit(
    conf: &Conf,
    listeners: &[Listener<'_>],
    settings: &mut SettingsText,
    report: &mut Report,
) -> Result<(), Error> {
    let mut sum = Some(0u64);
    for line in listeners.iter().map(|it| it.section.take("max_connections")) {
        let most = line.map(Line::number).transpose()?.filter(|&most| most > 0);
        sum = sum.zip(most).map(|(sum, most)| sum.saturating_add(most));
        if let Some(line) = line.filter(|_| most.is_some() && listeners.len() > 1) {
            report.leave_out(line, "there is one limit for all listeners; see limit.connections");
        }
    }
    let global = conf.global.number("global_max_connections")?.filter(|&most| most > 0);
    if let Some(most) = sum.into_iter().chain(global).min() {
        settings.set("limit.connections", most.min(u32::MAX.into()));
        report.carry(format_args!("limit.connections: {most}"));
    }
    Ok(())
}

fn heading(section: &Section) -> Option<&Line> {
    section.take("listener port").or(section.take("bind_address"))
}

impl<'a> Listener<'a> {
    fn read(section: &'a Section, security: &Section, source: &Source) -> Result<Self, Error> {
        let heading = heading(section);
        let anonymous = security.flag("allow_anonymous")?;
        let anonymous = section.flag("listener_allow_anonymous")?.or(anonymous);
        let requires = section.flag("require_certificate")?.unwrap_or(false);
        let logs_in = section.flag("use_identity_as_username")?.unwrap_or(false);
        let client_ca = section.path("cafile", source)?.filter(|_| requires);
        section.take("capath tls_keyform");
        let files = section.path("certfile", source)?.zip(section.path("keyfile", source)?);
        Ok(Self {
            section,
            heading,
            address: address(section)?,
            tls: files.map(|(cert, key)| Tls { cert, key, client_ca, logs_in }),
            is_websocket: section.take("protocol").is_some_and(|it| it.word() == "websockets"),
            allows_anonymous: anonymous.unwrap_or(heading.is_none()),
            password_file: security.path("password_file", source)?,
            acl_file: security.path("acl_file", source)?,
        })
    }

    /// Whether a client's certificate names its user.
    pub fn logs_in_by_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.logs_in)
    }

    /// Whether `%c` in an ACL pattern stands for the user name.
    pub fn uses_name_as_id(&self) -> Result<bool, Error> {
        self.section.peek("use_username_as_clientid").map_or(Ok(false), Line::flag)
    }

    fn requires_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
    }

    fn is_dual_stack(&self) -> bool {
        self.address.host.as_deref().is_none_or(|host| host == "::")
    }

    fn urls(&self) -> Vec<String> {
        let (scheme, port) = (if self.tls.is_some() { "tls" } else { "tcp" }, self.address.port);
        let url = |host: &str| format!("{scheme}://{host}:{port}");
        if self.is_dual_stack() {
            return vec![url("")];
        }
        if self.address.host.as_deref() != Some(LOCALHOST) {
            return vec![format!("{scheme}://{}", self.address)];
        }
        // Mosquitto takes both of this name's addresses, and some clients try only the IPv6 one.
        let has_ipv6 = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        [url("127.0.0.1")].into_iter().chain(has_ipv6.then(|| url("[::1]"))).collect()
    }

    /// Why it cannot be carried, whatever the other listeners are.
    fn obstacle(&self) -> Result<Option<&'static str>, Error> {
        let section = self.section;
        let is_on = |option| section.flag(option).map(|flag| flag == Some(true));
        let protocol = section.peek("protocol").map_or("mqtt", Line::word);
        let needs_certificate = is_on("require_certificate")? || is_on("use_identity_as_username")?;
        let obstacle = OBSTACLES.iter().find(|(option, _)| section.peek(option).is_some());
        Ok(Some(if let Some((_, why)) = obstacle {
            why
        } else if self.address.port == 0 {
            "there are no Unix sockets; add a listener on 127.0.0.1 to server.listen"
        } else if !["mqtt", "websockets"].contains(&protocol) {
            "only mqtt and websockets are carried; MoteMQ has its own API on the HTTP port"
        } else if self.tls.is_none() && section.peek("certfile keyfile").is_some() {
            "it needs both certfile and keyfile; add the other, and import again"
        } else if is_on("use_subject_as_username")? {
            "only a certificate's common name can name an account; use use_identity_as_username"
        } else if needs_certificate && !self.requires_certificate() {
            "client certificates need require_certificate, certfile, keyfile and one cafile; set \
             those, and import again"
        } else if needs_certificate && section.peek("crlfile").is_some() {
            "there is no crlfile, so revoked certificates would get in; sign the others with a \
             new CA, name that in cafile, remove crlfile, and import again"
        } else {
            return Ok(None);
        }))
    }

    /// Why it cannot share the rules of the listeners that are carried so far.
    fn conflict(&self, carried: &[Self]) -> Option<&'static str> {
        let main = carried.first()?;
        let tls = carried.iter().find_map(|it| it.tls.as_ref());
        let takes_anyone = self.allows_anonymous || self.logs_in_by_certificate();
        let passwords_fit = self.password_file == main.password_file
            || (self.password_file.is_none() && takes_anyone);
        if self.tls.as_ref().zip(tls).is_some_and(|(own, other)| own != other) {
            Some("all TLS listeners share one set of TLS settings; add it if the other's will do")
        } else if !passwords_fit || (self.acl_file.is_some() && self.acl_file != main.acl_file) {
            Some("all listeners share one set of accounts; merge its files, and import again")
        } else {
            None
        }
    }

    fn leave_out(&self, why: &str, report: &mut Report) {
        self.section.discard();
        match self.heading {
            Some(line) => report.leave_out(line, why),
            None => report.leave_out("the default listener", why),
        }
    }
}

fn address(section: &Section) -> Result<Address, Error> {
    let Some(heading) = heading(section) else {
        return Ok(Address { host: Some(LOCALHOST.into()), port: 1883 });
    };
    let port = match &*heading.option {
        "bind_address" => 1883,
        _ => heading.word().parse().map_err(|_| heading.bad("write a port, from 0 to 65535"))?,
    };
    let host = match &*heading.option {
        "listener" => heading.value.split_ascii_whitespace().nth(1),
        _ => section.take("bind_address").map(Line::word),
    };
    let everywhere =
        section.take("socket_domain").map(|it| if it.word() == "ipv4" { "0.0.0.0" } else { "::" });
    let host = host.filter(|host| !host.starts_with('#')).or(everywhere);
    let address = Address { host: host.map(Into::into), port };
    if port != 0 && host.is_some() && Address::parse(&address.to_string(), port).is_err() {
        return Err(heading.bad("write a host name or an IP address, without a zone"));
    }
    Ok(address)
}
