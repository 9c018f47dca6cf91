//! The queue model and its promises, on a simulated clock and an in-memory folder. Start reading at
//! `test_broker`.

mod test_broker;

#[cfg(feature = "history")]
mod alerts;
mod confirms;
mod dead_letters;
mod encrypted_udp;
mod fuzz;
mod groups;
#[cfg(feature = "history")]
mod history;
mod home;
mod lost_files;
mod memory;
mod offline;
mod operating;
mod overload;
mod presence;
mod properties;
mod quotas;
mod reading;
#[cfg(feature = "mqtt")]
mod reports;
mod resends;
mod retained;
mod retries;
mod rights;
mod routing;
mod schedules;
mod sessions;
mod sleep;
mod transfers;
mod turns;
mod wear;
