//! The console's files.

use std::io::Read;

use motemq_test_support::harness::assert_has;

use super::{AdminApi, start};

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web");

#[test]
fn a_file_is_served_plain_or_zipped_under_a_strict_policy() {
    let broker = start("");
    for (path, file, media_type) in
        [("/", "index.html", "text/html"), ("/motemq.js", "motemq.js", "text/javascript")]
    {
        let (line, source) =
            (format!("GET {path}"), std::fs::read(format!("{WEB}/{file}")).unwrap());
        let plain = broker.request(&line, "", b"");
        assert_eq!((plain.status, &plain.body), (200, &source));
        assert_has(plain.header("content-type"), &[media_type]);
        let policy = plain.header("content-security-policy");
        assert_has(policy, &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"]);
        assert_eq!(plain.header("access-control-allow-origin") == "*", path == "/motemq.js");

        let (zipped, mut unzipped) =
            (broker.request(&line, "Accept-Encoding: gzip\r\n", b""), vec![]);
        flate2::read::GzDecoder::new(&zipped.body[..]).read_to_end(&mut unzipped).unwrap();
        assert_eq!((zipped.header("content-encoding"), unzipped), ("gzip", source));
        let known = format!("If-None-Match: {}\r\n", plain.header("etag"));
        assert_eq!(broker.request(&line, &known, b"").status, 304);
    }
    for path in ["/package.json", "/../Cargo.toml", "/console/"] {
        broker.request(&format!("GET {path}"), "", b"").fails(404, "");
    }
}
