//! Who may connect, and as which account. Every protocol and transport asks a [`Gate`].

mod connection_counts;
mod failures;
mod gate;
#[cfg(feature = "hashes")]
mod hash;
#[cfg(feature = "hashes")]
mod hash_login;
#[cfg(feature = "hashes")]
mod hash_queue;
mod local;
#[cfg(feature = "mqttsn")]
mod mqttsn;
mod network;
mod secret;

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use motemq_wire::Code;

pub use gate::{Gate, Login};
#[cfg(feature = "hashes")]
pub use hash::PasswordHash;
#[cfg(feature = "mqttsn")]
pub use mqttsn::MqttSnRules;
pub use network::Network;
pub use secret::Secret;

use crate::engine::{AccountLimits, Forbidden, Grant, Grants, Quoted, Refusal};
use connection_counts::ConnectionCounts;
use failures::Failures;
use local::source;

/// The settings that decide who may connect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// `None` leaves it to whether there are accounts.
    pub anonymous: Option<Anonymous>,
    /// Whether a login with a key that no account has counts as no login.
    pub unknown_is_anonymous: bool,
    pub forbidden: Forbidden,
    /// Pages that may open a WebSocket although they are not local.
    pub origins: Vec<String>,
    /// Whether a client certificate does not log in to the account that it names.
    pub ignores_certificates: bool,
    /// The addresses that count as local. `None` is loopback and the private networks.
    pub local_networks: Option<Vec<Network>>,
    /// The proxies whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<Network>,
    pub accounts: BTreeMap<String, Account>,
    /// Whether there are accounts, or have been.
    pub has_had_accounts: bool,
    pub anonymous_grant: Grant,
    #[cfg(feature = "mqttsn")]
    pub mqttsn: MqttSnRules,
    pub limits: Limits,
}

/// Who may connect without an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anonymous {
    Nobody,
    /// This machine and private networks, directly.
    Local,
    Everyone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// An account with no secret and no hash can log in only with a certificate.
    pub secret: Option<Secret>,
    /// This is ignored if there is a secret.
    #[cfg(feature = "hashes")]
    pub password_hash: Option<PasswordHash>,
    pub grant: Grant,
}

/// `docs/settings.md` gives the reason for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub connections: u32,
    pub connections_per_address: u32,
    pub handshakes: u32,
    pub http_connections: u32,
    /// The most failed logins in a minute, for one key from one address.
    pub failed_logins: u32,
    /// The limits of each account that sets none of its own.
    pub per_account: AccountLimits,
}

/// The rules in force, and the counts that they limit. All listeners share it.
#[derive(Debug, Default)]
pub struct Access {
    rules: RefCell<Rules>,
    stopping: Cell<bool>,
    connection_counts: RefCell<ConnectionCounts>,
    http_connections: Cell<u32>,
    failures: RefCell<Failures>,
    #[cfg(feature = "hashes")]
    hash_queue: RefCell<hash_queue::HashQueue>,
}

impl Rules {
    pub fn has_accounts(&self) -> bool {
        self.has_had_accounts || !self.accounts.is_empty()
    }

    pub fn secret(&self, key: &str) -> Option<&Secret> {
        self.accounts.get(key)?.secret.as_ref()
    }

    pub fn grants(&self) -> Grants {
        let within =
            |grant: &Grant, limits| Grant { limits: grant.limits.or(limits), ..grant.clone() };
        let limits = self.limits.per_account;
        let accounts =
            self.accounts.iter().map(|(key, it)| (key.clone(), within(&it.grant, limits)));
        #[cfg(feature = "mqttsn")]
        let accounts = accounts.chain(self.mqttsn.account(limits));
        // Anonymous clients are unrelated to each other, so only the per-client limit applies.
        let each =
            AccountLimits { subscriptions: limits.subscriptions, ..AccountLimits::default() };
        let anonymous = within(&self.anonymous_grant, each);
        Grants { anonymous, accounts: accounts.collect(), forbidden: self.forbidden }
    }

    /// Whether clients that logged in with `key`, or anonymously, under the `earlier` rules might
    /// be refused under these.
    pub fn must_log_in_again(&self, earlier: &Self, key: Option<&str>) -> bool {
        match key {
            #[cfg(feature = "mqttsn")]
            Some(key) if key == &*crate::engine::Name::mqttsn() => {
                self.mqttsn_networks() != earlier.mqttsn_networks()
            }
            Some(key) => {
                !self.has_same_password(earlier, key)
                    || (self.ignores_certificates && !earlier.ignores_certificates)
            }
            None => {
                self.anonymous() < earlier.anonymous()
                    || (earlier.unknown_is_anonymous && !self.unknown_is_anonymous)
                    || self.local_networks != earlier.local_networks
                    || self.trusted_proxies != earlier.trusted_proxies
                    || earlier.origins.iter().any(|origin| !self.origins.contains(origin))
            }
        }
    }

    /// Whether the account with this key has the same secret or hash in both.
    pub fn has_same_password(&self, other: &Self, key: &str) -> bool {
        let none = Account::default();
        let [one, other] = [self, other].map(|rules| rules.accounts.get(key).unwrap_or(&none));
        #[cfg(feature = "hashes")]
        if one.hash() != other.hash() {
            return false;
        }
        one.secret == other.secret
    }

    /// The address of the client for which `proxy` forwards a request, if that is a trusted proxy.
    ///
    /// Each proxy appends its own peer to `X-Forwarded-For`. So the client is the last entry that
    /// is not a trusted proxy, and all before that is only what the client claims.
    pub fn forwarded_client<'a>(
        &self,
        proxy: IpAddr,
        forwarded_for: impl DoubleEndedIterator<Item = &'a [u8]>,
    ) -> Option<IpAddr> {
        let mut client = None;
        for entry in forwarded_for.rev() {
            if !Network::any_has(&self.trusted_proxies, client.unwrap_or(proxy)) {
                break;
            }
            let entry = str::from_utf8(entry).ok()?.trim();
            let with_port = || entry.parse().ok().as_ref().map(SocketAddr::ip);
            client = Some(entry.parse().ok().or_else(with_port)?);
        }
        client
    }

    pub fn anonymous(&self) -> Anonymous {
        let default = if self.has_accounts() { Anonymous::Nobody } else { Anonymous::Local };
        self.anonymous.unwrap_or(default)
    }
}

impl Account {
    /// Whether it has a secret or a password hash.
    pub fn has_password(&self) -> bool {
        self.secret.is_some() || self.has_hash()
    }

    /// Its secret or its hash, to which a login is tied.
    #[cfg(feature = "api")]
    pub fn password_bytes(&self) -> Option<&[u8]> {
        #[cfg(feature = "hashes")]
        if let Some(hash) = self.hash() {
            return Some(hash.bytes());
        }
        self.secret.as_ref().map(|secret| secret.expose().as_bytes())
    }

    /// Whether its password is known only by a hash.
    pub fn has_hash(&self) -> bool {
        #[cfg(feature = "hashes")]
        if self.hash().is_some() {
            return true;
        }
        false
    }

    #[cfg(feature = "hashes")]
    fn hash(&self) -> Option<&PasswordHash> {
        self.password_hash.as_ref().filter(|_| self.secret.is_none())
    }

    /// Fills in from `other` the settings that this account leaves out, and adds its deny lists.
    pub fn merge_from(&mut self, other: &Self) {
        if !self.has_password() {
            *self = Self { grant: std::mem::take(&mut self.grant), ..other.clone() };
        }
        let (own, Grant { publish, subscribe, deny_publish, deny_subscribe, groups, limits }) =
            (&mut self.grant, other.grant.clone());
        if own.publish.is_none() && own.subscribe.is_none() {
            (own.publish, own.subscribe) = (publish, subscribe);
        }
        own.deny_publish.extend(deny_publish);
        own.deny_subscribe.extend(deny_subscribe);
        own.groups = own.groups.take().or(groups);
        own.limits = own.limits.or(limits);
    }
}

/// Who may connect, for the banner and the log.
impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.accounts.len() {
            0 if self.anonymous() != Anonymous::Nobody => Ok(()),
            1 => f.write_str("1 account; "),
            count => write!(f, "{count} accounts; "),
        }?;
        f.write_str(match self.anonymous() {
            Anonymous::Nobody => "nobody without one",
            Anonymous::Local if self.local_networks.is_some() => {
                "anonymous, only from access.local_networks"
            }
            Anonymous::Local => "anonymous, from this machine and private networks",
            Anonymous::Everyone => "anonymous, from ANYWHERE that can reach these ports",
        })
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 100_000,
            connections_per_address: 20_000,
            handshakes: 16_000,
            http_connections: 1_024,
            failed_logins: 10,
            per_account: AccountLimits {
                connections: Some(20_000),
                subscriptions: Some(20_000),
                queues: Some(20_000),
                // `Config::rules` sets this from the disk quota.
                bytes: None,
            },
        }
    }
}

impl Access {
    pub fn new(rules: Rules) -> Rc<Self> {
        Rc::new(Self { rules: rules.into(), ..Self::default() })
    }

    pub fn rules(&self) -> Ref<'_, Rules> {
        self.rules.borrow()
    }

    /// Replaces the rules, and returns the old ones.
    pub fn replace(&self, rules: Rules) -> Rules {
        self.rules.replace(rules)
    }

    pub fn secret(&self, key: &str) -> Option<Secret> {
        self.rules().secret(key).cloned()
    }

    /// Counts a new connection.
    pub fn gate(self: &Rc<Self>, address: IpAddr) -> Gate {
        Gate::new(self.clone(), address)
    }

    /// Rejects every connection from now on.
    pub fn stop(&self) {
        self.stopping.set(true);
    }

    /// Refuses to try a secret for a key that has failed too often from this address.
    pub fn check_login(&self, now: u64, address: IpAddr, key: &str) -> Result<(), Refusal> {
        match self.secret(key) {
            // A strong secret cannot be guessed, and a lockout would only let a stranger keep the
            // account's devices out.
            Some(secret) if !secret.is_guessable() => Ok(()),
            _ => self.check_failures(now, address, key),
        }
    }

    /// Counts a failed login, and returns the refusal, which does not reveal whether the key
    /// exists.
    pub fn fail_login(&self, now: u64, address: IpAddr, key: &str, tried: &[u8]) -> Refusal {
        self.check_failures(now, address, key).err().unwrap_or_else(|| {
            let per_minute = self.rules().limits.failed_logins;
            self.failures.borrow_mut().note(now, source(address), key, tried, per_minute);
            // The key is not repeated: it may be a secret in the wrong field.
            let why = "the access key or the secret is wrong; check both";
            Refusal::new(Code::NOT_ALLOWED, why)
        })
    }

    fn is_secret(&self, login: Login<'_>) -> bool {
        let secret = self.secret(login.key);
        // Compare even if the key is unknown, so that the time does not reveal which keys exist.
        secret.clone().unwrap_or_else(|| Secret::new("")).matches(login.secret) && secret.is_some()
    }

    fn check_failures(&self, now: u64, address: IpAddr, key: &str) -> Result<(), Refusal> {
        let most = self.rules().limits.failed_logins;
        let wait = self.failures.borrow().wait(now, source(address), key, most);
        let Some(seconds) = wait.map(|wait| wait.div_ceil(1000)) else { return Ok(()) };
        let why = format_args!(
            "too many failed logins; check the key and the secret, and wait {seconds} s, or raise \
             limit.failed_logins ({most} a minute)"
        );
        Err(Refusal::new(Code::OVERLOADED, why))
    }
}

/// Checks an access key. It accepts the keys that FolkMQ and certificates may have.
pub fn check_key(key: &str) -> Result<(), String> {
    let odd = key.contains(char::is_control) || key.starts_with('$') || key.trim() != key;
    if odd || !(1..=64).contains(&key.len()) {
        let rule = "use 1 to 64 bytes, with no $ at the start and no space at either end";
        return Err(format!("{} cannot be an access key; {rule}", Quoted(key)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_addresses_are_anonymous_by_default() {
        let admits = |rules: &Rules, ip: &str| {
            Access::new(rules.clone()).gate(ip.parse().unwrap()).admit(0, None).is_ok()
        };
        let open = Rules { anonymous: Some(Anonymous::Everyone), ..Rules::default() };
        for ip in [
            "127.0.0.1",
            "10.1.2.3",
            "172.31.0.1",
            "192.168.1.9",
            "::1",
            "fd00::1",
            "::ffff:10.0.0.1",
        ] {
            assert!(admits(&Rules::default(), ip), "{ip}");
        }
        for ip in ["192.0.2.1", "172.32.0.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(!admits(&Rules::default(), ip), "{ip}");
            assert!(admits(&open, ip), "{ip}");
        }
    }
}
