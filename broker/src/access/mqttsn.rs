//! The rights of MQTT-SN clients. The protocol has no login, so they all share one account.

use std::net::IpAddr;

use motemq_wire::Code;

use super::local::is_local;
use super::{Access, Network, Rules};
use crate::engine::{AccountLimits, Grant, Name, Refusal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MqttSnRules {
    /// The account exists only if there is a listener.
    pub has_listener: bool,
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// `None` is the local networks.
    pub networks: Option<Vec<Network>>,
}

impl MqttSnRules {
    /// The account's key and grant.
    pub(super) fn account(&self, limits: AccountLimits) -> Option<(String, Grant)> {
        let grant = Grant {
            publish: Some(self.publish.clone()),
            subscribe: Some(self.subscribe.clone()),
            groups: Some(Vec::new()),
            limits,
            ..Grant::default()
        };
        self.has_listener.then(|| (String::from(&*Name::mqttsn()), grant))
    }
}

impl Default for MqttSnRules {
    fn default() -> Self {
        let own = vec![String::from("mqttsn/#")];
        Self { has_listener: false, publish: own.clone(), subscribe: own, networks: None }
    }
}

impl Rules {
    /// Where MQTT-SN clients may be. `None` is loopback and the private networks.
    pub(super) fn mqttsn_networks(&self) -> Option<&[Network]> {
        self.mqttsn.networks.as_deref().or(self.local_networks.as_deref())
    }
}

impl Access {
    /// Refuses an address that may not use MQTT-SN, or any address once the broker is stopping.
    pub fn check_mqttsn(&self, address: IpAddr) -> Result<(), Refusal> {
        if self.stopping.get() {
            return Err(Refusal::new(Code::SHUTTING_DOWN, "the broker is stopping"));
        }
        let (rules, address) = (self.rules(), address.to_canonical());
        if rules.mqttsn_networks().map_or(is_local(address), |it| Network::any_has(it, address)) {
            return Ok(());
        }
        let why = format_args!("{address} may not use MQTT-SN; add it to mqttsn.networks");
        Err(Refusal::new(Code::NOT_ALLOWED, why))
    }
}
