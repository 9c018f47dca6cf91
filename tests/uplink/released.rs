//! Uplinks between this version and the released one. CONTRIBUTING.md says how to run them.

use std::time::{Duration, UNIX_EPOCH};

use motemq_test_support::harness::{Relay, Setup, next, publish_all, soon};

use crate::{numbers, uplink};

#[tokio::test]
#[ignore = "it needs RELEASED_MOTEMQ"]
async fn a_released_broker_links_at_either_end() {
    let cases =
        ["mqtt", "tcp", "ws"].into_iter().flat_map(|scheme| [(scheme, true), (scheme, false)]);
    for (scheme, is_hub_released) in cases {
        let start = |settings: &str, is_released| match is_released {
            true => Setup::new(settings).start_released(),
            false => Setup::new(settings).start(),
        };
        let hub = start("", is_hub_released);
        let relay = Relay::to(hub.setup.tcp);
        // The first tries fail, which must not make either take the other for another kind of broker.
        relay.cut();
        let gateway = start(&uplink(scheme, relay.address, "in = [\"#\"]"), !is_hub_released);
        let (here, there) = (gateway.client().await, hub.client().await);
        let mut local = soon(here.subscribe("t")).await.unwrap();
        let mut remote = soon(there.subscribe("t")).await.unwrap();
        let taken_at = UNIX_EPOCH + Duration::from_millis(1_700_000_000_123);
        let id = soon(here.publish("t", "up").taken_at(taken_at)).await.unwrap().id;
        relay.restore();
        let up = next(&mut remote).await;
        assert!(up.id() == id && up.origin().is_some(), "{scheme}");
        let id = soon(there.publish("t", "down").taken_at(taken_at)).await.unwrap().id;
        assert_eq!(next(&mut local).await.text(), "up");
        let down = next(&mut local).await;
        assert!(down.id() == id && down.origin().is_some(), "{scheme}");
        assert_eq!([up.taken_at(), down.taken_at()], [Some(taken_at); 2], "{scheme}");
        assert_eq!(next(&mut remote).await.text(), "down");

        // Nothing is echoed, and what is sent again after lost acks arrives once.
        relay.stall_answers();
        publish_all(&here, "t", &numbers(0..100)).await;
        for number in numbers(0..100) {
            assert_eq!(next(&mut remote).await.text(), number, "{scheme}");
            assert_eq!(next(&mut local).await.text(), number, "{scheme}");
        }
        relay.cut();
        relay.restore();
        publish_all(&here, "t", &["last up"]).await;
        assert_eq!(next(&mut remote).await.text(), "last up", "{scheme}");
        publish_all(&there, "t", &["last down"]).await;
        assert_eq!(next(&mut local).await.text(), "last up", "{scheme}");
        assert_eq!(next(&mut local).await.text(), "last down", "{scheme}");
    }
}
