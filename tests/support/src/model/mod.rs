//! Tests of the queue model as clients see it, for both a single broker and a cluster.
//!
//! A suite runs them with `model_tests!(ItsDeployment)`.

mod cases;

use crate::harness::{Broker, Setup};

/// What the model tests run against.
pub trait Deployment {
    const IS_CLUSTER: bool;

    /// Starts it, with `settings` as each broker's config file.
    fn start(settings: &str) -> Self;

    /// The broker that the next client connects to. A cluster returns its nodes in turn.
    fn node(&self) -> &Broker;

    /// One more broker, not yet started. In a cluster, it joins the other nodes.
    fn extra_node(&self, settings: &str) -> Setup;
}

impl Deployment for Broker {
    const IS_CLUSTER: bool = false;

    fn start(settings: &str) -> Self {
        Broker::start(settings)
    }

    fn node(&self) -> &Broker {
        self
    }

    fn extra_node(&self, settings: &str) -> Setup {
        Setup::new(settings)
    }
}

/// Exports the cases, and defines `model_tests!` to run them. The compiler reports a case that is
/// missing from the list as dead code.
macro_rules! export_cases {
    ($($case:ident,)*) => {
        pub use cases::{$($case),*};

        /// Defines a module `model`, with a test for each case, against the given [`Deployment`].
        #[macro_export]
        macro_rules! model_tests {
            ($deployment:ident) => {
                mod model {
                    $(
                        #[tokio::test]
                        async fn $case() {
                            motemq_test_support::model::$case::<super::$deployment>().await;
                        }
                    )*
                }
            };
        }
    };
}

export_cases! {
    members_share_a_group_and_one_that_leaves_returns_its_share,
    deleting_a_group_tells_its_members,
    a_session_keeps_both_qos_until_it_expires,
    a_later_client_takes_the_name_over,
    a_will_is_published_unless_there_was_a_goodbye,
    retained_values_go_to_a_new_watch_and_not_to_a_group,
    a_schedule_waits_for_its_time_and_can_be_cancelled_until_then,
    an_expired_message_is_not_delivered,
    nacks_follow_the_retry_ladder_and_its_last_delay_repeats,
    a_missing_ack_is_a_failed_attempt,
    dead_letters_can_be_read_replayed_and_deleted,
}
