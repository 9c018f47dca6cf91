//! A Mosquitto that bridges to the broker, with its default settings.

use motemq_test_support::harness::Broker;

use crate::mosquitto::Mosquitto;
use crate::peer::*;

const STATE: &str = "$SYS/broker/connection/+/state";

fn bridge(broker: &Broker, more: &str) -> Mosquitto {
    let address = broker.setup.tcp;
    Mosquitto::start(
        &format!("connection shed\naddress {address}\ntopic shed/# both 1\n{more}"),
        "",
    )
}

#[test]
fn a_bridge_has_no_echo_and_keeps_retain_in_every_version() {
    for version in ["", "bridge_protocol_version mqttv31", "bridge_protocol_version mqttv50"] {
        let broker = Broker::start("");
        let mut here = v5("here").connect(&broker);
        here.subscribe(STATE, 1);
        here.publish(&message("shed/early", 1, "early").flagged(RETAIN));
        let mosquitto = bridge(&broker, version);
        assert_eq!(here.take().payload, "1");
        let mut there = v5("there").connect_to(mosquitto.address);
        // Retain As Published shows the flag that the bridge passed on.
        there.subscribe("shed/#", 0x08);
        assert_eq!((there.take().flags, here.subscribe("shed/#", 0x28)), (RETAIN, 0));

        // An echo of one message would come before the next, which goes the same way.
        for (from_here, flag) in [(false, RETAIN), (true, RETAIN), (false, 0), (true, 0)] {
            let sent = message("shed/door", 0, &format!("{from_here} {flag}")).flagged(flag);
            if from_here { &mut here } else { &mut there }.post(&sent);
            for got in [here.take(), there.take()] {
                assert_eq!((got.flags, got.payload), (flag, sent.payload.clone()), "{version}");
            }
        }
        drop(mosquitto);
        assert_eq!(here.take().payload, "0");
        here.subscribe(STATE, 0);
        assert_eq!(here.take().flags, RETAIN);
    }
}

#[test]
fn a_bridge_needs_no_right_to_its_state() {
    let broker =
        Broker::start("[anonymous]\npublish = ['shed/#']\nsubscribe = ['shed/#', '$SYS/#']");
    let mut here = v3("here").connect(&broker);
    here.subscribe("shed/#", 0);
    here.subscribe(STATE, 0);
    let mosquitto = bridge(&broker, "");
    v3("there")
        .connect_to(mosquitto.address)
        .publish(&message("shed/door", 1, "open").flagged(RETAIN));
    assert_eq!(here.take().payload, "open");
}
