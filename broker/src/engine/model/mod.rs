//! The plain values that the engine is given and gives back.

mod depth;
mod grace;
mod limits;
mod message;
mod meter;
mod name;
#[cfg(feature = "history")]
mod observer;
pub mod options;
mod output;
mod refusal;
mod request;
mod subscription;
mod taken_at;
mod time;
mod timers;

pub use depth::Depth;
pub use grace::Grace;
pub use limits::{Durability, Limits, QueuePolicy, QueueRule, WhenFull};
pub use message::{Content, Message, Owner, Qos};
pub use meter::{Charge, Meter};
pub use name::{Filter, Name, SYSTEM, Topic, UPLINK};
#[cfg(feature = "history")]
pub use observer::{Observed, Observer};
pub use output::{ClientId, Delivery, Output, Piece};
pub use refusal::{Quoted, Refusal};
pub use request::{ClientSettings, Connect, Publish, Session, Will};
pub use subscription::{SendRetained, Subscription};
#[cfg(feature = "mqtt")]
pub use taken_at::{TAKEN_AT_HEADER, taken_at_header};
pub use taken_at::{add_taken_at_from_header, parse_time, rfc3339, taken_at};
pub use time::{Due, NEVER, Now, Throttle};
pub use timers::Timers;

/// A queue's slot in memory. A later queue may reuse it, so it is never stored.
pub type QueueKey = usize;
