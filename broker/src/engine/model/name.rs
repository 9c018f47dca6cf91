//! Text from clients, checked once.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use motemq_wire::Code;
use motemq_wire::topic::{check_filter, check_topic};

use super::refusal::{Quoted, Refusal};

/// The first level of the topics that only the broker publishes to.
pub const SYSTEM: &str = "$SYS";
/// What the name of an uplink's session starts with.
pub const UPLINK: &str = "$uplink/";

macro_rules! checked_text {
    ($(#[$doc:meta])+ $type:ident) => {
        $(#[$doc])+
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(Rc<str>);

        impl $type {
            /// Takes text that was checked before it was stored, whatever the limits are now.
            pub fn stored(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Quoted(self).fmt(f)
            }
        }
    };
}

checked_text! {
    /// Where a message is published.
    Topic
}

checked_text! {
    /// A pattern of topics.
    Filter
}

checked_text! {
    /// What a client or a group is called.
    Name
}

impl Topic {
    /// Whether both are clones of one value, which is quicker to tell than equality.
    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub fn parse(text: &str, max_bytes: usize) -> Result<Self, Refusal> {
        check_length("topic", text, max_bytes)?;
        check_topic(text).map_err(|error| invalid("topic", text, error))?;
        if text.strip_prefix(SYSTEM).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            && !Self::is_bridge_state(text)
        {
            let why = format_args!("only the broker publishes under {SYSTEM}; use another topic");
            return Err(Refusal::new(Code::NOT_ALLOWED, why));
        }
        Ok(Self(text.into()))
    }

    /// Whether a Mosquitto bridge reports there that it is connected. Those are the only topics
    /// under `$SYS` that clients may publish to.
    pub fn is_bridge_state(text: &str) -> bool {
        text.strip_prefix("$SYS/broker/connection/").is_some_and(|rest| rest.ends_with("/state"))
    }
}

impl Filter {
    pub fn parse(text: &str, max_bytes: usize) -> Result<Self, Refusal> {
        check_length("filter", text, max_bytes)?;
        check_filter(text).map_err(|error| invalid("filter", text, error))?;
        Ok(Self(text.into()))
    }

    /// What every matching topic starts with. `a/#` matches `a`, so the slash is left off.
    pub fn prefix(&self) -> &str {
        match self.find(['+', '#']) {
            Some(wildcard) => &self[..wildcard.saturating_sub(1)],
            None => self,
        }
    }
}

impl Name {
    const MAX_BYTES: usize = 255;
    /// A control character, which no name or key has.
    const SEPARATOR: char = '\u{1f}';

    /// The account of the admin and of the broker itself, which has every right.
    pub fn operator() -> Self {
        Self("$operator".into())
    }

    /// The account of all MQTT-SN clients, which cannot log in to another.
    #[cfg(feature = "mqttsn")]
    pub fn mqttsn() -> Self {
        Self("$mqttsn".into())
    }

    pub fn client(text: &str) -> Result<Self, Refusal> {
        if text.starts_with(UPLINK) {
            let why = format_args!("names under {UPLINK} are the broker's; use another");
            return Err(invalid("client name", text, why));
        }
        Self::parse("client name", text)
    }

    /// A group's name must also fit in one level of MQTT's `$share/NAME/FILTER`.
    pub fn group(text: &str) -> Result<Self, Refusal> {
        if text.contains(['/', '+', '#']) {
            return Err(invalid("group name", text, "write it without /, + and #"));
        }
        Self::parse("group name", text)
    }

    /// A client's name as the engine knows it. Each account has names of its own, so none can take
    /// over another's session or will, or keep another from its name.
    pub fn within(self, account: Option<&Self>) -> Self {
        let Some(account) = account else { return self };
        Self(format!("{}{}{}", &**account, Self::SEPARATOR, &*self).into())
    }

    /// The client's own name for itself.
    pub fn bare(&self) -> &str {
        self.split_once(Self::SEPARATOR).map_or(self, |(_, name)| name)
    }

    /// The key of the account that it is [within](Self::within).
    pub fn account(&self) -> Option<&str> {
        self.split_once(Self::SEPARATOR).map(|(key, _)| key)
    }

    fn parse(what: &str, text: &str) -> Result<Self, Refusal> {
        check_length(what, text, Self::MAX_BYTES)?;
        if text.is_empty() || text.contains(char::is_control) {
            return Err(invalid(what, text, "use at least one character, and no control ones"));
        }
        Ok(Self(text.into()))
    }
}

fn check_length(what: &str, text: &str, max_bytes: usize) -> Result<(), Refusal> {
    match text.len() {
        len if len <= max_bytes => Ok(()),
        len => {
            Err(invalid(what, text, format_args!("it has {len} bytes; use at most {max_bytes}")))
        }
    }
}

fn invalid(what: &str, text: &str, why: impl fmt::Display) -> Refusal {
    Refusal::new(Code::INVALID_NAME, format_args!("bad {what} {}: {why}", Quoted(text)))
}
