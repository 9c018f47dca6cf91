//! One authorized request: its parameters and its body. Each error names its field.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use motemq_wire::Code;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Admin;
use super::reply::ApiError;
use crate::engine::{Charge, Name, Quoted, Refusal, Rights, Topic};
use crate::hub::Core;
#[cfg(feature = "cluster")]
use crate::hub::{Change, ClusterJob};
use crate::transport::http::Requester;

/// The most that a body of JSON may take.
const MAX_JSON: usize = 4096;
/// How long a body may take to come, and a change to be stored.
const TIMEOUT: Duration = Duration::from_secs(30);
const STORE_POLL: Duration = Duration::from_millis(2);

pub type Params = Vec<(&'static str, String)>;

pub struct Call {
    pub admin: Rc<Admin>,
    pub requester: Requester,
    /// The requester's account. `None` on a route that needs no login.
    pub account: Option<Name>,
    pub headers: HeaderMap,
    pub body: Incoming,
    /// From the path, the query and a body of JSON.
    pub params: Params,
}

impl Call {
    pub fn turn<T>(&self, work: impl FnOnce(&mut Core) -> T) -> T {
        self.admin.hub.turn(work)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|param| param.0 == name).map(|(_, value)| &**value)
    }

    pub fn required(&self, name: &str) -> Result<&str, ApiError> {
        self.text(name).ok_or_else(|| ApiError::bad(name, "it is missing; give it"))
    }

    pub fn number(&self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, ApiError> {
        let Some(text) = self.text(name) else { return Ok(None) };
        text.parse().ok().filter(|number| range.contains(number)).map(Some).ok_or_else(|| {
            let (text, least, most) = (Quoted(text), range.start(), range.end());
            ApiError::bad(name, format_args!("{text} is not a whole number from {least} to {most}"))
        })
    }

    /// An id in the path.
    pub fn id(&self, name: &str) -> Result<u64, ApiError> {
        Ok(self.number(name, 0..=u64::MAX)?.unwrap_or(0))
    }

    pub fn choice<T: Copy>(
        &self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ApiError> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let chosen = choices.iter().find(|choice| choice.0 == text);
        chosen.map(|&(_, value)| Some(value)).ok_or_else(|| {
            let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(" or ");
            ApiError::bad(name, format_args!("{} is not a choice; use {names}", Quoted(text)))
        })
    }

    pub fn max_topic(&self) -> usize {
        self.turn(|core| core.engine.limits().max_topic)
    }

    pub fn topic(&self) -> Result<Topic, ApiError> {
        Topic::parse(self.required("topic")?, self.max_topic())
            .map_err(|refusal| ApiError::from(refusal).in_field("topic"))
    }

    /// What the requester's account may do. `None` is everything.
    pub fn rights(&self) -> Option<Rc<Rights>> {
        self.turn(|core| core.engine.rights_of(self.account.as_deref()))
    }

    pub fn flag(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self.choice(name, &[("true", true), ("false", false)])? == Some(true))
    }

    pub fn search(&self) -> Option<&str> {
        self.text("search").map(str::trim).filter(|text| !text.is_empty())
    }

    /// Whether any of `names` holds the `search` parameter, in any case.
    pub fn matches_search<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let Some(wanted) = self.search() else { return true };
        if !wanted.is_ascii() {
            let wanted = wanted.to_lowercase();
            return names.into_iter().any(|name| name.to_lowercase().contains(&wanted));
        }
        let is_wanted = |part: &[u8]| part.eq_ignore_ascii_case(wanted.as_bytes());
        names.into_iter().any(|name| name.as_bytes().windows(wanted.len()).any(is_wanted))
    }

    /// The body, counted against the memory budget. `check` refuses a size before it is read.
    pub async fn read_body(
        &mut self,
        check: &dyn Fn(&Core, usize) -> Result<(), Refusal>,
    ) -> Result<(Vec<u8>, Charge), ApiError> {
        let hub = &self.admin.hub;
        let announced = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        let read = async {
            let mut charge =
                hub.turn(|core| check(core, announced).map(|()| core.engine.new_charge()))?;
            let mut bytes = Vec::new();
            while let Some(frame) = self.body.frame().await {
                let frame = frame.map_err(|error| Refusal::new(Code::MALFORMED, error))?;
                let piece = frame.into_data().unwrap_or_default();
                let len = bytes.len() + piece.len();
                hub.turn(|core| {
                    check(core, len)?;
                    // An operator must be able to log in and make room when memory is short.
                    if len > MAX_JSON { core.engine.admit_input(len, piece.len()) } else { Ok(()) }
                })?;
                bytes.extend_from_slice(&piece);
                charge.set(len);
            }
            Ok((bytes, charge))
        };
        let late =
            |_| Err(Refusal::new(Code::TIMED_OUT, "the body took over 30 s; send it sooner"));
        let read = timeout(TIMEOUT, read).await.unwrap_or_else(late);
        read.map_err(|refusal| ApiError::from(refusal).in_field("body"))
    }

    /// A body of JSON, in at most `most` bytes. It is null if it is not JSON.
    pub async fn read_value(&mut self, most: usize) -> Result<Value, ApiError> {
        let small = |_: &Core, len| match len <= most {
            true => Ok(()),
            false => Err(Refusal::new(Code::TOO_LARGE, format_args!("send at most {most} bytes"))),
        };
        Ok(serde_json::from_slice(&self.read_body(&small).await?.0).unwrap_or_default())
    }

    /// Adds the fields of a body of JSON to the parameters. A null counts as left out.
    pub async fn read_json(&mut self, known: &[&'static str]) -> Result<(), ApiError> {
        let Value::Object(fields) = self.read_value(MAX_JSON).await? else {
            let why = format_args!("send a JSON object, with {}", known.join(", "));
            return Err(ApiError::bad("body", why));
        };
        fields.into_iter().try_for_each(|(name, value)| match value {
            Value::Null => Ok(()),
            Value::String(text) => add(&name, text, known, &mut self.params),
            other => add(&name, other.to_string(), known, &mut self.params),
        })
    }

    pub fn log(&self, action: std::fmt::Arguments<'_>) {
        tracing::info!("the admin at {} {action}", self.requester.peer.address.ip().to_canonical());
    }

    /// Logs what the operator did, and waits until it is as safe as a confirmed message.
    pub async fn commit(&self, action: std::fmt::Arguments<'_>) -> Result<(), ApiError> {
        self.log(action);
        let mut mark = None;
        let mut is_safe = |core: &mut Core| {
            mark = mark.or_else(|| core.engine.make_safe());
            mark.is_some_and(|mark| core.engine.is_safe(mark))
        };
        let wait = async {
            while !self.turn(&mut is_safe) {
                sleep(STORE_POLL).await;
            }
        };
        let why = "it is done, but could not be stored, so a crash would undo it; check the disk";
        timeout(TIMEOUT, wait).await.map_err(|_| Refusal::new(Code::STORAGE, why).into())
    }

    /// Has the cluster make a change, and returns how many messages it affected.
    #[cfg(feature = "cluster")]
    pub async fn change_cluster(&self, change: Change) -> Result<u64, Refusal> {
        let (answer, answered) = tokio::sync::oneshot::channel();
        let then = Box::new(|count| drop(answer.send(count)));
        self.turn(|core| core.submit_cluster_job(ClusterJob::Change(change, then)));
        answered.await.map_err(super::status::stopping)?
    }
}

pub fn read_query(
    query: &str,
    known: &[&'static str],
    params: &mut Params,
) -> Result<(), ApiError> {
    query.split('&').filter(|pair| !pair.is_empty()).try_for_each(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        match percent_decode_str(&value.replace('+', " ")).decode_utf8() {
            Ok(value) => add(name, value.into(), known, params),
            Err(_) => Err(ApiError::bad(name, "it is not UTF-8; encode it as that")),
        }
    })
}

fn add(name: &str, value: String, known: &[&'static str], to: &mut Params) -> Result<(), ApiError> {
    let Some(&name) = known.iter().find(|known| **known == name) else {
        let hint = if known.is_empty() { "none".into() } else { known.join(", ") };
        let why = format_args!("{} is not a parameter here; this takes {hint}", Quoted(name));
        return Err(ApiError::bad("request", why).in_field(name));
    };
    if to.iter().any(|param| param.0 == name) {
        return Err(ApiError::bad(name, "it is given twice; give it once"));
    }
    to.push((name, value));
    Ok(())
}
