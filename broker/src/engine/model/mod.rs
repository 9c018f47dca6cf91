//! The plain values that the engine is given and gives back.

mod grant;
mod limits;
mod message;
mod meter;
mod name;
mod output;
mod refusal;
mod rights;
mod subscription;
mod time;

pub use grant::{Allowance, Grant, Grants, Owner};
pub use limits::{Durability, Limits, QueuePolicy, QueueRule, WhenFull};
pub use message::{Body, Content, Message, Qos};
pub use meter::{Charge, Meter};
pub use name::{Filter, Name, SYSTEM, Topic, UPLINK};
pub use output::{ClientId, Delivery, Output};
pub use refusal::{Quoted, Refusal};
pub use rights::{Holder, Rights};
pub use subscription::{SendRetained, Subscription};
pub use time::{Due, NEVER, Now, Throttle};
