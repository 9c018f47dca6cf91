//! Finds the numbers, booleans and gaps in a payload.
//!
//! The JSON is scanned here, because serde_json rounds a number's digits, and refuses a whole object
//! for one `NaN`, which Python and many firmwares write when a sensor fails.

use std::fmt::Write;

use motemq_wire::options::{Options, SCHEMA};

use super::value::Value;
use crate::engine::parse_time;
use crate::typed;

/// A larger payload is a document and not a reading, and scanning it would delay other messages.
pub const MAX_PAYLOAD: usize = 16 * 1024;
/// The most values that are taken from one message.
pub const MAX_FIELDS: usize = 256;
/// The longest path that is taken, in bytes.
const MAX_PATH: usize = 255;
/// JSON that is nested deeper counts as malformed.
const MAX_DEPTH: usize = 32;

/// The values in one payload, by their paths. A plain payload has the path `""`, and a member of
/// JSON a path such as `power.phases.0`. Keep one and use it again, to save its allocations.
#[derive(Debug, Default)]
pub struct Fields {
    /// The paths of `values`, one after another.
    paths: String,
    /// Each value, with the end of its path.
    values: Vec<(usize, Value)>,
    /// The path of what is being scanned.
    path: String,
    time: Option<u64>,
    is_cut_short: bool,
}

impl Fields {
    /// Whether a message could hold a value, as far as its first byte tells.
    #[inline(always)]
    pub fn may_be_in(options: &[u8], payload: &[u8]) -> bool {
        static STARTS: [bool; 256] = {
            // 0xEF starts a byte order mark.
            let (mut table, mut starts): (_, &[u8]) =
                ([false; 256], b"{[\"0123456789+-.tTfFoOnNuUiI \t\r\n\xef");
            while let [byte, rest @ ..] = starts {
                (table[*byte as usize], starts) = (true, rest);
            }
            table
        };
        payload.first().is_some_and(|&byte| STARTS[usize::from(byte)]) || !options.is_empty()
    }

    /// Replaces the values with those of a plain, JSON or typed payload. The member at the path
    /// `time_field` gives [`time`](Self::time), and is not among the values.
    pub fn read(&mut self, options: &[u8], payload: &[u8], time_field: Option<&str>) {
        self.clear();
        match Options(options).get(SCHEMA) {
            None => self.read_text(payload, time_field),
            Some(_) if payload.len() > MAX_PAYLOAD => self.is_cut_short = true,
            Some(schema) => {
                let json = typed::payload_to_json(schema.value, payload).unwrap_or_default();
                self.read_text(json.as_bytes(), time_field);
            }
        }
    }

    /// In the order of the payload.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Value)> {
        let mut start = 0;
        let path = move |end| &self.paths[std::mem::replace(&mut start, end)..end];
        self.values.iter().map(|it| it.0).map(path).zip(self.values.iter().map(|it| it.1))
    }

    /// The value at `path`. A gap in an object, or in the whole payload, is a gap in its members.
    pub fn get(&self, path: &str) -> Option<Value> {
        let applies = |&(own, value): &(&str, Value)| {
            own == path || (value == Value::Gap && is_within(path, own))
        };
        self.iter().filter(applies).last().map(|(_, value)| value)
    }

    /// When the time field says that the values were taken, in milliseconds since 1970.
    pub fn time(&self) -> Option<u64> {
        self.time
    }

    /// Whether values were left out, because the payload or a path was too long, or they were too
    /// many.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    fn clear(&mut self) {
        self.paths.clear();
        self.values.clear();
        self.path.clear();
        (self.time, self.is_cut_short) = (None, false);
    }

    fn read_text(&mut self, text: &[u8], time_field: Option<&str>) {
        // C programs often send a string's NUL too, and Windows puts a byte order mark in front.
        let text = text.strip_suffix(b"\0").unwrap_or(text);
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).trim_ascii();
        match text {
            [b'{', .., b'}'] | [b'[', .., b']'] if text.len() > MAX_PAYLOAD => {
                self.is_cut_short = true;
            }
            _ if text.len() > MAX_PAYLOAD => {}
            [b'{', .., b'}'] | [b'[', .., b']'] | [b'"', .., b'"'] => {
                if self.scan(text, time_field, 0) != Some(&[]) {
                    self.clear();
                }
            }
            _ => self.push(Value::parse(text)),
        }
    }

    /// Scans the JSON value at the start of `text`, and returns what follows it.
    fn scan<'a>(
        &mut self,
        text: &'a [u8],
        time_field: Option<&str>,
        depth: usize,
    ) -> Option<&'a [u8]> {
        let (token, value, rest) = match text.trim_ascii_start() {
            [b'{', rest @ ..] => return self.scan_members(rest, b'}', time_field, depth),
            [b'[', rest @ ..] => return self.scan_members(rest, b']', time_field, depth),
            [b'"', rest @ ..] => {
                let (string, rest) = split_string(rest)?;
                (string, Value::from_word(string), rest)
            }
            text => {
                let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']' | ..=b' ');
                let (token, rest) = text.split_at(text.iter().position(ends).filter(|&n| n > 0)?);
                (token, Value::parse(token), rest)
            }
        };
        if time_field == Some(&self.path) {
            self.time = str::from_utf8(token).ok().and_then(parse_time);
        } else {
            self.push(value);
        }
        Some(rest)
    }

    /// Scans the members of an object or an array, up to the bracket `close`.
    fn scan_members<'a>(
        &mut self,
        mut text: &'a [u8],
        close: u8,
        time_field: Option<&str>,
        depth: usize,
    ) -> Option<&'a [u8]> {
        if let Some(rest) = text.trim_ascii_start().strip_prefix(&[close]) {
            return Some(rest);
        }
        let (parent, mut index) = (self.path.len(), 0);
        (depth < MAX_DEPTH).then_some(())?;
        loop {
            self.path.extend((depth > 0).then_some('.'));
            if close == b']' {
                write!(self.path, "{index}").ok()?;
            } else {
                let quoted = text.trim_ascii_start();
                let (key, rest) = split_string(quoted.strip_prefix(b"\"")?)?;
                if key.contains(&b'\\') {
                    self.path +=
                        &serde_json::from_slice::<String>(&quoted[..key.len() + 2]).ok()?;
                } else {
                    self.path += str::from_utf8(key).ok()?;
                }
                text = rest.trim_ascii_start().strip_prefix(b":")?;
            }
            let rest = self.scan(text, time_field, depth + 1)?;
            self.path.truncate(parent);
            match rest.trim_ascii_start() {
                [b',', rest @ ..] => (text, index) = (rest, index + 1),
                rest => return rest.strip_prefix(&[close]),
            }
        }
    }

    fn push(&mut self, value: Option<Value>) {
        let Some(value) = value else { return };
        if self.values.len() == MAX_FIELDS || self.path.len() > MAX_PATH {
            self.is_cut_short = true;
        } else {
            self.paths += &self.path;
            self.values.push((self.paths.len(), value));
        }
    }
}

/// Whether `path` is `parent`, or names something inside it.
pub fn is_within(path: &str, parent: &str) -> bool {
    let is_boundary = |rest: &str| parent.is_empty() || rest.is_empty() || rest.starts_with('.');
    path.strip_prefix(parent).is_some_and(is_boundary)
}

/// Splits `text` at the quote that ends a string.
fn split_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut end = 0;
    loop {
        match text.get(end)? {
            b'"' => return Some((&text[..end], &text[end + 1..])),
            b'\\' => end += 2,
            _ => end += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(payload: &str) -> Fields {
        let mut fields = Fields::default();
        fields.read(&[], payload.as_bytes(), Some("at.time"));
        assert!(Fields::may_be_in(&[], payload.as_bytes()) || fields.iter().next().is_none());
        fields
    }

    fn found(payload: &str) -> String {
        Vec::from_iter(read(payload).iter().map(|(path, value)| format!("{path}={value}")))
            .join(" ")
    }

    #[test]
    fn values_are_found_by_their_paths() {
        for (payload, expected) in [
            ("21.5", "=21.5"),
            ("\u{feff} -3\r\n\0", "=-3"),
            ("ON", "=true"),
            ("\"Offline\"", "=false"),
            ("unavailable", "=null"),
            (
                r#"{"a": {"b": [1, {"c": false}], "e": {}}, "d": null}"#,
                "a.b.0=1 a.b.1.c=false d=null",
            ),
            (r#"{"state":"OFF","name":"a \"}, 5","id":"12","t":NaN}"#, "state=false t=null"),
            (r#"{"\u00b0C":1}"#, "°C=1"),
        ] {
            assert_eq!(found(payload), expected, "{payload}");
        }
        let deep = format!("{}1{}", "[".repeat(5_000), "]".repeat(5_000));
        for other in ["", "hello", "21 C", r#"{"a":1,}"#, r#"{"a":1}}"#, r#"{"a":1,"b}"#, &deep] {
            assert_eq!(found(other), "", "{other}");
        }
    }

    #[test]
    fn a_gap_covers_what_is_inside_it() {
        let fields = read(r#"{"a":null,"b":1}"#);
        assert_eq!(
            [fields.get("a.x"), fields.get("ab"), fields.get("b.x")],
            [Some(Value::Gap), None, None]
        );
        assert_eq!(read("unavailable").get("a.x"), Some(Value::Gap));
    }

    #[test]
    fn the_time_field_is_no_value() {
        for time in ["1767225600", "1767225600000", "\"2026-01-01T01:00:00+01:00\""] {
            let payload = format!(r#"{{"at":{{"time":{time}}},"time":7}}"#);
            assert_eq!(
                (read(&payload).time(), &*found(&payload)),
                (Some(1_767_225_600_000), "time=7")
            );
        }
    }

    #[test]
    fn what_is_over_a_limit_is_noted() {
        let list = |count| format!("[{}]", vec!["1"; count].join(","));
        let taken = |count| (read(&list(count)).iter().count(), read(&list(count)).is_cut_short());
        assert_eq!([taken(256), taken(257), taken(9_000)], [(256, false), (256, true), (0, true)]);
    }
}
