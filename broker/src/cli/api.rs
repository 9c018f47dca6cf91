//! A client of the HTTP API, for the commands that look at a running broker.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::serve::ConfigFlags;

/// A node of a cluster may wait 15 s for a failover before it answers.
const TIMEOUT: Duration = Duration::from_secs(20);
const ADVICE: &str = "give the URL of the broker's HTTP port";
const MAX_RESPONSE_BYTES: usize = 64 << 20;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The flags that say which broker to ask.
#[derive(clap::Args)]
pub struct Target {
    /// The broker's HTTP port, like http://pi.local:8602 [default: where the settings put it]
    #[arg(value_name = "URL")]
    url: Option<String>,
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    tls: super::tls::Flags,
}

#[cfg(feature = "history")]
impl Target {
    pub fn new(url: Option<String>, config_flags: ConfigFlags, tls: super::tls::Flags) -> Self {
        Self { url, config_flags, tls }
    }
}

/// A response that is read as it comes.
#[cfg(feature = "history")]
pub struct Response(Incoming);

#[cfg(feature = "history")]
impl Response {
    pub async fn next_part(&mut self) -> Result<Option<Bytes>> {
        let cut = |error| format!("the answer was cut short: {error}; see the broker's log");
        let frame =
            with_timeout(async { Ok(self.0.frame().await.transpose()?) }).await.map_err(cut)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

/// A connection to the API.
pub struct Api {
    url: Uri,
    authorization: String,
    sender: SendRequest<Empty<Bytes>>,
}

impl Api {
    pub async fn connect(target: Target, log_in: bool) -> Result<Self> {
        let config = target.config_flags.config()?;
        let url = target.url.or(config.http_url()).ok_or("server.http is off; give a URL")?;
        // An error never repeats the URL, since it may hold a password.
        let bad_url = "write the URL like http://pi.local:8602, with no password in it";
        let url: Uri = if url.contains("://") { url } else { format!("http://{url}") }
            .parse()
            .map_err(|_| bad_url)?;
        let plain = url.query().is_none() && !url.to_string().contains('@');
        let host = url.host().filter(|_| plain).ok_or(bad_url)?.trim_matches(['[', ']']);
        let port = match url.scheme_str() {
            Some("http") => url.port_u16().unwrap_or(8602),
            #[cfg(feature = "tls")]
            Some("https") => url.port_u16().unwrap_or(8603),
            _ => return Err(bad_url.into()),
        };
        target.tls.check(&url.to_string())?;
        let password = match config.admin_password() {
            None if log_in => Some(ask_password()?),
            set => set.map(Into::into),
        };
        let connect = async {
            let socket =
                TcpStream::connect(&*motemq_client::internals::lookup(host, port).await?).await?;
            #[cfg(feature = "tls")]
            if url.scheme_str() == Some("https") {
                return start(target.tls.load()?.connect(host, socket).await?).await;
            }
            start(socket).await
        };
        let sender = with_timeout(connect).await.map_err(|error| {
            format!("cannot reach {url}: {error}; start the broker, or give its URL")
        })?;
        let authorization = password.map_or(String::new(), |password| basic("admin", &password));
        Ok(Self { url, authorization, sender })
    }

    /// Logs in with the account in the URL, if it has one. Otherwise it uses the admin password if
    /// that is set, and is anonymous if not.
    #[cfg(feature = "history")]
    pub async fn connect_as_reader(mut target: Target) -> Result<Self> {
        let given = target.url.take().unwrap_or_default();
        let (url, query) = given.split_once('?').unwrap_or((&given, ""));
        target.url = (!url.is_empty()).then(|| url.into());
        let motemq_client::internals::Login { key, secret } =
            motemq_client::internals::Login::parse(query)?;
        let mut api = Self::connect(target, false).await?;
        if let Some(key) = key {
            let secret = secret.or_else(super::connection::secret).unwrap_or_default();
            api.authorization = basic(&key, &secret);
        }
        Ok(api)
    }

    /// As [`get`](Self::get), for a long answer. It asks for the admin password if it turns out to
    /// need one.
    #[cfg(feature = "history")]
    pub async fn stream(&mut self, route: &str) -> Result<Response> {
        loop {
            let (status, body) = self.send(&format!("api/v1/{route}")).await?;
            if status.is_success() {
                return Ok(Response(body));
            }
            let body = self.collect(body).await?;
            if status != StatusCode::UNAUTHORIZED || !self.authorization.is_empty() {
                return Err(self.explain(status, &body));
            }
            self.authorization = basic("admin", &ask_password()?);
        }
    }

    pub async fn health(&mut self) -> Result<String> {
        let (status, body) = self.fetch("healthz").await?;
        let line = String::from_utf8_lossy(&body);
        if status.is_success() {
            Ok(line.into())
        } else {
            Err(format!("{status}: {:.300}", line.trim()).into())
        }
    }

    /// `route` is what follows `/api/v1/`.
    pub async fn get(&mut self, route: &str) -> Result<Value> {
        let (status, body) = self.fetch(&format!("api/v1/{route}")).await?;
        match serde_json::from_slice::<Value>(&body).ok() {
            Some(answer) if status.is_success() => Ok(answer),
            _ => Err(self.explain(status, &body)),
        }
    }

    fn explain(&self, status: StatusCode, body: &[u8]) -> Box<dyn Error> {
        match serde_json::from_slice::<Value>(body).unwrap_or_default()["reason"].as_str() {
            Some(reason) => reason.into(),
            None => format!("{} is not MoteMQ's API ({status}); {ADVICE}", self.url).into(),
        }
    }

    async fn fetch(&mut self, path: &str) -> Result<(StatusCode, Bytes)> {
        let (status, body) = self.send(path).await?;
        Ok((status, self.collect(body).await?))
    }

    async fn collect(&self, body: Incoming) -> Result<Bytes> {
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect();
        let read = async { Ok(body.await.map_err(io::Error::other)?.to_bytes()) };
        Ok(with_timeout(read)
            .await
            .map_err(|error| format!("{} failed: {error}; {ADVICE}", self.url))?)
    }

    async fn send(&mut self, path: &str) -> Result<(StatusCode, Incoming)> {
        let url = &self.url;
        let request = Request::get(format!("{}/{path}", url.path().trim_end_matches('/')))
            .header(header::HOST, url.authority().map_or("", |authority| authority.as_str()))
            .header(header::AUTHORIZATION, &self.authorization)
            .body(Empty::new())?;
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            Ok((head.status, body))
        };
        Ok(with_timeout(exchange)
            .await
            .map_err(|error| format!("{url} failed: {error}; {ADVICE}"))?)
    }

    /// Every item of a list. `route` has a query.
    pub async fn list(&mut self, route: &str) -> Result<Vec<Value>> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let mut page = self.get(&format!("{route}&limit=500{after}")).await?;
            items.extend(page["items"].as_array_mut().into_iter().flat_map(std::mem::take));
            let Some(next) = page["next"].as_str() else { return Ok(items) };
            after = format!("&after={next}");
        }
    }
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

async fn start(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Empty<Bytes>>> {
    let (sender, connection) = handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIMEOUT, work).await.map_err(|_| "no answer within 20 s")?
}

fn ask_password() -> Result<String> {
    let input = io::stdin();
    if !input.is_terminal() {
        return Err("the admin password is needed; put it in MOTEMQ_ADMIN_PASSWORD".into());
    }
    let usual = tcgetattr(&input)?;
    let mut hidden = usual.clone();
    // Ctrl-C is made to end the line. As a signal, it would end the command with the echo still
    // off.
    hidden.local_modes =
        (hidden.local_modes - LocalModes::ECHO - LocalModes::ISIG) | LocalModes::ECHONL;
    hidden.special_codes[rustix::termios::SpecialCodeIndex::VEOL] = b'\x03';
    tcsetattr(&input, OptionalActions::Now, &hidden)?;
    eprint!("admin password: ");
    let mut line = [0; 1024];
    let read = rustix::io::read(&input, &mut line);
    tcsetattr(&input, OptionalActions::Now, &usual)?;
    match str::from_utf8(&line[..read?])?.strip_suffix('\n') {
        Some(password) => Ok(password.trim().into()),
        None => Err("no password was given".into()),
    }
}
