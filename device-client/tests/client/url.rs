//! Parsing URLs.

use motemq_client::{Url, UrlError};

#[test]
fn good_urls_have_one_spelling() {
    for (text, expected) in [
        ("tcp://localhost", "tcp://localhost:18602"),
        ("FolkMQ://10.0.0.1:1/", "tcp://10.0.0.1:1"),
        ("ws://pi.local:8602/mq/v1", "ws://pi.local:8602/mq/v1"),
        ("tcp://pi?ak=a&sk=hunter%32", "tcp://pi:18602"),
        ("tls://pi", "tls://pi:8883"),
        ("WSS://pi/mq", "wss://pi:8883/mq"),
        ("quic://pi", "quic://pi:18603"),
        ("udp://[::1]", "udp://[::1]:18602"),
        ("udp://[fe80::1%eth0]:9", "udp://[fe80::1%eth0]:9"),
    ] {
        assert_eq!(text.parse::<Url>().unwrap().to_string(), expected);
        assert!(!format!("{:?}", text.parse::<Url>()).contains("hunter"));
    }
}

#[test]
fn bad_urls_are_refused_without_being_quoted() {
    for (text, expected) in [
        ("host?sk=hunter2", UrlError::Scheme),
        ("http://host", UrlError::Scheme),
        ("tcp://host?sk=hunter2", UrlError::Credentials),
        ("tcp://a:hunter2@host", UrlError::Credentials),
        ("tcp://host?secret=hunter2", UrlError::Suffix),
        ("ws://host/&sk=hunter2", UrlError::Suffix),
        ("tcp://host/topic", UrlError::Suffix),
        ("tcp://host&sk=hunter2", UrlError::Host),
        ("tcp://", UrlError::Host),
        ("tcp://::1", UrlError::Host),
        ("tcp://[::1]9", UrlError::Host),
        ("tcp://host:0", UrlError::Port),
        ("tcp://host:65536", UrlError::Port),
    ] {
        assert_eq!(text.parse::<Url>(), Err(expected), "{text}");
        assert!(!format!("{expected} {expected:?}").contains("hunter2"));
    }
}
