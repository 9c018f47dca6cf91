//! A message broker for the edge.
#![allow(dead_code, unused_imports)]

mod engine;
mod keeper;
mod store;

/// The broker's insides, for its simulator and fuzzers. No promise covers them.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod engine {
        pub use crate::engine::*;
    }
    pub mod keeper {
        pub use crate::keeper::*;
    }
    pub mod store {
        pub use crate::store::*;
    }
}
