//! When a reading was taken, as its publisher says.

use std::time::SystemTime;

use motemq_wire::options::{HEADER, Options, PutOption, TAKEN_AT};

/// The header, or MQTT 5 user property, that gives the time as text.
pub const TAKEN_AT_HEADER: &str = "taken_at";

/// A number from here up is milliseconds. It is 1973 as those, and the year 5138 as seconds.
const FIRST_MILLISECONDS: u64 = 100_000_000_000;

/// When the message with these options was taken, in milliseconds since 1970, if it says so.
///
/// The header counts too, since a broker that does not know it forwards it without the option.
pub fn taken_at(options: &[u8]) -> Option<u64> {
    Options(options).taken_at().or_else(|| parse_time(taken_at_header(options)?))
}

/// The value of the first [`TAKEN_AT_HEADER`].
pub fn taken_at_header(options: &[u8]) -> Option<&str> {
    let headers = Options(options).iter().flatten().filter(|entry| entry.tag == HEADER);
    let mut headers = headers.filter_map(|entry| entry.header().ok());
    headers.find(|(name, _)| *name == TAKEN_AT_HEADER).map(|(_, value)| value)
}

/// Adds the option if only the header gives the time, so that native subscribers need no parser.
pub fn add_taken_at_from_header(options: &mut Vec<u8>) {
    if let Some(time) = taken_at_header(options).and_then(parse_time)
        && Options(options).get(TAKEN_AT).is_none()
    {
        options.put_taken_at(time);
    }
}

/// Reads a time in RFC 3339, or in Unix seconds or milliseconds, as milliseconds since 1970.
pub fn parse_time(text: &str) -> Option<u64> {
    let text = text.trim_ascii();
    unix(text).or_else(|| rfc3339(text))
}

fn unix(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(match whole.parse().ok()? {
        millis @ FIRST_MILLISECONDS.. => millis,
        seconds => {
            let digits = fraction.bytes().chain(*b"000").take(3);
            digits.fold(seconds, |sum, digit| sum * 10 + u64::from(digit - b'0'))
        }
    })
}

/// Reads a time in RFC 3339, as milliseconds since 1970.
pub fn rfc3339(text: &str) -> Option<u64> {
    // Nanoseconds and an offset make 35 bytes.
    let mut buffer = [0; 40];
    let bytes = buffer.get_mut(..text.len())?;
    bytes.copy_from_slice(text.as_bytes());
    bytes.make_ascii_uppercase();
    if let Some(space @ b' ') = bytes.get_mut("2030-01-31".len()) {
        *space = b'T';
    }
    // humantime reads only UTC, so an offset is cut off, and applied here.
    let (len, offset_minutes) = match *bytes {
        [.., b'Z'] => (bytes.len(), 0),
        [.., sign @ (b'+' | b'-'), h1, h0, b':', m1, m0] => {
            let digit = |byte| char::from(byte).to_digit(10).map(i64::from);
            let (hours, minutes) = (10 * digit(h1)? + digit(h0)?, 10 * digit(m1)? + digit(m0)?);
            let offset = (hours < 24 && minutes < 60).then_some(60 * hours + minutes)?;
            let zone = bytes.len() - "+00:00".len();
            bytes[zone] = b'Z';
            (zone + 1, if sign == b'+' { offset } else { -offset })
        }
        _ => return None,
    };
    let text = str::from_utf8(&bytes[..len]).ok().filter(|text| text.is_ascii())?;
    let local = humantime::parse_rfc3339(text).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    (local.as_millis() as u64).checked_add_signed(-60_000 * offset_minutes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_rfc_3339_or_unix_seconds_or_milliseconds() {
        for (text, millis) in [
            ("2030-01-31T08:00:00Z", 0),
            ("2030-01-31t08:00:00.25z", 250),
            ("2030-01-31 13:30:00+05:30", 0),
            ("2030-01-30T23:00:00.123456789-09:00", 123),
            ("1896076800", 0),
            (" 1896076800.5\n", 500),
            ("1896076800.0079", 7),
            ("1896076800042", 42),
            ("1896076800042.9", 42),
        ] {
            assert_eq!(parse_time(text), Some(1_896_076_800_000 + millis), "{text}");
        }
    }

    #[test]
    fn anything_else_is_no_time() {
        let long = "9".repeat(50);
        let zones =
            ["2030-01-31T08:00:00", "2030-01-31T08:00:00+24:00", "1970-01-01T00:00:00+01:00"];
        for text in ["", ".", "soon", "-5", "+5", "1e9", "1.2.3", "ééééé:00", "+01:00", &long]
        {
            assert_eq!(parse_time(text), None, "{text}");
        }
        assert_eq!(zones.map(parse_time), [None; 3]);
    }

    #[test]
    fn the_option_comes_before_the_header() {
        let mut options = Vec::new();
        options.put_header("other", "1");
        assert_eq!(taken_at(&options), None);
        options.put_header(TAKEN_AT_HEADER, "2");
        assert_eq!(taken_at(&options), Some(2000));
        options.put_taken_at(3);
        assert_eq!(taken_at(&options), Some(3));
    }
}
