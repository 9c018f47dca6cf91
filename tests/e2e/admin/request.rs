//! Making requests. Every API response is checked against the OpenAPI description.

use std::io::Read;
use std::sync::LazyLock;

use motemq_test_support::harness::{Broker, Raw};
use serde_json::Value;

use super::{PASSWORD, encode};

pub static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../broker/src/admin/openapi.json")).unwrap()
});

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

/// Calls to a broker's HTTP port.
pub trait AdminApi {
    /// `line` is a method and a path, and each of `headers` ends in CRLF.
    fn request(&self, line: &str, headers: &str, body: &[u8]) -> Response;
    /// Makes a request as the admin. `line` is a method and what follows `/api/v1/`.
    fn call(&self, line: &str, body: impl AsRef<[u8]>) -> Response;
    fn get(&self, route: &str) -> Value;
    /// The items of all pages. `route` has a query.
    fn list(&self, route: &str) -> Vec<Value>;
    /// The route of the queue with this name.
    fn queue_route(&self, name: &str) -> String;
}

impl AdminApi for Broker {
    #[track_caller]
    fn request(&self, line: &str, headers: &str, body: &[u8]) -> Response {
        let mut head = format!("{line} HTTP/1.1\r\nConnection: close\r\n{headers}");
        if !headers.contains("Host: ") {
            head += &format!("Host: {}\r\n", self.setup.http);
        }
        if !headers.contains("Content-Length: ") && !headers.contains("Transfer-Encoding: ") {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        let mut raw = Raw::connect(self.setup.http);
        raw.write(&[head.as_bytes(), b"\r\n", body].concat());
        let mut bytes = Vec::new();
        raw.socket.read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
        let head = String::from_utf8(bytes[..end].into()).unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        let response = Response { status, head, body: bytes[end + 4..].into() };
        check_described(line, &response);
        response
    }

    #[track_caller]
    fn call(&self, line: &str, body: impl AsRef<[u8]>) -> Response {
        self.request(&line.replacen(' ', " /api/v1/", 1), &admin(), body.as_ref())
    }

    #[track_caller]
    fn get(&self, route: &str) -> Value {
        self.call(&format!("GET {route}"), "").ok()
    }

    #[track_caller]
    fn list(&self, route: &str) -> Vec<Value> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{route}{after}"));
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else { return items };
            after = format!("&after={}", encode(next));
        }
    }

    fn queue_route(&self, name: &str) -> String {
        let queue = self.list("queues?").into_iter().find(|queue| queue["name"] == name).unwrap();
        format!("queues/{}", queue["id"].as_str().unwrap())
    }
}

pub fn admin() -> String {
    basic("admin", PASSWORD)
}

pub fn basic(user: &str, password: &str) -> String {
    use base64::prelude::*;
    format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

impl Response {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or("")
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!([200, 204].contains(&self.status), "{}: {}", self.status, self.text());
        self.json()
    }

    /// Checks that the request failed in the given way, and that the error names `field`.
    #[track_caller]
    pub fn fails(&self, status: u16, field: &str) {
        let error = self.json();
        assert_eq!(
            (self.status, error["field"].as_str().unwrap_or("")),
            (status, field),
            "{error}"
        );
    }
}

#[track_caller]
fn check_described(line: &str, response: &Response) {
    let (method, target) = line.split_once(' ').unwrap();
    let levels = Vec::from_iter(target.split('?').next().unwrap().split('/'));
    let fits = |path: &str| {
        let fits = |(own, level): (&str, &&str)| own == *level || own.starts_with('{');
        path.split('/').count() == levels.len() && path.split('/').zip(&levels).all(fits)
    };
    let mut paths = DESCRIPTION["paths"].as_object().unwrap().iter();
    let Some(answers) = paths.find(|(path, _)| fits(path)).map(|(_, item)| item) else { return };
    let Some(answers) = answers[method.to_lowercase()].get("responses") else { return };
    let status = if response.status < 400 { &response.status.to_string() } else { "default" };
    let answer = resolve(answers.get(status).unwrap_or_else(|| panic!("{line} gave {status}")));
    match response.header("content-type").split(';').next().unwrap() {
        "" => assert!(answer["content"].is_null() && response.body.is_empty(), "{line}"),
        "application/json" => {
            check(&response.json(), &answer["content"]["application/json"]["schema"], line);
        }
        other => assert!(answer["content"].get(other).is_some(), "{line} gave {other}"),
    }
}

fn resolve(item: &Value) -> &Value {
    item["$ref"].as_str().map_or(item, |target| DESCRIPTION.pointer(&target[1..]).unwrap())
}

/// Stricter than JSON Schema: a field that is not described is an error.
#[track_caller]
fn check(value: &Value, schema: &Value, place: &str) {
    let has_required =
        |schema: &&Value| value.get(schema["required"][0].as_str().unwrap()).is_some();
    let choices = schema["oneOf"].as_array().into_iter().flatten();
    let schema = choices.map(resolve).find(has_required).unwrap_or(resolve(schema));
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_u64() && schema["type"] == "integer" => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let is_listed = schema["type"].as_array().is_some_and(|kinds| kinds.contains(&kind.into()));
    assert!(schema["type"] == kind || is_listed, "{place} is {value}");
    assert!(schema["enum"].as_array().is_none_or(|all| all.contains(value)), "{place} is {value}");
    for name in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(name.as_str().unwrap()).is_some(), "{place} lacks {name}");
    }
    value.as_array().into_iter().flatten().for_each(|item| check(item, &schema["items"], place));
    let fields = value.as_object().filter(|_| schema.get("properties").is_some());
    for (name, field) in fields.into_iter().flatten() {
        check(field, &schema["properties"][name], &format!("{place} {name}"));
    }
}
