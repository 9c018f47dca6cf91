//! Reads a broker's history, from its HTTP port.

use std::fmt::Write;
use std::pin::Pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::transport::ByteStream;
use super::{Error, Login, Tls, Url, UrlError, millis};
use crate::Code;

/// How long the broker may take to connect, and then for each line.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LINE: u64 = 64 * 1024;

/// A query for the readings that a broker has kept. Await it to begin.
///
/// ```no_run
/// # use std::time::{Duration, SystemTime};
/// # async fn chart() -> Result<(), motemq_client::Error> {
/// let query = motemq_client::ReadingsQuery::new("http://pi.local:8602", "freezer/#");
/// let week = SystemTime::now() - Duration::from_secs(7 * 24 * 3600);
/// let mut readings = query.from(week).step(Duration::from_secs(3600)).await?;
/// while let Some(reading) = readings.recv().await? {
///     println!("{} {}: {:?}", reading.topic, reading.field, reading.value);
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "a query does nothing until it is awaited"]
pub struct ReadingsQuery {
    url: String,
    query: String,
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    tls: Tls,
}

/// The answer to a [`ReadingsQuery`], in order of topic and then of time.
pub struct Readings {
    stream: BufReader<Pin<Box<dyn ByteStream>>>,
    line: Vec<u8>,
    is_done: bool,
}

/// One reading, or with a step, all of a series' readings in one stretch of time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// When it was taken, or when its stretch begins.
    pub time: SystemTime,
    /// The topic of its message.
    pub topic: String,
    /// Its path in the payload, which is empty for a plain number.
    pub field: String,
    /// The value, or the mean. A boolean is 0 or 1, and a gap is `None`.
    pub value: Option<f64>,
    /// The least value in the stretch, or the value.
    pub min: Option<f64>,
    /// The greatest value in the stretch, or the value.
    pub max: Option<f64>,
}

impl ReadingsQuery {
    /// Asks for the last 24 hours of the topics that match `filter`.
    ///
    /// `url` is `http://` or `https://`, the host and the port, and `?ak=KEY&sk=SECRET` for an
    /// account. The ports are 8602 and 8603 unless they are given.
    pub fn new(url: &str, filter: &str) -> Self {
        Self { url: url.into(), query: String::new(), tls: Tls::default() }.with("topic", filter)
    }

    /// Asks for one field only.
    pub fn field(self, path: &str) -> Self {
        self.with("field", path)
    }

    /// Sets the earliest time.
    pub fn from(self, time: SystemTime) -> Self {
        self.with_time("from", time)
    }

    /// Sets the latest time.
    pub fn to(self, time: SystemTime) -> Self {
        self.with_time("to", time)
    }

    /// Sums up the readings for each stretch of this length.
    pub fn step(self, step: Duration) -> Self {
        self.with("step", &millis(step).to_string())
    }

    /// Sets whom to trust for `https://`.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    fn with_time(self, name: &str, time: SystemTime) -> Self {
        self.with(
            name,
            &time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().to_string(),
        )
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        let _ = write!(self.query, "&{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        self
    }

    async fn send(mut self) -> Result<Readings, Error> {
        let (scheme, port, rest) = match self.url.split_once("://") {
            Some(("http", rest)) => ("ws", 8602, rest),
            Some(("https", rest)) => ("wss", 8603, rest),
            _ => return Err(UrlError::NotHttp.into()),
        };
        let url: Url = format!("{scheme}://{rest}").parse()?;
        let address = rest.split('?').next().unwrap_or_default().trim_end_matches('/').to_owned();
        let (authority, path) = address.split_at(address.find('/').unwrap_or(address.len()));
        let has_port = authority.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let Login { key, secret } = url.login.clone();
        for (name, value) in [("ak", key), ("sk", secret)] {
            self = value.into_iter().fold(self, |query, value| query.with(name, &value));
        }
        // HTTP/1.0 has no chunked encoding, so the body is plain lines.
        let query = &self.query[1..];
        let request =
            format!("GET {path}/api/v1/readings?{query} HTTP/1.0\r\nHost: {authority}\r\n\r\n");
        let open = async {
            let port = if has_port { url.port() } else { port };
            let socket =
                TcpStream::connect(&*super::lookup::lookup(url.host(), port).await?).await?;
            let mut stream: Pin<Box<dyn ByteStream>> = Box::pin(socket);
            #[cfg(feature = "tls")]
            if scheme == "wss" {
                stream = Box::pin(self.tls.connect(url.host(), stream).await?);
            }
            stream.write_all(request.as_bytes()).await?;
            stream.flush().await.map(|()| stream)
        };
        let stream = tokio::time::timeout(TIMEOUT, open).await.map_err(Into::into).flatten();
        let failed = |error: std::io::Error| Error::Connect {
            url: address.clone(),
            reason: error.to_string(),
        };
        let mut readings = Readings {
            stream: BufReader::new(stream.map_err(failed)?),
            line: Vec::new(),
            is_done: false,
        };
        readings.read_head().await.map(|()| readings)
    }
}

impl IntoFuture for ReadingsQuery {
    type Output = Result<Readings, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

impl Readings {
    /// The next reading, or `None` after the last. An answer that is cut short is an error.
    pub async fn recv(&mut self) -> Result<Option<Reading>, Error> {
        while !self.is_done {
            match self.read_line().await?.trim_end_matches(',') {
                "[" => {}
                "]" => self.is_done = true,
                row => return parse(row).map(Some).ok_or_else(not_the_api),
            }
        }
        Ok(None)
    }

    async fn read_head(&mut self) -> Result<(), Error> {
        let status = self.read_line().await?.split(' ').nth(1).unwrap_or_default().to_owned();
        while !self.read_line().await?.is_empty() {}
        let code = match &*status {
            "200" => return Ok(()),
            "400" => Code::MALFORMED,
            "401" | "403" => Code::NOT_ALLOWED,
            "404" => Code::NOT_FOUND,
            _ => Code::OVERLOADED,
        };
        let error = serde_json::from_str::<Value>(&self.read_line().await?).unwrap_or_default();
        Err(error["reason"]
            .as_str()
            .map_or_else(not_the_api, |reason| Error::refused(code, reason)))
    }

    async fn read_line(&mut self) -> Result<String, Error> {
        // What has been read stays in `line`, so this is safe to cancel.
        let mut limited = (&mut self.stream).take(MAX_LINE.saturating_sub(self.line.len() as u64));
        let read = tokio::time::timeout(TIMEOUT, limited.read_until(b'\n', &mut self.line)).await;
        read.map_err(Into::into).flatten().map_err(Error::of_io)?;
        let line = std::mem::take(&mut self.line);
        let line = line.strip_suffix(b"\n").ok_or_else(Error::peer_closed)?;
        Ok(String::from_utf8_lossy(line).trim_end().into())
    }
}

fn parse(row: &str) -> Option<Reading> {
    let row: Value = serde_json::from_str(row).ok()?;
    let number = |name| {
        let value = row.get(name).unwrap_or(&row["value"]);
        value.as_f64().or(value.as_bool().map(f64::from))
    };
    Some(Reading {
        time: UNIX_EPOCH.checked_add(Duration::from_millis(row["time"].as_u64()?))?,
        topic: row["topic"].as_str()?.into(),
        field: row["field"].as_str()?.into(),
        value: number("mean"),
        min: number("min"),
        max: number("max"),
    })
}

fn not_the_api() -> Error {
    Error::lost("the answer is not that of MoteMQ's API; give the URL of the broker's HTTP port")
}

impl std::fmt::Debug for ReadingsQuery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReadingsQuery").field("query", &self.query).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Readings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Readings").field("is_done", &self.is_done).finish_non_exhaustive()
    }
}
