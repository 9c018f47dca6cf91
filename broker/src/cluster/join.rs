//! Connecting to NATS, and joining the cluster.

use std::future::ready;
use std::path::Path;
use std::time::Duration;

use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::{AuthError, ConnectError, ConnectErrorKind, ConnectOptions, HeaderMap};
use nkeys::KeyPair;
use tokio::time::{Instant, sleep};

use super::jetstream::{Failure, JetStream, code, has_safe_keys, unless};
use super::streams::make_streams;
use super::subjects::{Stream, Subjects};
use super::{NatsConnection, RETRY_DELAY};
use crate::config::ClusterSettings;
use crate::engine::NODE_BITS;
use crate::error::{Error, ErrorKind};
use crate::store::disk::Folder;
use crate::store::layout::Layout;

/// How long a first start waits for JetStream, whose servers may still be electing a leader.
const JOIN_TIMEOUT: Duration = Duration::from_secs(45);
/// Ids stay below what a record may hold.
const MAX_NODES: u64 = 1000;

/// Connects, if the settings have a cluster. Only a node's first start needs NATS to be up.
pub async fn connect(
    settings: &ClusterSettings,
    disk: &Folder,
) -> Result<Option<NatsConnection>, Error> {
    if settings.urls.is_empty() {
        return Ok(None);
    }
    let layout = Layout::read(disk).unwrap_or_default();
    let has_joined = layout.files().any(|file| file.first_seq >> NODE_BITS > 0);
    let mut is_down = false;
    let connected = match options(settings)?.connect(&settings.urls[..]).await {
        Err(error) if has_joined && is_transient(&error) => {
            tracing::warn!("cluster: cannot reach NATS: {error}; going on without it for now");
            is_down = true;
            options(settings)?.retry_on_initial_connect().connect(&settings.urls[..]).await
        }
        connected => connected,
    };
    let client = connected.map_err(|error| {
        let hint = match error.kind() {
            _ if is_transient(&error) => "a node's first start needs it up; check cluster.urls",
            ConnectErrorKind::Tls | ConnectErrorKind::Io => {
                "check cluster.ca, cluster.certificate and cluster.key"
            }
            _ => "check cluster.user and cluster.password, or cluster.credentials",
        };
        refused(format_args!("cannot connect to NATS: {error}; {hint}"))
    })?;
    let jetstream = JetStream::new(client, is_down);
    // A server without JetStream may still pass requests on to others that have it.
    if jetstream
        .client()
        .try_server_info()
        .is_some_and(|info| info.max_payload > 0 && !info.jetstream)
        && jetstream.request_once("$JS.API.INFO".into(), HeaderMap::new(), "".into()).await.is_err()
    {
        return Err(refused("this NATS has no JetStream; start nats-server with --jetstream"));
    }
    let replicated = jetstream.client().try_server_info().filter(|info| info.cluster.is_some());
    if let Some(old) = replicated.filter(|info| !has_safe_keys(&info.version)) {
        tracing::warn!(
            "cluster: nats-server {:?} can lose confirmed messages when its leader changes; \
             upgrade to a current one",
            old.version
        );
    }
    let (mut first_seq, deadline) = (1, Instant::now() + JOIN_TIMEOUT);
    while !has_joined && first_seq == 1 {
        match join(&jetstream, settings).await {
            Ok(number) => first_seq = number << NODE_BITS,
            Err(failure)
                if Instant::now() > deadline
                    || failure.to_string().contains("insufficient storage") =>
            {
                let hint = "check that JetStream is up, and has room for three times cluster.quota";
                return Err(refused(format_args!("cannot join the cluster: {failure}; {hint}")));
            }
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
    Ok(Some(NatsConnection { settings: settings.clone(), jetstream, first_seq }))
}

/// Takes the first number that no node has.
async fn join(js: &JetStream, settings: &ClusterSettings) -> Result<u64, Failure> {
    make_streams(js, settings).await?;
    let mut if_free = HeaderMap::new();
    if_free.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, "0");
    for number in 1..=MAX_NODES {
        let subject =
            Subjects::new(&settings.name).within(Stream::Claims, format_args!("node.{number}"));
        let taken = js.request(subject, if_free.clone(), "".into()).await;
        if unless(code::WRONG_LAST_SEQUENCE, taken)?.is_some() {
            return Ok(number);
        }
    }
    Err(Failure::new(format_args!("{MAX_NODES} nodes have joined it already")))
}

fn options(settings: &ClusterSettings) -> Result<ConnectOptions, Error> {
    let mut options = ConnectOptions::new()
        .name("motemq")
        // After three unanswered pings, the client moves to another server.
        .ping_interval(Duration::from_secs(1))
        .connection_timeout(Duration::from_secs(2))
        .request_timeout(Some(Duration::from_secs(3)))
        .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.min(20) as u64));
    options = match (&settings.credentials, &settings.user, &settings.password) {
        (Some(path), ..) => with_credentials(options, path).map_err(|why| {
            refused(format_args!("bad cluster.credentials: {}: {why}", path.display()))
        })?,
        (_, Some(user), Some(it)) => options.user_and_password(user.clone(), it.expose().into()),
        (_, None, Some(token)) => options.token(token.expose().into()),
        _ => options,
    };
    if let Some(ca) = &settings.ca {
        options = options.add_root_certificates(ca.clone()).require_tls(true);
    }
    if let Some((certificate, key)) = settings.certificate.clone().zip(settings.key.clone()) {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    Ok(options)
}

/// async-nats would read the file with a regular expression, which adds a megabyte to the binary.
fn with_credentials(options: ConnectOptions, path: &Path) -> Result<ConnectOptions, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let mut blocks = text.split("---BEGIN").skip(1).filter_map(|block| block.lines().nth(1));
    let (jwt, seed) =
        blocks.next().zip(blocks.next()).ok_or("it needs a JWT and a seed, as nsc writes them")?;
    let key = KeyPair::from_seed(seed.trim()).map_err(|_| "its seed is damaged; make it again")?;
    Ok(options.jwt(jwt.trim().into(), move |nonce| ready(key.sign(&nonce).map_err(AuthError::new))))
}

/// Whether trying again may help. A failed TLS handshake is an I/O error too, so it is told apart
/// by its text.
fn is_transient(error: &ConnectError) -> bool {
    matches!(
        error.kind(),
        ConnectErrorKind::Dns | ConnectErrorKind::TimedOut | ConnectErrorKind::Io
    ) && !error.to_string().contains("ertificate")
}

fn refused(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, why)
}
