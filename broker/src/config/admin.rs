//! The settings under `admin`.

use crate::access::Secret;

#[derive(Clone, Debug, Default)]
pub struct AdminSettings {
    /// Without one, the broker generates a password.
    pub password: Option<Secret>,
    /// The memory for topic statistics. `None` means a quarter of the memory budget.
    pub topic_memory: Option<usize>,
}
