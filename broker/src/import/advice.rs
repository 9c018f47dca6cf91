//! What to do about each option that has no counterpart.

use super::Report;
use super::conf::{Conf, Line};

/// Options that only tune Mosquitto's own workings, so that no client can tell that they are gone.
const NEEDLESS: &str = "allow_duplicate_messages auth_plugin_deny_special_chars \
    bridge_attempt_unsubscribe bridge_reload_type bridge_tcp_keepalive bridge_tcp_user_timeout \
    connection_messages dhparamfile local_password local_username log_facility \
    log_timestamp log_timestamp_format max_topic_alias max_topic_alias_broker packet_buffer_size \
    pid_file restart_timeout retry_interval set_tcp_nodelay store_clean_interval try_private \
    websockets_headers_size websockets_log_level bridge_max_topic_alias";

const ADVICE: &[(&str, &str)] = &[
    ("log_dest log_type", "the broker logs to standard error; set the level with MOTEMQ_LOG"),
    ("include_dir", "Mosquitto follows it only in the main file too; move it there"),
    ("user", "the broker does not switch users; start it as the user that it should be"),
    (
        "max_queued_messages",
        "a queue is limited in bytes, and drops its oldest messages; see queue.quota",
    ),
    (
        "max_inflight_bytes bridge_receive_maximum",
        "deliveries are limited by number; see mqtt.max_inflight and an uplink's window",
    ),
    (
        "ciphers ciphers_tls1.3 tls_version bridge_ciphers bridge_ciphers_tls1.3 bridge_tls_version",
        "TLS is always 1.2 or 1.3, with ECDHE and GCM or ChaCha20; try your oldest device",
    ),
    ("psk_file psk_hint", "there is no TLS with pre-shared keys; give those devices accounts"),
    ("http_dir", "the broker serves only its console; use a web server for your own pages"),
    ("websockets_origin", "list the pages that may connect without an account in access.origins"),
    (
        "use_username_as_clientid",
        "a client keeps its own id, so its stored session is found only if that is its user name",
    ),
    (
        "allow_zero_length_clientid auto_id_prefix listener_auto_id_prefix",
        "an empty client id is accepted as the standard allows; use accounts to limit who connects",
    ),
    (
        "max_qos maximum_qos upgrade_outgoing_qos",
        "a delivery has the lower of its publisher's and its subscriber's QoS; set it in the clients",
    ),
    (
        "retain_available bridge_outgoing_retain",
        "retained messages always work, and an uplink forwards their flag; clear it at the publisher",
    ),
    (
        "check_retain_source",
        "a retained value stays when its publisher loses its rights; delete it in the console",
    ),
    ("accept_protocol_versions", "every listener takes MQTT 3.1, 3.1.1 and 5.0"),
    ("start_type idle_timeout threshold", "an uplink stays connected; limit its traffic with rate"),
    (
        "cleansession local_cleansession bridge_session_expiry_interval",
        "an uplink always keeps its messages through an outage; limit them with its quota",
    ),
    ("bridge_protocol_version", "an uplink speaks MQTT 5 or 3.1.1; check that the upstream does"),
    ("round_robin", "an uplink has one address; use a DNS name that follows the working upstream"),
    (
        "bridge_insecure",
        "an uplink always checks the host name; use the name that is in the upstream's certificate",
    ),
    ("bridge_capath", "the system's roots are trusted; or name one PEM file in the uplink's ca"),
    ("bridge_bind_address", "the system chooses the local address; set a route for the upstream"),
    ("bridge_max_packet_size", "a message that the upstream refuses becomes a dead letter"),
    (
        "cafile capath certfile keyfile protocol require_certificate max_connections acl_file \
         password_file allow_anonymous",
        "no listener is above it in its file, so it has no effect; move it, and import again",
    ),
];

/// Reports each line that no part of the import has taken.
pub fn explain_the_rest(conf: &Conf, report: &mut Report) {
    let mut needless = Vec::new();
    for line in conf.lines_not_taken() {
        match line.is(NEEDLESS) {
            true if needless.contains(&&*line.option) => {}
            true => needless.push(&*line.option),
            false => report.leave_out(line, advice(line)),
        }
    }
    if !needless.is_empty() {
        report.leave_out(needless.join(", "), "MoteMQ does not need this");
    }
}

fn advice(line: &Line) -> &'static str {
    match ADVICE.iter().find(|(options, _)| line.is(options)) {
        Some((_, advice)) => advice,
        None if line.option.contains("_opt_") => "it is for a plugin, and there are no plugins",
        None => "MoteMQ has no such option; check its spelling, and see settings.md",
    }
}
