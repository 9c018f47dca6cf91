//! What the broker announces on one network, as DNS-SD records (RFC 6763), and how it answers.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use simple_dns::rdata::{PTR, RData, SRV, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, ResourceRecord};

use crate::config::Scheme;

/// How long a record may be cached, in seconds, and the same for a resolver that is not mDNS's own.
const TTL: u32 = 120;
const LEGACY_TTL: u32 = 10;
/// The name under which a browser asks for every type of service.
const ALL_TYPES: &str = "_services._dns-sd._udp.local";

/// A type of service, and the address of the listener that offers it.
pub type Service = (&'static str, SocketAddr);

/// The first listener of each type, except that MQTT prefers its usual port.
pub fn services(listeners: impl Iterator<Item = (Scheme, SocketAddr)>) -> Vec<Service> {
    let mut services = Vec::<Service>::new();
    for (scheme, address) in listeners.filter(|(_, it)| !it.ip().is_loopback()) {
        let types: &[_] = match scheme {
            Scheme::Tcp => &["_motemq._tcp", "_mqtt._tcp"],
            Scheme::Udp => &["_motemq._udp"],
            Scheme::Tls => &["_secure-mqtt._tcp"],
            _ => &[],
        };
        for &kind in types.iter().filter(|it| cfg!(feature = "mqtt") || !it.contains("mqtt")) {
            match services.iter_mut().find(|it| it.0 == kind && it.1.ip() == address.ip()) {
                Some(first) if kind == "_mqtt._tcp" && address.port() == 1883 => first.1 = address,
                Some(_) => {}
                None => services.push((kind, address)),
            }
        }
    }
    services
}

pub struct Records(Vec<ResourceRecord<'static>>);

impl Records {
    /// The records for the services that `address` reaches, if there are any.
    ///
    /// Every name holds the address and the port. So it is unique on its network without probing, and
    /// cannot clash with a responder that already runs on this machine.
    pub fn new(services: &[Service], host: &str, address: Ipv4Addr) -> Option<Self> {
        let name = |text: &str| Name::new_unchecked(text).into_owned();
        let shared = |owner: &str, rdata| ResourceRecord::new(name(owner), CLASS::IN, TTL, rdata);
        let unique = |owner: &str, rdata| shared(owner, rdata).with_cache_flush(true);
        let host = host.split('.').next().unwrap_or_default();
        let (host, dashed) =
            (&host[..host.floor_char_boundary(24)], address.to_string().replace('.', "-"));
        let (target, mut records) = (format!("motemq-{dashed}.local"), Vec::new());
        for (kind, at) in services {
            if at.ip().is_unspecified() || at.ip() == IpAddr::V4(address) {
                let (kind, port) = (format!("{kind}.local"), at.port());
                let instance = format!("MoteMQ on {host} ({dashed}-{port}).{kind}");
                let srv = SRV { priority: 0, weight: 0, port, target: name(&target) };
                records.extend([
                    shared(ALL_TYPES, RData::PTR(PTR(name(&kind)))),
                    shared(&kind, RData::PTR(PTR(name(&instance)))),
                    unique(&instance, RData::SRV(srv)),
                    unique(&instance, RData::TXT(TXT::new())),
                ]);
            }
        }
        records.push(unique(&target, RData::A(address.into())));
        (records.len() > 1).then_some(Self(records))
    }

    /// Whether `query` asks for a record that it does not list as known.
    pub fn are_wanted(&self, query: &Packet<'_>) -> bool {
        let is_known = |record| query.answers.iter().any(|it| it == record && it.ttl >= TTL / 2);
        !query.has_flags(PacketFlag::RESPONSE)
            && self.0.iter().any(|record| is_asked(record, query) && !is_known(record))
    }

    /// All the records, for the group. They are few enough to go together.
    pub fn announcement(&self) -> Vec<u8> {
        self.with_ttl(TTL)
    }

    /// Tells the group to forget the records.
    pub fn goodbye(&self) -> Vec<u8> {
        self.with_ttl(0)
    }

    /// The answer for a plain DNS resolver, which does not listen to the group.
    pub fn answer(&self, query: &Packet<'_>) -> Vec<u8> {
        let mut reply = reply(query.id());
        reply.questions.extend(query.questions.first().cloned());
        for record in &self.0 {
            let plain = ResourceRecord { ttl: LEGACY_TTL, cache_flush: false, ..record.clone() };
            match record.rdata {
                _ if is_asked(record, query) => reply.answers.push(plain),
                RData::PTR(_) => {}
                _ => reply.additional_records.push(plain),
            }
        }
        reply.build_bytes_vec_compressed().unwrap_or_default()
    }

    fn with_ttl(&self, ttl: u32) -> Vec<u8> {
        let mut reply = reply(0);
        reply.answers.extend(self.0.iter().map(|it| ResourceRecord { ttl, ..it.clone() }));
        reply.build_bytes_vec_compressed().unwrap_or_default()
    }
}

fn reply<'a>(id: u16) -> Packet<'a> {
    let mut reply = Packet::new_reply(id);
    reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
    reply
}

fn is_asked(record: &ResourceRecord<'_>, query: &Packet<'_>) -> bool {
    query.questions.iter().any(|it| it.qname == record.name && record.match_qtype(it.qtype))
}
