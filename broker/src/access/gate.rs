//! One connection's identity, and its share of the connection limits.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;

use motemq_wire::Code;

use super::connection_counts::{CountedAs, ExceededLimit};
use super::local::{is_foreign_origin, is_local, site_of, source};
use super::{Access, Anonymous, Network, Secret};
use crate::engine::{Claim, Name, Quoted, Refusal};

/// Decides whether one connection is admitted. The transport records what it learns of the peer,
/// and the protocol calls [`admit`](Self::admit) at the hello. Clones share one state, and the
/// connection counts against the limits until the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Gate(Rc<GateState>);

#[derive(Debug)]
struct GateState {
    access: Rc<Access>,
    /// The peer's address, or that of the client for which a trusted proxy speaks.
    address: Cell<IpAddr>,
    counted_as: Cell<CountedAs>,
    peer_info: RefCell<Option<Box<PeerInfo>>>,
    #[cfg(feature = "hashes")]
    hash_login: super::hash_login::HashLogin,
}

/// What the transport has learnt about the peer.
#[derive(Debug, Default)]
struct PeerInfo {
    identity: Option<Identity>,
    proxied: bool,
    /// The page that opened the connection, if that is neither local nor listed.
    foreign_origin: Option<String>,
    claim: Claim,
}

#[derive(Debug)]
enum Identity {
    /// A key and secret from a URL, which are not checked yet.
    Claimed(String, Secret),
    /// A key that the transport verified, with the secret that the account had at that time.
    Proved(String, Option<Secret>),
    Operator,
}

/// An access key and a secret, as a client gave them.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub key: &'a str,
    pub secret: &'a [u8],
}

/// Counts an HTTP connection for as long as it lives.
pub struct HttpPermit(Rc<Access>);

impl Gate {
    pub(super) fn new(access: Rc<Access>, address: IpAddr) -> Self {
        let counted_as =
            access.connection_counts.borrow_mut().enter(source(address), &access.rules().limits);
        Self(Rc::new(GateState {
            access,
            address: address.into(),
            counted_as: counted_as.into(),
            peer_info: RefCell::default(),
            #[cfg(feature = "hashes")]
            hash_login: Default::default(),
        }))
    }

    /// Refuses a connection that is over a limit, or any connection once the broker is stopping.
    pub fn check(&self) -> Result<(), Refusal> {
        let access = &self.0.access;
        match self.0.counted_as.get() {
            _ if access.stopping.get() => {
                Err(Refusal::new(Code::SHUTTING_DOWN, "the broker is stopping"))
            }
            CountedAs::Handshake | CountedAs::Established => Ok(()),
            CountedAs::Rejected(exceeded) | CountedAs::Uncounted(exceeded) => {
                Err(exceeded.refusal(&access.rules().limits))
            }
        }
    }

    /// Whether too many rejected connections are open to keep this one and tell it why.
    pub fn must_close_at_once(&self) -> bool {
        matches!(self.0.counted_as.get(), CountedAs::Uncounted(_))
    }

    /// Counts this as an HTTP connection, which has its own limit because it holds buffers. Over
    /// that limit it returns `None`, and the connection is rejected.
    pub fn enter_http(&self) -> Option<HttpPermit> {
        let GateState { access, address, counted_as, .. } = &*self.0;
        if access.http_connections.get() < access.rules().limits.http_connections {
            access.http_connections.update(|count| count + 1);
            return Some(HttpPermit(access.clone()));
        }
        let mut connection_counts = access.connection_counts.borrow_mut();
        connection_counts.leave(source(address.get()), counted_as.get());
        counted_as.set(connection_counts.reject(ExceededLimit::Http));
        None
    }

    /// Counts the connection, and its failed logins, against another address from now on. One
    /// connection from a proxy may carry the requests of many clients.
    pub fn set_address(&self, address: IpAddr) {
        let GateState { access, counted_as, .. } = &*self.0;
        if self.check().is_ok() && self.0.address.get() != address {
            let mut connection_counts = access.connection_counts.borrow_mut();
            connection_counts.leave(source(self.0.address.replace(address)), counted_as.get());
            counted_as.set(connection_counts.enter(source(address), &access.rules().limits));
        }
    }

    /// Notes that the transport has proved the peer to be this account.
    pub fn authenticate_as(&self, key: &str) -> Result<(), Refusal> {
        let rules = self.0.access.rules();
        let account = rules.accounts.get(key).ok_or_else(|| no_account(key))?;
        let proved = Identity::Proved(key.into(), account.secret.clone());
        self.update_peer_info(|peer_info| peer_info.identity = Some(proved));
        Ok(())
    }

    /// Notes that the peer has a login to the console, as an account or as the admin.
    pub fn authenticate_login(&self, account: &Name) -> Result<(), Refusal> {
        if *account != Name::operator() {
            return self.authenticate_as(account);
        }
        self.authenticate_as_operator();
        Ok(())
    }

    pub fn authenticate_as_operator(&self) {
        self.update_peer_info(|peer_info| peer_info.identity = Some(Identity::Operator));
    }

    /// Keeps the client name and the key of a hello that has failed, for the list of clients.
    pub fn note_claim(&self, name: &str, key: Option<&str>) {
        self.update_peer_info(|peer_info| {
            let known = match &peer_info.identity {
                Some(Identity::Claimed(key, _) | Identity::Proved(key, _)) => key,
                _ => "",
            };
            peer_info.claim = Claim::new(name, key.filter(|key| !key.is_empty()).unwrap_or(known));
        });
    }

    pub fn claim(&self) -> Claim {
        self.0.peer_info.borrow().as_ref().map(|it| it.claim.clone()).unwrap_or_default()
    }

    /// Takes `ak` and `sk` from a URL's query, for a hello that has none of its own.
    pub fn note_url(&self, url: &str) {
        let query = url.split_once('?').map_or("", |(_, query)| query);
        let value = |name| {
            let value = query.split('&').find_map(|pair| pair.strip_prefix(name))?;
            Some(percent_encoding::percent_decode_str(value).decode_utf8_lossy())
        };
        if let Some(key) = value("ak=").map(Cow::into_owned) {
            let claimed = Identity::Claimed(key, Secret::new(&value("sk=").unwrap_or_default()));
            self.update_peer_info(|peer_info| {
                peer_info.identity = peer_info.identity.take().or(Some(claimed))
            });
        }
    }

    /// Records whether an HTTP request came through a proxy, and its origin. Refuses the request if
    /// no later hello could be admitted.
    pub fn note_request(&self, proxied: bool, origin: Option<&str>) -> Result<(), Refusal> {
        let rules = self.0.access.rules();
        let listed = |origin: &str| rules.origins.iter().any(|o| o.eq_ignore_ascii_case(origin));
        let foreign = origin.filter(|origin| is_foreign_origin(origin));
        let foreign = foreign.map(site_of).filter(|origin| !listed(origin));
        self.update_peer_info(|peer_info| {
            (peer_info.proxied, peer_info.foreign_origin) = (proxied, foreign.map(Into::into));
        });
        self.check()?;
        match self.0.peer_info.borrow().as_deref() {
            Some(peer_info @ PeerInfo { identity: None | Some(Identity::Claimed(..)), .. })
                if !rules.has_accounts() =>
            {
                self.admit_anonymous(peer_info)
            }
            _ => Ok(()),
        }
    }

    /// Decides on a hello, and returns its account unless it is anonymous.
    pub fn admit(&self, now: u64, login: Option<Login<'_>>) -> Result<Option<Name>, Refusal> {
        self.check()?;
        let account = match self.0.peer_info.borrow().as_deref() {
            Some(peer_info) => self.identify(now, login, peer_info),
            None => self.identify(now, login, &PeerInfo::default()),
        }?;
        self.finish_handshake();
        Ok(account)
    }

    /// Decides on an MQTT-SN client, which has no login, and returns its account.
    #[cfg(feature = "mqttsn")]
    pub fn admit_mqttsn(&self) -> Result<Name, Refusal> {
        self.check()?;
        self.0.access.check_mqttsn(self.0.address.get())?;
        self.finish_handshake();
        Ok(Name::mqttsn())
    }

    fn finish_handshake(&self) {
        if self.0.counted_as.replace(CountedAs::Established) == CountedAs::Handshake {
            self.0
                .access
                .connection_counts
                .borrow_mut()
                .finish_handshake(source(self.0.address.get()));
        }
    }

    /// Whether [`admit`](Self::admit) failed only because a password hash has yet to be computed.
    /// If so, ask again once [`poll_checked`](Self::poll_checked) is ready.
    #[cfg(feature = "hashes")]
    pub fn is_checking(&self) -> bool {
        self.0.hash_login.is_checking()
    }

    #[cfg(feature = "hashes")]
    pub fn poll_checked(&self, cx: &mut std::task::Context<'_>) -> std::task::Poll<()> {
        self.0.hash_login.poll(cx)
    }

    fn log_in(&self, now: u64, login: Login<'_>) -> Result<Name, Refusal> {
        let (access, address) = (&self.0.access, self.0.address.get());
        access.check_login(now, address, login.key)?;
        let is_right = access.is_secret(login);
        #[cfg(feature = "hashes")]
        let is_right = is_right || self.0.hash_login.matches(access, address, login)?;
        match is_right {
            true => Ok(Name::stored(login.key)),
            false => Err(access.fail_login(now, address, login.key, login.secret)),
        }
    }

    fn identify(
        &self,
        now: u64,
        login: Option<Login<'_>>,
        peer_info: &PeerInfo,
    ) -> Result<Option<Name>, Refusal> {
        let rules = self.0.access.rules();
        let in_url = match &peer_info.identity {
            Some(Identity::Operator) => return Ok(Some(Name::operator())),
            Some(Identity::Proved(key, secret)) => {
                // A browser offers its certificate whichever page asks.
                check_origin(peer_info)?;
                let current = rules.accounts.get(key).filter(|account| account.secret == *secret);
                return current.map(|_| Some(Name::stored(key))).ok_or_else(|| no_account(key));
            }
            Some(Identity::Claimed(key, secret)) => {
                Some(Login { key, secret: secret.expose().as_bytes() })
            }
            None => None,
        };
        // Many devices send a user name whether or not their broker wants one.
        // A stranger who cannot be anonymous is not told whether a key exists.
        let is_placeholder = |key: &str| {
            rules.unknown_is_anonymous
                && !rules.accounts.contains_key(key)
                && self.admit_anonymous(peer_info).is_ok()
        };
        let given = |login: &Login<'_>| {
            !login.key.is_empty() && rules.has_accounts() && !is_placeholder(login.key)
        };
        match login.filter(given).or(in_url.filter(given)) {
            Some(login) => self.log_in(now, login).map(Some),
            None => self.admit_anonymous(peer_info).map(|()| None),
        }
    }

    fn admit_anonymous(&self, peer_info: &PeerInfo) -> Result<(), Refusal> {
        let refuse = |why: std::fmt::Arguments<'_>| {
            let hint = "use an account, or set access.anonymous = \"everyone\" to let anyone in";
            Err(Refusal::new(Code::NOT_ALLOWED, format_args!("{why}; {hint}")))
        };
        let address = self.0.address.get().to_canonical();
        let rules = self.0.access.rules();
        match rules.anonymous() {
            Anonymous::Nobody => Err(Refusal::new(
                Code::NOT_ALLOWED,
                "this broker needs an account; give its key and secret, as ?ak=KEY&sk=SECRET or \
                 as MQTT's user name and password",
            )),
            Anonymous::Local if peer_info.proxied => refuse(format_args!(
                "a request through a proxy may come from anywhere, unless the proxy is in \
                     access.trusted_proxies and sends X-Forwarded-For"
            )),
            Anonymous::Local if let Some(networks) = &rules.local_networks => {
                match Network::any_has(networks, address) {
                    true => check_origin(peer_info),
                    false => refuse(format_args!("{address} is not in access.local_networks")),
                }
            }
            Anonymous::Local if !is_local(address) => {
                refuse(format_args!("{address} is not on a private network"))
            }
            _ => check_origin(peer_info),
        }
    }

    fn update_peer_info(&self, change: impl FnOnce(&mut PeerInfo)) {
        change(self.0.peer_info.borrow_mut().get_or_insert_default());
    }
}

impl Drop for GateState {
    fn drop(&mut self) {
        self.access
            .connection_counts
            .borrow_mut()
            .leave(source(self.address.get()), self.counted_as.get());
    }
}

impl Drop for HttpPermit {
    fn drop(&mut self) {
        self.0.http_connections.update(|count| count - 1);
    }
}

/// Refuses pages of foreign origins. Any site that a person on the network visits can make their
/// browser connect.
fn check_origin(peer_info: &PeerInfo) -> Result<(), Refusal> {
    let Some(origin) = peer_info.foreign_origin.as_deref().map(Quoted) else { return Ok(()) };
    let why = format_args!("pages from {origin} may not connect; add that to access.origins");
    Err(Refusal::new(Code::NOT_ALLOWED, why))
}

fn no_account(key: &str) -> Refusal {
    let why = format_args!("there is no account {}; add it with motemq account add", Quoted(key));
    Refusal::new(Code::NOT_ALLOWED, why)
}
