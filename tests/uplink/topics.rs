//! Which topics an uplink forwards, in which direction, and with which prefix.

use std::time::Duration;

use motemq_test_support::harness::{
    Process, Relay, assert_has, free_address, next, publish_all, soon,
};

use crate::mosquitto::Mosquitto;
use crate::{Gateway, uplink};

#[tokio::test]
async fn flags_and_properties_carry_over_in_both_directions() {
    let upstream = Mosquitto::start("");
    let watcher = upstream.watch("%q%r %C %R %D %P %E %p");
    upstream.publish("down", "command", &["-r", "-D", "publish", "content-type", "text/x"]);
    let gateway = Gateway::start(&uplink("mqtt", upstream.address, "in = [\"down\"]")).await;
    gateway.until("the retained value", |status| status.received == 1).await;
    let mut local = soon(gateway.client.subscribe("down")).await.unwrap();
    let command = next(&mut local).await;
    assert_eq!((command.is_retained(), command.content_type()), (true, Some("text/x")));

    let url = gateway.broker.urls()[0].replace("tcp", "mqtt");
    let mut publish = std::process::Command::new("mosquitto_pub");
    publish.args(["-L", &format!("{url}/温度/a b"), "-V", "5", "-q", "1", "-r", "-m", "21"]);
    for property in ["content-type a/b", "response-topic back", "correlation-data c7"] {
        publish.args(["-D", "publish"]).args(property.split(' '));
    }
    publish.args("-D publish user-property k v -D publish user-property k w".split(' '));
    Process::spawn(publish).wait().success();
    let brief = gateway.client.publish("t", "brief").ttl(Duration::from_secs(1000));
    soon(brief.at_most_once()).await.unwrap();
    let lines = watcher.lines_through("brief").await;
    assert_eq!(lines[1], "温度/a b 11 a/b back c7 k:v k:w  21");
    let seconds: u32 = lines[2].split_whitespace().nth(2).unwrap().parse().unwrap();
    assert!(lines[2].starts_with("t 00 ") && (900..=1000).contains(&seconds), "{lines:?}");
}

#[tokio::test]
async fn filters_and_prefixes_apply_to_each_uplink() {
    let [cloud, plant] = [(); 2].map(|()| Mosquitto::start(""));
    let watchers = [&cloud, &plant].map(|upstream| upstream.watch("%p"));
    let first =
        "name = \"cloud\"\nout = [\"data/#\"]\nin = [\"cmd/+\"]\nremote_prefix = \"site/7\"";
    let second = "name = \"plant\"\nlocal_prefix = \"data/\"";
    let settings = uplink("mqtt", cloud.address, first) + &uplink("mqtt", plant.address, second);
    let gateway = Gateway::start(&settings).await;
    let mut commands = soon(gateway.client.subscribe("cmd/#")).await.unwrap();
    publish_all(&gateway.client, "private", &["no"]).await;
    publish_all(&gateway.client, "data/a//b", &["yes"]).await;
    assert_eq!(watchers[0].lines_through("yes").await, ["site/7/data/a//b yes"]);
    assert_eq!(watchers[1].lines_through("yes").await, ["a//b yes"]);
    cloud.publish("site/8/cmd/valve", "another's", &[]);
    cloud.publish("site/7/cmd/valve", "open", &[]);
    let command = next(&mut commands).await;
    assert_eq!((command.topic(), &*command.text()), ("cmd/valve", "open"));
}

#[tokio::test]
async fn two_way_forwarding_has_no_echo_and_survives_an_outage() {
    let upstream = Mosquitto::start("");
    let (watcher, relay) = (upstream.watch("%p"), Relay::to(upstream.address));
    let gateway = Gateway::start(&uplink("mqtt", relay.address, "in = [\"#\"]")).await;
    let mut local = soon(gateway.client.subscribe("#")).await.unwrap();
    publish_all(&gateway.client, "t", &["up"]).await;
    gateway.drained().await;
    relay.cut();
    gateway.until("the cut", |status| !status.connected).await;
    upstream.publish("t", "down", &[]);
    relay.restore();
    assert_eq!(next(&mut local).await.text(), "up");
    assert_eq!(next(&mut local).await.text(), "down");
    publish_all(&gateway.client, "t", &["up again"]).await;
    assert_eq!(watcher.through("up again").await, ["up", "down", "up again"]);
    upstream.publish("t", "down again", &[]);
    assert_eq!(next(&mut local).await.text(), "up again");
    assert_eq!(next(&mut local).await.text(), "down again");
}

#[tokio::test]
async fn no_client_can_take_an_uplinks_queue() {
    let gateway = Gateway::start(&uplink("mqtt", free_address(), "")).await;
    let thief = motemq_client::Client::builder().name("$uplink/main").session();
    let refused = soon(thief.connect(&gateway.broker.urls()[0])).await.unwrap_err();
    assert_has(&refused.to_string(), &["$uplink/", "use another"]);
}
