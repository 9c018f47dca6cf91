//! The engine's data structures. Each keeps its own books, and none knows the engine.

mod accounts;
mod backlog;
mod client;
mod depth;
mod held;
mod ledger;
mod pending;
mod publishers;
mod queue;
mod retained;
mod router;
mod schedules;
mod spares;
mod timers;
mod topics;
mod waiters;

pub use accounts::{Account, Accounts, Bill};
pub use backlog::Backlog;
pub use client::{Client, End, Flight, Link, Room, Sleep, Terms};
pub use depth::Depth;
pub use held::Hold;
pub use ledger::Ledger;
pub use pending::{Entry, Fact, Pending};
pub use publishers::{Publishers, Verdict};
pub use queue::{Kind, Member, Next, Outcome, Queue, QueueKey, Recall, Screen};
pub use retained::Retained;
pub use router::Router;
pub use schedules::Schedules;
pub use spares::Spares;
pub use timers::{Timer, Timers};
pub use topics::Topics;
pub use waiters::{Answer, Waiter, Waiters};
