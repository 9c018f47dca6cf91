//! Responses: JSON, errors, and the headers that all of them carry.

use std::fmt::Display;

use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use motemq_wire::Code;
use serde_json::Value;

use crate::engine::Refusal;
use crate::transport::http::{Body, Reply};

/// Nothing runs or loads but the broker's own files, and no other page may frame them.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'";

pub type Answer = Result<Reply, ApiError>;

/// Why a request failed.
#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    reason: Box<str>,
    field: Option<Box<str>>,
    header: Option<Box<(HeaderName, String)>>,
}

/// A JSON object, without the fields that are `None`.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::admin::reply::fields(&mut [$(($name, serde_json::Value::from($value))),*])
    };
}
pub(super) use object;

pub fn fields(fields: &mut [(&str, Value)]) -> Value {
    let present = fields.iter_mut().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (*name, value.take())).collect()
}

/// An object with the fields of both.
pub fn merge(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

/// A rate, without digits that mean nothing.
pub fn rounded(rate: f64) -> Value {
    match (rate * 1e4).round() / 1e4 {
        rate if rate.fract() == 0.0 || rate >= 1e3 => (rate.round() as u64).into(),
        rate => rate.into(),
    }
}

/// A value as serde writes it, such as the name of an enum's variant.
pub fn word(value: impl serde::Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

pub fn json(value: Value) -> Answer {
    Ok(content("application/json", format!("{value}\n")))
}

pub fn done() -> Answer {
    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::NO_CONTENT;
    Ok(reply)
}

pub fn content(media_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(Body::whole(body));
    set_header(&mut reply, header::CONTENT_TYPE, media_type);
    reply
}

/// Sets a header. No caller passes text from a request, so every value is valid.
pub fn set_header(reply: &mut Reply, name: HeaderName, value: &str) {
    reply.headers_mut().extend(HeaderValue::from_str(value).map(|value| (name, value)));
}

pub fn finish(answer: Answer) -> Reply {
    let mut reply = answer.unwrap_or_else(|ApiError { status, code, reason, field, header }| {
        let error = object! { "code": code, "reason": &*reason, "field": field.as_deref() };
        let mut reply = content("application/json", format!("{error}\n"));
        *reply.status_mut() = status;
        header.into_iter().for_each(|header| set_header(&mut reply, header.0, &header.1));
        reply
    });
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        reply.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    reply
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, reason: impl Display) -> Self {
        Self { status, code, reason: reason.to_string().into(), field: None, header: None }
    }

    pub fn bad(field: &str, why: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", format_args!("bad {field}: {why}"))
            .in_field(field)
    }

    pub fn not_found(why: impl Display) -> Self {
        Refusal::new(Code::NOT_FOUND, why).into()
    }

    /// The request was made for a state of things that has changed since.
    pub fn conflict(why: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", why)
    }

    pub fn in_field(self, field: &str) -> Self {
        Self { field: Some(field[..field.floor_char_boundary(80)].into()), ..self }
    }

    pub fn with_header(self, name: HeaderName, value: impl Display) -> Self {
        Self { header: Some(Box::new((name, value.to_string()))), ..self }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let (code, reason) = (refusal.code, refusal.into_reason());
        let status = match code {
            Code::NOT_ALLOWED => StatusCode::FORBIDDEN,
            Code::NOT_FOUND => StatusCode::NOT_FOUND,
            Code::TIMED_OUT => StatusCode::REQUEST_TIMEOUT,
            Code::TOO_LARGE => StatusCode::PAYLOAD_TOO_LARGE,
            Code::MALFORMED | Code::PROTOCOL | Code::UNSUPPORTED | Code::INVALID_NAME => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, code.name(), reason)
    }
}
