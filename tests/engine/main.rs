//! The queue model and its promises, on a pretend clock and a folder in memory. Start at `rig`.

#[path = "../fuzz/src/bodies/mod.rs"]
mod bodies;
mod node;
mod radio;
mod rig;

mod confirms;
mod dead_letters;
mod fuzz;
mod groups;
mod memory;
mod operating;
mod presence;
mod properties;
mod quotas;
mod resends;
mod retained;
mod retries;
mod rights;
mod routing;
mod schedules;
mod sealed;
mod sessions;
mod sleep;
mod wear;
