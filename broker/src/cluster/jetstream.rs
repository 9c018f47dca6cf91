//! JetStream's API, which is JSON in requests over NATS.
//!
//! async-nats has a layer for this too. It is left out for its size, and since it hides how many
//! messages a pull still has coming.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{Client, HeaderMap, RequestErrorKind, Subject, Subscriber};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use motemq_wire::Code;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::RETRY_DELAY;
use super::envelope::OVERHEAD;
use crate::engine::Refusal;

/// NATS's default, which stands in until a server has been reached.
const DEFAULT_MAX_PAYLOAD: usize = 1 << 20;
/// The longest delay that one negative ack asks for, in milliseconds.
const MAX_DELAY: u64 = 3_600_000;

/// How long a request waits for JetStream to come back. Electing a leader takes up to nine seconds,
/// and a request that is lost meanwhile takes three to time out.
pub const FAILOVER_TIMEOUT: Duration = Duration::from_secs(15);
/// The pause before a request is sent again.
const REQUEST_DELAY: Duration = Duration::from_millis(200);

/// The first server that spots a repeated key before it replicates the message. In older ones, repeats
/// around an election make the replicas number their messages differently, and consumers skip some.
const SAFE_KEYS: [u32; 3] = [2, 10, 14];
/// How often JetStream may answer that a key is in process before the message is sent without it. A
/// server that has lost and regained the lead can answer so for two minutes, about a message that
/// it never stored.
pub const KEY_TRIES: u8 = 2;

/// JetStream's codes for errors.
pub mod code {
    /// There is no leader for now, or the servers that have a stream or a consumer are offline.
    pub const UNAVAILABLE: [u64; 4] = [10008, 10009, 10118, 10119];
    /// There is no message to delete, as one server and as a cluster say it.
    pub const NOT_DELETED: [u64; 2] = [10043, 10057];
    pub const NO_CONSUMER: u64 = 10014;
    pub const NO_MESSAGE: u64 = 10037;
    pub const NO_STREAM: u64 = 10059;
    pub const WRONG_LAST_SEQUENCE: u64 = 10071;
    pub const KEY_IN_PROCESS: u64 = 10158;
}

pub struct JetStream {
    client: Client,
    /// Whether a request has waited out [`FAILOVER_TIMEOUT`], and none has been answered since.
    is_down: Cell<bool>,
}

/// Why a request failed. `code` is 0 if JetStream did not answer.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: u64,
    why: String,
    /// Whether a failover would explain it.
    is_transient: bool,
}

/// An acknowledgement of a delivered message.
#[derive(Clone, Copy, Debug)]
pub enum Ack {
    Done,
    /// Deliver it again after this many milliseconds.
    Again(u64),
    InProgress,
}

impl JetStream {
    pub fn new(client: Client, is_down: bool) -> Self {
        Self { client, is_down: Cell::new(is_down) }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether JetStream has been away for longer than a failover takes.
    pub fn is_down(&self) -> bool {
        self.is_down.get()
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// The most that fits of topic, options and payload.
    pub fn max_size(&self) -> usize {
        let known =
            self.client.try_server_info().map(|info| info.max_payload).filter(|&max| max > 0);
        known.unwrap_or(DEFAULT_MAX_PAYLOAD).saturating_sub(OVERHEAD)
    }

    /// Whether keys may be sent. Without them, what is sent twice is stored twice.
    pub fn takes_keys(&self) -> bool {
        self.client.try_server_info().is_some_and(|info| has_safe_keys(&info.version))
    }

    pub async fn call(&self, verb: &str, name: &str, body: Value) -> Result<Value, Failure> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let subject = format!("$JS.API.{verb}{}{name}", if name.is_empty() { "" } else { "." });
        self.request(subject, HeaderMap::new(), body).await
    }

    /// Stores a message. A repeat of its `key` is left out, as far as JetStream can tell.
    pub async fn store(
        &self,
        subject: String,
        key: Option<String>,
        body: Bytes,
    ) -> Result<Value, Failure> {
        if key.is_some() && self.takes_keys() {
            for _ in 0..KEY_TRIES {
                match self.request(subject.clone(), keyed(key.clone()), body.clone()).await {
                    Err(failure) if failure.code == code::KEY_IN_PROCESS => {
                        sleep(RETRY_DELAY).await
                    }
                    answer => return answer,
                }
            }
        }
        self.request(subject, HeaderMap::new(), body).await
    }

    /// Sends a request, and sends it again through a failover. So it must do no harm if it is carried
    /// out twice. Once JetStream is down, each request has only one try.
    pub async fn request(
        &self,
        subject: String,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Value, Failure> {
        let deadline = Instant::now() + FAILOVER_TIMEOUT;
        loop {
            let answer = self.request_once(subject.clone(), headers.clone(), body.clone()).await;
            let is_transient = answer.as_ref().is_err_and(Failure::is_transient);
            self.is_down.set(is_transient && (self.is_down() || deadline <= Instant::now()));
            if !is_transient || self.is_down() {
                return answer;
            }
            sleep(REQUEST_DELAY).await;
        }
    }

    pub async fn request_once(
        &self,
        subject: String,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Value, Failure> {
        if !self.is_connected() {
            return Err(Failure::transient("no NATS server can be reached"));
        }
        match self.client.request_with_headers(subject, headers, body).await {
            Ok(reply) => read_reply(&reply.payload),
            Err(error) => Err(match error.kind() {
                RequestErrorKind::NoResponders | RequestErrorKind::TimedOut => Failure::no_answer(),
                RequestErrorKind::Other => Failure::transient(error),
                _ => Failure::new(error),
            }),
        }
    }

    /// Makes a consumer, unless there is one just like it.
    pub async fn put_consumer(
        &self,
        stream: &str,
        name: &str,
        mut config: Value,
    ) -> Result<Value, Failure> {
        config["durable_name"] = name.into();
        let body = json!({ "stream_name": stream, "config": config });
        self.call("CONSUMER.DURABLE.CREATE", &format!("{stream}.{name}"), body).await
    }

    pub async fn consumer(&self, stream: &str, name: &str) -> Result<Option<Value>, Failure> {
        let info = self.call("CONSUMER.INFO", &format!("{stream}.{name}"), Value::Null).await;
        unless(code::NO_CONSUMER, info)
    }

    pub async fn delete_consumer(&self, stream: &str, name: &str) -> Result<(), Failure> {
        let deleted = self.call("CONSUMER.DELETE", &format!("{stream}.{name}"), Value::Null).await;
        unless(code::NO_CONSUMER, deleted).map(drop)
    }

    /// Removes a message, unless it is gone.
    pub async fn delete_message(&self, stream: &str, position: u64) -> Result<(), Failure> {
        let request = json!({ "seq": position, "no_erase": true });
        match self.call("STREAM.MSG.DELETE", stream, request).await {
            Err(it) if code::NOT_DELETED.contains(&it.code) && it.why.contains("found") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Removes the messages that match, and returns how many.
    pub async fn purge(&self, stream: &str, pattern: &str) -> Result<u64, Failure> {
        let reply = self.call("STREAM.PURGE", stream, json!({ "filter": pattern })).await?;
        Ok(number(&reply["purged"]))
    }

    /// The first message from `from` on that matches, with its position.
    pub async fn next(
        &self,
        stream: &str,
        pattern: &str,
        from: u64,
    ) -> Result<Option<(u64, Vec<u8>)>, Failure> {
        let wanted = json!({ "seq": from.max(1), "next_by_subj": pattern });
        let reply = unless(code::NO_MESSAGE, self.call("STREAM.MSG.GET", stream, wanted).await)?;
        Ok(reply.map(|reply| {
            let body = BASE64_STANDARD.decode(reply["message"]["data"].as_str().unwrap_or(""));
            (number(&reply["message"]["seq"]), body.unwrap_or_default())
        }))
    }

    /// How many messages the stream has in all, and on each subject that matches.
    pub async fn count(
        &self,
        stream: &str,
        pattern: &str,
    ) -> Result<(u64, BTreeMap<String, u64>), Failure> {
        let info = self.call("STREAM.INFO", stream, json!({ "subjects_filter": pattern })).await?;
        let subjects = info["state"]["subjects"].as_object().into_iter().flatten();
        let counts = subjects.map(|(subject, count)| (subject.clone(), number(count)));
        Ok((number(&info["state"]["messages"]), counts.collect()))
    }

    /// Subscribes to a new subject, and those below it if `pattern` is `.*`.
    pub async fn inbox(&self, pattern: &str) -> (Subject, Subscriber) {
        let inbox = self.client.new_inbox();
        let replies = self.client.subscribe(format!("{inbox}{pattern}")).await;
        (inbox.into(), replies.expect("the client reconnects for ever"))
    }

    /// Sends an ack without waiting. If it is lost, the message is delivered again.
    pub async fn ack(&self, reply: Subject, ack: Ack) {
        let body = match ack {
            Ack::Done => Bytes::new(),
            Ack::Again(0) => Bytes::from_static(b"-NAK"),
            Ack::Again(delay) => {
                format!("-NAK {{\"delay\":{}000000}}", delay.min(MAX_DELAY)).into()
            }
            Ack::InProgress => Bytes::from_static(b"+WPI"),
        };
        let _ = self.client.publish(reply, body).await;
    }

    pub async fn flush(&self) {
        let _ = self.client.flush().await;
    }
}

pub fn has_safe_keys(version: &str) -> bool {
    version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge(SAFE_KEYS)
}

pub fn keyed(key: Option<String>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    key.into_iter().for_each(|key| headers.insert(NATS_MESSAGE_ID, key));
    headers
}

pub fn read_reply(payload: &[u8]) -> Result<Value, Failure> {
    let reply: Value = serde_json::from_slice(payload).map_err(|_| Failure::no_answer())?;
    match reply.get("error") {
        None => Ok(reply),
        Some(error) => Err(Failure {
            code: number(&error["err_code"]),
            why: format!("JetStream says: {}", error["description"].as_str().unwrap_or("no")),
            is_transient: code::UNAVAILABLE.contains(&number(&error["err_code"])),
        }),
    }
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// How many messages a consumer has yet to finish.
pub fn unacked(consumer: &Value) -> u64 {
    number(&consumer["num_pending"]) + number(&consumer["num_ack_pending"])
}

/// The stream position of a consumer's oldest unfinished message.
pub fn oldest(consumer: &Value) -> u64 {
    let passed = if consumer["num_ack_pending"] == 0 { "delivered" } else { "ack_floor" };
    number(&consumer[passed]["stream_seq"]) + 1
}

/// `None` in place of one kind of error.
pub fn unless<T>(code: u64, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.code == code => Ok(None),
        result => result.map(Some),
    }
}

impl Failure {
    pub fn new(why: impl fmt::Display) -> Self {
        Self { code: 0, why: why.to_string(), is_transient: false }
    }

    fn transient(why: impl fmt::Display) -> Self {
        Self { is_transient: true, ..Self::new(why) }
    }

    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    pub fn no_answer() -> Self {
        Self::transient("JetStream does not answer; a majority of its servers must be up")
    }

    /// Whether a stream is at its quota.
    pub fn is_full(&self) -> bool {
        self.why.contains("maximum bytes exceeded")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure.is_full() {
            true => Self::new(
                Code::QUEUE_FULL,
                "the cluster is at its quota; let its groups catch up, or raise cluster.quota",
            ),
            false => {
                Self::new(Code::STORAGE, format_args!("the cluster is not available: {failure}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::has_safe_keys;

    #[test]
    fn keys_go_only_to_servers_that_lose_nothing_by_them() {
        for version in ["", "2.9.10", "2.9.25", "2.10.12"] {
            assert!(!has_safe_keys(version), "{version}");
        }
        for version in ["2.10.14", "2.11.0-RC.1", "2.15.1", "3.0.0"] {
            assert!(has_safe_keys(version), "{version}");
        }
    }
}
