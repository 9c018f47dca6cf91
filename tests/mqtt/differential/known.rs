//! The differences that are allowed. Each has a script that shows it, and a row in `docs/mqtt.md`.

use super::player::{Step, play};
use super::start_both;
use crate::peer::*;

struct Difference {
    name: &'static str,
    /// Why MoteMQ does not follow Mosquitto.
    reason: &'static str,
    script: Vec<Step>,
    /// What the clients see after the last step.
    ours: &'static [&'static str],
    theirs: &'static [&'static str],
}

fn subscribe(client: usize, filters: &[(&str, u8)]) -> Step {
    let filters = filters.iter().flat_map(|&(filter, qos)| [text(filter), vec![qos]].concat());
    Step::Send(client, packet(0x82, &[&[0, 1], &filters.collect::<Vec<_>>()]))
}

fn publish(client: usize, qos: u8, topic: &str) -> Step {
    Step::Send(client, packet(0x30 | qos << 1, &[&text(topic), &[0, 1]]))
}

fn differences() -> Vec<Difference> {
    let with_will = |hello| Hello { will: Some((&[], "gone")), ..hello };
    let resuming = |name| Hello { resume: true, ..v3(name) };
    let lamp = |hello| Hello { login: Some(("lamp", "lamp-secret")), ..hello };
    let watching = |filter, steps: Vec<Step>| {
        let watcher = [Step::connect(0, v3("watcher")), subscribe(0, &[(filter, 0)])];
        watcher.into_iter().chain(steps).collect()
    };
    vec![
        Difference {
            name: "Overlapping filters",
            reason: "3.1.1 [MQTT-3.3.5-1] asks for the highest QoS of the filters that match.",
            script: vec![
                Step::connect(0, v3("overlap")),
                subscribe(0, &[("over/lap", 0), ("over/#", 1)]),
                publish(0, 1, "over/lap"),
            ],
            ours: &[r#"0: PUBLISH 0010 over/lap "" []"#, "0: ack 40 [0, 1] 00"],
            theirs: &[r#"0: PUBLISH 0000 over/lap "" []"#, "0: ack 40 [0, 1] 00"],
        },
        Difference {
            name: "When QoS 2 is passed on",
            reason: "The standard allows both, and passing it on at once stores one message less.",
            script: watching("two", vec![publish(0, 2, "two")]),
            ours: &[r#"0: PUBLISH 0000 two "" []"#, "0: ack 50 [0, 1] 00"],
            theirs: &["0: ack 50 [0, 1] 00"],
        },
        Difference {
            name: "A will at a takeover",
            reason: "The earlier connection ends without a DISCONNECT [MQTT-3.1.2-8].",
            script: watching(
                "will",
                vec![
                    Step::connect(1, with_will(resuming("twin"))),
                    Step::connect(1, resuming("twin")),
                ],
            ),
            ours: &[r#"0: PUBLISH 0000 will "gone" []"#, "1: CONNACK [01, 00]"],
            theirs: &["1: CONNACK [01, 00]"],
        },
        Difference {
            name: "A will after a DISCONNECT with an error",
            reason: "Only reason code 0 discards the will [MQTT-3.1.2-8].",
            script: watching(
                "will",
                vec![
                    Step::connect(1, with_will(v5("failing"))),
                    Step::Send(1, vec![0xE0, 1, 0x80]),
                ],
            ),
            ours: &[r#"0: PUBLISH 0000 will "gone" []"#, "1: closed"],
            theirs: &["1: closed"],
        },
        Difference {
            name: "Subscribing again with other options",
            reason: "The new subscription replaces the old one whole [MQTT-3.8.4-3].",
            script: vec![
                Step::connect(0, v5("again")),
                Step::Send(0, packet(0x82, &[&[0, 1, 0], &text("again"), &[0x04]])),
                Step::Send(0, packet(0x82, &[&[0, 1, 0], &text("again"), &[0]])),
                Step::Send(0, packet(0x30, &[&text("again"), &[0]])),
            ],
            ours: &[r#"0: PUBLISH 0000 again "" []"#],
            theirs: &[],
        },
        Difference {
            name: "A resend after the subscription has changed",
            reason: "A stored message is shared by all queues, and holds nothing of a subscription.",
            script: vec![
                Step::Connect { client: 0, bytes: kept("resend").bytes(), v5: true, acks: false },
                Step::Send(0, packet(0x82, &[&[0, 1, 2, 0x0B, 1], &text("resend"), &[1]])),
                Step::Send(0, packet(0x32, &[&text("resend"), &[0, 1, 0]])),
                Step::Send(0, packet(0x82, &[&[0, 1, 2, 0x0B, 2], &text("resend"), &[1]])),
                Step::connect(0, kept("resend")),
            ],
            ours: &["0: CONNACK [01, 00]", r#"0: PUBLISH 1010 resend "" [2, 11]"#],
            theirs: &["0: CONNACK [01, 00]", r#"0: PUBLISH 1010 resend "" [1, 11]"#],
        },
        Difference {
            name: "A second CONNECT",
            reason: "A protocol error ends the connection, and not the session.",
            script: vec![
                Step::connect(0, resuming("twice")),
                Step::Send(0, resuming("twice").bytes()),
                Step::connect(0, resuming("twice")),
            ],
            ours: &["0: CONNACK [01, 00]"],
            theirs: &["0: CONNACK [00, 00]"],
        },
        Difference {
            name: "A SUBACK or an UNSUBACK from a client",
            reason: "No client means to send one, so its stream has lost its framing.",
            script: vec![Step::connect(0, v3("mirror")), Step::Send(0, vec![0xB0, 2, 0, 1])],
            ours: &["0: closed"],
            theirs: &[],
        },
        Difference {
            name: "A bad filter among good ones",
            reason: "A packet that breaks a rule does nothing at all.",
            script: vec![
                Step::connect(0, resuming("half")),
                subscribe(0, &[("half", 0), ("#x", 0)]),
                Step::connect(0, resuming("half")),
                publish(0, 1, "half"),
            ],
            ours: &["0: ack 40 [0, 1] 00"],
            theirs: &[r#"0: PUBLISH 0000 half "" []"#, "0: ack 40 [0, 1] 00"],
        },
        Difference {
            name: "One client id in two accounts",
            reason: "No account can take over or read another's session.",
            script: vec![
                Step::connect(0, resuming("same")),
                Step::Drop(0),
                Step::connect(0, lamp(resuming("same"))),
            ],
            ours: &["0: CONNACK [00, 00]"],
            theirs: &["0: CONNACK [01, 00]"],
        },
        Difference {
            name: "QoS 2 on a shared subscription",
            reason: "A group hands a message to another member when one leaves.",
            script: vec![Step::connect(0, v3("worker")), subscribe(0, &[("$share/g/work", 2)])],
            ours: &["0: SUBACK [01]"],
            theirs: &["0: SUBACK [02]"],
        },
        Difference {
            name: "A shared subscription that is wider than the rights",
            reason: "The members of a group share its messages, so each must be able to read all.",
            script: vec![
                Step::connect(0, lamp(v3("narrow"))),
                subscribe(0, &[("$share/g/wide/#", 1)]),
            ],
            ours: &["0: SUBACK [80]"],
            theirs: &["0: SUBACK [01]"],
        },
        Difference {
            name: "A client id over 255 bytes",
            reason: "The id is part of every record of its session.",
            script: vec![Step::connect(0, v3(&"x".repeat(256)))],
            ours: &["0: CONNACK [00, 02]", "0: closed"],
            theirs: &["0: CONNACK [00, 00]"],
        },
        Difference {
            name: "A topic or a message over its limit",
            reason: "The broker never confirms a message that it had no room for.",
            script: vec![Step::connect(0, v3("long")), publish(0, 1, &"x".repeat(1025))],
            ours: &["0: closed"],
            theirs: &["0: ack 40 [0, 1] 00"],
        },
        Difference {
            name: "An MQTT 5 client that bends a rule",
            reason: "It can be told which rule, and its library is recent enough to be corrected.",
            script: vec![Step::connect(0, v5("bent")), Step::Send(0, vec![0xC1, 0])],
            ours: &["0: closed"],
            theirs: &["0: D0 []"],
        },
    ]
}

#[test]
fn each_allowed_difference_is_real_and_documented() {
    let manual = include_str!("../../../docs/mqtt.md");
    let (broker, mosquitto) = start_both();
    for Difference { name, reason, script, ours, theirs } in differences() {
        let seen = [broker.setup.tcp, mosquitto.address].map(|it| play(&script, it).pop().unwrap());
        assert_eq!(seen, [ours, theirs], "{name}: {reason}");
        assert!(manual.contains(&format!("| {name} |")), "docs/mqtt.md lacks {name:?}");
    }
}

/// "Optional reason codes": MoteMQ gives an MQTT 5 client the codes that the standard has for an
/// unknown packet id and for a close. Mosquitto often gives none, so the player leaves them out.
#[test]
fn optional_reason_codes_differ() {
    let (broker, mosquitto) = start_both();
    let codes = [broker.setup.tcp, mosquitto.address].map(|address| {
        let mut client = v5("codes").connect_to(address);
        client.ack(PUBREL, 9);
        let unknown = client.expect_ack(PUBCOMP, 9);
        v5("codes").connect_to(address);
        (unknown, client.receive_or_reset().map(|(_, body)| body[0]))
    });
    assert_eq!(codes, [(0x92, Some(0x8E)), (0, None)]);
}
